//! An UPDATE, DELETE or MERGE whose names are resolved, and how it becomes a logical plan.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, TableReference, plan_err};
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::modification::ClauseShape;
use super::node::ModifyNode;
use super::{
    Action, EveryRowTask, Modification, PinnedTable, StatementShape, UpdateStrategy, Verb,
};
use crate::format::manifest::BucketId;
use crate::format::snapshot::Snapshot;

/// What happens to the rows that meet `condition`, unless an earlier clause took them.
#[derive(Clone, Debug)]
pub struct Clause {
    pub condition: Option<Expr>,
    pub action: Action,
    /// New values by column position. An insert has one for every column.
    pub values: BTreeMap<usize, Expr>,
}

#[derive(Clone, Debug)]
pub struct DmlStatement {
    pub verb: Verb,
    pub target: Arc<PinnedTable>,
    /// What `rows` calls the target.
    pub qualifier: TableReference,
    /// A scan of `target`, joined and filtered. The clauses are expressions over it.
    pub rows: LogicalPlan,
    pub clauses: Vec<Clause>,
    /// Whether `rows` is the bare scan.
    pub every_row: bool,
}

impl DmlStatement {
    /// A plan for [`super::create_physical_plan`], which changes the table when it is executed.
    pub async fn into_plan(self, state: &SessionState) -> Result<LogicalPlan> {
        let modification = self.modification();
        // A MERGE may set a key to the value that it has, as `SET *` does. Its rows are checked.
        let mut set = modification.updates().flat_map(|clause| clause.columns.iter().copied());
        let fixed = set.find(|&column| self.verb == Verb::Update && modification.is_fixed(column));
        drop(set);
        if let Some(column) = fixed {
            return plan_err!("{}", modification.fixed_column_refusal(column));
        }
        let strategy = modification.choose_strategy()?;
        let every_row = match strategy {
            UpdateStrategy::Patch => EveryRowTask::of(&self, state).await?,
            _ => None,
        };
        ModifyNode::plan(self, strategy, every_row)
    }

    /// The same statement on some buckets of a later snapshot.
    pub(super) fn narrowed(
        &self,
        snapshot: Arc<Snapshot>,
        buckets: BTreeSet<BucketId>,
    ) -> Result<Self> {
        let target = Arc::new(self.target.narrowed(snapshot, buckets));
        let rows = self.rows.clone().transform_up(|node| match node {
            LogicalPlan::TableScan(mut scan)
                if PinnedTable::of(&scan).is_some_and(PinnedTable::is_target) =>
            {
                scan.source = provider_as_source(target.clone());
                Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
            }
            other => Ok(Transformed::no(other)),
        })?;
        Ok(Self { target, rows: rows.data, ..self.clone() })
    }

    pub(super) fn modification(&self) -> Modification {
        let shape = |clause: &Clause| ClauseShape {
            action: clause.action,
            columns: clause.values.keys().copied().collect(),
        };
        let shape =
            StatementShape { verb: self.verb, clauses: self.clauses.iter().map(shape).collect() };
        Modification { table: self.target.table().clone(), shape }
    }
}
