//! A round of commits: every target with news starts one, at the same place in the log.

use std::sync::Arc;
use std::time::Instant;

use datafusion::common::Result;

use super::rest::Hold;
use super::{DatabaseDriver, MirrorState};
use crate::source::Offset;
use crate::sync::run::{idle_pause, side_by_side};
use crate::sync::targets::Target;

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
        let (mut outcomes, mut has_committed) = (Vec::new(), false);
        for target in self.targets().filter(|target| target.is_busy()) {
            match target.try_settle().await {
                Ok(commits) => has_committed |= commits,
                Err(error) => outcomes.push((target.plan.name.clone(), Err(error))),
            }
        }
        if has_committed && outcomes.is_empty() && self.run.control.streaming {
            self.run.note_success();
        }
        match has_committed || !outcomes.is_empty() {
            true => self.conclude(outcomes).await,
            false => Ok(()),
        }
    }

    async fn await_commits(&mut self) -> Result<()> {
        let settled = |target| async {
            let target: &mut Target = target;
            (target.plan.name.clone(), target.settle().await)
        };
        let outcomes = side_by_side(self.targets().map(settled)).await;
        self.conclude(outcomes).await
    }

    async fn conclude(&mut self, outcomes: Vec<(String, Result<()>)>) -> Result<()> {
        let failures = outcomes.into_iter().filter_map(|(name, it)| Some((name, it.err()?.into())));
        self.halt_all(failures.collect()).await?;
        self.signals.set_committed(self.needed_from());
        Ok(())
    }

    /// An idle target commits too if it holds back the log: at the end, and else now and then.
    fn start_commits(&mut self, is_last: bool) {
        self.run.committed_at = Instant::now();
        let (connector, turns) = (Arc::clone(self.plan.source.connector()), self.run.turns.clone());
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
                true => target.start_commit(&turns, read_until),
                false => target.start_upkeep(&turns),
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
            MirrorState::Following(follower) => Hold::of(&follower.mirror.target.committed),
            MirrorState::Lent(lent) => lent.hold,
            MirrorState::Resting(resting) => resting.hold,
        });
        match holds.chain([self.reached.map_or(Hold::Everything, Hold::From)]).min()? {
            Hold::From(offset) => Some(offset),
            _ => None,
        }
    }
}
