//! DataFusion takes a scalar subquery for NOT NULL if its column is, though it is NULL without a
//! row. `(SELECT id FROM t WHERE false) IS NOT NULL` would be folded to true.

use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr::InSubquery;
use datafusion::logical_expr::{Expr, ExprSchemable};

use super::machinery::identity::{OR_NULL, collapse};

pub fn mend(expr: &mut Expr, schema: &DFSchema) -> Result<()> {
    match expr {
        Expr::ScalarSubquery(_) if !expr.nullable(schema)? => OR_NULL.wrap(expr),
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
