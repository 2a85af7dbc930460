//! Targets that do not follow the log: how they come to that, and what the result says of each.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::common::{DataFusionError, Result};

use super::mirror::{Halt, Mirror, explain, storable};
use super::{Driver, Member, Source};
use crate::source::{Offset, is_transient};
use crate::sync::checkpoint::{Checkpoint, TableState};
use crate::sync::opening::Opening;
use crate::sync::run::{Run, backoff};
use crate::sync::target::is_rival;

/// Trying again may mean reading the whole table.
const LONGEST_BACKOFF: Duration = Duration::from_secs(60 * 60);
/// The first waits are too short to be of use for a fault that a person must cure.
const SKIPPED_BACKOFFS: u32 = 3;

pub struct Resting {
    pub hold: Hold,
    /// When a stream tries it again, unless its source changes before that.
    pub retry_at: Option<Instant>,
}

/// How much of the log a target needs. The most comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hold {
    /// Its position could not be read.
    Everything,
    From(Offset),
    Nothing,
}

impl Hold {
    pub fn of(committed: &Checkpoint) -> Self {
        committed.followed().map(|table| table.mark.offset).min().map_or(Self::Nothing, Self::From)
    }
}

impl Driver<'_> {
    pub(super) fn has_due_retry(&self) -> bool {
        let is_due = |member: &Member| matches!(member, Member::Resting(Resting { retry_at: Some(time), .. }) if *time <= Instant::now());
        self.members.values().any(is_due)
    }

    /// An error is returned only if it concerns all targets.
    pub(super) async fn halt(&mut self, name: &str, halt: Halt) -> Result<()> {
        match halt {
            Halt::Stopped(reason) => self.stop(name, reason, true).await,
            Halt::Failed(error) => self.suspend(name, error).await,
        }
    }

    /// Drops what the target has not committed. It goes on from its last commit when it is opened again.
    async fn suspend(&mut self, name: &str, error: DataFusionError) -> Result<()> {
        let Some(Member::Following(follower)) = self.members.remove(name) else {
            return Err(error);
        };
        let hold = Hold::of(&follower.mirror.target.committed);
        self.retire(name, follower.mirror).await;
        if is_rival(&error) || is_transient(&error) {
            self.members.insert(name.to_owned(), Member::Resting(Resting { hold, retry_at: None }));
            return Err(error);
        }
        self.refuse(name, explain(&error), hold);
        self.is_stale |= self.run.control.streaming;
        Ok(())
    }

    /// Stores the stop, after which the target holds no log. One that `resumes` tries its place again.
    pub(super) async fn stop(&mut self, name: &str, reason: String, resumes: bool) -> Result<()> {
        let Some(Member::Following(follower)) = self.members.get_mut(name) else { return Ok(()) };
        let (stored, target) = (storable(&reason), &mut follower.mirror.target);
        if target.is_open() {
            target.discard().await;
        }
        // A first copy stays one, which deletes no rows that the target came with.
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
        if let Some(Member::Following(follower)) = self.members.remove(name) {
            self.retire(name, follower.mirror).await;
        }
        self.refuse(name, reason, Hold::Nothing);
        // The source goes on decoding it until then, and would not say if a DDL cures it.
        self.is_stale |= self.run.control.streaming;
        Ok(())
    }

    /// Has the statement fail for this target, unless a stream gets it going again.
    pub(super) fn refuse(&mut self, name: &str, reason: String, hold: Hold) {
        let stops = self.memory.stops.entry(name.to_owned()).or_insert(SKIPPED_BACKOFFS);
        *stops += 1;
        let retry_at =
            self.run.control.streaming.then(|| Instant::now() + backoff(*stops, LONGEST_BACKOFF));
        self.members.insert(name.to_owned(), Member::Resting(Resting { hold, retry_at }));
        let is_news = self.run.report.set_state(name, "stopped", Some(reason.clone()), true);
        if is_news && self.run.control.streaming && self.plan.is_whole_database {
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
        let states = mirror.target.committed.tables.iter().map(|table| &table.state);
        // Of shards, the one that is furthest from current. A dropped one counts only if all are.
        let state = states
            .max_by_key(|state| (**state != TableState::Dropped, **state != TableState::Current));
        let remark = self.listings.get(name).and_then(|listing| listing.remark.clone());
        let (reason, is_failure) = match (state, self.memory.findings.get(name)) {
            (Some(TableState::Stopped { .. }) | None, _) => return,
            (_, Some((finding, fails))) => (Some(finding.clone()), *fails),
            (Some(TableState::Repairing { cause }), _) => (Some(cause.clone()), false),
            (Some(TableState::Dropped), _) => {
                (Some("its source was dropped or renamed, and its rows stay".into()), false)
            }
            _ => (remark, false),
        };
        self.run.report.set_state(name, state.map_or("", TableState::name), reason, is_failure);
    }
}

/// `'sync.end' = 'true'`. The targets keep their rows.
pub async fn end(run: &mut Run, mut source: Source) -> Result<()> {
    source.end().await?;
    let plan = Arc::clone(&run.plan);
    for table in plan.synced_tables().await? {
        let name = &table.name().table;
        let mut target =
            Opening::new(plan.for_target(name)?, Some(table.clone()), &[], &source.identity(), run)
                .await?
                .install(run)
                .await?;
        target.reached.tables.retain(|table| table.state != TableState::Copying);
        target.reached.tables.iter_mut().for_each(|table| table.state = TableState::Ended);
        target.commit_earlier().await?;
        target.table.drop_stages().await?;
        run.report.set_state(name, TableState::Ended.name(), None, false);
    }
    Ok(())
}
