//! Finds the values that a source leaves out of an update that did not change them, or of an
//! [old row](super::old_rows).
//!
//! Each value is in the old image, in an earlier row of the batch, or in the target. The source is
//! never asked, because its row may have changed again. The same lookup tells whether a filtered
//! target has a row that the source deleted.

use std::collections::{HashMap, HashSet};

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{filter_record_batch, interleave, take};
use datafusion::arrow::row::Rows as Keys;
use datafusion::common::{Result, exec_err};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::Expr;
use futures::TryStreamExt;
use itertools::Itertools;

use super::old_rows::Recall;
use super::rows::RowBuilder;
use super::uncommitted::keys_of;
use crate::merge::sort::key_converter;
use crate::read;
use crate::source::Op;
use crate::source::change::Unfit;
use crate::table::Table;

const NO_EARLIER_ROW: &str = "(unchanged, but the target has no earlier row)";
const NO_EARLIER_NAME: &str = "(unchanged, but the target has it under an unknown earlier name)";

pub fn is_unsent(unfit: &Unfit) -> bool {
    [NO_EARLIER_ROW, NO_EARLIER_NAME].contains(&unfit.value.as_str())
}

impl RowBuilder {
    /// Fills an update's unsent values from the old row before it. Key-only old rows lose their
    /// marks as unchanged, unless `recalls` says that they are to be looked up.
    pub fn take_from_old_images(&mut self, recalls: bool) -> Result<()> {
        for column in self.columns.iter_mut().filter(|column| !column.unchanged.is_empty()) {
            let was_sent = |old: usize| match self.ops[old] {
                _ if column.unchanged.binary_search(&old).is_ok() => false,
                Op::Before => true,
                op => op == Op::BeforeKey && column.values.is_valid(old),
            };
            let (found, missing): (Vec<_>, Vec<_>) = column
                .unchanged
                .iter()
                .partition(|row| **row > 0 && self.ops[**row] != Op::Mark && was_sent(**row - 1));
            let mut indices = (0..self.ops.len() as u32).collect_vec();
            found.into_iter().for_each(|row: usize| indices[row] -= 1);
            column.values = take(&column.values, &UInt32Array::from(indices), None)?;
            column.unchanged = missing;
            column.unchanged.retain(|row| recalls || !self.ops[*row].is_only_key());
        }
        Ok(())
    }

    /// The columns that `column` may have been renamed from: older ones that can hold a large
    /// value, and that the source no longer had at `row`.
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
    /// The columns by which a row is found.
    pub identity: Vec<String>,
    recalls: bool,
    keys: Keys,
    earlier: HashMap<usize, Earlier>,
    /// The inserts that directly follow a delete, and so may be the same row under a new key.
    moved: HashSet<usize>,
    /// The rows whose keys must be looked up.
    wanted: Vec<usize>,
}

/// Where the last version of a row is.
#[derive(Clone, Copy)]
enum Earlier {
    /// This row of the same batch.
    Row(usize),
    /// Whatever was written under the key of this row.
    KeyOf(usize),
    /// The row was deleted, or has left the filter, earlier in the batch.
    Gone,
}

/// What an update that lacks values means if the target has no earlier row.
#[derive(Clone, Copy, PartialEq)]
pub enum WithoutEarlierRow {
    /// The missing values count as unfit.
    Unfit,
    /// Like `Unfit`, but with a whole old row the missing values are NULL.
    UnfitOrNull,
    Refused,
    /// The row is about to be deleted, and so is left out.
    Void,
}

impl Gaps {
    /// `None` if nothing needs a lookup. With `doubts_deletes`, key-only deletes are looked up too,
    /// since their row may never have passed the filter.
    pub fn find(rows: &RowBuilder, doubts_deletes: bool, recall: Recall) -> Result<Option<Self>> {
        let is_doubtful =
            |op: &Op| doubts_deletes && matches!(op, Op::DeleteKey | Op::Leave | Op::Mark);
        let mut lacking: HashSet<usize> = rows.ops.iter().positions(is_doubtful).collect();
        lacking.extend(rows.columns.iter().flat_map(|column| &column.unchanged));
        let is_deleted = |row: usize| matches!(rows.ops[row], Op::Delete | Op::DeleteKey);
        let has_moved = |row: usize| row > 0 && rows.ops[row] == Op::Insert && is_deleted(row - 1);
        let moved: HashSet<usize> = lacking.iter().copied().filter(|row| has_moved(*row)).collect();
        if lacking.is_empty() || !rows.schema.is_keyed() {
            return Ok(None);
        }
        let recalls = recall.identity.is_some();
        let identity = recall.identity.unwrap_or_else(|| rows.schema.primary_keys.clone());
        let key = rows.values_of_all(&identity);
        let keys = key_converter(&key)?.convert_columns(&key)?;
        let (mut latest, mut earlier, mut wanted) = (HashMap::new(), HashMap::new(), Vec::new());
        for (row, op) in rows.ops.iter().enumerate() {
            let old = if row > 0 && rows.ops[row - 1].is_before() { row - 1 } else { row };
            if lacking.contains(&row) || moved.contains(&(row + 1)) {
                let place = latest.get(&keys.row(old)).copied().unwrap_or(Earlier::KeyOf(old));
                wanted.extend(matches!(place, Earlier::KeyOf(_)).then_some(old));
                earlier.insert(row, place);
            }
            if recalls && !op.is_before() {
                latest.insert(keys.row(old), Earlier::Gone);
            }
            match op {
                Op::Insert | Op::After => _ = latest.insert(keys.row(row), Earlier::Row(row)),
                Op::Leave => _ = latest.insert(keys.row(row), Earlier::Gone),
                _ => {}
            }
        }
        Ok(Some(Self { identity, recalls, keys, earlier, moved, wanted }))
    }

    pub fn wanted_keys(&self) -> impl Iterator<Item = &[u8]> {
        self.wanted.iter().map(|row| self.keys.row(*row).data())
    }

    /// Fills the gaps of `rows`. `stored` has the target's rows that pass [`Self::filters`], if any
    /// key is wanted.
    pub async fn fill(
        &self,
        rows: &mut RowBuilder,
        table: &Table,
        stored: Option<SendableRecordBatchStream>,
        orphans: WithoutEarlierRow,
    ) -> Result<()> {
        let mut found = FoundRows {
            places: self.wanted_keys().map(|key| (key, None)).collect(),
            batches: vec![rows.columns.iter().map(|column| column.values.clone()).collect()],
        };
        if let Some(mut stored) = stored {
            while let Some(batch) = stored.try_next().await? {
                found.add(&batch, &self.identity)?;
            }
        }
        for row in self.earlier.keys().sorted() {
            let is_found = self.earlier_place(*row, &found).is_some();
            match (rows.ops[*row], orphans) {
                _ if is_found => {}
                (Op::BeforeKey | Op::DeleteKey | Op::Leave | Op::Mark, _)
                | (Op::After, WithoutEarlierRow::Void) => rows.void.push(*row),
                (Op::Insert | Op::After, WithoutEarlierRow::Refused) => {
                    return exec_err!(
                        "{} lacks the row from which an update left out a large value: give its source REPLICA IDENTITY FULL",
                        table.name()
                    );
                }
                _ => {}
            }
        }
        // Renamed columns are guessed only for messages. In a database, a rename causes a repair.
        let last_original = match orphans {
            WithoutEarlierRow::Unfit => {
                table.schema_at(0).await.map_or(-1, |first| first.highest_field_id)
            }
            _ => i32::MAX,
        };
        let filled = self.locate(rows, &found, last_original, orphans);
        for row in self.earlier.keys().filter(|_| self.recalls) {
            rows.ops[*row] = match rows.ops[*row] {
                Op::BeforeKey => Op::Before,
                Op::DeleteKey | Op::Leave => Op::Delete,
                op => op,
            };
        }
        let length = rows.ops.len();
        for (column, values) in rows.columns.iter_mut().enumerate() {
            if !std::mem::take(&mut values.unchanged).is_empty() {
                let own = |row| FoundCell { batch: 0, column, row };
                let cell = |row| filled.get(&(column, row)).copied().unwrap_or(own(row));
                values.values = found.gather((0..length).map(cell))?;
            }
        }
        Ok(())
    }

    /// The batch of `found`, and the row in it, that has the last version before `row`.
    fn earlier_place(&self, row: usize, found: &FoundRows) -> Option<(usize, usize)> {
        let place = |row: usize| match self.earlier[&row] {
            Earlier::Row(row) => Some((0, row)),
            Earlier::KeyOf(old) => found.places[self.keys.row(old).data()],
            Earlier::Gone => None,
        };
        // A row whose key changed is under its old key, or the new one if its messages come twice.
        self.moved.contains(&row).then(|| place(row - 1)).flatten().or_else(|| place(row))
    }

    /// Finds the value of each gap, by column and row. A value that cannot be found is noted as
    /// unfit. Only a column with an id above `last_original` can be the new name of another.
    fn locate(
        &self,
        rows: &mut RowBuilder,
        found: &FoundRows,
        last_original: i32,
        orphans: WithoutEarlierRow,
    ) -> HashMap<(usize, usize), FoundCell> {
        let gaps =
            rows.columns.iter().enumerate().flat_map(|(column, values)| {
                values.unchanged.iter().map(move |row| (*row, column))
            });
        let mut filled: HashMap<(usize, usize), FoundCell> = HashMap::new();
        for (row, column) in gaps.sorted() {
            let earlier = |column: usize| {
                let (batch, row) = self.earlier_place(row, found)?;
                let refilled = if batch == 0 { filled.get(&(column, row)).copied() } else { None };
                refilled.or(Some(FoundCell { batch, column, row }))
            };
            let place = match earlier(column) {
                None if orphans == WithoutEarlierRow::UnfitOrNull
                    && row > 0
                    && rows.ops[row - 1] == Op::Before =>
                {
                    continue;
                }
                None => Err(NO_EARLIER_ROW),
                Some(cell) if found.has_value(cell) || rows.ops[row].is_only_key() => Ok(cell),
                Some(cell) if rows.schema.fields[column].id <= last_original => Ok(cell),
                // An unsent value is large, and so not NULL. A stored NULL therefore suggests that
                // the column was renamed.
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
                    rows.columns[column].unfit.push(Unfit::new(row, reason));
                }
                Err(_) => {}
            }
        }
        filled
    }

    pub fn filters(&self, rows: &RowBuilder) -> Result<Vec<Expr>> {
        let wanted = UInt32Array::from_iter_values(self.wanted.iter().map(|row| *row as u32));
        let filter =
            |(name, column): (&String, ArrayRef)| read::among(name, &take(&column, &wanted, None)?);
        self.identity
            .iter()
            .zip(rows.values_of_all(&self.identity))
            .map(filter)
            .flatten_ok()
            .collect()
    }
}

/// The last row seen of each wanted key. The first batch is the one that has the gaps.
struct FoundRows<'a> {
    places: HashMap<&'a [u8], Option<(usize, usize)>>,
    batches: Vec<Vec<ArrayRef>>,
}

/// A value among the batches of [`FoundRows`].
#[derive(Clone, Copy)]
struct FoundCell {
    batch: usize,
    column: usize,
    row: usize,
}

impl FoundRows<'_> {
    fn has_value(&self, cell: FoundCell) -> bool {
        self.batches[cell.batch][cell.column].is_valid(cell.row)
    }

    /// The cells must be of one type.
    fn gather(&self, cells: impl Iterator<Item = FoundCell>) -> Result<ArrayRef> {
        let (mut arrays, mut places) = (Vec::new(), HashMap::new());
        let indices = cells.map(|FoundCell { batch, column, row }| {
            let array = places.entry((batch, column)).or_insert_with(|| {
                arrays.push(self.batches[batch][column].as_ref());
                arrays.len() - 1
            });
            (*array, row)
        });
        let indices = indices.collect_vec();
        Ok(interleave(&arrays, &indices)?)
    }

    fn add(&mut self, batch: &RecordBatch, identity: &[String]) -> Result<()> {
        let (mut matched, mut count) = (Vec::with_capacity(batch.num_rows()), 0);
        for key in &keys_of(batch, identity)? {
            let place = self.places.get_mut(key.data());
            matched.push(place.is_some());
            if let Some(place) = place {
                *place = Some((self.batches.len(), count));
                count += 1;
            }
        }
        if count > 0 {
            self.batches
                .push(filter_record_batch(batch, &BooleanArray::from(matched))?.columns().to_vec());
        }
        Ok(())
    }
}
