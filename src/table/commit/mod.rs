//! Publishes a change as the next snapshot (`FileStoreCommitImpl`).
//!
//! Say an INSERT has read snapshot 7 and written one file, while another writer commits snapshot 8.
//!
//! 1. [`Table::commit`] gets a [`Commit`]: the new file, the base 7, and the guards that say what
//!    the writer relied on. It starts an [`attempt`] on the latest snapshot, which is now 8.
//! 2. [`alter`] checks that the schema still fits the file, and [`guards`] that no row of snapshot
//!    8 would outrank the new ones. For an UPDATE, [`statement`] checks 8 against what it read. A
//!    failed check is a [`Conflict`], and it is for the caller to do its work again.
//! 3. [`delta`] turns the change into manifest entries, and [`staging`] writes the manifests and
//!    their lists. Nobody reads those yet.
//! 4. The table's `history` publishes snapshot 9, only if no snapshot 9 exists. That one step is
//!    the commit. If a rival was first, the manifests are deleted and step 1 starts again.
//!
//! On a remote store, the first attempt guesses that the last snapshot seen is still the latest,
//! and checks that guess while it writes the manifests.

mod alter;
mod attempt;
mod barrier;
mod delta;
mod guards;
mod index;
mod keys;
mod merge;
mod overwrite;
mod row_ids;
mod staging;
mod statement;
mod streams;

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::Result;
use serde::{Deserialize, Serialize};

use super::Table;
pub use super::failure::{CommitFailure, Conflict, ConflictKind};
use super::split::Split;
use super::storage::is_missing;
use crate::format::binary_row::BinaryRow;
use crate::format::manifest::{BucketId, DataFileMeta, IndexFileMeta};
pub use crate::format::snapshot::CommitKind;
use crate::format::snapshot::Snapshot;
use attempt::{Attempt, GuessOutcome};
pub use barrier::{alter_as_checked, has_history};
pub use overwrite::Overwrite;
pub use statement::{ReadScope, StatementReads, StoredAs};

/// What a commit does to one bucket.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BucketChange {
    pub id: BucketId,
    pub total_buckets: i32,
    pub added: Vec<Arc<DataFileMeta>>,
    /// Column files that are left without their key file, or provide nothing, need not be named.
    pub removed: Vec<Arc<DataFileMeta>>,
    pub changelog: Vec<Arc<DataFileMeta>>,
    pub added_index: Vec<IndexFileMeta>,
    pub removed_index: Vec<IndexFileMeta>,
}

impl BucketChange {
    pub fn new(id: BucketId, total_buckets: i32) -> Self {
        Self {
            id,
            total_buckets,
            added: Vec::new(),
            removed: Vec::new(),
            changelog: Vec::new(),
            added_index: Vec::new(),
            removed_index: Vec::new(),
        }
    }

    /// Joins the changes to each bucket, keeping their files in order.
    pub fn by_bucket(changes: impl IntoIterator<Item = Self>) -> BTreeMap<BucketId, Self> {
        let mut joined = BTreeMap::new();
        for change in changes {
            let empty = || Self::new(change.id.clone(), change.total_buckets);
            joined.entry(change.id.clone()).or_insert_with(empty).absorb(change);
        }
        joined
    }

    /// Takes in another change to the same bucket.
    pub fn absorb(&mut self, other: Self) {
        self.added.extend(other.added);
        self.removed.extend(other.removed);
        self.changelog.extend(other.changelog);
        self.added_index.extend(other.added_index);
        self.removed_index.extend(other.removed_index);
    }
}

#[derive(Clone, Debug)]
pub struct Commit {
    /// An `Append` that takes rows away or changes them is recorded as an `Overwrite`.
    pub kind: CommitKind,
    /// The snapshot that the writer read.
    pub base: Option<Arc<Snapshot>>,
    pub changes: Vec<BucketChange>,
    pub overwrite: Option<Overwrite>,
    pub guards: Vec<Guard>,
    pub properties: BTreeMap<String, String>,
    /// Lists only live files, in new manifests: old entries hold values in their statistics.
    pub fresh_manifests: bool,
    /// Lets other engines read the snapshot. No column file may be left.
    pub lift_fence: bool,
    /// Overwrites files that have another key, and that therefore cannot be read as groups.
    pub rekeys: bool,
}

impl Commit {
    pub fn new(kind: CommitKind, base: Option<Arc<Snapshot>>) -> Self {
        Self {
            kind,
            base,
            changes: Vec::new(),
            overwrite: None,
            guards: Vec::new(),
            properties: BTreeMap::new(),
            fresh_manifests: false,
            lift_fence: false,
            rekeys: false,
        }
    }

    fn statement(&self) -> Option<&StatementReads> {
        self.guards.iter().find_map(|guard| match guard {
            Guard::Statement(reads) => Some(reads),
            _ => None,
        })
    }
}

/// What must still be true of the table for a commit to be right.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Guard {
    /// No live key file that overlaps an added one has a sequence number at or above its lowest.
    NewestVersions,
    /// No index file of these partitions was added or removed.
    IndexUnchanged(Vec<BinaryRow>),
    /// In no partition did any commit but a compaction add or remove keys in these files' ranges.
    KeysUnchanged(Vec<Arc<DataFileMeta>>),
    /// These groups were not removed, patched or given another vector.
    GroupsUnchanged(Vec<Split>),
    /// A property that commits carry forward still has this value. The commit must set it.
    Property { key: String, expected: Option<String> },
    #[serde(skip)]
    Statement(StatementReads),
}

impl Table {
    /// Does ahead what the first commit to a store has to do once. That commit reports any error.
    pub async fn prepare_to_commit(&self) {
        if self.check_writable().is_ok() {
            self.history().prepare(self).await;
        }
    }

    /// Retries lost races, and never deletes the caller's files. See [`CommitFailure`] for errors.
    pub async fn commit(&self, commit: &Commit) -> Result<Arc<Snapshot>> {
        self.check_writable()?;
        let retry = self.retry();
        match Box::pin(Attempt::guess(self, commit)).await? {
            GuessOutcome::Committed(snapshot) => return Ok(snapshot),
            GuessOutcome::Wrong => {}
            GuessOutcome::LostRace => retry.pause_or_give_up(self.name()).await?,
        }
        loop {
            let parent = self.latest_snapshot().await?;
            let parent_id = parent.as_ref().map(|parent| parent.id);
            match Attempt::run(self, commit, parent).await {
                Ok(Some(snapshot)) => return Ok(snapshot),
                Ok(None) => {}
                // Once another commit has followed the parent, expiry may take its manifests.
                Err(error)
                    if is_missing(&error)
                        && self.latest_snapshot().await?.map(|latest| latest.id) != parent_id => {}
                Err(error) => return Err(error),
            }
            retry.pause_or_give_up(self.name()).await?;
        }
    }
}
