//! INSERT as a plan node: it turns the rows of its input into files, and commits them.

use std::fmt;
use std::sync::Arc;

use datafusion::common::{Result, ScalarValue};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, InputDistributionRequirements,
    PlanProperties,
};
use futures::TryStreamExt;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::commit::{CommitOptions, commit};
use super::count::{count_properties, count_stream};
use super::draft::Draft;
use super::task::{Share, WriteContext, WriteJob, WriteTask};
use super::writer::{TableWriter, Written};
use crate::exec::{Plan, describe_node};
use crate::format::options::BucketMode;
use crate::format::snapshot::Snapshot;
use crate::table::Table;
use crate::table::commit::{Guard, Overwrite, StatementReads};

/// Parts of an insert may write to one bucket, so each has sequence numbers of its own.
const NUMBERS_PER_SHARE: i64 = 1 << 32;

#[derive(Clone, Debug, PartialEq)]
pub enum InsertMode {
    Append,
    /// Replaces partitions, as `dynamic-partition-overwrite` says. A `PARTITION` clause gives
    /// values for some partition columns, by their place among those columns.
    Overwrite {
        static_partition: Vec<(usize, ScalarValue)>,
    },
    /// Replaces every row of the table.
    ReplaceAll,
}

impl InsertMode {
    /// The partitions that an overwrite replaces, unless its rows decide that.
    fn fixed_partitions(&self, table: &Table) -> Option<Overwrite> {
        let Self::Overwrite { static_partition } = self else { return Some(Overwrite::All) };
        let has_dynamic_part = static_partition.len() < table.schema().partition_keys.len();
        if has_dynamic_part && table.config().dynamic_partition_overwrite {
            None
        } else if static_partition.is_empty() {
            Some(Overwrite::All)
        } else {
            Some(Overwrite::Matching(vec![static_partition.clone()]))
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InsertTask {
    overwrites: bool,
    /// Only a writer of keys that cross partitions asks for these, and it runs in the session.
    #[serde(skip)]
    fixed_partitions: Option<Overwrite>,
}

impl InsertTask {
    pub(super) async fn run(
        self,
        to: WriteContext,
        share: Share,
        mut rows: SendableRecordBatchStream,
    ) -> Result<Draft> {
        let base = to.table.latest_snapshot().await?;
        // An executor runs only as many partitions at once as it has cores.
        let at_once = share.of.min(to.context.session_config().target_partitions());
        let writer = match self.overwrites {
            false => TableWriter::open(&to.table, base, to.context).await?,
            true => TableWriter::open_for_overwrite(&to.table, base, to.context)
                .await?
                .replacing(self.fixed_partitions),
        };
        let mut writer = writer.one_of(at_once);
        if to.table.schema().is_keyed() {
            writer = writer.with_headroom(share.index as i64 * NUMBERS_PER_SHARE);
        }
        let copied = async {
            while let Some(batch) = rows.try_next().await? {
                writer.write(batch, None).await?;
            }
            Ok(())
        };
        if let Err(error) = copied.await {
            writer.abort().await;
            return Err(error);
        }
        let Written { base, changes, named_partitions, rows, files } = writer.finish().await?;
        to.files.record(files.keep());
        let changes = changes.into_iter().map(|change| (change.id.clone(), change)).collect();
        Ok(Draft {
            changes,
            bases: vec![base],
            named_partitions,
            inserted_rows: rows,
            ..Draft::default()
        })
    }
}

/// Yields one `count` row, once the rows are committed.
#[derive(Clone, Debug)]
pub struct InsertExec {
    job: WriteJob,
    /// Set if the input reads the table itself, to the snapshot that was the latest before it did.
    read_at: Option<Option<Arc<Snapshot>>>,
    mode: InsertMode,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl InsertExec {
    /// `input` has the table's columns in order, in any types that fit.
    pub fn new(table: &Table, input: Plan, mode: InsertMode) -> Result<Self> {
        table.check_writable()?;
        let task = InsertTask {
            overwrites: mode != InsertMode::Append,
            fixed_partitions: mode.fixed_partitions(table),
        };
        let job = WriteJob::new(table, WriteTask::Insert(task), Some(input));
        Ok(Self {
            job,
            read_at: None,
            mode,
            properties: count_properties(),
            metrics: Default::default(),
        })
    }

    /// For an input that reads the table itself, at `snapshot` or later. The insert then conflicts
    /// with any change to the table since, which it would otherwise miss or overwrite.
    pub fn reading_its_table_at(self, snapshot: Option<Arc<Snapshot>>) -> Self {
        Self { read_at: Some(snapshot), ..self }
    }

    #[cfg(feature = "ballista")]
    pub fn job(&self) -> &WriteJob {
        &self.job
    }

    async fn run(self, context: Arc<TaskContext>) -> Result<u64> {
        let table = self.job.table.with_retry_budget(context.session_config().get_extension());
        let files = table.new_files();
        let (draft, ()) = futures::join!(self.job.run(&files, &context), table.prepare_to_commit());
        let draft = files.or_discard(draft).await?;
        let (rows, metric) = (draft.inserted_rows, || MetricBuilder::new(&self.metrics));
        metric().global_counter("rows_written").add(rows as usize);
        metric().global_counter("files_written").add(files.count());

        let named_partitions = draft.named_partitions.into_iter().unique().collect_vec();
        let mut options = CommitOptions::default();
        if self.mode != InsertMode::Append {
            let named = || Overwrite::Partitions(named_partitions.clone());
            options.overwrite = Some(self.mode.fixed_partitions(&table).unwrap_or_else(named));
        }
        if self.read_at.is_some() {
            options.guards.push(Guard::Statement(StatementReads::of_whole_table(table.schema())));
        }
        let earliest = draft.bases.into_iter().min_by_key(|base| base.as_ref().map(|it| it.id));
        let base = self.read_at.or(earliest).flatten();
        let changes = draft.changes.into_values().collect();
        commit(&table, Written { base, changes, named_partitions, rows, files }, options, context)
            .await?;
        Ok(rows)
    }
}

impl DisplayAs for InsertExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let mode = if self.mode == InsertMode::Append { "append" } else { "overwrite" };
        describe_node(
            self.name(),
            [("table", self.job.table.name().to_string()), ("mode", mode.into())],
            format,
            f,
        )
    }
}

impl ExecutionPlan for InsertExec {
    fn name(&self) -> &'static str {
        "InsertExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    /// One writer must number a bucket's rows. It still sorts and encodes on every core.
    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![match self.job.table.config().bucket_mode {
            BucketMode::Unaware => Distribution::UnspecifiedDistribution,
            _ => Distribution::SinglePartition,
        }])
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    /// Keeps the query's ORDER BY, which decides the last row of a key.
    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn children(&self) -> Vec<&Plan> {
        self.job.input.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let mut node = Arc::unwrap_or_clone(self);
        node.job.input = children.pop();
        Ok(Arc::new(node))
    }

    holds_no_expressions!();

    fn execute(
        &self,
        _partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        Ok(count_stream(self.clone().run(context)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
