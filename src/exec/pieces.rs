//! Scans rows that are known to count, so that any filter may prune them.

use std::future::ready;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::BooleanBufferBuilder;
use datafusion::common::Result;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::group::{OPEN_AHEAD, OpenGroup};
use super::reading::{Batches, Reading};
use super::scan::{ScanColumn, ScanGroup};
use super::stored_masks::counted;
use super::tasks::ScanTask;
use crate::datafile::read::{Budget, Grain, Predicate, Selection};

/// A filter that passes fewer than one row in this many is run before other columns are decoded.
const SELECTIVE: usize = 200;

pub type Pieces = BoxStream<'static, Result<Piece>>;

/// Some rows of one row group.
#[derive(Clone)]
pub struct Piece {
    pub group: Arc<OpenGroup>,
    pub selection: Selection,
}

impl Piece {
    /// The visible rows among `rows`, a row group of `columns` at a time. Row groups at either end
    /// that cannot pass `filter` are left out before their masks are made.
    pub async fn all_of(
        group: Arc<OpenGroup>,
        columns: &[ScanColumn],
        mut rows: Range<usize>,
        filter: Option<&Predicate>,
    ) -> Result<Vec<Self>> {
        if let Some(filter) = filter {
            let all = Selection::all(rows);
            rows = group.prune_by(Grain::RowGroups, filter, &all).await?.extent();
            group.reading.metrics.rows_pruned.add(all.count() - rows.len());
            if rows.is_empty() {
                return Ok(Vec::new());
            }
        }
        let parts = group.by_row_group(columns, counted(&group, rows).await?).await?.into_iter();
        Ok(parts.map(|selection| Self { group: Arc::clone(&group), selection }).collect())
    }

    /// Leaves out the pages that cannot pass.
    pub async fn prune(&mut self, reading: &Reading, predicate: &Predicate) -> Result<()> {
        let pruned = self.group.prune(predicate, &self.selection).await?;
        reading.metrics.rows_pruned.add(self.selection.count() - pruned.count());
        self.selection = pruned;
        Ok(())
    }

    /// Leaves out the rows that do not pass. Gives up, with false, once more than `most` of the
    /// rows so far have passed.
    pub async fn narrow(
        &mut self,
        predicate: &Predicate,
        budget: Budget,
        most: fn(usize) -> usize,
    ) -> Result<bool> {
        let columns = ScanColumn::of_fields(&predicate.fields);
        let mut batches = self.group.read(&columns, self.selection.clone(), budget).await?;
        let (mut keep, mut passed) = (BooleanBufferBuilder::new(0), 0);
        while let Some(batch) = batches.try_next().await? {
            let mask = predicate.evaluate(batch.columns, batch.rows)?;
            passed += mask.count_set_bits();
            keep.append_buffer(&mask);
            if passed > most(keep.len()) {
                return Ok(false);
            }
        }
        self.selection = self.selection.refine(keep.finish());
        Ok(true)
    }

    async fn read(mut self, reading: Arc<Reading>) -> Result<Batches> {
        let (scan, budget) = (&reading.scan, reading.budget);
        if let Some(dynamic) = scan.dynamic_predicate()? {
            self.prune(&reading, &dynamic).await?;
        }
        let Some(filter) = &reading.filter else {
            return self.group.read(&scan.columns, self.selection, budget).await;
        };
        self.prune(&reading, filter).await?;
        let is_filtered = |id| filter.fields.iter().any(|field| field.id == id);
        let can_skip = self.group.group.members[0].file.is_parquet();
        let probing = Budget { may_stop_early: true, ..budget };
        if can_skip
            && !scan.field_ids().all(is_filtered)
            && self.narrow(filter, probing, |rows| rows / SELECTIVE + 16).await?
        {
            return self.group.read(&scan.columns, self.selection, budget).await;
        }
        let batches = self.group.read(&reading.columns, self.selection, budget).await?;
        Ok(batches.and_then(move |batch| ready(reading.finish(batch))).boxed())
    }
}

pub fn read(
    reading: Arc<Reading>,
    pieces: impl Stream<Item = Result<Piece>> + Send + 'static,
) -> Batches {
    pieces.and_then(move |piece| piece.read(Arc::clone(&reading))).try_flatten().boxed()
}

/// Reads sections that need no merge.
pub fn read_tasks(reading: Arc<Reading>, tasks: &[ScanTask]) -> Batches {
    let scan = &reading.scan;
    let parts = tasks.iter().flat_map(|task| {
        rows_in_groups(&scan.groups_to_cut(&scan.sections[task.section]), task.rows.clone())
    });
    let opener = Arc::clone(&reading);
    let open = move |(group, rows): (Arc<ScanGroup>, Range<usize>)| {
        let (group, reading) = (OpenGroup::new(&opener, &group, false), Arc::clone(&opener));
        async move { Piece::all_of(group, &reading.columns, rows, reading.filter.as_ref()).await }
    };
    let ahead = if reading.budget.may_stop_early { 1 } else { OPEN_AHEAD };
    let opened = stream::iter(parts.collect_vec()).map(open).buffered(ahead);
    read(reading, opened.map_ok(|pieces| stream::iter(pieces).map(Ok)).try_flatten())
}

/// Finds a range of rows in groups that are laid end to end.
pub fn rows_in_groups(
    groups: &[Arc<ScanGroup>],
    rows: Range<usize>,
) -> Vec<(Arc<ScanGroup>, Range<usize>)> {
    let mut start = 0;
    let part = |group: &Arc<ScanGroup>| {
        let local = |row: usize| row.saturating_sub(start).min(group.rows());
        let local = local(rows.start)..local(rows.end);
        start += group.rows();
        (!local.is_empty()).then(|| (Arc::clone(group), local))
    };
    groups.iter().filter_map(part).collect()
}
