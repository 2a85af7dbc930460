//! Drives one statement: connects, copies, follows the log, commits, and connects again.
//!
//! A new connection starts from what the targets have committed, just as a new run would.

mod database;
mod feed;
mod messages;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use datafusion::common::Result;
use itertools::Itertools;
use tokio::sync::watch;

use super::plan::Plan;
use super::target::{Tally, Target};
use super::{SyncControl, SyncProgress};
use crate::source::change::{Chunk, Part};
use crate::source::{Offset, Position, SourceName, is_transient};
use crate::write::Compactor;

const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// A batch run gives up after this many failures with no commit between them.
const BATCH_ATTEMPTS: u32 = 4;
/// How often a target with no messages of its own records how far the others' were read.
const IDLE_COMMITS: Duration = Duration::from_secs(60);
/// What the writers of all targets may hold between them, unless one alone is allowed more.
const BUFFERED_BYTES: usize = 256 << 20;

pub struct Job {
    plan: Plan,
    control: SyncControl,
    /// Only a stream has changes that must not wait for a compaction.
    compactor: Option<Compactor>,
    identity: BTreeMap<String, String>,
    targets: BTreeMap<String, Target>,
    /// Of the targets of earlier connections.
    tallies: BTreeMap<String, Tally>,
    /// The source tables that have no key, and so no target.
    keyless: BTreeSet<SourceName>,
    /// How far this connection has read, once it has begun to.
    reached: Option<Position>,
    corrupt: u64,
    acknowledged: watch::Sender<Option<Offset>>,
    committed_at: Instant,
    has_connected: bool,
    failures: u32,
}

/// What a run did.
pub struct Report {
    pub tallies: BTreeMap<String, Tally>,
    pub corrupt: u64,
}

impl Job {
    pub fn new(plan: Plan, control: SyncControl) -> Self {
        Self {
            plan,
            compactor: control.streaming.then(Compactor::default),
            control,
            identity: BTreeMap::new(),
            targets: BTreeMap::new(),
            tallies: BTreeMap::new(),
            keyless: BTreeSet::new(),
            reached: None,
            corrupt: 0,
            acknowledged: watch::Sender::new(None),
            committed_at: Instant::now(),
            has_connected: false,
            failures: 0,
        }
    }

    pub async fn run(mut self) -> Result<Report> {
        let stop = self.control.stop.clone();
        while !stop.is_cancelled() {
            let outcome = self.connect_and_sync().await;
            self.close_targets().await;
            let Err(error) = outcome else { break };
            self.failures += 1;
            let may_retry = self.control.streaming || self.failures < BATCH_ATTEMPTS;
            // A source that was never reached is more likely misnamed than down.
            if !(is_transient(&error) && self.has_connected && may_retry) {
                return Err(error);
            }
            let pause = FIRST_BACKOFF
                .saturating_mul(2_u32.saturating_pow(self.failures - 1))
                .min(LONGEST_BACKOFF);
            log::warn!("{}. Trying again in {pause:?}", error.find_root().message());
            stop.run_until_cancelled(tokio::time::sleep(pause)).await;
        }
        Ok(Report { tallies: self.tallies, corrupt: self.corrupt })
    }

    async fn connect_and_sync(&mut self) -> Result<()> {
        let connecting =
            self.plan.source.connector().open(self.plan.subscription(self.control.streaming)?);
        let Some(source) = self.control.stop.run_until_cancelled(connecting).await.transpose()?
        else {
            return Ok(());
        };
        (self.identity, self.has_connected) = (source.identity(), true);
        if self.plan.reads_messages() {
            self.sync_messages(source).await?;
        } else {
            self.sync_database(source).await?;
        }
        if self.plan.is_whole_database {
            self.plan.catalog.create_database(&self.plan.database).await?;
        }
        Ok(())
    }

    async fn close_targets(&mut self) {
        for (name, target) in std::mem::take(&mut self.targets) {
            self.tallies.insert(name, target.retire(&self.plan).await);
        }
        self.acknowledged.send_replace(None);
        self.report(|_| {});
    }

    fn tally_of(&self, target: &str) -> Tally {
        self.tallies.get(target).copied().unwrap_or_default()
    }

    /// Gives each target its share of the log. One that fails keeps no other from its own.
    async fn apply(&mut self, chunk: &Chunk) -> Result<()> {
        let (limit, mut outcome) = match self.plan.reads_messages() {
            true => self.open_new_targets(chunk).await,
            false => (chunk.ends.len(), Ok(())),
        };
        let mut shares = chunk
            .parts
            .iter()
            .into_group_map_by(|part| self.plan.target_of(part.table()).to_owned());
        for (name, target) in &mut self.targets {
            let parts: &[&Part] = shares.get(name).map_or(&[], Vec::as_slice);
            outcome = outcome.and(target.apply_whole(&self.plan, chunk, parts, limit).await);
        }
        outcome?;
        self.note_read(chunk);
        self.commit_if_due().await?;
        for (name, target) in &mut self.targets {
            target.apply_open(&self.plan, chunk, &shares.remove(name).unwrap_or_default()).await?;
        }
        self.bound_memory().await
    }

    fn note_read(&mut self, chunk: &Chunk) {
        let reached = self.reached.get_or_insert_default();
        if let Some(end) = chunk.ends.last() {
            reached.advance(&chunk.stream, *end);
            self.failures = if self.control.streaming && chunk.idle { 0 } else { self.failures };
        }
        if let Some(streams) = &chunk.streams {
            let positions = self.targets.values_mut().map(|target| &mut target.reached.position);
            positions.chain([reached]).for_each(|position| position.rename(streams));
        }
        self.corrupt += chunk.corrupt;
        let age = u64::try_from(chrono::Utc::now().timestamp_millis().saturating_sub(chunk.time))
            .unwrap_or(0);
        let lag = if chunk.idle { Some(0) } else { (chunk.time > 0).then_some(age) };
        self.report(|progress| progress.lag = lag.map(Duration::from_millis).or(progress.lag));
    }

    async fn bound_memory(&mut self) -> Result<()> {
        while self.targets.values().filter(|target| target.buffered_bytes() > 0).count() > 1
            && self.targets.values().map(Target::buffered_bytes).sum::<usize>() > BUFFERED_BYTES
        {
            let Some(fullest) =
                self.targets.values_mut().max_by_key(|target| target.buffered_bytes())
            else {
                break;
            };
            let held = fullest.buffered_bytes();
            fullest.spill().await?;
            if fullest.buffered_bytes() >= held {
                break;
            }
        }
        Ok(())
    }

    fn next_commit(&self) -> Option<Instant> {
        self.committed_at.checked_add(self.control.interval).filter(|_| self.control.streaming)
    }

    async fn commit_if_due(&mut self) -> Result<()> {
        if self.next_commit().is_some_and(|due| due <= Instant::now()) {
            self.commit(false).await
        } else {
            Ok(())
        }
    }

    /// Commits every whole transaction, and drops the rest. Then gives back `outcome`.
    async fn settle<T>(&mut self, outcome: Result<T>) -> Result<T> {
        for target in self.targets.values_mut().filter(|target| target.is_open()) {
            target.discard().await;
        }
        match (outcome, self.commit(true).await) {
            (Err(error), Err(also)) => {
                log::warn!(
                    "the changes before the error were not all committed: {}",
                    also.strip_backtrace()
                );
                Err(error)
            }
            (outcome, committed) => committed.and(outcome),
        }
    }

    async fn commit(&mut self, is_last: bool) -> Result<()> {
        self.committed_at = Instant::now();
        self.record_selector();
        let mut outcome = Ok(());
        for target in self.targets.values_mut().filter(|target| !target.is_open()) {
            let (committed, reached) = (&target.committed.position, &target.reached.position);
            let has_moved_on = match self.plan.reads_messages() {
                true => {
                    committed != reached
                        && (is_last || target.committed_at.elapsed() > IDLE_COMMITS)
                }
                false => self.plan.source.connector().has_moved_on(committed.log(), reached.log()),
            };
            if target.has_news() || has_moved_on {
                let committed = target.commit(&self.plan).await;
                self.failures = if committed.is_ok() && !is_last { 0 } else { self.failures };
                outcome = outcome.and(committed);
            } else {
                target.keep_up(&self.plan).await;
            }
        }
        self.acknowledged.send_replace(self.smallest_committed());
        self.report(|_| {});
        outcome
    }

    fn smallest_committed(&self) -> Option<Offset> {
        let followed = self.targets.values().flat_map(|target| &target.committed.tables);
        followed.map(|table| table.offset).min()
    }

    fn report(&self, update: impl FnOnce(&mut SyncProgress)) {
        let closed = self.tallies.iter().filter(|(name, _)| !self.targets.contains_key(*name));
        let committed = closed
            .map(|(_, tally)| tally)
            .chain(self.targets.values().map(|target| &target.tally))
            .map(|tally| tally.changes)
            .sum();
        self.control.progress.send_modify(|progress| {
            progress.committed = committed;
            progress.changes =
                committed + self.targets.values().map(Target::pending_changes).sum::<u64>();
            update(progress);
        });
    }

    /// Remembers and warns of a table that AS DATABASE leaves out.
    fn skip_keyless(&mut self, name: &SourceName) {
        if self.keyless.insert(name.clone()) {
            log::warn!(
                "{name} has no primary key, and is skipped: sync it with CREATE TABLE … AS TABLE"
            );
        }
    }
}
