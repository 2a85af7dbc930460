//! Mirrors a database: one log for all its tables, and beside it jobs that read a table whole.
//!
//! Say `orders` was synced before, `items` is new, and the source updates a row of each.
//!
//! 1. [`discovery`] lists both tables, and opens a [`mirror`] for each. The log is followed from
//!    the earliest place that either needs.
//! 2. `items` has no rows yet, so [`schedule`] lends its mirror to a [`repair`] job for a first
//!    copy.
//! 3. [`route`] splits each chunk of the log by target, and adds the rows that foreign keys changed
//!    ([`cascade`]). The mirror of `orders` takes its update at once. The update of `items` goes
//!    into a spool, which the job replays.
//! 4. At each interval, a [`round`] commits every mirror that has changes, all at the same place in
//!    the log. The source is then told which log no target needs any more.
//! 5. The job commits the copy, and returns `items` to the driver.
//!
//! A mirror that meets a change which the log does not show is lent to a job in the same way, if
//! its [`rules`] allow a repair. One that cannot go on becomes [`inactive`]. The others go on, and
//! the statement fails for that table only after they are done.

mod cascade;
mod discovery;
mod inactive;
mod mirror;
mod repair;
mod round;
mod route;
mod rules;
mod schedule;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use datafusion::common::Result;
use datafusion::common::runtime::JoinSet;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use self::discovery::SourceTables;
use self::inactive::LogRetention;
pub use self::inactive::end;
use self::mirror::Mirror;
use self::schedule::{EndedRepair, LentTarget, Schedule};
use super::feed::Feed;
use super::plan::SyncPlan;
use super::run::{SyncRun, joined, run_concurrently, with_last_commits};
use super::screen::Screener;
use super::targets::Target;
use crate::source::database::{Signals, TableReader};
use crate::source::{DatabaseSource, Offset, SourceName};
use crate::table::is_outage;

/// The longest that the driver sleeps, so that progress stays fresh.
const TICK: Duration = Duration::from_millis(250);
/// How long a finished run waits to tell the source its position. If that times out, the next run
/// tells it.
const FINISH_TIMEOUT: Duration = Duration::from_secs(10);

type BoxedDatabase = Box<dyn DatabaseSource>;

/// What the database driver keeps from one connection to the next.
#[derive(Default)]
pub struct DatabaseMemory {
    /// The source tables that this run has read whole, and so need not verify.
    verified: BTreeSet<SourceName>,
    /// For each target, what its verification found, and whether that fails the statement.
    findings: BTreeMap<String, (String, bool)>,
    /// How often each target has stopped since it was last current.
    stops: BTreeMap<String, u32>,
}

/// Hands one connection's log to the targets, commits them, and runs their repairs.
struct DatabaseDriver<'a> {
    run: &'a mut SyncRun,
    memory: &'a mut DatabaseMemory,
    plan: Arc<SyncPlan>,
    reader: Arc<dyn TableReader>,
    /// By the name of the target.
    members: BTreeMap<String, MirrorState>,
    /// The source tables that were last listed for each target.
    listings: BTreeMap<String, SourceTables>,
    /// Whether the tables must be listed again.
    is_stale: bool,
    jobs: JoinSet<EndedRepair>,
    cancel_jobs: CancellationToken,
    signals: Arc<Signals>,
    /// The last barrier that was passed.
    passed: watch::Sender<u64>,
    /// How far this connection has read the log.
    reached: Option<Offset>,
}

/// Who has a target at present: the driver, a repair, or nobody.
enum MirrorState {
    Following(Box<LogFollower>),
    Lent(Box<LentTarget>),
    /// The target does not follow the log: it has stopped, or this run is done with it.
    Inactive {
        hold: LogRetention,
        /// When a stream tries the target again, unless its source table changes sooner.
        retry_at: Option<Instant>,
    },
}

/// A target to which the driver applies the log.
struct LogFollower {
    mirror: Mirror,
    screener: Screener,
    schedule: Schedule,
}

pub async fn sync(
    run: &mut SyncRun,
    memory: &mut DatabaseMemory,
    source: BoxedDatabase,
) -> Result<()> {
    let mut driver = DatabaseDriver {
        plan: Arc::clone(&run.plan),
        run,
        memory,
        reader: source.reader(),
        members: BTreeMap::new(),
        listings: BTreeMap::new(),
        is_stale: false,
        jobs: JoinSet::new(),
        cancel_jobs: CancellationToken::new(),
        signals: Arc::default(),
        passed: watch::Sender::new(0),
        reached: None,
    };
    let followed = driver.follow(source).await;
    if let Err(error) = &followed {
        driver.run.monitor.show_fault(error);
        if is_outage(error) && driver.run.control.streaming {
            driver.abandon();
        }
    }
    let closed = driver.close().await;
    let (Some(mut source), Some(committed)) = with_last_commits(followed, closed)? else {
        return Ok(());
    };
    timeout(FINISH_TIMEOUT, source.finish(committed)).await.unwrap_or(Ok(()))
}

impl DatabaseDriver<'_> {
    /// Gives the source back, if its log was followed.
    async fn follow(&mut self, mut source: BoxedDatabase) -> Result<Option<BoxedDatabase>> {
        let (stop, interval) = (self.run.control.stop.clone(), self.run.control.interval);
        let first_barrier = self.signals.ask_for_barrier();
        loop {
            let discovered = stop.run_until_cancelled(self.discover(source.as_mut())).await;
            let Some(following) = discovered.transpose()? else { return Ok(None) };
            self.show_activity();
            self.run.monitor.begin(&self.run.report).await;
            let Some(following) = following else { return Ok(None) };
            self.run.control.started.cancel();
            // The reader gets the stored definitions before any read begins. If one makes stored
            // rows invalid, the log reports that, so the answer is ignored here.
            for (name, from) in &following.tables {
                self.reader.recall(name, &from.definition)?;
            }
            let signals = Arc::clone(&self.signals);
            let mut feed = Feed::start(
                source,
                &stop,
                |sink| sink.for_log(signals, interval),
                |source, sink| source.follow(following, sink),
            );
            let is_done = self.drain(&mut feed, first_barrier).await;
            let ended;
            (source, ended) = feed.end().await?;
            self.drop_open_transaction().await;
            if is_done.and_then(|is_done| ended.map(|_| is_done))? || stop.is_cancelled() {
                return Ok(Some(source));
            }
        }
    }

    /// Tells whether the run is done. If not, the tables are to be listed again.
    async fn drain(&mut self, feed: &mut Feed<BoxedDatabase>, first_barrier: u64) -> Result<bool> {
        loop {
            self.start_jobs();
            if *self.passed.borrow() >= first_barrier && self.has_nothing_left() {
                // A commit may still find that a target needs a repair.
                self.commit_all().await?;
                if self.has_nothing_left() {
                    return Ok(true);
                }
            }
            if self.is_stale || self.has_due_retry() {
                return Ok(false);
            }
            let commits = self.run.control.streaming || !self.jobs.is_empty();
            let next_commit = self.run.next_commit().filter(|_| commits);
            let wake = next_commit
                .into_iter()
                .chain(self.next_job())
                .fold(Instant::now() + TICK, Instant::min);
            tokio::select! {
                chunk = feed.next() => match chunk {
                    Some(chunk) => {
                        let has_caught_up = chunk.caught_up.is_some();
                        self.route(chunk).await?;
                        if has_caught_up && self.run.control.streaming && self.has_committed_all() {
                            self.run.note_success();
                        }
                    }
                    None => return Ok(false),
                },
                Some(ended) = self.jobs.join_next() => self.take_back(joined(ended)?).await?,
                () = tokio::time::sleep_until(wake.into()) => {}
            }
            if commits && self.run.is_commit_due() {
                self.start_round().await?;
            } else {
                self.collect_commits().await?;
            }
            self.count();
            if self.run.monitor.is_due() {
                self.show_activity();
                self.run.monitor.refresh(&self.run.report);
            }
        }
    }

    /// A stream goes on, unless its one table has stopped or a verification has failed.
    fn has_nothing_left(&self) -> bool {
        let is_busy = |member: &MirrorState| match member {
            MirrorState::Following(follower) => self.due_job(&follower.mirror).is_some(),
            MirrorState::Lent(_) => true,
            MirrorState::Inactive { .. } => false,
        };
        let has_stopped = !self.plan.is_whole_database
            && self.members.values().all(|member| matches!(member, MirrorState::Inactive { .. }));
        let may_end = !self.run.control.streaming
            || has_stopped
            || self.memory.findings.values().any(|(_, fails)| *fails);
        may_end
            && !self.run.control.perseveres
            && !self.is_stale
            && !self.members.values().any(is_busy)
    }

    fn has_committed_all(&mut self) -> bool {
        self.targets().all(|target| !target.has_uncommitted())
    }

    fn targets(&mut self) -> impl Iterator<Item = &mut Target> {
        self.members.values_mut().filter_map(|member| match member {
            MirrorState::Following(follower) => Some(&mut follower.mirror.target),
            _ => None,
        })
    }

    async fn drop_open_transaction(&mut self) {
        for member in self.members.values_mut() {
            match member {
                MirrorState::Following(follower) if follower.mirror.target.is_open() => {
                    follower.mirror.target.discard().await
                }
                MirrorState::Lent(lent) => lent.spool.drop_open(),
                _ => {}
            }
        }
    }

    fn count(&mut self) {
        let (mut targets, mut read, mut reading) = (Vec::new(), 0, None);
        for member in self.members.values() {
            match member {
                MirrorState::Following(follower) => targets.push(&follower.mirror.target),
                MirrorState::Lent(lent) => {
                    read += if lent.is_first_copy { lent.rows.load(Ordering::Relaxed) } else { 0 };
                    reading = reading.or(lent.tables.first());
                }
                MirrorState::Inactive { .. } => {}
            }
        }
        self.run.count(targets.into_iter(), read);
        self.run.publish(|progress| progress.copying = reading.map(ToString::to_string));
    }

    /// Tells the monitor what each open target is doing.
    fn show_activity(&mut self) {
        for (name, member) in &self.members {
            let checkpoint = match member {
                MirrorState::Following(follower) => &follower.mirror.target.reached,
                MirrorState::Lent(lent) => &lent.checkpoint,
                MirrorState::Inactive { .. } => continue,
            };
            let activity =
                self.reported_state(name, checkpoint).map(|(state, reason, _)| (state, reason));
            let line = self.run.report.line(name);
            line.activity = activity;
            if let MirrorState::Following(follower) = member {
                let target = &follower.mirror.target;
                let shown = if target.has_uncommitted() { &target.committed } else { checkpoint };
                let offset = shown.earliest_offset();
                line.position = offset.map(|offset| self.plan.source.connector().position(offset));
            }
        }
    }

    /// Ends the jobs, commits the whole transactions, and returns the place from which the log is
    /// still needed.
    async fn close(&mut self) -> Result<Option<Offset>> {
        self.cancel_jobs.cancel();
        let mut outcome = Ok(());
        while let Some(ended) = self.jobs.join_next().await {
            outcome = outcome.and(self.take_back(joined(ended)?).await);
        }
        self.drop_open_transaction().await;
        outcome = outcome.and(self.commit_all().await);
        let needed = self.needed_from();
        self.count();
        self.show_activity();
        run_concurrently(self.targets().map(Target::retire)).await;
        for (name, member) in std::mem::take(&mut self.members) {
            if let MirrorState::Following(follower) = member {
                self.retire(&name, follower.mirror).await;
            }
        }
        self.count();
        outcome.map(|()| needed)
    }

    /// Drops the jobs and targets without committing or cleaning up, because the store is down.
    fn abandon(&mut self) {
        self.count();
        self.jobs = JoinSet::new();
        self.members.clear();
    }
}
