//! DataFusion goes on trusting a key after an UNNEST has repeated its rows. With `g` from a GROUP
//! BY, it drops a later DISTINCT of `g`, and the `n` of `ORDER BY g, n` or of `GROUP BY g, n`.
//!
//! It loses track of a key that is cast, so the columns below an UNNEST are cast to the types that
//! they have, which costs nothing. That must happen as each table of FROM is planned, since the
//! planner adds to a GROUP BY all the columns that it believes to follow from the keys.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, cast};
use datafusion::optimizer::AnalyzerRule;
use datafusion::sql::sqlparser::ast::TableFactor;

/// Readies the state of one statement, after any other planner of tables.
pub fn install(state: &mut SessionState) -> Result<()> {
    let repair = Arc::new(KeyHider::default());
    state.add_analyzer_rule(Arc::clone(&repair) as _);
    state.register_relation_planner(repair)
}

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
            plan = hide_keys(plan)?;
        }
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
    }
}

impl AnalyzerRule for KeyHider {
    fn name(&self) -> &str {
        "paimon_unnested_keys"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        hide_keys(plan)
    }
}

fn hide_keys(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut has_changed = false;
    let hidden = plan.transform_up_with_subqueries(|mut node| {
        if let LogicalPlan::Unnest(unnest) = &mut node
            && may_have_keys(&unnest.input)?
        {
            unnest.input = Arc::new(without_keys(Arc::clone(&unnest.input))?);
            has_changed = true;
        }
        match has_changed && !node.inputs().is_empty() {
            true => node.recompute_schema().map(Transformed::yes),
            false => Ok(Transformed::no(node)),
        }
    });
    Ok(hidden?.data)
}

/// A DISTINCT gets its key only when the optimizer makes a GROUP BY of it.
fn may_have_keys(plan: &LogicalPlan) -> Result<bool> {
    let groups = |node: &LogicalPlan| {
        Ok(matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_)))
    };
    Ok(!plan.schema().functional_dependencies().is_empty() || plan.exists(groups)?)
}

fn without_keys(plan: Arc<LogicalPlan>) -> Result<LogicalPlan> {
    let columns = plan.schema().iter().map(|(table, field)| {
        let column = Expr::Column(Column::from((table, field)));
        cast(column, field.data_type().clone()).alias_qualified(table.cloned(), field.name())
    });
    Projection::try_new(columns.collect(), Arc::clone(&plan)).map(LogicalPlan::Projection)
}
