//! Takes a statement from its plan to its commit.
//!
//! One pass is usually enough. A row that needs another strategy starts the statement again, and
//! the buckets that changed meanwhile in a way that allows it get a pass of their own. Any other
//! conflict goes to `sql::query`, which plans the statement anew.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::sync::Arc;

use datafusion::common::{DataFusionError, Result};
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;

use super::reads::ReadSet;
use super::select::Select;
use super::strategy::producer_name;
use super::{ChangeTask, DmlStatement, EveryRowTask, UpdateStrategy};
use crate::datafile::write::NewFiles;
use crate::exec::Plan;
use crate::format::manifest::BucketId;
use crate::format::options::BucketMode;
use crate::format::snapshot::{CommitKind, Snapshot};
use crate::merge::engine::Merger;
use crate::table::Table;
use crate::table::commit::{Commit, Conflict, Guard, StatementReads, StoredAs};
use crate::write::commit::try_commit;
use crate::write::draft::Draft;
use crate::write::files::discard_some;
use crate::write::task::{WriteJob, WriteTask};
use crate::write::{masks, replace_vectors, upkeep};

/// One run of a statement over its target, ready to start.
#[derive(Clone, Debug)]
pub(super) struct Pass {
    pub statement: Arc<DmlStatement>,
    pub strategy: UpdateStrategy,
    pub job: WriteJob,
    reads: ReadSet,
}

impl Pass {
    /// `rows` is the physical plan of `select`, which is optimized.
    pub async fn over(
        statement: Arc<DmlStatement>,
        strategy: UpdateStrategy,
        select: &LogicalPlan,
        rows: Plan,
        state: &SessionState,
    ) -> Result<Self> {
        let (target, reads) = (&statement.target, ReadSet::of_plan(select, state)?);
        let scanned = match &reads.target_filters {
            Some(filters) => target.splits(filters, state).await?,
            None => Vec::new(),
        };
        let (shape, snapshot) = (statement.modification().shape, target.snapshot.clone());
        let task = WriteTask::Change(ChangeTask { shape, strategy, snapshot, scanned });
        Ok(Self {
            job: WriteJob::new(target.table(), task, Some(rows)),
            statement,
            strategy,
            reads,
        })
    }

    pub fn of_every_row(statement: Arc<DmlStatement>, task: EveryRowTask) -> Self {
        let table = statement.target.table();
        let reads = ReadSet::of_columns(
            task.inputs.iter().map(|&at| table.schema().fields[at].id).collect(),
        );
        let job = WriteJob::new(table, WriteTask::EveryRow(task), None);
        Self { statement, strategy: UpdateStrategy::Patch, job, reads }
    }

    async fn selecting(
        statement: Arc<DmlStatement>,
        strategy: UpdateStrategy,
        state: &SessionState,
    ) -> Result<Self> {
        let select =
            state.optimize(&Select::new(&statement.modification(), strategy).plan(&statement)?)?;
        let rows = state.query_planner().create_physical_plan(&select, state).await?;
        Self::over(statement, strategy, &select, rows, state).await
    }

    /// The same pass over some buckets of a later snapshot.
    async fn narrowed(
        &self,
        snapshot: Arc<Snapshot>,
        buckets: BTreeSet<BucketId>,
        state: &SessionState,
    ) -> Result<Self> {
        let statement = Arc::new(self.statement.narrowed(snapshot, buckets)?);
        if let WriteTask::EveryRow(_) = *self.job.task
            && let Some(task) = EveryRowTask::of(&statement, state).await?
        {
            return Ok(Self::of_every_row(statement, task));
        }
        Self::selecting(statement, self.strategy, state).await
    }

    /// Returns the number of rows changed.
    pub async fn run_to_commit(
        self,
        state: Arc<SessionState>,
        context: Arc<TaskContext>,
    ) -> Result<u64> {
        let table = self.job.table.with_retry_budget(context.session_config().get_extension());
        let files = table.new_files();
        let outcome = self.drive(&table, &files, &state, &context).await;
        files.discard().await;
        outcome
    }

    /// Leaves in `files` those that are certainly not committed.
    async fn drive(
        self,
        table: &Table,
        files: &NewFiles,
        state: &SessionState,
        context: &Arc<TaskContext>,
    ) -> Result<u64> {
        let whole = Arc::clone(&self.statement);
        let (mut pass, mut draft) = (self, Draft::default());
        loop {
            draft.absorb(pass.store(files, context).await?);
            if let Some(strategy) = draft.needs {
                files.discard().await;
                (pass, draft) =
                    (Self::selecting(Arc::clone(&whole), strategy, state).await?, Draft::default());
                continue;
            }
            let Err(error) = pass.commit(table, &draft, files, context).await else {
                return Ok(draft.rows());
            };
            let Some((snapshot, buckets)) = pass.to_redo(&error) else { return Err(error) };
            if !table.retry().pause().await {
                return Err(error);
            }
            let unwanted = draft.forget(&buckets);
            discard_some(files, |name| unwanted.contains(name)).await;
            pass = pass.narrowed(snapshot, buckets, state).await?;
        }
    }

    async fn store(&self, files: &NewFiles, context: &Arc<TaskContext>) -> Result<Draft> {
        let mut draft = self.job.clone().run(files, context).await?;
        let (table, snapshot) = (&self.job.table, self.statement.target.snapshot.as_deref());
        if table.config().deletion_vectors && draft.needs.is_none() {
            for change in draft.changes.values_mut().filter(|change| !change.removed.is_empty()) {
                replace_vectors(table, snapshot, change, BTreeMap::new(), files).await?;
            }
        }
        if draft.needs.is_none() {
            let mut changes = take(&mut draft.changes).into_values().collect_vec();
            masks::add_to_write(table, snapshot, &mut changes, files, context).await;
            changes.into_iter().for_each(|change| draft.add_change(change));
        }
        Ok(draft)
    }

    async fn commit(
        &self,
        table: &Table,
        draft: &Draft,
        files: &NewFiles,
        context: &Arc<TaskContext>,
    ) -> Result<()> {
        if draft.changes.is_empty() {
            return Ok(());
        }
        let mut commit = Commit::new(CommitKind::Append, self.statement.target.snapshot.clone());
        commit.changes = draft.changes.values().cloned().collect();
        // It comes first, because only its conflict says which buckets to redo.
        commit.guards = vec![Guard::Statement(self.guard(draft))];
        commit.guards.extend(draft.guards.iter().cloned());

        try_commit(table, &commit, files).await?;
        if let (UpdateStrategy::Rewrite, Some(producer)) =
            (self.strategy, producer_name(table.config()))
        {
            let (name, verb) = (table.name(), self.statement.verb);
            log::warn!(
                "{name} was changed in place, so its '{producer}' changelog misses this {verb}"
            );
        }
        upkeep::after_commit(table, &commit.changes, Arc::clone(context)).await;
        Ok(())
    }

    fn guard(&self, draft: &Draft) -> StatementReads {
        let modification = self.statement.modification();
        let read = Vec::from_iter(self.reads.field_ids.iter().copied());
        let rewrote = draft.changes.values().any(|change| !change.removed.is_empty());
        StatementReads {
            scope: self.reads.scope.clone(),
            read: Merger::required_fields(modification.config(), &read).into_iter().collect(),
            written: modification.written_fields(self.strategy).into_iter().collect(),
            stored_as: match self.strategy {
                _ if rewrote => StoredAs::Rewrite,
                UpdateStrategy::Patch => StoredAs::Patch,
                _ => StoredAs::Upsert,
            },
            inserts: modification.adds_rows(),
            groups: draft.groups.clone(),
        }
    }

    /// The buckets to redo after a failed commit, and the snapshot to redo them on. That is sound
    /// only if what happens to a row depends on no other row of the table.
    fn to_redo(&self, error: &DataFusionError) -> Option<(Arc<Snapshot>, BTreeSet<BucketId>)> {
        let (conflict, modification) = (Conflict::of(error)?, self.statement.modification());
        let row_by_row = self.strategy != UpdateStrategy::CopyOnWrite
            && modification.config().bucket_mode != BucketMode::CrossPartition
            && !modification.adds_rows()
            && !self.reads.has_other_rows;
        let snapshot = conflict.checked.clone().filter(|_| row_by_row && conflict.redoable)?;
        Some((snapshot, conflict.buckets.clone())).filter(|(_, buckets)| !buckets.is_empty())
    }
}
