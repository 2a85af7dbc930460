//! Buffers rows for any partition and bucket of a table, and turns them into uncommitted files.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int8Array, RecordBatch};
use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use futures::{FutureExt, TryStreamExt};
use itertools::Itertools;
use parking_lot::Mutex;

use super::activity::count_written;
use super::commit::split_of;
use super::cross_partition::{Placer, Replaced};
use super::files::{discard_some, memory_limit};
use super::flush::Flusher;
use super::ordered::{InputOrder, MOST_OPEN_BUCKETS, OpenRuns};
use super::prepare::prepare;
use super::route::{BucketRouter, columns_of};
use crate::datafile::write::{NewFiles, PACKED_KEY_ROWS, memory_size};
use crate::format::binary_row::BinaryRow;
use crate::format::manifest::DataFileMeta;
use crate::format::options::BucketMode;
use crate::format::snapshot::Snapshot;
use crate::merge::engine::Merger;
use crate::table::commit::{BucketChange, Guard, Overwrite};
use crate::table::split::Split;
use crate::table::{ScanFilter, Table};
use crate::task::join;

/// A row's place in its bucket's list, and its share of the sort.
const BOOKKEEPING_BYTES_PER_ROW: usize = 16;
/// Keeps row places and the offsets of a concatenated column within 32 bits.
const LARGEST_BUFFER: usize = 1 << 30;
/// A flush takes more than its buffer, and the query needs memory too.
const BUFFERS_PER_MEMORY_LIMIT: usize = 4;
/// How much of the next buffer fills while one is written: enough to keep the cores busy.
const OVERLAP_SHARE: usize = 4;
/// This part of the buffer is reserved even if the pool is full, or each batch would become a file.
const GUARANTEED_SHARE: usize = 8;
/// Rows in key order are written once there are this many for each bucket.
const ORDERED_STEP_ROWS: usize = 1 << 16;

pub struct TableWriter {
    flusher: Flusher,
    /// Comes before the buffer, where keys cross partitions.
    placer: Option<Placer>,
    router: BucketRouter,
    base: Option<Arc<Snapshot>>,
    /// For each prepared column, its pieces.
    buffer: Vec<Vec<ArrayRef>>,
    buffered_rows: u32,
    memory: MemoryReservation,
    capacity: usize,
    order: InputOrder,
    step_rows: usize,
    /// The files that take ordered rows. A flush that appends to them takes them for its duration.
    /// The lock only makes the writer `Sync`.
    open_runs: Mutex<OpenRuns>,
    open_bytes: usize,
    in_flight: Option<SpawnedTask<Result<Flushed>>>,
    flushed: Vec<BucketChange>,
    rows: u64,
}

enum Flushed {
    Files(Vec<BucketChange>),
    Extended(OpenRuns),
}

/// Files that wait for a commit. Dropping this deletes them.
pub struct Written {
    pub base: Option<Arc<Snapshot>>,
    /// At most one for each bucket, with its files in the order that they were written.
    pub changes: Vec<BucketChange>,
    /// What a dynamic overwrite replaces. Keys that cross partitions can change others too.
    pub named_partitions: Vec<BinaryRow>,
    pub rows: u64,
    pub files: NewFiles,
}

impl TableWriter {
    /// A writer whose rows come after those of `base`.
    pub async fn open(
        table: &Table,
        base: Option<Arc<Snapshot>>,
        context: Arc<TaskContext>,
    ) -> Result<Self> {
        Self::new(table, base, false, context)
    }

    /// A writer whose rows replace those of their partitions.
    pub async fn open_for_overwrite(
        table: &Table,
        base: Option<Arc<Snapshot>>,
        context: Arc<TaskContext>,
    ) -> Result<Self> {
        Self::new(table, base, true, context)
    }

    fn new(
        table: &Table,
        base: Option<Arc<Snapshot>>,
        overwrites: bool,
        context: Arc<TaskContext>,
    ) -> Result<Self> {
        let capacity = (memory_limit(&context) / BUFFERS_PER_MEMORY_LIMIT).min(LARGEST_BUFFER);
        let crosses = table.config().bucket_mode == BucketMode::CrossPartition;
        let replaced = if overwrites { Replaced::These(Overwrite::All) } else { Replaced::Nothing };
        Ok(Self {
            placer: crosses.then(|| Placer::new(replaced, &context)),
            router: BucketRouter::new(
                table.config().bucket_mode,
                base.clone().filter(|_| crosses || !overwrites),
            ),
            base,
            buffer: Vec::new(),
            buffered_rows: 0,
            memory: MemoryConsumer::new("Paimon write buffer")
                .with_can_spill(true)
                .register(context.memory_pool()),
            capacity: capacity
                .min(table.config().write_buffer_size.try_into().unwrap_or(usize::MAX)),
            order: InputOrder::new(),
            step_rows: ORDERED_STEP_ROWS,
            open_runs: Mutex::default(),
            open_bytes: 0,
            in_flight: None,
            flushed: Vec::new(),
            rows: 0,
            flusher: Flusher {
                table: table.clone(),
                merger: merger_of(table)?,
                overwrites,
                files: table.new_files(),
                context,
            },
        })
    }

    /// Numbers its rows this far above the stored ones, to stay ahead of writers that commit first.
    pub fn with_headroom(mut self, headroom: i64) -> Self {
        self.router.headroom = headroom;
        self
    }

    /// Gives these counts to partitions that have no bucket yet.
    pub(super) fn with_bucket_counts(mut self, counts: BTreeMap<BinaryRow, i32>) -> Self {
        self.router.new_counts = counts;
        self
    }

    /// Takes what a read of stored rows yields: the table's columns, and then the kind of each row.
    pub(super) async fn write_stored(&mut self, mut rows: SendableRecordBatchStream) -> Result<()> {
        while let Some(mut batch) = rows.try_next().await? {
            let kinds = batch.remove_column(batch.num_columns() - 1);
            self.write(batch, Some(kinds.as_primitive().clone())).await?;
        }
        Ok(())
    }

    /// Narrows an overwrite to some partitions: with `None`, to those that its rows name.
    pub fn replacing(mut self, partitions: Option<Overwrite>) -> Self {
        if let Some(placer) = &mut self.placer {
            placer.replaced = partitions.map_or(Replaced::Named, Replaced::These);
        }
        self
    }

    /// Tells of groups that the same commit rewrites before these rows come.
    pub(super) fn after(mut self, rewritten: Vec<BucketChange>) -> Self {
        if let Some(placer) = &mut self.placer {
            placer.earlier = rewritten;
        }
        self
    }

    /// Takes a share of the buffer, as one of several writers of a statement.
    pub fn one_of(self, writers: usize) -> Self {
        Self { capacity: self.capacity / writers.max(1), ..self }
    }

    /// Holds fewer ordered rows, for input that comes too slowly to gain by large steps.
    /// These are the fewest with which a file still gets its packed key.
    pub fn in_small_steps(self) -> Self {
        Self { step_rows: PACKED_KEY_ROWS, ..self }
    }

    /// Takes the table's columns in order, in any types that fit. `kinds` overrides
    /// `rowkind.field`.
    pub async fn write(&mut self, batch: RecordBatch, kinds: Option<Int8Array>) -> Result<()> {
        let columns = prepare(&self.flusher.table, self.flusher.merger.as_ref(), &batch, kinds)?;
        self.rows += batch.num_rows() as u64;
        count_written(batch.num_rows(), &self.flusher.context);
        if columns[0].is_empty() {
            return Ok(());
        }
        let Some(placer) = &mut self.placer else { return self.add(columns, None).await };
        placer.hold(&self.flusher.table, columns)?;
        if placer.is_due(self.capacity) {
            self.place_held_rows().await?;
        }
        Ok(())
    }

    async fn place_held_rows(&mut self) -> Result<()> {
        while self.placer.as_ref().is_some_and(|placer| placer.held_bytes() > 0) {
            // A lookup finds earlier rows only in their files.
            self.flush_buffer().await?;
            let Self { placer: Some(placer), flusher, base, flushed, capacity, .. } = self else {
                break;
            };
            let round = placer.next_round(&flusher.table, base.as_deref(), flushed, *capacity);
            let mut round = round.boxed().await?;
            while let Some((columns, buckets)) = round.next_rows()? {
                self.add(columns, Some(buckets)).await?;
            }
            self.start_flush().await?;
        }
        Ok(())
    }

    async fn add(&mut self, columns: Vec<ArrayRef>, placed: Option<Vec<i32>>) -> Result<()> {
        let rows = columns[0].len();
        self.reserve(
            columns.iter().map(memory_size).sum::<usize>() + rows * BOOKKEEPING_BYTES_PER_ROW,
        )
        .await?;
        let schema = self.flusher.table.schema();
        self.order.note(&columns_of(schema, &columns, &schema.key_fields()))?;
        self.router
            .route(&self.flusher.table, &columns, placed, self.buffered_rows, &self.flusher.context)
            .await?;
        self.buffered_rows += rows as u32;
        self.buffer.resize(columns.len(), Vec::new());
        self.buffer.iter_mut().zip(columns).for_each(|(pieces, column)| pieces.push(column));
        self.write_if_ordered().await
    }

    async fn write_if_ordered(&mut self) -> Result<()> {
        if self.order.ascends() {
            match self.router.buffered_buckets() {
                buckets if buckets > MOST_OPEN_BUCKETS => self.order = InputOrder::Broken,
                buckets if self.buffered_rows as usize >= buckets * self.step_rows => {
                    self.start_flush().await?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Goes on under a later schema of the same table.
    pub async fn evolve(&mut self, table: &Table) -> Result<()> {
        self.flush().await?;
        self.flusher.merger = merger_of(table)?;
        self.flusher.table = table.clone();
        Ok(())
    }

    /// The buckets that pass the filter, as they will be once this writer's rows are committed on
    /// top of `stored`.
    pub async fn splits(
        &mut self,
        stored: Option<&Snapshot>,
        filter: &dyn ScanFilter,
    ) -> Result<Vec<Split>> {
        self.flush().await?;
        let table = &self.flusher.table;
        let splits = table.splits(stored, filter).await?.into_iter();
        let mut splits: BTreeMap<_, _> = splits.map(|split| (split.id.clone(), split)).collect();
        for change in &self.flushed {
            let mut new = split_of(table, change, &change.added)?;
            let added = take(&mut new.groups);
            let split = splits.entry(change.id.clone()).or_insert(new);
            split.groups.retain(|group| !change.removed.contains(&group.key_file));
            split.groups.extend(added);
        }
        Ok(splits.into_values().collect())
    }

    /// Takes a file that [`Self::splits`] listed out of an append table. Tells whether it is a
    /// stored one.
    pub async fn remove(&mut self, split: &Split, file: &Arc<DataFileMeta>) -> bool {
        match self.flushed.iter_mut().find(|change| change.added.contains(file)) {
            Some(change) => {
                change.added.retain(|added| added != file);
                discard_some(&self.flusher.files, |name| file.names().any(|own| own == name)).await;
                false
            }
            None => {
                let change = BucketChange::new(split.id.clone(), split.total_buckets);
                self.flushed.push(BucketChange { removed: vec![Arc::clone(file)], ..change });
                true
            }
        }
    }

    pub async fn abort(mut self) {
        // Whether that flush failed no longer matters, only that it has ended.
        let _ = self.await_flush().await;
        self.flusher.files.discard().await;
    }

    /// On an error, no file is left.
    pub async fn finish(mut self) -> Result<Written> {
        let flushed = self.flush().await;
        let Flusher { table, files, .. } = self.flusher;
        let indexes =
            async { flushed.and(Ok(self.router))?.save_indexes(&table, &files).await }.await;
        let changes = self.flushed.into_iter().chain(files.or_discard(indexes).await?);
        let changes = BucketChange::by_bucket(changes).into_values().collect_vec();
        let named_partitions = match self.placer {
            Some(placer) => placer.named.into_iter().collect(),
            None => changes.iter().map(|change| change.id.partition.clone()).dedup().collect(),
        };
        Ok(Written { base: self.base, changes, named_partitions, rows: self.rows, files })
    }

    async fn reserve(&mut self, bytes: usize) -> Result<()> {
        if self.memory.size() + bytes > self.capacity {
            self.start_flush().await?;
        } else if self.memory.size() > self.capacity / OVERLAP_SHARE {
            self.await_flush().await?;
        }
        if self.memory.try_grow(bytes).is_err() {
            if self.memory.size() >= self.capacity / GUARANTEED_SHARE {
                self.flush_buffer().await?;
            }
            self.memory.grow(bytes);
        }
        Ok(())
    }

    pub fn buffered_bytes(&self) -> usize {
        self.placer.as_ref().map_or(0, Placer::held_bytes) + self.memory.size() + self.open_bytes
    }

    /// Moves everything buffered to uncommitted files.
    pub async fn flush(&mut self) -> Result<()> {
        self.place_held_rows().await?;
        self.flush_buffer().await
    }

    async fn flush_buffer(&mut self) -> Result<()> {
        self.start_flush().await?;
        self.await_flush().await?;
        self.order = InputOrder::new();
        self.close_runs().await
    }

    async fn start_flush(&mut self) -> Result<()> {
        self.await_flush().await?;
        if take(&mut self.buffered_rows) == 0 {
            return Ok(());
        }
        let (buckets, capacity) = (self.router.take(), self.capacity);
        let runs = if self.order.ascends() && self.open_runs.get_mut().has_room_for(&buckets) {
            Some(take(self.open_runs.get_mut()))
        } else {
            self.order = InputOrder::Broken;
            self.close_runs().await?;
            None
        };
        let (buffer, memory) =
            (self.flusher.clone().join(take(&mut self.buffer)), self.memory.take());
        self.in_flight = Some(SpawnedTask::spawn(async move {
            let (buffer, _held) = (buffer.await?, memory);
            Ok(match runs {
                Some(runs) => Flushed::Extended(runs.extend(buffer, buckets, capacity).await?),
                None => Flushed::Files(buffer.flush(buckets).await?),
            })
        }));
        Ok(())
    }

    async fn await_flush(&mut self) -> Result<()> {
        let Some(task) = self.in_flight.take() else { return Ok(()) };
        match join(task).await? {
            Flushed::Files(changes) => self.flushed.extend(changes),
            Flushed::Extended(runs) => {
                (self.open_bytes, self.open_runs) = (runs.held_bytes(), runs.into())
            }
        }
        Ok(())
    }

    async fn close_runs(&mut self) -> Result<()> {
        self.open_bytes = 0;
        self.flushed.extend(self.open_runs.get_mut().finish(&self.flusher.context).await?);
        Ok(())
    }
}

impl Written {
    /// What must still be true of the table for these rows to be added to it.
    pub fn guards(&self, table: &Table) -> Vec<Guard> {
        let newest = table.schema().is_keyed().then_some(Guard::NewestVersions);
        let partitions = self.changes.iter().map(|change| change.id.partition.clone()).dedup();
        let index = (table.config().bucket_mode == BucketMode::Dynamic)
            .then(|| Guard::IndexUnchanged(partitions.collect()));
        self.keys_unchanged(table).into_iter().chain(newest).chain(index).collect()
    }

    /// Where keys cross partitions, the rows' places depend on what the table held.
    pub(super) fn keys_unchanged(&self, table: &Table) -> Option<Guard> {
        let files = self.changes.iter().flat_map(|change| change.added.iter().cloned());
        (table.config().bucket_mode == BucketMode::CrossPartition && !self.changes.is_empty())
            .then(|| Guard::KeysUnchanged(files.collect()))
    }
}

fn merger_of(table: &Table) -> Result<Option<Merger>> {
    table.check_writable()?;
    let (schema, config) = (table.schema(), table.config());
    schema.is_keyed().then(|| Merger::of_all_fields(schema, config)).transpose()
}
