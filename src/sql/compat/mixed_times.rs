//! Where times of two types meet, DataFusion turns to nanoseconds, which reach only from 1677 to
//! 2262. It also cuts a text's time of day beside a DATE.
//!
//! We use microseconds unless a value is finer, and then compare in a decimal where need be.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, cast, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

use super::machinery::operands::{self, Operand};
use super::machinery::plans::{is_constant, text_of};
use super::machinery::precision::fraction_digits;

const DATE_LENGTH: usize = "2024-01-08".len();

pub fn unify(operands: &mut [Operand]) {
    let is_time = |it: &DataType| matches!(it, DataType::Time32(_) | DataType::Time64(_));
    if is_mixed(operands, is_time) {
        operands.iter_mut().for_each(|it| it.cast_to(&DataType::Time64(TimeUnit::Nanosecond)));
    } else if mixes_moments(operands) && !operands.iter().any(needs_nanoseconds) {
        let unit = operands.iter().map(unit_of).max().unwrap_or(TimeUnit::Microsecond);
        let common = timestamp(unit.min(TimeUnit::Microsecond), operands);
        operands.iter_mut().for_each(|operand| operand.cast_to(&common));
    }
}

pub fn unify_compared(operands: &mut [Operand]) {
    unify(operands);
    if !mixes_moments(operands) {
        return;
    }
    let is_fine = |operand: &Operand| unit_of(operand) == TimeUnit::Nanosecond;
    let nanoseconds = timestamp(TimeUnit::Nanosecond, operands);
    // A column's cast is taken off again where it is compared with a constant.
    let has_fine_column = operands.iter().any(|it| is_fine(it) && !is_constant(it.expr));
    let may_overflow = |operand: &Operand| match is_constant(operand.expr) {
        true => folded(operand.expr).is_some_and(|value| value.cast_to(&nanoseconds).is_err()),
        false => has_fine_column && !is_fine(operand),
    };
    if !operands.iter().any(may_overflow) {
        let texts = operands.iter_mut().filter(|operand| operand.data_type.is_string());
        return texts.for_each(|text| text.cast_to(&nanoseconds));
    }
    let own_types: Vec<_> = operands.iter().map(|it| timestamp(unit_of(it), operands)).collect();
    for (operand, own_type) in operands.iter_mut().zip(own_types) {
        let factor = nanoseconds_in(unit_of(operand));
        operand.cast_to(&own_type);
        operand.cast_to(&DataType::Int64);
        let ticks = cast(std::mem::take(operand.expr), DataType::Decimal128(19, 0));
        *operand.expr = ticks * lit(ScalarValue::Decimal128(Some(factor.into()), 10, 0));
        operand.data_type = DataType::Decimal128(30, 0);
    }
}

pub fn mend_difference(expr: &mut Expr, schema: &DFSchema) -> Result<()> {
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Minus, right }) => {
            operands::apply(vec![left, right], schema, unify)
        }
        _ => Ok(()),
    }
}

pub fn nanoseconds_in(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

/// Whether the operands differ in type, though each passes `is_member` or is a text literal.
fn is_mixed(operands: &[Operand], is_member: fn(&DataType) -> bool) -> bool {
    let mut typed = operands.iter().filter(|operand| !operand.data_type.is_null());
    typed.clone().find(|operand| is_member(&operand.data_type)).is_some_and(|first| {
        typed.clone().all(|it| is_member(&it.data_type) || text_of(it.expr).is_some())
            && typed.any(|operand| operand.data_type != first.data_type)
    })
}

fn mixes_moments(operands: &[Operand]) -> bool {
    let has_time_of_day = |operand: &Operand| match text_of(operand.expr) {
        Some(text) => text.len() > DATE_LENGTH,
        None => matches!(operand.data_type, DataType::Timestamp(..)),
    };
    is_mixed(operands, |it| matches!(it, DataType::Date32 | DataType::Timestamp(..)))
        && operands.iter().any(has_time_of_day)
}

/// The coarsest unit that holds the value.
fn unit_of(operand: &Operand) -> TimeUnit {
    match (&operand.data_type, text_of(operand.expr).map(fraction_digits)) {
        (DataType::Timestamp(unit, _), _) => *unit,
        (_, Some(7..)) => TimeUnit::Nanosecond,
        (_, Some(4..)) => TimeUnit::Microsecond,
        _ => TimeUnit::Millisecond,
    }
}

fn needs_nanoseconds(operand: &Operand) -> bool {
    unit_of(operand) == TimeUnit::Nanosecond && !operand.is_coarse
}

/// In the zone of the first operand that has one.
fn timestamp(unit: TimeUnit, operands: &[Operand]) -> DataType {
    let zone = operands.iter().find_map(|operand| match &operand.data_type {
        DataType::Timestamp(_, zone) => zone.clone(),
        _ => None,
    });
    DataType::Timestamp(unit, zone)
}

fn folded(constant: &Expr) -> Option<ScalarValue> {
    let simplifier = ExprSimplifier::new(SimplifyContext::builder().build());
    simplifier.simplify(constant.clone()).ok()?.as_literal().cloned()
}
