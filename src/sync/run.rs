//! One statement's run: connects, hands the source to its driver, and connects again.
//!
//! A new connection starts from what the targets have committed, just as a new run would.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::common::Result;

use super::plan::Plan;
use super::report::Report;
use super::target::Target;
use super::{SyncControl, SyncProgress, database, messages};
use crate::source::change::Chunk;
use crate::source::{Source, is_transient};
use crate::write::Compactor;

const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// A batch run gives up after this many failures with no commit between them.
const BATCH_ATTEMPTS: u32 = 4;
/// What the writers of all targets may hold between them, unless one alone is allowed more.
const BUFFERED_BYTES: usize = 256 << 20;

pub struct Run {
    pub plan: Arc<Plan>,
    pub control: SyncControl,
    /// Only a stream has changes that must not wait for a compaction.
    pub compactor: Option<Compactor>,
    pub report: Report,
    pub committed_at: Instant,
    /// Since the last sign that the connection works.
    pub failures: u32,
    has_connected: bool,
}

/// Doubles with each failure.
pub fn backoff(failures: u32, longest: Duration) -> Duration {
    FIRST_BACKOFF.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1))).min(longest)
}

impl Run {
    pub fn new(plan: Plan, control: SyncControl) -> Self {
        Self {
            plan: Arc::new(plan),
            compactor: control.streaming.then(Compactor::default),
            control,
            report: Report::default(),
            committed_at: Instant::now(),
            failures: 0,
            has_connected: false,
        }
    }

    pub async fn until_done(mut self) -> Result<Report> {
        let stop = self.control.stop.clone();
        let (mut of_database, mut of_messages) = Default::default();
        while !stop.is_cancelled() {
            let Err(error) = self.connect_and_sync(&mut of_database, &mut of_messages).await else {
                break;
            };
            self.failures += 1;
            let may_retry = self.control.streaming || self.failures < BATCH_ATTEMPTS;
            // A source that was never reached is more likely misnamed than down.
            if !(is_transient(&error) && self.has_connected && may_retry) {
                return Err(error);
            }
            let pause = backoff(self.failures, LONGEST_BACKOFF);
            log::warn!("{}. Trying again in {pause:?}", error.find_root().message());
            stop.run_until_cancelled(tokio::time::sleep(pause)).await;
        }
        Ok(self.report)
    }

    async fn connect_and_sync(
        &mut self,
        of_database: &mut database::Memory,
        of_messages: &mut messages::Memory,
    ) -> Result<()> {
        let connecting = self.plan.source.connector().open(self.plan.subscription(&self.control)?);
        let Some(source) = self.control.stop.run_until_cancelled(connecting).await.transpose()?
        else {
            return Ok(());
        };
        self.has_connected = true;
        match source {
            Source::Database(source) if self.plan.hints.ends => {
                return database::end(self, source).await;
            }
            Source::Database(source) => database::sync(self, of_database, source).await?,
            Source::Messages(source) => messages::sync(self, of_messages, source).await?,
        }
        if self.plan.is_whole_database {
            self.plan.catalog.create_database(&self.plan.database).await?;
        }
        Ok(())
    }

    pub fn next_commit(&self) -> Option<Instant> {
        self.committed_at.checked_add(self.control.interval)
    }

    /// Takes note of how far behind the source a chunk was read.
    pub fn note_read(&mut self, chunk: &Chunk) {
        if self.control.streaming && chunk.idle && !chunk.ends.is_empty() {
            self.failures = 0;
        }
        self.report.corrupt += chunk.corrupt;
        let age = chrono::Utc::now().timestamp_millis().saturating_sub(chunk.time);
        let lag = if chunk.idle {
            Some(0)
        } else {
            (chunk.time > 0).then_some(age.max(0).unsigned_abs())
        };
        self.publish(|progress| progress.lag = lag.map(Duration::from_millis).or(progress.lag));
    }

    /// Counts the changes of the targets that are open, and `staged` rows of first copies.
    pub fn count<'a>(&mut self, targets: impl Iterator<Item = &'a Target>, staged: u64) {
        let mut pending = staged;
        for target in targets {
            self.report.line(&target.plan.name).tally = target.tally;
            pending += target.pending_changes();
        }
        let committed = self.report.tables.values().map(|line| line.tally.changes).sum();
        self.publish(|progress| {
            (progress.committed, progress.changes) = (committed, committed + pending)
        });
    }

    pub fn publish(&self, update: impl FnOnce(&mut SyncProgress)) {
        self.control.progress.send_modify(update);
    }
}

/// The target whose buffer should go to files, if together they hold too much.
pub fn fullest<'a>(targets: impl Iterator<Item = &'a mut Target>) -> Option<&'a mut Target> {
    let holding: Vec<_> = targets.filter(|target| target.buffered_bytes() > 0).collect();
    let bytes: usize = holding.iter().map(|target| target.buffered_bytes()).sum();
    let is_full = holding.len() > 1 && bytes > BUFFERED_BYTES;
    holding.into_iter().max_by_key(|target| target.buffered_bytes()).filter(|_| is_full)
}
