//! One table that a sync writes: its pending rows, and the position that they bring it to.
//!
//! Rows and position are committed together or dropped together. A transaction that spans chunks
//! starts on a fresh commit, so dropping what is pending never loses a whole transaction.

mod apply;
mod commit;
mod recast;
mod removals;
mod truncate;

use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::{Int8Array, RecordBatch};
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::execute_stream;

pub use self::apply::{Failure, located};
pub use self::commit::is_rival;
use self::removals::Removals;
use super::checkpoint::Checkpoint;
use super::plan::TargetPlan;
use super::report::Tally;
use super::uncommitted::Uncommitted;
use crate::format::schema_change::SchemaChange;
use crate::format::snapshot::Snapshot;
use crate::read;
use crate::source::transient;
use crate::table::split::Split;
use crate::table::{ScanFilter, Table};
use crate::write::{Backlog, Compactor, TableWriter};

/// Each range of a read has this many sequence numbers to itself.
const NUMBERS_PER_RANGE: i64 = 1 << 32;

pub struct Target {
    pub plan: Arc<TargetPlan>,
    pub table: Table,
    pub role: Role,
    /// The property as the table has it, which a commit must still find there.
    stored: Option<String>,
    pub committed: Checkpoint,
    /// The checkpoint with the pending rows.
    pub reached: Checkpoint,
    pub committed_at: Instant,
    pub tally: Tally,
    /// Whether rows have had to be looked up, so that it pays to remember the pending keys.
    looks_up: bool,
    pending: Pending,
    backlog: Backlog,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// The user's table.
    Mirror,
    /// The same, while it moves along the log without taking rows, since a repair will bring them.
    Skipping,
    /// A hidden table that is being brought to what the source holds.
    Stage,
    /// One of so many writers of a stage at once, for the range of this number.
    Range { number: u32, writers: usize },
}

#[derive(Default)]
struct Pending {
    writer: Option<TableWriter>,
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
    /// Those of this snapshot, some of which the writer holds again.
    Snapshot(Arc<Snapshot>),
}

impl Role {
    fn is_staged(self) -> bool {
        matches!(self, Self::Stage | Self::Range { .. })
    }
}

impl Pending {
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
        Self {
            plan,
            table,
            role: Role::Mirror,
            stored,
            committed: checkpoint.clone(),
            reached: checkpoint,
            committed_at: Instant::now(),
            tally: Tally::default(),
            looks_up: false,
            pending: Pending::default(),
            backlog: Backlog::new(None),
        }
    }

    pub fn in_run(self, tally: Tally, compactor: Option<Compactor>) -> Self {
        Self { tally, backlog: Backlog::new(compactor), ..self }
    }

    pub fn in_role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    pub fn has_position(&self) -> bool {
        self.stored.is_some()
    }

    /// Whether a TRUNCATE leaves its rows, for a repair to mark them.
    pub fn marks_truncated_rows(&self) -> bool {
        self.plan.marks_deletes
            && !self.role.is_staged()
            && !self.table.config().sync.ignore_truncate
    }

    pub fn pending_changes(&self) -> u64 {
        self.pending.changes
    }

    pub fn count(&mut self, changes: u64, coerced: u64) {
        self.pending.changes += changes;
        self.pending.coerced += coerced;
    }

    pub fn is_open(&self) -> bool {
        self.pending.is_open
    }

    pub fn has_news(&self) -> bool {
        self.pending.writer.is_some()
            || self.pending.overwrites()
            || self.reached.has_news_since(&self.committed)
    }

    pub fn buffered_bytes(&self) -> usize {
        self.pending.writer.as_ref().map_or(0, TableWriter::buffered_bytes)
    }

    /// Moves buffered rows to files, which stay uncommitted.
    pub async fn spill(&mut self) -> Result<()> {
        let Some(writer) = &mut self.pending.writer else { return Ok(()) };
        let flushed = writer.flush().await;
        self.discard_on_error(flushed).await
    }

    /// Goes on with compaction and expiry. Only while no rows are pending.
    pub async fn keep_up(&mut self) {
        self.backlog.advance(&self.table, self.plan.state.task_ctx()).await;
    }

    /// Waits for the compaction that is running, whose files the next step may replace.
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
        self.pending.keys.note(self.table.schema(), &batch, self.looks_up)?;
        self.writer().await?.write(batch, kinds).await
    }

    /// Has the next commit store the position, even if no row comes.
    pub async fn touch(&mut self) -> Result<()> {
        self.writer().await.map(drop)
    }

    /// The buckets as they will be once the pending rows are committed.
    pub async fn splits(&mut self, filter: &dyn ScanFilter) -> Result<Vec<Split>> {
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
        let request = read::Request { filters, ..read::Request::all_fields(self.table.schema()) };
        execute_stream(
            read::plan(&self.table, splits, request, &plan.state).await?,
            plan.state.task_ctx(),
        )
    }

    /// The same, of this snapshot alone.
    pub async fn scan_stored(
        &self,
        snapshot: Option<&Snapshot>,
        filters: Vec<Expr>,
    ) -> Result<SendableRecordBatchStream> {
        let (request, state) = (
            read::Request { filters, ..read::Request::all_fields(self.table.schema()) },
            &self.plan.state,
        );
        execute_stream(read::query(&self.table, snapshot, request, state).await?, state.task_ctx())
    }

    async fn open_writer(&self) -> Result<TableWriter> {
        let (table, context) = (&self.table, self.plan.state.task_ctx());
        if let Role::Range { number, writers } = self.role {
            let writer = TableWriter::open(table, None, context).await?.in_small_steps();
            return Ok(writer.with_headroom(i64::from(number) * NUMBERS_PER_RANGE).one_of(writers));
        }
        let base = table.latest_snapshot().await?;
        match self.pending.overwrites() {
            true => TableWriter::open_for_overwrite(table, base, context).await,
            false => TableWriter::open(table, base, context).await,
        }
    }

    async fn writer(&mut self) -> Result<&mut TableWriter> {
        let writer = match self.pending.writer.take() {
            Some(writer) => writer,
            None => self.open_writer().await?,
        };
        Ok(self.pending.writer.insert(writer))
    }

    pub async fn alter(&mut self, changes: &[SchemaChange]) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        // They are matched by the columns that they were gathered under.
        self.apply_removals().await?;
        let expected = self.table.schema().id + 1;
        let overtaken = format!("{} was altered while it was synced", self.table.name());
        match self.table.alter(changes).await {
            // The writers of a stage may all come upon the same change.
            Ok(table) if table.schema().id == expected || self.role.is_staged() => {
                self.table = table
            }
            Err(error) if self.table.reload().await?.schema().id < expected => return Err(error),
            _ => return Err(transient(overtaken)),
        }
        match &mut self.pending.writer {
            Some(writer) => writer.evolve(&self.table).await,
            None => Ok(()),
        }
    }
}
