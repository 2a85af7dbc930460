//! Compacts buckets on a cluster's executors.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use futures::future::BoxFuture;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Compacted, Goal, Job, layout, run_here};
use crate::format::snapshot::Snapshot;
use crate::table::Table;
use crate::table::compaction::{pick_runs, pick_small_files};
use crate::table::split::Split;
use crate::write::errand::{Errand, ErrandExec, Executors, Share, gather, report};

#[derive(Debug, Serialize, Deserialize)]
pub struct Compaction {
    snapshot: Option<Arc<Snapshot>>,
    goal: Goal,
    splits: Vec<Split>,
}

/// The jobs differ only in their splits.
pub(super) async fn run_on(executors: &Executors, mut jobs: Vec<Job>) -> Result<Vec<Compacted>> {
    jobs.retain(may_have_work);
    let Some(Job { table, snapshot, goal, files, context, .. }) = jobs.first() else {
        return Ok(Vec::new());
    };
    let splits = jobs.iter().map(|job| job.split.clone()).collect();
    let errand = Errand::Compact(Compaction { snapshot: snapshot.clone(), goal: *goal, splits });
    let shares = jobs.len().min(context.session_config().target_partitions());
    let plan = executors.send(ErrandExec::in_shares(table, errand, Vec::new(), shares), context)?;
    Ok(gather::<Vec<Compacted>>(&plan, files, context).await?.into_iter().flatten().collect())
}

/// Most writes leave nothing to compact, and need not ask the cluster to find that out.
fn may_have_work(job: &Job) -> bool {
    let config = job.table.config();
    let has_pick = || match job.table.schema().is_keyed() {
        true => pick_runs(&job.split, &config.compaction, job.urge()).is_some(),
        false => !pick_small_files(&job.split, config, job.urge()).is_empty(),
    };
    !matches!(job.goal, Goal::Upkeep | Goal::Minor)
        || job.split.groups.iter().any(|group| layout::has_too_many_files(job, group))
        || has_pick()
}

impl Compaction {
    pub(in crate::write) fn run(
        &self,
        table: &Table,
        share: Share,
        context: Arc<TaskContext>,
    ) -> BoxFuture<'static, Result<RecordBatch>> {
        let files = table.new_files();
        let job = |split: &Split| {
            let snapshot = self.snapshot.clone();
            Job::new(table, snapshot, split.clone(), self.goal, &files, &context)
        };
        let jobs = share.take(&self.splits).map(job).collect_vec();
        Box::pin(
            async move { report(files.or_discard(run_here(jobs, &context).await).await?, &files) },
        )
    }
}
