//! Keeps a key in one partition when the primary key lacks a partition column
//! (`GlobalIndexAssigner`).
//!
//! No index is stored, and none of the whole table is built. Rows are held until they would fill a
//! buffer. Then only their keys are looked up (`lookup`), in the table and in the files written so
//! far, and each row is sent to its key's bucket (`round`). The commit checks that no other writer
//! has touched those keys since.

mod buckets;
mod lookup;
mod round;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryConsumer;

use self::round::LookupRound;
use super::route::{columns_of, rows_by_partition};
use super::spill::{HeldBatch, SpillStore};
use crate::datafile::write::memory_size;
use crate::format::binary_row::BinaryRow;
use crate::format::snapshot::Snapshot;
use crate::table::commit::{BucketChange, Overwrite};
use crate::table::split::{FileGroup, Split};
use crate::table::{AllFiles, Table};

/// A key's share of the lookup, apart from its own bytes.
const LOOKUP_BYTES_PER_ROW: usize = 96;

/// The partitions whose stored rows a write takes away.
#[derive(Clone, Debug)]
pub enum Replaced {
    Nothing,
    These(Overwrite),
    /// The partitions that its rows name, so no row can be placed before the last has come.
    Named,
}

pub struct Placer {
    pub replaced: Replaced,
    /// What the same commit does to the table before these rows.
    pub earlier: Vec<BucketChange>,
    /// Known only under [`Replaced::Named`].
    pub named: BTreeSet<BinaryRow>,
    context: Arc<TaskContext>,
    spill: SpillStore,
    held: VecDeque<HeldRows>,
    held_bytes: usize,
}

struct HeldRows {
    chunk: HeldBatch,
    lookup_bytes: usize,
    bytes: usize,
}

impl Placer {
    pub fn new(replaced: Replaced, context: &Arc<TaskContext>) -> Self {
        Self {
            replaced,
            earlier: Vec::new(),
            named: BTreeSet::new(),
            context: Arc::clone(context),
            spill: SpillStore::new(context),
            held: VecDeque::new(),
            held_bytes: 0,
        }
    }

    /// Takes prepared columns.
    pub fn hold(&mut self, table: &Table, columns: Vec<ArrayRef>) -> Result<()> {
        let schema = table.schema();
        if matches!(self.replaced, Replaced::Named) {
            self.named.extend(rows_by_partition(schema, &columns)?.into_iter().map(|(row, _)| row));
        }
        let keys = columns_of(schema, &columns, &schema.primary_key_fields());
        let lookup_bytes =
            keys.iter().map(memory_size).sum::<usize>() + columns[0].len() * LOOKUP_BYTES_PER_ROW;
        let bytes = lookup_bytes + columns.iter().map(memory_size).sum::<usize>();
        let named = columns.into_iter().enumerate().map(|(at, column)| (format!("_{at}"), column));
        let chunk = self.spill.hold(&RecordBatch::try_from_iter(named)?)?;
        self.held.push_back(HeldRows { chunk, lookup_bytes, bytes });
        self.held_bytes += bytes;
        Ok(())
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    pub fn is_due(&self, capacity: usize) -> bool {
        self.held_bytes >= capacity && !matches!(self.replaced, Replaced::Named)
    }

    /// Looks up the oldest held rows, about `capacity` bytes of them. `written` has all before
    /// them.
    pub async fn next_round(
        &mut self,
        table: &Table,
        base: Option<&Snapshot>,
        written: &[BucketChange],
        capacity: usize,
    ) -> Result<LookupRound> {
        let memory = MemoryConsumer::new("Paimon key lookup").register(self.context.memory_pool());
        let (mut chunks, mut bytes) = (Vec::new(), 0);
        while let Some(held) = self.held.pop_front() {
            // A share of the write buffer, which is taken even from a full pool.
            memory.grow(held.lookup_bytes);
            chunks.push(held.chunk);
            bytes += held.bytes;
            if bytes >= capacity {
                break;
            }
        }
        self.held_bytes -= bytes;
        let splits = self.splits(table, base, written).await?;
        LookupRound::look_up(table, splits, chunks, memory, &self.context).await
    }

    /// The table as the commit would leave it if no more rows came.
    async fn splits(
        &self,
        table: &Table,
        base: Option<&Snapshot>,
        written: &[BucketChange],
    ) -> Result<Vec<Split>> {
        let (partition_fields, mut splits) = (table.schema().partition_fields(), Vec::new());
        let base = base.filter(|_| !matches!(self.replaced, Replaced::These(Overwrite::All)));
        for split in table.splits(base, &AllFiles).await? {
            let is_replaced = match &self.replaced {
                Replaced::Nothing => false,
                Replaced::These(these) => these.covers(&split.id.partition, &partition_fields)?,
                Replaced::Named => self.named.contains(&split.id.partition),
            };
            splits.extend((!is_replaced).then(|| (split.id.clone(), split)));
        }
        let mut splits: BTreeMap<_, _> = splits.into_iter().collect();
        for (id, change) in BucketChange::by_bucket(self.earlier.iter().chain(written).cloned()) {
            let directory = table.bucket_directory(&id)?;
            let BucketChange { total_buckets, added, removed, .. } = change;
            let empty = Split { id: id.clone(), total_buckets, directory, groups: Vec::new() };
            let groups = &mut splits.entry(id).or_insert(empty).groups;
            groups.retain(|group| !removed.contains(&group.key_file));
            groups.extend(FileGroup::assemble(added, &table.schema().key_fields())?);
        }
        Ok(splits.into_values().collect())
    }
}
