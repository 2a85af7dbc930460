//! Which buckets are compacted after a write, and when fully (`GlobalFullCompactionSinkWrite`).
//!
//! Under `full-compaction.delta-commits`, the commits to count are found in the history. A full
//! compaction records the snapshot up to which it has covered every write. One of only some
//! partitions records nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::TaskContext;

use super::{CompactGoal, CompactReport, compact_and_record, compact_buckets};
use crate::format::manifest::BucketId;
use crate::format::options::{ChangelogProducer, TableConfig};
use crate::format::snapshot::{CommitKind, Snapshot};
use crate::table::storage::{concurrently, unless_missing};
use crate::table::{AllFiles, ScanFilter, Table};

/// The snapshot property that holds that id.
const COMPACTED_THROUGH: &str = "compaction.full";
/// How many overdue commits are looked for. Racing writers leave a few. More are the work of
/// writers that leave compaction to others.
const MOST_OVERDUE: u64 = 16;

pub async fn compact_after_write(
    table: &Table,
    touched: &BTreeSet<BucketId>,
    context: Arc<TaskContext>,
) -> Result<CompactReport> {
    let (filter, goal, through): (Box<dyn ScanFilter>, _, _) = match interval(table.config()) {
        None => (Box::new(touched.clone()), CompactGoal::Upkeep, None),
        Some(1) => (Box::new(touched.clone()), CompactGoal::Full, None),
        Some(commits) => match due_buckets(table, commits).await? {
            None => (Box::new(touched.clone()), CompactGoal::Upkeep, None),
            Some((buckets, through)) => (buckets, CompactGoal::Full, Some(through)),
        },
    };
    compact_and_record(table, filter.as_ref(), goal, &record(through), context).await
}

pub(super) async fn compact_whole_table(
    table: &Table,
    context: Arc<TaskContext>,
) -> Result<CompactReport> {
    if interval(table.config()).is_none_or(|commits| commits == 1) {
        return compact_buckets(table, &AllFiles, CompactGoal::Full, context).await;
    }
    let through = table.latest_snapshot().await?.map(|latest| latest.id);
    compact_and_record(table, &AllFiles, CompactGoal::Full, &record(through), context).await
}

/// The commits from one full compaction to the next.
fn interval(config: &TableConfig) -> Option<u64> {
    let by_default = (config.changelog_producer == ChangelogProducer::FullCompaction).then_some(1);
    config.compaction.full_delta_commits.or(by_default)
}

fn record(through: Option<i64>) -> BTreeMap<String, String> {
    BTreeMap::from_iter(through.map(|id| (COMPACTED_THROUGH.to_owned(), id.to_string())))
}

/// If a full compaction is due, the buckets written since the last, and the latest snapshot's id.
async fn due_buckets(table: &Table, interval: u64) -> Result<Option<(Box<dyn ScanFilter>, i64)>> {
    let Some(latest) = table.latest_snapshot().await? else { return Ok(None) };
    let (writes, has_expired) = uncovered_writes(table, latest.id, interval + MOST_OVERDUE).await?;
    if (writes.len() as u64) < interval {
        // The expired commits may have been enough, and may have written anywhere.
        return Ok(has_expired.then(|| (Box::new(AllFiles) as _, latest.id)));
    }
    let deltas = concurrently(writes.iter().map(|snapshot| table.delta_entries(snapshot))).await;
    let buckets: Box<dyn ScanFilter> = match unless_missing(deltas)? {
        Some(deltas) => Box::new(BTreeSet::from_iter(deltas.into_iter().flatten().map(|e| e.id))),
        None => Box::new(AllFiles),
    };
    Ok(Some((buckets, latest.id)))
}

/// The newest writes that no full compaction has covered, and whether expiry cut the search short.
async fn uncovered_writes(
    table: &Table,
    latest: i64,
    most: u64,
) -> Result<(Vec<Arc<Snapshot>>, bool)> {
    let (mut writes, mut covered, mut id) = (Vec::new(), 0, latest);
    while id > covered && (writes.len() as u64) < most {
        let Some(snapshot) = table.find_snapshot(id).await? else { return Ok((writes, true)) };
        if let Some(through) = snapshot.property(COMPACTED_THROUGH) {
            // Earlier releases stored `true`.
            covered = covered.max(through.parse().unwrap_or(id));
        }
        if matches!(snapshot.commit_kind, CommitKind::Append | CommitKind::Overwrite) {
            writes.push(snapshot);
        }
        id -= 1;
    }
    Ok((writes, false))
}
