//! Deletes a branch: hides it, removes its history, and then the files that only it held.
//! After a crash it reads whole or not at all, and a second call finishes.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::{Result, plan_err};
use futures::TryStreamExt;

use crate::format::paths::{MAIN_BRANCH, check_name};
use crate::table::Table;
use crate::table::cleanup::roots::{held_snapshots, release};

/// The branch must be idle.
pub async fn delete_branch(table: &Table, name: &str) -> Result<()> {
    check_branch_deletable(table, name).await?;
    table.history().delete_branch(table, name).await
}

pub(in crate::table) async fn delete_folder(table: &Table, name: &str) -> Result<()> {
    let main = table.on_branch(MAIN_BRANCH).await?;
    let branch = table.at_branch(name, Arc::clone(main.schema()))?;
    // A damaged branch stops every cleanup of the table, so it must be possible to delete it.
    let held = held_snapshots(&branch).await;
    table.storage().put(&Table::tombstone(branch.history_root()), Bytes::new()).await?;
    delete_history(&branch).await?;
    if let Err(error) = async { release(&main, &held?).await }.await {
        log::warn!("{} is deleted, but its files are left as orphans: {error}", branch.name());
    }
    Ok(())
}

pub async fn check_branch_deletable(table: &Table, name: &str) -> Result<()> {
    table.check_current()?;
    check_name("branch", name)?;
    if name == MAIN_BRANCH {
        return plan_err!(
            "the main branch of {} cannot be deleted: use DROP TABLE",
            table.main_name()
        );
    }
    let folders = table.branch_folders().await?;
    if !folders.iter().any(|folder| folder == name) {
        return Err(table.no_branch(name).await?);
    }
    let others = folders.iter().map(String::as_str).filter(|other| *other != name);
    for other in others.chain([MAIN_BRANCH]) {
        let Some(other) = table.find_branch(other).await? else { continue };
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
pub(super) async fn delete_history(table: &Table) -> Result<()> {
    let (root, schema_folder) = (table.history_root(), table.history_folder("schema"));
    let tombstone = Table::tombstone(root);
    let files = table.store().list(Some(root)).map_ok(|file| file.location);
    let mut files: Vec<_> = files.try_collect().await?;
    files.retain(|file| *file != tombstone);
    // Other engines know no tombstones, but see no branch once its schemas have gone.
    let (schemas, others) = files.into_iter().partition(|f| f.prefix_matches(&schema_folder));
    for step in [schemas, others, vec![tombstone]] {
        table.storage().delete(step).await?;
    }
    if let Some(disk) = table.storage().disk() {
        disk.prune_all(root).await?;
    }
    table.storage().prune_folders(vec![root.clone()], table.root()).await
}
