//! Which expressions a scan can evaluate by itself.

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::Expr;

/// A scan may evaluate a filter more than once for a row, so it cannot be volatile.
pub fn can_filter_by(filter: &Expr) -> bool {
    reads_only_its_row(filter) && !filter.is_volatile()
}

/// Whether the expression can be computed from one row, with no plan around it.
pub fn reads_only_its_row(expr: &Expr) -> bool {
    expr.exists(|part| Ok(needs_a_plan(part))).is_ok_and(|found| !found)
}

fn needs_a_plan(expr: &Expr) -> bool {
    match expr {
        Expr::ScalarFunction(call) => call.func.as_async().is_some(),
        Expr::Exists(_)
        | Expr::InSubquery(_)
        | Expr::ScalarSubquery(_)
        | Expr::SetComparison(_)
        | Expr::OuterReferenceColumn(..) => true,
        _ => false,
    }
}
