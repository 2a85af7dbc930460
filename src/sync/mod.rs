//! The job behind `CREATE TABLE … AS TABLE` and `CREATE DATABASE … AS DATABASE`.
//!
//! Each change applies once, because a target commits its rows and its position together, and
//! only if the position is still the one that it started from.

mod checkpoint;
mod computed;
mod convert;
mod evolve;
mod job;
mod kinds;
mod opening;
mod origin;
mod plan;
mod request;
mod rows;
mod shape;
mod stable;
mod target;
mod unchanged;
mod uncommitted;

use std::iter::repeat_n;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray, UInt64Array};
use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;

use self::job::{Job, Report};
use self::plan::Plan;
pub use self::request::{
    ComputedColumn, SyncControl, SyncProgress, SyncRequest, SyncScope, TableSync,
};
use crate::catalog::Catalog;
use crate::source::SourceCatalog;

/// Returns a row for each target: `table`, `changes`, `skipped` and `coerced`.
pub async fn run(
    request: SyncRequest,
    target: Catalog,
    source: SourceCatalog,
    state: SessionState,
    control: SyncControl,
) -> Result<RecordBatch> {
    let if_not_exists = request.if_not_exists;
    let mut plan = Plan::new(request, target, &source, state)?;
    check_target(&plan, if_not_exists).await?;
    plan.inherit_settings().await?;
    let database = plan.database.clone();
    summary(&database, &Job::new(plan, control).run().await?)
}

async fn check_target(plan: &Plan, if_not_exists: bool) -> Result<()> {
    const RESUME: &str = "already exists: add IF NOT EXISTS to sync into it";
    let (database, table) = (&plan.database, plan.name_of(&plan.table.target_table));
    match (plan.is_whole_database, plan.catalog.database_exists(database).await?) {
        (true, true) if !if_not_exists => plan_err!("the database {database} {RESUME}"),
        (true, _) => {
            if plan.comment.is_some() {
                log::warn!("the COMMENT of {database} is not stored: a database has only a name");
            }
            Ok(())
        }
        (false, false) => {
            plan_err!("the database {database} does not exist: CREATE DATABASE it first")
        }
        (false, true) if !if_not_exists && plan.find_target(&table.table).await?.is_some() => {
            plan_err!("the table {table} {RESUME}")
        }
        (false, true) => Ok(()),
    }
}

/// A corrupt message is of no known table, so each target counts it as skipped.
fn summary(database: &str, Report { tallies, corrupt }: &Report) -> Result<RecordBatch> {
    let counts = |counts: Vec<u64>| -> ArrayRef { Arc::new(UInt64Array::from(counts)) };
    let names =
        StringArray::from_iter_values(tallies.keys().map(|table| format!("{database}.{table}")));
    Ok(RecordBatch::try_from_iter([
        ("table", Arc::new(names) as ArrayRef),
        ("changes", counts(tallies.values().map(|tally| tally.changes).collect())),
        ("skipped", counts(repeat_n(*corrupt, tallies.len()).collect())),
        ("coerced", counts(tallies.values().map(|tally| tally.coerced).collect())),
    ])?)
}
