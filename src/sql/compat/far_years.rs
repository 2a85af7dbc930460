//! DataFusion turns `year(t) < 9999` into a comparison with the start of that year. In nanoseconds
//! that start is NULL, and no row passes. So the year of such a time is hidden from it.

use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable};

use super::machinery::identity::OPAQUE;
use super::machinery::precision::is_in_nanoseconds;

pub fn mend(expr: &mut Expr, schema: &DFSchema) -> Result<()> {
    if let Expr::ScalarFunction(call) = expr
        && matches!(call.name(), "year" | "date_part")
        && let Some(time) = call.args.last()
        && is_in_nanoseconds(&time.get_type(schema)?)
    {
        OPAQUE.wrap(expr);
    }
    Ok(())
}
