//! Makes a branch behind a tombstone, so that it appears whole or not at all.

use std::sync::Arc;

use datafusion::common::{Result, exec_err};
use uuid::Uuid;

use crate::format::paths::check_new_branch_name;
use crate::format::snapshot::Tag;
use crate::table::Table;
use crate::table::schemas::{schema_ids, schema_path};
use crate::table::storage::concurrently;

impl Table {
    /// Starts a branch from a tag of this one, or empty under this one's schema. Returns false if
    /// it exists.
    pub async fn create_branch(&self, name: &str, tag: Option<&str>) -> Result<bool> {
        self.check_writable()?;
        check_new_branch_name(name)?;
        let branch = self.at_branch(name, Arc::clone(self.schema()))?;
        if Self::exists(self.storage(), branch.history_root()).await? {
            return Ok(false);
        }
        let tag = match tag {
            Some(name) => Some(self.tag(name).await?),
            None => None,
        };
        if let Some(tag) = &tag {
            self.check_not_behind_lifted_fence(&tag.snapshot, "branch from")?;
        }
        if let Some(service) = self.service() {
            let tag = tag.as_ref().map(|tag| tag.name.as_str());
            return Box::pin(service.create_branch(self, name, tag)).await;
        }
        if !branch.claim().await? {
            return Ok(false);
        }
        let filled = self.fill(&branch, tag.as_ref()).await;
        if filled.is_err()
            && let Err(error) = branch.delete_history().await
        {
            log::warn!("{} is left half made: call sys.delete_branch: {error}", branch.name());
        }
        filled?;
        self.storage().delete(vec![Self::tombstone(branch.history_root())]).await?;
        Ok(true)
    }

    /// Hides the branch's folder and keeps rivals out of it. Returns false if one has just won.
    async fn claim(&self) -> Result<bool> {
        let tombstone = Self::tombstone(self.history_root());
        if self.storage().create(&tombstone, Uuid::new_v4().to_string().into()).await? {
            let has_schemas =
                !self.storage().files(&self.history_folder("schema"), "schema-").await?.is_empty();
            if !has_schemas && self.held_snapshots().await?.is_empty() {
                return Ok(true);
            }
            self.storage().delete(vec![tombstone]).await?;
            if has_schemas {
                return Ok(false);
            }
        }
        exec_err!(
            "{} is being created or deleted: if that was interrupted, call sys.delete_branch first",
            self.name()
        )
    }

    async fn fill(&self, branch: &Self, tag: Option<&Tag>) -> Result<()> {
        if let Some(Tag { name, snapshot, .. }) = tag {
            self.copy_file(&self.tag_path(name)?, &branch.tag_path(name)?).await?;
            let first = snapshot.clone().without_changelog();
            self.storage().put(&branch.snapshot_path(first.id), first.to_json().into()).await?;
            // Its deletion removes the tag and then looks for branches, so one of us sees the other.
            if !self.tag(name).await?.snapshot.is_same_commit(snapshot) {
                return exec_err!("the tag '{name}' of {} was replaced meanwhile", self.name());
            }
        }
        let last = tag.map_or(self.schema().id, |tag| tag.snapshot.schema_id);
        let copy = |id| async move {
            let (from, to) = (self.history_root(), branch.history_root());
            self.copy_file(&schema_path(from, id), &schema_path(to, id)).await
        };
        let ids = schema_ids(self.storage(), self.history_root()).await?;
        concurrently(ids.into_iter().filter(|&id| id <= last).map(copy)).await.map(drop)
    }
}
