//! The parts of a write that a cluster's executors can do, as plain data.
//!
//! An errand only writes new files and reports them. The session that sent it makes the one commit,
//! from one report for each partition, so an errand may be run any number of times.

mod report;
mod routing;

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
    apply_expression_roots,
};
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};

pub(super) use self::report::{gather, is_report, report, report_schema};
pub(super) use self::routing::{Changes, Routing, Spread};
use super::compact::Compaction;
use super::dml::{Patch, RowChanges};
use super::exec::{self, InsertMode, WriteExec};
use crate::format::options::BucketMode;
use crate::table::Table;

/// In the configuration of a session that has a cluster: the rule that sends plans there.
#[derive(Debug)]
pub struct Executors(pub Arc<dyn PhysicalOptimizerRule + Send + Sync>);

impl Executors {
    pub(super) fn of(context: &TaskContext) -> Option<Arc<Self>> {
        context.session_config().get_extension()
    }

    pub(super) fn send(
        &self,
        errand: Arc<dyn ExecutionPlan>,
        context: &TaskContext,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.0.optimize(errand, context.session_config().options())
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Errand {
    /// Marks each row with the task that owns its bucket, and with its place in the input.
    Route(Routing),
    /// Takes those marks off after the shuffle.
    Receive,
    Write {
        overwrites: bool,
    },
    Change(RowChanges),
    Patch(Patch),
    Compact(Compaction),
}

/// One of the equal parts of an errand that has no input.
#[derive(Clone, Copy, Debug)]
pub(super) struct Share {
    index: usize,
    of: usize,
}

impl Share {
    pub const WHOLE: Self = Self { index: 0, of: 1 };

    pub fn take<T>(self, items: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
        items.into_iter().skip(self.index).step_by(self.of)
    }
}

#[derive(Clone, Debug)]
pub struct ErrandExec {
    pub table: Table,
    pub errand: Arc<Errand>,
    /// The new values of a patch.
    pub values: Vec<Arc<dyn PhysicalExpr>>,
    input: Option<Arc<dyn ExecutionPlan>>,
    properties: Arc<PlanProperties>,
}

impl ErrandExec {
    /// An errand for each partition of `input`.
    pub fn over(
        table: &Table,
        errand: impl Into<Arc<Errand>>,
        input: Arc<dyn ExecutionPlan>,
    ) -> Arc<dyn ExecutionPlan> {
        let errand = errand.into();
        let schema = match *errand {
            Errand::Route(_) => routing::with_marks(&input.schema()),
            Errand::Receive => routing::without_marks(&input.schema()),
            _ => report_schema(),
        };
        let properties = exec::properties(schema, input.output_partitioning().partition_count());
        let (table, input) = (table.clone(), Some(input));
        Arc::new(Self { table, errand, values: Vec::new(), input, properties })
    }

    pub fn in_shares(
        table: &Table,
        errand: impl Into<Arc<Errand>>,
        values: Vec<Arc<dyn PhysicalExpr>>,
        shares: usize,
    ) -> Arc<dyn ExecutionPlan> {
        let properties = exec::properties(report_schema(), shares.max(1));
        let (table, errand) = (table.clone(), errand.into());
        Arc::new(Self { table, errand, values, input: None, properties })
    }

    fn input(&self) -> Result<&Arc<dyn ExecutionPlan>> {
        self.input.as_ref().ok_or_else(|| internal_datafusion_err!("{} has no input", self.name()))
    }

    fn reporting(
        &self,
        work: BoxFuture<'static, Result<RecordBatch>>,
    ) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(self.schema(), futures::stream::once(work)))
    }
}

/// How a node that commits can leave its work to executors.
pub enum Delegation {
    /// By taking these errands as its input.
    Input(Arc<dyn ExecutionPlan>),
    /// By sending errands for this table as it runs.
    Later(Table),
    /// With the reason.
    Impossible(String),
}

/// Why no executor can write rows to this table.
pub(super) fn needs_one_process(table: &Table) -> Option<String> {
    (table.config().bucket_mode == BucketMode::CrossPartition)
        .then(|| format!("the keys of {} can move between partitions", table.name()))
}

impl Delegation {
    pub fn of(node: &Arc<dyn ExecutionPlan>, tasks: usize) -> Result<Option<Self>> {
        match node.children().first().and_then(|input| input.downcast_ref::<WriteExec>()) {
            Some(write) => write.as_errands(tasks).map(Some),
            None => super::dml::delegation(node, tasks),
        }
    }
}

impl DisplayAs for ErrandExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        if format != DisplayFormatType::TreeRender {
            write!(f, "{}: ", self.name())?;
        }
        match &*self.errand {
            Errand::Route(routing) => write!(f, "{routing}"),
            _ => write!(f, "table={}", self.table.name()),
        }
    }
}

impl ExecutionPlan for ErrandExec {
    fn name(&self) -> &'static str {
        match *self.errand {
            Errand::Route(_) => "RouteExec",
            Errand::Receive => "ReceiveExec",
            Errand::Write { .. } => "WriteExec",
            Errand::Change(_) => "ChangeExec",
            Errand::Patch(_) => "PatchExec",
            Errand::Compact(_) => "CompactExec",
        }
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.input.iter().collect()
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(match children.pop() {
            Some(input) => Self::over(&self.table, Arc::clone(&self.errand), input),
            None => self,
        })
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(self.values.iter(), f)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let rows = || self.input()?.execute(partition, Arc::clone(&context));
        let share = Share { index: partition, of: self.properties.partitioning.partition_count() };
        let table = &self.table;
        Ok(match &*self.errand {
            Errand::Route(routing) => routing.mark(table, partition, rows()?),
            Errand::Receive => routing::unmark(rows()?),
            Errand::Write { overwrites } => {
                // Which partitions an overwrite replaces matters only to the commit.
                let mode = if *overwrites { InsertMode::ReplaceAll } else { InsertMode::Append };
                let write = WriteExec::new(table.clone(), Arc::clone(self.input()?), mode);
                write.execute(partition, context)?
            }
            Errand::Change(change) => self.reporting(change.run(table, rows()?, context)),
            Errand::Patch(patch) => self.reporting(patch.run(table, &self.values, share, context)),
            Errand::Compact(compaction) => self.reporting(compaction.run(table, share, context)),
        })
    }
}
