//! DataFusion refuses `count(DISTINCT a, b)`. It counts the distinct rows that hold no NULL.

use datafusion::common::{DFSchema, Result};
use datafusion::functions::core::expr_fn::r#struct;
use datafusion::logical_expr::{Expr, when};

pub fn mend(expr: &mut Expr, _: &DFSchema) -> Result<()> {
    if let Expr::AggregateFunction(call) = expr
        && call.func.name() == "count"
        && call.params.distinct
        && call.params.args.len() > 1
    {
        let values = std::mem::take(&mut call.params.args);
        let is_whole = values.iter().cloned().map(Expr::is_not_null).reduce(Expr::and);
        call.params.args = vec![when(is_whole.unwrap_or_default(), r#struct(values)).end()?];
    }
    Ok(())
}
