//! Sends rows to the buckets of their keys (`ExistingProcessor`).
//!
//! Under `deduplicate`, a key moves to the partition of its newest row and is deleted from the
//! old one. Under every other engine its rows go to the partition that it has. So do retractions,
//! which may know nothing but the key.

use std::sync::Arc;
use std::vec;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int8Array, UInt32Array};
use datafusion::arrow::compute::{concat, take, take_arrays};
use datafusion::arrow::datatypes::Int8Type;
use datafusion::common::{Result, exec_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryReservation;
use indexmap::IndexSet;
use itertools::Itertools;

use super::buckets::{BucketRef, Buckets};
use super::lookup;
use crate::format::options::MergeEngine;
use crate::format::row_kind::RowKind;
use crate::table::Table;
use crate::table::split::Split;
use crate::write::route::{columns_of, rows_by_partition};
use crate::write::spill::HeldBatch;

/// Some held rows, and what is known of their keys.
pub struct LookupRound {
    table: Table,
    chunks: vec::IntoIter<HeldBatch>,
    key_of_row: vec::IntoIter<u32>,
    /// The homes of each key. Several are live only if Java's `cross-partition-upsert.index-ttl`
    /// forgot one.
    homes: Vec<Vec<Home>>,
    buckets: Buckets,
    _memory: MemoryReservation,
}

/// A bucket in which a key has a row, or had one earlier in the round.
struct Home {
    place: BucketRef,
    is_live: bool,
}

/// A row to store: one of the batch, under this kind.
struct RowToStore {
    row: u32,
    kind: i8,
    place: BucketRef,
}

impl LookupRound {
    pub(super) async fn look_up(
        table: &Table,
        splits: Vec<Split>,
        chunks: Vec<HeldBatch>,
        memory: MemoryReservation,
        context: &Arc<TaskContext>,
    ) -> Result<Self> {
        let mut buckets = Buckets::new(table.config().dynamic_bucket);
        let places = splits.iter().map(|split| buckets.add_stored(split)).collect_vec();
        let found = lookup::find(table, splits, &keys_of(table, &chunks)?, context).await?;
        let mut homes = (0..found.distinct_keys).map(|_| Vec::new()).collect_vec();
        for (place, keys) in places.into_iter().zip(found.keys_of_split) {
            keys.into_iter()
                .for_each(|key| homes[key as usize].push(Home { place, is_live: true }));
        }
        Ok(Self {
            table: table.clone(),
            chunks: chunks.into_iter(),
            key_of_row: found.key_of_row.into_iter(),
            homes,
            buckets,
            _memory: memory,
        })
    }

    /// The prepared columns to store for the next batch, and the bucket of each row.
    pub fn next_rows(&mut self) -> Result<Option<(Vec<ArrayRef>, Vec<i32>)>> {
        let Some(chunk) = self.chunks.next() else { return Ok(None) };
        let (_, mut columns, rows) = chunk.read()?.into_parts();
        let mut partitions = vec![0; rows];
        for (partition, rows) in rows_by_partition(self.table.schema(), &columns)? {
            let number = self.buckets.number(partition);
            rows.into_iter().for_each(|row| partitions[row as usize] = number);
        }
        let kinds = columns.remove(columns.len() - 1);
        let kinds = kinds.as_primitive::<Int8Type>().values();
        let keys = self.key_of_row.by_ref().take(rows).collect_vec();
        let mut versions = Vec::with_capacity(rows);
        for (row, key) in keys.into_iter().enumerate() {
            let store = |kind, place| versions.push(RowToStore { row: row as u32, kind, place });
            match self.table.config().merge_engine {
                MergeEngine::Deduplicate => {
                    self.move_key(key, partitions[row], kinds[row], store)?
                }
                _ => self.follow_key(key, partitions[row], kinds[row], store),
            }
        }
        let buckets = versions.iter().map(|version| version.place.bucket).collect();
        Ok(Some((self.columns_of_versions(columns, &versions)?, buckets)))
    }

    fn move_key(
        &mut self,
        key: u32,
        partition: u32,
        kind: i8,
        mut store: impl FnMut(i8, BucketRef),
    ) -> Result<()> {
        let (homes, retracts) = (&mut self.homes[key as usize], RowKind::retracts(kind));
        let own = own_home(homes, partition);
        if !(retracts && own.is_some_and(|own| homes[own].is_live)) {
            let mut left = false;
            for (_, old) in
                homes.iter_mut().enumerate().filter(|(at, h)| h.is_live && Some(*at) != own)
            {
                store(if retracts { kind } else { RowKind::Delete.code() }, old.place);
                (old.is_live, left) = (false, true);
            }
            if left && self.table.config().ignore_delete {
                return exec_err!(
                    "a row cannot move to another partition of {}, whose 'ignore-delete' would keep the old one: UPDATE its partition column",
                    self.table.name()
                );
            } else if left && retracts {
                return Ok(());
            }
        }
        let own = own.unwrap_or_else(|| new_home(homes, self.buckets.assign(partition)));
        homes[own].is_live = !retracts;
        store(kind, homes[own].place);
        Ok(())
    }

    fn follow_key(
        &mut self,
        key: u32,
        partition: u32,
        kind: i8,
        store: impl FnOnce(i8, BucketRef),
    ) {
        let (homes, config) = (&mut self.homes[key as usize], self.table.config());
        let own = own_home(homes, partition);
        let live = own.filter(|&own| homes[own].is_live);
        let live = live.or_else(|| homes.iter().position(|home| home.is_live));
        let home = live.or(own).unwrap_or_else(|| new_home(homes, self.buckets.assign(partition)));
        let home = &mut homes[home];
        if config.remove_record_on_delete && kind == RowKind::Delete.code() {
            home.is_live = false;
        } else {
            // Retractions alone can add up to a row.
            home.is_live |=
                !RowKind::retracts(kind) || config.merge_engine == MergeEngine::Aggregation;
        }
        store(kind, home.place);
    }

    /// `columns` are the table's own. Those of the partition take the values of each row's place.
    fn columns_of_versions(
        &self,
        mut columns: Vec<ArrayRef>,
        versions: &[RowToStore],
    ) -> Result<Vec<ArrayRef>> {
        if versions.len() > columns[0].len() {
            let rows = UInt32Array::from_iter_values(versions.iter().map(|version| version.row));
            columns = take_arrays(&columns, &rows, None)?;
        }
        let mut met = IndexSet::new();
        let places =
            versions.iter().map(|version| met.insert_full(version.place.partition).0 as u32);
        let places = UInt32Array::from(places.collect_vec());
        let (schema, met) = (self.table.schema(), met.into_iter().collect_vec());
        for (index, field) in schema.partition_fields().iter().enumerate() {
            if let Some(position) = schema.position_of(field.id) {
                columns[position] = take(&self.buckets.values(&met, index, field)?, &places, None)?;
            }
        }
        columns.push(Arc::new(Int8Array::from_iter_values(versions.iter().map(|v| v.kind))));
        Ok(columns)
    }
}

/// The key's home in this partition, a live one if there is any.
fn own_home(homes: &[Home], partition: u32) -> Option<usize> {
    let own = homes.iter().positions(|home| home.place.partition == partition);
    own.max_by_key(|&home| homes[home].is_live)
}

fn new_home(homes: &mut Vec<Home>, place: BucketRef) -> usize {
    homes.reserve_exact(1);
    homes.push(Home { place, is_live: false });
    homes.len() - 1
}

/// The primary key's columns, for all rows of the chunks.
fn keys_of(table: &Table, chunks: &[HeldBatch]) -> Result<Vec<ArrayRef>> {
    let fields = table.schema().primary_key_fields();
    let mut pieces = Vec::new();
    for chunk in chunks {
        pieces.push(columns_of(table.schema(), chunk.read()?.columns(), &fields));
    }
    let whole = |column: usize| {
        let pieces: Vec<&dyn Array> = pieces.iter().map(|keys| keys[column].as_ref()).collect();
        Ok(concat(&pieces)?)
    };
    (0..fields.len()).map(whole).collect()
}
