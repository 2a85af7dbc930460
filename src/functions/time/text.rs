//! Times to text and back. DataFusion's functions go on serving the patterns that hold a `%`.

use chrono::NaiveDate;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringArray, make_array};
use datafusion::arrow::compute::kernels::cast_utils::Parser;
use datafusion::arrow::datatypes::{DataType, Date32Type, TimeUnit};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, exec_err};
use datafusion::logical_expr::ColumnarValue;
use itertools::Itertools;

use super::moment::Moment;
use super::pattern::{TimePattern, is_strftime};
use crate::functions::call::{Call, Compiled, Row};
use crate::functions::overload::FunctionBody::{Derives, Gives};
use crate::functions::overload::TypeFamily::{Date, Digits, Integer, Text, Time, TimeOfDay};
use crate::functions::overload::{Overload, PlannedCall, overload};

const TO_TIMESTAMP: &str =
    "to_timestamp to_timestamp_seconds to_timestamp_millis to_timestamp_micros to_timestamp_nanos";
const DAYS_TO_LAST_DATE: i32 = 2_932_896;
const UNIX_TIMESTAMP: &str = "unix_timestamp to_unix_timestamp";

pub fn overloads() -> Vec<Overload> {
    use DataType::{Date32, Int64, Time64, Utf8};
    vec![
        overload("date_format to_char", &[Time, Text], Gives(Utf8, date_format)),
        overload("date_format to_char", &[TimeOfDay, Text], Gives(Utf8, date_format)),
        overload(TO_TIMESTAMP, &[Digits, Text], Derives(timestamp, read_or_pass)).repeating(),
        overload(TO_TIMESTAMP, &[Text], Derives(timestamp, read_or_pass)),
        // DataFusion's own `to_timestamp` would take the seconds for a local time.
        overload("to_timestamp", &[Integer], Derives(timestamp, super::epoch::from_whole_seconds)),
        overload("to_date", &[Digits, Text], Gives(Date32, read_or_pass)).repeating(),
        overload("to_date", &[Text], Gives(Date32, to_date)),
        overload("to_date", &[Integer], Gives(Date32, date_of_number)),
        overload("to_timestamp", &[Date], Derives(timestamp, read)),
        overload("to_date", &[Time, Text], Gives(Date32, read)),
        overload("to_time", &[Digits, Text], Gives(Time64(TimeUnit::Nanosecond), read_or_pass))
            .repeating(),
        overload("to_unixtime", &[Digits, Text], Gives(Int64, read_or_pass)).repeating(),
        overload(UNIX_TIMESTAMP, &[Time, Text], Gives(Int64, read)).optional(1),
        overload(UNIX_TIMESTAMP, &[Digits, Text], Gives(Int64, read)),
        overload("date", &[Time], Gives(Date32, read)),
        overload("try_to_date", &[Time, Text], Gives(Date32, try_read)).optional(1),
        overload("try_to_date", &[Digits, Text], Gives(Date32, try_read)),
        overload("try_to_timestamp", &[Time, Text], Derives(timestamp, try_read)).optional(1),
        overload("try_to_timestamp", &[Digits, Text], Derives(timestamp, try_read)),
    ]
}

fn timestamp(call: &PlannedCall) -> Result<DataType> {
    let unit = match call.name {
        "to_timestamp_seconds" => TimeUnit::Second,
        "to_timestamp_millis" => TimeUnit::Millisecond,
        "to_timestamp_micros" | "try_to_timestamp" => TimeUnit::Microsecond,
        _ if call.types[0] == DataType::Date32 => TimeUnit::Microsecond,
        _ => TimeUnit::Nanosecond,
    };
    Ok(DataType::Timestamp(unit, call.zone.clone()))
}

fn date_format(call: &Call) -> Result<ArrayRef> {
    let times = &call.arguments[0];
    if let ColumnarValue::Scalar(pattern) = &call.given()[1]
        && let Some(pattern) = pattern.try_as_str().flatten().filter(|text| is_strftime(text))
        && !times.data_type().is_string()
    {
        return call
            .pass_to_original(vec![times.clone().into(), ScalarValue::from(pattern).into()]);
    }
    print_each(call, |row| row.moment(0))
}

/// Prints a time for each row, by the pattern in the second argument.
pub fn print_each(call: &Call, moment: impl Fn(Row) -> Result<Moment>) -> Result<ArrayRef> {
    let lacks_date = matches!(call.arguments[0].data_type(), DataType::Time64(_));
    let mut patterns = Compiled::by(TimePattern::new);
    call.each::<StringArray, _>(|row| {
        let (text, pattern) = (row.text(1), patterns.get(row.text(1))?);
        if lacks_date && pattern.has_date() {
            return exec_err!("the time pattern '{text}' needs a date, which a TIME does not have");
        }
        match pattern.print(moment(row)?) {
            None => exec_err!("the time pattern '{text}' has a % that begins no field"),
            printed => Ok(printed),
        }
    })
}

fn read_or_pass(call: &Call) -> Result<ArrayRef> {
    let mut patterns = call.arguments[1..].iter().flat_map(|texts| texts.as_string::<i32>());
    if !patterns.all(|pattern| pattern.is_none_or(is_strftime)) {
        return read(call);
    }
    let arguments = call.given().iter().map(|text| text.cast_to(&DataType::Utf8, None));
    let times = match call.pass_to_original(arguments.try_collect()?) {
        // Our own parser also takes a time without seconds, and its errors say what to do.
        Err(_) if call.arguments.len() == 1 => return read(call),
        times => times?,
    };
    // DataFusion leaves the session's zone off the type of a column of parsed times.
    Ok(make_array(times.to_data().into_builder().data_type(call.returns().clone()).build()?))
}

fn read(call: &Call) -> Result<ArrayRef> {
    let mut patterns = Compiled::by(TimePattern::new);
    call.each_moment(|row| {
        let unfit = || {
            exec_datafusion_err!(
                "{} cannot read '{}' by the pattern '{}': \
                 try_to_timestamp and try_to_date give NULL for such text",
                call.name(),
                row.text(0),
                (1..call.arguments.len()).map(|pattern| row.text(pattern)).join("' or '")
            )
        };
        match is_text(row) && row.has(1) {
            true => by_patterns(row, &mut patterns)?.ok_or_else(unfit).map(Some),
            false => row.moment(0).map(Some),
        }
    })
}

/// DataFusion's `to_date` gives the date in UTC for a time with an offset, so our parser goes
/// first. Arrow's is the fallback, for text such as `20240131`.
fn to_date(call: &Call) -> Result<ArrayRef> {
    call.each_date(|row| {
        let arrows = || Date32Type::parse(row.text(0)).and_then(Date32Type::to_naive_date_opt);
        row.date(0).or_else(|error| arrows().ok_or(error)).map(Some)
    })
}

/// A count of days since 1970, as in DataFusion. But `20240131` would be far beyond year 9999.
fn date_of_number(call: &Call) -> Result<ArrayRef> {
    call.each_date(|row| {
        let number = row.integer(0);
        let date = match i32::try_from(number) {
            Ok(days @ ..=DAYS_TO_LAST_DATE) => Date32Type::to_naive_date_opt(days),
            _ => NaiveDate::parse_from_str(&number.to_string(), "%Y%m%d").ok(),
        };
        date.map(Some).ok_or_else(|| {
            exec_datafusion_err!(
                "{number} is neither days since 1970 nor like 20240131: give to_date its pattern"
            )
        })
    })
}

fn try_read(call: &Call) -> Result<ArrayRef> {
    let mut patterns = Compiled::by(TimePattern::new);
    call.each_moment(|row| match (is_text(row), row.has(1)) {
        (true, true) => by_patterns(row, &mut patterns),
        (true, false) => Ok(TimePattern::standard().parse(row.text(0).trim(), call.zone)),
        (false, _) => row.moment(0).map(Some),
    })
}

fn is_text(row: Row) -> bool {
    row.call.arguments[0].data_type().is_string()
}

/// The time by the first of the row's patterns that fits.
fn by_patterns<'a>(
    row: Row<'a>,
    patterns: &mut Compiled<'a, TimePattern>,
) -> Result<Option<Moment>> {
    for pattern in 1..row.call.arguments.len() {
        if let Some(moment) = patterns.get(row.text(pattern))?.parse(row.text(0), row.call.zone) {
            return Ok(Some(moment));
        }
    }
    Ok(None)
}
