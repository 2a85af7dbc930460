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
use crate::table::Table;
use crate::table::commit::BucketChange;

/// Runs compactions in the background: one table at a time, which bounds their memory.
#[derive(Clone, Default)]
pub struct Compactor(Arc<Mutex<()>>);

/// Dropping it cancels the compaction that is running.
pub struct Backlog {
    /// Without one, the writer waits for each compaction.
    compactor: Option<Compactor>,
    /// At most one.
    running: JoinSet<()>,
    grown: BTreeSet<BucketId>,
    may_expire: bool,
}

impl Backlog {
    pub fn new(compactor: Option<Compactor>) -> Self {
        Self { compactor, running: JoinSet::new(), grown: BTreeSet::new(), may_expire: false }
    }

    /// Takes the changes of a commit.
    pub fn note(&mut self, changes: &[BucketChange]) {
        self.grown.extend(grown_buckets(changes));
        self.may_expire = true;
    }

    /// Expires and starts the next compaction, unless one is running. No writer may be open.
    pub async fn advance(&mut self, table: &Table, context: Arc<TaskContext>) {
        let config = table.config();
        // These promise readers a compaction with each commit, or with every so many.
        let waits =
            publishes_by_compaction(config) || config.compaction.full_delta_commits.is_some();
        let Some(compactor) = self.compactor.clone().filter(|_| !waits && !config.write_only)
        else {
            return self.clear(table, context).await;
        };
        if let Some(ended) = self.running.try_join_next() {
            self.note_end(ended);
        }
        if !self.running.is_empty() {
            return;
        }
        if take(&mut self.may_expire) {
            expire(table).await;
        }
        if !self.grown.is_empty() {
            let (table, grown) = (table.clone(), take(&mut self.grown));
            self.running.spawn(async move {
                let _turn = compactor.0.lock().await;
                compact_or_warn(&table, &grown, context).await;
            });
        }
    }

    /// Waits for all that is owed. No writer may be open.
    pub async fn clear(&mut self, table: &Table, context: Arc<TaskContext>) {
        if let Some(ended) = self.running.join_next().await {
            self.note_end(ended);
        }
        let grown = take(&mut self.grown);
        if take(&mut self.may_expire) && !table.config().write_only {
            compact_or_warn(table, &grown, context).await;
            expire(table).await;
        }
    }

    fn note_end(&mut self, ended: Result<(), JoinError>) {
        if let Some(panic) = ended.err().and_then(|error| error.try_into_panic().ok()) {
            resume_unwind(panic);
        }
        self.may_expire = true;
    }
}
