//! Writes a chunk's transactions to a target, up to the first that it cannot take.
//!
//! A run of transactions is converted and checked as one batch. If that fails, halving the run
//! finds the transaction at fault, and writes those before it on the way.

use std::ops::Range;

use datafusion::common::{DataFusionError, Result};
use itertools::Itertools;

use super::recast::{with_marks, with_wide_flags};
use super::{Target, TargetRole};
use crate::format::schema_change::SchemaChange;
use crate::format::types::TypeKind;
use crate::source::SourceName;
use crate::source::change::{Changes, Chunk, Event, Part};
use crate::source::schema::Omits;
use crate::sync::checkpoint::TableState;
use crate::sync::computed::Computed;
use crate::sync::old_rows::{Recall, with_omitted};
use crate::sync::origin::Origin;
use crate::sync::plan::SyncPlan;
use crate::sync::rows::{ReadyBatch, RowBuilder};
use crate::sync::shape::SchemaDraft;
use crate::sync::unchanged::{Gaps, WithoutEarlierRow};
use crate::table::is_outage;

/// Why a target could not take a transaction.
pub enum ApplyFailure {
    /// The rows are at fault, and none of them was written.
    Rows(DataFusionError),
    /// The table could not be read or written, and the pending rows are dropped.
    Table(DataFusionError),
}

impl From<DataFusionError> for ApplyFailure {
    fn from(error: DataFusionError) -> Self {
        Self::Table(error)
    }
}

impl From<ApplyFailure> for DataFusionError {
    fn from((ApplyFailure::Rows(error) | ApplyFailure::Table(error)): ApplyFailure) -> Self {
        error
    }
}

impl Target {
    /// Applies these whole transactions. `parts` are the chunk's for this target.
    pub async fn apply_whole(
        &mut self,
        chunk: &Chunk,
        parts: &[&Part],
        transactions: Range<usize>,
    ) -> Result<(), ApplyFailure> {
        let mut runs = vec![transactions];
        while let Some(run) = runs.pop() {
            let truncation =
                self.truncations(parts, &run).first().map(|(transaction, _)| *transaction);
            match truncation {
                _ if run.is_empty() => {}
                Some(at) if run.len() > 1 => {
                    runs.extend([at + 1..run.end, at..at + 1, run.start..at])
                }
                _ => match self.apply_run(chunk, parts, &run).await {
                    Ok(()) => {
                        self.reached.pass(chunk, &run);
                        self.pending.is_open = false;
                        if truncation.is_some() {
                            self.commit().await?;
                        }
                    }
                    Err(ApplyFailure::Rows(_)) if run.len() > 1 => {
                        let middle = run.start.midpoint(run.end);
                        runs.extend([middle..run.end, run.start..middle]);
                    }
                    Err(failure) => return Err(self.fail(chunk, run.start, failure).await),
                },
            }
        }
        Ok(())
    }

    /// Applies a chunk that holds only part of one transaction.
    pub async fn apply_open(&mut self, chunk: &Chunk, parts: &[&Part]) -> Result<(), ApplyFailure> {
        if !parts.iter().any(|part| self.takes_rows_of(part.table())) {
            return Ok(());
        }
        self.commit_earlier().await?;
        self.pending.is_open = true;
        match self.apply_run(chunk, parts, &(0..1)).await {
            Ok(()) => Ok(()),
            Err(failure) => Err(self.fail(chunk, 0, failure).await),
        }
    }

    /// Writes rows that were read from a table, and belong to no transaction.
    pub async fn apply_read(&mut self, chunk: &Chunk, rows: Changes) -> Result<()> {
        Ok(self.write_parts(chunk, vec![rows]).await?)
    }

    /// Commits the whole transactions that are pending.
    pub async fn commit_earlier(&mut self) -> Result<()> {
        self.settle().await?;
        if self.pending.is_open || !self.has_news() { Ok(()) } else { self.commit().await }
    }

    fn takes_rows_of(&self, source: &SourceName) -> bool {
        let state = self.reached.table(source).map(|table| &table.state);
        self.role != TargetRole::Skipping
            && !matches!(state, Some(TableState::Copying | TableState::Resetting))
    }

    async fn apply_run(
        &mut self,
        chunk: &Chunk,
        parts: &[&Part],
        run: &Range<usize>,
    ) -> Result<(), ApplyFailure> {
        let truncated =
            self.truncations(parts, run).into_iter().map(|(_, table)| table).collect_vec();
        if !truncated.is_empty() {
            self.commit_earlier().await?;
            self.pending.is_open = true;
            self.truncate(&truncated).await?;
        }
        let mut changes = changes_in(parts, run, &truncated);
        changes.retain(|part| self.takes_rows_of(&part.schema.name));
        self.write_parts(chunk, changes).await?;
        for part in parts {
            if let Part::Rows(rows) = part
                && (rows.since as usize) < run.end
            {
                self.reached.note_definition(&rows.schema);
            }
        }
        Ok(())
    }

    async fn fail(
        &mut self,
        chunk: &Chunk,
        transaction: usize,
        failure: ApplyFailure,
    ) -> ApplyFailure {
        if self.pending.is_open || matches!(failure, ApplyFailure::Table(_)) {
            self.discard().await;
        }
        let ApplyFailure::Rows(error) = failure else { return failure };
        ApplyFailure::Rows(located(&self.plan, chunk, transaction, error))
    }

    fn truncations<'a>(
        &self,
        parts: &[&'a Part],
        run: &Range<usize>,
    ) -> Vec<(usize, &'a SourceName)> {
        let applies = !self.table.config().sync.ignore_truncate && !self.marks_truncated_rows();
        let all = parts.iter().filter_map(|part| match part {
            Part::Event { table, transaction, event: Event::Truncated } => {
                Some((*transaction as usize, table))
            }
            _ => None,
        });
        all.filter(|(transaction, table)| {
            applies && run.contains(transaction) && self.takes_rows_of(table)
        })
        .collect()
    }

    async fn write_parts(
        &mut self,
        chunk: &Chunk,
        parts: Vec<Changes>,
    ) -> Result<(), ApplyFailure> {
        if parts.is_empty() {
            return Ok(());
        }
        let marks = self.plan.marks_deletes && !self.role.is_staged();
        let parts = parts.into_iter().map(|part| self.with_known_columns(part));
        let parts = parts.map_ok(|part| with_wide_flags(part, self.table.schema()));
        let parts: Vec<_> =
            parts.map(|part| if marks { with_marks(part?) } else { part }).try_collect()?;
        let mut known = self.table.schema().id;
        while let Err(failure) = self.evolve(&parts).await {
            // Another writer of the stage may have come upon the same new column.
            if !self.role.is_staged()
                || std::mem::replace(&mut known, self.table.schema().id) == known
            {
                return Err(failure);
            }
        }
        if parts.iter().all(|part| part.ops.is_empty()) {
            return Ok(());
        }
        let rows = self.complete_rows(chunk, &parts).await?;
        let changes = rows.changes();
        let ReadyBatch { batch, kinds, changes: relaxed, coerced } =
            rows.finish(&self.table).map_err(ApplyFailure::Rows)?;
        self.alter(&relaxed).await?;
        match kinds {
            Some(kinds) if !self.table.schema().is_keyed() => {
                self.write_without_key(&batch, &kinds, &parts).await?
            }
            kinds => self.write(batch, kinds).await?,
        }
        self.count(changes, coerced);
        Ok(())
    }

    fn with_known_columns(&self, part: Changes) -> Result<Changes> {
        if part.schema.is_described {
            return Ok(part);
        }
        let origins = Origin::all(&self.plan, &part.schema);
        let is_added =
            |name: &str| self.plan.computes(name) || origins.iter().any(|it| it.name() == name);
        let fields = self.table.schema().fields.iter().filter(|it| !is_added(&it.name));
        let is_large = |kind: &TypeKind| match kind {
            TypeKind::VarChar(length) | TypeKind::VarBinary(length) => *length >= u16::MAX.into(),
            _ => false,
        };
        with_omitted(part, fields.map(|field| (&*field.name, is_large(&field.data_type.kind))))
    }

    async fn evolve(&mut self, parts: &[Changes]) -> Result<(), ApplyFailure> {
        let (name, config) = (self.table.name(), self.table.config());
        let mut draft = SchemaDraft::of_table(&self.plan, &self.table);
        let sources = parts.iter().map(|part| &part.schema);
        let joined = if self.role.is_staged() {
            draft.join_all_columns(sources)
        } else {
            draft.join(sources, config)
        };
        joined.map_err(ApplyFailure::Rows)?;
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
        let changes = draft.changes;
        Ok(self.alter(&changes).await?)
    }

    async fn complete_rows(
        &mut self,
        chunk: &Chunk,
        parts: &[Changes],
    ) -> Result<RowBuilder, ApplyFailure> {
        let computed =
            Computed::plan(&self.plan, self.table.schema()).map_err(ApplyFailure::Rows)?;
        let mut recall = Recall::default();
        let parts = parts.iter().map(|part| recall.prepare(part.clone(), &self.plan, &self.table));
        let parts = &parts.collect::<Result<Vec<_>>>().map_err(ApplyFailure::Rows)?;
        let mut rows = RowBuilder::gather(&self.plan, self.table.schema(), parts, chunk)
            .map_err(ApplyFailure::Rows)?;
        rows.take_from_old_images(recall.identity.is_some())?;
        rows.compute(&computed, &self.plan, &self.table).map_err(ApplyFailure::Rows)?;
        let is_filtered = !self.plan.screen.filters.is_empty();
        let doubts_deletes =
            is_filtered && parts.iter().any(|part| part.schema.old_columns.is_some());
        let Some(gaps) = Gaps::find(&rows, doubts_deletes, recall)? else { return Ok(rows) };
        let stored = self.look_up(&gaps, &rows).await?;
        // A stage lacks the row only if it was deleted before its range was read.
        let orphans = match parts.iter().all(|part| part.schema.is_described) {
            false if parts.iter().all(|it| it.schema.omits == Omits::UnchangedOrNull) => {
                WithoutEarlierRow::UnfitOrNull
            }
            false => WithoutEarlierRow::Unfit,
            true if self.role.is_staged() && !is_filtered => WithoutEarlierRow::Void,
            true => WithoutEarlierRow::Refused,
        };
        let filled = gaps.fill(&mut rows, &self.table, stored, orphans).await;
        filled.map_err(
            |error| if is_outage(&error) { error.into() } else { ApplyFailure::Rows(error) },
        )?;
        rows.compute(&computed, &self.plan, &self.table).map_err(ApplyFailure::Rows)?;
        Ok(rows)
    }
}

/// Says where in the source the transaction that caused an error is.
pub fn located(
    plan: &SyncPlan,
    chunk: &Chunk,
    transaction: usize,
    error: DataFusionError,
) -> DataFusionError {
    let Some(&end) = chunk.ends.get(transaction) else { return error };
    error.context(format!(
        "the sync stopped at {}",
        plan.source.connector().locate(chunk.stream_of(transaction), end)
    ))
}

/// The rows of the run, except those that a later TRUNCATE in the run removes.
fn changes_in(parts: &[&Part], run: &Range<usize>, truncated: &[&SourceName]) -> Vec<Changes> {
    let mut changes: Vec<Changes> = Vec::new();
    for part in parts {
        match part {
            Part::Rows(rows) => changes.extend(rows.within(run)),
            Part::Event { table, transaction, event: Event::Truncated }
                if truncated.contains(&table) && run.contains(&(*transaction as usize)) =>
            {
                changes.retain(|earlier| earlier.schema.name != *table);
            }
            _ => {}
        }
    }
    changes
}
