//! DataFusion computes a join's keys as columns, named without their casts. It then fails on
//! `abs(a)` beside `abs(CAST(a AS DOUBLE))`. The second pair of such keys becomes a plain
//! condition.

use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::machinery::plans::retain_keys;
use super::machinery::rules::{Rewritten, StockRule};

/// Wraps the last rule, so that no later rule turns the condition into a key again.
pub fn mend(plan: LogicalPlan, last_rule: StockRule) -> Rewritten {
    last_rule(plan)?.transform_data(|plan| {
        plan.transform_up_with_subqueries(|node| Ok(without_clashing_keys(node)))
    })
}

fn without_clashing_keys(mut node: LogicalPlan) -> Transformed<LogicalPlan> {
    let LogicalPlan::Join(join) = &mut node else { return Transformed::no(node) };
    let clash = |one: &Expr, other: &Expr| {
        !matches!(one, Expr::Column(_) | Expr::Cast(_))
            && one != other
            && one.schema_name().to_string() == other.schema_name().to_string()
    };
    let is_changed = retain_keys(join, |(left, right), kept| {
        !kept.iter().any(|other| clash(&other.0, left) || clash(&other.1, right))
    });
    Transformed::new_transformed(node, is_changed)
}
