//! Tags, and the consumers of other engines: what pins the history of one branch.

use std::time::Duration;

use chrono::Local;
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use object_store::path::Path;

use super::snapshots::EARLIEST;
use super::storage::{concurrently, unless_missing};
use super::{Table, millis_ago};
use crate::format::paths::{check_name, child};
use crate::format::snapshot::{Consumer, Snapshot, Tag};

impl Table {
    /// In the order of their names.
    pub async fn tags(&self) -> Result<Vec<Tag>> {
        let names = self.storage().files(&self.history_folder("tag"), "tag-").await?;
        let tags = concurrently(names.iter().map(|name| self.tag_file(name))).await?;
        let mut tags = tags.into_iter().flatten().collect();
        if let Some(service) = self.service() {
            Box::pin(service.add_tags(self, &mut tags)).await?;
        }
        Ok(tags)
    }

    pub(super) async fn tag(&self, name: &str) -> Result<Tag> {
        check_name("tag", name)?;
        let tag = self.find_tag(name).await?;
        tag.ok_or_else(|| exec_datafusion_err!("{} has no tag '{name}'", self.name()))
    }

    pub(super) async fn find_tag(&self, name: &str) -> Result<Option<Tag>> {
        match (self.tag_file(name).await?, self.service()) {
            (None, Some(service)) => service.tag(self, name).await,
            (found, _) => Ok(found),
        }
    }

    async fn tag_file(&self, name: &str) -> Result<Option<Tag>> {
        let path = self.tag_path(name)?;
        unless_missing(self.storage().read(&path, |bytes| Tag::from_json(name, bytes)).await)
    }

    pub(super) fn tag_path(&self, name: &str) -> Result<Path> {
        child(&self.history_folder("tag"), &format!("tag-{name}"))
    }

    /// Tags a snapshot, by default the latest.
    pub async fn create_tag(
        &self,
        name: &str,
        snapshot_id: Option<i64>,
        time_retained: Option<Duration>,
    ) -> Result<Tag> {
        self.check_current()?;
        check_name("tag", name)?;
        let snapshot = match snapshot_id {
            Some(id) => self.snapshot_at(id).await?,
            None => self.latest_snapshot().await?.ok_or_else(|| {
                exec_datafusion_err!("{} has no snapshot to tag yet", self.name())
            })?,
        };
        self.check_not_behind_lifted_fence(&snapshot, "tag")?;
        let time_retained = time_retained.or(self.config().tag_time_retained);
        let tag = Tag {
            name: name.to_owned(),
            snapshot: Snapshot::clone(&snapshot),
            create_time: time_retained.map(|_| Local::now().naive_local()),
            time_retained,
        };
        if self.storage().exists(&self.tag_path(name)?).await? || !self.publish_tag(&tag).await? {
            return exec_err!("{} already has a tag '{name}'", self.name());
        }
        // Expiry announces itself and then looks for tags, so one of us sees the other.
        if let Err(error) = self.check_not_expiring(&snapshot).await {
            self.unpublish_tag(name).await?;
            return Err(error);
        }
        Ok(tag)
    }

    /// Returns false if the name is taken.
    async fn publish_tag(&self, tag: &Tag) -> Result<bool> {
        if let Some(service) = self.service()
            && let Some(is_created) = Box::pin(service.create_tag(self, tag)).await?
        {
            return Ok(is_created);
        }
        self.storage().create(&self.tag_path(&tag.name)?, tag.to_json().into()).await
    }

    pub(super) async fn unpublish_tag(&self, name: &str) -> Result<()> {
        if let Some(service) = self.service() {
            Box::pin(service.delete_tag(self, name)).await?;
        }
        self.storage().delete(vec![self.tag_path(name)?]).await.map(drop)
    }

    pub(super) async fn check_not_expiring(&self, snapshot: &Snapshot) -> Result<()> {
        if self.is_expiring(snapshot).await? {
            return exec_err!("the snapshot {} of {} has expired", snapshot.id, self.name());
        }
        Ok(())
    }

    /// Whether an expiry has begun to delete the snapshot's files, or has finished.
    pub(super) async fn is_expiring(&self, snapshot: &Snapshot) -> Result<bool> {
        if let Some(earliest) = self.hint(EARLIEST).await?
            && snapshot.id < earliest
            && self.has_snapshot(earliest).await?
        {
            return Ok(true);
        }
        Ok(!self.has_snapshot(snapshot.id).await?)
    }

    /// Other engines may use a joined table, and would delete the files of a fenced snapshot.
    pub(super) fn check_not_behind_lifted_fence(
        &self,
        snapshot: &Snapshot,
        verb: &str,
    ) -> Result<()> {
        if snapshot.is_fenced() && !self.schema().fenced {
            return exec_err!(
                "cannot {verb} the snapshot {} of {}: it has column files, and the table has since been joined",
                snapshot.id,
                self.name()
            );
        }
        Ok(())
    }

    /// The id of each consumer, and the next snapshot that it will read.
    pub async fn consumers(&self) -> Result<Vec<(String, i64)>> {
        let folder = self.history_folder("consumer");
        let mut consumers = Vec::new();
        for id in self.storage().files(&folder, "consumer-").await? {
            let path = child(&folder, &format!("consumer-{id}"))?;
            let consumer = unless_missing(self.storage().read(&path, Consumer::from_json).await)?;
            consumers.extend(consumer.map(|consumer| (id, consumer.next_snapshot)));
        }
        Ok(consumers)
    }

    /// Deletes the consumers whose files were last written longer ago than `time`.
    pub(super) async fn expire_consumers(&self, time: Duration) -> Result<()> {
        let (folder, cutoff) = (self.history_folder("consumer"), millis_ago(time));
        let files = self.store().list_with_delimiter(Some(&folder)).await?.objects.into_iter();
        let idle = files
            .filter(|file| file.last_modified.timestamp_millis() < cutoff)
            .map(|file| file.location)
            .filter(|path| path.filename().is_some_and(|name| name.starts_with("consumer-")));
        self.storage().delete(idle.collect()).await.map(drop)
    }

    /// Sets the next snapshot that a consumer will read.
    pub async fn move_consumer(&self, id: &str, next_snapshot: i64) -> Result<()> {
        let path = child(&self.history_folder("consumer"), &format!("consumer-{id}"))?;
        self.storage().put(&path, Consumer { next_snapshot }.to_json().into()).await
    }
}
