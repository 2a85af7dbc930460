//! The node that EXPLAIN shows, and what it offers DataFusion's optimizer.

use std::fmt::{self, Debug, Formatter};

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

use super::metrics::ScanMetrics;
use super::pushdown::FiltersAreTraced;
use super::reading::Reading;
use super::scan::{Scan, ScanOrder};
use super::strategy::ReadStrategy;
use super::tasks::ScanTask;
use super::{Plan, output};

/// Reads a table. It is a leaf, since a merge must settle the keys of its files before it reads
/// their values by position, which no stream of batches from a child would let it do.
#[derive(Debug)]
struct ScanExec {
    scan: Arc<Scan>,
    tasks: Vec<Vec<ScanTask>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl Scan {
    pub fn into_plan(self) -> Result<Plan> {
        let mut equivalences = EquivalenceProperties::new(self.output_schema()?);
        if let ScanOrder::Sorted(ordering) = &self.order {
            equivalences.add_ordering(ordering.clone());
        }
        let partitioning = Partitioning::UnknownPartitioning(self.partitions);
        let properties = PlanProperties::new(
            equivalences,
            partitioning,
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        let properties = Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative));
        let metrics = ScanMetrics::new_set(self.files_pruned);
        Ok(Arc::new(ScanExec { tasks: self.tasks(), scan: Arc::new(self), properties, metrics }))
    }

    /// What a node reads, if it is ours.
    pub fn of(node: &dyn ExecutionPlan) -> Option<&Arc<Self>> {
        node.downcast_ref::<ScanExec>().map(|node| &node.scan)
    }
}

impl ScanExec {
    fn merges(&self) -> bool {
        self.scan.merged_sections().next().is_some()
    }

    /// Its name where it merges nothing.
    fn reader_name(&self) -> &'static str {
        let has_column_files = self.scan.groups().any(|group| group.files.has_column_files());
        if has_column_files { "ColumnUnionExec" } else { "PaimonScanExec" }
    }

    fn details(&self) -> Vec<(&'static str, String)> {
        let scan = &self.scan;
        let list = |items: &[Arc<dyn PhysicalExpr>]| {
            (!items.is_empty()).then(|| items.iter().join(" AND "))
        };
        let files: usize = scan.groups().map(|group| group.members.len()).sum();
        let columns = self.schema().fields().iter().map(|field| field.name()).join(", ");
        let mut details = vec![
            ("table", scan.table.name().to_string()),
            ("files", files.to_string()),
            ("pruned", scan.files_pruned.to_string()),
            ("projection", format!("[{columns}]")),
        ];
        if self.merges() {
            let runs: usize = scan.merged_sections().map(|section| section.runs.len()).sum();
            let strategies = scan.merged_sections().map(|section| ReadStrategy::of(scan, section));
            details.extend([
                ("engine", format!("{:?}", scan.config.merge_engine)),
                ("sections", scan.merged_sections().count().to_string()),
                ("runs", runs.to_string()),
                ("strategy", format!("[{}]", strategies.sorted().dedup().join(", "))),
                ("reads_as", self.reader_name().to_owned()),
            ]);
        }
        let masked = scan.groups().filter(|group| group.newer.is_some()).count();
        let optional = [
            ("stored_masks", (masked > 0).then(|| masked.to_string())),
            ("filter", list(&scan.filters)),
            ("dynamic_filter", list(&scan.dynamic_filters)),
            ("ordering", self.properties.output_ordering().map(|order| format!("[{order}]"))),
            ("limit", scan.fetch.map(|fetch| fetch.to_string())),
        ];
        details.extend(optional.into_iter().filter_map(|(name, value)| Some((name, value?))));
        details
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut Formatter) -> fmt::Result {
        describe_node(self.name(), self.details(), format, f)
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        if self.merges() { "MergeOnReadExec" } else { self.reader_name() }
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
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
        let consumer = MemoryConsumer::new(format!("{}[{partition}]", self.name()));
        let metrics = ScanMetrics::new(&self.metrics, partition);
        let reading =
            Reading::new(Arc::clone(&self.scan), &context, consumer, metrics, streams.len())?;
        let baseline = BaselineMetrics::new(&self.metrics, partition);
        output::stream(&Arc::new(reading), streams, &self.schema(), baseline)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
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

    fn with_fetch(&self, fetch: Option<usize>) -> Option<Plan> {
        Scan { fetch, ..Scan::clone(&self.scan) }.into_plan().ok()
    }

    fn try_pushdown_sort(
        &self,
        order: &[PhysicalSortExpr],
    ) -> Result<SortOrderPushdownResult<Plan>> {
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
    ) -> Result<FilterPushdownPropagation<Plan>> {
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
