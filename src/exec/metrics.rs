//! What EXPLAIN ANALYZE shows of a scan.

use datafusion::physical_plan::metrics::{
    Count, ExecutionPlanMetricsSet, MetricBuilder, MetricType,
};

/// A merge does its own reading, and reports it on the node below.
#[derive(Clone, Debug, Default)]
pub struct MetricSets {
    pub files: ExecutionPlanMetricsSet,
    pub merge: ExecutionPlanMetricsSet,
}

impl MetricSets {
    pub fn new(files_pruned: usize) -> Self {
        let sets = Self::default();
        summary(&sets.files).global_counter("files_pruned").add(files_pruned);
        sets
    }
}

pub struct Metrics {
    pub files_opened: Count,
    pub bytes_read: Count,
    /// Rows ruled out by the bounds of their page or row group.
    pub rows_pruned: Count,
    pub runs_merged: Count,
    /// Versions that were replaced or folded into another, and retractions.
    pub rows_dropped: Count,
    pub masks_reused: Count,
}

impl Metrics {
    pub fn new(sets: &MetricSets, partition: usize) -> Self {
        let count = |set, name: &'static str| summary(set).counter(name, partition);
        Self {
            files_opened: count(&sets.files, "files_opened"),
            bytes_read: count(&sets.files, "bytes_read"),
            rows_pruned: count(&sets.files, "rows_pruned"),
            runs_merged: count(&sets.merge, "runs_merged"),
            rows_dropped: count(&sets.merge, "rows_dropped"),
            masks_reused: count(&sets.merge, "masks_reused"),
        }
    }
}

fn summary(set: &ExecutionPlanMetricsSet) -> MetricBuilder<'_> {
    MetricBuilder::new(set).with_type(MetricType::Summary)
}
