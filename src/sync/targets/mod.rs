//! One table that a sync writes: its pending rows, and the position that they bring it to.
//!
//! Say a chunk has one transaction, which updates a row of `orders` and has a new column.
//!
//! 1. [`apply`] adds the column to the table, converts the old and the new row, and moves the
//!    checkpoint [`Target::reached`] past the transaction. Before that, [`recast`] marks deleted
//!    rows and widens flags where the target needs it.
//! 2. The rows are [`held`] in memory, and go to a writer once they are many or a commit is due.
//! 3. At the next round, [`background`] hands the pending rows to a task, so that the driver can go
//!    on reading.
//! 4. There [`commit`] stores the files and the checkpoint in one snapshot. The driver later
//!    *settles* the target: it takes over the task's result, which updates [`Target::committed`].
//!
//! A table without a key deletes through [`removals`], and a TRUNCATE goes through [`truncate`].
//!
//! Rows and position are committed together or dropped together. A transaction that spans chunks
//! starts on a fresh commit, so dropping an unfinished transaction never loses a whole one.

mod apply;
mod background;
mod commit;
mod held;
mod recast;
mod removals;
mod truncate;

use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::{Int8Array, RecordBatch};
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::Expr;
use tokio_util::sync::CancellationToken;

pub use self::apply::{ApplyFailure, located};
use self::background::Background;
pub use self::background::{settle_all, try_settle_all};
pub use self::commit::is_rival;
use self::held::HeldChanges;
use self::removals::Removals;
use super::checkpoint::{Checkpoint, TableState};
use super::cut::{CutVersion, Promise};
use super::plan::TargetPlan;
use super::report::Tally;
use super::run::SyncRun;
use super::uncommitted::Uncommitted;
use crate::exec::execute;
use crate::format::schema_change::SchemaChange;
use crate::format::snapshot::Snapshot;
use crate::read::{self, ReadRequest};
use crate::source::transient;
use crate::table::split::Split;
use crate::table::{ScanFilter, Table};
use crate::write::{Backlog, TableWriter};

/// Each key range of a repair's read has this many sequence numbers to itself.
const NUMBERS_PER_RANGE: i64 = 1 << 32;
/// Held rows go to the writer beyond this size.
const HELD_BYTES: usize = 4 << 20;
/// The limit while a background task runs, since the writer would have to wait for that task.
const HELD_BYTES_WHILE_BUSY: usize = 64 << 20;

/// A table that a sync writes, with its pending rows and its checkpoint.
pub struct Target {
    pub plan: Arc<TargetPlan>,
    pub table: Table,
    pub role: TargetRole,
    /// The checkpoint's text as the table has stored it. A commit must still find it there.
    stored: Option<String>,
    pub committed: Checkpoint,
    /// The checkpoint that a commit of the pending rows would store.
    pub reached: Checkpoint,
    pub committed_at: Instant,
    /// The committed rows hold all that the source did before this time.
    pub current_at: Option<i64>,
    pub tally: Tally,
    /// The version that the last commit made, or will make if it is still under way.
    version: Promise,
    /// Set in a stream, whose commits wait while a statement has claimed the table. Stopping the
    /// stream ends the wait.
    stop: Option<CancellationToken>,
    /// Whether rows have had to be looked up, so that it pays to remember the pending keys.
    looks_up: bool,
    pending: PendingWrite,
    backlog: Backlog,
    background: Option<Background>,
}

/// What a [`Target`] writes, which decides how it treats the rows that it gets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TargetRole {
    /// The user's table.
    Mirror,
    /// The user's table while it follows the log without taking rows, since a repair will bring
    /// them.
    Skipping,
    /// A hidden table that is being brought to what the source holds.
    Stage,
    /// Writes the key range `number` of a stage, as one of `writers` that run at once.
    Range { number: u32, writers: usize },
}

/// All that a target has taken since its last commit began.
#[derive(Default)]
struct PendingWrite {
    held: HeldChanges,
    writer: Option<TableWriter>,
    /// Whether the next commit must store the position, even if no row comes.
    is_touched: bool,
    replaces: Replaces,
    /// Whether the writer holds part of a transaction, and nothing else.
    is_open: bool,
    changes: u64,
    coerced: u64,
    keys: Uncommitted,
    removals: Removals,
}

/// The stored rows that the pending ones take the place of.
#[derive(Default)]
enum Replaces {
    #[default]
    Nothing,
    Everything,
    /// The rows of this snapshot. Those that are to stay are written again.
    Snapshot(Arc<Snapshot>),
}

impl TargetRole {
    fn is_staged(self) -> bool {
        matches!(self, Self::Stage | Self::Range { .. })
    }
}

impl PendingWrite {
    fn has_rows(&self) -> bool {
        self.writer.is_some() || !self.held.is_empty()
    }

    fn overwrites(&self) -> bool {
        !matches!(self.replaces, Replaces::Nothing)
    }
}

impl Target {
    pub fn new(
        plan: Arc<TargetPlan>,
        table: Table,
        stored: Option<String>,
        checkpoint: Checkpoint,
    ) -> Self {
        let version = Promise::default();
        if let Some((snapshot, stored)) = table.last_seen().zip(stored.as_ref()) {
            version.get_or_init(|| CutVersion::new(snapshot.id, stored));
        }
        Self {
            plan,
            table,
            role: TargetRole::Mirror,
            stored,
            committed: checkpoint.clone(),
            reached: checkpoint,
            committed_at: Instant::now(),
            current_at: None,
            tally: Tally::default(),
            version,
            stop: None,
            looks_up: false,
            pending: PendingWrite::default(),
            backlog: Backlog::new(None),
            background: None,
        }
    }

    pub fn in_run(self, run: &SyncRun) -> Self {
        Self {
            tally: run.report.tally_of(&self.plan.name),
            backlog: Backlog::new(run.compactor.clone()),
            stop: run.control.streaming.then(|| run.control.stop.clone()),
            ..self
        }
    }

    pub fn has_position(&self) -> bool {
        self.stored.is_some() || self.is_committing()
    }

    /// Whether the target equals its source at the place that it has reached.
    pub fn is_current(&self) -> bool {
        let states = || self.reached.tables.iter().map(|table| &table.state);
        states().all(|state| matches!(state, TableState::Current | TableState::Dropped))
            && (self.reached.tables.is_empty() || states().any(TableState::is_followed))
    }

    /// The target's name, and its version after the commit that was started last.
    pub fn promise(&self) -> (String, Promise) {
        (self.plan.name.clone(), Arc::clone(&self.version))
    }

    /// Whether a TRUNCATE leaves the target's rows, for a repair to mark them as deleted.
    pub fn marks_truncated_rows(&self) -> bool {
        self.plan.marks_deletes
            && !self.role.is_staged()
            && !self.table.config().sync.ignore_truncate
    }

    pub fn pending_changes(&self) -> u64 {
        self.pending.changes + self.background.as_ref().map_or(0, |it| it.changes)
    }

    pub fn count(&mut self, changes: u64, coerced: u64) {
        self.pending.changes += changes;
        self.pending.coerced += coerced;
    }

    pub fn is_open(&self) -> bool {
        self.pending.is_open
    }

    /// Whether there are rows or checkpoint changes that no commit has taken.
    pub fn has_news(&self) -> bool {
        let taken = self.background.as_ref().map_or(&self.committed, |it| &it.checkpoint);
        self.pending.has_rows()
            || self.pending.is_touched
            || self.pending.overwrites()
            || self.reached.has_news_since(taken)
    }

    pub fn has_uncommitted(&self) -> bool {
        self.is_committing() || self.has_news()
    }

    fn is_committing(&self) -> bool {
        self.background.as_ref().is_some_and(|background| background.commits)
    }

    pub fn buffered_bytes(&self) -> usize {
        self.pending.held.bytes
            + self.pending.writer.as_ref().map_or(0, TableWriter::buffered_bytes)
            + self.background.as_ref().map_or(0, |background| background.bytes)
    }

    /// Moves buffered rows to files, which stay uncommitted.
    pub async fn spill(&mut self) -> Result<()> {
        self.settle().await?;
        if !self.pending.has_rows() {
            return Ok(());
        }
        let flushed = async { self.writer().await?.flush().await }.await;
        self.discard_on_error(flushed).await
    }

    /// Goes on with compaction and expiry. Only while no rows are pending.
    async fn keep_up(&mut self) {
        self.backlog.advance(&self.table, self.plan.state.task_ctx()).await;
    }

    /// Waits for a running compaction, since the caller may replace the files that it reads.
    pub async fn await_compaction(&mut self) {
        self.backlog.await_compaction().await;
    }

    /// Drops what is pending, and ends the upkeep of what was committed.
    pub async fn retire(&mut self) {
        self.discard().await;
        self.backlog.clear(&self.table, self.plan.state.task_ctx()).await;
    }

    /// Goes back to the last commit.
    pub async fn discard(&mut self) {
        // If the background commit fails, the target goes back to the commit before it.
        _ = self.settle().await;
        self.reached = self.committed.clone();
        self.discard_rows().await;
    }

    pub async fn discard_rows(&mut self) {
        if let Some(writer) = std::mem::take(&mut self.pending).writer {
            writer.abort().await;
        }
    }

    async fn discard_on_error(&mut self, result: Result<()>) -> Result<()> {
        if result.is_err() {
            self.discard().await;
        }
        result
    }

    /// Takes rows in the table's columns. Without `kinds`, all are inserts.
    pub async fn write(&mut self, batch: RecordBatch, kinds: Option<Int8Array>) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        self.pending.held.push(batch, kinds);
        let most = if self.is_busy() { HELD_BYTES_WHILE_BUSY } else { HELD_BYTES };
        if self.role.is_staged() || self.pending.held.bytes > most {
            self.writer().await?;
        }
        Ok(())
    }

    /// Has the next commit store the position, even if no row comes.
    pub fn touch(&mut self) {
        self.pending.is_touched = true;
    }

    /// The buckets as they will be once the pending rows are committed.
    pub async fn splits(&mut self, filter: &dyn ScanFilter) -> Result<Vec<Split>> {
        self.release_held().await?;
        let stored =
            if self.pending.overwrites() { None } else { self.table.latest_snapshot().await? };
        match &mut self.pending.writer {
            Some(writer) => writer.splits(stored.as_deref(), filter).await,
            None => self.table.splits(stored.as_deref(), filter).await,
        }
    }

    /// The rows that pass the filters, pending ones included, and perhaps others.
    pub async fn scan(&mut self, filters: Vec<Expr>) -> Result<SendableRecordBatchStream> {
        let plan = Arc::clone(&self.plan);
        let splits =
            self.splits(read::bucket_filter(&self.table, &filters, &plan.state)?.as_ref()).await?;
        let request = ReadRequest { filters, ..ReadRequest::all_fields(self.table.schema()) };
        let scan = read::plan(&self.table, splits, request, &plan.state).await?;
        execute(scan, plan.state.task_ctx()).await
    }

    /// Like [`Self::scan`], but reads only this snapshot and no pending rows.
    pub async fn scan_stored(
        &self,
        snapshot: Option<&Snapshot>,
        filters: Vec<Expr>,
    ) -> Result<SendableRecordBatchStream> {
        let request = ReadRequest { filters, ..ReadRequest::all_fields(self.table.schema()) };
        let state = &self.plan.state;
        execute(read::query(&self.table, snapshot, request, state).await?, state.task_ctx()).await
    }

    async fn open_writer(&self) -> Result<TableWriter> {
        let (table, context) = (&self.table, self.plan.state.task_ctx());
        if let TargetRole::Range { number, writers } = self.role {
            let writer = TableWriter::open(table, None, context).await?.in_small_steps();
            return Ok(writer.with_headroom(i64::from(number) * NUMBERS_PER_RANGE).one_of(writers));
        }
        let base = table.latest_snapshot().await?;
        match self.pending.overwrites() {
            true => TableWriter::open_for_overwrite(table, base, context).await,
            false => TableWriter::open(table, base, context).await,
        }
    }

    /// Waits for the background commit, and moves the held rows to the writer.
    async fn release_held(&mut self) -> Result<()> {
        match self.pending.held.is_empty() {
            true => self.settle().await,
            false => self.writer().await.map(drop),
        }
    }

    /// The writer, opened if need be, after it has been given the held rows.
    async fn writer(&mut self) -> Result<&mut TableWriter> {
        self.settle().await?;
        let writer = match self.pending.writer.take() {
            Some(writer) => writer,
            None => self.open_writer().await?,
        };
        let writer = self.pending.writer.insert(writer);
        for (batch, kinds) in std::mem::take(&mut self.pending.held).batches {
            self.pending.keys.note(self.table.schema(), &batch, self.looks_up)?;
            writer.write(batch, kinds).await?;
        }
        Ok(writer)
    }

    pub async fn alter(&mut self, changes: &[SchemaChange]) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        // Pending deletes are matched by column position, so they must be applied under the old
        // schema.
        self.apply_removals().await?;
        self.release_held().await?;
        let expected = self.table.schema().id + 1;
        let overtaken = format!("{} was altered while it was synced", self.table.name());
        let mut outcome = Ok(());
        match self.table.alter(changes).await {
            // The writers of a stage may all come upon the same change.
            Ok(table) if table.schema().id == expected || self.role.is_staged() => {
                self.table = table
            }
            Err(error) if self.table.reload().await?.schema().id < expected => return Err(error),
            _ if self.role.is_staged() => {
                (self.table, outcome) = (self.table.reload().await?, Err(transient(overtaken)))
            }
            _ => return Err(transient(overtaken)),
        }
        if let Some(writer) = &mut self.pending.writer {
            writer.evolve(&self.table).await?;
        }
        outcome
    }
}
