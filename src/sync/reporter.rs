//! Stores a sync's status beside its targets, and reads back what syncs have stored.
//!
//! No sync depends on these files, so a failure to write one only makes it stale.

use std::sync::Arc;
use std::time::Duration;

use datafusion::common::Result;
use itertools::Itertools;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use super::plan::SyncPlan;
use super::status::{HEARTBEAT, Status, now_millis};
use crate::catalog::Catalog;
use crate::format::paths::split_table_name;
use crate::source::Subscription;

/// However short the interval, the status is not stored more often.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const RETAINED_LOG_PAUSE: Duration = Duration::from_secs(30);

/// The stored status of each sync into `database`, newest first. Unreadable files are left out.
pub async fn stored(catalog: &Catalog, database: &str) -> Result<Vec<Status>> {
    let files = catalog.read_sync_statuses(database).await?;
    let statuses = files.iter().filter_map(|bytes| serde_json::from_slice::<Status>(bytes).ok());
    let newest_first = statuses.sorted_by_key(|status| -status.reported);
    let here = |status| Status { database: database.to_owned(), ..status };
    Ok(newest_first.unique_by(|status| status.id.clone()).map(here).collect())
}

pub async fn store(plan: &SyncPlan, status: Status) {
    let status = Status { reported: now_millis(), ..status };
    let targets =
        status.targets.keys().map(|name| plan.name_of(split_table_name(name).0)).collect_vec();
    let bytes = serde_json::json!(status).to_string().into();
    if let Err(error) = plan.catalog.write_sync_status(&targets, &status.id, bytes).await {
        log::debug!("the status of the sync into {} is stale: {error}", plan.database);
    }
}

/// Stores the status whenever a target's state or the cuts change, and else at each heartbeat.
pub async fn keep_storing(plan: Arc<SyncPlan>, mut status: watch::Receiver<Status>) {
    loop {
        let stored = Status { reported: now_millis(), ..status.borrow_and_update().clone() };
        store(&plan, stored.clone()).await;
        let heartbeat = Instant::now() + HEARTBEAT;
        sleep(SHORTEST_PAUSE).await;
        let has_news = |now: &Status| {
            let states = |status: &Status| {
                let seen = Status { reported: now_millis(), cuts: Vec::new(), ..status.clone() };
                seen.observe(seen.reported).into_iter().map(|(_, it)| it.target.state).collect_vec()
            };
            let then = stored.observe(stored.reported).into_iter().map(|(_, it)| it.target.state);
            now.cuts != stored.cuts || !then.eq(states(now))
        };
        if let Ok(Err(_the_run_has_ended)) = timeout_at(heartbeat, status.wait_for(has_news)).await
        {
            return;
        }
    }
}

/// Polls how much log the source keeps for this sync. It has a connection of its own, since the log
/// grows most while the sync is stuck.
pub async fn watch_retained_log(
    plan: Arc<SyncPlan>,
    subscription: Subscription,
    status: watch::Sender<Status>,
) {
    loop {
        let bytes = plan.source.connector().retained_log(&subscription).await;
        status.send_modify(|status| status.retained_log = bytes.ok().flatten());
        sleep(RETAINED_LOG_PAUSE).await;
    }
}
