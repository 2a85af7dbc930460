//! The read-only tables named `table$name`, with the columns that Java gives them.
//!
//! [`history`] and [`files`] describe metadata, as rows in memory that [`listing`] builds.
//! [`changes`] makes views of the table's own rows, over a scan from [`stored_rows`].

mod changes;
mod files;
mod history;
mod listing;
mod stored_rows;

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{Result, plan_err};

pub use files::partition_name;
pub use listing::SystemRows;

use crate::table::Table;

const NAMES: &str = "$audit_log, $branches, $buckets, $consumers, $files, $manifests, $options, \
                     $partitions, $ro, $row_tracking, $schemas, $snapshots and $tags";

/// Whether the provider is one of this module's own. `$audit_log` and `$ro` are DataFusion views,
/// so only the scans inside them count.
pub fn is_system_table(table: &dyn TableProvider) -> bool {
    table.is::<listing::SystemTable>() || table.is::<stored_rows::StoredRows>()
}

/// `name` is what follows the `$`.
pub async fn open(table: Table, name: &str) -> Result<Arc<dyn TableProvider>> {
    if name != "audit_log" && table.config().scan.incremental.is_some() {
        return plan_err!(
            "'incremental-between' does not apply to ${name}: use it on the table or its $audit_log"
        );
    }
    let is_timeless = matches!(name, "snapshots" | "schemas" | "tags" | "consumers" | "branches");
    if is_timeless && table.config().scan.travel.is_some() {
        return plan_err!("${name} has no earlier versions: choose its rows with WHERE");
    }
    // The options stay visible, since they tell why the rest is refused.
    if !matches!(name, "options" | "schemas" | "branches") {
        table.config().check_readable()?;
    }
    match name {
        "audit_log" => changes::audit_log(&table).await,
        "branches" => history::branches(&table).await,
        "buckets" => files::buckets(&table).await,
        "consumers" => history::consumers(&table).await,
        "files" => files::files(&table).await,
        "manifests" => files::manifests(&table).await,
        "options" => history::options(&table),
        "partitions" => files::partitions(&table).await,
        "ro" => changes::read_optimized(&table).await,
        "row_tracking" => stored_rows::with_row_ids(table).await,
        "schemas" => history::schemas(&table).await,
        "snapshots" => history::snapshots(&table).await,
        "tags" => history::tags(&table).await,
        _ => plan_err!("there is no system table ${name}: there are {NAMES}"),
    }
}

/// The rows that were inserted or updated in the range that the table's options name.
pub async fn incremental(table: Table) -> Result<Arc<dyn TableProvider>> {
    table.config().check_readable()?;
    changes::new_rows(&table).await
}
