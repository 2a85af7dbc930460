//! Rules out manifests, partitions, buckets and files before any data is read.

use std::sync::Arc;

use datafusion::arrow::array::UInt64Array;
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::physical_expr::execution_props::ExecutionProps;
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use itertools::Itertools;

use super::groups;
use super::pinned::{self, BucketKeys, FirstKeys, Pinned};
use crate::datafile::read::{Bounds, Predicate};
use crate::exec::{ScanGroup, cannot_fail, reads_only};
use crate::format::binary_row::BinaryRow;
use crate::format::manifest::{BucketId, ManifestFileMeta};
use crate::format::schema::TableSchema;
use crate::format::stats::ColumnStats;
use crate::format::types::DataField;
use crate::table::split::Split;
use crate::table::{ScanFilter, Table};

pub struct Filters {
    schema: Arc<TableSchema>,
    /// The conjuncts on partition columns alone, which hold for all rows of a partition or none.
    on_partitions: Option<Predicate>,
    /// The other conjuncts.
    pub on_rows: Vec<Arc<dyn PhysicalExpr>>,
    pinned: Pinned,
    bucket_keys: Option<BucketKeys>,
    first_keys: Option<FirstKeys>,
}

impl Filters {
    pub fn new(table: &Table, filters: &[Expr], session: &dyn Session) -> Result<Self> {
        Self::planned(table, filters, |expr, schema| session.create_physical_expr(expr, schema))
    }

    pub fn without_session(table: &Table, filters: &[Expr]) -> Result<Self> {
        Self::planned(table, filters, |expr, schema| {
            create_physical_expr(&expr, schema, &ExecutionProps::new(), &Default::default())
        })
    }

    fn planned(
        table: &Table,
        filters: &[Expr],
        plan: impl Fn(Expr, &DFSchema) -> Result<Arc<dyn PhysicalExpr>>,
    ) -> Result<Self> {
        if filters.is_empty() {
            return Self::of(table, Vec::new());
        }
        let schema = DFSchema::try_from(table.schema().arrow_schema())?;
        let conjuncts = filters.iter().flat_map(split_conjunction).cloned().map(unnormalize_col);
        Self::of(table, conjuncts.map(|expr| plan(expr, &schema)).try_collect()?)
    }

    fn of(table: &Table, conjuncts: Vec<Arc<dyn PhysicalExpr>>) -> Result<Self> {
        let schema = Arc::clone(table.schema());
        let pinned = pinned::values(&conjuncts);
        let (on_partitions, on_rows): (Vec<_>, _) =
            conjuncts.into_iter().partition(|filter| reads_only(filter, &schema.partition_keys));
        Ok(Self {
            on_partitions: Predicate::all(on_partitions, &schema.fields)?,
            bucket_keys: BucketKeys::new(table, &pinned),
            first_keys: None,
            schema,
            on_rows,
            pinned,
        })
    }

    /// Also skips files by key while manifests are read, so that splits may lack some of theirs.
    pub fn skipping_files(self) -> Self {
        let first_keys = FirstKeys::new(&self.schema, &self.pinned).filter(|_| self.cannot_fail());
        Self { first_keys, ..self }
    }

    pub fn files_skipped(&self) -> usize {
        self.first_keys.as_ref().map_or(0, FirstKeys::files_missed)
    }

    /// Whether the filters pick a few values of the first key column.
    pub fn is_lookup(&self) -> bool {
        self.schema.key_fields().first().is_some_and(|key| self.pinned.contains_key(&key.name))
    }

    /// Whether the filters may be run on versions that the table no longer shows.
    pub fn cannot_fail(&self) -> bool {
        self.on_rows.iter().all(cannot_fail)
    }

    pub fn keep_splits(&self, splits: &[Split]) -> Result<Vec<bool>> {
        let partitions = splits.iter().map(|split| split.id.partition.clone()).collect_vec();
        let keep = splits.iter().zip(self.keep_partitions(&partitions)?);
        Ok(keep
            .map(|(split, keep)| keep && self.keep_bucket(&split.id, split.total_buckets))
            .collect())
    }

    /// For each group, whether a stored row may pass the filters, or only those on keys.
    pub fn may_pass(&self, groups: &[&ScanGroup], keys_only: bool) -> Result<Vec<bool>> {
        let applies = |filter: &&_| !keys_only || reads_only(filter, &self.schema.primary_keys);
        let predicate =
            Predicate::all(self.on_rows.iter().filter(applies).cloned(), &self.schema.fields)?;
        Ok(match predicate.filter(|predicate| !groups.is_empty() && predicate.prunes()) {
            Some(predicate) => {
                let bounds = predicate.fields.iter().map(|field| groups::bounds(groups, field));
                predicate.may_pass(groups.len(), bounds.collect())
            }
            None => vec![true; groups.len()],
        })
    }

    fn partition_position(&self, field: &DataField) -> usize {
        self.schema.partition_keys.iter().take_while(|name| **name != field.name).count()
    }

    fn manifest_bounds(&self, manifests: &[ManifestFileMeta], field: &DataField) -> Option<Bounds> {
        let position = self.partition_position(field);
        let stats =
            manifests.iter().map(|manifest| manifest.partition_stats.column(position, field));
        let stats: Vec<ColumnStats> = stats.try_collect().ok()?;
        let kind = field.data_type.to_arrow();
        let bound = |pick: fn(&ColumnStats) -> &ScalarValue| {
            let values: Vec<_> = stats.iter().map(|s| pick(s).cast_to(&kind)).try_collect().ok()?;
            ScalarValue::iter_to_array(values).ok()
        };
        // Only the absence of NULL is known, since a manifest's entries are not its partitions.
        let nulls: UInt64Array =
            stats.iter().map(|s| (s.null_count == Some(0)).then_some(0)).collect();
        Some(Bounds { min: bound(|s| &s.min)?, max: bound(|s| &s.max)?, nulls })
    }
}

impl ScanFilter for Filters {
    fn keep_manifests(&self, manifests: &[ManifestFileMeta]) -> Result<Vec<bool>> {
        let reached = manifests.iter().map(|manifest| {
            self.bucket_keys.as_ref().is_none_or(|keys| keys.reach_manifest(manifest))
        });
        let Some(predicate) = self.on_partitions.as_ref().filter(|_| !manifests.is_empty()) else {
            return Ok(reached.collect());
        };
        let bounds = predicate.fields.iter().map(|field| self.manifest_bounds(manifests, field));
        let may_pass = predicate.may_pass(manifests.len(), bounds.collect());
        Ok(reached.zip(may_pass).map(|(reached, may_pass)| reached && may_pass).collect())
    }

    fn keep_partitions(&self, partitions: &[BinaryRow]) -> Result<Vec<bool>> {
        let Some(predicate) = self.on_partitions.as_ref().filter(|_| !partitions.is_empty()) else {
            return Ok(vec![true; partitions.len()]);
        };
        let column = |field: &DataField| {
            let position = self.partition_position(field);
            let values: Vec<_> =
                partitions.iter().map(|row| row.value(position, field)).try_collect()?;
            ScalarValue::iter_to_array(values)
        };
        let columns = predicate.fields.iter().map(column).try_collect()?;
        Ok(predicate.evaluate(columns, partitions.len())?.iter().collect())
    }

    fn keep_bucket(&self, id: &BucketId, total_buckets: i32) -> bool {
        self.bucket_keys
            .as_ref()
            .is_none_or(|keys| keys.reach(id.bucket..=id.bucket, total_buckets))
    }

    fn keep_keys(&self, lowest: &BinaryRow, highest: &BinaryRow, files: usize) -> bool {
        self.first_keys.as_ref().is_none_or(|keys| keys.reach(lowest, highest, files))
    }
}
