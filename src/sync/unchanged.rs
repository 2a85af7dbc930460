//! Finds the values that PostgreSQL or GoldenGate leaves out of an update that did not change them.
//!
//! Each is in the old image, in an earlier row that is not committed yet, or in the target. The
//! source is never asked, because it has moved on.

use std::collections::{HashMap, HashSet};

use datafusion::arrow::array::{
    Array, ArrayRef, BooleanArray, RecordBatch, UInt32Array, new_null_array,
};
use datafusion::arrow::compute::{filter_record_batch, interleave, take};
use datafusion::arrow::row::Rows as Keys;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::execute_stream;
use futures::TryStreamExt;
use itertools::Itertools;

use super::rows::Rows;
use super::uncommitted::{Uncommitted, keys_of};
use crate::format::cast;
use crate::format::schema::TableSchema;
use crate::format::snapshot::Snapshot;
use crate::merge::sort::key_converter;
use crate::read;
use crate::source::Op;
use crate::source::change::Unfit;
use crate::table::Table;

const NO_EARLIER_ROW: &str = "(unchanged, but the target has no earlier row)";
const NO_EARLIER_NAME: &str = "(unchanged, but the target has it under an unknown earlier name)";

impl Rows {
    pub fn take_from_old_images(&mut self) -> Result<()> {
        for column in self.columns.iter_mut().filter(|column| !column.unchanged.is_empty()) {
            let was_sent = |old: usize| match self.ops[old] {
                Op::Before => column.unchanged.binary_search(&old).is_err(),
                op => op == Op::BeforeKey && column.values.is_valid(old),
            };
            let (found, missing): (Vec<_>, Vec<_>) =
                column.unchanged.iter().partition(|row| **row > 0 && was_sent(**row - 1));
            let mut indices = (0..self.ops.len() as u32).collect_vec();
            found.into_iter().for_each(|row: usize| indices[row] -= 1);
            column.values = take(&column.values, &UInt32Array::from(indices), None)?;
            column.unchanged = missing;
            column.unchanged.retain(|row| !matches!(self.ops[*row], Op::BeforeKey | Op::DeleteKey));
        }
        Ok(())
    }

    /// The older columns that could hold a large value, and that the source had lost by this row.
    fn possible_former_names(&self, column: usize, row: usize) -> impl Iterator<Item = usize> {
        let id = move |column: usize| self.schema.fields[column].id;
        self.columns.iter().enumerate().filter_map(move |(other, values)| {
            let kind = &self.schema.fields[other].data_type.kind;
            let is_gone =
                self.is_absent(other, row) && values.unchanged.binary_search(&row).is_err();
            let may_be_large = kind.is_string() || kind.is_binary() || kind.is_nested();
            (is_gone && may_be_large && id(other) < id(column)).then_some(other)
        })
    }
}

/// The rows that lack values, and where the last version of each is.
pub struct Gaps {
    keys: Keys,
    earlier: HashMap<usize, Earlier>,
    /// The rows whose keys must be looked up.
    wanted: Vec<usize>,
}

#[derive(Clone, Copy)]
enum Earlier {
    /// This row of the same batch.
    Row(usize),
    /// Whatever was written under the key of this row.
    KeyOf(usize),
}

impl Gaps {
    pub fn find(rows: &Rows) -> Result<Option<Self>> {
        let lacking: HashSet<usize> =
            rows.columns.iter().flat_map(|column| &column.unchanged).copied().collect();
        if lacking.is_empty() || !rows.schema.is_keyed() {
            return Ok(None);
        }
        let key = rows.key();
        let keys = key_converter(&key)?.convert_columns(&key)?;
        let (mut latest, mut earlier, mut wanted) = (HashMap::new(), HashMap::new(), Vec::new());
        for (row, op) in rows.ops.iter().enumerate() {
            if lacking.contains(&row) {
                let old = if row > 0 && rows.ops[row - 1].is_before() { row - 1 } else { row };
                let place = latest
                    .get(&keys.row(old))
                    .map_or(Earlier::KeyOf(old), |row| Earlier::Row(*row));
                wanted.extend(matches!(place, Earlier::KeyOf(_)).then_some(old));
                earlier.insert(row, place);
            }
            if matches!(op, Op::Insert | Op::After) {
                latest.insert(keys.row(row), row);
            }
        }
        Ok(Some(Self { keys, earlier, wanted }))
    }

    pub fn wanted_keys(&self) -> impl Iterator<Item = &[u8]> {
        self.wanted.iter().map(|row| self.keys.row(*row).data())
    }

    pub async fn fill(
        &self,
        rows: &mut Rows,
        table: &Table,
        uncommitted: &Uncommitted,
        state: &SessionState,
    ) -> Result<()> {
        let mut found = Found {
            places: self.wanted_keys().map(|key| (key, None)).collect(),
            batches: vec![rows.columns.iter().map(|column| column.values.clone()).collect()],
        };
        if !self.wanted.is_empty() {
            let snapshot = table.latest_snapshot().await?;
            let mut stored = scan(table, snapshot.as_deref(), self.filters(rows)?, state).await?;
            while let Some(batch) = stored.try_next().await? {
                found.add(&batch, table.schema(), &rows.schema)?;
            }
        }
        if uncommitted.may_hold(self.wanted_keys()) {
            uncommitted.read_back(|batch, schema| found.add(batch, schema, &rows.schema))?;
        }
        let last_original = table.schema_at(0).await.map_or(-1, |first| first.highest_field_id);
        let filled = self.locate(rows, &found, last_original);
        let length = rows.ops.len();
        for (column, values) in rows.columns.iter_mut().enumerate() {
            if !std::mem::take(&mut values.unchanged).is_empty() {
                let own = |row| Cell { batch: 0, column, row };
                let cell = |row| filled.get(&(column, row)).copied().unwrap_or(own(row));
                values.values = found.gather((0..length).map(cell))?;
            }
        }
        Ok(())
    }

    /// Where the value of each gap is, by column and row. One that is nowhere is noted as unfit.
    /// Only a column with an id above `last_original` can be the new name of another.
    fn locate(
        &self,
        rows: &mut Rows,
        found: &Found,
        last_original: i32,
    ) -> HashMap<(usize, usize), Cell> {
        let gaps =
            rows.columns.iter().enumerate().flat_map(|(column, values)| {
                values.unchanged.iter().map(move |row| (*row, column))
            });
        let mut filled = HashMap::new();
        for (row, column) in gaps.sorted() {
            let earlier = |column| match self.earlier[&row] {
                Earlier::Row(row) => {
                    filled.get(&(column, row)).copied().or(Some(Cell { batch: 0, column, row }))
                }
                Earlier::KeyOf(old) => {
                    let (batch, row) = found.places[self.keys.row(old).data()]?;
                    Some(Cell { batch, column, row })
                }
            };
            let place = match earlier(column) {
                None => Err(NO_EARLIER_ROW),
                Some(cell) if found.has_value(cell) => Ok(cell),
                Some(cell) if rows.schema.fields[column].id <= last_original => Ok(cell),
                // A value that is too large to send is not NULL, so the column was renamed.
                Some(cell) => {
                    let former = rows.possible_former_names(column, row).filter_map(earlier);
                    let kind = |at: usize| rows.columns[at].values.data_type();
                    match former.filter(|cell| found.has_value(*cell)).collect_vec()[..] {
                        [] => Ok(cell),
                        [only] if kind(only.column) == kind(column) => Ok(only),
                        _ => Err(NO_EARLIER_NAME),
                    }
                }
            };
            match place {
                Ok(cell) => _ = filled.insert((column, row), cell),
                Err(reason) if matches!(rows.ops[row], Op::Insert | Op::After) => {
                    rows.columns[column].unfit.push(Unfit { row, value: reason.to_owned() });
                }
                Err(_) => {}
            }
        }
        filled
    }

    fn filters(&self, rows: &Rows) -> Result<Vec<Expr>> {
        let wanted = UInt32Array::from_iter_values(self.wanted.iter().map(|row| *row as u32));
        let filter =
            |(name, column): (&String, ArrayRef)| read::among(name, &take(&column, &wanted, None)?);
        rows.schema.primary_keys.iter().zip(rows.key()).map(filter).flatten_ok().collect()
    }
}

/// The last row seen of each wanted key. The first batch is the one that has the gaps.
struct Found<'a> {
    places: HashMap<&'a [u8], Option<(usize, usize)>>,
    batches: Vec<Vec<ArrayRef>>,
}

/// A value among the batches of [`Found`].
#[derive(Clone, Copy)]
struct Cell {
    batch: usize,
    column: usize,
    row: usize,
}

impl Found<'_> {
    fn has_value(&self, cell: Cell) -> bool {
        self.batches[cell.batch][cell.column].is_valid(cell.row)
    }

    /// The cells must be of one type.
    fn gather(&self, cells: impl Iterator<Item = Cell>) -> Result<ArrayRef> {
        let (mut arrays, mut places) = (Vec::new(), HashMap::new());
        let indices = cells.map(|Cell { batch, column, row }| {
            let array = places.entry((batch, column)).or_insert_with(|| {
                arrays.push(self.batches[batch][column].as_ref());
                arrays.len() - 1
            });
            (*array, row)
        });
        let indices = indices.collect_vec();
        Ok(interleave(&arrays, &indices)?)
    }

    fn add(&mut self, batch: &RecordBatch, from: &TableSchema, to: &TableSchema) -> Result<()> {
        let (mut matched, mut count) = (Vec::with_capacity(batch.num_rows()), 0);
        for key in &keys_of(batch, from)? {
            let place = self.places.get_mut(key.data());
            matched.push(place.is_some());
            if let Some(place) = place {
                *place = Some((self.batches.len(), count));
                count += 1;
            }
        }
        if count > 0 {
            let batch = filter_record_batch(batch, &BooleanArray::from(matched))?;
            let columns = to.fields.iter().map(|field| match from.position_of(field.id) {
                Some(index) => cast::evolve(
                    batch.column(index),
                    &from.fields[index].data_type,
                    &field.data_type,
                ),
                None => Ok(new_null_array(&field.data_type.to_arrow(), count)),
            });
            self.batches.push(columns.try_collect()?);
        }
        Ok(())
    }
}

/// The snapshot's rows: all that pass the filters, and perhaps others.
pub async fn scan(
    table: &Table,
    snapshot: Option<&Snapshot>,
    filters: Vec<Expr>,
    state: &SessionState,
) -> Result<SendableRecordBatchStream> {
    let request = read::Request { filters, ..read::Request::all_fields(table.schema()) };
    execute_stream(read::query(table, snapshot, request, state).await?, state.task_ctx())
}
