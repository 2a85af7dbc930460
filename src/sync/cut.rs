//! A version of each target, such that together they hold what the source held at one position.
//!
//! A round of commits begins at one position, but its snapshots appear one by one, and idle tables
//! get none. So only the sync can tell which belong together. It does so in its [status](super::status).

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, OnceLock};

use datafusion::common::{Result, exec_err};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use super::checkpoint::PROPERTY;
use crate::format::snapshot::Snapshot;
use crate::table::{Table, look_back};

/// Rounds whose commits have not all ended. One that has failed is pushed out.
const MOST_PENDING: usize = 16;
/// Older cuts serve the tables that are being repaired.
const MOST_KEPT: usize = 4;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cut(BTreeMap<String, CutVersion>);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CutVersion {
    snapshot: i64,
    /// A hash of the checkpoint, since a rollback or a DROP frees the id.
    checkpoint: u64,
}

/// A target's version once its commit has ended.
pub type Promise = Arc<OnceLock<CutVersion>>;

impl CutVersion {
    pub fn new(snapshot: i64, checkpoint: &str) -> Self {
        Self { snapshot, checkpoint: XxHash64::oneshot(0, checkpoint.as_bytes()) }
    }

    /// Later snapshots with the same checkpoint are preferred, as they do not expire.
    pub async fn snapshot_in(self, table: &Table) -> Result<Arc<Snapshot>> {
        let is_same = |checkpoint: &str| Self::new(self.snapshot, checkpoint) == self;
        let latest = table.latest_snapshot().await?;
        let snapshot = match latest.filter(|it| it.property(PROPERTY).is_some_and(is_same)) {
            Some(latest) => Some(latest),
            None => table.find_snapshot(self.snapshot).await?,
        };
        if let Some(snapshot) = snapshot
            && look_back::property_at(&table, &snapshot, PROPERTY)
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

    /// The newest, and the last one of each target that it lacks.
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
