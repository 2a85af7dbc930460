//! Deletes a branch: hides it, removes its history, and then the files that only it held.
//! After a crash it reads whole or not at all, and a second call finishes.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::{Result, plan_err};
use futures::TryStreamExt;

use crate::format::paths::{MAIN_BRANCH, check_name};
use crate::table::Table;

impl Table {
    /// The branch must be idle.
    pub async fn delete_branch(&self, name: &str) -> Result<()> {
        self.check_branch_deletable(name).await?;
        if let Some(service) = self.service() {
            return Box::pin(service.delete_branch(self, name)).await;
        }
        let main = self.on_branch(MAIN_BRANCH).await?;
        let branch = self.at_branch(name, Arc::clone(main.schema()))?;
        // A damaged branch stops every cleanup of the table, so it must be possible to delete it.
        let held = branch.held_snapshots().await;
        self.storage().put(&Self::tombstone(branch.history_root()), Bytes::new()).await?;
        branch.delete_history().await?;
        if let Err(error) = async { main.release(&held?).await }.await {
            log::warn!("{} is deleted, but its files are left as orphans: {error}", branch.name());
        }
        Ok(())
    }

    pub async fn check_branch_deletable(&self, name: &str) -> Result<()> {
        self.check_current()?;
        check_name("branch", name)?;
        if name == MAIN_BRANCH {
            return plan_err!(
                "the main branch of {} cannot be deleted: use DROP TABLE",
                self.main_name()
            );
        }
        let folders = self.branch_folders().await?;
        if !folders.iter().any(|folder| folder == name) {
            return Err(self.no_branch(name).await?);
        }
        let others = folders.iter().map(String::as_str).filter(|other| *other != name);
        for other in others.chain([MAIN_BRANCH]) {
            let Some(other) = self.find_branch(other).await? else { continue };
            let options = &other.config().branches;
            if options.unfinished_forward.as_deref() == Some(name) {
                return other.config().check_readable();
            }
            // Only main's `branch` option counts: the others are copies of it.
            let counts = |option: &str| option != "branch" || other.branch().is_none();
            if let Some((option, _)) =
                options.named().find(|(option, named)| *named == name && counts(option))
            {
                return plan_err!(
                    "cannot delete the branch '{name}': reset the option '{option}' of {} first",
                    other.name()
                );
            }
        }
        Ok(())
    }

    /// Empties the folder of a branch that has a tombstone.
    pub(super) async fn delete_history(&self) -> Result<()> {
        let (root, schema_folder) = (self.history_root(), self.history_folder("schema"));
        let tombstone = Self::tombstone(root);
        let files = self.store().list(Some(root)).map_ok(|file| file.location);
        let mut files: Vec<_> = files.try_collect().await?;
        files.retain(|file| *file != tombstone);
        // Other engines know no tombstones, but see no branch once its schemas have gone.
        let (schemas, others) = files.into_iter().partition(|f| f.prefix_matches(&schema_folder));
        for step in [schemas, others, vec![tombstone]] {
            self.storage().delete(step).await?;
        }
        if let Some(disk) = self.storage().disk() {
            disk.prune_all(root).await?;
        }
        self.storage().prune_folders(vec![root.clone()], self.root()).await
    }
}
