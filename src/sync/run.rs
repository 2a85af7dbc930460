//! One statement's run: connects, hands the source to its driver, and connects again.
//!
//! A new connection starts from what the targets have committed, just as a new run would.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::common::{DataFusionError, Result};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use tokio::sync::Semaphore;
use tokio::task::JoinError;

use super::monitor::Monitor;
use super::plan::SyncPlan;
use super::report::SyncReport;
use super::status::now_millis;
use super::targets::{Target, is_rival};
use super::{SyncControl, SyncProgress, database, explain, messages};
use crate::source::change::Chunk;
use crate::source::{Source, is_transient};
use crate::table::is_outage;
use crate::write::Compactor;

const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// The longest pause between attempts after a fault that a person must cure.
pub const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(5 * 60);
/// A batch run gives up after this many failures with no commit between them.
const BATCH_ATTEMPTS: u32 = 4;
/// What the writers of all targets may hold between them, unless one alone is allowed more.
const BUFFERED_BYTES: usize = 256 << 20;
/// How many targets may wait for the store at once.
const CONCURRENT_TARGETS: usize = 64;
/// All idle targets together commit their positions about once in this time.
const IDLE_COMMIT_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_IDLE_PAUSE: Duration = Duration::from_secs(10 * 60);

/// The state of a statement that lasts across its connections.
pub struct SyncRun {
    pub plan: Arc<SyncPlan>,
    pub control: SyncControl,
    /// Compacts in the background. Only a stream has one, since its changes must not wait.
    pub compactor: Option<Compactor>,
    /// Limits the commits that are under way.
    pub commit_permits: Arc<Semaphore>,
    pub report: SyncReport,
    pub monitor: Monitor,
    /// When the last round of commits began.
    pub committed_at: Instant,
    /// The chunks so far hold all that the source did before this time.
    pub read_until: Option<i64>,
    /// How many attempts have failed since the connection was last seen to work.
    failures: u32,
    has_connected: bool,
    /// Whether a commit of our own may land late, and so look like that of another sync.
    has_commit_in_doubt: bool,
}

/// The pause before the next attempt, which doubles with each failure.
pub fn backoff(failures: u32, longest: Duration) -> Duration {
    FIRST_BACKOFF.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1))).min(longest)
}

/// Whether an error concerns the source or the store as a whole, and waiting may cure it.
pub fn may_pass(error: &DataFusionError) -> bool {
    is_transient(error) || is_outage(error)
}

/// Whether an error ends the connection for every target, rather than stopping only one.
pub fn concerns_all_targets(error: &DataFusionError) -> bool {
    may_pass(error) || is_rival(error)
}

/// Joins the result of following a source with that of the last commits. If both failed, the
/// commits' error is only logged.
pub fn with_last_commits<T, U>(followed: Result<T>, committed: Result<U>) -> Result<(T, U)> {
    if let (Err(_), Err(also)) = (&followed, &committed) {
        let also = also.strip_backtrace();
        log::warn!("the changes before the error were not all committed: {also}");
    }
    Ok((followed?, committed?))
}

/// The value of a task that has ended. If the task panicked, the panic goes on in the caller.
pub fn joined<T>(ended: Result<T, JoinError>) -> Result<T> {
    ended.map_err(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(error) => DataFusionError::ExecutionJoin(Box::new(error)),
    })
}

/// How long each of so many targets may go without storing how far the source was read.
pub fn idle_pause(targets: usize) -> Duration {
    IDLE_COMMIT_PAUSE.saturating_mul(targets.try_into().unwrap_or(u32::MAX)).min(LONGEST_IDLE_PAUSE)
}

/// Does the work of several targets at once, and keeps the results in order.
pub fn run_concurrently<'a, T: Send + 'a>(
    work: impl IntoIterator<Item = impl Future<Output = T> + Send + 'a>,
) -> BoxFuture<'a, Vec<T>> {
    let work: Vec<_> = work.into_iter().map(FutureExt::boxed).collect();
    stream::iter(work).buffered(CONCURRENT_TARGETS).collect().boxed()
}

impl SyncRun {
    pub fn new(plan: SyncPlan, control: SyncControl) -> Self {
        let plan = Arc::new(plan);
        Self {
            monitor: Monitor::new(&plan, &control),
            plan,
            compactor: control.streaming.then(Compactor::default),
            commit_permits: Arc::new(Semaphore::new(CONCURRENT_TARGETS)),
            control,
            report: SyncReport::default(),
            committed_at: Instant::now(),
            read_until: None,
            failures: 0,
            has_connected: false,
            has_commit_in_doubt: false,
        }
    }

    pub async fn until_done(mut self) -> Result<SyncReport> {
        let stop = self.control.stop.clone();
        let (mut of_database, mut of_messages) = Default::default();
        let mut outcome = Ok(());
        while !stop.is_cancelled() {
            let error = match self.connect_and_sync(&mut of_database, &mut of_messages).await {
                Ok(ControlFlow::Break(())) => break,
                Ok(ControlFlow::Continue(())) => continue,
                Err(error) => error,
            };
            self.failures += 1;
            let Some(pause) = self.pause_after(&error) else {
                outcome = Err(error);
                break;
            };
            self.monitor.count_fault(&error, &self.report);
            if !is_outage(&error) {
                stop.run_until_cancelled(self.monitor.take_over(&self.report)).await;
            }
            self.control.started.cancel();
            log::warn!("{}. Trying again in {pause:?}", explain(&error));
            stop.run_until_cancelled(tokio::time::sleep(pause)).await;
        }
        self.monitor.finish(&self.report, outcome.as_ref().err()).await;
        outcome.map(|()| self.report)
    }

    /// How long to wait before connecting again. `None` if the run is to fail.
    fn pause_after(&mut self, error: &DataFusionError) -> Option<Duration> {
        let SyncControl { streaming, perseveres, .. } = self.control;
        let is_own_commit = is_rival(error) && std::mem::take(&mut self.has_commit_in_doubt);
        self.has_commit_in_doubt |= is_outage(error);
        let may_pass = match streaming {
            true => may_pass(error) || is_own_commit,
            false => is_transient(error) && self.failures < BATCH_ATTEMPTS,
        };
        // A source that was never reached is more likely misnamed than down.
        match may_pass && (self.has_connected || perseveres) {
            true => Some(backoff(self.failures, LONGEST_BACKOFF)),
            false => perseveres.then(|| backoff(self.failures + 3, LONGEST_RETRY_PAUSE)),
        }
    }

    async fn connect_and_sync(
        &mut self,
        of_database: &mut database::DatabaseMemory,
        of_messages: &mut messages::MessageMemory,
    ) -> Result<ControlFlow<()>> {
        let connecting = self.plan.source.connector().open(self.plan.subscription(&self.control)?);
        let Some(source) = self.control.stop.run_until_cancelled(connecting).await.transpose()?
        else {
            return Ok(ControlFlow::Break(()));
        };
        self.has_connected = true;
        let next = match source {
            Source::Database(source) if self.plan.hints.ends => {
                return database::end(self, source).await.map(ControlFlow::Break);
            }
            Source::Database(source) => {
                ControlFlow::Break(database::sync(self, of_database, source).await?)
            }
            Source::Messages(source) => messages::sync(self, of_messages, source).await?,
        };
        if self.plan.is_whole_database {
            self.plan.catalog.create_database(&self.plan.database).await?;
        }
        Ok(next)
    }

    pub fn next_commit(&self) -> Option<Instant> {
        self.committed_at.checked_add(self.control.interval)
    }

    pub fn is_commit_due(&self) -> bool {
        self.next_commit().is_some_and(|due| due <= Instant::now())
    }

    /// Resets the backoff and clears the fault, once both source and store are seen to work.
    pub fn note_success(&mut self) {
        self.failures = 0;
        self.monitor.clear_fault();
    }

    /// Takes note of how far behind the source a chunk was read.
    pub fn note_read(&mut self, chunk: &Chunk) {
        self.report.corrupt += chunk.corrupt;
        let now = now_millis();
        let changed_at = (chunk.time > 0).then_some(chunk.time.min(now));
        self.read_until = self.read_until.max(changed_at).max(chunk.caught_up);
        let lag = if chunk.idle { Some(0) } else { changed_at.map(|time| now.abs_diff(time)) };
        self.publish(|progress| progress.lag = lag.map(Duration::from_millis).or(progress.lag));
    }

    /// Counts the changes of the targets that are open, and `staged` rows of first copies.
    pub fn count<'a>(&mut self, targets: impl Iterator<Item = &'a Target>, staged: u64) {
        let mut pending = staged;
        for target in targets {
            let line = self.report.line(&target.plan.name);
            line.tally = target.tally;
            pending += target.pending_changes();
            if target.is_current() {
                let has_all = self.read_until.filter(|_| !target.has_uncommitted());
                line.current_at = line.current_at.max(target.current_at).max(has_all);
            }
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
pub fn target_to_spill<'a>(
    targets: impl Iterator<Item = &'a mut Target>,
) -> Option<&'a mut Target> {
    let holding: Vec<_> = targets.filter(|target| target.buffered_bytes() > 0).collect();
    let bytes: usize = holding.iter().map(|target| target.buffered_bytes()).sum();
    let is_full = holding.len() > 1 && bytes > BUFFERED_BYTES;
    holding.into_iter().max_by_key(|target| target.buffered_bytes()).filter(|_| is_full)
}
