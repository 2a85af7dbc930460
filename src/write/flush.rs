//! Writes a full buffer: for each bucket, a sorted run that holds each key once.

use std::mem::take;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int8Array, Int64Array, UInt32Array,
};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::Int8Type;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use itertools::Itertools;

use super::files::file_writer;
use super::parallel::run_all;
use super::route::{BucketRows, columns_of};
use crate::datafile::write::{FileColumn, FileRole, NewFiles};
use crate::format::manifest::{BucketId, DataFileMeta, FileSource};
use crate::format::options::ChangelogProducer;
use crate::format::row_kind::RowKind;
use crate::merge::engine::{Merger, VersionRows, VersionRun, Versions, neutralize};
use crate::merge::sort::sort_by_key;
use crate::table::Table;
use crate::table::commit::BucketChange;

pub const LEVEL_ZERO: FileRole = FileRole::Data { level: 0, source: FileSource::Append };

#[derive(Clone)]
pub struct Flusher {
    pub table: Table,
    /// `None` for an append table.
    pub merger: Option<Merger>,
    pub overwrites: bool,
    pub files: NewFiles,
    pub context: Arc<TaskContext>,
}

impl Flusher {
    /// `pieces` holds, for each prepared column, its pieces in order.
    pub async fn join(self, pieces: Vec<Vec<ArrayRef>>) -> Result<Arc<Buffer>> {
        let whole = |pieces: Vec<ArrayRef>| async move {
            Ok(FileColumn::whole(concat(&pieces.iter().map(AsRef::as_ref).collect_vec())?))
        };
        let columns = run_all(pieces.into_iter().map(whole).collect(), &self.context).await?;
        let stored = self.without_deleted_values(&columns)?;
        Ok(Arc::new(Buffer { flusher: self, columns: stored, input: columns }))
    }

    /// Where a delete removes the row, its values would seed the key's next row, unless a
    /// compaction dropped it first. So it is stored without them.
    fn without_deleted_values(&self, columns: &[FileColumn]) -> Result<Vec<FileColumn>> {
        let (schema, config) = (self.table.schema(), self.table.config());
        let mut stored = columns.to_vec();
        let Some(kinds) = columns.get(schema.fields.len()) else { return Ok(stored) };
        if config.remove_record_on_delete {
            let kinds = kinds.source().as_primitive::<Int8Type>();
            let deletes = BooleanArray::from_unary(kinds, |kind| kind == RowKind::Delete.code());
            for (column, field) in stored.iter_mut().zip(&schema.fields) {
                if deletes.true_count() > 0 {
                    let values = neutralize(column.source(), &deletes, field, schema, config)?;
                    *column = FileColumn::whole(values);
                }
            }
        }
        Ok(stored)
    }

    pub fn logs_input(&self) -> bool {
        let producer = self.table.config().changelog_producer;
        self.merger.is_some() && producer == ChangelogProducer::Input && !self.overwrites
    }
}

pub struct Buffer {
    pub flusher: Flusher,
    /// The table's columns, then on a keyed table the kinds.
    columns: Vec<FileColumn>,
    /// The same columns with the values that the user gave, for the changelog.
    input: Vec<FileColumn>,
}

impl Buffer {
    pub async fn flush(self: Arc<Self>, buckets: Vec<BucketRows>) -> Result<Vec<BucketChange>> {
        let jobs = buckets.into_iter().map(|bucket| self.clone().write_bucket(bucket)).collect();
        run_all(jobs, &self.flusher.context).await
    }

    async fn write_bucket(self: Arc<Self>, mut bucket: BucketRows) -> Result<BucketChange> {
        let Flusher { table, merger, files, context, .. } = &self.flusher;
        let (numbers, rows, id) = (bucket.numbers(), take(&mut bucket.rows), &bucket.id);
        let mut change = BucketChange::new(id.clone(), bucket.total_buckets);
        let Some(merger) = merger else {
            let mut writer = file_writer(table, id, LEVEL_ZERO, files, context)?
                .numbered_from(bucket.first_number);
            writer.write_columns(self.gathered(rows)).await?;
            change.added = writer.finish().await?;
            return Ok(change);
        };
        let sorted = sort_by_key(
            &columns_of(table.schema(), &self.sources(), &table.schema().key_fields()),
            rows,
        )?;
        if self.flusher.logs_input() {
            let each_its_own = Int64Array::from_iter_values(numbers.clone());
            change.changelog = self
                .write(id, FileRole::Changelog, self.logged(sorted.rows.clone()), each_its_own)
                .await?;
        }
        let runs = match &sorted.key_ends {
            None => vec![self.gathered(sorted.rows)],
            Some(key_ends) => self.folded_runs(merger, &sorted.rows, key_ends)?,
        };
        // A run holds a key once, so its rows can share a number, which then takes no space.
        for (number, columns) in (numbers.end - runs.len() as i64..).zip(runs) {
            let shared = Int64Array::from_value(number, columns[0].rows());
            change.added.extend(self.write(id, LEVEL_ZERO, columns, shared).await?);
        }
        Ok(change)
    }

    async fn write(
        &self,
        bucket: &BucketId,
        role: FileRole,
        columns: Vec<FileColumn>,
        numbers: Int64Array,
    ) -> Result<Vec<Arc<DataFileMeta>>> {
        let Flusher { table, files, context, .. } = &self.flusher;
        let mut writer = file_writer(table, bucket, role, files, context)?;
        writer.write_columns(numbered(columns, numbers)).await?;
        writer.finish().await
    }

    fn sources(&self) -> Vec<ArrayRef> {
        self.columns.iter().map(|column| column.source().clone()).collect()
    }

    fn kinds(&self) -> &Int8Array {
        self.columns[self.columns.len() - 1].source().as_primitive()
    }

    pub fn gathered(&self, rows: Vec<u32>) -> Vec<FileColumn> {
        gathered(&self.columns, rows)
    }

    pub fn logged(&self, rows: Vec<u32>) -> Vec<FileColumn> {
        gathered(&self.input, rows)
    }

    /// One run, unless some versions must stay apart until they meet their key's stored ones.
    fn folded_runs(
        &self,
        merger: &Merger,
        rows: &[u32],
        key_ends: &[usize],
    ) -> Result<Vec<Vec<FileColumn>>> {
        let mut columns = self.sources();
        columns.pop();
        let sources = [VersionRows { columns, kinds: Some(self.kinds().clone()) }];
        let rows = rows.iter().map(|&row| (0, row as usize)).collect_vec();
        let all = Versions { sources: &sources, rows: &rows, key_ends };
        if merger.picks_one_version() {
            let winners = merger.picker.pick(&all)?.into_iter().map(|(_, row)| row as u32);
            return Ok(vec![self.gathered(winners.collect())]);
        }
        let fold = |VersionRun { rows, key_ends }: &VersionRun| {
            let folded = merger.fold(&Versions { sources: &sources, rows, key_ends })?;
            let columns = folded.columns.into_iter().chain([Arc::new(folded.kinds) as ArrayRef]);
            Ok(columns.map(FileColumn::whole).collect())
        };
        merger.runs(&all)?.iter().map(fold).collect()
    }
}

fn gathered(columns: &[FileColumn], rows: Vec<u32>) -> Vec<FileColumn> {
    if rows.len() == columns[0].source().len() && rows.is_sorted() {
        return columns.to_vec();
    }
    let order = UInt32Array::from(rows);
    columns.iter().map(|column| column.gathered(order.clone())).collect()
}

/// Puts the sequence numbers in their place, before the kinds.
pub fn numbered(mut columns: Vec<FileColumn>, numbers: Int64Array) -> Vec<FileColumn> {
    columns.insert(columns.len() - 1, FileColumn::whole(Arc::new(numbers)));
    columns
}
