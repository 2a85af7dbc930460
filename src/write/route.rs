//! Finds the partition and bucket of each buffered row, and numbers each bucket's flushes.
//! Rows stay in their batches: a bucket only lists their places.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::{HashMap, Result, exec_err};
use datafusion::execution::TaskContext;
use indexmap::IndexMap;
use itertools::Itertools;

use super::dynamic_buckets::HashIndex;
use crate::datafile::write::NewFiles;
use crate::format::binary_row::{BinaryRow, hash_rows};
use crate::format::bucket::bucket_of;
use crate::format::manifest::BucketId;
use crate::format::options::BucketMode;
use crate::format::schema::TableSchema;
use crate::format::snapshot::Snapshot;
use crate::format::types::DataField;
use crate::merge::sort::key_converter;
use crate::table::Table;
use crate::table::commit::BucketChange;

pub struct BucketRouter {
    mode: BucketMode,
    /// What the new rows add to: nothing, under an overwrite.
    stored: Option<Arc<Snapshot>>,
    /// Left free above the stored sequence numbers, for writers that commit in the meantime.
    pub headroom: i64,
    partitions: IndexMap<BinaryRow, RoutedPartition>,
    /// The count for a partition that has no bucket yet, where that is not the option's.
    pub new_counts: BTreeMap<BinaryRow, i32>,
}

#[derive(Default)]
struct RoutedPartition {
    buffered: HashMap<i32, Vec<u32>>,
    next_number: HashMap<i32, i64>,
    index: Option<HashIndex>,
    /// -1 unless a bucket follows from its key alone.
    total_buckets: i32,
}

/// A bucket's share of the buffer, with one sequence number for each row.
pub struct BucketRows {
    pub id: BucketId,
    pub total_buckets: i32,
    pub rows: Vec<u32>,
    pub first_number: i64,
}

impl BucketRows {
    pub fn numbers(&self) -> Range<i64> {
        self.first_number..self.first_number + self.rows.len() as i64
    }
}

impl BucketRouter {
    pub fn new(mode: BucketMode, stored: Option<Arc<Snapshot>>) -> Self {
        Self { mode, stored, headroom: 0, partitions: IndexMap::new(), new_counts: BTreeMap::new() }
    }

    /// Routes the table's `columns`, whose first row has the place `offset` in the buffer.
    /// Where keys cross partitions, `placed` has the bucket of each row.
    pub async fn route(
        &mut self,
        table: &Table,
        columns: &[ArrayRef],
        placed: Option<Vec<i32>>,
        offset: u32,
        context: &TaskContext,
    ) -> Result<()> {
        let (schema, count) = (table.schema(), columns[0].len());
        let partitions = rows_by_partition(schema, columns)?;
        let unseen = partitions
            .iter()
            .map(|(partition, _)| partition)
            .filter(|p| !self.partitions.contains_key(*p));
        self.load(table, unseen.cloned().collect(), context).await?;
        let key: Vec<_> = table
            .config()
            .bucket_key
            .iter()
            .filter_map(|&id| schema.field_by_id(id).cloned())
            .collect();
        let key_columns = columns_of(schema, columns, &key);
        let placed = match self.mode {
            BucketMode::Dynamic => Some(hash_rows(&key_columns, &key, count)?),
            _ => placed,
        };
        let mut by_count = BTreeMap::new();
        for (partition, rows) in partitions {
            let RoutedPartition { buffered, index, total_buckets, .. } =
                &mut self.partitions[&partition];
            // `None` if there is only one bucket.
            let buckets_or_hashes = match (self.mode, by_count.entry(*total_buckets)) {
                (_, Entry::Occupied(known)) => Some(&*known.into_mut()),
                (
                    BucketMode::Fixed { function, .. } | BucketMode::Postpone { function },
                    Entry::Vacant(new),
                ) if *total_buckets > 1 => Some(&*new.insert(bucket_of(
                    function,
                    *total_buckets,
                    &key_columns,
                    &key,
                    count,
                )?)),
                _ => placed.as_ref(),
            };
            if let Some(index) = index.as_mut() {
                index.make_room(table, rows.len())?;
            }
            let Some(buckets_or_hashes) = buckets_or_hashes else {
                buffered.entry(0).or_default().extend(rows.iter().map(|row| offset + row));
                continue;
            };
            for row in rows {
                let value = buckets_or_hashes[row as usize];
                let bucket = index.as_mut().map_or(value, |index| index.assign(value));
                buffered.entry(bucket).or_default().push(offset + row);
            }
        }
        Ok(())
    }

    pub fn buffered_buckets(&self) -> usize {
        self.partitions.values().map(|partition| partition.buffered.len()).sum()
    }

    /// Empties the buffer's lists.
    pub fn take(&mut self) -> Vec<BucketRows> {
        let (headroom, mut taken) = (self.headroom, Vec::new());
        for (partition, state) in &mut self.partitions {
            for (bucket, rows) in state.buffered.drain().sorted_by_key(|(bucket, _)| *bucket) {
                let next = state.next_number.entry(bucket).or_default();
                let first_number = *next + headroom;
                *next += rows.len() as i64;
                taken.push(BucketRows {
                    id: BucketId { partition: partition.clone(), bucket },
                    total_buckets: state.total_buckets,
                    rows,
                    first_number,
                });
            }
        }
        taken
    }

    /// Writes the hash indexes that grew.
    pub async fn save_indexes(self, table: &Table, files: &NewFiles) -> Result<Vec<BucketChange>> {
        let mut changes = Vec::new();
        for (partition, state) in self.partitions {
            if let Some(index) = state.index {
                changes.extend(index.save(table, &partition, files).await?);
            }
        }
        Ok(changes)
    }

    fn count_for_new(&self, table: &Table, partition: &BinaryRow) -> i32 {
        match self.mode {
            BucketMode::Fixed { count, .. } => {
                self.new_counts.get(partition).copied().unwrap_or(count)
            }
            BucketMode::Postpone { .. } => self
                .new_counts
                .get(partition)
                .copied()
                .or(table.config().postpone.default_count)
                .unwrap_or(1),
            _ => -1,
        }
    }

    async fn load(
        &mut self,
        table: &Table,
        partitions: BTreeSet<BinaryRow>,
        context: &TaskContext,
    ) -> Result<()> {
        for partition in &partitions {
            let total_buckets = self.count_for_new(table, partition);
            self.partitions
                .insert(partition.clone(), RoutedPartition { total_buckets, ..Default::default() });
        }
        if partitions.is_empty() || self.mode == BucketMode::Unaware {
            return Ok(());
        }
        for split in table.splits(self.stored.as_deref(), &partitions).await? {
            let state = &mut self.partitions[&split.id.partition];
            if table.config().counts_buckets_by_partition() {
                state.total_buckets = split.total_buckets;
            } else if self.mode != BucketMode::Dynamic && split.total_buckets != state.total_buckets
            {
                return exec_err!(
                    "{} was written with {} buckets, but 'bucket' is now {}: move its rows with sys.rescale or INSERT OVERWRITE first",
                    split.directory,
                    split.total_buckets,
                    state.total_buckets
                );
            }
            let newest = split.groups.iter().map(|group| group.key_file.max_sequence_number).max();
            state.next_number.insert(split.id.bucket, newest.map_or(0, |number| number + 1));
        }
        if self.mode == BucketMode::Dynamic {
            let entries = table.index_entries(self.stored.as_deref()).await?;
            for partition in &partitions {
                self.partitions[partition].index =
                    Some(HashIndex::load(table, partition, &entries, context).await?);
            }
        }
        Ok(())
    }
}

pub fn columns_of(
    schema: &TableSchema,
    columns: &[ArrayRef],
    fields: &[DataField],
) -> Vec<ArrayRef> {
    fields
        .iter()
        .filter_map(|field| schema.position_of(field.id))
        .map(|position| columns[position].clone())
        .collect()
}

pub fn rows_by_partition(
    schema: &TableSchema,
    columns: &[ArrayRef],
) -> Result<Vec<(BinaryRow, Vec<u32>)>> {
    let fields = schema.partition_fields();
    if fields.is_empty() {
        return Ok(vec![(BinaryRow::empty(), (0..columns[0].len() as u32).collect())]);
    }
    let values = columns_of(schema, columns, &fields);
    let encoded = key_converter(&values)?.convert_columns(&values)?;
    let mut groups: HashMap<&[u8], Vec<u32>> = HashMap::default();
    for (row, key) in encoded.iter().enumerate() {
        groups.entry(key.data()).or_default().push(row as u32);
    }
    groups
        .into_values()
        .sorted_by_key(|rows| rows[0])
        .map(|rows| Ok((BinaryRow::from_columns(&values, &fields, rows[0] as usize)?, rows)))
        .collect()
}
