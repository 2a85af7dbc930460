//! Writes its input to uncommitted files, and emits a description of them.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, PlanProperties,
};
use futures::{TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::InsertMode;
use crate::format::binary_row::BinaryRow;
use crate::format::options::BucketMode;
use crate::format::snapshot::Snapshot;
use crate::table::Table;
use crate::table::commit::BucketChange;
use crate::write::errand::{
    Delegation, Errand, ErrandExec, Routing, Spread, needs_one_process, report, report_schema,
};
use crate::write::writer::{TableWriter, Written};

/// What one partition of a `WriteExec` wrote.
#[derive(Serialize, Deserialize)]
pub struct Description {
    pub base: Option<Arc<Snapshot>>,
    pub changes: Vec<BucketChange>,
    pub named_partitions: Vec<BinaryRow>,
    pub rows: u64,
}

#[derive(Clone, Debug)]
pub struct WriteExec {
    table: Table,
    input: Arc<dyn ExecutionPlan>,
    mode: InsertMode,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl WriteExec {
    pub fn new(table: Table, input: Arc<dyn ExecutionPlan>, mode: InsertMode) -> Self {
        let properties =
            super::properties(report_schema(), input.output_partitioning().partition_count());
        Self { table, input, mode, properties, metrics: ExecutionPlanMetricsSet::new() }
    }

    /// The same write in at most `tasks` parts, none of which shares a bucket with another.
    pub fn as_errands(&self, tasks: usize) -> Result<Delegation> {
        let (table, input) = (&self.table, self.input.clone());
        if let Some(reason) = needs_one_process(table) {
            return Ok(Delegation::Impossible(reason));
        }
        let rows = match Spread::of(table) {
            Spread::Nothing => input,
            spread => {
                Routing::shuffle(table, input, (spread, spread.useful_tasks(table, tasks)), None)?
            }
        };
        let errand = Errand::Write { overwrites: self.mode != InsertMode::Append };
        Ok(Delegation::Input(ErrandExec::over(table, errand, rows)))
    }

    async fn write(
        self,
        mut input: SendableRecordBatchStream,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<RecordBatch> {
        let base = self.table.latest_snapshot().await?;
        // An executor runs only as many partitions at once as it has cores.
        let at_once = context.session_config().target_partitions();
        let writer = match &self.mode {
            InsertMode::Append => TableWriter::open(&self.table, base, context).await?,
            overwrite => TableWriter::open_for_overwrite(&self.table, base, context)
                .await?
                .replacing(overwrite.fixed_partitions(&self.table)),
        };
        let mut writer = writer.one_of(self.properties.partitioning.partition_count().min(at_once));
        let rows_written = MetricBuilder::new(&self.metrics).counter("rows_written", partition);
        let copied = async {
            while let Some(batch) = input.try_next().await? {
                rows_written.add(batch.num_rows());
                writer.write(batch, None).await?;
            }
            Ok(())
        };
        if let Err(error) = copied.await {
            writer.abort().await;
            return Err(error);
        }
        let Written { base, changes, named_partitions, rows, files } = writer.finish().await?;
        MetricBuilder::new(&self.metrics).counter("files_written", partition).add(files.count());
        report(Description { base, changes, named_partitions, rows }, &files)
    }
}

impl DisplayAs for WriteExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let name = if format == DisplayFormatType::TreeRender { "" } else { "WriteExec: " };
        write!(f, "{name}table={}", self.table.name())
    }
}

impl ExecutionPlan for WriteExec {
    fn name(&self) -> &'static str {
        "WriteExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    /// One writer must number a bucket's rows. It still sorts and encodes on every core.
    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        let has_buckets = self.table.config().bucket_mode != BucketMode::Unaware;
        InputDistributionRequirements::new(vec![if has_buckets {
            Distribution::SinglePartition
        } else {
            Distribution::UnspecifiedDistribution
        }])
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    /// Keeps the query's ORDER BY, which decides the last row of a key.
    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(self.table.clone(), children[0].clone(), self.mode.clone())))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let write =
            self.clone().write(self.input.execute(partition, context.clone())?, partition, context);
        Ok(Box::pin(RecordBatchStreamAdapter::new(report_schema(), stream::once(write))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
