//! What a scan can take over from the operators above it, and what it can tell them.

use std::any::Any;
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::config::{ConfigEntry, ConfigExtension, ExtensionOptions};
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, Result, ScalarValue, Statistics, config_err};
use datafusion::physical_expr::expressions::Column as ColumnExpr;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{LexOrdering, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_expr_common::physical_expr::snapshot_generation;

use super::scan::{Scan, ScanOrder, ScanSection, rows_of};
use crate::format::types::DataField;

/// A sorted partition keeps all its buckets open. Beyond this many, a sort does better.
const MAX_SORTED_STREAMS: usize = 32;
/// The guess that DataFusion makes of an unknown filter: one row in this many passes.
const FILTER_SELECTIVITY: usize = 5;
/// A guess at the bytes of a value that has no fixed width.
const VARIABLE_WIDTH: usize = 32;

/// Among the optimizer's options, it vouches that each filter which reaches a scan is about that
/// scan's own columns. DataFusion alone may hand a scan the filter of another table.
#[derive(Clone, Debug)]
pub struct FiltersAreTraced;

impl ConfigExtension for FiltersAreTraced {
    const PREFIX: &str = "paimon_traced_filters";
}

impl ExtensionOptions for FiltersAreTraced {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(Self)
    }

    fn set(&mut self, key: &str, _: &str) -> Result<()> {
        config_err!("there is no setting {key}")
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        Vec::new()
    }
}

impl Scan {
    /// The same scan with each partition in this order, if key order provides it.
    pub(super) fn sorted(&self, order: &[PhysicalSortExpr]) -> Option<Self> {
        if !self.is_keyed || self.fetch.is_some() || self.is_ordered() {
            return None;
        }
        let keys = self.schema.key_fields();
        let mut keys = keys.iter();
        for sort in order {
            let field = self.field_at(sort.expr.downcast_ref()?)?;
            if self.schema.partition_keys.contains(&field.name) {
                continue;
            }
            // No two rows agree on the whole key, so what follows it does not matter.
            let Some(key) = keys.next() else { break };
            let has_key_order = !sort.options.descending
                && (sort.options.nulls_first || !key.data_type.nullable)
                && !key.data_type.kind.is_float();
            if key.id != field.id || !has_key_order {
                return None;
            }
        }
        let sorted =
            Self { order: ScanOrder::Sorted(LexOrdering::new(order.to_vec())?), ..self.clone() };
        let fits = |tasks: &Vec<_>| sorted.streams(tasks).len() <= MAX_SORTED_STREAMS;
        sorted.tasks().iter().all(fits).then_some(sorted)
    }

    /// The same scan with its greatest keys early, if this order begins with them.
    pub(super) fn ends_first(&self, order: &[PhysicalSortExpr]) -> Option<Self> {
        let first = order.first().filter(|sort| sort.options.descending)?;
        let field = self.field_at(first.expr.downcast_ref()?)?;
        let is_key = self.is_keyed && self.schema.key_fields().first()?.id == field.id;
        (is_key && self.fetch.is_none() && !self.is_ordered())
            .then(|| Self { order: ScanOrder::EndsFirst, ..self.clone() })
    }

    /// The same scan with the dynamic ones among `filters`, if there are any.
    pub(super) fn with_dynamic_filters<'a>(
        &self,
        filters: impl Iterator<Item = &'a Arc<dyn PhysicalExpr>>,
    ) -> Option<Self> {
        // A join fails to find the least and greatest MAP, and tries only if its filter is taken.
        let is_plain = |field: &DataField| !field.data_type.kind.is_nested();
        let reads_fields = |filter: &Arc<dyn PhysicalExpr>| {
            collect_columns(filter).iter().all(|column| self.field_at(column).is_some_and(is_plain))
        };
        let filters =
            filters.filter(|filter| snapshot_generation(filter) > 0 && reads_fields(filter));
        let mut scan = self.clone();
        scan.dynamic_filters.extend(filters.cloned());
        // Below a limit, a filter would change which rows are the first.
        (self.fetch.is_none() && scan.dynamic_filters.len() > self.dynamic_filters.len())
            .then_some(scan)
    }

    /// DataFusion answers `count(*)` from an exact number of rows, without running the scan.
    pub(super) fn statistics(&self, schema: &Schema, of_one_partition: bool) -> Statistics {
        let parts = if of_one_partition { self.partitions } else { 1 };
        let is_whole = parts == 1 && self.fetch.is_none() && self.dynamic_filters.is_empty();
        let num_rows = match self.exact_rows() {
            Some(rows) if is_whole => Precision::Exact(rows),
            rows => {
                let rows = rows.unwrap_or_else(|| self.estimated_rows());
                let most = self.fetch.unwrap_or(usize::MAX).saturating_mul(self.partitions);
                Precision::Inexact(rows.min(most).div_ceil(parts))
            }
        };
        let widths = schema.fields().iter().map(|field| field.data_type().primitive_width());
        let width = widths.map(|width| width.unwrap_or(VARIABLE_WIDTH)).sum();
        let total_byte_size = num_rows.to_inexact().map(|rows| rows.saturating_mul(width));
        // Never exact: a stored value may since have been replaced, deleted or filtered out.
        let column = |range: &Option<(ScalarValue, ScalarValue)>| match range.clone() {
            Some((min, max)) => ColumnStatistics::new_unknown()
                .with_min_value(Precision::Inexact(min))
                .with_max_value(Precision::Inexact(max)),
            None => ColumnStatistics::new_unknown(),
        };
        let column_statistics = self.ranges.iter().map(column).collect();
        Statistics { num_rows, total_byte_size, column_statistics }
    }

    /// Overlapping runs mostly repeat the keys of the largest.
    fn estimated_rows(&self) -> usize {
        let keys = |section: &ScanSection| rows_of(section.largest_run()).midpoint(section.rows());
        let rows: usize = self.sections.iter().map(keys).sum();
        if self.filters.is_empty() { rows } else { rows.div_ceil(FILTER_SELECTIVITY) }
    }

    /// The table column behind a column of the output.
    fn field_at(&self, column: &ColumnExpr) -> Option<&DataField> {
        let field = self.schema.field_by_id(self.columns.get(column.index())?.field_id()?)?;
        (field.name == column.name()).then_some(field)
    }
}
