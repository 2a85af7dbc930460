//! Compaction: rewrites the files that `table::compaction` picks, reading them as a query does.
//! It changes what the table reads as only by dropping [`expired_rows`].

mod align;
mod append;
mod changelog;
mod clustering;
mod expired_rows;
mod firsts;
mod job;
mod keyed;
mod layout;
mod lookup;
mod narrow;
mod overwrite;
mod schedule;
mod task;
mod versions;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

pub use self::clustering::{Clustering, Curve};
use self::job::{BucketCompaction, CompactOutcome};
pub(super) use self::layout::lingering_retractions;
pub(super) use self::overwrite::settle_overwrite;
pub(super) use self::schedule::compact_after_write;
pub use self::task::CompactTask;
use super::backlog::claim_to_compact;
use super::commit::try_commit;
use super::postponed;

use super::draft::Draft;
use crate::format::binary_row::BinaryRow;
use crate::format::snapshot::CommitKind;
use crate::table::commit::{BucketChange, Commit, Conflict, Guard};
use crate::table::compaction::Urge;
use crate::table::{AllFiles, ScanFilter, Table, claim};
pub use firsts::fold_first_versions;

#[derive(Clone, Debug)]
pub struct CompactRequest {
    /// `None` stands for all.
    pub partitions: Option<BTreeSet<BinaryRow>>,
    pub full: bool,
    /// For an append table.
    pub clustering: Option<Clustering>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CompactReport {
    pub files_removed: u64,
    pub files_added: u64,
    pub groups_rewritten: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum CompactGoal {
    /// What the options call for after a write.
    Upkeep,
    /// The same, but asked for, so it does not give way to a rival.
    Minor,
    /// One run, in the layout of the current families.
    Full,
    /// One run, with no value left that a read cannot see.
    Scrub,
    /// One run, of files that are still to be committed, with no changelog.
    Overwrite,
    /// Each group that has column files as one whole file, and nothing else.
    Join,
    /// All files of an append table's bucket, sorted.
    Cluster(Clustering),
}

impl CompactGoal {
    fn urge(self, table: &Table) -> Urge {
        match self {
            Self::Upkeep | Self::Minor if table.config().needs_lookup() => Urge::LiftLevelZero,
            Self::Upkeep | Self::Minor => Urge::WhenDue,
            _ => Urge::Everything,
        }
    }

    fn must_finish(self, table: &Table) -> bool {
        self != Self::Upkeep || table.config().needs_lookup()
    }
}

pub async fn compact(
    table: &Table,
    request: CompactRequest,
    context: Arc<TaskContext>,
) -> Result<CompactReport> {
    let table = &table.with_retry_budget(None);
    let goal = match request.clustering {
        Some(clustering) => CompactGoal::Cluster(clustering),
        None if request.full => CompactGoal::Full,
        None => CompactGoal::Minor,
    };
    let compacted = async {
        let filter = request.partitions.as_ref().map_or(&AllFiles as &dyn ScanFilter, |some| some);
        let assigned = postponed::assign_buckets(table, filter, &context).await?;
        let mut report = match request.partitions {
            None if goal == CompactGoal::Full => {
                schedule::compact_whole_table(table, Arc::clone(&context)).await?
            }
            _ => compact_buckets(table, filter, goal, Arc::clone(&context)).await?,
        };
        report.files_removed += assigned.files_removed;
        report.files_added += assigned.files_added;
        Result::<_>::Ok(report)
    };
    let report =
        claim::claiming(table, claim_to_compact(table.config()), Box::pin(compacted)).await?;
    super::iceberg::mend(table, &context).await?;
    super::upkeep::expire(table, 1, &context).await;
    Ok(report)
}

pub(super) async fn compact_buckets(
    table: &Table,
    filter: &dyn ScanFilter,
    goal: CompactGoal,
    context: Arc<TaskContext>,
) -> Result<CompactReport> {
    compact_and_record(table, filter, goal, &BTreeMap::new(), context).await
}

/// The snapshot, if one is made, gets `properties`.
async fn compact_and_record(
    table: &Table,
    filter: &dyn ScanFilter,
    goal: CompactGoal,
    properties: &BTreeMap<String, String>,
    context: Arc<TaskContext>,
) -> Result<CompactReport> {
    let must_finish = goal.must_finish(table);
    let table = &table.with_retry_budget(None);
    let retry = table.retry();
    loop {
        match attempt(table, filter, goal, properties, context.clone()).await {
            Err(error) if must_finish && Conflict::of(&error).is_some() && retry.pause().await => {}
            outcome => return outcome,
        }
    }
}

async fn attempt(
    table: &Table,
    filter: &dyn ScanFilter,
    goal: CompactGoal,
    properties: &BTreeMap<String, String>,
    context: Arc<TaskContext>,
) -> Result<CompactReport> {
    let (snapshot, table) = match table.last_seen() {
        // Upkeep follows a commit, and gives way if another has come since.
        Some(seen) if !goal.must_finish(table) && seen.schema_id == table.schema().id => {
            (Some(seen), table.clone())
        }
        // The schema after the snapshot: an older one would drop the columns that newer files hold.
        _ => (table.latest_snapshot().await?, table.reload().await?),
    };
    table.check_writable()?;
    let files = table.new_files();
    let splits = table.splits(snapshot.as_deref(), filter).await?;
    let draft =
        task::compact_splits(&table, snapshot.clone(), splits, goal, &files, &context).await;
    let Draft { changes, groups: read, .. } = files.or_discard(draft).await?;
    let changes = changes.into_values().collect_vec();
    if changes.is_empty() {
        return Ok(CompactReport::default());
    }
    let with_vectors = changes
        .iter()
        .filter(|change| !change.added_index.is_empty())
        .map(|change| change.id.partition.clone());
    let commit = Commit {
        guards: vec![
            Guard::GroupsUnchanged(read),
            Guard::IndexUnchanged(with_vectors.unique().collect()),
        ],
        properties: properties.clone(),
        changes,
        ..Commit::new(CommitKind::Compact, snapshot)
    };
    files.or_discard(try_commit(&table, &commit, &files).await).await?;
    Ok(report(&commit.changes))
}

/// A file that only changed its level counts as neither removed nor added.
pub(super) fn report(changes: &[BucketChange]) -> CompactReport {
    let mut report = CompactReport::default();
    for change in changes {
        let added = change.added.iter().map(|file| &file.file_name).counts();
        let gone =
            change.removed.iter().filter(|file| !added.contains_key(&file.file_name)).collect_vec();
        report.files_added += (change.added.len() + gone.len() - change.removed.len()) as u64;
        report.files_removed += gone.len() as u64;
        report.groups_rewritten += gone.iter().filter(|file| !file.is_column_file()).count() as u64;
    }
    report
}
