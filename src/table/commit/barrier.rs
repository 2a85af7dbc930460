//! An ALTER that is right only for the rows that it has checked, such as SET NOT NULL.
//!
//! Snapshots and schemas are numbered apart, so neither file can be made to depend on the other.
//! The ALTER therefore first commits a barrier: an empty snapshot, right after the rows that it
//! checked. A writer that is already past its look at the schema loses its id to that. One that
//! finds the barrier waits for the next schema. If none comes, it takes the schema id itself, with
//! a copy of the present schema, so that a stalled ALTER has to check again and a dead one holds
//! nobody up.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::Result;

use super::{Commit, CommitKind, Guard, StatementReads};
use crate::format::schema::TableSchema;
use crate::format::schema_change::{self, SchemaChange};
use crate::format::snapshot::Snapshot;
use crate::table::Table;
use crate::table::look_back::LookBack;
use crate::table::mend::mend_schema_files;

const BARRIER: &str = "alter.barrier";
/// The property's value where nothing but barriers came before.
const NO_DATA: &str = "empty";
const PATIENCE: Duration = Duration::from_secs(2);
/// A catalog that keeps the schemas alters whichever is the latest, so only waiting helps there.
const PATIENCE_WITH_KEEPER: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(50);

/// Whether anything was ever written, after which ALTER may do less.
pub fn has_history(latest: Option<&Snapshot>) -> bool {
    latest.is_some_and(|latest| latest.property(BARRIER) != Some(NO_DATA))
}

pub(super) fn is_barrier(snapshot: &Snapshot) -> bool {
    snapshot.property(BARRIER).is_some()
}

impl Commit {
    pub(super) fn is_barrier(&self) -> bool {
        self.properties.contains_key(BARRIER)
    }
}

/// Applies the changes to this schema, with no write between `checked` and them. Fails with a
/// conflict if there was one, and returns `None` if another schema came first.
pub async fn alter_as_checked(
    table: &Table,
    changes: &[SchemaChange],
    checked: Option<Arc<Snapshot>>,
) -> Result<Option<Table>> {
    let has_history = has_history(checked.as_deref());
    // Changes that are refused must leave no barrier.
    schema_change::apply(table.schema(), changes, has_history)?;
    // If we cannot write this table, only other engines do, and they ignore a barrier.
    if table.check_writable().is_ok() {
        let value = if has_history { "true" } else { NO_DATA };
        let barrier = Commit {
            guards: vec![Guard::Statement(StatementReads::of_whole_table(table.schema()))],
            properties: BTreeMap::from([(BARRIER.to_owned(), value.to_owned())]),
            ..Commit::new(CommitKind::Compact, checked)
        };
        table.commit(&barrier).await?;
    }
    table.schema_history().alter(table, changes, has_history).await
}

/// The table under a schema that no barrier is about to replace.
pub(super) async fn after_pending_alter(table: Table, recent: &LookBack) -> Result<Table> {
    let mut of_schema = recent.snapshots.iter().filter(|s| s.schema_id == table.schema().id);
    match of_schema.find(|snapshot| is_barrier(snapshot)) {
        Some(barrier) => Box::pin(await_alter(&table, barrier)).await,
        None => Ok(table),
    }
}

async fn await_alter(table: &Table, barrier: &Snapshot) -> Result<Table> {
    let has_keeper = table.schema_history().keeper(table).is_some();
    let age = table
        .environment()
        .now_millis()
        .saturating_sub(barrier.time_millis)
        .try_into()
        .unwrap_or(0);
    let patience = if has_keeper { PATIENCE_WITH_KEEPER } else { PATIENCE };
    let deadline =
        table.environment().instant() + patience.saturating_sub(Duration::from_millis(age));
    while table.environment().instant() < deadline {
        table.environment().sleep(POLL).await;
        let latest = table.reload().await?;
        if latest.schema().id != table.schema().id {
            return Ok(latest);
        }
    }
    if !has_keeper {
        let (id, time_millis) = (table.schema().id + 1, table.environment().now_millis());
        let copy = TableSchema { id, time_millis, ..TableSchema::clone(table.schema()) };
        mend_schema_files(table).await?;
        table.publish_schema(&copy).await?;
    }
    table.reload().await
}
