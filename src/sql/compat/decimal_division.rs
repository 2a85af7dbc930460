//! DataFusion cuts a quotient of decimals four digits after the dividend's last, so `1.0 /
//! 250000.00` is zero. We give it the digits that Flink and Spark do, or DataFusion's if those are
//! more, and round the last.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, Decimal128Array};
use datafusion::arrow::compute::try_binary;
use datafusion::arrow::datatypes::{DataType, Decimal128Type, FieldRef, i256};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{DFSchema, Result, ScalarValue, internal_err};
use datafusion::logical_expr::{BinaryExpr, ColumnarValue, Expr, Operator, ScalarFunctionArgs};

use super::machinery::function::{RepairFunction, result_of};
use super::machinery::operands::Operand;

const MAX_DIGITS: i16 = 38;
const MIN_SCALE: i16 = 6;

pub const DIVIDE: RepairFunction =
    RepairFunction { name: "decimal_divide", result, kernel: divide };

pub fn mend(expr: &mut Expr, schema: &DFSchema) -> Result<()> {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Divide, right }) = expr else {
        return Ok(());
    };
    let mut operands = [Operand::new(left, schema)?, Operand::new(right, schema)?];
    if operands.iter().any(|operand| operand.data_type.is_decimal())
        && let [Some(dividend), Some(divisor)] = operands.each_ref().map(as_decimal)
    {
        operands[0].cast_to(&dividend);
        operands[1].cast_to(&divisor);
        *expr = DIVIDE.call(operands.map(|operand| std::mem::take(operand.expr)));
    }
    Ok(())
}

/// An integer literal counts with the digits that it has.
fn as_decimal(operand: &Operand) -> Option<DataType> {
    let digits = match (operand.expr.as_literal(), &operand.data_type) {
        (_, DataType::Decimal128(_, 0..)) => return Some(operand.data_type.clone()),
        (Some(ScalarValue::Int64(Some(value))), _) => value.unsigned_abs().to_string().len(),
        (_, integer) if integer.is_integer() => (integer.primitive_width()? * 5).div_ceil(2),
        _ => return None,
    };
    Some(DataType::Decimal128(u8::try_from(digits).ok()?, 0))
}

fn digits_of(data_type: &DataType) -> Result<(i16, i16)> {
    match data_type {
        DataType::Decimal128(precision, scale) => Ok(((*precision).into(), (*scale).into())),
        other => internal_err!("{other} is not a decimal"),
    }
}

fn result(arguments: &[FieldRef]) -> Result<FieldRef> {
    let (dividend, dividend_scale) = digits_of(arguments[0].data_type())?;
    let (divisor, divisor_scale) = digits_of(arguments[1].data_type())?;
    let whole = dividend - dividend_scale + divisor_scale;
    let scale = (dividend_scale + divisor + 1).min(MAX_DIGITS - whole);
    let scale = scale.max(MIN_SCALE).max(dividend_scale + 4).min(MAX_DIGITS);
    result_of(DataType::Decimal128((whole + scale).min(MAX_DIGITS) as u8, scale as i8), arguments)
}

fn divide(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let (precision, scale) = digits_of(call.return_type())?;
    let scale_of = |place: usize| digits_of(call.arg_fields[place].data_type()).map(|it| it.1);
    let power = |digits: i16| i256::from_i128(10).wrapping_pow(digits.unsigned_abs().into());
    let (factor, limit) = (power(scale - scale_of(0)? + scale_of(1)?), power(precision).as_i128());
    let quotient = |dividend: i128, divisor: i128| {
        if divisor == 0 {
            return Err(ArrowError::DivideByZero);
        }
        let fitting = rounded(dividend, factor, divisor).filter(|value| value.abs() < limit);
        fitting.ok_or_else(|| {
            let advice = "a quotient of decimals is out of range: cast an operand to DOUBLE";
            ArrowError::ArithmeticOverflow(advice.to_owned())
        })
    };
    let operands = ColumnarValue::values_to_arrays(&call.args)?;
    let [dividends, divisors] =
        [0, 1].map(|place| operands[place].as_primitive::<Decimal128Type>());
    let quotients: Decimal128Array = try_binary(dividends, divisors, quotient)?;
    Ok(ColumnarValue::Array(Arc::new(quotients.with_data_type(call.return_type().clone()))))
}

/// `dividend * factor / divisor`, with a half rounded away from zero.
fn rounded(dividend: i128, factor: i256, divisor: i128) -> Option<i128> {
    let half = (divisor / 2).abs() * dividend.signum();
    let narrow =
        || factor.to_i128()?.checked_mul(dividend)?.checked_add(half)?.checked_div(divisor);
    narrow().or_else(|| {
        let [dividend, half, divisor] = [dividend, half, divisor].map(i256::from_i128);
        factor.checked_mul(dividend)?.checked_add(half)?.checked_div(divisor)?.to_i128()
    })
}
