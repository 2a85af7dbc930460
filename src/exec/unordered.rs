//! Merges runs in step where no order is wanted, and reads other columns only as they are yielded.
//!
//! The keys and the columns that fold are read ahead. Once every row of a run's batch is settled,
//! its other columns are decoded, masked and passed on while they are still in the processor's
//! cache. A folded row takes them from its key's last version.

use std::sync::Arc;

use datafusion::arrow::array::UInt32Array;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{concat, take_arrays};
use datafusion::common::{Result, internal_datafusion_err};
use futures::TryStreamExt;
use itertools::Itertools;

use super::matcher::{VersionFolder, masks_of};
use super::pieces::Pieces;
use super::reading::{Batch, Batches, Reading, place};
use super::runs::{MaskBuilders, RunSlice, Runs};
use super::scan::{ScanColumn, ScanSection};
use crate::datafile::read::Budget;
use crate::merge::keys::Repeats;

pub struct UnorderedMerge {
    reading: Arc<Reading>,
    runs: Runs,
    folder: VersionFolder,
    /// The positions of the wanted columns that the matcher reads.
    early: Vec<usize>,
    /// The other wanted columns.
    late: Vec<ScanColumn>,
    /// Where each of [`Reading::columns`] is among the early and then the late columns.
    outputs: Vec<usize>,
    /// For the late columns of one run.
    budget: Budget,
    /// Of each run's current batch, the rows that count as they are.
    passing: MaskBuilders,
    /// Of the same, the last versions of keys that were folded.
    folded: MaskBuilders,
    waiting: Vec<Waiting>,
}

/// What one run holds between steps.
#[derive(Default)]
struct Waiting {
    /// The early columns of the folded rows so far.
    folded: Vec<Batch>,
    /// The late columns of the current piece, and how many of its rows are still to be yielded.
    late: Option<(Batches, usize)>,
    head: Batch,
}

impl UnorderedMerge {
    pub fn new(reading: Arc<Reading>, section: &ScanSection, runs: Vec<Pieces>) -> Result<Self> {
        let mut folder = VersionFolder::new(&reading.scan, section)?;
        let wanted = reading.columns.iter().copied();
        let (early, late): (Vec<_>, Vec<_>) =
            wanted.clone().unique().partition(|column| folder.matcher.columns.contains(column));
        let half = Budget { bytes: reading.budget.bytes / 2, ..reading.budget };
        let early_budget = if late.is_empty() { reading.budget } else { half };
        Ok(Self {
            outputs: place(&mut [&early[..], &late[..]].concat(), wanted),
            early: place(&mut folder.matcher.columns, early),
            waiting: runs.iter().map(|_| Waiting::default()).collect(),
            budget: Budget { bytes: half.bytes / runs.len().max(1), ..half },
            runs: Runs::new(&reading, runs, &folder.matcher.columns, early_budget),
            passing: MaskBuilders::new(section),
            folded: MaskBuilders::new(section),
            reading: Arc::clone(&reading),
            folder,
            late,
        })
    }

    pub async fn next(mut self) -> Result<Option<(Vec<Batch>, Self)>> {
        let Some(sources) = self.runs.next().await? else { return Ok(None) };
        let (passing, folded) = self.settle(&sources)?;
        let mut batches = Vec::new();
        for (source, passing, folded) in itertools::izip!(&sources, passing, folded) {
            let kept = passing.count_set_bits() + folded.count_set_bits();
            self.reading.metrics.rows_dropped.add(source.batch.rows - kept);
            let passing = self.passing.add(source.run, &passing, source.whole.rows);
            let folded = self.folded.add(source.run, &folded, source.whole.rows);
            if let Some((passing, folded)) = passing.zip(folded) {
                batches.extend(self.complete(source, passing, folded).await?);
            }
        }
        Ok(Some((batches, self)))
    }

    /// For each source, the rows that count as they are, and those that stand for folded rows.
    fn settle(&mut self, sources: &[RunSlice]) -> Result<(Vec<BooleanBuffer>, Vec<BooleanBuffer>)> {
        let none = || sources.iter().map(|s| BooleanBuffer::new_unset(s.batch.rows)).collect();
        match sources {
            [source] => return Ok((vec![self.folder.matcher.alone(source)], none())),
            _ if !self.folder.folds => return Ok((self.folder.matcher.masks(sources)?, none())),
            _ => {}
        }
        let Repeats { singles, repeated } = self.folder.matcher.repeats(sources)?;
        let singles = self.folder.matcher.without_retractions(sources, singles);
        if repeated.key_ends.is_empty() {
            return Ok((singles, none()));
        }
        let (mut batch, last) = self.folder.fold(sources, &repeated, &self.early)?;
        if !last.is_sorted() {
            let order = (0..last.len() as u32).sorted_by_key(|&key| last[key as usize]);
            batch.columns =
                take_arrays(&batch.columns, &UInt32Array::from_iter_values(order), None)?;
        }
        let masks = masks_of(sources, last);
        for (source, mask) in sources.iter().zip(&masks).filter(|(_, mask)| mask.has_true()) {
            self.waiting[source.run].folded.push(batch.take_front(mask.count_set_bits()));
        }
        Ok((singles, masks))
    }

    /// The rows that count in the batch that `source` ends.
    async fn complete(
        &mut self,
        source: &RunSlice,
        passing: BooleanBuffer,
        folded: BooleanBuffer,
    ) -> Result<Vec<Batch>> {
        let mut stored_rows = source.whole.project(&self.early);
        let mut folded_rows = joined(std::mem::take(&mut self.waiting[source.run].folded))?;
        let (mut batches, mut start) = (Vec::new(), 0);
        while start < passing.len() {
            let late = self.late_rows(source, passing.len() - start).await?;
            let [passing, folded] = [&passing, &folded].map(|mask| mask.slice(start, late.rows));
            start += late.rows;
            let stored = stored_rows.take_front(late.rows);
            if passing.has_true() {
                batches.push(self.output(stored.filter(&passing)?, late.filter(&passing)?)?);
            }
            if folded.has_true() {
                let late = late.filter(&folded)?;
                batches.push(self.output(folded_rows.take_front(late.rows), late)?);
            }
        }
        Ok(batches)
    }

    /// The late columns of a run's next rows: at least one, and at most `most`.
    async fn late_rows(&mut self, source: &RunSlice, most: usize) -> Result<Batch> {
        if self.late.is_empty() {
            return Ok(Batch { columns: Vec::new(), rows: most });
        }
        let (run, piece) = (&mut self.waiting[source.run], &source.piece);
        let (mut batches, left) = match run.late.take() {
            Some(open) => open,
            None => {
                let batches = piece.group.read(&self.late, piece.selection.clone(), self.budget);
                (batches.await?, source.piece_rows)
            }
        };
        if run.head.rows == 0 {
            let head = batches.try_next().await?;
            run.head = head.ok_or_else(|| internal_datafusion_err!("a piece ends too early"))?;
        }
        let batch = run.head.take_front(most.min(run.head.rows));
        run.late = (batch.rows < left).then(|| (batches, left - batch.rows));
        Ok(batch)
    }

    fn output(&self, mut early: Batch, late: Batch) -> Result<Batch> {
        early.columns.extend(late.columns);
        self.reading.finish(early.project(&self.outputs))
    }
}

fn joined(batches: Vec<Batch>) -> Result<Batch> {
    let column = |position: usize| {
        concat(&batches.iter().map(|batch| batch.columns[position].as_ref()).collect_vec())
    };
    let width = batches.first().map_or(0, |batch| batch.columns.len());
    let rows = batches.iter().map(|batch| batch.rows).sum();
    Ok(Batch { columns: (0..width).map(column).try_collect()?, rows })
}
