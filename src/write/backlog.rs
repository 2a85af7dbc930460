//! The upkeep that a table is owed by a writer that commits again and again, and must not wait.
//!
//! Compaction runs beside the writer. Expiry runs only between compactions and between writes,
//! since it would delete the files of the snapshots that those started from.

use std::collections::BTreeSet;
use std::mem::take;
use std::panic::resume_unwind;
use std::sync::Arc;

use datafusion::common::runtime::JoinSet;
use datafusion::execution::TaskContext;
use tokio::sync::Mutex;
use tokio::task::JoinError;

use super::upkeep::{compact_or_warn, expire, grown_buckets, publishes_by_compaction};
use crate::format::manifest::BucketId;
use crate::format::options::TableConfig;
use crate::table::Table;
use crate::table::commit::BucketChange;

/// Runs compactions in the background: one table at a time, which bounds their memory.
#[derive(Clone, Default)]
pub struct Compactor(Arc<Mutex<()>>);

/// Dropping it cancels the compaction that is running.
pub struct Backlog {
    /// Without one, the writer waits for each compaction.
    compactor: Option<Compactor>,
    /// At most one. It gives back the buckets to try again.
    running: JoinSet<BTreeSet<BucketId>>,
    grown: BTreeSet<BucketId>,
    commits_since_expiry: u64,
}

impl Backlog {
    pub fn new(compactor: Option<Compactor>) -> Self {
        Self { compactor, running: JoinSet::new(), grown: BTreeSet::new(), commits_since_expiry: 0 }
    }

    /// Takes the changes of a commit.
    pub fn note(&mut self, changes: &[BucketChange]) {
        self.grown.extend(grown_buckets(changes));
        self.commits_since_expiry += 1;
    }

    /// Expires and starts the next compaction, unless one is running. No writer may be open.
    pub async fn advance(&mut self, table: &Table, context: Arc<TaskContext>) {
        let compactor = self.compactor.clone();
        let Some(compactor) = compactor.filter(|_| compacts_in_background(table.config())) else {
            return self.clear(table, context).await;
        };
        if let Some(ended) = self.running.try_join_next() {
            self.note_end(ended);
        }
        if !self.running.is_empty() {
            return;
        }
        expire(table, take(&mut self.commits_since_expiry)).await;
        if !self.grown.is_empty() {
            let (table, grown) = (table.clone(), take(&mut self.grown));
            self.running.spawn(async move {
                let _turn = compactor.0.lock().await;
                let was_overtaken = compact_or_warn(&table, &grown, context).await;
                if was_overtaken { grown } else { BTreeSet::new() }
            });
        }
    }

    /// Waits for the compaction that is running, if any.
    pub async fn await_compaction(&mut self) {
        if let Some(ended) = self.running.join_next().await {
            self.note_end(ended);
        }
    }

    /// Waits for all that is owed. No writer may be open.
    pub async fn clear(&mut self, table: &Table, context: Arc<TaskContext>) {
        self.await_compaction().await;
        let (grown, commits) = (take(&mut self.grown), take(&mut self.commits_since_expiry));
        if !table.config().write_only {
            compact_or_warn(table, &grown, context).await;
            expire(table, commits).await;
        }
    }

    fn note_end(&mut self, ended: Result<BTreeSet<BucketId>, JoinError>) {
        match ended.map_err(JoinError::try_into_panic) {
            Ok(again) => self.grown.extend(again),
            Err(Ok(panic)) => resume_unwind(panic),
            Err(Err(_runtime_has_shut_down)) => {}
        }
        self.commits_since_expiry += 1;
    }
}

fn compacts_in_background(config: &TableConfig) -> bool {
    let is_promised_to_readers =
        publishes_by_compaction(config) || config.compaction.full_delta_commits.is_some();
    // The writer's commit may lose a race to the compaction's.
    let may_retry = config.commit.max_retries != Some(0);
    !config.write_only && !is_promised_to_readers && !config.compaction.is_awaited && may_retry
}
