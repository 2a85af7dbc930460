//! DataFusion's `date_trunc` and `date_bin` count in nanoseconds. Outside 1677 to 2262 the first
//! fails, and the second gives NULL.
//!
//! The calendar repeats every 400 years, so we truncate the same day of a near cycle. `date_bin`
//! has no such period, and fails instead.

use std::sync::Arc;

use chrono::{DateTime, Offset};
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::compute::kernels::numeric::{add, sub};
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::datatypes::{DataType, Field, Int64Type, TimeUnit};
use datafusion::common::{DFSchema, Result, exec_err};
use datafusion::functions::datetime::{date_bin, date_trunc};
use datafusion::logical_expr::{ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs};

use super::machinery::function::{RepairFunction, map_values, result_of};
use super::machinery::precision::is_in_nanoseconds;
use super::mixed_times::nanoseconds_in;

#[cfg(feature = "ballista")]
pub const FUNCTIONS: [RepairFunction; 2] = [TRUNCATE, BIN];

const TRUNCATE: RepairFunction = RepairFunction {
    name: "far_date_trunc",
    result: |arguments| result_of(arguments[1].data_type().clone(), arguments),
    kernel: |call| map_values(&call, |times| truncate(&call, times)),
};
const BIN: RepairFunction = RepairFunction {
    name: "checked_date_bin",
    result: |arguments| Ok(Arc::new(Field::new("", arguments[1].data_type().clone(), true))),
    kernel: bin,
};

const SECONDS_IN_CYCLE: i64 = 146_097 * 86_400;
/// From 1970, as far as nanoseconds reach with a year to spare.
const NEAR_SECONDS: i64 = 290 * 365 * 86_400;

/// Casts the DATE of a `date_trunc` to microseconds. It runs before coercion, whose cast to
/// nanoseconds could not be undone once it lies within a subquery.
pub fn widen_date(expr: &mut Expr, schema: &DFSchema) -> Result<()> {
    if let Expr::ScalarFunction(call) = expr
        && call.func == date_trunc()
        && let Some(time) = call.args.get_mut(1)
        && time.get_type(schema)? == DataType::Date32
    {
        *time = std::mem::take(time)
            .cast_to(&DataType::Timestamp(TimeUnit::Microsecond, None), schema)?;
    }
    Ok(())
}

pub fn mend(expr: &mut Expr, schema: &DFSchema) -> Result<()> {
    let Expr::ScalarFunction(call) = expr else { return Ok(()) };
    let function = match call.name() {
        "date_trunc" if call.func == date_trunc() => TRUNCATE,
        "date_bin" if call.func == date_bin() => BIN,
        _ => return Ok(()),
    };
    let Some(time) = call.args.get_mut(1) else { return Ok(()) };
    if let Expr::Cast(widened) = time
        && let DataType::Timestamp(TimeUnit::Nanosecond, zone) = widened.field.data_type()
        && let given = widened.expr.get_type(schema)?
        && (matches!(given, DataType::Date32 | DataType::Timestamp(..))
            && !is_in_nanoseconds(&given)
            || given.is_string() && function == TRUNCATE)
    {
        let microseconds = DataType::Timestamp(TimeUnit::Microsecond, zone.clone());
        *time = std::mem::take(&mut *widened.expr).cast_to(&microseconds, schema)?;
    }
    if matches!(time.get_type(schema)?, DataType::Timestamp(unit, _) if unit != TimeUnit::Nanosecond)
    {
        *expr = function.call(std::mem::take(&mut call.args));
    }
    Ok(())
}

fn truncate(call: &ScalarFunctionArgs, times: &ArrayRef) -> Result<ArrayRef> {
    let stock = |times: ArrayRef| {
        let (number_rows, args) =
            (times.len(), vec![call.args[0].clone(), ColumnarValue::Array(times)]);
        let return_field = Arc::new(Field::new("", args[1].data_type(), true));
        let call = ScalarFunctionArgs { args, number_rows, return_field, ..call.clone() };
        date_trunc().invoke_with_args(call)?.into_array(number_rows)
    };
    let DataType::Timestamp(unit, zone) = times.data_type() else { return stock(times.clone()) };
    let per_second = nanoseconds_in(TimeUnit::Second) / nanoseconds_in(*unit);
    let (near, cycle) = (NEAR_SECONDS * per_second, SECONDS_IN_CYCLE * per_second);
    let ticks = cast(times, &DataType::Int64)?;
    let ticks = ticks.as_primitive::<Int64Type>();
    let is_far = BooleanArray::from_unary(ticks, |tick| !(-near..near).contains(&tick));
    if !is_far.has_true() {
        return stock(times.clone());
    }
    // Far from the present a zone has a fixed offset, so its local time can be truncated directly.
    let zone: Tz = zone.as_deref().unwrap_or("UTC").parse()?;
    let offset = |tick: i64| {
        let time = DateTime::from_timestamp(tick.div_euclid(per_second), 0).unwrap_or_default();
        i64::from(time.with_timezone(&zone).offset().fix().local_minus_utc()) * per_second
    };
    let shifts: Int64Array = ticks.unary(|tick| {
        let cycles = tick.saturating_add(cycle / 2).div_euclid(cycle);
        cycles.saturating_mul(cycle).saturating_sub(offset(tick))
    });
    let truncated = stock(cast(&sub(ticks, &shifts)?, &DataType::Timestamp(*unit, None))?)?;
    let far = cast(&add(&cast(&truncated, &DataType::Int64)?, &shifts)?, times.data_type())?;
    let near =
        cast(&ticks.unary::<_, Int64Type>(|tick| tick.clamp(-near, near)), times.data_type())?;
    Ok(zip(&is_far, &far, &stock(near)?)?)
}

fn bin(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let nulls = |values: &ColumnarValue| match values {
        ColumnarValue::Array(values) => values.null_count(),
        ColumnarValue::Scalar(value) => usize::from(value.is_null()) * call.number_rows,
    };
    let given = call.args.iter().map(nulls).max().unwrap_or(0);
    let bins = date_bin().invoke_with_args(call.clone())?;
    if nulls(&bins) > given {
        return exec_err!(
            "date_bin takes only times from 1677 to 2262: leave the others out, or use date_trunc"
        );
    }
    Ok(bins)
}
