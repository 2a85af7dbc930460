//! What a sync says of itself while it runs, and what an observer makes of that.
//!
//! The driver publishes a [`Status`]. Its own process reads that on the [`Board`], and other
//! processes read the copy that [`reporter`](super::reporter) stores.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::cut::Cut;

/// A running sync stores its status at least this often.
pub const HEARTBEAT: Duration = Duration::from_secs(10);
const MISSED_HEARTBEATS: i64 = 3;
/// However short the interval, a commit and a look at the source may take this long.
const LEAST_SLACK_MILLIS: i64 = 5000;

/// What a sync reports of itself and its targets. Times are in epoch milliseconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    /// The same on every run of the statement.
    pub id: String,
    pub database: String,
    /// The source's type, and the names or patterns that the statement selects.
    pub source: String,
    pub interval_millis: i64,
    pub is_running: bool,
    pub started: i64,
    pub reported: i64,
    pub fault: Option<Fault>,
    pub faults: u64,
    /// The bytes of log that the source keeps for this sync.
    pub retained_log: Option<u64>,
    pub targets: BTreeMap<String, TargetStatus>,
    pub cuts: Vec<Cut>,
}

/// An error that holds up all targets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub reason: String,
    /// Whether waiting may cure it.
    pub may_pass: bool,
}

/// One target's part of a [`Status`]. The counts are those of the present or last run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TargetStatus {
    pub state: String,
    pub reason: Option<String>,
    /// The target has all that its source did before this time.
    pub current_at: Option<i64>,
    pub position: Option<String>,
    pub changes: u64,
    pub commits: u64,
    pub repairs: u64,
    pub errors: u64,
    pub verification: Option<Verification>,
}

/// When `sync.verify` last compared a target with its source, and what it found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verification {
    pub time: i64,
    pub result: String,
}

/// One target, as it stands at the time of asking.
#[derive(Clone, Debug)]
pub struct Observation {
    /// `database.table`, with a `*` for a database that has no target yet.
    pub name: String,
    pub source: String,
    pub is_running: bool,
    pub reported: i64,
    pub lag_millis: i64,
    pub retained_log: Option<u64>,
    pub target: TargetStatus,
}

/// How one target of a sync stands, as `sys.syncs` shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TargetState {
    /// `database.table`.
    pub target: String,
    /// A word such as `current`, `copying`, `behind` or `stopped`.
    pub state: String,
    /// Why the target is in that state, if it is not the usual one.
    pub reason: Option<String>,
    /// The rows that this run has copied, inserted, updated or deleted.
    pub changes: u64,
    /// The target has all that its source did before this time.
    pub current_at: Option<SystemTime>,
}

impl Status {
    /// Whether the sync claims to be running, but has missed several heartbeats.
    pub fn is_dead(&self, now: i64) -> bool {
        self.is_running && now - self.reported > MISSED_HEARTBEATS * HEARTBEAT.as_millis() as i64
    }

    /// Each target's name, and how it stands at the time `now`.
    pub fn observe(&self, now: i64) -> Vec<(String, Observation)> {
        let unknown = TargetStatus { state: "current".into(), ..TargetStatus::default() };
        let placeholder =
            (self.targets.is_empty() && self.fault.is_some()).then_some(("*", &unknown));
        let targets = self.targets.iter().map(|(name, target)| (name.as_str(), target));
        let observe = |(name, target)| (str::to_owned(name), self.observe_one(name, target, now));
        targets.chain(placeholder).map(observe).collect()
    }

    fn observe_one(&self, name: &str, target: &TargetStatus, now: i64) -> Observation {
        let is_running = self.is_running && !self.is_dead(now);
        let as_of = if is_running { self.reported } else { now };
        let lag_millis = (as_of - target.current_at.unwrap_or(self.started)).max(0);
        let usual_lag =
            self.interval_millis.saturating_add(self.interval_millis.max(LEAST_SLACK_MILLIS));
        let verdict = match (target.state.as_str(), &self.fault) {
            ("stopped" | "skipped" | "dropped" | "ended", _) => None,
            _ if self.is_dead(now) => {
                let seconds = (now - self.reported) / 1000;
                Some(("stopped", Some(format!("its process has not reported for {seconds} s"))))
            }
            (_, Some(Fault { reason, may_pass })) if !(*may_pass && is_running) => {
                Some(("stopped", Some(reason.clone())))
            }
            ("current", Some(fault)) => Some(("behind", Some(fault.reason.clone()))),
            (state, Some(fault)) => Some((state, Some(fault.reason.clone()))),
            ("current", None)
                if is_running && (lag_millis > usual_lag || target.current_at.is_none()) =>
            {
                Some(("behind", None))
            }
            _ => None,
        };
        let mut target = TargetStatus { errors: target.errors + self.faults, ..target.clone() };
        if let Some((state, reason)) = verdict {
            (target.state, target.reason) = (state.to_owned(), reason);
        }
        Observation {
            name: format!("{}.{name}", self.database),
            source: self.source.clone(),
            is_running,
            reported: self.reported,
            lag_millis,
            retained_log: self.retained_log,
            target,
        }
    }
}

/// The syncs that are running in a session, each with the name of its targets' catalog.
#[derive(Clone, Debug, Default)]
pub struct Board(Arc<Mutex<Vec<BoardEntry>>>);

type BoardEntry = (String, watch::Receiver<Status>);

impl Board {
    /// Lists a sync until the sender of its status is dropped.
    pub(super) fn add(&self, catalog: &str, status: watch::Receiver<Status>) {
        let mut syncs = self.0.lock();
        syncs.retain(|(_, status)| status.has_changed().is_ok());
        syncs.push((catalog.to_owned(), status));
    }

    pub fn running(&self) -> Vec<(String, Status)> {
        let syncs = self.0.lock();
        let running = syncs.iter().filter(|(_, status)| status.has_changed().is_ok());
        let now = |status: &Status| Status { reported: now_millis(), ..status.clone() };
        running.map(|(catalog, status)| (catalog.clone(), now(&status.borrow()))).collect()
    }

    /// The targets of the running syncs, and of those that have ended since the last one began.
    pub fn states(&self) -> Vec<TargetState> {
        let (syncs, now) = (self.0.lock(), now_millis());
        let observed = syncs.iter().flat_map(|(_, status)| {
            let is_running = status.has_changed().is_ok();
            Status { is_running, reported: now, ..status.borrow().clone() }.observe(now)
        });
        let time = |millis: i64| UNIX_EPOCH + Duration::from_millis(millis.max(0) as u64);
        let state = |(_, Observation { name, target, .. })| TargetState {
            target: name,
            state: target.state,
            reason: target.reason,
            changes: target.changes,
            current_at: target.current_at.map(time),
        };
        observed.map(state).collect()
    }
}

pub fn now_millis() -> i64 {
    chrono::Utc::now().timestamp_millis()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state_at(now: i64, change: impl FnOnce(&mut Status)) -> (String, bool, i64) {
        let target = TargetStatus {
            state: "current".into(),
            current_at: Some(99_000),
            ..Default::default()
        };
        let mut status = Status {
            interval_millis: 10_000,
            is_running: true,
            reported: 100_000,
            targets: BTreeMap::from([("t".into(), target)]),
            ..Status::default()
        };
        change(&mut status);
        let (_, seen) = status.observe(now).remove(0);
        (seen.target.state, seen.is_running, seen.lag_millis)
    }

    #[test]
    fn an_idle_sync_differs_from_a_dead_and_an_ended_one() {
        assert_eq!(state_at(125_000, |_| {}), ("current".into(), true, 1000));
        assert_eq!(state_at(135_000, |_| {}), ("stopped".into(), false, 36_000));
        assert_eq!(
            state_at(135_000, |it| it.is_running = false),
            ("current".into(), false, 36_000)
        );
    }

    #[test]
    fn a_sync_is_behind_after_two_intervals_or_a_passing_fault() {
        assert_eq!(state_at(119_000, |it| it.reported = 119_000).0, "current");
        assert_eq!(state_at(120_000, |it| it.reported = 120_000).0, "behind");
        let fault = |may_pass| Some(Fault { reason: String::new(), may_pass });
        assert_eq!(state_at(100_000, |it| it.fault = fault(true)).0, "behind");
        assert_eq!(state_at(100_000, |it| it.fault = fault(false)).0, "stopped");
    }
}
