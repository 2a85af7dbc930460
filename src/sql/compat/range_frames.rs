//! DataFusion fails on a window that is ordered by a TIME or by bytes, since it cannot measure a
//! distance in those. A RANGE without a distance means the same as GROUPS, which it can run.

use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::type_coercion::is_datetime;
use datafusion::logical_expr::{Expr, ExprSchemable, WindowFrameBound, WindowFrameUnits};

pub fn mend(expr: &mut Expr, schema: &DFSchema) -> Result<()> {
    if let Expr::WindowFunction(call) = expr
        && call.params.window_frame.units == WindowFrameUnits::Range
        && [&call.params.window_frame.start_bound, &call.params.window_frame.end_bound]
            .into_iter()
            .all(|bound| bound.is_unbounded() || *bound == WindowFrameBound::CurrentRow)
        && let Some(first) = call.params.order_by.first()
    {
        let key = first.expr.get_type(schema)?;
        if !key.is_numeric() && !key.is_string() && !is_datetime(&key) {
            call.params.window_frame.units = WindowFrameUnits::Groups;
        }
    }
    Ok(())
}
