//! One table that a sync writes: its pending rows, and the position that they bring it to.
//!
//! Rows and position are committed together or dropped together. A transaction that spans chunks
//! starts on a fresh commit, so dropping what is pending never loses a whole transaction.

mod apply;
mod truncate;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use datafusion::common::{DataFusionError, Result, exec_datafusion_err};

pub use self::apply::located;
use super::checkpoint::{Checkpoint, PROPERTY};
use super::plan::Plan;
use super::uncommitted::Uncommitted;
use crate::format::schema_change::SchemaChange;
use crate::format::snapshot::Snapshot;
use crate::source::transient;
use crate::table::Table;
use crate::table::commit::{CommitFailure, ConflictKind, Guard, Overwrite, StatementReads};
use crate::write::{self, Backlog, CommitOptions, Compactor, TableWriter};

/// What a run has done to a target.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub changes: u64,
    pub coerced: u64,
    pub has_committed: bool,
}

pub struct Target {
    table: Table,
    /// The property as the table has it, which a commit must still find there.
    stored: Option<String>,
    pub committed: Checkpoint,
    /// The checkpoint with the pending rows.
    pub reached: Checkpoint,
    pub committed_at: Instant,
    pub tally: Tally,
    resets: bool,
    /// Whether the source has been seen to leave out unchanged values.
    omits_values: bool,
    pending: Pending,
    backlog: Backlog,
}

#[derive(Default)]
struct Pending {
    writer: Option<TableWriter>,
    overwrites: bool,
    /// The snapshot whose rows the writer holds again, in place of those that it overwrites.
    copied_from: Option<Arc<Snapshot>>,
    /// Whether the writer holds part of a transaction, and nothing else.
    is_open: bool,
    /// Whether `reached` has news that is worth a commit even with no rows.
    is_dirty: bool,
    changes: u64,
    coerced: u64,
    rows: Uncommitted,
}

impl Target {
    pub fn new(
        table: Table,
        stored: Option<String>,
        checkpoint: Checkpoint,
        resets: bool,
        tally: Tally,
        compactor: Option<Compactor>,
    ) -> Self {
        Self {
            table,
            stored,
            committed: checkpoint.clone(),
            reached: checkpoint,
            committed_at: Instant::now(),
            tally,
            resets,
            omits_values: false,
            pending: Pending::default(),
            backlog: Backlog::new(compactor),
        }
    }

    pub fn has_position(&self) -> bool {
        self.stored.is_some() || self.resets
    }

    pub fn pending_changes(&self) -> u64 {
        self.pending.changes
    }

    pub fn is_open(&self) -> bool {
        self.pending.is_open
    }

    pub fn has_news(&self) -> bool {
        self.pending.writer.is_some()
            || self.pending.is_dirty
            || self.reached.selector != self.committed.selector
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

    /// Only between transactions.
    pub async fn commit(&mut self, plan: &Plan) -> Result<()> {
        let committed = self.publish(plan).await.map_err(|error| self.explain(error));
        self.discard_on_error(committed).await?;
        self.keep_up(plan).await;
        Ok(())
    }

    /// Goes on with compaction and expiry. Only while no rows are pending.
    pub async fn keep_up(&mut self, plan: &Plan) {
        self.backlog.advance(&self.table, plan.state.task_ctx()).await;
    }

    /// Drops what is pending, and ends the upkeep of what was committed.
    pub async fn retire(mut self, plan: &Plan) -> Tally {
        self.discard().await;
        self.backlog.clear(&self.table, plan.state.task_ctx()).await;
        self.tally
    }

    /// Goes back to the last commit.
    pub async fn discard(&mut self) {
        self.reached = self.committed.clone();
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

    async fn publish(&mut self, plan: &Plan) -> Result<()> {
        let position = self.reached.to_json()?;
        let writer = match self.pending.writer.take() {
            Some(writer) => writer,
            None => self.open_writer(plan).await?,
        };
        let mut options = CommitOptions {
            overwrite: self.pending.overwrites.then_some(Overwrite::All),
            guards: vec![Guard::Property {
                key: PROPERTY.to_owned(),
                expected: self.stored.clone(),
            }],
            properties: BTreeMap::from([(PROPERTY.to_owned(), position.clone())]),
            even_if_empty: true,
        };
        let mut written = writer.finish().await?;
        if let Some(snapshot) = self.pending.copied_from.take() {
            written.base = Some(snapshot);
            options
                .guards
                .push(Guard::Statement(StatementReads::of_whole_table(self.table.schema())));
        }
        let context = plan.state.task_ctx();
        let changes = write::commit_without_upkeep(&self.table, written, options, context).await?;
        self.backlog.note(&changes);
        let pending = std::mem::take(&mut self.pending);
        self.tally = Tally {
            changes: self.tally.changes + pending.changes,
            coerced: self.tally.coerced + pending.coerced,
            has_committed: true,
        };
        (self.stored, self.resets, self.committed_at) = (Some(position), false, Instant::now());
        self.committed = self.reached.clone();
        Ok(())
    }

    /// Any other lost race is cured by starting again from whatever position the table then has.
    fn explain(&self, error: DataFusionError) -> DataFusionError {
        match CommitFailure::of(&error) {
            Some(CommitFailure::Conflict(conflict))
                if matches!(conflict.kind, ConflictKind::Property) =>
            {
                exec_datafusion_err!(
                    "another sync is running on {}, so this one stops: nothing was applied twice",
                    self.table.name()
                )
            }
            Some(_) => transient(error.strip_backtrace()),
            None => error,
        }
    }

    async fn open_writer(&self, plan: &Plan) -> Result<TableWriter> {
        let (base, context) = (self.table.latest_snapshot().await?, plan.state.task_ctx());
        match self.pending.overwrites {
            true => TableWriter::open_for_overwrite(&self.table, base, context).await,
            false => TableWriter::open(&self.table, base, context).await,
        }
    }

    async fn writer(&mut self, plan: &Plan) -> Result<&mut TableWriter> {
        let writer = match self.pending.writer.take() {
            Some(writer) => writer,
            None => self.open_writer(plan).await?,
        };
        Ok(self.pending.writer.insert(writer))
    }

    async fn alter(&mut self, changes: &[SchemaChange]) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let (expected, overtaken) = (
            self.table.schema().id + 1,
            format!("{} was altered while it was synced", self.table.name()),
        );
        match self.table.alter(changes).await {
            Ok(table) if table.schema().id == expected => self.table = table,
            Err(error) if self.table.reload().await?.schema().id < expected => return Err(error),
            _ => return Err(transient(overtaken)),
        }
        match &mut self.pending.writer {
            Some(writer) => writer.evolve(&self.table).await,
            None => Ok(()),
        }
    }
}
