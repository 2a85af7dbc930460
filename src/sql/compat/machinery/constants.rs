//! Traces a column back to the constants that it is made of, as in `WITH p AS (SELECT now() AS at)`.

use datafusion::common::Column;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan};

use super::plans::is_constant;

/// Whether every value of the column is a constant that passes the test, or NULL.
pub fn holds_only(rows: &LogicalPlan, place: usize, test: fn(&Expr) -> bool) -> bool {
    let by_name = |column: &Column| {
        rows.inputs().into_iter().any(|input| {
            let place = input.schema().maybe_index_of_column(column);
            place.is_some_and(|place| holds_only(input, place, test))
        })
    };
    let passes = |value: &Expr| match value.clone().unalias() {
        Expr::Column(column) => by_name(&column),
        other => is_constant(&other) && test(&other),
    };
    match rows {
        LogicalPlan::Projection(top) => passes(&top.expr[place]),
        LogicalPlan::Values(list) => list.values.iter().all(|row| passes(&row[place])),
        LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Union(_)
        | LogicalPlan::Distinct(Distinct::All(_)) => {
            rows.inputs().into_iter().all(|input| holds_only(input, place, test))
        }
        _ => by_name(&rows.schema().qualified_field(place).into()),
    }
}
