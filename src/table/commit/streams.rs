//! Refuses to change keyed rows beside a streaming writer of another engine.
//!
//! A Java writer reads a bucket's sequence numbers and hash index once, and from then on keeps them
//! in memory (`MergeTreeWriter`, `HashBucketAssigner`). It does not notice our commit, so its later
//! updates would lose to our rows, and its index would replace ours. It lets go of a bucket once a
//! checkpoint has passed without rows for it, so only the partitions of its last commits matter.
//!
//! Such a writer is known by its rising commit identifiers. Our snapshots repeat what was seen of
//! it, since a commit looks back no further than our last.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use datafusion::common::{Result, exec_err};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use super::CommitKind;
use super::attempt::{Attempt, BATCH_IDENTIFIER};
use super::delta::Delta;
use crate::format::binary_row::BinaryRow;
use crate::format::manifest::HASH_INDEX;
use crate::format::options::BucketMode;
use crate::format::snapshot::Snapshot;
use crate::table::Table;
use crate::table::look_back::LookBack;
use crate::table::storage::unless_missing;

const PROPERTY: &str = "streaming.commits";
/// How many of each writer's commits count. Their partitions are likely to be written next, too.
const COMMITS_PER_WRITER: usize = 8;
/// A commit to more partitions counts as one to all, which keeps our snapshots small.
const MOST_PARTITIONS: usize = 100;
/// A statement that shortens the timeout for itself must not make later ones forget the writer.
const SHORTEST_MEMORY: Duration = Duration::from_secs(24 * 60 * 60);

/// A commit of new rows by a streaming writer that has not reached the end of its input.
#[derive(Serialize, Deserialize)]
pub(super) struct StreamCommit {
    user: String,
    millis: i64,
    /// Hashes of the partitions that it wrote. `None` stands for all.
    partitions: Option<BTreeSet<u32>>,
}

impl StreamCommit {
    pub fn to_property(commits: &[Self]) -> Option<(String, String)> {
        let text = serde_json::to_string(commits).ok().filter(|_| !commits.is_empty())?;
        Some((PROPERTY.to_owned(), text))
    }

    fn recorded_in(snapshot: &Snapshot) -> Vec<Self> {
        let commits = snapshot.property(PROPERTY).and_then(|text| serde_json::from_str(text).ok());
        commits.unwrap_or_default()
    }
}

fn hash(partition: &BinaryRow) -> u32 {
    XxHash64::oneshot(0, partition.as_bytes()) as u32
}

/// Newest first.
pub(super) async fn stream_commits(table: &Table, recent: &LookBack) -> Result<Vec<StreamCommit>> {
    let (mut commits, mut ended) = (Vec::<StreamCommit>::new(), HashSet::new());
    let since = table
        .environment()
        .millis_ago(table.config().streaming_writer_timeout.max(SHORTEST_MEMORY));
    for snapshot in recent.snapshots.iter().filter(|_| table.schema().is_keyed()) {
        if snapshot.commit_identifier == BATCH_IDENTIFIER {
            if snapshot.commit_kind == CommitKind::Append {
                ended.insert(snapshot.commit_user.as_str());
            }
        } else if snapshot.commit_kind == CommitKind::Append
                // A job that only compacts, or is idle, commits no rows.
                && snapshot.delta_record_count != Some(0)
                && counts(&snapshot.commit_user, snapshot.time_millis > since, &commits, &ended)
        {
            let (user, millis) = (snapshot.commit_user.clone(), snapshot.time_millis);
            let partitions = written_partitions(table, snapshot).await?;
            commits.push(StreamCommit { user, millis, partitions });
        }
        if snapshot.is_written_by_us() {
            for commit in StreamCommit::recorded_in(snapshot) {
                if counts(&commit.user, commit.millis > since, &commits, &ended) {
                    commits.push(commit);
                }
            }
        }
    }
    Ok(commits)
}

async fn written_partitions(table: &Table, snapshot: &Snapshot) -> Result<Option<BTreeSet<u32>>> {
    // Where keys cross partitions, the writer holds an index of the whole table.
    if table.schema().partition_keys.is_empty()
        || table.config().bucket_mode == BucketMode::CrossPartition
    {
        return Ok(None);
    }
    let entries = unless_missing(table.delta_entries(snapshot).await)?;
    let hashes = entries.map(|all| all.iter().map(|e| hash(&e.id.partition)).collect());
    Ok(hashes.filter(|hashes: &BTreeSet<_>| hashes.len() <= MOST_PARTITIONS))
}

fn counts(user: &str, is_recent: bool, newer: &[StreamCommit], ended: &HashSet<&str>) -> bool {
    is_recent
        && !ended.contains(user)
        && newer.iter().filter(|commit| commit.user == user).count() < COMMITS_PER_WRITER
}

impl Attempt<'_> {
    pub(super) fn check_no_stream(&self, delta: &Delta) -> Result<()> {
        let timeout = self.table.config().streaming_writer_timeout;
        // A stream into postponed buckets keeps no state that could go stale.
        if timeout.is_zero()
            || self.stream_commits.is_empty()
            || self.table.config().postpones_buckets()
        {
            return Ok(());
        }
        // A compaction keeps each row's number and bucket.
        let rows = delta.entries.iter().filter(|_| self.commit.kind != CommitKind::Compact);
        let indexes = self.changes.values().filter(|change| {
            change
                .added_index
                .iter()
                .chain(&change.removed_index)
                .any(|f| f.index_type == HASH_INDEX)
        });
        let buckets = rows.map(|entry| &entry.id).chain(indexes.map(|change| &change.id));
        let ours: BTreeSet<_> = buckets.map(|id| hash(&id.partition)).collect();
        let clashes = |commit: &&StreamCommit| {
            commit.millis > self.table.environment().millis_ago(timeout)
                && !commit.partitions.as_ref().unwrap_or(&ours).is_disjoint(&ours)
        };
        let Some(StreamCommit { user, millis, .. }) = self.stream_commits.iter().find(clashes)
        else {
            return Ok(());
        };
        exec_err!(
            "cannot change {}: a streaming writer of another engine, such as a Flink job, wrote there \
             {} s ago as the commit user '{user}'. It would not notice this change, so its later \
             updates could be lost or a key stored twice. Send the change through that job. If the \
             job has stopped, or to accept the risk, set 'commit.streaming-writer-timeout' = '0 s' \
             in a hint or, where the statement takes none, on the table",
            self.table.name(),
            self.table.environment().now_millis().saturating_sub(*millis).max(0) / 1000
        )
    }
}
