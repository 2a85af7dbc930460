//! Runs the tasks of a write on executors, each of which reports the files that it made.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, LargeBinaryArray};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, exec_err, internal_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::common::collect;
use futures::future::{BoxFuture, join_all};
use itertools::Itertools;
use object_store::ObjectStoreExt;
use object_store::path::Path;

use super::packet::malformed;
use super::placement::Placement;
use super::remote_task::{RemoteTask, RemoteTaskExec, TaskReport, report_schema};
use super::routing::{ChangeRouting, Routing, Spread, uncoalesced};
use super::{Plan, partitions};
use crate::datafile::write::NewFiles;
use crate::format::options::BucketMode;
use crate::table::Table;
use crate::table::storage::unless_missing;
use crate::task::join;
use crate::write::dml::ChangeTask;
use crate::write::draft::Draft;
use crate::write::task::{LocalRunner, Runner, WriteJob, WriteTask};

/// With more buckets, a file of each from every task would be too many small files.
const MOST_UNSHUFFLED_BUCKETS: i32 = 16;

impl Runner for Placement {
    fn run(
        &self,
        mut job: WriteJob,
        files: NewFiles,
        context: Arc<TaskContext>,
    ) -> BoxFuture<'_, Result<Draft>> {
        Box::pin(async move {
            // The input of a statement's own node was replaced by reports when it was planned.
            let placed = job.input.take_if(|input| yields_reports(input));
            let reports = match placed {
                None => self.send_job(&job, context.session_config().options())?,
                placed => placed,
            };
            let Some(reports) = reports else { return LocalRunner.run(job, files, context).await };
            let parts = (0..partitions(&reports)).map(|partition| {
                let received =
                    receive(Arc::clone(&reports), partition, files.clone(), Arc::clone(&context));
                join(SpawnedTask::spawn(received))
            });
            join_all(parts.collect_vec()).await.into_iter().collect()
        })
    }
}

/// The schema alone would not tell, since a user's rows may have the same.
fn yields_reports(plan: &Plan) -> bool {
    let is_task = |node: &Plan| Ok(node.is::<RemoteTaskExec>() && node.schema() == report_schema());
    plan.schema() == report_schema() && plan.exists(is_task).unwrap_or(false)
}

/// The job in at most `tasks` parts. The inner error
/// says why it has to run in one process.
pub fn in_parts(job: &WriteJob, tasks: usize) -> Result<Result<Plan, String>> {
    let (table, name) = (&job.table, job.table.name());
    let (rows, shares) = match (&*job.task, job.input.clone()) {
        (WriteTask::EveryRow(task), _) => {
            (None, task.splits.iter().map(|it| it.groups.len()).sum())
        }
        (WriteTask::Compact(task), _) => (None, task.splits.len()),
        (_, None) => return internal_err!("a task lacks its rows"),
        _ if table.config().bucket_mode == BucketMode::CrossPartition => {
            return Ok(Err(format!("the keys of {name} can move between partitions")));
        }
        (WriteTask::Change(task), _) if task.row_flow(table).crosses_partitions => {
            return Ok(Err(format!("rows of {name} may move between partitions")));
        }
        (WriteTask::Change(task), Some(rows)) => {
            (Some(shuffle_changes(table, task, rows, tasks)?), 0)
        }
        (WriteTask::Insert(_), Some(rows)) => match Spread::of(table) {
            Spread::Nothing => (Some(rows), 0),
            _ if needs_no_shuffle(table, &rows, tasks) => (Some(uncoalesced(rows)), 0),
            spread => {
                let parts = (spread, spread.useful_tasks(table, tasks));
                (Some(Routing::shuffle(table, rows, parts, None)?), 0)
            }
        },
    };
    let task = RemoteTask::Write(Arc::clone(&job.task));
    Ok(Ok(RemoteTaskExec::plan(table, task, rows, shares.min(tasks))))
}

/// Whether each partition of the query had better write all buckets by itself. That costs each
/// bucket one more sorted run for each of them, and saves moving every row.
fn needs_no_shuffle(table: &Table, rows: &Plan, tasks: usize) -> bool {
    let (schema, writers) = (table.schema(), partitions(&uncoalesced(Arc::clone(rows))));
    matches!(
        table.config().bucket_mode,
        BucketMode::Fixed { count: ..=MOST_UNSHUFFLED_BUCKETS, .. }
    ) && schema.is_keyed()
        && schema.partition_keys.is_empty()
        && writers >= Spread::Bucket.useful_tasks(table, tasks)
}

/// Each task gets the changes of its own buckets, and stores them as one machine stores all.
fn shuffle_changes(table: &Table, task: &ChangeTask, rows: Plan, tasks: usize) -> Result<Plan> {
    let flow = task.row_flow(table);
    let spread = match Spread::of(table) {
        _ if !flow.writes_rows => Spread::Bucket,
        Spread::Bucket if flow.crosses_buckets => Spread::Table,
        spread => spread,
    };
    let tasks = match flow.writes_rows {
        true => spread.useful_tasks(table, tasks),
        false => task.scanned.len().min(tasks).max(1),
    };
    let mut task_of_group = Vec::new();
    for (index, split) in task.scanned.iter().enumerate() {
        let owner = if flow.writes_rows { spread.task_of(table, &split.id, tasks)? } else { index };
        let groups = task_of_group.len()..task_of_group.len() + split.groups.len();
        task_of_group.extend(
            groups.map(|group| if spread == Spread::Nothing { group } else { owner } % tasks),
        );
    }
    Routing::shuffle(
        table,
        rows,
        (spread, tasks),
        Some(ChangeRouting { task_of_group, inserts: flow.inserts }),
    )
}

async fn receive(
    reports: Plan,
    partition: usize,
    files: NewFiles,
    context: Arc<TaskContext>,
) -> Result<Draft> {
    let batches = collect(reports.execute(partition, context)?).await?;
    let columns = batches.iter().filter_map(|batch| batch.columns().first()?.as_binary_opt());
    let rows = columns.flat_map(LargeBinaryArray::iter).flatten().collect_vec();
    let [json] = rows[..] else {
        return internal_err!("a task that writes gave {} reports, not one", rows.len());
    };
    let TaskReport { draft, paths } = serde_json::from_slice(json).map_err(malformed)?;
    let paths: Vec<_> = paths.iter().map(Path::parse).try_collect()?;
    let sample = paths.first().cloned();
    files.record(paths);
    // An executor with a folder of its own under the same name must not get its files committed.
    if let Some(path) = sample
        && unless_missing(files.store().head(&path).await.map_err(Into::into))?.is_none()
    {
        return exec_err!(
            "an executor wrote {path}, but this machine does not see it: \
             the warehouse must be in a store or a folder that all machines share"
        );
    }
    Ok(draft)
}
