//! The job behind `CREATE TABLE … AS TABLE` and `CREATE DATABASE … AS DATABASE`.
//!
//! Say the source updates a row of `orders`.
//!
//! 1. [`run`] connects, and starts the driver for its kind of source: [`database`] or [`messages`].
//! 2. The [`feed`] decodes the log on a task of its own, and yields a chunk with the old and new row.
//! 3. The [`screen`] takes out what the statement excludes.
//! 4. The [`target`] widens its schema ([`shape`], [`evolve`]), converts the rows ([`rows`]), finds
//!    what they lack ([`old_rows`], [`unchanged`]), and writes them as -U and +U ([`kinds`]).
//! 5. It commits them together with its [`checkpoint`], and only if the stored checkpoint is still
//!    the one that it started from. That is why each change applies once.
//! 6. The [`monitor`] shows the new [`status`], and the [`cut`] that the round of commits has made.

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
