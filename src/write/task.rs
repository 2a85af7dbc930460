//! The part of a write that only makes new files, and what runs it.
//!
//! A task is plain data, and commits nothing. So it may run in parts, in other processes, and any
//! number of times. Whoever asked for it makes the one commit, from the [`Draft`] that it gets
//! back.

use std::fmt::Debug;
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execute_stream_partitioned;
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::compact::CompactTask;
use super::dml::{ChangeTask, EveryRowTask};
use super::draft::Draft;
use super::insert::InsertTask;
use crate::datafile::write::NewFiles;
use crate::exec::{Plan, execute};
use crate::table::Table;
use crate::task::join;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum WriteTask {
    /// Takes the table's columns as its rows.
    Insert(InsertTask),
    /// Takes the rows of the SELECT behind an UPDATE, DELETE or MERGE.
    Change(ChangeTask),
    /// An UPDATE that patches every row, and so needs no SELECT.
    EveryRow(EveryRowTask),
    Compact(CompactTask),
}

/// A task with all that it works on.
#[derive(Clone, Debug)]
pub struct WriteJob {
    pub table: Table,
    pub task: Arc<WriteTask>,
    /// The rows, if the task takes any.
    pub input: Option<Plan>,
}

/// Where one part of a task writes.
#[derive(Clone)]
pub struct WriteContext {
    pub table: Table,
    /// Gets each new file, even if the part fails.
    pub files: NewFiles,
    pub context: Arc<TaskContext>,
}

/// One of the parts of a task that run side by side.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    pub index: usize,
    pub of: usize,
}

impl Share {
    pub fn take<T>(self, items: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
        items.into_iter().skip(self.index).step_by(self.of)
    }
}

/// A session that has a cluster holds one in its configuration, as an `Arc<dyn Runner>`.
pub trait Runner: Debug + Send + Sync {
    /// Waits for every part even if one fails, so that all new files are in `files` by then.
    fn run(
        &self,
        job: WriteJob,
        files: NewFiles,
        context: Arc<TaskContext>,
    ) -> BoxFuture<'_, Result<Draft>>;
}

/// Runs tasks in this process.
#[derive(Debug)]
pub struct LocalRunner;

impl Runner for LocalRunner {
    fn run(
        &self,
        job: WriteJob,
        files: NewFiles,
        context: Arc<TaskContext>,
    ) -> BoxFuture<'_, Result<Draft>> {
        Box::pin(async move {
            let inputs = match (job.input, &*job.task) {
                (None, _) => vec![None],
                (Some(rows), WriteTask::Insert(_)) => {
                    execute_stream_partitioned(rows, context.clone())?
                        .into_iter()
                        .map(Some)
                        .collect()
                }
                (Some(rows), _) => vec![Some(execute(rows, context.clone()).await?)],
            };
            let (to, of) = (WriteContext { table: job.table, files, context }, inputs.len());
            let parts = inputs.into_iter().enumerate().map(|(index, rows)| {
                join(SpawnedTask::spawn(job.task.run(to.clone(), Share { index, of }, rows)))
            });
            join_all(parts.collect_vec()).await.into_iter().collect()
        })
    }
}

impl WriteJob {
    pub fn new(table: &Table, task: WriteTask, input: Option<Plan>) -> Self {
        Self { table: table.clone(), task: Arc::new(task), input }
    }

    /// Runs it with the session's runner. After an error, `files` holds what was written.
    pub async fn run(self, files: &NewFiles, context: &Arc<TaskContext>) -> Result<Draft> {
        let configured = context.session_config().get_extension::<Arc<dyn Runner>>();
        let runner = configured.as_deref().map_or(&LocalRunner as &dyn Runner, Arc::as_ref);
        runner.run(self, files.clone(), Arc::clone(context)).await
    }
}

impl WriteTask {
    pub fn run(
        &self,
        to: WriteContext,
        share: Share,
        rows: Option<SendableRecordBatchStream>,
    ) -> BoxFuture<'static, Result<Draft>> {
        match (self.clone(), rows) {
            (Self::Insert(task), Some(rows)) => task.run(to, share, rows).boxed(),
            (Self::Change(task), Some(rows)) => task.run(to, rows).boxed(),
            (Self::EveryRow(task), _) => task.run(to, share).boxed(),
            (Self::Compact(task), _) => task.run(to, share).boxed(),
            (_, None) => async { Err(internal_datafusion_err!("a task lacks its rows")) }.boxed(),
        }
    }
}
