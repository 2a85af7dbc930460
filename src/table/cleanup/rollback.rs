//! Rolls a table back. Snapshots and tags go first and then their files, so a crash leaves orphans,
//! but never a version that is listed and cannot be read.

use std::sync::Arc;

use datafusion::common::{Result, exec_err};

use crate::format::options::TimeTravel;
use crate::format::snapshot::{Snapshot, Tag};
use crate::table::Table;
use crate::table::snapshots::{LATEST, numbered_path};

impl Table {
    /// Makes an earlier version the latest, and deletes the snapshots and tags after it.
    /// The table must be idle. After a crash it is at some version in between.
    pub async fn rollback(&self, version: &TimeTravel) -> Result<Arc<Snapshot>> {
        self.check_writable()?;
        let target = self.snapshot_for(version).await?;
        self.check_not_behind_lifted_fence(&target, "roll back to")?;
        let tags = self.tags().await?;
        let holder = tags.iter().find(|tag| tag.snapshot.is_same_commit(&target));
        if holder.is_none() {
            self.check_not_expiring(&target).await?;
        }
        if let Some(service) = self.service() {
            let holder = holder.map(|tag| tag.name.as_str());
            Box::pin(service.rollback(self, &target, holder)).await?;
            return self.lower_earliest(target.id).await.map(|()| target);
        }
        let (later_tags, tags): (Vec<_>, Vec<_>) =
            tags.into_iter().partition(|tag| tag.snapshot.id > target.id);
        let mut later = self.snapshots().await?;
        later.retain(|snapshot| snapshot.id > target.id);
        let mut changelogs = self.numbered(self.history_root(), "changelog").await?;
        changelogs.retain(|changelog| changelog.id >= target.id);

        let tagged = |tag: &Tag| Arc::new(tag.snapshot.clone().without_changelog());
        let mut roots = vec![Arc::clone(&target)];
        roots.extend(tags.iter().map(tagged));
        roots.extend(self.held_by_other_branches().await?);
        let outgoing: Vec<_> = later.iter().cloned().chain(later_tags.iter().map(tagged)).collect();
        let garbage = self.garbage(&outgoing, self.files_held_by(&outgoing).await?, &roots).await?;

        self.restore(&target).await?;
        let tag_paths = later_tags.iter().map(|tag| self.tag_path(&tag.name));
        let mut paths = tag_paths.collect::<Result<Vec<_>>>()?;
        paths.extend(
            changelogs.iter().map(|log| numbered_path(self.history_root(), "changelog", log.id)),
        );
        self.storage().delete(paths).await?;
        for snapshot in later.iter().rev() {
            self.storage().delete(vec![self.snapshot_path(snapshot.id)]).await?;
        }
        self.write_hint(LATEST, target.id).await?;
        self.lower_earliest(target.id).await?;
        self.delete_garbage(garbage).await?;
        Ok(target)
    }

    /// Brings back the snapshot of a tag, if it has expired. Its changelog has gone for good.
    async fn restore(&self, target: &Snapshot) -> Result<()> {
        let Some(existing) = self.find_snapshot(target.id).await? else {
            let restored = target.clone().without_changelog();
            let path = self.snapshot_path(target.id);
            return self.storage().create(&path, restored.to_json().into()).await.map(drop);
        };
        if !existing.is_same_commit(target) {
            return exec_err!(
                "the tag is not part of the history of {}: its snapshot {} is another one now",
                self.name(),
                target.id
            );
        }
        Ok(())
    }
}
