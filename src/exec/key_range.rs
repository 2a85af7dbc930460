//! Finds the rows of each run that a task must merge: those in its range of keys that the
//! filters on keys let through.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::{Result, ScalarValue, internal_datafusion_err};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column as ColumnExpr, lit};
use futures::{StreamExt, TryStreamExt, stream};

use super::group::OpenGroup;
use super::pieces::{Piece, Pieces, rows_in_groups};
use super::reading::Reading;
use super::scan::{ScanGroup, rows_of};
use super::tasks::ScanTask;
use crate::datafile::read::{Budget, Predicate, Selection};
use crate::format::binary_row::{BinaryRow, SortKey};
use crate::merge::keys::rows_below;

/// The keys that a task covers.
pub struct KeyRange {
    reading: Arc<Reading>,
    section: usize,
    start: Option<KeyCut>,
    end: Option<KeyCut>,
    /// A filter on keys that is selective enough to run below the merge.
    predicate: Option<Predicate>,
}

impl KeyRange {
    pub async fn of(reading: &Arc<Reading>, task: &ScanTask) -> Result<Arc<Self>> {
        let largest_run = reading.scan.sections[task.section].largest_run();
        let cut = async |row: usize| match (1..rows_of(largest_run)).contains(&row) {
            true => KeyCut::at(reading, largest_run, row).await.map(Some),
            false => Ok(None),
        };
        let (start, end) = (cut(task.rows.start).await?, cut(task.rows.end).await?);
        let mut predicate = reading.scan.key_predicate()?;
        if let Some(keys) = &predicate
            && !reading.scan.is_lookup
            && !halves(reading, keys, largest_run, task.rows.clone()).await?
        {
            predicate = None;
        }
        let reading = Arc::clone(reading);
        Ok(Arc::new(Self { reading, section: task.section, start, end, predicate }))
    }

    /// Whether a filter leaves keys out, so that what the merge finds holds for this query only.
    pub fn is_filtered(&self) -> bool {
        self.predicate.is_some()
    }

    /// The pieces of each run, opened as they are reached.
    pub fn runs(self: &Arc<Self>) -> Vec<Pieces> {
        let run = |groups: &Vec<Arc<ScanGroup>>| {
            let range = Arc::clone(self);
            let pieces = stream::iter(groups.clone()).then(move |g| Arc::clone(&range).pieces(g));
            let range = Arc::clone(self);
            let pieces = pieces.map_ok(|pieces| stream::iter(pieces).map(Ok)).try_flatten();
            pieces.and_then(move |piece| Arc::clone(&range).narrow(piece)).boxed()
        };
        self.reading.scan.sections[self.section].runs.iter().map(run).collect()
    }

    async fn pieces(self: Arc<Self>, group: Arc<ScanGroup>) -> Result<Vec<Piece>> {
        let open = OpenGroup::new(&self.reading, &group, true);
        let mut rows = 0..group.rows();
        if let Some(cut) = &self.start {
            rows.start = cut.position(&self.reading, &open).await?;
        }
        if let Some(cut) = &self.end {
            rows.end = cut.position(&self.reading, &open).await?;
        }
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        Piece::all_of(open, &self.reading.scan.key_columns(), rows, self.predicate.as_ref()).await
    }

    /// Pages end at different keys in each run, so only an exact test treats all versions alike.
    async fn narrow(self: Arc<Self>, mut piece: Piece) -> Result<Piece> {
        if let Some(predicate) = &self.predicate {
            piece.prune(&self.reading, predicate).await?;
            piece.narrow(predicate, self.reading.budget, |rows| rows).await?;
        }
        Ok(piece)
    }
}

/// Whether the bounds of pages rule out at least half of these rows.
async fn halves(
    reading: &Arc<Reading>,
    predicate: &Predicate,
    largest_run: &[Arc<ScanGroup>],
    rows: Range<usize>,
) -> Result<bool> {
    let mut kept = 0;
    for (group, rows) in rows_in_groups(largest_run, rows.clone()) {
        let group = OpenGroup::new(reading, &group, true);
        kept += group.prune(predicate, &Selection::all(rows)).await?.count();
    }
    Ok(kept <= rows.len() / 2)
}

/// The key at which one task ends and the next begins.
struct KeyCut {
    key: Vec<ArrayRef>,
    sort_key: SortKey,
    /// Passes every row from the key on.
    reached: Option<Predicate>,
}

impl KeyCut {
    async fn at(
        reading: &Arc<Reading>,
        largest_run: &[Arc<ScanGroup>],
        row: usize,
    ) -> Result<Self> {
        let missing = || internal_datafusion_err!("the run has no row {row}");
        let (group, rows) = rows_in_groups(largest_run, row..row + 1).pop().ok_or_else(missing)?;
        let (group, columns) = (OpenGroup::new(reading, &group, true), reading.scan.key_columns());
        let mut batches = group.read(&columns, Selection::all(rows), reading.budget).await?;
        let key = batches.try_next().await?.ok_or_else(missing)?.columns;

        let fields = reading.scan.schema.key_fields();
        let sort_key = BinaryRow::from_columns(&key, &fields, 0)?.sort_key(&fields)?;
        let first = ScalarValue::try_from_array(&key[0], 0)?;
        // SQL does not order NULL, and orders floats otherwise than keys are sorted.
        let is_ordered = !first.is_null() && !first.data_type().is_floating();
        let column = Arc::new(ColumnExpr::new(&fields[0].name, 0));
        let reached = Arc::new(BinaryExpr::new(column, Operator::GtEq, lit(first))) as _;
        Ok(Self { key, sort_key, reached: Predicate::all(is_ordered.then_some(reached), &fields)? })
    }

    /// The number of a group's rows that come before the key.
    async fn position(&self, reading: &Reading, open: &OpenGroup) -> Result<usize> {
        let (files, rows) = (&open.group.files, open.group.rows());
        if self.sort_key <= files.min_key {
            return Ok(0);
        }
        if self.sort_key > files.max_key {
            return Ok(rows);
        }
        let mut position = match &self.reached {
            Some(reached) => open.prune(reached, &Selection::all(0..rows)).await?.first(),
            None => Some(0),
        }
        .unwrap_or(rows);
        let budget = Budget { may_stop_early: true, ..reading.budget };
        let mut batches =
            open.read(&reading.scan.key_columns(), Selection::all(position..rows), budget).await?;
        while let Some(batch) = batches.try_next().await? {
            let below = rows_below(&batch.columns, &self.key)?;
            position += below;
            if below < batch.rows {
                break;
            }
        }
        Ok(position)
    }
}
