//! Where numbers of two types meet, DataFusion may choose one that cuts the other. It makes a
//! DECIMAL(30, 15) of a double, a FLOAT of a BIGINT, and rounds `'1.251'` to a column's scale.

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::Expr;

use super::machinery::operands::Operand;
use super::machinery::plans::text_of;

/// A FLOAT holds every integer up to here.
const EXACT_IN_FLOAT: u64 = 1 << 24;

pub fn unify(operands: &mut [Operand]) {
    let has = |test: fn(&Operand) -> bool| operands.iter().any(test);
    let is_cut = has(|it| it.data_type.is_decimal())
        && has(|it| it.data_type.is_floating() && !is_written_as_decimal(it.expr))
        || has(|it| it.data_type == DataType::Float32) && has(is_long_integer);
    if is_cut {
        let numbers = operands.iter_mut().filter(|operand| operand.data_type.is_numeric());
        numbers.for_each(|operand| operand.cast_to(&DataType::Float64));
    }
}

pub fn unify_compared(operands: &mut [Operand]) {
    if operands.iter().any(|it| it.data_type.is_decimal() || it.data_type.is_integer()) {
        for operand in operands.iter_mut() {
            if let Some(decimal) = text_of(operand.expr).and_then(decimal_for) {
                operand.cast_to(&decimal);
            }
        }
    }
    unify(operands);
}

/// `0.1` is a double only by DataFusion's reading, and is better taken for a decimal.
fn is_written_as_decimal(expr: &Expr) -> bool {
    let is_other = |part: &Expr| {
        Ok(match part {
            Expr::Literal(ScalarValue::Float64(Some(value)), _) => {
                value.abs() >= 1e15 || format!("{value:.15}").parse() != Ok(*value)
            }
            Expr::Literal(..) | Expr::Negative(_) | Expr::BinaryExpr(_) | Expr::Cast(_) => {
                matches!(part, Expr::Cast(cast) if !matches!(*cast.expr, Expr::Literal(ScalarValue::Int64(_), _)))
            }
            _ => true,
        })
    };
    expr.exists(is_other).is_ok_and(|found| !found)
}

fn is_long_integer(operand: &Operand) -> bool {
    match operand.expr.as_literal() {
        Some(ScalarValue::Int64(Some(value))) => value.unsigned_abs() > EXACT_IN_FLOAT,
        _ => operand.data_type.is_integer() && operand.data_type.primitive_width() > Some(2),
    }
}

/// The type that holds a number with a fraction whole.
fn decimal_for(text: &str) -> Option<DataType> {
    let (whole, fraction) = text.trim().trim_start_matches(['-', '+']).split_once('.')?;
    let digits = u8::try_from(whole.len() + fraction.len()).ok()?;
    let is_number = whole.chars().chain(fraction.chars()).all(|digit| digit.is_ascii_digit());
    (is_number && (1..=DECIMAL128_MAX_PRECISION).contains(&digits))
        .then_some(DataType::Decimal128(digits, i8::try_from(fraction.len()).ok()?))
}
