//! Writes a full buffer: for each bucket, a sorted run that holds each key once.

use std::mem::take;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int8Array, Int64Array, UInt32Array};
use datafusion::arrow::compute::concat;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use itertools::Itertools;

use super::files::file_writer;
use super::route::{BucketRows, columns_of};
use super::tasks::run_all;
use crate::datafile::write::{Column, FileRole, NewFiles};
use crate::format::manifest::{BucketId, DataFileMeta, FileSource};
use crate::format::options::ChangelogProducer;
use crate::format::row_kind::RowKind;
use crate::merge::engine::{Merger, Rows, Versions};
use crate::merge::sort::sort_by_key;
use crate::table::Table;
use crate::table::commit::BucketChange;

pub const LEVEL_ZERO: FileRole = FileRole::Data { level: 0, source: FileSource::Append };
/// A key that is retracted more often than this in one flush has its middle versions folded
/// together, as Java folds all of them. A stream of -U, +U pairs cancels out there.
const MOST_RUNS: usize = 16;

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
            Ok(Column::whole(concat(&pieces.iter().map(AsRef::as_ref).collect_vec())?))
        };
        let columns = run_all(pieces.into_iter().map(whole).collect(), &self.context).await?;
        Ok(Arc::new(Buffer { flusher: self, columns }))
    }

    pub fn logs_input(&self) -> bool {
        let producer = self.table.config().changelog_producer;
        self.merger.is_some() && producer == ChangelogProducer::Input && !self.overwrites
    }
}

pub struct Buffer {
    pub flusher: Flusher,
    /// The table's columns, then on a keyed table the kinds.
    columns: Vec<Column>,
}

/// Some versions of some keys, as [`Versions`] lists them.
#[derive(Default)]
struct Run {
    rows: Vec<(usize, usize)>,
    key_ends: Vec<usize>,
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
                .write(id, FileRole::Changelog, self.gathered(sorted.rows.clone()), each_its_own)
                .await?;
        }
        let runs = match &sorted.key_ends {
            None => vec![self.gathered(sorted.rows)],
            Some(key_ends) => self
                .runs(merger, &sorted.rows, key_ends)
                .iter()
                .map(|run| self.fold(merger, run))
                .try_collect()?,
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
        columns: Vec<Column>,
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

    pub fn gathered(&self, rows: Vec<u32>) -> Vec<Column> {
        if rows.len() == self.columns[0].source().len() && rows.is_sorted() {
            return self.columns.clone();
        }
        let order = UInt32Array::from(rows);
        self.columns.iter().map(|column| column.gathered(order.clone())).collect()
    }

    /// One run, unless a retraction must stay apart until it meets the key's stored versions.
    fn runs(&self, merger: &Merger, rows: &[u32], key_ends: &[usize]) -> Vec<Run> {
        let (mut runs, kinds): (Vec<Run>, _) = (Vec::new(), self.kinds());
        let delete_resets = self.flusher.table.config().remove_record_on_delete;
        for (start, &end) in std::iter::once(0).chain(key_ends.iter().copied()).zip(key_ends) {
            let kind = |index: usize| kinds.value(rows[index] as usize);
            let is_whole = merger.folds_retractions_early()
                || !(start..end).any(|index| RowKind::retracts(kind(index)));
            let parts = (!is_whole).then(|| split_at_retractions(start..end, kind, delete_resets));
            for (index, part) in
                parts.as_deref().unwrap_or(std::slice::from_ref(&(start..end))).iter().enumerate()
            {
                if index == runs.len() {
                    runs.push(Run::default());
                }
                let run = &mut runs[index];
                run.rows.extend(rows[part.clone()].iter().map(|&row| (0, row as usize)));
                run.key_ends.push(run.rows.len());
            }
        }
        runs
    }

    fn fold(&self, merger: &Merger, run: &Run) -> Result<Vec<Column>> {
        let mut columns = self.sources();
        columns.pop();
        let sources = [Rows { columns, kinds: Some(self.kinds().clone()) }];
        let versions = Versions { sources: &sources, rows: &run.rows, key_ends: &run.key_ends };
        if merger.picks_one_version() {
            return Ok(self.gathered(
                merger.pick(&versions)?.into_iter().map(|(_, row)| row as u32).collect(),
            ));
        }
        let folded = merger.fold(&versions)?;
        Ok(folded
            .columns
            .into_iter()
            .chain([Arc::new(folded.kinds) as ArrayRef])
            .map(Column::whole)
            .collect())
    }
}

/// Puts the sequence numbers in their place, before the kinds.
pub fn numbered(mut columns: Vec<Column>, numbers: Int64Array) -> Vec<Column> {
    columns.insert(columns.len() - 1, Column::whole(Arc::new(numbers)));
    columns
}

/// Cuts one key's versions into parts that can each be folded alone, oldest first.
fn split_at_retractions(
    versions: Range<usize>,
    kind: impl Fn(usize) -> i8,
    delete_resets: bool,
) -> Vec<Range<usize>> {
    let last_reset =
        versions.clone().rfind(|&index| delete_resets && kind(index) == RowKind::Delete.code());
    let start = last_reset.unwrap_or(versions.start);
    let is_cut =
        |&index: &usize| RowKind::retracts(kind(index - 1)) || RowKind::retracts(kind(index));
    let mut cuts: Vec<usize> = [start]
        .into_iter()
        .chain((start + 1..versions.end).filter(is_cut))
        .chain([versions.end])
        .collect();
    if cuts.len() > MOST_RUNS {
        cuts.drain(MOST_RUNS / 2..cuts.len() - MOST_RUNS / 2);
    }
    cuts.into_iter().tuple_windows().map(|(start, end)| start..end).collect()
}
