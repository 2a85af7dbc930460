//! Tables that a sync builds inside the folder of its target, until their rows are complete.
//!
//! No catalog lists them, and no engine's orphan removal looks into their folder.

use datafusion::common::{Result, exec_datafusion_err};
use futures::TryStreamExt;
use object_store::path::Path;

use super::Table;
use crate::format::paths::child;
use crate::format::schema::TableSchema;

pub(super) const STAGES: &str = "sync-stage";

pub async fn find_stage(table: &Table, name: &str) -> Result<Option<Table>> {
    Table::open(table.name().clone(), table.storage().clone().into(), stage_root(table, name)?)
        .await
}

pub async fn create_stage(table: &Table, name: &str, schema: TableSchema) -> Result<Table> {
    let (storage, root) = (table.storage().clone(), stage_root(table, name)?);
    let created = Table::create(table.name().clone(), storage.into(), root, schema).await?;
    created.ok_or_else(|| exec_datafusion_err!("another sync is running on {}", table.name()))
}

pub async fn has_stages(table: &Table) -> Result<bool> {
    Ok(table.store().list(Some(&stages_root(table)?)).try_next().await?.is_some())
}

/// Deletes this branch's stages.
pub async fn drop_stages(table: &Table) -> Result<()> {
    let root = stages_root(table)?;
    let files = table.store().list(Some(&root)).map_ok(|file| file.location);
    let files: Vec<_> = files.try_collect().await?;
    if files.is_empty() {
        return Ok(());
    }
    // Without its schema, a stage that is half deleted is never resumed.
    let is_schema = |file: &Path| file.filename().is_some_and(|name| name.starts_with("schema-"));
    let (schemas, others) = files.into_iter().partition(is_schema);
    for step in [schemas, others] {
        table.storage().delete(step).await?;
    }
    if let Some(disk) = table.storage().disk() {
        disk.prune_all(&root).await?;
    }
    table.storage().prune_folders(vec![root], table.root()).await
}

fn stages_root(table: &Table) -> Result<Path> {
    child(&table.folder(STAGES), table.branch_name())
}

fn stage_root(table: &Table, name: &str) -> Result<Path> {
    child(&stages_root(table)?, name)
}
