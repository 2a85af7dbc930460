//! A version of each target, such that together they hold what the source held at one position.
//!
//! A round of commits begins at one position, but its snapshots appear one by one, and idle tables
//! get none. So only the sync knows which snapshots belong together, and it publishes that in its
//! [status](super::status).

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, OnceLock};

use datafusion::common::{Result, exec_err};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use super::checkpoint::PROPERTY;
use crate::format::snapshot::Snapshot;
use crate::table::{Table, look_back};

/// How many unfinished rounds are remembered. A failed round never finishes, and is pushed out.
const MOST_PENDING: usize = 16;
/// Older cuts are kept because a table that is being repaired is missing from the newest.
const MOST_KEPT: usize = 4;

/// For each target by name, the snapshot that belongs with those of the others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cut(BTreeMap<String, CutVersion>);

/// One target's snapshot in a [`Cut`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CutVersion {
    snapshot: i64,
    /// A hash of the checkpoint, since after a rollback or a DROP another snapshot may get the id.
    checkpoint: u64,
}

/// A target's version, which is set when its commit has succeeded.
pub type Promise = Arc<OnceLock<CutVersion>>;

impl CutVersion {
    pub fn new(snapshot: i64, checkpoint: &str) -> Self {
        Self { snapshot, checkpoint: XxHash64::oneshot(0, checkpoint.as_bytes()) }
    }

    /// Finds the snapshot. The latest is preferred if it has the same checkpoint, since the latest
    /// snapshot does not expire.
    pub async fn snapshot_in(self, table: &Table) -> Result<Arc<Snapshot>> {
        let is_same = |checkpoint: &str| Self::new(self.snapshot, checkpoint) == self;
        let latest = table.latest_snapshot().await?;
        let snapshot = match latest.filter(|it| it.property(PROPERTY).is_some_and(is_same)) {
            Some(latest) => Some(latest),
            None => table.find_snapshot(self.snapshot).await?,
        };
        if let Some(snapshot) = snapshot
            && look_back::property_at(table, &snapshot, PROPERTY)
                .await?
                .as_deref()
                .is_some_and(is_same)
        {
            return Ok(snapshot);
        }
        exec_err!(
            "{} no longer has the snapshot {} that belongs with the other tables of its sync: let the sync run",
            table.name(),
            self.snapshot
        )
    }
}

impl Cut {
    pub fn version_of(&self, target: &str) -> Option<CutVersion> {
        self.0.get(target).copied()
    }
}

/// Turns rounds of commits into cuts as their commits end.
#[derive(Default)]
pub struct Cuts {
    /// Oldest first.
    pending: VecDeque<Vec<(String, Promise)>>,
    /// Newest first.
    complete: Vec<Cut>,
}

impl Cuts {
    pub fn after(earlier: Vec<Cut>) -> Self {
        Self { pending: VecDeque::new(), complete: earlier }
    }

    pub fn expect(&mut self, round: Vec<(String, Promise)>) {
        if self.pending.len() == MOST_PENDING {
            self.pending.pop_front();
        }
        self.pending.push_back(round);
    }

    /// The newest complete cut, then the last cut of each target that the newer ones lack.
    pub fn complete(&mut self) -> &[Cut] {
        let version = |(name, promise): &(String, Promise)| Some((name.clone(), *promise.get()?));
        let mut rounds = self.pending.iter().enumerate().rev();
        let newest = rounds.find_map(|(index, round)| {
            Some((index, Cut(round.iter().map(version).collect::<Option<_>>()?)))
        });
        if let Some((index, cut)) = newest {
            self.pending.drain(..=index);
            self.complete.insert(0, cut);
            let mut seen = BTreeSet::new();
            self.complete
                .retain(|cut| cut.0.keys().filter(|&name| seen.insert(name.clone())).count() > 0);
            self.complete.truncate(MOST_KEPT);
        }
        &self.complete
    }
}
