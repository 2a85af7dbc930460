//! Decides when a table is read whole, lends its target to that job, and takes it back.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use datafusion::common::Result;
use itertools::Itertools;

use super::inactive::LogRetention;
use super::mirror::{Halt, Mirror};
use super::repair::{
    FEWEST_RANGE_ROWS, Findings, Repair, RepairGoal, RepairOutcome, Spool, SpoolReader,
};
use super::{DatabaseDriver, LogFollower, MirrorState};
use crate::source::SourceName;
use crate::sync::checkpoint::{Checkpoint, Followed, TableState};
use crate::sync::hints::Verify;
use crate::sync::run::backoff;
use crate::sync::screen::Screener;
use crate::sync::status::{Verification, now_millis};

/// How many jobs run at once. Small tables have their own limit, so as not to wait for large ones.
const LARGE_JOBS: usize = 2;
const SMALL_JOBS: usize = 4;
/// After a DDL, a stream waits this long or its interval if shorter, so that a burst of DDL costs
/// one repair.
const SETTLING: Duration = Duration::from_secs(1);
/// A batch run gives up on a table after this many reads in a row were overtaken by changes.
const BATCH_ATTEMPTS: u32 = 8;
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

/// When and how a target's next repair may run.
#[derive(Default)]
pub struct Schedule {
    /// The job starts once the log has passed this barrier, so that it covers all that the source
    /// had done by then.
    pub barrier: Option<u64>,
    not_before: Option<Instant>,
    /// How many reads in a row were overtaken.
    overtaken: u32,
    wants_snapshot: bool,
    is_large: bool,
    /// Whether the target's stage holds an earlier run's progress, which is lost if the target's
    /// position moves first.
    resumes: bool,
}

impl Schedule {
    /// With `is_fresh` the table's mark was only just taken, so its job need not wait for the log.
    pub fn starting(is_large: bool, is_fresh: bool, resumes: bool) -> Self {
        Self { barrier: (is_fresh || resumes).then_some(0), is_large, resumes, ..Self::default() }
    }
}

/// What the driver keeps of a target while a repair has it.
pub struct LentTarget {
    pub spool: Arc<Spool>,
    pub screener: Screener,
    pub hold: LogRetention,
    /// The target's checkpoint when the job began.
    pub checkpoint: Checkpoint,
    pub tables: Vec<SourceName>,
    pub rows: Arc<AtomicU64>,
    pub is_first_copy: bool,
    /// Whether a listing found a new or faulty shard, which is handled once the target is back.
    pub has_news: bool,
    schedule: Schedule,
    since: Instant,
}

/// What a repair's task returns to the driver.
pub struct EndedRepair {
    mirror: Mirror,
    repair: Repair,
    /// `None` if the repair was cancelled.
    outcome: Option<Result<RepairOutcome, Halt>>,
}

impl DatabaseDriver<'_> {
    /// The goal of the next job that the target needs, and its source tables.
    pub(super) fn due_job(&self, mirror: &Mirror) -> Option<(RepairGoal, Vec<SourceName>)> {
        let verify = self.plan.hints.verify;
        let goal_of = |table: &Followed| match (&table.state, verify) {
            (TableState::Resetting, _) => Some(RepairGoal::Reset),
            (TableState::Repairing { .. }, _) | (TableState::Differing, None) => {
                Some(RepairGoal::Repair)
            }
            (TableState::Copying, _) => Some(RepairGoal::FirstCopy),
            _ if self.memory.verified.contains(&table.name) => None,
            (_, Some(Verify::Repair)) => Some(RepairGoal::Repair),
            (_, verify) => verify.map(|_| RepairGoal::Report),
        };
        let checkpoint = &mirror.target.reached;
        let goal = checkpoint.followed().filter_map(goal_of).min()?;
        let tables = checkpoint.followed().filter(|table| goal_of(table) == Some(goal));
        Some((goal, tables.map(|table| table.name.clone()).collect()))
    }

    /// The earliest that a job which waits only for the time may start.
    pub(super) fn next_job(&self) -> Option<Instant> {
        let times = self.members.values().filter_map(|member| match member {
            MirrorState::Following(follower) => self.not_before(follower),
            _ => None,
        });
        times.filter(|time| *time > Instant::now()).min()
    }

    fn not_before(&self, follower: &LogFollower) -> Option<Instant> {
        let altered_at = follower.mirror.altered_at.filter(|_| self.run.control.streaming);
        altered_at
            .map(|time| time + SETTLING.min(self.run.control.interval))
            .max(follower.schedule.not_before)
    }

    pub(super) fn start_jobs(&mut self) {
        let due = self.members.iter().filter_map(|(name, member)| match member {
            MirrorState::Following(follower)
                if self.not_before(follower).is_none_or(|time| time <= Instant::now()) =>
            {
                Some((name.clone(), self.due_job(&follower.mirror)?))
            }
            _ => None,
        });
        let mut running = [0, 0];
        for member in self.members.values() {
            if let MirrorState::Lent(lent) = member {
                running[usize::from(lent.schedule.is_large)] += 1;
            }
        }
        for (name, (goal, tables)) in due.collect_vec() {
            let Some(MirrorState::Following(follower)) = self.members.get_mut(&name) else {
                continue;
            };
            let Schedule { barrier, is_large, resumes, .. } = &mut follower.schedule;
            let barrier = *barrier.get_or_insert_with(|| self.signals.ask_for_barrier());
            let has_room = *resumes
                || running[usize::from(*is_large)]
                    < if *is_large { LARGE_JOBS } else { SMALL_JOBS };
            if has_room && barrier <= *self.passed.borrow() && !follower.mirror.target.is_open() {
                running[usize::from(*is_large)] += 1;
                self.lend(name, goal, tables);
            }
        }
    }

    fn lend(&mut self, name: String, goal: RepairGoal, tables: Vec<SourceName>) {
        let Some(MirrorState::Following(follower)) = self.members.remove(&name) else { return };
        let LogFollower { mut mirror, screener, schedule } = *follower;
        let spool = Spool::new(mirror.target.reached.clone());
        let mut repair = Repair {
            goal,
            tables: tables.clone(),
            wants_snapshot: schedule.wants_snapshot,
            stops_while_current: !self.run.control.streaming,
            interval: self.run.control.interval,
            time: if goal == RepairGoal::FirstCopy { 0 } else { now_millis() },
            reader: Arc::clone(&self.reader),
            signals: Arc::clone(&self.signals),
            passed: self.passed.subscribe(),
            replay: SpoolReader::new(&spool),
            rows: Arc::default(),
        };
        let lent = LentTarget {
            spool,
            screener,
            hold: LogRetention::of(&mirror.target.committed),
            checkpoint: mirror.target.reached.clone(),
            tables,
            rows: Arc::clone(&repair.rows),
            is_first_copy: goal == RepairGoal::FirstCopy,
            has_news: false,
            schedule,
            since: Instant::now(),
        };
        self.members.insert(name, MirrorState::Lent(Box::new(lent)));
        let cancelled = self.cancel_jobs.clone();
        self.jobs.spawn(async move {
            let outcome = cancelled.run_until_cancelled(Box::pin(repair.run(&mut mirror))).await;
            EndedRepair { mirror, repair, outcome }
        });
    }

    pub(super) async fn take_back(
        &mut self,
        EndedRepair { mut mirror, mut repair, outcome }: EndedRepair,
    ) -> Result<()> {
        let name = mirror.target.plan.name.clone();
        let Some(MirrorState::Lent(lent)) = self.members.remove(&name) else { return Ok(()) };
        self.is_stale |= lent.has_news;
        let Some(mut outcome) = outcome else {
            self.deactivate(&name, mirror).await;
            return Ok(());
        };
        if matches!(
            outcome,
            Ok(RepairOutcome::Done(_) | RepairOutcome::Overtaken(_) | RepairOutcome::Failed(_))
        ) {
            for limit in [lent.spool.limit(None), lent.spool.open_limit()] {
                if outcome.is_ok()
                    && let Err(halt) = repair.catch_up(&mut mirror, limit, false).await
                {
                    outcome = Err(halt);
                }
            }
        }
        let was_only_verified = repair.tables.iter().all(|table| {
            matches!(mirror.state_of(table), Some(TableState::Current | TableState::Differing))
        });
        let LentTarget { screener, schedule, since, rows, .. } = *lent;
        let is_large = schedule.is_large || rows.load(Ordering::Relaxed) > FEWEST_RANGE_ROWS;
        let mut next = Schedule { is_large, ..Schedule::default() };
        match &outcome {
            // A table that keeps needing repairs is read at most half of the time.
            Ok(RepairOutcome::Done(_))
                if self.run.control.streaming && repair.goal == RepairGoal::Repair =>
            {
                next.not_before = Some(Instant::now() + since.elapsed())
            }
            Ok(RepairOutcome::Overtaken(_)) => {
                next.overtaken = schedule.overtaken + 1;
                // A DDL overtakes a snapshot as it does ranges, so only other causes switch to a
                // snapshot.
                next.wants_snapshot =
                    schedule.wants_snapshot || mirror.altered_at.is_none_or(|time| time < since);
                next.not_before =
                    Some(Instant::now() + backoff(schedule.overtaken, LONGEST_BACKOFF));
            }
            _ => {}
        }
        let gives_up = !self.run.control.streaming && next.overtaken >= BATCH_ATTEMPTS;
        let follower = LogFollower { mirror, screener, schedule: next };
        self.members.insert(name.clone(), MirrorState::Following(Box::new(follower)));
        let reason = match outcome {
            Err(halt) => return self.halt(&name, halt).await,
            Ok(RepairOutcome::Done(findings)) => {
                self.note_done(&name, &repair, &findings);
                return Ok(());
            }
            Ok(RepairOutcome::Finished(findings)) => {
                self.note_done(&name, &repair, &findings);
                return self.finish(&name).await;
            }
            Ok(RepairOutcome::Overtaken(cause)) if gives_up => {
                format!(
                    "it changed during each of {BATCH_ATTEMPTS} reads in a way that the log does not show. The last time, {cause}"
                )
            }
            Ok(RepairOutcome::Overtaken(_)) => return Ok(()),
            Ok(RepairOutcome::Failed(reason)) => reason,
        };
        if !was_only_verified {
            return self.stop(&name, reason, false).await;
        }
        self.memory.verified.extend(repair.tables);
        self.memory.findings.insert(name, (format!("it could not be verified: {reason}"), true));
        Ok(())
    }

    fn note_done(&mut self, name: &str, repair: &Repair, findings: &Findings) {
        self.memory.verified.extend(repair.tables.iter().cloned());
        self.memory.stops.remove(name);
        self.run.note_success();
        let line = self.run.report.line(name);
        line.repairs += u64::from(repair.goal == RepairGoal::Repair);
        if self.plan.hints.verify.is_some()
            && matches!(repair.goal, RepairGoal::Repair | RepairGoal::Report)
        {
            let result = match repair.goal {
                _ if findings.rows() == 0 => "equal".to_owned(),
                RepairGoal::Report => format!("{} rows differ", findings.rows()),
                _ => format!("{} rows repaired", findings.rows()),
            };
            line.verification = Some(Verification { time: now_millis(), result });
        }
        let finding = match repair.goal {
            _ if findings.rows() == 0 || self.plan.hints.verify.is_none() => return,
            RepairGoal::Report => format!(
                "of its source's rows, {findings}. 'sync.verify' = 'repair' mends that, and so does the next run without the hint"
            ),
            _ => format!("repaired: {findings}"),
        };
        self.memory.findings.insert(name.to_owned(), (finding, repair.goal == RepairGoal::Report));
    }

    /// Commits a target that this run is not to take any further.
    async fn finish(&mut self, name: &str) -> Result<()> {
        let Some(MirrorState::Following(follower)) = self.members.get_mut(name) else {
            return Ok(());
        };
        let target = &mut follower.mirror.target;
        if target.is_open() {
            target.discard().await;
        } else if let Err(error) = target.commit().await {
            return self.halt(name, error.into()).await;
        }
        if let Some(MirrorState::Following(follower)) = self.members.remove(name) {
            self.deactivate(name, follower.mirror).await;
        }
        Ok(())
    }

    async fn deactivate(&mut self, name: &str, mirror: Mirror) {
        let hold = LogRetention::of(&mirror.target.committed);
        self.retire(name, mirror).await;
        self.members.insert(name.to_owned(), MirrorState::Inactive { hold, retry_at: None });
    }
}
