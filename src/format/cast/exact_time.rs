//! Timestamps in a form that holds every value that a file can.
//!
//! Paimon's timestamps reach from the year 0 to 9999 at any precision, but Arrow's nanoseconds only
//! from 1677 to 2262. So a stored time stays exact until its column's current type is known. It is
//! then an error if that type cannot hold it.

use std::sync::Arc;

use chrono::{DateTime, NaiveDateTime};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType as ArrowType, Decimal128Type, Int64Type, TimeUnit};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};

use super::time::{NANOS_PER_DAY, NANOS_PER_SECOND, step};
use crate::format::arrow::map_leaves;

/// Seconds since 1970, to the nanosecond.
pub const EXACT_TIME: ArrowType = ArrowType::Decimal128(38, 9);
/// Parquet's INT96 is the nanoseconds of a day in eight bytes, and then its Julian number in four.
pub const INT96_BYTES: i32 = 12;
pub const JULIAN_DAY_OF_1970: i64 = 2_440_588;

/// The same type, with exact times in place of the timestamps whose unit is chosen.
pub fn with_exact_times(data_type: &ArrowType, is_chosen: fn(TimeUnit) -> bool) -> ArrowType {
    map_leaves(data_type, &|leaf| match leaf {
        ArrowType::Timestamp(unit, _) if is_chosen(*unit) => EXACT_TIME,
        other => other.clone(),
    })
}

pub fn from_int96(array: &ArrayRef) -> ArrayRef {
    let nanos = |bytes: &[u8; INT96_BYTES as usize]| {
        let [within @ .., a, b, c, d] = *bytes;
        let day = i64::from(i32::from_le_bytes([a, b, c, d])) - JULIAN_DAY_OF_1970;
        // Before 1970, Java counts back from the end of the day, with a negative number.
        i128::from(day) * i128::from(NANOS_PER_DAY) + i128::from(i64::from_le_bytes(within))
    };
    let (values, _) = array.as_fixed_size_binary().value_data().as_chunks();
    let values = values.iter().take(array.len()).map(nanos).collect();
    Arc::new(Decimal128Array::new(values, array.nulls().cloned()).with_data_type(EXACT_TIME))
}

pub fn from_timestamps(array: &ArrayRef) -> Result<ArrayRef> {
    let (step, steps) = (i128::from(step(array.data_type())?), cast(array, &ArrowType::Int64)?);
    let nanos: Decimal128Array = steps.as_primitive::<Int64Type>().unary(|n| i128::from(n) * step);
    Ok(Arc::new(nanos.with_data_type(EXACT_TIME)))
}

/// Rounds down to the unit of `target`.
pub fn to_timestamps(array: &ArrayRef, target: &ArrowType) -> Result<ArrayRef> {
    let step = step(target)?;
    let steps = |nanos: i128| match i64::try_from(nanos) {
        Ok(nanos) => Ok(nanos.div_euclid(step)),
        Err(_) => i64::try_from(nanos.div_euclid(step.into())).map_err(|_| too_far(nanos)),
    };
    let steps = array.as_primitive::<Decimal128Type>().try_unary::<_, Int64Type, _>(steps)?;
    Ok(cast(&steps, target)?)
}

pub fn to_text(array: &ArrayRef, format: &str) -> Result<StringArray> {
    let text =
        |nanos| Ok(date_time(nanos).ok_or_else(|| too_far(nanos))?.format(format).to_string());
    array.as_primitive::<Decimal128Type>().iter().map(|nanos| nanos.map(text).transpose()).collect()
}

fn date_time(nanos: i128) -> Option<NaiveDateTime> {
    let second = i128::from(NANOS_PER_SECOND);
    let (seconds, nanos) = (nanos.div_euclid(second).try_into().ok()?, nanos.rem_euclid(second));
    Some(DateTime::from_timestamp(seconds, nanos as u32)?.naive_utc())
}

fn too_far(nanos: i128) -> DataFusionError {
    match date_time(nanos) {
        Some(time) => exec_datafusion_err!(
            "{time} is outside the years 1677 to 2262, to which a timestamp of precision 7 to 9 is \
             limited here: leave the column out, or change its type to STRING with ALTER TABLE"
        ),
        None => exec_datafusion_err!("the time {nanos} ns after 1970 is in no calendar"),
    }
}
