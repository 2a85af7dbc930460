//! Times as counts since 1970, and moves between zones.

use chrono::DateTime;
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{ArrayRef, AsArray, Int32Array, Int64Array};
use datafusion::arrow::datatypes::{DataType, Date32Type, Decimal128Type, TimeUnit};
use datafusion::common::{Result, exec_err};

use super::moment::{Moment, zone_named};
use super::text::print_each;
use crate::format::arrow::UTC;
use crate::functions::call::{Call, Compiled, Row};
use crate::functions::overload::FunctionBody::{Derives, Gives};
use crate::functions::overload::TypeFamily::{Count, Integer, Text, Time};
use crate::functions::overload::{COUNT_SCALE, Overload, PlannedCall, overload};

pub fn overloads() -> Vec<Overload> {
    use DataType::{Date32, Int32, Int64};
    let instant = |kernel| Derives(|call| Ok(call.instant()), kernel);
    let wall = |kernel| Derives(|call| Ok(DataType::Timestamp(call.unit_of(0), None)), kernel);
    vec![
        overload("from_unixtime", &[Count, Text], Derives(time_or_text, from_unixtime)).optional(1),
        overload("timestamp_seconds", &[Count], instant(|call| from_counts(call, 0))),
        overload("timestamp_millis", &[Count], instant(|call| from_counts(call, 3))),
        overload("timestamp_micros", &[Count], instant(|call| from_counts(call, 6))),
        overload("to_timestamp_ltz", &[Count, Integer], instant(to_timestamp_ltz)).optional(1),
        overload("unix_seconds", &[Time], Gives(Int64, |call| to_counts(call, 1_000_000))),
        overload("unix_millis", &[Time], Gives(Int64, |call| to_counts(call, 1_000))),
        overload("unix_micros", &[Time], Gives(Int64, |call| to_counts(call, 1))),
        overload("unix_date", &[Time], Gives(Int32, unix_date)),
        overload("date_from_unix_date", &[Integer], Gives(Date32, date_from_unix_date)),
        overload("from_utc_timestamp", &[Time, Text], wall(|call| convert(call, None, Some(1)))),
        overload("to_utc_timestamp", &[Time, Text], wall(|call| convert(call, Some(1), None))),
        overload("convert_tz", &[Time, Text, Text], wall(|call| convert(call, Some(1), Some(2)))),
    ]
}

/// The second argument is a zone in DataFusion, and a pattern in Spark and Flink.
fn time_or_text(call: &PlannedCall) -> Result<DataType> {
    Ok(match call.text(1).filter(|zone| zone.parse::<Tz>().is_ok()) {
        Some(zone) => DataType::Timestamp(TimeUnit::Second, Some(zone.into())),
        None if call.types.len() == 1 => DataType::Timestamp(TimeUnit::Second, call.zone.clone()),
        None => DataType::Utf8,
    })
}

fn from_unixtime(call: &Call) -> Result<ArrayRef> {
    match call.returns() {
        DataType::Utf8 => {
            print_each(call, |row| counted(row, 0).ok_or_else(|| call.out_of_range()))
        }
        _ => from_counts(call, 0),
    }
}

/// The time that the first argument counts to, in units of a second with this many digits.
fn counted(row: Row, digits: u32) -> Option<Moment> {
    let count = row.call.arguments[0].as_primitive::<Decimal128Type>().value(row.index);
    let nanos = count.checked_mul(10_i128.pow(9 - COUNT_SCALE as u32))? / 10_i128.pow(digits);
    let seconds = nanos.div_euclid(1_000_000_000).try_into().ok()?;
    let time = DateTime::from_timestamp(seconds, nanos.rem_euclid(1_000_000_000) as u32)?;
    Moment::at(time.naive_utc(), row.call.zone)
}

fn from_counts(call: &Call, digits: u32) -> Result<ArrayRef> {
    call.each_in_range(|row| Ok(counted(row, digits)))
}

pub fn from_whole_seconds(call: &Call) -> Result<ArrayRef> {
    call.each_in_range(|row| {
        let time = DateTime::from_timestamp(row.integer(0), 0);
        Ok(time.and_then(|time| Moment::at(time.naive_utc(), call.zone)))
    })
}

fn to_timestamp_ltz(call: &Call) -> Result<ArrayRef> {
    call.each_in_range(|row| match row.integer_or(1, 3) {
        digits @ (0 | 3 | 6) => Ok(counted(row, digits as u32)),
        other => exec_err!("the precision of to_timestamp_ltz must be 0, 3 or 6, not {other}"),
    })
}

fn to_counts(call: &Call, micros_each: i64) -> Result<ArrayRef> {
    call.each::<Int64Array, _>(|row| {
        Ok(Some(row.moment(0)?.utc.and_utc().timestamp_micros().div_euclid(micros_each)))
    })
}

fn unix_date(call: &Call) -> Result<ArrayRef> {
    call.each::<Int32Array, _>(|row| Ok(Some(Date32Type::from_naive_date(row.date(0)?))))
}

fn date_from_unix_date(call: &Call) -> Result<ArrayRef> {
    call.each_date(|row| Ok(row.integer(0).try_into().ok().and_then(Date32Type::to_naive_date_opt)))
}

/// What the clocks of one zone show when those of another show the first argument. Each zone is
/// in the argument of that number, or else is UTC.
fn convert(call: &Call, from: Option<usize>, to: Option<usize>) -> Result<ArrayRef> {
    let mut zones = Compiled::by(zone_named);
    call.each_in_range(|row| {
        let from = *zones.get(from.map_or(UTC, |zone| row.text(zone)))?;
        let to = *zones.get(to.map_or(UTC, |zone| row.text(zone)))?;
        Ok(Moment::on_wall(row.moment(0)?.wall, from).and_then(|time| Moment::at(time.utc, to)))
    })
}
