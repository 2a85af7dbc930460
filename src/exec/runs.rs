//! Reads the sorted runs of a task in step, so that all versions of a key arrive together.
//!
//! One future polls every run, so no run can wait for another, and the runs share one budget.

use std::sync::Arc;

use datafusion::arrow::array::BooleanBufferBuilder;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::common::Result;
use futures::future::try_join_all;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use super::pieces::{Piece, Pieces};
use super::reading::{Batch, Reading};
use super::scan::{ScanColumn, ScanSection};
use crate::datafile::read::Budget;
use crate::merge::keys::complete_rows;

/// How many runs fetch at once.
const CONCURRENT_RUNS: usize = 16;

/// Consecutive rows of one run, as one step of a merge takes them.
pub struct RunSlice {
    pub run: usize,
    pub piece: Arc<Piece>,
    /// How many rows the whole piece selects.
    pub piece_rows: usize,
    pub batch: Batch,
    /// The batch that these rows are a part of, as it was read.
    pub whole: Arc<Batch>,
}

/// For each run, a mask that is put together over several steps.
pub struct MaskBuilders(Vec<BooleanBufferBuilder>);

impl MaskBuilders {
    pub fn new(section: &ScanSection) -> Self {
        Self(section.runs.iter().map(|_| BooleanBufferBuilder::new(0)).collect())
    }

    /// Adds to the mask of a run, and hands it over once it covers `rows` rows.
    pub fn add(&mut self, run: usize, mask: &BooleanBuffer, rows: usize) -> Option<BooleanBuffer> {
        let builder = &mut self.0[run];
        builder.append_buffer(mask);
        (builder.len() == rows).then(|| builder.finish())
    }
}

struct OpenRun {
    sources: BoxStream<'static, Result<RunSlice>>,
    /// `None` before the first batch and after the last.
    head: Option<RunSlice>,
}

impl OpenRun {
    fn is_spent(&self) -> bool {
        self.head.as_ref().is_none_or(|head| head.batch.rows == 0)
    }

    async fn refill(&mut self) -> Result<()> {
        self.head = self.sources.try_next().await?;
        Ok(())
    }
}

pub struct Runs {
    runs: Vec<OpenRun>,
    key_count: usize,
}

impl Runs {
    /// `columns` begin with the key. `budget` is for all runs together.
    pub fn new(
        reading: &Reading,
        runs: Vec<Pieces>,
        columns: &[ScanColumn],
        budget: Budget,
    ) -> Self {
        reading.metrics.runs_merged.add(runs.len());
        let budget = Budget { bytes: budget.bytes / runs.len().max(1), ..budget };
        let columns: Arc<[ScanColumn]> = columns.into();
        let run = |(run, pieces): (usize, Pieces)| {
            let columns = Arc::clone(&columns);
            let read = move |piece| sources(run, Arc::new(piece), Arc::clone(&columns), budget);
            OpenRun { sources: pieces.and_then(read).try_flatten().boxed(), head: None }
        };
        let runs = runs.into_iter().enumerate().map(run).collect();
        Self { runs, key_count: reading.scan.key_columns().len() }
    }

    /// Every version of the next keys, in sources that are ordered by their files' sequence
    /// numbers.
    pub async fn next(&mut self) -> Result<Option<Vec<RunSlice>>> {
        tokio::task::coop::consume_budget().await;
        let mut spent = self.runs.iter_mut().filter(|run| run.is_spent()).collect_vec();
        for runs in spent.chunks_mut(CONCURRENT_RUNS) {
            let refills: Vec<_> = runs.iter_mut().map(|run| run.refill()).collect();
            try_join_all(refills).await?;
        }
        self.runs.retain(|run| run.head.is_some());
        let heads = self.runs.iter_mut().filter_map(|run| run.head.as_mut()).collect_vec();
        let keys = heads.iter().map(|head| &head.batch.columns[..self.key_count]).collect_vec();
        let counts = complete_rows(&keys)?;
        let sources = heads.into_iter().zip(counts).filter(|(_, rows)| *rows > 0);
        let sources = sources.map(|(head, rows)| RunSlice {
            run: head.run,
            piece: Arc::clone(&head.piece),
            piece_rows: head.piece_rows,
            batch: head.batch.take_front(rows),
            whole: Arc::clone(&head.whole),
        });
        let sources = sources.sorted_by_key(|source| source.piece.group.group.sequence_range());
        Ok(Some(sources.collect_vec()).filter(|sources| !sources.is_empty()))
    }
}

async fn sources(
    run: usize,
    piece: Arc<Piece>,
    columns: Arc<[ScanColumn]>,
    budget: Budget,
) -> Result<BoxStream<'static, Result<RunSlice>>> {
    let batches = piece.group.read(&columns, piece.selection.clone(), budget).await?;
    let piece_rows = piece.selection.count();
    let source = move |batch: Batch| {
        let whole = Arc::new(batch.clone());
        RunSlice { run, piece: Arc::clone(&piece), piece_rows, batch, whole }
    };
    Ok(batches.map_ok(source).boxed())
}
