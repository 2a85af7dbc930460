//! DataFusion cannot compute `bool_and` or `bool_or` over a sliding window. We use `min` and `max`.

use datafusion::common::{DFSchema, Result};
use datafusion::functions_aggregate::bool_and_or::{bool_and_udaf, bool_or_udaf};
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::logical_expr::{Expr, WindowFunctionDefinition};

pub fn mend(expr: &mut Expr, _: &DFSchema) -> Result<()> {
    if let Expr::WindowFunction(call) = expr
        && let WindowFunctionDefinition::AggregateUDF(function) = &mut call.fun
    {
        if *function == bool_and_udaf() {
            *function = min_udaf();
        } else if *function == bool_or_udaf() {
            *function = max_udaf();
        }
    }
    Ok(())
}
