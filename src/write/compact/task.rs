//! The compaction of some buckets, as a task for a runner.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{BucketCompaction, CompactGoal, layout};
use crate::datafile::write::NewFiles;
use crate::format::snapshot::Snapshot;
use crate::table::Table;
use crate::table::compaction::{pick_runs, pick_small_files};
use crate::table::split::Split;
use crate::write::draft::Draft;
use crate::write::files::memory_limit;
use crate::write::parallel::{run_at_most, usual_width};
use crate::write::task::{Share, WriteContext, WriteJob, WriteTask};

/// Under a memory limit, one more bucket is compacted at a time for each so many bytes.
const BYTES_PER_MERGE: usize = 512 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CompactTask {
    snapshot: Option<Arc<Snapshot>>,
    goal: CompactGoal,
    pub splits: Vec<Split>,
}

pub(super) async fn compact_splits(
    table: &Table,
    snapshot: Option<Arc<Snapshot>>,
    mut splits: Vec<Split>,
    goal: CompactGoal,
    files: &NewFiles,
    context: &Arc<TaskContext>,
) -> Result<Draft> {
    splits.retain(|split| may_have_work(table, split, goal));
    if splits.is_empty() {
        return Ok(Draft::default());
    }
    let task = WriteTask::Compact(CompactTask { snapshot, goal, splits });
    WriteJob::new(table, task, None).run(files, context).await
}

/// Most writes leave nothing to compact, and need no runner to find that out.
fn may_have_work(table: &Table, split: &Split, goal: CompactGoal) -> bool {
    let (config, urge) = (table.config(), goal.urge(table));
    let has_pick = || match table.schema().is_keyed() {
        true => pick_runs(table, split, urge).is_some(),
        false => !pick_small_files(split, config, urge).is_empty(),
    };
    !matches!(goal, CompactGoal::Upkeep | CompactGoal::Minor)
        || split.groups.iter().any(|group| layout::has_too_many_files(table, group))
        || has_pick()
}

impl CompactTask {
    pub(in crate::write) async fn run(self, to: WriteContext, share: Share) -> Result<Draft> {
        let width =
            (memory_limit(&to.context) / BYTES_PER_MERGE).clamp(1, usual_width(&to.context));
        let (snapshot, goal) = (self.snapshot, self.goal);
        let splits = share.take(self.splits).collect_vec();
        // Cores that no other bucket keeps busy share out the keys of each.
        let ranges =
            width.min(to.context.session_config().target_partitions()) / splits.len().max(1);
        let compact = |split| {
            let WriteContext { table, files, context } = to.clone();
            BucketCompaction {
                table,
                snapshot: snapshot.clone(),
                split,
                goal,
                width: ranges.max(1),
                files,
                context,
            }
            .run()
        };
        let buckets = splits.into_iter().map(compact).collect();
        Ok(run_at_most(width, buckets).await?.into_iter().collect())
    }
}
