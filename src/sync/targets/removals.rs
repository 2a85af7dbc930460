//! Deletes from a table without a key: each old row takes one equal row out of the files.
//!
//! Equal rows cannot be told apart, so the order of inserts and deletes does not matter. Deletes
//! are therefore gathered, and the files that hold their rows are rewritten once, before a commit.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, Int8Array, RecordBatch};
use datafusion::arrow::compute::{concat_batches, filter_record_batch, not};
use datafusion::arrow::row::RowConverter;
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::Expr;
use futures::TryStreamExt;
use itertools::Itertools;

use super::Target;
use crate::format::row_kind::RowKind;
use crate::merge::sort::key_converter;
use crate::read::{self, ReadRequest, ScanColumn};
use crate::source::change::Changes;
use crate::sync::shape::compared_columns;
use crate::table::AllFiles;
use crate::table::commit::Guard;
use crate::table::split::Split;

/// Beyond this size of gathered deletes, the files are rewritten before the commit is due.
const MOST_BYTES: usize = 64 << 20;

/// The deletes that are gathered for a table without a key.
#[derive(Default)]
pub struct Removals {
    /// The indices of the columns by which rows are compared.
    columns: Vec<usize>,
    rows: Vec<RecordBatch>,
    bytes: usize,
    /// The stored files that were rewritten, which must be unchanged at the commit.
    rewritten: Vec<Split>,
}

impl Removals {
    pub fn guard(&self) -> Option<Guard> {
        (!self.rewritten.is_empty()).then(|| Guard::GroupsUnchanged(self.rewritten.clone()))
    }
}

/// How many of each row are still to be removed.
struct RemovalCounts {
    converter: RowConverter,
    counts: HashMap<Box<[u8]>, usize>,
}

impl RemovalCounts {
    /// Counts off the rows to remove, and returns a mask of those that stay.
    fn take(&mut self, columns: &[ArrayRef]) -> Result<BooleanArray> {
        let stays = |row: &[u8]| match self.counts.get_mut(row) {
            None => true,
            Some(1) => self.counts.remove(row).is_none(),
            Some(count) => {
                *count -= 1;
                false
            }
        };
        let rows = self.converter.convert_columns(columns)?;
        Ok(rows.iter().map(|row| row.data()).map(stays).map(Some).collect())
    }
}

impl Target {
    /// Writes the new rows of `parts`, and removes the old ones.
    pub(super) async fn write_without_key(
        &mut self,
        rows: &RecordBatch,
        kinds: &Int8Array,
        parts: &[Changes],
    ) -> Result<()> {
        let is_old = BooleanArray::from_unary(kinds, RowKind::retracts);
        self.write(filter_record_batch(rows, &not(&is_old)?)?, None).await?;
        let columns = parts.iter().filter(|part| !part.ops.is_empty());
        let columns =
            columns.map(|part| compared_columns(&self.plan, self.table.schema(), &part.schema));
        match columns.collect::<Result<Vec<_>>>()?.into_iter().all_equal_value() {
            _ if self.table.config().ignore_delete => Ok(()),
            Ok(columns) => self.remove(&filter_record_batch(rows, &is_old)?, &columns).await,
            Err(_) => self.doubt("rows were deleted while its columns changed"),
        }
    }

    /// Marks a mirror for a repair. A stage fails instead, since it must be read again.
    fn doubt(&mut self, cause: &str) -> Result<()> {
        if self.role.is_staged() {
            return exec_err!("{cause}");
        }
        self.reached.tables.iter_mut().for_each(|table| table.doubt(cause));
        Ok(())
    }

    /// For each of `rows`, removes one row that has the same values in `columns`.
    pub async fn remove(&mut self, rows: &RecordBatch, columns: &[usize]) -> Result<()> {
        if rows.num_rows() == 0 {
            return Ok(());
        }
        if self.pending.removals.columns != columns || self.pending.removals.bytes > MOST_BYTES {
            self.apply_removals().await?;
        }
        let (removals, rows) = (&mut self.pending.removals, rows.project(columns)?);
        removals.columns = columns.to_vec();
        removals.bytes += rows.get_array_memory_size();
        removals.rows.push(rows);
        self.touch();
        Ok(())
    }

    pub(super) async fn apply_removals(&mut self) -> Result<()> {
        let rows = std::mem::take(&mut self.pending.removals.rows);
        let Some(first) = rows.first() else { return Ok(()) };
        let places = self.pending.removals.columns.clone();
        self.pending.removals.bytes = 0;
        let rows = concat_batches(&first.schema(), &rows)?;
        let converter = key_converter(rows.columns())?;
        let counts =
            converter.convert_columns(rows.columns())?.iter().map(|row| row.data().into()).counts();
        let mut wanted = RemovalCounts { converter, counts };
        let ids =
            places.iter().map(|place| ScanColumn::Field(self.table.schema().fields[*place].id));
        let search =
            ReadRequest { filters: filters_for(&rows)?, ..ReadRequest::new(ids.collect()) };
        self.settle().await?;
        self.await_compaction().await;
        for mut split in self.splits(&AllFiles).await? {
            // The newest files are the smallest, and the likeliest to hold a row that has changed.
            for group in std::mem::take(&mut split.groups).into_iter().rev() {
                let one = Split { groups: vec![group], ..split.clone() };
                if !wanted.counts.is_empty() && self.holds_any(&one, &search, &wanted).await? {
                    self.rewrite(one, &places, &mut wanted).await?;
                }
            }
        }
        if wanted.counts.is_empty() {
            Ok(())
        } else {
            self.doubt("the source deleted a row that the target does not have")
        }
    }

    async fn holds_any(
        &self,
        file: &Split,
        search: &ReadRequest,
        wanted: &RemovalCounts,
    ) -> Result<bool> {
        let mut batches =
            read::stream(&self.table, file.clone(), search.clone(), self.plan.state.task_ctx())
                .await?;
        while let Some(batch) = batches.try_next().await? {
            let rows = wanted.converter.convert_columns(batch.columns())?;
            if rows.iter().any(|row| wanted.counts.contains_key(row.data())) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn rewrite(
        &mut self,
        file: Split,
        places: &[usize],
        wanted: &mut RemovalCounts,
    ) -> Result<()> {
        let (request, context) =
            (ReadRequest::all_fields(self.table.schema()), self.plan.state.task_ctx());
        let mut batches = read::stream(&self.table, file.clone(), request, context).await?;
        while let Some(batch) = batches.try_next().await? {
            let stays = wanted.take(batch.project(places)?.columns())?;
            self.write(filter_record_batch(&batch, &stays)?, None).await?;
        }
        let key_file = Arc::clone(&file.groups[0].key_file);
        if self.writer().await?.remove(&file, &key_file).await {
            self.pending.removals.rewritten.push(file);
        }
        Ok(())
    }
}

/// Filters on the first few columns that can rule out files.
fn filters_for(rows: &RecordBatch) -> Result<Vec<Expr>> {
    const MOST_FILTERS: usize = 3;
    let columns = rows.schema_ref().fields().iter().zip(rows.columns());
    let usable =
        columns.filter(|(_, values)| values.null_count() == 0 && !values.data_type().is_nested());
    usable
        .take(MOST_FILTERS)
        .map(|(field, values)| read::among(field.name(), values))
        .flatten_ok()
        .collect()
}
