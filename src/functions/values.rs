//! Conditions, and functions of numbers.

use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, plan_datafusion_err};
use datafusion::functions::core::nullif;
use datafusion::functions::math::{ceil, signum, trunc};
use datafusion::logical_expr::binary::binary_numeric_coercion;
use datafusion::logical_expr::{Case, Expr, cast, lit};
use datafusion_spark::function::math;
use itertools::Itertools;

use super::call::Call;
use super::overload::FunctionBody::{Derives, Gives, Means};
use super::overload::TypeFamily::{Any, Boolean, Double, Integer, Number};
use super::overload::{Overload, PlannedCall, overload};
use crate::format::cast::strict_cast;

pub fn overloads() -> Vec<Overload> {
    let condition = |it: Vec<Expr>| choice(it[0].clone(), it[1].clone(), it[2].clone());
    vec![
        overload("if", &[Boolean, Any, Any], Means(condition)),
        overload("isnull", &[Any], Means(|value| value[0].clone().is_null())),
        overload("isnotnull", &[Any], Means(|value| value[0].clone().is_not_null())),
        overload("mod", &[Number, Number], Means(|pair| pair[0].clone() % pair[1].clone())),
        overload("pmod", &[Number, Number], Derives(common_type, pmod)),
        overload("sign", &[Number], Means(|number| signum().call(number))),
        overload("ceiling", &[Number], Means(|number| ceil().call(number))),
        overload("round", &[Double, Integer], Gives(DataType::Float64, round)),
        overload("truncate trunc", &[Double, Integer], Gives(DataType::Float64, truncate)),
        overload("truncate", &[Integer, Integer], Gives(DataType::Int64, truncate_integer))
            .optional(1),
        overload("try_divide", &[Number, Number], Means(try_divide)),
        overload("truncate", &[Number, Integer], Means(|number| trunc().call(number))).optional(1),
        overload("e", &[], Means(|_| lit(std::f64::consts::E))),
    ]
}

pub fn choice(condition: Expr, then: Expr, otherwise: Expr) -> Expr {
    Expr::Case(Case::new(None, vec![(condition.into(), then.into())], Some(otherwise.into())))
}

/// Rounds half away from zero. The double nearest to 1.005 is a little less, and still counts as a
/// half.
fn round(call: &Call) -> Result<ArrayRef> {
    let numbers = call.arguments[0].as_primitive::<Float64Type>();
    call.each::<Float64Array, _>(|row| {
        let (number, digits) = (numbers.value(row.index), row.integer(1).clamp(-308, 308) as i32);
        let power = 10_f64.powi(digits.abs());
        let unscaled = |units: f64| if digits < 0 { units * power } else { units / power };
        let units = if digits < 0 { number.abs() / power } else { number.abs() * power }.floor();
        // From here on, a double has no digit to lose.
        if units >= 1.0 / f64::EPSILON {
            return Ok(Some(number));
        }
        let goes_up = number.abs() >= unscaled(units + 0.5);
        Ok(Some(unscaled(units + f64::from(u8::from(goes_up))).copysign(number)))
    })
}

/// Cuts the number's shortest text, since the double nearest to 19.99 is a little less, and must
/// not become 19.98.
fn truncate(call: &Call) -> Result<ArrayRef> {
    let numbers = call.arguments[0].as_primitive::<Float64Type>();
    call.each::<Float64Array, _>(|row| {
        let (number, digits) = (numbers.value(row.index), row.integer(1).clamp(-400, 400));
        let mut text = number.to_string();
        let point = text.find('.').unwrap_or(text.len());
        let first = usize::from(number.is_sign_negative());
        match usize::try_from(digits) {
            _ if !number.is_finite() => {}
            Ok(digits) => text.truncate(point + 1 + digits),
            Err(_) => {
                let kept = point.saturating_sub(digits.unsigned_abs() as usize).max(first);
                text.replace_range(kept.., &"0".repeat(point - kept));
            }
        }
        Ok(text.parse::<f64>().ok())
    })
}

fn truncate_integer(call: &Call) -> Result<ArrayRef> {
    call.each::<Int64Array, _>(|row| {
        let zeros = row.integer_or(1, 0).clamp(-19, 0).unsigned_abs() as u32;
        Ok(Some(10_i64.checked_pow(zeros).map_or(0, |unit| row.integer(0) / unit * unit)))
    })
}

/// As in Spark, integers have a quotient with a fraction.
fn try_divide(pair: Vec<Expr>) -> Expr {
    let [dividend, divisor] = [0, 1].map(|at| cast(pair[at].clone(), DataType::Float64));
    dividend / nullif().call(vec![divisor + lit(0.0), lit(0.0)])
}

fn common_type(call: &PlannedCall) -> Result<DataType> {
    let (left, right) = (&call.types[0], &call.types[1]);
    binary_numeric_coercion(left, right)
        .ok_or_else(|| plan_datafusion_err!("{left} and {right} have no common type: cast one"))
}

fn pmod(call: &Call) -> Result<ArrayRef> {
    let numbers = call.arguments.iter().map(|numbers| strict_cast(numbers, call.returns()));
    call.pass_to(&math::pmod(), numbers.try_collect()?)
}
