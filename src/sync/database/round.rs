//! A round of commits: every target with changes starts one, at the same place in the log.

use std::sync::Arc;
use std::time::Instant;

use datafusion::common::{DataFusionError, Result};

use super::inactive::LogRetention;
use super::{DatabaseDriver, MirrorState};
use crate::source::Offset;
use crate::sync::run::idle_pause;
use crate::sync::targets::{settle_all, try_settle_all};

impl DatabaseDriver<'_> {
    /// Returns at once. A target whose last commit is still under way waits for the next round.
    pub(super) async fn start_round(&mut self) -> Result<()> {
        self.collect_commits().await?;
        self.start_commits(false);
        Ok(())
    }

    /// Returns when every target has committed its whole transactions.
    pub(super) async fn commit_all(&mut self) -> Result<()> {
        let earlier = self.await_commits().await;
        self.start_commits(true);
        earlier.and(self.await_commits().await)
    }

    /// Takes note of the commits that have ended.
    pub(super) async fn collect_commits(&mut self) -> Result<()> {
        let (failures, has_committed) = try_settle_all(self.targets().collect()).await;
        if has_committed && failures.is_empty() && self.run.control.streaming {
            self.run.note_success();
        }
        if has_committed || !failures.is_empty() { self.conclude(failures).await } else { Ok(()) }
    }

    async fn await_commits(&mut self) -> Result<()> {
        let failures = settle_all(self.targets().collect()).await;
        self.conclude(failures).await
    }

    /// Halts the targets whose commits failed, and tells the source which log it may now discard.
    async fn conclude(&mut self, failures: Vec<(String, DataFusionError)>) -> Result<()> {
        let halts = failures.into_iter().map(|(name, error)| (name, error.into())).collect();
        self.halt_all(halts).await?;
        self.signals.set_committed(self.needed_from());
        Ok(())
    }

    /// Starts the commits, and notes their cut. An idle target commits too if its stored position
    /// keeps the source from discarding log: at the end of a run, and otherwise now and then.
    fn start_commits(&mut self, is_last: bool) {
        self.run.committed_at = Instant::now();
        let (connector, commit_permits) =
            (Arc::clone(self.plan.source.connector()), self.run.commit_permits.clone());
        let (pause, read_until) = (idle_pause(self.members.len()), self.run.read_until);
        let (place, mut cut) = (self.reached, Some(Vec::new()));
        for target in self.targets() {
            let is_due = is_last || target.committed_at.elapsed() >= pause;
            let mut marks = target.committed.followed().zip(target.reached.followed());
            let holds_log = marks.any(|(then, now)| {
                let (then, now) = (then.mark.offset, now.mark.offset);
                is_due && connector.has_moved_on(then, now) || connector.has_moved_far(then, now)
            });
            drop(marks);
            match target.has_news() || holds_log {
                _ if target.is_open() || target.is_busy() => {}
                true => target.start_commit(&commit_permits, read_until),
                false => target.start_upkeep(&commit_permits),
            }
            if target.is_current() {
                let is_here = target.reached.followed().all(|it| Some(it.mark.offset) == place);
                cut.take_if(|_| !is_here || target.has_news() && !target.is_open());
                cut.iter_mut().for_each(|cut| cut.push(target.promise()));
            }
        }
        cut.into_iter().for_each(|cut| self.run.monitor.cuts.expect(cut));
        self.signals.set_committed(self.needed_from());
    }

    /// The log before this place is needed by no target.
    pub(super) fn needed_from(&self) -> Option<Offset> {
        let holds = self.members.values().map(|member| match member {
            MirrorState::Following(follower) => LogRetention::of(&follower.mirror.target.committed),
            MirrorState::Lent(lent) => lent.hold,
            MirrorState::Inactive { hold, .. } => *hold,
        });
        match holds
            .chain([self.reached.map_or(LogRetention::Everything, LogRetention::From)])
            .min()?
        {
            LogRetention::From(offset) => Some(offset),
            _ => None,
        }
    }
}
