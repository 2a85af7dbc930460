//! Makes a branch behind a tombstone, so that it appears whole or not at all.

use std::sync::Arc;

use datafusion::common::{Result, exec_err};

use super::delete::delete_history;
use crate::format::paths::check_new_branch_name;
use crate::format::snapshot::Tag;
use crate::table::Table;
use crate::table::cleanup::roots::held_snapshots;
use crate::table::schemas::{schema_ids, schema_path};
use crate::table::storage::concurrently;
use crate::table::tags::{check_not_behind_lifted_fence, tag_path};

/// Starts a branch from a tag of this one, or empty under this one's schema. Returns false if
/// it exists.
pub async fn create_branch(table: &Table, name: &str, tag: Option<&str>) -> Result<bool> {
    table.check_writable()?;
    check_new_branch_name(name)?;
    let branch = table.at_branch(name, Arc::clone(table.schema()))?;
    if Table::exists(table.storage(), branch.history_root()).await? {
        return Ok(false);
    }
    let tag = match tag {
        Some(name) => Some(table.tag(name).await?),
        None => None,
    };
    if let Some(tag) = &tag {
        check_not_behind_lifted_fence(table, &tag.snapshot, "branch from")?;
    }
    table.history().create_branch(table, name, tag.as_ref()).await
}

pub(in crate::table) async fn create_folder(
    table: &Table,
    name: &str,
    tag: Option<&Tag>,
) -> Result<bool> {
    let branch = table.at_branch(name, Arc::clone(table.schema()))?;
    if !claim(&branch).await? {
        return Ok(false);
    }
    let filled = fill(table, &branch, tag).await;
    if filled.is_err()
        && let Err(error) = delete_history(&branch).await
    {
        log::warn!("{} is left half made: call sys.delete_branch: {error}", branch.name());
    }
    filled?;
    table.storage().delete(vec![Table::tombstone(branch.history_root())]).await?;
    Ok(true)
}

/// Hides the branch's folder and keeps rivals out of it. Returns false if one has just won.
async fn claim(table: &Table) -> Result<bool> {
    let tombstone = Table::tombstone(table.history_root());
    if table.storage().create(&tombstone, table.environment().uuid().to_string().into()).await? {
        let has_schemas =
            !table.storage().files(&table.history_folder("schema"), "schema-").await?.is_empty();
        if !has_schemas && held_snapshots(table).await?.is_empty() {
            return Ok(true);
        }
        table.storage().delete(vec![tombstone]).await?;
        if has_schemas {
            return Ok(false);
        }
    }
    exec_err!(
        "{} is being created or deleted: if that was interrupted, call sys.delete_branch first",
        table.name()
    )
}

async fn fill(table: &Table, branch: &Table, tag: Option<&Tag>) -> Result<()> {
    if let Some(Tag { name, snapshot, .. }) = tag {
        table.copy_file(&tag_path(table, name)?, &tag_path(branch, name)?).await?;
        let first = snapshot.clone().without_changelog();
        table.storage().put(&branch.snapshot_path(first.id), first.to_json().into()).await?;
        // Deleting a tag removes it before listing the branches. So either that sees this branch
        // and keeps its files, or the tag is found missing here.
        if !table.tag(name).await?.snapshot.is_same_commit(snapshot) {
            return exec_err!("the tag '{name}' of {} was replaced meanwhile", table.name());
        }
    }
    let last = tag.map_or(table.schema().id, |tag| tag.snapshot.schema_id);
    let copy = |id| async move {
        let (from, to) = (table.history_root(), branch.history_root());
        table.copy_file(&schema_path(from, id), &schema_path(to, id)).await
    };
    let ids = schema_ids(table.storage(), table.history_root()).await?;
    concurrently(ids.into_iter().filter(|&id| id <= last).map(copy)).await.map(drop)
}
