//! Changes the unit or precision of times. Arrow's casts round times before 1970 upwards, and some
//! overflow; these always round down, and give NULL for a value out of range.

use std::sync::Arc;

use chrono::{DateTime, Offset, TimeDelta, TimeZone};
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType as ArrowType, Int64Type, TimeUnit};
use datafusion::common::{Result, internal_err};

use crate::format::arrow::UTC;

pub(super) const NANOS_PER_SECOND: i64 = 1_000_000_000;
pub(super) const NANOS_PER_DAY: i64 = 86_400_000_000_000;

/// The nanoseconds in one step of a temporal type.
pub(super) fn step(data_type: &ArrowType) -> Result<i64> {
    let unit = match data_type {
        ArrowType::Date32 => return Ok(NANOS_PER_DAY),
        ArrowType::Date64 => &TimeUnit::Millisecond,
        ArrowType::Timestamp(unit, _) | ArrowType::Time32(unit) | ArrowType::Time64(unit) => unit,
        other => return internal_err!("{other} is not a time"),
    };
    Ok(match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    })
}

fn map_steps(
    array: &ArrayRef,
    target: &ArrowType,
    map: impl Fn(i64) -> Option<i64>,
) -> Result<ArrayRef> {
    let is_narrow = |data_type: &ArrowType| data_type.primitive_width() == Some(4);
    let steps =
        if is_narrow(array.data_type()) { cast(array, &ArrowType::Int32)? } else { array.clone() };
    let steps = cast(&steps, &ArrowType::Int64)?;
    let steps: ArrayRef =
        Arc::new(steps.as_primitive::<Int64Type>().unary_opt::<_, Int64Type>(map));
    let steps = if is_narrow(target) { cast(&steps, &ArrowType::Int32)? } else { steps };
    Ok(cast(&steps, target)?)
}

/// Converts between dates and timestamps, or between times of day. A zone is only relabelled.
pub fn rescale(array: &ArrayRef, target: &ArrowType) -> Result<ArrayRef> {
    let (from, to) = (step(array.data_type())?, step(target)?);
    if from == to && array.data_type().primitive_width() == target.primitive_width() {
        let data = array.to_data().into_builder().data_type(target.clone()).build()?;
        Ok(datafusion::arrow::array::make_array(data))
    } else if from > to {
        map_steps(array, target, |steps| steps.checked_mul(from / to))
    } else {
        map_steps(array, target, |steps| Some(steps.div_euclid(to / from)))
    }
}

/// What the clocks of its zone show at each instant.
pub fn wall_times(instants: &ArrayRef) -> Result<ArrayRef> {
    let ArrowType::Timestamp(unit, _) = instants.data_type() else { return Ok(instants.clone()) };
    shift(instants, &ArrowType::Timestamp(*unit, None), |zone, time| {
        Some(zone.offset_from_utc_datetime(&time).fix().local_minus_utc())
    })
}

/// The instants at which the clocks of the array's zone show these times. As in Java, a time that
/// they show twice is the earlier, and one that they skip has the offset from before the change.
pub fn instants(wall_times: &ArrayRef) -> Result<ArrayRef> {
    shift(wall_times, wall_times.data_type(), |zone, time| {
        let before =
            || Some(zone.offset_from_utc_datetime(&time.checked_sub_signed(TimeDelta::days(1))?));
        let offset = zone.offset_from_local_datetime(&time).earliest().or_else(before)?;
        Some(offset.fix().utc_minus_local())
    })
}

/// Adds some seconds, which depend on the array's zone, to each timestamp.
fn shift(
    array: &ArrayRef,
    target: &ArrowType,
    seconds: impl Fn(Tz, chrono::NaiveDateTime) -> Option<i32>,
) -> Result<ArrayRef> {
    let zone: Tz = match array.data_type() {
        ArrowType::Timestamp(_, Some(zone)) if **zone != *UTC => zone.parse()?,
        _ => return rescale(array, target),
    };
    let per_second = NANOS_PER_SECOND / step(array.data_type())?;
    map_steps(array, target, |steps| {
        let time = DateTime::from_timestamp(steps.div_euclid(per_second), 0)?.naive_utc();
        steps.checked_add(i64::from(seconds(zone, time)?) * per_second)
    })
}

/// The time of day of each timestamp.
pub fn time_of_day(array: &ArrayRef, target: &ArrowType) -> Result<ArrayRef> {
    let (from, to) = (step(array.data_type())?, step(target)?);
    map_steps(array, target, |steps| Some(steps.rem_euclid(NANOS_PER_DAY / from) * from / to))
}

/// Drops the digits of a second beyond `precision`.
pub fn cut(array: ArrayRef, precision: u8) -> Result<ArrayRef> {
    let grain = 10_i64.pow(9 - u32::from(precision.min(9))) / step(array.data_type())?;
    if grain <= 1 {
        return Ok(array);
    }
    map_steps(&array, array.data_type(), |steps| steps.checked_sub(steps.rem_euclid(grain)))
}
