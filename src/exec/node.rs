//! The nodes that EXPLAIN shows, and what they offer DataFusion's optimizer.

use std::fmt::{self, Debug, Formatter};
use std::marker::PhantomData;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, internal_datafusion_err};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterPushdownPhase, FilterPushdownPropagation,
};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
    SortOrderPushdownResult, StatisticsArgs, apply_expression_roots,
};
use itertools::Itertools;

use super::metrics::{MetricSets, Metrics};
use super::output;
use super::pushdown::FiltersAreTraced;
use super::reading::Reading;
use super::scan::{Order, Scan};
use super::tasks::Task;

/// Reads whole files.
pub type PaimonScanExec = ScanNode<WholeFiles>;
/// Reads groups whose columns lie in several files, and opens only those that it needs.
pub type ColumnUnionExec = ScanNode<ColumnFiles>;
/// Merges the sorted runs of each bucket into at most one row a key.
///
/// Its input is the node that yields the stored rows. The merge reads that node's files itself,
/// by position, so that it can settle the keys before it touches a value.
pub type MergeOnReadExec = ScanNode<Merge>;

pub trait Role: Debug + Send + Sync + 'static {
    const NAME: &str;
}

#[derive(Debug)]
pub struct WholeFiles;
#[derive(Debug)]
pub struct ColumnFiles;
#[derive(Debug)]
pub struct Merge;

impl Role for WholeFiles {
    const NAME: &str = "PaimonScanExec";
}

impl Role for ColumnFiles {
    const NAME: &str = "ColumnUnionExec";
}

impl Role for Merge {
    const NAME: &str = "MergeOnReadExec";
}

#[derive(Debug)]
pub struct ScanNode<R> {
    scan: Arc<Scan>,
    tasks: Arc<[Vec<Task>]>,
    /// Only a merge has one.
    input: Option<Arc<dyn ExecutionPlan>>,
    properties: Arc<PlanProperties>,
    metrics: MetricSets,
    role: PhantomData<R>,
}

impl Scan {
    pub fn into_plan(self) -> Result<Arc<dyn ExecutionPlan>> {
        let metrics = MetricSets::new(self.files_pruned);
        if self.merged_sections().next().is_none() {
            return self.into_leaf(metrics);
        }
        let input = self.stored_rows().into_leaf(metrics.clone())?;
        MergeOnReadExec::plan(self, Some(input), metrics)
    }

    /// What a node reads, if it is one of ours.
    pub fn of(node: &dyn ExecutionPlan) -> Option<&Arc<Self>> {
        let merge = node.downcast_ref::<MergeOnReadExec>().map(|node| &node.scan);
        let union = || node.downcast_ref::<ColumnUnionExec>().map(|node| &node.scan);
        merge.or_else(union).or_else(|| Some(&node.downcast_ref::<PaimonScanExec>()?.scan))
    }

    fn into_leaf(self, metrics: MetricSets) -> Result<Arc<dyn ExecutionPlan>> {
        let is_split = self.groups().any(|group| group.files.is_split());
        match is_split {
            true => ColumnUnionExec::plan(self, None, metrics),
            false => PaimonScanExec::plan(self, None, metrics),
        }
    }
}

impl<R: Role> ScanNode<R> {
    fn plan(
        scan: Scan,
        input: Option<Arc<dyn ExecutionPlan>>,
        metrics: MetricSets,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut equivalences = EquivalenceProperties::new(scan.output_schema()?);
        if let Order::Sorted(ordering) = &scan.order {
            equivalences.add_ordering(ordering.clone());
        }
        let partitioning = Partitioning::UnknownPartitioning(scan.partitions);
        let properties = PlanProperties::new(
            equivalences,
            partitioning,
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        let properties = Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative));
        let (tasks, scan) = (scan.tasks().into(), Arc::new(scan));
        Ok(Arc::new(Self { scan, tasks, input, properties, metrics, role: PhantomData }))
    }

    fn own_metrics(&self) -> &ExecutionPlanMetricsSet {
        if self.input.is_some() { &self.metrics.merge } else { &self.metrics.files }
    }

    fn details(&self) -> Vec<(&'static str, String)> {
        let scan = &self.scan;
        let list = |items: &[Arc<dyn PhysicalExpr>]| {
            (!items.is_empty()).then(|| items.iter().join(" AND "))
        };
        let mut details = if self.input.is_some() {
            let runs: usize = scan.merged_sections().map(|section| section.runs.len()).sum();
            let sections = scan.merged_sections().count();
            vec![
                ("engine", format!("{:?}", scan.config.merge_engine)),
                ("sections", sections.to_string()),
                ("runs", runs.to_string()),
            ]
        } else {
            let files: usize = scan.groups().map(|group| group.members.len()).sum();
            let columns = self.schema().fields().iter().map(|field| field.name()).join(", ");
            vec![
                ("table", scan.table.name().to_string()),
                ("files", files.to_string()),
                ("pruned", scan.files_pruned.to_string()),
                ("projection", format!("[{columns}]")),
            ]
        };
        let optional = [
            ("filter", list(&scan.filters)),
            ("dynamic_filter", list(&scan.dynamic_filters)),
            ("ordering", self.properties.output_ordering().map(|order| format!("[{order}]"))),
            ("limit", scan.fetch.map(|fetch| fetch.to_string())),
        ];
        details.extend(optional.into_iter().filter_map(|(name, value)| Some((name, value?))));
        details
    }
}

impl<R: Role> DisplayAs for ScanNode<R> {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut Formatter) -> fmt::Result {
        let mut details = self.details().into_iter().map(|(name, value)| format!("{name}={value}"));
        match format {
            DisplayFormatType::TreeRender => writeln!(f, "{}", details.join("\n")),
            _ => write!(f, "{}: {}", R::NAME, details.join(", ")),
        }
    }
}

impl<R: Role> ExecutionPlan for ScanNode<R> {
    fn name(&self) -> &str {
        R::NAME
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.input.iter().collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        self.input.iter().map(|_| false).collect()
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Self::plan(Scan::clone(&self.scan), children.pop(), self.metrics.clone())
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(self.scan.filters.iter().chain(&self.scan.dynamic_filters), f)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let tasks = self.tasks.get(partition);
        let tasks = tasks.ok_or_else(|| internal_datafusion_err!("no partition {partition}"))?;
        let streams = self.scan.streams(tasks);
        let consumer = MemoryConsumer::new(format!("{}[{partition}]", R::NAME));
        let metrics = Metrics::new(&self.metrics, partition);
        let reading =
            Reading::new(Arc::clone(&self.scan), &context, consumer, metrics, streams.len())?;
        let baseline = BaselineMetrics::new(self.own_metrics(), partition);
        output::stream(&Arc::new(reading), streams, &self.schema(), baseline)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.own_metrics().clone_inner())
    }

    fn statistics_from_inputs(
        &self,
        _inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(Arc::new(self.scan.statistics(&self.schema(), args.partition().is_some())))
    }

    fn fetch(&self) -> Option<usize> {
        self.scan.fetch
    }

    fn with_fetch(&self, fetch: Option<usize>) -> Option<Arc<dyn ExecutionPlan>> {
        Scan { fetch, ..Scan::clone(&self.scan) }.into_plan().ok()
    }

    fn try_pushdown_sort(
        &self,
        order: &[PhysicalSortExpr],
    ) -> Result<SortOrderPushdownResult<Arc<dyn ExecutionPlan>>> {
        Ok(match (self.scan.sorted(order), self.scan.ends_first(order)) {
            (Some(scan), _) => SortOrderPushdownResult::Exact { inner: scan.into_plan()? },
            (None, Some(scan)) => SortOrderPushdownResult::Inexact { inner: scan.into_plan()? },
            (None, None) => SortOrderPushdownResult::Unsupported,
        })
    }

    fn handle_child_pushdown_result(
        &self,
        _phase: FilterPushdownPhase,
        result: ChildPushdownResult,
        config: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn ExecutionPlan>>> {
        let are_ours = config.extensions.get::<FiltersAreTraced>().is_some();
        let filters = result.parent_filters.iter().filter(|_| are_ours).map(|it| &it.filter);
        let scan = self.scan.with_dynamic_filters(filters);
        // They only prune, so whoever made them still has to apply them.
        let mut propagation = FilterPushdownPropagation::all_unsupported(result);
        propagation.updated_node = scan.map(Scan::into_plan).transpose()?;
        Ok(propagation)
    }
}

/// Writes a node's line of EXPLAIN, or the contents of its box in a tree.
pub fn describe_node(
    name: &str,
    details: impl IntoIterator<Item = (&'static str, String)>,
    format: DisplayFormatType,
    f: &mut Formatter,
) -> fmt::Result {
    let mut details = details.into_iter().map(|(name, value)| format!("{name}={value}"));
    match format {
        DisplayFormatType::TreeRender => f.write_str(&details.join("\n")),
        _ => write!(f, "{name}: {}", details.join(", ")),
    }
}
