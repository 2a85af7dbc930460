//! Numbers the partitions that a round meets, and gives new keys a bucket (`BucketAssigner`).

use std::collections::BTreeMap;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::{Result, ScalarValue};
use indexmap::IndexMap;

use crate::format::binary_row::BinaryRow;
use crate::format::options::DynamicBucket;
use crate::format::types::DataField;
use crate::table::split::{FileGroup, Split};

/// A bucket, with its partition by number.
#[derive(Clone, Copy)]
pub struct BucketRef {
    pub partition: u32,
    pub bucket: i32,
}

pub struct Buckets {
    options: DynamicBucket,
    partitions: IndexMap<BinaryRow, BucketSizes>,
}

#[derive(Default)]
struct BucketSizes {
    /// Judged by the files' row counts, so a key counts once for each version until a compaction.
    keys: BTreeMap<i32, u64>,
    /// No bucket below this one has room.
    filling: i32,
}

impl Buckets {
    pub fn new(options: DynamicBucket) -> Self {
        Self { options, partitions: IndexMap::new() }
    }

    pub fn add_stored(&mut self, split: &Split) -> BucketRef {
        let retractions = |group: &FileGroup| group.key_file.delete_row_count.unwrap_or(0).max(0);
        let retractions: u64 = split.groups.iter().map(|group| retractions(group) as u64).sum();
        let rows: u64 = split.groups.iter().map(FileGroup::row_count).sum();
        let (partition, bucket) = (self.number(split.id.partition.clone()), split.id.bucket);
        let keys = rows.saturating_sub(retractions.saturating_mul(2));
        self.partitions[partition as usize].keys.insert(bucket, keys);
        BucketRef { partition, bucket }
    }

    pub fn number(&mut self, partition: BinaryRow) -> u32 {
        let entry = self.partitions.entry(partition);
        let number = entry.index() as u32;
        entry.or_default();
        number
    }

    /// The first bucket with room, or the smallest if there may be no more.
    pub fn assign(&mut self, partition: u32) -> BucketRef {
        let BucketSizes { keys, filling } = &mut self.partitions[partition as usize];
        while keys.get(filling).is_some_and(|&size| size >= self.options.target_rows) {
            *filling += 1;
        }
        let smallest = match self.options.max_buckets {
            Some(most) if *filling >= most => keys.range(0..most).min_by_key(|(_, size)| **size),
            _ => None,
        };
        let bucket = smallest.map_or(*filling, |(bucket, _)| *bucket);
        *keys.entry(bucket).or_default() += 1;
        BucketRef { partition, bucket }
    }

    /// The values of one partition column, for the partitions with these numbers.
    pub fn values(&self, numbers: &[u32], column: usize, field: &DataField) -> Result<ArrayRef> {
        let rows = numbers.iter().filter_map(|&number| self.partitions.get_index(number as usize));
        let values: Result<Vec<_>> = rows.map(|(row, _)| row.value(column, field)).collect();
        ScalarValue::iter_to_array(values?)
    }
}
