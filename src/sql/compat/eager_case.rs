//! DataFusion turns a CASE of booleans into ANDs and ORs, which evaluate every branch for every
//! row. `CASE WHEN b <> 0 THEN a / b > 1 END` would divide by zero. We write `CASE true WHEN …`,
//! which it leaves alone.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, lit};

pub fn mend(expr: &mut Expr, schema: &DFSchema) -> Result<()> {
    let may_fail = |part: &Expr| {
        Ok(match part {
            Expr::BinaryExpr(binary) => binary.op.is_numerical_operators(),
            Expr::Cast(cast) => !cast.expr.get_type(schema)?.is_integer(),
            other => matches!(other, Expr::ScalarFunction(_) | Expr::HigherOrderFunction(_)),
        })
    };
    if matches!(expr, Expr::Case(case) if case.expr.is_none())
        && expr.get_type(schema)? == DataType::Boolean
        && expr.exists(may_fail)?
        && let Expr::Case(case) = expr
    {
        case.expr = Some(Box::new(lit(true)));
    }
    Ok(())
}
