//! How a target stops following the log, and what the statement's result says of each target.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::common::{DataFusionError, Result};

use super::mirror::{Halt, Mirror};
use super::{BoxedDatabase, DatabaseDriver, MirrorState};
use crate::source::Offset;
use crate::sync::checkpoint::{Checkpoint, Followed, TableState};
use crate::sync::opening::Opening;
use crate::sync::run::{SyncRun, backoff, concerns_all_targets};
use crate::sync::{explain, storable};
use crate::table::{is_outage, stages};

/// The longest pause before a stopped target is tried again, which may mean reading a whole table.
const LONGEST_BACKOFF: Duration = Duration::from_secs(60 * 60);
/// The first waits are too short to be of use for a fault that a person must cure.
const SKIPPED_BACKOFFS: u32 = 3;
const DROPPED: &str = "its source was dropped or renamed, and its rows stay";

/// How much of the log the source must keep for a target. The variant that keeps most comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LogRetention {
    /// The target's position could not be read.
    Everything,
    From(Offset),
    Nothing,
}

impl LogRetention {
    pub fn of(committed: &Checkpoint) -> Self {
        committed.earliest_offset().map_or(Self::Nothing, Self::From)
    }
}

impl DatabaseDriver<'_> {
    /// Whether the run goes on even if every target has stopped.
    pub(super) fn outlasts_stops(&self) -> bool {
        self.run.control.perseveres || self.run.control.streaming && self.plan.is_whole_database
    }

    pub(super) fn has_due_retry(&self) -> bool {
        self.members.values().any(|member| match member {
            MirrorState::Inactive { retry_at: Some(time), .. } => *time <= Instant::now(),
            _ => false,
        })
    }

    /// An error is returned only if it concerns all targets.
    pub(super) async fn halt(&mut self, name: &str, halt: Halt) -> Result<()> {
        match halt {
            Halt::Stopped(reason) => self.stop(name, reason, true).await,
            Halt::Failed(error) => self.suspend(name, error).await,
        }
    }

    /// Halts every target, even if one's error ends the connection. A target that has dropped rows
    /// must not go on.
    pub(super) async fn halt_all(&mut self, halts: Vec<(String, Halt)>) -> Result<()> {
        let mut outcome = Ok(());
        for (name, halt) in halts {
            outcome = outcome.and(self.halt(&name, halt).await);
        }
        outcome
    }

    /// Drops what the target has not committed. When opened again, it goes on from its last commit.
    async fn suspend(&mut self, name: &str, error: DataFusionError) -> Result<()> {
        let Some(MirrorState::Following(follower)) = self.members.remove(name) else {
            return Err(error);
        };
        let hold = LogRetention::of(&follower.mirror.target.committed);
        match is_outage(&error) {
            true => self.run.report.line(name).tally = follower.mirror.target.tally,
            false => self.retire(name, follower.mirror).await,
        }
        if concerns_all_targets(&error) {
            self.members.insert(name.to_owned(), MirrorState::Inactive { hold, retry_at: None });
            return Err(error);
        }
        self.refuse(name, explain(&error), hold);
        self.is_stale |= self.run.control.streaming;
        Ok(())
    }

    /// Commits the state `stopped`, after which the source keeps no log for the target. With
    /// `resumes`, its current tables try again from their marks, and are not read again.
    pub(super) async fn stop(&mut self, name: &str, reason: String, resumes: bool) -> Result<()> {
        let Some(MirrorState::Following(follower)) = self.members.get_mut(name) else {
            return Ok(());
        };
        let (stored, target) = (storable(&reason), &mut follower.mirror.target);
        if let Err(error) = target.settle().await {
            return self.suspend(name, error).await;
        }
        if target.is_open() {
            target.discard().await;
        }
        // An unfinished first copy is forgotten, so that it runs again as a first copy. A repair
        // would delete rows that the target had before the sync.
        target.reached.tables.retain(|table| table.state != TableState::Copying);
        for table in target.reached.tables.iter_mut().filter(|table| table.state.is_followed()) {
            table.state = TableState::Stopped {
                reason: stored.clone(),
                resumes: resumes && table.state == TableState::Current,
            };
        }
        if target.has_position()
            && let Err(error) = target.commit_earlier().await
        {
            return self.suspend(name, error).await;
        }
        if let Some(MirrorState::Following(follower)) = self.members.remove(name) {
            self.retire(name, follower.mirror).await;
        }
        self.refuse(name, reason, LogRetention::Nothing);
        // Until the tables are listed again, the source goes on decoding the stopped table, and
        // would not report a DDL that cures it.
        self.is_stale |= self.run.control.streaming;
        Ok(())
    }

    /// Has the statement fail for this target, unless a stream gets it going again.
    pub(super) fn refuse(&mut self, name: &str, reason: String, hold: LogRetention) {
        let stops = self.memory.stops.entry(name.to_owned()).or_insert(SKIPPED_BACKOFFS);
        *stops += 1;
        self.run.report.line(name).errors += 1;
        let retry_at =
            self.run.control.streaming.then(|| Instant::now() + backoff(*stops, LONGEST_BACKOFF));
        self.members.insert(name.to_owned(), MirrorState::Inactive { hold, retry_at });
        let is_news = self.run.report.set_state(name, "stopped", Some(reason.clone()), true);
        if is_news && self.outlasts_stops() {
            log::warn!(
                "{} is stopped, and the other tables go on: {reason}",
                self.plan.name_of(name)
            );
        }
    }

    /// Drops what is pending, ends the upkeep, and writes the target's line of the result.
    pub(super) async fn retire(&mut self, name: &str, mut mirror: Mirror) {
        mirror.target.retire().await;
        self.run.report.line(name).tally = mirror.target.tally;
        if let Some((state, reason, is_failure)) =
            self.reported_state(name, &mirror.target.committed)
        {
            self.run.report.set_state(name, state, reason, is_failure);
        }
    }

    /// The target's state and reason, and whether they fail the statement. `None` if the target has
    /// stopped, or has no source table.
    pub(super) fn reported_state(
        &self,
        name: &str,
        checkpoint: &Checkpoint,
    ) -> Option<(&'static str, Option<String>, bool)> {
        let states = checkpoint.tables.iter().map(|table| &table.state);
        // Of several shards, one that is not current is reported. A dropped one counts only if all
        // are dropped.
        let state = states
            .max_by_key(|state| (**state != TableState::Dropped, **state != TableState::Current))?;
        let lacks_changes =
            |table: &Followed| table.state == TableState::Dropped && table.lacks_changes;
        let (reason, is_failure) = match (state, self.memory.findings.get(name)) {
            (TableState::Stopped { .. }, _) => return None,
            (_, Some((finding, fails))) => (Some(finding.clone()), *fails),
            (TableState::Repairing { cause }, _) => (Some(cause.clone()), false),
            _ if checkpoint.tables.iter().any(lacks_changes) => (
                Some(format!("{DROPPED}, but may lack changes that could no longer be read")),
                false,
            ),
            (TableState::Dropped, _) => (Some(DROPPED.into()), false),
            _ => (self.listings.get(name).and_then(|listing| listing.remark.clone()), false),
        };
        Some((state.name(), reason, is_failure))
    }
}

/// `'sync.end' = 'true'`. The targets keep their rows.
pub async fn end(run: &mut SyncRun, mut source: BoxedDatabase) -> Result<()> {
    source.end().await?;
    let plan = Arc::clone(&run.plan);
    for table in plan.synced_tables().await? {
        let name = &table.name().table;
        let (plan, identity) = (plan.for_target(name)?, source.identity());
        let opening = Opening::new(plan, Some(table.clone()), &[], &identity, run).await?;
        let mut target = opening.install(run).await?;
        target.reached.tables.retain(|table| table.state != TableState::Copying);
        target.reached.tables.iter_mut().for_each(|table| table.state = TableState::Ended);
        target.commit_earlier().await?;
        stages::drop_stages(&target.table).await?;
        run.report.set_state(name, TableState::Ended.name(), None, false);
    }
    run.monitor.begin(&run.report).await;
    Ok(())
}
