//! Deletes tags. The tag goes first and then its files, so a crash leaves orphans, but never a tag
//! that cannot be read.

use std::sync::Arc;

use datafusion::common::Result;

use super::expire::earliest_id;
use super::release::delete_garbage;
use super::roots::{files_held_by, unpinned_garbage};
use crate::format::snapshot::{Snapshot, Tag};
use crate::table::Table;

/// Deletes a tag, and the files that only it kept.
pub async fn delete_tag(table: &Table, name: &str) -> Result<()> {
    table.check_current()?;
    remove_tag(table, table.tag(name).await?).await
}

pub(super) async fn expire_tags(table: &Table) -> Result<()> {
    let now = table.environment().wall_time();
    for tag in table.tags().await? {
        if tag.has_expired(now) {
            remove_tag(table, tag).await?;
        }
    }
    Ok(())
}

async fn remove_tag(table: &Table, tag: Tag) -> Result<()> {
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
    let (garbage, _) = unpinned_garbage(table, &outgoing, &files, &kept).await?;
    delete_garbage(table, garbage).await.map(drop)
}
