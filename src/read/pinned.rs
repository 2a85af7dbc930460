//! Finds the buckets and files of a lookup: a query whose filters name the keys that it wants.

use std::cmp::Ordering;
use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::arrow::array::ArrayRef;
use datafusion::common::ScalarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::utils::{Guarantee, LiteralGuarantee};
use itertools::Itertools;
use parking_lot::Mutex;

use crate::format::binary_row::BinaryRow;
use crate::format::bucket::bucket_of;
use crate::format::manifest::ManifestFileMeta;
use crate::format::options::{BucketFunction, BucketMode};
use crate::format::schema::TableSchema;
use crate::format::types::DataField;
use crate::table::Table;

/// More keys than this reach every bucket anyway, and are no longer a lookup.
const MAX_KEYS: usize = 1024;

/// The values to which filters confine a column, by its name.
pub type Pinned = HashMap<String, Vec<ScalarValue>>;

pub fn values(conjuncts: &[Arc<dyn PhysicalExpr>]) -> Pinned {
    let guarantees = conjuncts.iter().flat_map(LiteralGuarantee::analyze);
    guarantees
        .filter(|rule| rule.guarantee == Guarantee::In && rule.literals.len() <= MAX_KEYS)
        .map(|rule| (rule.column.name, rule.literals.into_iter().collect()))
        .collect()
}

/// Not for floats: two that are equal, such as 0 and -0, can hash and sort apart.
fn values_of<'a>(pinned: &'a Pinned, field: &DataField) -> Option<&'a Vec<ScalarValue>> {
    let (values, kind) = (pinned.get(&field.name)?, field.data_type.to_arrow());
    (!kind.is_floating() && values.iter().all(|value| value.data_type() == kind)).then_some(values)
}

/// Every value of the first key column that the filters let through.
pub struct FirstKeys {
    field: DataField,
    sorted: Vec<ScalarValue>,
    files_missed: AtomicUsize,
}

impl FirstKeys {
    pub fn new(schema: &TableSchema, pinned: &Pinned) -> Option<Self> {
        let field = schema.key_fields().into_iter().next()?;
        let mut sorted = values_of(pinned, &field)?.clone();
        sorted.sort_by(|left, right| left.partial_cmp(right).unwrap_or(Ordering::Equal));
        Some(Self { field, sorted, files_missed: AtomicUsize::new(0) })
    }

    pub fn reach(&self, lowest: &BinaryRow, highest: &BinaryRow, files: usize) -> bool {
        let bounds = (lowest.value(0, &self.field), highest.value(0, &self.field));
        let (Ok(min), Ok(max)) = bounds else { return true };
        let first = self.sorted.get(self.sorted.partition_point(|key| *key < min));
        let misses = first.is_none_or(|first| *first > max);
        self.files_missed.fetch_add(if misses { files } else { 0 }, Relaxed);
        !misses
    }

    pub fn files_missed(&self) -> usize {
        self.files_missed.load(Relaxed)
    }
}

/// Every bucket key that the filters let through.
pub struct BucketKeys {
    function: BucketFunction,
    fields: Vec<DataField>,
    columns: Vec<ArrayRef>,
    /// Their buckets, for each number of buckets that a partition has.
    buckets: Mutex<HashMap<i32, Option<BTreeSet<i32>>>>,
}

impl BucketKeys {
    pub fn new(table: &Table, pinned: &Pinned) -> Option<Self> {
        let (BucketMode::Fixed { function, .. } | BucketMode::Postpone { function }) =
            table.config().bucket_mode
        else {
            return None;
        };
        let fields =
            table.config().bucket_key.iter().map(|&id| table.schema().field_by_id(id).cloned());
        let fields: Vec<_> = fields.collect::<Option<_>>()?;
        let values: Vec<_> =
            fields.iter().map(|field| values_of(pinned, field)).collect::<Option<_>>()?;
        let keys = values.into_iter().multi_cartesian_product().take(MAX_KEYS + 1).collect_vec();
        let column = |position: usize| {
            ScalarValue::iter_to_array(keys.iter().map(|key| key[position].clone())).ok()
        };
        let columns: Vec<_> = (0..fields.len()).map(column).collect::<Option<_>>()?;
        (keys.len() <= MAX_KEYS && !columns.is_empty()).then(|| Self {
            function,
            fields,
            columns,
            buckets: Mutex::default(),
        })
    }

    pub fn reach(&self, range: RangeInclusive<i32>, total_buckets: i32) -> bool {
        let hash = || {
            let rows = self.columns[0].len();
            let buckets =
                bucket_of(self.function, total_buckets, &self.columns, &self.fields, rows);
            buckets.ok().filter(|_| total_buckets > 0).map(BTreeSet::from_iter)
        };
        let mut buckets = self.buckets.lock();
        let buckets = buckets.entry(total_buckets).or_insert_with(hash);
        range.is_empty()
            || buckets.as_ref().is_none_or(|buckets| buckets.range(range).next().is_some())
    }

    /// A manifest that deletes is always read, since its files may have had another bucket count.
    pub fn reach_manifest(&self, manifest: &ManifestFileMeta) -> bool {
        match (manifest.min_bucket, manifest.max_bucket, manifest.total_buckets) {
            (Some(min), Some(max), Some(total)) if manifest.num_deleted_files == 0 => {
                self.reach(min..=max, total)
            }
            _ => true,
        }
    }
}
