//! DataFusion goes on trusting a key whose rows have been repeated: after an UNNEST, and after a
//! join whose result is grouped by that key and more. With `g` from a GROUP BY, it then drops a
//! later DISTINCT of `g`, and the `n` of `ORDER BY g, n` or of `GROUP BY g, n`.
//!
//! DataFusion loses track of a key that is cast, so the columns below such a node are cast to the
//! types that they have, which costs nothing. That must also happen as each table of FROM is
//! planned, since the planner adds to a GROUP BY all the columns that it believes to follow from
//! the keys. Their types are not final then, so a call stands in for the cast until the plan is
//! coerced.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, cast};
use datafusion::sql::sqlparser::ast::TableFactor;

use super::machinery::function::RepairFunction;
use super::machinery::identity::OPAQUE;
use super::machinery::plans::{named, project};

const HIDDEN_KEY: RepairFunction = RepairFunction { name: "hidden_key", ..OPAQUE };

type KeyWrapper = fn(Expr, DataType) -> Expr;

/// Readies the state of one statement. Call it after every other relation planner is registered.
pub fn install(state: &mut SessionState) -> Result<()> {
    state.register_relation_planner(Arc::new(KeyHider::default()))
}

/// Has DataFusion plan each table of FROM, and hides the false keys of the result.
#[derive(Debug, Default)]
struct KeyHider {
    /// Whether the next table is the one that we have just handed back to be planned.
    is_handed_back: AtomicBool,
}

impl RelationPlanner for KeyHider {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if self.is_handed_back.fetch_not(Ordering::Relaxed) {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        }
        let mut plan = context.plan(relation)?;
        if !plan.schema().functional_dependencies().is_empty() {
            plan = hide_keys_by(plan, |key, _| HIDDEN_KEY.call([key]))?;
        }
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
    }
}

/// Removes the call that stood in for a cast while types were not final.
pub fn reveal(expr: &mut Expr, _: &DFSchema) -> Result<()> {
    if let Some(key) = HIDDEN_KEY.argument_of(expr) {
        *expr = key.clone();
    }
    Ok(())
}

/// Hides the false keys of a plan whose types are final, by casts.
pub fn hide_keys(plan: LogicalPlan) -> Result<LogicalPlan> {
    hide_keys_by(plan, cast)
}

fn hide_keys_by(plan: LogicalPlan, hide: KeyWrapper) -> Result<LogicalPlan> {
    let mut has_changed = false;
    let hidden = plan.transform_up_with_subqueries(|mut node| {
        let repeated = match &mut node {
            LogicalPlan::Unnest(unnest) => {
                Some((unnest.input.schema().columns(), &mut unnest.input))
            }
            LogicalPlan::Aggregate(groups) => {
                let keys = groups.group_expr.iter().flat_map(Expr::column_refs).cloned().collect();
                of_join(keys, &mut groups.input)?
            }
            LogicalPlan::Distinct(Distinct::All(input)) => {
                of_join(input.schema().columns(), input)?
            }
            _ => None,
        };
        if let Some((keys, input)) = repeated
            && may_have_keys(input)?
        {
            *input = Arc::new(without_keys(Arc::clone(input), &keys, hide)?);
            has_changed = true;
        }
        match has_changed && !node.inputs().is_empty() {
            true => node.recompute_schema().map(Transformed::yes),
            false => Ok(Transformed::no(node)),
        }
    });
    Ok(hidden?.data)
}

type RepeatedKeys<'a> = (Vec<Column>, &'a mut Arc<LogicalPlan>);

fn of_join(keys: Vec<Column>, rows: &mut Arc<LogicalPlan>) -> Result<Option<RepeatedKeys<'_>>> {
    let is_joined = rows.exists(|node| Ok(matches!(node, LogicalPlan::Join(_))))?;
    Ok((is_joined && keys.len() > 1).then_some((keys, rows)))
}

/// A DISTINCT gets its key only when the optimizer makes a GROUP BY of it.
fn may_have_keys(plan: &LogicalPlan) -> Result<bool> {
    let groups = |node: &LogicalPlan| {
        Ok(matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_)))
    };
    Ok(!plan.schema().functional_dependencies().is_empty() || plan.exists(groups)?)
}

fn without_keys(plan: Arc<LogicalPlan>, keys: &[Column], hide: KeyWrapper) -> Result<LogicalPlan> {
    let columns = plan.schema().iter().map(|(table, field)| {
        let name = Column::from((table, field));
        let value = Expr::Column(name.clone());
        match keys.contains(&name) {
            true => named(hide(value, field.data_type().clone()), name),
            false => value,
        }
    });
    project(Arc::clone(&plan), columns.collect())
}
