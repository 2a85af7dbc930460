//! What EXPLAIN ANALYZE shows of a scan.

use datafusion::physical_plan::metrics::{
    Count, ExecutionPlanMetricsSet, MetricBuilder, MetricType,
};

pub struct ScanMetrics {
    pub files_opened: Count,
    pub bytes_read: Count,
    /// Rows ruled out by the bounds of their page or row group.
    pub rows_pruned: Count,
    pub runs_merged: Count,
    /// Versions that were replaced or folded into another, and retractions.
    pub rows_dropped: Count,
    pub masks_reused: Count,
}

impl ScanMetrics {
    pub fn new_set(files_pruned: usize) -> ExecutionPlanMetricsSet {
        let set = ExecutionPlanMetricsSet::new();
        summary(&set).global_counter("files_pruned").add(files_pruned);
        set
    }

    pub fn new(set: &ExecutionPlanMetricsSet, partition: usize) -> Self {
        let count = |name: &'static str| summary(set).counter(name, partition);
        Self {
            files_opened: count("files_opened"),
            bytes_read: count("bytes_read"),
            rows_pruned: count("rows_pruned"),
            runs_merged: count("runs_merged"),
            rows_dropped: count("rows_dropped"),
            masks_reused: count("masks_reused"),
        }
    }
}

fn summary(set: &ExecutionPlanMetricsSet) -> MetricBuilder<'_> {
    MetricBuilder::new(set).with_type(MetricType::Summary)
}
