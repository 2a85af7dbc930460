//! Reads a source table into the stage: several ranges at once, or else one snapshot.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;
use tokio::task::coop::unconstrained;

use super::{Repair, overtaken};
use crate::source::Sink;
use crate::source::change::{Chunk, Part};
use crate::source::database::{KeyBound, ReadSpan, TableRead};
use crate::sync::checkpoint::ReadProgress;
use crate::sync::screen::Screener;
use crate::sync::targets::{Target, TargetRole};
use crate::table::commit::BucketChange;
use crate::task::join;
use crate::write::Written;

/// A table of fewer rows is read in one go.
pub const FEWEST_RANGE_ROWS: u64 = 16 << 10;
/// The largest range, as the source stores it. Its data file is about a quarter of that.
const MOST_RANGE_BYTES: u64 = 256 << 20;
const USUAL_ROW_BYTES: u64 = 256;
/// A slow reader's pace. Progress is saved only between ranges, so one should fit an interval.
const ROWS_PER_SECOND: f64 = 200_000.0;
const MOST_READERS: usize = 4;
const RANGES_PER_READER: u64 = 4;
const CHUNKS_AHEAD: usize = 2;

/// The part of a source table that one task reads.
enum ReadUnit {
    Range { after: Option<KeyBound>, last: Option<KeyBound> },
    Snapshot { exact: bool },
}

/// What was read of a [`ReadUnit`], in files that are not committed yet.
struct ReadOutput {
    written: Written,
    rows: u64,
    coerced: u64,
    last: Option<KeyBound>,
    span: Option<ReadSpan>,
}

/// Reads one [`ReadUnit`] into files of the stage.
struct UnitReader {
    read: Arc<dyn TableRead>,
    unit: ReadUnit,
    writer: Target,
    time: i64,
    rows: Arc<AtomicU64>,
}

impl Repair {
    pub(super) async fn read_snapshot(
        &self,
        read: &Arc<dyn TableRead>,
        stage: &mut Target,
    ) -> Result<Option<ReadSpan>> {
        let mut progress = stage.reached.read.clone().unwrap_or_default();
        let unit = ReadUnit::Snapshot { exact: !stage.table.schema().is_keyed() };
        let piece = join(self.spawn_reader(read, unit, stage, progress.ranges, 1)).await?;
        let span = piece.span.clone();
        self.save(stage, &mut progress, vec![piece]).await?;
        Ok(span)
    }

    /// Reads the ranges that the stage lacks. The target commits its position before any progress
    /// is saved, since a later run finds the stage by that position.
    pub(super) async fn read_ranges(
        &self,
        read: &Arc<dyn TableRead>,
        stage: &mut Target,
        target: &mut Target,
    ) -> Result<()> {
        let mut progress = stage.reached.read.clone().unwrap_or_default();
        let readers = target.plan.state.config().target_partitions().clamp(1, MOST_READERS);
        let template =
            Target::new(Arc::clone(&stage.plan), stage.table.clone(), None, stage.reached.clone());
        let (template, first) =
            (&template, (Some(progress.after.clone()), progress.ranges, progress.rows));
        let ranges = stream::try_unfold(first, |(after, number, done)| async move {
            let Some(after) = after else { return Ok(None) };
            let rows = self.range_rows(read.as_ref(), readers, done);
            let last = read.bound(after.as_ref(), rows).await?;
            let unit = ReadUnit::Range { after, last: last.clone() };
            let reading = join(self.spawn_reader(read, unit, template, number, readers));
            Result::<_>::Ok(Some((reading, (last.map(Some), number + 1, done + rows))))
        });
        let mut pieces = ranges.try_buffered(readers).boxed();
        let (mut unsaved, mut saved_at, mut has_place) = (Vec::new(), Instant::now(), false);
        while let Some(piece) = pieces.try_next().await? {
            if let Some(cause) = self.replay.spool.invalidation(&read.facts().schema.name, true) {
                return Err(overtaken(cause));
            }
            let is_last = piece.last.is_none();
            unsaved.push(piece);
            if !is_last && saved_at.elapsed() >= self.interval {
                if !std::mem::replace(&mut has_place, true) {
                    target.commit().await?;
                }
                saved_at = Instant::now();
                self.save(stage, &mut progress, std::mem::take(&mut unsaved)).await?;
            }
        }
        self.save(stage, &mut progress, unsaved).await
    }

    async fn save(
        &self,
        stage: &mut Target,
        progress: &mut ReadProgress,
        pieces: Vec<ReadOutput>,
    ) -> Result<()> {
        let learnt = self.tables.iter().map(|table| self.reader.learnt(table));
        progress.learnt = learnt.take_while(|learnt| !learnt.is_null()).collect();
        save(stage, progress, pieces).await
    }

    /// The server's estimate may be far too low, so ranges also grow with what was read.
    fn range_rows(&self, read: &dyn TableRead, readers: usize, done: u64) -> u64 {
        let facts = read.facts();
        let row_bytes = facts.bytes.checked_div(facts.rows).unwrap_or(USUAL_ROW_BYTES).max(1);
        let in_time = (self.interval.as_secs_f64() * ROWS_PER_SECOND) as u64;
        let share = facts.rows.max(2 * done) / (RANGES_PER_READER * readers as u64);
        share.min(in_time).max(FEWEST_RANGE_ROWS).min(MOST_RANGE_BYTES / row_bytes).max(1)
    }

    fn spawn_reader(
        &self,
        read: &Arc<dyn TableRead>,
        unit: ReadUnit,
        stage: &Target,
        number: u32,
        writers: usize,
    ) -> SpawnedTask<Result<ReadOutput>> {
        let mut writer =
            Target::new(Arc::clone(&stage.plan), stage.table.clone(), None, stage.reached.clone());
        writer.role = TargetRole::Range { number, writers };
        let (read, rows) = (Arc::clone(read), Arc::clone(&self.rows));
        SpawnedTask::spawn(UnitReader { read, unit, writer, time: self.time, rows }.run())
    }
}

impl UnitReader {
    async fn run(mut self) -> Result<ReadOutput> {
        self.writer.table = self.writer.table.reload().await?;
        let (sender, mut chunks) = mpsc::channel::<Chunk>(CHUNKS_AHEAD);
        let mut sink = Sink::new(sender).for_copy();
        sink.set_time(self.time);
        let (read, unit, writer, rows) = (&self.read, &self.unit, &mut self.writer, &self.rows);
        let reading = async move {
            let span = match unit {
                ReadUnit::Range { after, last } => {
                    read.read_range(after.as_ref(), last.as_ref(), &mut sink).await?;
                    None
                }
                ReadUnit::Snapshot { exact } => Some(read.read_snapshot(*exact, &mut sink).await?),
            };
            sink.flush().await.map(|()| span)
        };
        let writing = async move {
            let mut screener = Screener::new(&writer.plan);
            while let Some(mut chunk) = chunks.recv().await {
                for part in std::mem::take(&mut chunk.parts) {
                    if let Part::Rows(changes) = part {
                        let changes = screener.apply(changes)?;
                        rows.fetch_add(changes.ops.len() as u64, Ordering::Relaxed);
                        writer.apply_read(&chunk, changes).await?;
                    }
                }
                tokio::task::yield_now().await;
            }
            Ok(())
        };
        // The source's client polls once for each row, so Tokio's budget would make it yield too
        // often. It still yields when its chunks are not taken.
        let (span, ()) = futures::try_join!(unconstrained(reading), writing)?;
        let (written, rows, coerced) = self.writer.into_files().await?;
        let last = if let ReadUnit::Range { last, .. } = self.unit { last } else { None };
        Ok(ReadOutput { written, rows, coerced, last, span })
    }
}

/// Commits the pieces, which follow each other, to the stage.
async fn save(
    stage: &mut Target,
    progress: &mut ReadProgress,
    pieces: Vec<ReadOutput>,
) -> Result<()> {
    stage.table = stage.table.reload().await?;
    let (files, mut changes) = (stage.table.new_files(), Vec::new());
    for piece in pieces {
        files.record(piece.written.files.keep());
        changes.extend(piece.written.changes);
        progress.whole_tables += usize::from(piece.last.is_none());
        (progress.after, progress.ranges) = (piece.last, progress.ranges + 1);
        (progress.rows, progress.coerced) =
            (progress.rows + piece.rows, progress.coerced + piece.coerced);
    }
    // A range's last key may be of a row or column that the screen keeps out of every file. So
    // under a screen it is stored only if it is an integer.
    let is_number = |bound: &KeyBound| {
        stage.table.schema().key_fields().iter().all(|field| field.data_type.kind.is_integer())
            && !bound.0.is_empty()
    };
    let may_store = stage.plan.screen.is_empty() || progress.after.as_ref().is_none_or(is_number);
    match may_store {
        true => stage.reached.read = Some(progress.clone()),
        false => stage.reached.read.get_or_insert_default().ranges = progress.ranges,
    }
    let changes = BucketChange::by_bucket(changes).into_values().collect();
    let base = stage.table.latest_snapshot().await?;
    stage
        .commit_files(Written { base, changes, named_partitions: Vec::new(), rows: 0, files })
        .await
}
