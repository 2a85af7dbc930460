//! Tags, and the consumers of other engines: what pins the history of one branch.

use std::time::Duration;

use datafusion::common::{Result, exec_datafusion_err, exec_err};
use object_store::path::Path;

use super::Table;
use super::snapshots::EARLIEST;
use super::storage::{concurrently, unless_missing};
use crate::format::paths::{check_name, child};
use crate::format::snapshot::{Consumer, Snapshot, Tag};

impl Table {
    /// In the order of their names.
    pub async fn tags(&self) -> Result<Vec<Tag>> {
        self.history().tags(self).await
    }

    pub async fn has_tag(&self, name: &str) -> Result<bool> {
        check_name("tag", name)?;
        Ok(self.history().find_tag(self, name).await?.is_some())
    }

    pub async fn tag(&self, name: &str) -> Result<Tag> {
        check_name("tag", name)?;
        let tag = self.history().find_tag(self, name).await?;
        tag.ok_or_else(|| exec_datafusion_err!("{} has no tag '{name}'", self.name()))
    }

    /// The id of each consumer, and the next snapshot that it will read.
    pub async fn consumers(&self) -> Result<Vec<(String, i64)>> {
        let folder = self.history_folder("consumer");
        let mut consumers = Vec::new();
        for id in self.storage().files(&folder, "consumer-").await? {
            let path = consumer_path(self, &id)?;
            let consumer = unless_missing(self.storage().read(&path, Consumer::from_json).await)?;
            consumers.extend(consumer.map(|consumer| (id, consumer.next_snapshot)));
        }
        Ok(consumers)
    }
}

pub(super) async fn tag_files(table: &Table) -> Result<Vec<Tag>> {
    let names = table.storage().files(&table.history_folder("tag"), "tag-").await?;
    let tags = concurrently(names.iter().map(|name| tag_file(table, name))).await?;
    Ok(tags.into_iter().flatten().collect())
}

pub(super) async fn tag_file(table: &Table, name: &str) -> Result<Option<Tag>> {
    let path = tag_path(table, name)?;
    unless_missing(table.storage().read(&path, |bytes| Tag::from_json(name, bytes)).await)
}

pub(super) fn tag_path(table: &Table, name: &str) -> Result<Path> {
    child(&table.history_folder("tag"), &format!("tag-{name}"))
}

/// Tags a snapshot, by default the latest.
pub async fn create_tag(
    table: &Table,
    name: &str,
    snapshot_id: Option<i64>,
    time_retained: Option<Duration>,
) -> Result<Tag> {
    table.check_current()?;
    let tag = new_tag(table, name, snapshot_id, time_retained).await?;
    store_tag(table, &tag).await?;
    // Expiry moves EARLIEST before it lists the tags. So either it sees this tag, or we see it
    // begin.
    if let Err(error) = check_not_expiring(table, &tag.snapshot).await {
        table.history().delete_tag(table, name).await?;
        return Err(error);
    }
    Ok(tag)
}

pub(super) async fn new_tag(
    table: &Table,
    name: &str,
    snapshot_id: Option<i64>,
    time_retained: Option<Duration>,
) -> Result<Tag> {
    check_name("tag", name)?;
    let snapshot = match snapshot_id {
        Some(id) => table.snapshot_at(id).await?,
        None => table
            .latest_snapshot()
            .await?
            .ok_or_else(|| exec_datafusion_err!("{} has no snapshot to tag yet", table.name()))?,
    };
    check_not_behind_lifted_fence(table, &snapshot, "tag")?;
    let time_retained = time_retained.or(table.config().tag_time_retained);
    Ok(Tag {
        name: name.to_owned(),
        snapshot: Snapshot::clone(&snapshot),
        create_time: time_retained.map(|_| table.environment().wall_time()),
        time_retained,
    })
}

pub(super) async fn store_tag(table: &Table, tag: &Tag) -> Result<()> {
    check_name("tag", &tag.name)?;
    if table.storage().exists(&tag_path(table, &tag.name)?).await?
        || !table.history().create_tag(table, tag).await?
    {
        return exec_err!("{} already has a tag '{}'", table.name(), tag.name);
    }
    Ok(())
}

pub(super) async fn check_not_expiring(table: &Table, snapshot: &Snapshot) -> Result<()> {
    if is_expiring(table, snapshot).await? {
        return exec_err!("the snapshot {} of {} has expired", snapshot.id, table.name());
    }
    Ok(())
}

/// Whether an expiry has begun to delete the snapshot's files, or has finished.
pub(super) async fn is_expiring(table: &Table, snapshot: &Snapshot) -> Result<bool> {
    if let Some(earliest) = table.hint(EARLIEST).await?
        && snapshot.id < earliest
        && table.has_snapshot(earliest).await?
    {
        return Ok(true);
    }
    Ok(!table.has_snapshot(snapshot.id).await?)
}

/// Other engines may use a joined table, and would delete the files of a fenced snapshot.
pub(super) fn check_not_behind_lifted_fence(
    table: &Table,
    snapshot: &Snapshot,
    verb: &str,
) -> Result<()> {
    if snapshot.is_fenced() && !table.schema().fenced {
        return exec_err!(
            "cannot {verb} the snapshot {} of {}: it has column files, and the table has since been joined",
            snapshot.id,
            table.name()
        );
    }
    Ok(())
}

/// Deletes the consumers whose files were last written longer ago than `time`.
pub(super) async fn expire_consumers(table: &Table, time: Duration) -> Result<()> {
    let (folder, cutoff) = (table.history_folder("consumer"), table.environment().millis_ago(time));
    let files = table.store().list_with_delimiter(Some(&folder)).await?.objects.into_iter();
    let idle = files
        .filter(|file| file.last_modified.timestamp_millis() < cutoff)
        .map(|file| file.location)
        .filter(|path| path.filename().is_some_and(|name| name.starts_with("consumer-")));
    table.storage().delete(idle.collect()).await.map(drop)
}

/// Sets the next snapshot that a consumer will read.
pub async fn move_consumer(table: &Table, id: &str, next_snapshot: i64) -> Result<()> {
    table.check_current()?;
    table
        .storage()
        .put(&consumer_path(table, id)?, Consumer { next_snapshot }.to_json().into())
        .await
}

pub async fn delete_consumer(table: &Table, id: &str) -> Result<()> {
    table.check_current()?;
    table.storage().delete(vec![consumer_path(table, id)?]).await.map(drop)
}

fn consumer_path(table: &Table, id: &str) -> Result<Path> {
    child(&table.history_folder("consumer"), &format!("consumer-{id}"))
}
