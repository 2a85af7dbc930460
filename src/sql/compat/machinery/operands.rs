//! Finds the values that an expression compares, or among which it chooses, so that a repair can
//! treat every such form alike.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, Subquery, cast};

use super::plans::{named, project};
use super::precision::{is_coarse, is_in_nanoseconds, with_marks};

/// Functions that return one of their arguments, or a list of them.
pub const CHOOSERS: [&str; 6] = ["coalesce", "nvl", "greatest", "least", "nullif", "make_array"];

/// One of the values that must agree in type, which a repair may replace.
pub struct Operand<'a> {
    pub expr: &'a mut Expr,
    pub data_type: DataType,
    /// Whether its type is nanoseconds, though microseconds would hold all its values.
    pub is_coarse: bool,
}

impl<'a> Operand<'a> {
    pub fn new(expr: &'a mut Expr, schema: &DFSchema) -> Result<Self> {
        let data_type = expr.get_type(schema)?;
        let is_coarse = is_in_nanoseconds(&data_type) && is_coarse(expr, schema);
        Ok(Self { expr, data_type, is_coarse })
    }

    pub fn cast_to(&mut self, data_type: &DataType) {
        if self.data_type != *data_type {
            *self.expr = cast(std::mem::take(self.expr), data_type.clone());
            self.data_type = data_type.clone();
        }
    }
}

pub fn is_comparison(op: Operator) -> bool {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}

/// Lets `mend` replace the values that the expression compares with each other.
pub fn compared(expr: &mut Expr, schema: &DFSchema, mend: fn(&mut [Operand])) -> Result<()> {
    let values: Vec<&mut Expr> = match expr {
        Expr::BinaryExpr(binary) if is_comparison(binary.op) => {
            vec![&mut binary.left, &mut binary.right]
        }
        Expr::Between(test) => vec![&mut test.expr, &mut test.low, &mut test.high],
        Expr::InList(test) => std::iter::once(&mut *test.expr).chain(&mut test.list).collect(),
        Expr::Case(case) => {
            let Some(subject) = case.expr.as_deref_mut() else { return Ok(()) };
            let whens = case.when_then_expr.iter_mut().map(|(when, _)| &mut **when);
            std::iter::once(subject).chain(whens).collect()
        }
        Expr::InSubquery(test) => {
            return with_members(&mut test.expr, &mut test.subquery, schema, mend);
        }
        Expr::SetComparison(test) => {
            return with_members(&mut test.expr, &mut test.subquery, schema, mend);
        }
        _ => return Ok(()),
    };
    apply(values, schema, mend)
}

/// Lets `mend` replace the values that must have one type, since the result is made of them.
pub fn merged(expr: &mut Expr, schema: &DFSchema, mend: fn(&mut [Operand])) -> Result<()> {
    let values: Vec<&mut Expr> = match expr {
        Expr::Case(case) => {
            let thens = case.when_then_expr.iter_mut().map(|(_, then)| &mut **then);
            thens.chain(case.else_expr.as_deref_mut()).collect()
        }
        Expr::ScalarFunction(call) if CHOOSERS.contains(&call.name()) => {
            call.args.iter_mut().collect()
        }
        _ => return Ok(()),
    };
    apply(values, schema, mend)
}

pub fn apply(values: Vec<&mut Expr>, schema: &DFSchema, mend: fn(&mut [Operand])) -> Result<()> {
    let operands = values.into_iter().map(|value| Operand::new(value, schema));
    mend(&mut operands.collect::<Result<Vec<_>>>()?);
    Ok(())
}

fn with_members(
    value: &mut Expr,
    subquery: &mut Subquery,
    schema: &DFSchema,
    mend: fn(&mut [Operand]),
) -> Result<()> {
    let rows = Arc::clone(&subquery.subquery);
    let Ok([column]) = <[Column; 1]>::try_from(rows.schema().columns()) else { return Ok(()) };
    let mut member = Expr::Column(column.clone());
    let members = with_marks(rows.schema(), &[&rows]);
    mend(&mut [Operand::new(value, schema)?, Operand::new(&mut member, &members)?]);
    if !matches!(member, Expr::Column(_)) {
        subquery.subquery = Arc::new(project(rows, vec![named(member, column)])?);
    }
    Ok(())
}
