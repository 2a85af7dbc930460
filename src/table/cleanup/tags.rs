//! Deletes and moves tags. A tag goes first and then its files, so a crash leaves orphans, but
//! never a tag that cannot be read.

use std::sync::Arc;
use std::time::Duration;

use chrono::Local;
use datafusion::common::Result;
use object_store::ObjectStoreExt;

use super::expire::earliest_id;
use super::release::delete_garbage;
use super::roots::{files_held_by, unpinned_garbage};
use crate::format::snapshot::{Snapshot, Tag};
use crate::table::Table;
use crate::table::storage::unless_missing;
use crate::table::tags::{check_not_expiring, new_tag, store_tag, tag_path};

/// Deletes a tag, and the files that only it kept.
pub async fn delete_tag(table: &Table, name: &str) -> Result<()> {
    table.check_current()?;
    remove_tag(table, table.tag(name).await?).await
}

/// Deletes the tags whose lifetime is over, and those made before a time. Returns their names.
pub async fn expire_tags(table: &Table, older_than_millis: Option<i64>) -> Result<Vec<String>> {
    table.check_current()?;
    let (now, mut expired) = (table.environment().wall_time(), Vec::new());
    for tag in table.tags().await? {
        let is_old = match older_than_millis {
            Some(cutoff) => creation_millis(table, &tag).await?.is_some_and(|made| made < cutoff),
            None => false,
        };
        if is_old || tag.has_expired(now) {
            expired.push(tag.name.clone());
            remove_tag(table, tag).await?;
        }
    }
    Ok(expired)
}

/// Only a tag with a lifetime records when it was made. For another, its file tells.
async fn creation_millis(table: &Table, tag: &Tag) -> Result<Option<i64>> {
    if let Some(time) = tag.create_time {
        return Ok(time.and_local_timezone(Local).earliest().map(|time| time.timestamp_millis()));
    }
    let file = table.store().head(&tag_path(table, &tag.name)?).await;
    Ok(unless_missing(file.map_err(Into::into))?.map(|file| file.last_modified.timestamp_millis()))
}

/// Moves a tag to another snapshot, by default the latest. If that fails, the tag stays as it was.
pub async fn replace_tag(
    table: &Table,
    name: &str,
    snapshot_id: Option<i64>,
    time_retained: Option<Duration>,
) -> Result<Tag> {
    table.check_current()?;
    let (old, new) =
        (table.tag(name).await?, new_tag(table, name, snapshot_id, time_retained).await?);
    check_not_expiring(table, &new.snapshot).await?;
    table.history().replace_tag(table, &new).await?;
    // As for a new tag: either an expiry sees it, or we see that expiry begin.
    if let Err(error) = check_not_expiring(table, &new.snapshot).await {
        table.history().replace_tag(table, &old).await?;
        return Err(error);
    }
    release_untagged(table, old.snapshot).await.map(|()| new)
}

/// The new name is taken before the old one is given up, so the files are held throughout.
pub async fn rename_tag(table: &Table, old: &str, new: &str) -> Result<()> {
    table.check_current()?;
    store_tag(table, &Tag { name: new.to_owned(), ..table.tag(old).await? }).await?;
    table.history().delete_tag(table, old).await
}

pub(super) async fn remove_tag(table: &Table, tag: Tag) -> Result<()> {
    table.history().delete_tag(table, &tag.name).await?;
    let released = release_untagged(table, tag.snapshot).await;
    released.map_err(|error| {
        error.context(format!(
            "the tag '{}' is deleted, but its files are left as orphans",
            tag.name
        ))
    })
}

async fn release_untagged(table: &Table, snapshot: Snapshot) -> Result<()> {
    let Some(latest) = table.latest_snapshot().await? else { return Ok(()) };
    let (first, strays) = earliest_id(table, latest.id).await?;
    if snapshot.id >= first || !strays.is_empty() {
        return Ok(());
    }
    // Whatever a later snapshot shares with the tag, the earliest has too.
    let kept = [table.snapshot_at(first).await?];
    let outgoing = [Arc::new(snapshot.without_changelog())];
    let files = files_held_by(table, &outgoing).await?;
    let (garbage, _) = unpinned_garbage(
        table,
        &outgoing,
        &files,
        &kept,
        table.config().changelog_expiry.is_some(),
    )
    .await?;
    delete_garbage(table, garbage).await.map(drop)
}
