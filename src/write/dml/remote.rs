//! Stores a statement's changes on a cluster's executors.
//!
//! Each task routes the changes of its own buckets, just as one machine routes those of all.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::{Result, ScalarValue, TableReference};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{LogicalPlan, lit};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;
use futures::future::BoxFuture;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::draft::{Draft, Work};
use super::every_row::RowMap;
use super::route::{self, Planned};
use super::select::Select;
use super::way::Way;
use super::{Action, Clause, Modification, PinnedTable, Verb};
use crate::format::snapshot::Snapshot;
use crate::table::Table;
use crate::table::split::Split;
use crate::write::errand::{
    Changes, Delegation, Errand, ErrandExec, Executors, Routing, Share, Spread, gather,
    needs_one_process, report,
};

/// A statement without its expressions, which only its SELECT needs.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Outline {
    verb: Verb,
    /// What each clause does, and the columns that it gives values.
    clauses: Vec<(Action, Vec<usize>)>,
    snapshot: Option<Arc<Snapshot>>,
}

impl Outline {
    fn of(modification: &Modification, pinned: &PinnedTable) -> Self {
        let clause = |clause: &Clause| (clause.action, clause.values.keys().copied().collect());
        let clauses = modification.clauses.iter().map(clause).collect();
        Self { verb: modification.verb, clauses, snapshot: pinned.snapshot.clone() }
    }

    fn work(&self, table: &Table, context: Arc<TaskContext>) -> Work {
        let clause = |(action, columns): &(Action, Vec<usize>)| {
            let values = columns.iter().map(|&column| (column, lit(ScalarValue::Null)));
            Clause { condition: None, action: *action, values: BTreeMap::from_iter(values) }
        };
        let modification = Modification {
            verb: self.verb,
            pinned: Arc::new(PinnedTable::at(table, self.snapshot.clone())),
            qualifier: TableReference::bare(table.name().table.as_str()),
            rows: LogicalPlan::default(),
            clauses: self.clauses.iter().map(clause).collect(),
            every_row: false,
        };
        Work { modification: Arc::new(modification), files: table.new_files(), context }
    }
}

/// Stores the rows of a statement's SELECT.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RowChanges {
    outline: Outline,
    way: Way,
    scanned: Vec<Split>,
}

impl RowChanges {
    /// A plan that yields reports in place of the SELECT's rows.
    pub(super) fn plan(
        modification: &Modification,
        pinned: &PinnedTable,
        planned: &Planned,
        tasks: usize,
    ) -> Result<Delegation> {
        let (table, Planned { way, select, scanned }) = (modification.table(), planned);
        if let Some(reason) = needs_one_process(table) {
            return Ok(Delegation::Impossible(reason));
        }
        if modification.moving_column().is_some() {
            let reason = format!("rows of {} may move between partitions", table.name());
            return Ok(Delegation::Impossible(reason));
        }
        let adds_rows = modification.has(Action::Insert)
            || matches!(way, Way::Upsert | Way::CopyOnWrite)
            || (*way == Way::Patch && modification.has(Action::Delete));
        let spread = match Spread::of(table) {
            _ if !adds_rows => Spread::Bucket,
            // An update may move a row to any other bucket.
            Spread::Bucket if *way == Way::CopyOnWrite => Spread::Table,
            spread => spread,
        };
        let tasks = match adds_rows {
            true => spread.useful_tasks(table, tasks),
            false => scanned.len().min(tasks).max(1),
        };
        let mut task_of_group = Vec::new();
        for (index, split) in scanned.iter().enumerate() {
            let owner = if adds_rows { spread.task_of(table, &split.id, tasks)? } else { index };
            let groups = task_of_group.len()..task_of_group.len() + split.groups.len();
            task_of_group.extend(
                groups.map(|group| if spread == Spread::Nothing { group } else { owner } % tasks),
            );
        }
        let changes = Changes { task_of_group, inserts: Select::new(modification, *way).inserts() };
        let rows = Routing::shuffle(table, Arc::clone(select), (spread, tasks), Some(changes))?;
        let outline = Outline::of(modification, pinned);
        let change = Self { outline, way: *way, scanned: scanned.clone() };
        Ok(Delegation::Input(ErrandExec::over(table, Errand::Change(change), rows)))
    }

    pub(in crate::write) fn run(
        &self,
        table: &Table,
        rows: SendableRecordBatchStream,
        context: Arc<TaskContext>,
    ) -> BoxFuture<'static, Result<RecordBatch>> {
        let (work, way, scanned) =
            (self.outline.work(table, context), self.way, self.scanned.clone());
        Box::pin(async move {
            let stored = route::store(&work, &work.modification.pinned, way, &scanned, rows).await;
            report(work.files.or_discard(stored).await?, &work.files)
        })
    }

    /// What [`route::store`] would give for all the rows.
    pub(super) async fn gather(
        work: &Work,
        plan: &Arc<dyn ExecutionPlan>,
    ) -> Result<Result<Draft, Way>> {
        let parts = gather::<Result<Draft, Way>>(plan, &work.files, &work.context).await?;
        Ok(parts.into_iter().process_results(|drafts| Draft::of_all(drafts)))
    }
}

/// Gives every row of these splits new values.
#[derive(Debug, Serialize, Deserialize)]
pub struct Patch {
    outline: Outline,
    inputs: Vec<usize>,
    assigned: Vec<usize>,
    splits: Vec<Split>,
}

impl Patch {
    pub(super) async fn run_on(
        executors: &Executors,
        work: &Work,
        pinned: &PinnedTable,
        row_map: &RowMap,
        splits: Vec<Split>,
    ) -> Result<Draft> {
        let groups: usize = splits.iter().map(|split| split.groups.len()).sum();
        let shares = groups.min(work.context.session_config().target_partitions());
        let (assigned, values) = row_map.values.iter().cloned().unzip();
        let outline = Outline::of(&work.modification, pinned);
        let errand =
            Errand::Patch(Self { outline, inputs: row_map.inputs.clone(), assigned, splits });
        let plan = ErrandExec::in_shares(work.table(), errand, values, shares);
        let plan = executors.send(plan, &work.context)?;
        Ok(Draft::of_all(gather::<Draft>(&plan, &work.files, &work.context).await?))
    }

    /// The columns that the new values read.
    #[cfg_attr(not(feature = "ballista"), expect(dead_code))]
    pub fn input_schema(&self, table: &Table) -> Result<Schema> {
        Ok(table.schema().arrow_schema().project(&self.inputs)?)
    }

    pub(in crate::write) fn run(
        &self,
        table: &Table,
        values: &[Arc<dyn PhysicalExpr>],
        share: Share,
        context: Arc<TaskContext>,
    ) -> BoxFuture<'static, Result<RecordBatch>> {
        let (work, splits) = (self.outline.work(table, context), self.splits.clone());
        let values = self.assigned.iter().copied().zip(values.iter().cloned()).collect();
        let row_map = Arc::new(RowMap { inputs: self.inputs.clone(), values });
        Box::pin(async move {
            let draft = row_map.patch(&work, splits, share).await;
            report(work.files.or_discard(draft).await?, &work.files)
        })
    }
}
