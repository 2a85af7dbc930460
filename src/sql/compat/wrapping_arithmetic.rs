//! DataFusion's integer `+`, `-` and `*` wrap around, and those of decimals may outgrow their 38
//! digits, of which the last is then cut off in print. Ours fail on overflow.
//!
//! The operators become function calls before anything is optimized, so folded constants are
//! checked too.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Datum};
use datafusion::arrow::compute::kernels::numeric::{add, mul, neg, sub};
use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Decimal128Type};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{DFSchema, DataFusionError, Result, exec_err};
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, ScalarFunctionArgs,
};
use datafusion::physical_expr_common::datum::apply;

use super::machinery::function::{RepairFunction, map_values};
use super::machinery::identity::collapse;

#[cfg(feature = "ballista")]
pub const FUNCTIONS: [RepairFunction; 5] = [ADD, SUBTRACT, MULTIPLY, NEGATE, FITTING];

const ADD: RepairFunction = RepairFunction::keeping_type("checked_add", |call| binary(&call, add));
const SUBTRACT: RepairFunction =
    RepairFunction::keeping_type("checked_subtract", |call| binary(&call, sub));
const MULTIPLY: RepairFunction =
    RepairFunction::keeping_type("checked_multiply", |call| binary(&call, mul));
const NEGATE: RepairFunction = RepairFunction::keeping_type("checked_negate", |call| {
    map_values(&call, |values| Ok(neg(values)?)).map_err(out_of_range)
});
/// Passes a decimal on, and fails if it has more than 38 digits.
const FITTING: RepairFunction =
    RepairFunction::keeping_type("checked_digits", |call| map_values(&call, fitting));

pub fn mend(expr: &mut Expr, schema: &DFSchema) -> Result<()> {
    let is_integer = |operand: &Expr| operand.get_type(schema).is_ok_and(|kind| kind.is_integer());
    let take = |operand: &mut Expr| std::mem::take(operand);
    *expr = match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            let function = match op {
                Operator::Plus => ADD,
                Operator::Minus => SUBTRACT,
                Operator::Multiply => MULTIPLY,
                _ => return Ok(()),
            };
            if is_integer(right) && is_integer(left) {
                function.call([take(left), take(right)])
            } else if let DataType::Decimal128(DECIMAL128_MAX_PRECISION, _) =
                expr.get_type(schema)?
            {
                FITTING.call([take(expr)])
            } else {
                return Ok(());
            }
        }
        Expr::Negative(operand) if is_integer(operand) => NEGATE.call([take(operand)]),
        _ => {
            collapse(FITTING, expr);
            return Ok(());
        }
    };
    Ok(())
}

fn fitting(values: &ArrayRef) -> Result<ArrayRef> {
    let decimals = values.as_primitive::<Decimal128Type>();
    match decimals.validate_decimal_precision(DECIMAL128_MAX_PRECISION) {
        Ok(()) => Ok(Arc::clone(values)),
        Err(_) => exec_err!("a decimal result is out of range: cast an operand to DOUBLE"),
    }
}

fn binary(
    call: &ScalarFunctionArgs,
    kernel: fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError>,
) -> Result<ColumnarValue> {
    apply(&call.args[0], &call.args[1], kernel).map_err(out_of_range)
}

fn out_of_range(error: DataFusionError) -> DataFusionError {
    error.context("an integer result is out of range: cast an operand to a wider type")
}
