//! Takes the rows of a statement's SELECT, and sends each change to where its strategy stores it.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, BooleanArray, Int8Array, RecordBatch, UInt32Array,
};
use datafusion::arrow::compute::take_record_batch;
use datafusion::arrow::datatypes::UInt32Type;
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;

use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::moves::Moved;
use super::select::{ClauseRows, Select, batch_of};
use super::strategy::{Obstacle, RowChange, UpdateStrategy};
use super::tombstones::Tombstones;
use super::touched::Touched;
use super::unit::{ChangeUnit, sections_of, single_groups};
use super::work::Work;
use super::{Action, StatementShape, patch, rewrite};
use crate::format::row_kind::RowKind;
use crate::format::snapshot::Snapshot;
use crate::table::commit::BucketChange;
use crate::table::split::Split;
use crate::write::TableWriter;
use crate::write::draft::Draft;
use crate::write::spill::{HeldBatch, SpillStore};
use crate::write::task::WriteContext;

/// Stores the rows of a statement's SELECT.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChangeTask {
    pub(super) shape: StatementShape,
    pub(super) strategy: UpdateStrategy,
    pub(super) snapshot: Option<Arc<Snapshot>>,
    /// What the SELECT's scan of the target covers.
    pub scanned: Vec<Split>,
}

impl ChangeTask {
    /// Writes the statement's files, unless it meets a row that needs another strategy.
    pub(in crate::write) async fn run(
        self,
        to: WriteContext,
        selected: SendableRecordBatchStream,
    ) -> Result<Draft> {
        let work = Work::new(self.shape, to);
        let mut router = ChangeRouter::new(&work, self.snapshot, self.strategy, &self.scanned)?;
        let outcome = match router.route_all(selected).await {
            Ok(None) => router.finish(&self.scanned).await,
            Ok(Some(obstacle)) => work.modification.strategy_around(obstacle).map(Draft::needing),
            Err(error) => Err(error),
        };
        if let Some(writer) = router.writer.open {
            writer.abort().await;
        }
        outcome
    }
}

/// What a cluster needs to know to share the rows of a [`ChangeTask`] out.
#[cfg(feature = "ballista")]
pub struct RowFlow {
    /// Whether an update may move a row of a keyed table to another partition.
    pub crosses_partitions: bool,
    /// Whether an update may move a row to any other bucket.
    pub crosses_buckets: bool,
    /// Whether rows go through the table's writer, rather than only change where they lie.
    pub writes_rows: bool,
    /// Each clause that inserts, and where the table's columns begin in its rows.
    pub inserts: Vec<(u32, usize)>,
}

#[cfg(feature = "ballista")]
impl ChangeTask {
    pub fn row_flow(&self, table: &crate::table::Table) -> RowFlow {
        let modification = super::Modification { table: table.clone(), shape: self.shape.clone() };
        RowFlow {
            crosses_partitions: modification.moving_column().is_some(),
            crosses_buckets: self.strategy == UpdateStrategy::CopyOnWrite,
            writes_rows: modification.has(Action::Insert)
                || match self.strategy {
                    UpdateStrategy::Upsert | UpdateStrategy::CopyOnWrite => true,
                    UpdateStrategy::Patch => modification.has(Action::Delete),
                    UpdateStrategy::Rewrite => false,
                },
            inserts: Select::new(&modification, self.strategy).inserts(),
        }
    }
}

struct ChangeRouter<'a> {
    work: &'a Work,
    strategy: UpdateStrategy,
    /// The key columns, if changes find their rows by key rather than by position.
    key: Option<Vec<usize>>,
    touched: Touched,
    spill: Arc<SpillStore>,
    units: Vec<ChangeUnit>,
    unit_of_group: Vec<usize>,
    inserts: Vec<HeldBatch>,
    tombstones: Option<Tombstones>,
    /// Updated rows on their way to another partition.
    moved: Vec<HeldBatch>,
    writer: LazyWriter<'a>,
}

impl<'a> ChangeRouter<'a> {
    fn new(
        work: &'a Work,
        base: Option<Arc<Snapshot>>,
        strategy: UpdateStrategy,
        scanned: &[Split],
    ) -> Result<ChangeRouter<'a>> {
        let picks = work.table().config().merge_engine.picks_one_version();
        let by_key =
            strategy == UpdateStrategy::Rewrite || (strategy == UpdateStrategy::Patch && !picks);
        let groups = scanned.iter().map(|split| split.groups.len()).sum();
        let (splits, unit_of_group) = match by_key {
            true => sections_of(scanned),
            false => (scanned.iter().flat_map(single_groups).collect(), (0..groups).collect()),
        };
        Ok(ChangeRouter {
            work,
            strategy,
            key: by_key.then(|| work.modification.key_columns()),
            touched: Touched::new(groups),
            spill: Arc::new(SpillStore::new(&work.context)),
            units: splits.into_iter().map(ChangeUnit::of).collect(),
            unit_of_group,
            inserts: vec![],
            tombstones: Tombstones::new(work)?,
            moved: vec![],
            writer: LazyWriter { work, base, rewritten: vec![], open: None },
        })
    }

    async fn route_all(
        &mut self,
        mut batches: SendableRecordBatchStream,
    ) -> Result<Option<Obstacle>> {
        let layout = Select::new(&self.work.modification, self.strategy);
        while let Some(batch) = batches.try_next().await? {
            for rows in layout.decode(&batch)? {
                if let Some(obstacle) = self.route(rows).await? {
                    return Ok(Some(obstacle));
                }
            }
        }
        self.drop_outranking_deletes().await
    }

    /// Only a rewrite takes a delete out of the table.
    async fn drop_outranking_deletes(&mut self) -> Result<Option<Obstacle>> {
        let Some(tombstones) = self.tombstones.take() else { return Ok(None) };
        let snapshot = self.writer.base.clone();
        let found = tombstones.outranking(self.work, snapshot.as_deref(), &self.inserts).await?;
        if self.strategy != UpdateStrategy::Rewrite && (found.has_own || !found.sections.is_empty())
        {
            let reason = "a stored delete of its key would hide the row, or be subtracted from it";
            return Ok(Some(Obstacle { change: RowChange::Insert, reason }));
        }
        for section in found.sections {
            let is_same = |unit: &&mut ChangeUnit| {
                unit.split.id == section.id
                    && unit.split.groups[0].key_file == section.groups[0].key_file
            };
            match self.units.iter_mut().find(is_same) {
                Some(unit) => unit.hides_inserts = true,
                None => {
                    self.units.push(ChangeUnit { hides_inserts: true, ..ChangeUnit::of(section) })
                }
            }
        }
        Ok(None)
    }

    async fn route(&mut self, rows: ClauseRows) -> Result<Option<Obstacle>> {
        let modification = &self.work.modification;
        if rows.action == Action::Insert {
            // Inserts go last, or the delete of an old row could undo the insert of its key.
            self.inserts.push(self.spill.hold(&batch_of(rows.new.into_values().collect())?)?);
            return Ok(None);
        }
        let (rows, moved) = modification.part_moved(self.touched.admit(modification, rows)?)?;
        if let Some(Moved { deleted, inserted }) = moved {
            self.moved.push(self.spill.hold(&inserted)?);
            let obstacle = match modification.move_obstacle(self.strategy) {
                None => self.change(deleted).await?,
                obstacle => obstacle,
            };
            if obstacle.is_some() {
                return Ok(obstacle);
            }
        }
        self.change(rows).await
    }

    /// Updates or deletes stored rows where they lie.
    async fn change(&mut self, rows: ClauseRows) -> Result<Option<Obstacle>> {
        let modification = &self.work.modification;
        match (self.strategy, rows.action) {
            (_, Action::Update) if rows.new.is_empty() || rows.len() == 0 => {}
            (UpdateStrategy::Upsert, _) | (UpdateStrategy::Patch, Action::Delete) => {
                if let Some(obstacle) = modification.row_obstacle(&rows)? {
                    return Ok(Some(obstacle));
                }
                let (versions, kinds) = modification.versions(&rows, self.strategy)?;
                if let (Some(tombstones), Action::Delete) = (&mut self.tombstones, rows.action) {
                    tombstones.note_own(&versions)?;
                }
                self.writer.write(versions, Some(kinds)).await?;
            }
            _ => self.hold(&rows)?,
        }
        Ok(None)
    }

    fn hold(&mut self, rows: &ClauseRows) -> Result<()> {
        let modification = &self.work.modification;
        let value = |&column: &usize| rows.value(modification.schema(), column);
        let mut columns: Vec<ArrayRef> = match &self.key {
            Some(key) => key.iter().map(value).collect(),
            None => vec![rows.rows.clone()],
        };
        columns.push(Arc::new(BooleanArray::from(vec![rows.action == Action::Delete; rows.len()])));
        columns.extend(modification.assigned().iter().map(value));
        let changes = batch_of(columns)?;

        let mut by_unit = BTreeMap::<usize, Vec<u32>>::new();
        for (&group, row) in rows.groups.as_primitive::<UInt32Type>().values().iter().zip(0..) {
            by_unit.entry(self.unit_of_group[group as usize]).or_default().push(row);
        }
        for (unit, members) in by_unit {
            let unit = &mut self.units[unit];
            *(if rows.action == Action::Delete { &mut unit.deletes } else { &mut unit.updates }) +=
                members.len() as u64;
            unit.changes
                .push(self.spill.hold(&take_record_batch(&changes, &UInt32Array::from(members))?)?);
        }
        Ok(())
    }

    async fn finish(&mut self, scanned: &[Split]) -> Result<Draft> {
        let mut draft = self.apply_units().await?;
        let buckets = scanned.iter().flat_map(|split| split.groups.iter().map(|_| &split.id));
        for (group, bucket) in buckets.enumerate().collect::<Vec<_>>() {
            draft.count_changed(bucket, self.touched.count(group));
        }
        let rewritten = draft.changes.values().filter(|change| !change.removed.is_empty());
        self.writer.rewritten = rewritten.cloned().collect();
        for chunk in std::mem::take(&mut self.moved) {
            let rows = chunk.read()?;
            let kinds = Int8Array::from_value(RowKind::Insert.code(), rows.num_rows());
            self.writer.write(rows, Some(kinds)).await?;
        }
        for chunk in std::mem::take(&mut self.inserts) {
            let rows = chunk.read()?;
            draft.inserted_rows += rows.num_rows() as u64;
            self.writer.write(rows, None).await?;
        }
        if let Some(writer) = self.writer.open.take() {
            let written = writer.finish().await?;
            self.work.files.record(written.files.keep());
            draft.guards.extend(written.guards(self.work.table()));
            written.changes.into_iter().for_each(|change| draft.add_change(change));
        }
        Ok(draft)
    }

    async fn apply_units(&mut self) -> Result<Draft> {
        let (mut draft, mut tasks) = (Draft::default(), vec![]);
        let is_changed = |unit: &ChangeUnit| !unit.changes.is_empty() || unit.hides_inserts;
        for unit in std::mem::take(&mut self.units).into_iter().filter(is_changed) {
            if self.strategy == UpdateStrategy::CopyOnWrite {
                let unit = unit.sorted(&self.spill, 1).await?;
                draft.absorb(rewrite::appended_file(self.work, unit, &mut self.writer).await?);
            } else {
                tasks.push(apply_keyed(
                    self.work.clone(),
                    self.spill.clone(),
                    self.strategy,
                    self.key.clone(),
                    unit,
                ));
            }
        }
        draft.absorb(self.work.run_all(tasks).await?);
        Ok(draft)
    }
}

async fn apply_keyed(
    work: Work,
    spill: Arc<SpillStore>,
    strategy: UpdateStrategy,
    key: Option<Vec<usize>>,
    unit: ChangeUnit,
) -> Result<Draft> {
    let unit = unit.sorted(&spill, key.as_ref().map_or(1, Vec::len)).await?;
    match key {
        None => patch::winners(&work, unit).await,
        Some(key) if strategy == UpdateStrategy::Patch => patch::versions(&work, unit, &key).await,
        Some(key) => rewrite::section(&work, unit, &key).await,
    }
}

/// Opens the table for writing when the first row comes.
pub(super) struct LazyWriter<'a> {
    work: &'a Work,
    base: Option<Arc<Snapshot>>,
    rewritten: Vec<BucketChange>,
    open: Option<TableWriter>,
}

impl LazyWriter<'_> {
    /// Without `kinds`, the table's `rowkind.field` applies.
    pub async fn write(&mut self, rows: RecordBatch, kinds: Option<Int8Array>) -> Result<()> {
        let writer = match &mut self.open {
            Some(writer) => writer,
            closed => closed.insert(
                TableWriter::open(self.work.table(), self.base.clone(), self.work.context.clone())
                    .await?
                    .after(std::mem::take(&mut self.rewritten)),
            ),
        };
        writer.write(rows, kinds).await
    }
}
