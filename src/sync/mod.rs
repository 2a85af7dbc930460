//! The job behind `CREATE TABLE … AS TABLE` and `CREATE DATABASE … AS DATABASE`.
//!
//! A *target* is a table that the job writes. Say the source updates one row of `orders`.
//!
//! 1. The statement's [`request`] is checked into a [`plan`]. [`run`](mod@run) connects, and starts
//!    the driver for the kind of source.
//! 2. The driver finds or creates the target ([`opening`]), and reads from its [`checkpoint`] where
//!    to resume.
//! 3. The [`feed`] runs the source on a task of its own, and yields a chunk with the old and the
//!    new row.
//! 4. The driver gives the update to the target of `orders`, after the [`screen`] has taken out
//!    what the statement excludes. The two drivers differ here:
//!    - [`database`] has listed the tables beforehand. It copies a new table whole, and repairs one
//!      whose changes the log does not show.
//!    - [`messages`] learns of `orders` from its first row, and creates the target then. It skips
//!      messages that the target has already, and cannot repair.
//! 5. The target ([`targets`]) widens its schema ([`shape`], [`evolve`]), converts the rows
//!    ([`rows`]), looks up values that were not sent ([`old_rows`], [`unchanged`]), and writes the
//!    update as +U, after a -U if the table needs one ([`kinds`]).
//! 6. The target commits the rows together with its new checkpoint, and only if the stored
//!    checkpoint is still the one that it started from. That is why each change applies once.
//! 7. The [`monitor`] publishes the new [`status`], with the [`cut`] that the round of commits has
//!    made.
//!
//! [`crate::source`] says how to add a source.

mod checkpoint;
mod computed;
mod convert;
mod cut;
mod database;
mod evolve;
mod feed;
mod hints;
mod kinds;
mod messages;
mod monitor;
mod old_rows;
mod opening;
mod origin;
mod plan;
mod report;
pub mod reporter;
mod request;
mod rows;
mod run;
mod screen;
mod shape;
mod stable;
pub mod status;
mod targets;
mod unchanged;
mod uncommitted;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result, plan_err};
use datafusion::execution::SessionState;

pub use self::cut::Cut;
use self::plan::SyncPlan;
pub use self::request::{
    Clauses, ComputedColumn, SyncControl, SyncProgress, SyncRequest, SyncScope, TableSync,
};
use self::run::SyncRun;
use crate::catalog::Catalog;
use crate::source::SourceCatalog;

/// Returns a row for each table: `table`, `changes`, `skipped`, `coerced`, `state` and `reason`.
pub async fn run(
    request: SyncRequest,
    target: Catalog,
    source: SourceCatalog,
    state: SessionState,
    control: SyncControl,
) -> Result<RecordBatch> {
    let if_not_exists = request.if_not_exists;
    let mut plan = SyncPlan::new(request, target, &source, state)?;
    if !plan.hints.ends {
        check_target(&plan, if_not_exists).await?;
        plan.inherit_settings().await?;
    }
    let database = plan.database.clone();
    SyncRun::new(plan, control).until_done().await?.into_batch(&database)
}

/// A reason is stored in every snapshot and status, so it is cut short.
fn storable(reason: &str) -> String {
    reason.chars().take(500).collect()
}

/// An error and its contexts, as one line.
pub fn explain(error: &DataFusionError) -> String {
    match error {
        DataFusionError::Context(context, cause) => format!("{context}: {}", explain(cause)),
        error => error.find_root().message().into_owned(),
    }
}

async fn check_target(plan: &SyncPlan, if_not_exists: bool) -> Result<()> {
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
