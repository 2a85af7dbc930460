//! DataFusion computes a join's keys as columns, named without their casts. It then fails on
//! `abs(a)` beside `abs(CAST(a AS DOUBLE))`. The second pair of such keys becomes a plain condition.

use datafusion::common::NullEquality;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, binary_expr};

use super::machinery::rules::{Rewritten, Stock};

/// It stands around the last rule, so that no other takes the condition for a key again.
pub fn mend(plan: LogicalPlan, last_rule: Stock) -> Rewritten {
    last_rule(plan)?
        .transform_data(|plan| plan.transform_up_with_subqueries(|node| Ok(parted(node))))
}

fn parted(mut node: LogicalPlan) -> Transformed<LogicalPlan> {
    let LogicalPlan::Join(join) = &mut node else { return Transformed::no(node) };
    let clash = |one: &Expr, other: &Expr| {
        !matches!(one, Expr::Column(_) | Expr::Cast(_))
            && one != other
            && one.schema_name().to_string() == other.schema_name().to_string()
    };
    let op = match join.null_equality {
        NullEquality::NullEqualsNothing => Operator::Eq,
        NullEquality::NullEqualsNull => Operator::IsNotDistinctFrom,
    };
    let mut conditions = Vec::new();
    for (left, right) in std::mem::take(&mut join.on) {
        match join.on.iter().any(|kept| clash(&kept.0, &left) || clash(&kept.1, &right)) {
            true => conditions.push(binary_expr(left, op, right)),
            false => join.on.push((left, right)),
        }
    }
    let is_changed = !conditions.is_empty();
    join.filter = conjunction(join.filter.take().into_iter().chain(conditions));
    Transformed::new_transformed(node, is_changed)
}
