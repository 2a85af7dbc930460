//! Deletes tags. The tag goes first and then its files, so a crash leaves orphans, but never a tag
//! that cannot be read.

use std::sync::Arc;

use chrono::Local;
use datafusion::common::Result;

use crate::format::snapshot::{Snapshot, Tag};
use crate::table::Table;

impl Table {
    /// Deletes a tag, and the files that only it kept.
    pub async fn delete_tag(&self, name: &str) -> Result<()> {
        self.check_current()?;
        self.remove_tag(self.tag(name).await?).await
    }

    pub(super) async fn expire_tags(&self) -> Result<()> {
        let now = Local::now().naive_local();
        for tag in self.tags().await? {
            if tag.has_expired(now) {
                self.remove_tag(tag).await?;
            }
        }
        Ok(())
    }

    async fn remove_tag(&self, tag: Tag) -> Result<()> {
        self.unpublish_tag(&tag.name).await?;
        let released = self.release_untagged(tag.snapshot).await;
        released.map_err(|error| {
            error.context(format!(
                "the tag '{}' is deleted, but its files are left as orphans",
                tag.name
            ))
        })
    }

    async fn release_untagged(&self, snapshot: Snapshot) -> Result<()> {
        let Some(latest) = self.latest_snapshot().await? else { return Ok(()) };
        let (first, strays) = self.earliest_id(latest.id).await?;
        if snapshot.id >= first || !strays.is_empty() {
            return Ok(());
        }
        // Whatever a later snapshot shares with the tag, the earliest has too.
        let kept = [self.snapshot_at(first).await?];
        let outgoing = [Arc::new(snapshot.without_changelog())];
        let files = self.files_held_by(&outgoing).await?;
        let (garbage, _) = self.unpinned_garbage(&outgoing, &files, &kept).await?;
        self.delete_garbage(garbage).await.map(drop)
    }
}
