//! `sys.syncs`: a row for each target of a sync in the catalog.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{BooleanArray, Float64Array};
use datafusion::catalog::TableProvider;
use datafusion::common::Result;
use datafusion::sql::sqlparser::ast::Ident;
use itertools::Itertools;

use super::Engine;
use super::names::{AnyCatalog, DatabaseRef, same_letters};
use crate::catalog::Catalog;
use crate::format::paths::split_table_name;
use crate::provider::system::SystemRows;
use crate::sync::reporter;
use crate::sync::status::{Observation, Status, now_millis};
use crate::table::storage::concurrently;

/// How long to wait for stored statuses, so that running syncs still show while the store is down.
const STORE_TIMEOUT: Duration = Duration::from_secs(5);

pub fn is_named(place: &DatabaseRef, table: &Ident) -> bool {
    matches!(place.catalog, AnyCatalog::Paimon(_))
        && same_letters(&place.database.value, "sys")
        && same_letters(&table.value, "syncs")
}

pub async fn open(engine: &Engine, place: &DatabaseRef) -> Result<Arc<dyn TableProvider>> {
    let (catalog, mut statuses) = (place.paimon()?.stored(), running(engine, &place.catalog_name));
    let stored = match statuses.is_empty() {
        true => stored(catalog).await?,
        false => match tokio::time::timeout(STORE_TIMEOUT, stored(catalog)).await {
            Ok(Ok(stored)) => stored,
            _ => {
                log::warn!(
                    "sys.syncs shows only the syncs of this process, since the store does not answer"
                );
                Vec::new()
            }
        },
    };
    statuses.extend(stored);
    let now = now_millis();
    let statuses = statuses.iter().unique_by(|status| (&status.database, &status.id));
    let all = statuses.flat_map(|status| status.observe(now)).map(|(_, seen)| seen);
    listing(&all.unique_by(|it| it.name.clone()).sorted_by_key(|it| it.name.clone()).collect_vec())
}

pub fn running(engine: &Engine, catalog: &str) -> Vec<Status> {
    let all = engine.board.running().into_iter();
    all.filter_map(|(name, status)| (name == catalog).then_some(status)).collect()
}

/// The statuses that syncs have stored. A sync that has ended or died keeps only the targets that
/// still exist, or that it failed to create.
async fn stored(catalog: &Catalog) -> Result<Vec<Status>> {
    let of_database = |database: String| async move {
        let mut statuses = reporter::stored(catalog, &database).await?;
        let is_over = |status: &Status| !status.is_running || status.is_dead(now_millis());
        if statuses.iter().any(is_over) {
            let tables = catalog.list_tables(&database).await?;
            for status in statuses.iter_mut().filter(|status| is_over(status)) {
                status.targets.retain(|name, target| {
                    let was_never_made = target.position.is_none() && target.reason.is_some();
                    was_never_made || tables.iter().any(|table| table == split_table_name(name).0)
                });
            }
        }
        statuses.retain(|status| !status.targets.is_empty());
        Ok(statuses)
    };
    Ok(concurrently(catalog.list_databases().await?.into_iter().map(of_database)).await?.concat())
}

fn listing(rows: &[Observation]) -> Result<Arc<dyn TableProvider>> {
    let lags = Float64Array::from_iter_values(rows.iter().map(|it| it.lag_millis as f64 / 1000.0));
    let running = BooleanArray::from_iter(rows.iter().map(|it| Some(it.is_running)));
    SystemRows::of(rows)
        .text("target", |it| Some(&it.name))
        .text("state", |it| Some(&it.target.state))
        .text("reason", |it| it.target.reason.as_ref())
        .array("lag_seconds", Arc::new(lags))
        .array("running", Arc::new(running))
        .instant("reported_at", |it| Some(it.reported))
        .text("source", |it| Some(&it.source))
        .text("position", |it| it.target.position.as_ref())
        .long("changes", |it| it.target.changes as i64)
        .long("commits", |it| it.target.commits as i64)
        .long("repairs", |it| it.target.repairs as i64)
        .long("errors", |it| it.target.errors as i64)
        .long("retained_log_bytes", |it| it.retained_log.map(|bytes| bytes as i64))
        .instant("verified_at", |it| it.target.verification.as_ref().map(|last| last.time))
        .text("verification", |it| it.target.verification.as_ref().map(|last| &last.result))
        .finish()
}
