//! The upkeep that a table is owed by a writer that commits again and again, and must not wait.
//!
//! Compaction runs beside the writer. Expiry runs only between compactions and between writes,
//! since it would delete the files of the snapshots that those started from.

use std::collections::BTreeSet;
use std::mem::take;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::common::Result;
use datafusion::common::runtime::JoinSet;
use datafusion::execution::TaskContext;
use tokio::sync::Semaphore;
use tokio::task::JoinError;

use super::iceberg::refresh_or_warn;
use super::upkeep::{
    compact_or_warn, expire, grow_or_warn, grown_buckets, publishes_by_compaction,
};
use crate::format::manifest::BucketId;
use crate::format::options::TableConfig;
use crate::table::commit::BucketChange;
use crate::table::compaction::due_bytes;
use crate::table::{Claim, Table, claim, cleanup};

/// A compaction of at most this size mostly waits for the store, so several run at once.
const SMALL_BYTES: u64 = 1 << 20;
const SMALL_COMPACTIONS: usize = 16;
/// Expiry takes many requests however little it finds, so it waits for this many commits, or this
/// long.
const COMMITS_PER_EXPIRY: u64 = 8;
const EXPIRY_PAUSE: Duration = Duration::from_secs(60);

/// Runs compactions in the background. Large ones take turns, which bounds their memory.
#[derive(Clone)]
pub struct Compactor {
    large: Arc<Semaphore>,
    small: Arc<Semaphore>,
}

impl Default for Compactor {
    fn default() -> Self {
        Self { large: Semaphore::new(1).into(), small: Semaphore::new(SMALL_COMPACTIONS).into() }
    }
}

impl Compactor {
    /// Returns whether it is to be tried again.
    async fn compact(
        &self,
        table: &Table,
        buckets: &BTreeSet<BucketId>,
        context: Arc<TaskContext>,
    ) -> Result<bool> {
        let snapshot = match table.last_seen() {
            Some(seen) => Some(seen),
            None => table.latest_snapshot().await?,
        };
        let splits = table.splits(snapshot.as_deref(), buckets).await?;

        let turns = match splits.iter().map(|split| due_bytes(table, split)).sum() {
            0 => return Ok(false),
            1..=SMALL_BYTES => &self.small,
            _ => &self.large,
        };
        let _turn = turns.acquire().await;
        if claim::is_claimed(table, Claim::Compactions).await? {
            return Ok(true);
        }
        if !compact_or_warn(table, buckets, Arc::clone(&context)).await {
            return Ok(false);
        }
        // Upkeep assumes that the handle's schema is the latest. After an ALTER, every attempt with
        // the old handle would end in a conflict.
        let latest = table.reload().await?;
        Ok(latest.schema() == table.schema() || compact_or_warn(&latest, buckets, context).await)
    }
}

/// Dropping it cancels the compaction that is running.
pub struct Backlog {
    /// `None` if the writer waits for each compaction.
    compactor: Option<Compactor>,
    /// The compaction in progress, if any. It returns the buckets to try again.
    running: JoinSet<BTreeSet<BucketId>>,
    grown: BTreeSet<BucketId>,
    commits_since_expiry: u64,
    expired_at: Instant,
}

impl Backlog {
    pub fn new(compactor: Option<Compactor>) -> Self {
        Self {
            compactor,
            running: JoinSet::new(),
            grown: BTreeSet::new(),
            commits_since_expiry: 0,
            expired_at: Instant::now(),
        }
    }

    /// Takes the changes of a commit.
    pub fn note(&mut self, changes: &[BucketChange]) {
        self.grown.extend(grown_buckets(changes));
        self.commits_since_expiry += 1;
    }

    /// Whether [`advance`](Self::advance) has anything to do.
    pub fn is_due(&mut self, config: &TableConfig) -> bool {
        if let Some(ended) = self.running.try_join_next() {
            self.note_end(ended);
        }
        self.running.is_empty() && (!self.grown.is_empty() || self.is_expiry_due(config))
    }

    /// Expires and starts the next compaction, unless one is running. No writer may be open.
    pub async fn advance(&mut self, table: &Table, context: Arc<TaskContext>) {
        let compactor = self.compactor.clone();
        let Some(compactor) = compactor.filter(|_| compacts_in_background(table.config())) else {
            return self.clear(table, context).await;
        };
        refresh_or_warn(table, &context).await;
        if !self.is_due(table.config()) {
            return;
        }
        if self.is_expiry_due(table.config()) {
            self.expire(table, &context).await;
        }
        if !self.grown.is_empty() {
            // This one cannot run beside the writer, whose every commit would undo it.
            grow_or_warn(table, &self.grown, &context).await;
            let (table, grown) = (table.clone(), take(&mut self.grown));
            self.running.spawn(async move {
                let is_owed = compactor.compact(&table, &grown, context).await;
                if is_owed.unwrap_or(false) { grown } else { BTreeSet::new() }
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
        let grown = take(&mut self.grown);
        if !table.config().write_only {
            grow_or_warn(table, &grown, &context).await;
            compact_or_warn(table, &grown, Arc::clone(&context)).await;
        }
        refresh_or_warn(table, &context).await;
        self.expire(table, &context).await;
    }

    fn is_expiry_due(&self, config: &TableConfig) -> bool {
        let retention = &config.snapshot_expiry;
        self.commits_since_expiry >= COMMITS_PER_EXPIRY
            || self.commits_since_expiry > 0
                && (retention.retain_max.is_some()
                    || self.expired_at.elapsed() >= retention.time_retained.min(EXPIRY_PAUSE))
    }

    async fn expire(&mut self, table: &Table, context: &Arc<TaskContext>) {
        let commits = take(&mut self.commits_since_expiry);
        if commits > 0
            && !table.config().write_only
            && !cleanup::is_too_young_to_expire(table).await
        {
            expire(table, commits, context).await;
        }
        self.expired_at = Instant::now();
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

/// What a stream must put off, so that it does not overtake a compaction that was asked for.
pub(super) fn claim_to_compact(config: &TableConfig) -> Claim {
    match config.write_only || compacts_in_background(config) {
        true => Claim::Compactions,
        false => Claim::Commits,
    }
}

fn compacts_in_background(config: &TableConfig) -> bool {
    let is_promised_to_readers = publishes_by_compaction(config)
        || config.compaction.full_delta_commits.is_some()
        || config.iceberg && !config.merge_engine.picks_one_version();
    // The writer's commit may lose a race to the compaction's.
    let may_retry = config.commit.max_retries != Some(0);
    !config.write_only && !is_promised_to_readers && !config.compaction.is_awaited && may_retry
}
