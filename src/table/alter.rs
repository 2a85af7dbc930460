//! ALTER TABLE: applies changes to the latest schema, and publishes the result as the next.

use std::sync::Arc;

use datafusion::common::{Result, exec_err};

use super::branches::rules::check_against_other_branches;
use super::commit::has_history;
use super::mend::mend_schema_files;
use super::schemas::schema_path;
use super::{AllFiles, Table};
use crate::format::schema::TableSchema;
use crate::format::schema_change::{self, SchemaChange};

impl Table {
    /// Applies the changes to the latest schema. On losing a race, applies them to the winner's.
    pub async fn alter(&self, changes: &[SchemaChange]) -> Result<Self> {
        if !self.0.hints.is_empty() {
            self.check_current()?;
        }
        let retry = self.retry();
        loop {
            let latest = self.reload().await?;
            let has_snapshots = has_history(self.latest_snapshot().await?.as_deref());
            if let Some(altered) =
                latest.schema_history().alter(&latest, changes, has_snapshots).await?
            {
                return Ok(altered);
            }
            retry.pause_or_give_up(self.name()).await?;
        }
    }
}

/// The table under what `changes` make of `old`, checked but not published.
pub async fn altered(
    table: &Table,
    old: &TableSchema,
    changes: &[SchemaChange],
    has_snapshots: bool,
) -> Result<Table> {
    let schema = schema_change::apply(old, changes, has_snapshots)?;
    let schema = Arc::new(TableSchema { time_millis: table.environment().now_millis(), ..schema });
    let altered = table.view(schema, table.0.hints.clone(), None)?;
    if altered.config().ignore_delete && !table.config().ignore_delete {
        check_no_stored_deletes(table).await?;
    }
    check_against_other_branches(&altered, table).await?;
    Ok(altered)
}

/// Returns `None` if another ALTER came first.
pub(super) async fn alter_in_folder(
    table: &Table,
    changes: &[SchemaChange],
    has_snapshots: bool,
) -> Result<Option<Table>> {
    let altered =
        altered(table, &schema_change::mended(table.schema()), changes, has_snapshots).await?;
    mend_schema_files(table).await?;
    Ok(table.publish_schema(altered.schema()).await?.then_some(altered))
}

/// Reads skip stored deletes under `ignore-delete`, which would bring their rows back.
async fn check_no_stored_deletes(table: &Table) -> Result<()> {
    let snapshot = table.latest_snapshot().await?;
    let entries = table.live_entries(snapshot.as_deref(), &AllFiles).await?;
    if table.schema().is_keyed() && entries.iter().any(|entry| entry.file.may_hold_retractions()) {
        return exec_err!(
            "'ignore-delete' would bring deleted rows of {} back: call sys.compact first, or sys.scrub if that keeps them",
            table.name()
        );
    }
    Ok(())
}

/// Replaces each marked schema file by itself without the marker: the last step of a join.
/// The newest goes last, as it is the one that keeps other engines out.
pub async fn unmark_schemas(table: &Table) -> Result<()> {
    loop {
        let latest = table.reload().await?;
        if !latest.schema().fenced {
            return Ok(());
        }
        let is_fenced = table.latest_snapshot().await?.is_some_and(|s| s.is_fenced());
        if is_fenced || latest.config().uses_column_files() {
            return exec_err!(
                "{} was given column files again while it was being joined",
                table.name()
            );
        }
        let schemas = latest.schemas().await?;
        for schema in schemas.iter().filter(|s| s.fenced && s.id <= latest.schema().id) {
            let unmarked = TableSchema { fenced: false, ..TableSchema::clone(schema) };
            let path = schema_path(table.history_root(), schema.id);
            table.storage().put(&path, unmarked.to_json().into()).await?;
        }
    }
}
