//! The node that does a part of a write on an executor, and the reports that it yields.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{LargeBinaryArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use serde::{Deserialize, Serialize};

use super::packet::malformed;
use super::routing::{self, Routing};
use super::stage_input::properties;
use super::{Plan, partitions};
use crate::exec::describe_node;
use crate::table::Table;
use crate::write::draft::Draft;
use crate::write::task::{Share, WriteContext, WriteTask};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RemoteTask {
    /// Marks each row with the task that owns its bucket, and with its place in the input.
    Route(Routing),
    /// Takes those marks off after the shuffle.
    Receive,
    /// Each partition yields one [`TaskReport`].
    Write(Arc<WriteTask>),
}

/// What one partition wrote. Whoever receives it must commit or delete the files.
#[derive(Serialize, Deserialize)]
pub struct TaskReport {
    pub draft: Draft,
    pub paths: Vec<String>,
}

/// A report is one row of JSON.
pub fn report_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("files", DataType::LargeBinary, false)]))
}

#[derive(Clone, Debug)]
pub struct RemoteTaskExec {
    pub table: Table,
    pub task: RemoteTask,
    input: Option<Plan>,
    properties: Arc<PlanProperties>,
}

impl RemoteTaskExec {
    /// It has the partitions of `input`, or else one for each of the `shares`.
    pub fn plan(table: &Table, task: RemoteTask, input: Option<Plan>, shares: usize) -> Plan {
        let schema = match (&task, &input) {
            (RemoteTask::Route(_), Some(input)) => routing::with_marks(&input.schema()),
            (RemoteTask::Receive, Some(input)) => routing::without_marks(&input.schema()),
            _ => report_schema(),
        };
        let count = input.as_ref().map_or(shares.max(1), partitions);
        let properties = properties(EquivalenceProperties::new(schema), count);
        Arc::new(Self { table: table.clone(), task, input, properties })
    }

    pub fn over(table: &Table, task: RemoteTask, input: Plan) -> Plan {
        Self::plan(table, task, Some(input), 0)
    }
}

impl DisplayAs for RemoteTaskExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let detail = match &self.task {
            RemoteTask::Route(routing) => ("by", routing.to_string()),
            _ => ("table", self.table.name().to_string()),
        };
        describe_node(self.name(), [detail], format, f)
    }
}

impl ExecutionPlan for RemoteTaskExec {
    fn name(&self) -> &'static str {
        match &self.task {
            RemoteTask::Route(_) => "RouteExec",
            RemoteTask::Receive => "ReceiveExec",
            RemoteTask::Write(task) => match **task {
                WriteTask::Insert(_) => "WriteExec",
                WriteTask::Change(_) => "ChangeExec",
                WriteTask::EveryRow(_) => "PatchExec",
                WriteTask::Compact(_) => "CompactExec",
            },
        }
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.input.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let shares = self.properties.partitioning.partition_count();
        Ok(Self::plan(&self.table, self.task.clone(), children.pop(), shares))
    }

    holds_no_expressions!();

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let rows = self.input.as_ref().map(|rows| rows.execute(partition, Arc::clone(&context)));
        let (task, rows) = match (&self.task, rows.transpose()?) {
            (RemoteTask::Write(task), rows) => (task, rows),
            (RemoteTask::Route(routing), Some(rows)) => {
                return Ok(routing.mark(&self.table, partition, rows));
            }
            (RemoteTask::Receive, Some(rows)) => return Ok(routing::unmark(rows)),
            (_, None) => return internal_err!("{} has no input", self.name()),
        };
        let share = Share { index: partition, of: self.properties.partitioning.partition_count() };
        let (table, files) = (self.table.clone(), self.table.new_files());
        let draft = task.run(WriteContext { table, files: files.clone(), context }, share, rows);
        let report = async move {
            let draft = files.or_discard(draft.await).await?;
            let paths = files.keep().into_iter().map(String::from).collect();
            let json = serde_json::to_vec(&TaskReport { draft, paths }).map_err(malformed)?;
            let column = Arc::new(LargeBinaryArray::from_iter_values([json]));
            Ok(RecordBatch::try_new(report_schema(), vec![column])?)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), futures::stream::once(report))))
    }
}
