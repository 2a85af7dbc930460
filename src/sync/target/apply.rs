//! Writes a chunk's transactions to a target, up to the first that it cannot take.
//!
//! A run of transactions is converted and checked as one batch. If that fails, halving the run
//! finds the transaction at fault, and writes those before it on the way.

use std::ops::Range;

use datafusion::common::{DataFusionError, Result};

use super::Target;
use crate::format::schema_change::SchemaChange;
use crate::source::change::{Changes, Chunk, Part};
use crate::source::{Offset, SourceName};
use crate::sync::checkpoint::Followed;
use crate::sync::computed::Computed;
use crate::sync::kinds::check_upserts;
use crate::sync::plan::Plan;
use crate::sync::rows::{Ready, Rows};
use crate::sync::shape::Draft;
use crate::sync::unchanged::Gaps;

enum Failure {
    /// The rows are at fault, and none of them was written.
    Rows(DataFusionError),
    /// What is pending can no longer be trusted.
    Table(DataFusionError),
}

impl From<DataFusionError> for Failure {
    fn from(error: DataFusionError) -> Self {
        Self::Table(error)
    }
}

impl Target {
    /// Applies the whole transactions numbered below `limit`. `parts` are the chunk's for this target.
    pub async fn apply_whole(
        &mut self,
        plan: &Plan,
        chunk: &Chunk,
        parts: &[&Part],
        limit: usize,
    ) -> Result<()> {
        let Some(end) = limit.checked_sub(1).map(|last| chunk.ends[last]) else { return Ok(()) };
        // A database leaves out by itself what each of its tables has.
        let has = |end: &Offset| {
            plan.reads_messages() && *end <= self.reached.position.get(&chunk.stream)
        };
        let mut runs = vec![Range { start: chunk.ends[..limit].partition_point(has), end: limit }];
        while let Some(run) = runs.pop() {
            let truncation =
                self.truncations(parts, &run).next().map(|(transaction, _)| transaction);
            match truncation {
                _ if run.is_empty() => {}
                Some(at) if run.len() > 1 => {
                    runs.extend([at + 1..run.end, at..at + 1, run.start..at])
                }
                _ => match self.apply_run(plan, chunk, parts, &run).await {
                    Ok(()) => self.close(plan, chunk, &run, truncation.is_some()).await?,
                    Err(Failure::Rows(_)) if run.len() > 1 => {
                        let middle = run.start.midpoint(run.end);
                        runs.extend([middle..run.end, run.start..middle]);
                    }
                    Err(failure) => return Err(self.fail(plan, chunk, run.start, failure).await),
                },
            }
        }
        self.reached.advance(&chunk.stream, end);
        Ok(())
    }

    /// Applies the chunk's share of a transaction that goes on in the next.
    pub async fn apply_open(&mut self, plan: &Plan, chunk: &Chunk, parts: &[&Part]) -> Result<()> {
        let run = chunk.ends.len()..chunk.ends.len() + 1;
        if parts.iter().all(|part| (part.last_transaction() as usize) < run.start) {
            return Ok(());
        }
        self.commit_earlier(plan).await?;
        self.pending.is_open = true;
        match self.apply_run(plan, chunk, parts, &run).await {
            Ok(()) => Ok(()),
            Err(failure) => Err(self.fail(plan, chunk, run.start, failure).await),
        }
    }

    /// Starts the first copies that are due. They end in one commit.
    pub fn begin_copy(&mut self) {
        (self.pending.is_open, self.pending.overwrites) = (true, self.resets);
    }

    pub async fn apply_copy(
        &mut self,
        plan: &Plan,
        chunk: &Chunk,
        name: &SourceName,
    ) -> Result<()> {
        let parts = changes_in(&chunk.parts.iter().collect::<Vec<_>>(), &(0..usize::MAX), &[]);
        if self.reached.table(name).is_none() {
            self.reached.tables.push(Followed {
                name: name.clone(),
                offset: Offset::default(),
                state: Default::default(),
            });
        }
        if let Err(Failure::Rows(error) | Failure::Table(error)) =
            self.write_parts(plan, chunk, &parts, false).await
        {
            return Err(error.context(format!("the first copy of {name} failed")));
        }
        if let Some(end) = chunk.ends.last() {
            self.reached.end_copy(name, *end);
        }
        Ok(())
    }

    /// Commits the whole transactions that are pending, so that the table itself can be read.
    pub(super) async fn commit_earlier(&mut self, plan: &Plan) -> Result<()> {
        if self.pending.is_open || !self.has_news() { Ok(()) } else { self.commit(plan).await }
    }

    async fn apply_run(
        &mut self,
        plan: &Plan,
        chunk: &Chunk,
        parts: &[&Part],
        run: &Range<usize>,
    ) -> Result<(), Failure> {
        let truncated: Vec<_> = self.truncations(parts, run).map(|(_, table)| table).collect();
        if !truncated.is_empty() {
            self.commit_earlier(plan).await?;
            self.pending.is_open = true;
            self.truncate(plan, &truncated).await?;
        }
        let changes = changes_in(parts, run, &truncated);
        let may_be_read_back = run.end > chunk.ends.len()
            && changes.iter().any(|part| part.schema.old_columns.is_some());
        self.write_parts(plan, chunk, &changes, may_be_read_back).await
    }

    async fn close(
        &mut self,
        plan: &Plan,
        chunk: &Chunk,
        run: &Range<usize>,
        truncated: bool,
    ) -> Result<()> {
        self.reached.advance(&chunk.stream, chunk.ends[run.end - 1]);
        self.pending.is_open = false;
        if truncated { self.commit(plan).await } else { Ok(()) }
    }

    async fn fail(
        &mut self,
        plan: &Plan,
        chunk: &Chunk,
        transaction: usize,
        failure: Failure,
    ) -> DataFusionError {
        if self.pending.is_open || matches!(failure, Failure::Table(_)) {
            self.discard().await;
        }
        match failure {
            Failure::Rows(error) => located(plan, chunk, transaction, error),
            Failure::Table(error) => error,
        }
    }

    fn truncations<'a>(
        &self,
        parts: &'a [&Part],
        run: &'a Range<usize>,
    ) -> impl Iterator<Item = (usize, &'a SourceName)> + use<'a> {
        let applies = !self.table.config().sync.ignore_truncate;
        let all = parts.iter().filter_map(|part| match part {
            Part::Truncate { table, transaction } => Some((*transaction as usize, table)),
            Part::Rows(_) => None,
        });
        all.filter(move |(transaction, _)| applies && run.contains(transaction))
    }

    async fn write_parts(
        &mut self,
        plan: &Plan,
        chunk: &Chunk,
        parts: &[Changes],
        may_be_read_back: bool,
    ) -> Result<(), Failure> {
        if parts.is_empty() {
            return Ok(());
        }
        self.evolve(plan, parts).await?;
        if parts.iter().any(|part| !part.ops.is_empty()) {
            let rows = self.complete_rows(plan, chunk, parts).await?;
            let changes = rows.ops.iter().filter(|op| !op.is_before()).count() as u64;
            let Ready { batch, kinds, changes: relaxed, coerced } =
                rows.finish(&self.table).map_err(Failure::Rows)?;
            self.alter(&relaxed).await?;
            self.pending.rows.note(
                self.table.schema(),
                &batch,
                kinds.as_ref(),
                self.omits_values,
                may_be_read_back,
            )?;
            self.writer(plan).await?.write(batch, kinds).await?;
            self.pending.changes += changes;
            self.pending.coerced += coerced;
        }
        for source in parts.iter().map(|part| &part.schema) {
            if let Some(followed) =
                self.reached.table(&source.name).filter(|followed| followed.state != source.state)
            {
                followed.state = source.state.clone();
                self.pending.is_dirty = true;
            }
        }
        Ok(())
    }

    async fn evolve(&mut self, plan: &Plan, parts: &[Changes]) -> Result<(), Failure> {
        let (name, config) = (self.table.name(), self.table.config());
        let mut draft = Draft::new(
            plan,
            &name.table,
            self.table.schema().as_ref().clone(),
            config.sync.clone(),
        );
        draft.join(parts.iter().map(|part| &part.schema), config).map_err(Failure::Rows)?;
        for change in &draft.changes {
            let mut columns = parts.iter().flat_map(|part| &part.schema.columns);
            if let SchemaChange::AddColumn { field, .. } = change
                && columns.any(|column| column.name == field.name && column.has_default)
            {
                log::warn!(
                    "the new column {name}.{} has a default in the source, but rows synced before it read NULL",
                    field.name
                );
            }
        }
        Ok(self.alter(&draft.changes).await?)
    }

    async fn complete_rows(
        &mut self,
        plan: &Plan,
        chunk: &Chunk,
        parts: &[Changes],
    ) -> Result<Rows, Failure> {
        let computed = Computed::plan(plan, self.table.schema()).map_err(Failure::Rows)?;
        // A database says beforehand what its old rows hold, and is checked then.
        for part in parts.iter().filter(|_| plan.reads_messages()) {
            check_upserts(&self.table, part, &computed).map_err(Failure::Rows)?;
        }
        let mut rows =
            Rows::gather(plan, self.table.schema(), parts, chunk).map_err(Failure::Rows)?;
        rows.take_from_old_images()?;
        rows.compute(&computed).map_err(Failure::Rows)?;
        if let Some(gaps) = Gaps::find(&rows)? {
            self.omits_values = true;
            if self.pending.rows.may_hold(gaps.wanted_keys()) {
                self.commit_earlier(plan).await?;
            }
            gaps.fill(&mut rows, &self.table, &self.pending.rows, &plan.state).await?;
            rows.compute(&computed).map_err(Failure::Rows)?;
        }
        Ok(rows)
    }
}

/// Says where in the source the transaction that caused an error is.
pub fn located(
    plan: &Plan,
    chunk: &Chunk,
    transaction: usize,
    error: DataFusionError,
) -> DataFusionError {
    let Some(&end) = chunk.ends.get(transaction) else { return error };
    error.context(format!(
        "the sync stopped at {}",
        plan.source.connector().locate(&chunk.stream, end)
    ))
}

/// The rows of the run, but for those that a later truncation in it removes.
fn changes_in(parts: &[&Part], run: &Range<usize>, truncated: &[&SourceName]) -> Vec<Changes> {
    let mut changes: Vec<Changes> = Vec::new();
    for part in parts {
        match part {
            Part::Rows(rows) => changes.extend(rows.within(run)),
            Part::Truncate { table, transaction }
                if truncated.contains(&table) && run.contains(&(*transaction as usize)) =>
            {
                changes.retain(|earlier| earlier.schema.name != *table);
            }
            Part::Truncate { .. } => {}
        }
    }
    changes
}
