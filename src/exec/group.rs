//! Reads chosen rows of a group: the union of the columns of its files.
//!
//! Only the files that provide a wanted column are opened. All of them read the same selection,
//! so their rows stay aligned, and their batches are zipped without a copy.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, UInt64Array};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::execution::memory_pool::MemoryReservation;
use futures::future::try_join_all;
use futures::{StreamExt, stream};
use itertools::Itertools;
use tokio::sync::OnceCell;

use super::reading::{Batch, Batches, Reading};
use super::scan::{ScanColumn, ScanGroup, field_of};

use crate::datafile::deletion_vector;
use crate::datafile::read::{
    Bounds, Budget, FileReader, Grain, OpenFile, Predicate, Selection, Zones, prune_rows,
};
use crate::format::row_kind::RowKind;
use crate::format::schema::{row_tracking_fields, sequence_number_field, value_kind_field};
use crate::format::types::DataField;

/// How many footers are fetched ahead of the file being read.
pub const OPEN_AHEAD: usize = 8;

pub struct OpenGroup {
    pub reading: Arc<Reading>,
    pub group: Arc<ScanGroup>,
    with_bounds: bool,
    files: Vec<OnceCell<OpenFile>>,
}

/// Where a column's values come from.
enum ValueOrigin {
    Member(usize, DataField),
    /// As `Member`, with this number for each NULL.
    Filled(usize, DataField, i64),
    Constant(ScalarValue),
    Position,
    /// The position, counted from this number.
    Counted(i64),
}

impl OpenGroup {
    /// `will_seek` says that keys will be looked up, which needs bounds as filters do.
    pub fn new(reading: &Arc<Reading>, group: &Arc<ScanGroup>, will_seek: bool) -> Arc<Self> {
        Arc::new(Self {
            reading: Arc::clone(reading),
            group: Arc::clone(group),
            with_bounds: will_seek || reading.scan.prunes_pages(),
            files: group.members.iter().map(|_| OnceCell::new()).collect(),
        })
    }

    /// Those of `rows` that are asked for, and that no vector deletes.
    pub async fn undeleted(&self, rows: Range<usize>) -> Result<Selection> {
        let files = &self.group.files;
        let mut kept = Selection::all(rows.clone());
        if let Some(only_rows) = &files.only_rows {
            kept = Selection::of_bitmap(rows.clone(), only_rows, true);
        }
        if let Some(vector) = &files.deletion {
            let store = self.reading.storage.store.as_ref();
            let deleted = deletion_vector::read(store, &vector.path, vector.offset, vector.length);
            kept = kept.and(&Selection::of_bitmap(rows, &deleted.await?, false));
        }
        Ok(kept)
    }

    /// Cuts a selection where the row groups that hold `columns` end.
    pub async fn by_row_group(
        &self,
        columns: &[ScanColumn],
        selection: Selection,
    ) -> Result<Vec<Selection>> {
        let members = self.members(&self.origins(columns)?);
        let opened = try_join_all(members.into_iter().map(|member| self.file(member))).await?;
        let mut parts = match opened.first().and_then(|file| file.row_groups()) {
            Some(row_groups) => {
                row_groups.iter().map(|rows| selection.within(rows.clone())).collect()
            }
            None => vec![selection],
        };
        parts.retain(|part| part.first().is_some());
        Ok(parts)
    }

    /// Those of the selected rows that may pass, going by the bounds of their pages.
    pub async fn prune(&self, predicate: &Predicate, selection: &Selection) -> Result<Selection> {
        let selection = self.prune_by(Grain::RowGroups, predicate, selection).await?;
        self.prune_by(Grain::Pages, predicate, &selection).await
    }

    pub async fn prune_by(
        &self,
        grain: Grain,
        predicate: &Predicate,
        selection: &Selection,
    ) -> Result<Selection> {
        let rows = selection.extent();
        if rows.is_empty() || !predicate.prunes() {
            return Ok(selection.clone());
        }
        let mut zones = Vec::new();
        for field in &predicate.fields {
            zones.push(self.zones(field, &rows, grain).await?);
        }
        Ok(selection.and(&prune_rows(predicate, rows, zones)?))
    }

    pub async fn zones(
        &self,
        field: &DataField,
        rows: &Range<usize>,
        grain: Grain,
    ) -> Result<Option<Zones>> {
        Ok(match self.origin(ScanColumn::Field(field.id))? {
            ValueOrigin::Member(member, field) => {
                self.file(member).await?.zones(&field, rows, grain)
            }
            ValueOrigin::Constant(value) => {
                let bounds = Bounds::exact(value.to_array()?);
                Some(Zones { start: rows.start, ends: vec![rows.end], bounds })
            }
            _ => None,
        })
    }

    /// The selected rows, in batches that are never empty.
    pub async fn read(
        &self,
        columns: &[ScanColumn],
        selection: Selection,
        budget: Budget,
    ) -> Result<Batches> {
        let remaining = selection.count();
        if remaining == 0 {
            return Ok(stream::empty().boxed());
        }
        let origins = self.origins(columns)?;
        let members = self.members(&origins);
        let budget = Budget { bytes: budget.bytes / members.len().max(1), ..budget };
        let mut fields = vec![Vec::new(); members.len()];
        let slots = origins.into_iter().map(|origin| match origin {
            ValueOrigin::Member(member, ref field) | ValueOrigin::Filled(member, ref field, _) => {
                let input = members.partition_point(|&other| other < member);
                fields[input].push(field.clone());
                Ok(match origin {
                    ValueOrigin::Filled(.., number) => {
                        UnionSlot::Filled(input, fields[input].len() - 1, number)
                    }
                    _ => UnionSlot::Input(input, fields[input].len() - 1),
                })
            }
            ValueOrigin::Counted(first) => Ok(UnionSlot::Counted(selection.clone(), first)),
            ValueOrigin::Constant(value) => {
                value.to_array_of_size(budget.batch_rows.min(remaining)).map(UnionSlot::Constant)
            }
            ValueOrigin::Position => Ok(UnionSlot::Position(selection.clone())),
        });
        let slots = slots.try_collect()?;
        let mut inputs = Vec::new();
        for (member, fields) in members.into_iter().zip(fields) {
            let reader = self.file(member).await?.read(fields, selection.clone(), budget).await?;
            inputs.push((reader, Batch::default()));
        }
        let reservation = self.reading.reservation.new_empty();
        let union =
            ColumnUnion { inputs, slots, remaining, batch_rows: budget.batch_rows, reservation };
        Ok(stream::try_unfold(union, ColumnUnion::next).boxed())
    }

    async fn file(&self, member: usize) -> Result<&OpenFile> {
        let open = || {
            self.reading.metrics.files_opened.add(1);
            self.group.members[member].file.open(&self.reading.storage, self.with_bounds)
        };
        self.files[member].get_or_try_init(open).await
    }

    fn members(&self, origins: &[ValueOrigin]) -> Vec<usize> {
        let member = |origin: &ValueOrigin| match origin {
            ValueOrigin::Member(member, _) | ValueOrigin::Filled(member, ..) => Some(*member),
            _ => None,
        };
        origins.iter().filter_map(member).sorted().dedup().collect()
    }

    fn origins(&self, columns: &[ScanColumn]) -> Result<Vec<ValueOrigin>> {
        columns.iter().map(|&column| self.origin(column)).collect()
    }

    fn origin(&self, column: ScanColumn) -> Result<ValueOrigin> {
        let (schema, group) = (&self.reading.scan.schema, &self.group);
        let (lowest, highest) = group.sequence_range();
        Ok(match column {
            ScanColumn::Field(id) => {
                let field = field_of(schema, id)?;
                match (group.partition_value(id), group.provider(id)) {
                    (Some(value), _) => ValueOrigin::Constant(value.clone()),
                    (None, Some(member)) => ValueOrigin::Member(member, field.clone()),
                    (None, None) => ValueOrigin::Constant(field.data_type.to_arrow().try_into()?),
                }
            }
            ScanColumn::SequenceNumber if lowest == highest || !schema.is_keyed() => {
                ValueOrigin::Constant(lowest.into())
            }
            ScanColumn::SequenceNumber => ValueOrigin::Member(0, sequence_number_field()),
            ScanColumn::ValueKind if schema.is_keyed() => {
                ValueOrigin::Member(0, value_kind_field())
            }
            ScanColumn::ValueKind => ValueOrigin::Constant(RowKind::Insert.code().into()),
            ScanColumn::Group => ValueOrigin::Constant(group.index.into()),
            ScanColumn::RowIndex => ValueOrigin::Position,
            ScanColumn::RowId | ScanColumn::RowVersion => {
                let ([id, version], file) = (row_tracking_fields(), &group.files.key_file);
                let newest = group.files.files().map(|file| file.max_sequence_number).max();
                match (column == ScanColumn::RowId, file.stores_row_ids(), file.first_row_id) {
                    (true, true, _) => ValueOrigin::Member(0, id),
                    (true, false, Some(first)) => ValueOrigin::Counted(first),
                    (true, false, None) => ValueOrigin::Constant(ScalarValue::Int64(None)),
                    (false, true, _) => ValueOrigin::Filled(0, version, highest),
                    (false, false, _) => ValueOrigin::Constant(newest.into()),
                }
            }
        })
    }
}

enum UnionSlot {
    /// A column of one of the inputs.
    Input(usize, usize),
    Filled(usize, usize, i64),
    Constant(ArrayRef),
    /// The rows still to come.
    Position(Selection),
    Counted(Selection, i64),
}

struct ColumnUnion {
    /// Each reader, with the rows that it has yielded ahead of the others.
    inputs: Vec<(FileReader, Batch)>,
    slots: Vec<UnionSlot>,
    remaining: usize,
    batch_rows: usize,
    reservation: MemoryReservation,
}

impl ColumnUnion {
    async fn next(mut self) -> Result<Option<(Batch, Self)>> {
        if self.remaining == 0 {
            return Ok(None);
        }
        let (mut rows, mut bytes) = (self.batch_rows.min(self.remaining), 0);
        for (reader, head) in &mut self.inputs {
            while head.rows == 0 {
                let Some(columns) = reader.next().await? else {
                    return exec_err!("the data file {} ends too early", reader.path());
                };
                *head = Batch { rows: columns[0].len(), columns };
            }
            rows = rows.min(head.rows);
            bytes += reader.memory_size();
            bytes += head.columns.iter().map(|c| c.get_buffer_memory_size()).sum::<usize>();
        }
        // Readers keep to their budget and cannot spill, so it is for others to make room.
        self.reservation.resize(bytes);
        let heads = self.inputs.iter_mut().map(|(_, head)| head.take_front(rows)).collect_vec();
        let columns = self.slots.iter_mut().map(|slot| match slot {
            UnionSlot::Input(input, column) => Arc::clone(&heads[*input].columns[*column]),
            UnionSlot::Filled(input, column, number) => {
                let stored = heads[*input].columns[*column].as_primitive::<Int64Type>();
                Arc::new(Int64Array::from_iter_values(
                    stored.iter().map(|it| it.unwrap_or(*number)),
                ))
            }
            UnionSlot::Counted(selection, first) => {
                let positions = selection.take_positions(rows).into_iter();
                Arc::new(Int64Array::from_iter_values(
                    positions.map(|position| *first + position as i64),
                ))
            }
            UnionSlot::Constant(values) => values.slice(0, rows),
            UnionSlot::Position(selection) => {
                Arc::new(UInt64Array::from(selection.take_positions(rows)))
            }
        });
        let batch = Batch { columns: columns.collect(), rows };
        self.remaining -= rows;
        Ok(Some((batch, self)))
    }
}
