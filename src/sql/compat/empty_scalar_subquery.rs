//! DataFusion takes a scalar subquery for NOT NULL if its column is, though it is NULL without a
//! row. `(SELECT id FROM t WHERE false) IS NOT NULL` would be folded to true.

use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr::InSubquery;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::machinery::identity::{OR_NULL, collapse};

pub fn mend(expr: &mut Expr, _: &DFSchema) -> Result<()> {
    match expr {
        Expr::ScalarSubquery(rows) if !stays_nullable(&rows.subquery) => OR_NULL.wrap(expr),
        // `x IN ((SELECT …))` is a test against all its rows, which no wrapper may change.
        Expr::InList(test) => {
            if let [only] = &test.list[..]
                && let Expr::ScalarSubquery(rows) = OR_NULL.argument_of(only).unwrap_or(only)
            {
                let test = InSubquery::new(test.expr.clone(), rows.clone(), test.negated);
                *expr = Expr::InSubquery(test);
            }
        }
        _ => collapse(OR_NULL, expr),
    }
    Ok(())
}

/// Whether the subquery is a global `min` or `max`, which the optimizer never takes for NOT NULL.
/// Such a subquery is not wrapped, so that a scan can prune by `day = (SELECT max(day) …)`.
fn stays_nullable(rows: &LogicalPlan) -> bool {
    match rows {
        LogicalPlan::Projection(top) => {
            matches!(top.expr[0].clone().unalias(), Expr::Column(_))
                && top.schema.field(0).is_nullable()
                && stays_nullable(&top.input)
        }
        LogicalPlan::Aggregate(aggregate) => {
            let is_extreme = |call: &Expr| matches!(call, Expr::AggregateFunction(call) if matches!(call.func.name(), "min" | "max"));
            aggregate.group_expr.is_empty() && aggregate.aggr_expr.iter().all(is_extreme)
        }
        _ => false,
    }
}
