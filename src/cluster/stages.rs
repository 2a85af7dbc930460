//! Cuts a portable plan into stages, at each place where rows pass between partitions.
//!
//! The result has only `StageExec`s and the exchanges between them, so Ballista's planner finds
//! nothing to rewrite.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, not_impl_err};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{
    ExecutionPlanProperties, Partitioning, replace_children_if_necessary,
};
use itertools::Itertools;

use super::stage::StageExec;
use super::stage_input::{StageInput, StageInputExec, properties};
use super::{Plan, codec, partitions};

/// Fails if some part of the plan does not survive encoding.
pub fn cut(plan: &Plan, context: &TaskContext) -> Result<Plan> {
    let mut stage = Stage { inputs: Vec::new(), context };
    let (bytes, tables) = codec::encode(stage.take(plan)?)?;
    let decoded = codec::decode(&bytes, tables.clone(), Vec::new(), context)?;
    let shape = |plan: &Plan| {
        let types = plan.schema().fields().iter().map(|one| one.data_type().clone()).collect_vec();
        (types, partitions(plan))
    };
    if shape(&decoded) != shape(plan) {
        return not_impl_err!("{} changes when it is encoded", plan.name());
    }
    StageExec::plan(plan, bytes, &tables, stage.inputs)
}

struct Stage<'a> {
    /// Each with whether every task reads all of it.
    inputs: Vec<(Plan, bool)>,
    context: &'a TaskContext,
}

impl Stage<'_> {
    /// The part of `node` that belongs to this stage.
    fn take(&mut self, node: &Plan) -> Result<Plan> {
        if let Partitioning::Hash(keys, _) = node.output_partitioning()
            && let Some(exchange) = node.downcast_ref::<RepartitionExec>()
        {
            return self.shuffle(node, exchange.input(), keys);
        }
        let is_union = node.is::<UnionExec>();
        // A union renumbers partitions, and Ballista must know which shuffled one a task needs.
        if is_union && node.exists(|below| Ok(below.is::<RepartitionExec>()))? {
            let branches = node.children().into_iter().map(|branch| cut(branch, self.context));
            return Ok(self.input(node, UnionExec::try_new(branches.try_collect()?)?, false));
        }
        let children = node.children().into_iter().map(|child| {
            if is_union || partitions(child) == partitions(node) || only_gathers(child) {
                return self.take(child);
            }
            let gathered = CoalescePartitionsExec::new(cut(child, self.context)?);
            Ok(self.input(child, Arc::new(gathered), true))
        });
        replace_children_if_necessary(Arc::clone(node), children.try_collect()?)
    }

    fn shuffle(
        &mut self,
        node: &Plan,
        rows: &Plan,
        keys: &[Arc<dyn PhysicalExpr>],
    ) -> Result<Plan> {
        let (rows, keys) = with_key_columns(rows, keys)?;
        let partitioning = Partitioning::Hash(keys, partitions(node));
        let shuffled = RepartitionExec::try_new(cut(&rows, self.context)?, partitioning)?;
        self.inputs.push((Arc::new(shuffled), false));
        let mut known = node.equivalence_properties().clone();
        known.clear_orderings();
        let content = StageInput::Input(self.inputs.len() - 1);
        let input =
            Arc::new(StageInputExec { content, properties: properties(known, partitions(node)) });
        // In one process an exchange can keep an order.
        Ok(match node.output_ordering() {
            Some(order) => {
                Arc::new(SortExec::new(order.clone(), input).with_preserve_partitioning(true))
            }
            None => input,
        })
    }

    /// What stands for `node` in this stage, whose rows `stages` yields.
    fn input(&mut self, node: &Plan, stages: Plan, is_whole: bool) -> Plan {
        self.inputs.push((stages, is_whole));
        let content = StageInput::Input(self.inputs.len() - 1);
        Arc::new(StageInputExec { content, properties: Arc::clone(node.properties()) })
    }
}

/// Whether every task that runs this node gets the same rows from an earlier stage.
fn only_gathers(node: &Plan) -> bool {
    let all = node.downcast_ref::<CoalescePartitionsExec>();
    all.is_some_and(|all| node.fetch().is_none() && partitions(all.input()) > 1)
}

/// Keys that must be computed become last columns, so that a scheduler sees no expression.
fn with_key_columns(
    rows: &Plan,
    keys: &[Arc<dyn PhysicalExpr>],
) -> Result<(Plan, Vec<Arc<dyn PhysicalExpr>>)> {
    if keys.iter().all(|key| key.downcast_ref::<Column>().is_some()) {
        return Ok((Arc::clone(rows), keys.to_vec()));
    }
    let column = |name: &str, index| Arc::new(Column::new(name, index)) as Arc<dyn PhysicalExpr>;
    let schema = rows.schema();
    let fields = schema.fields().iter().enumerate();
    let mut columns = fields
        .map(|(index, field)| (column(field.name(), index), field.name().clone()))
        .collect_vec();
    let mut computed = Vec::new();
    for key in keys {
        let name = format!("_KEY_{}", columns.len());
        computed.push(column(&name, columns.len()));
        columns.push((Arc::clone(key), name));
    }
    Ok((Arc::new(ProjectionExec::try_new(columns, Arc::clone(rows))?), computed))
}
