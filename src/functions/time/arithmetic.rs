//! Adds to times, and measures between them.
//!
//! Days and months go by the clock on the wall. So do smaller units, except for an instant, where
//! they are the time that passes, even while the clocks change.

use chrono::{Datelike, Months, NaiveDateTime, TimeDelta, Timelike};
use datafusion::arrow::array::{ArrayRef, Float64Array, Int32Array, Int64Array};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, plan_err};

use super::calendar::end_of_month;
use super::moment::Moment;
use crate::functions::call::{Call, Compiled};
use crate::functions::overload::FunctionBody::{Derives, Gives};
use crate::functions::overload::TypeFamily::{Boolean, Integer, Text, Time};
use crate::functions::overload::{Overload, PlannedCall, overload};

pub fn overloads() -> Vec<Overload> {
    use DataType::{Date32, Float64, Int32, Int64};
    vec![
        overload("date_add dateadd date_sub", &[Time, Integer], Gives(Date32, add_to_date)),
        overload("add_months", &[Time, Integer], Gives(Date32, add_to_date)),
        overload("datediff date_diff", &[Time, Time], Gives(Int32, datediff)),
        overload("months_between", &[Time, Time, Boolean], Gives(Float64, months_between))
            .optional(1),
        overload(
            "timestampadd date_add dateadd",
            &[Text, Integer, Time],
            Derives(sum, timestampadd),
        ),
        overload(
            "timestampdiff datediff date_diff",
            &[Text, Time, Time],
            Gives(Int64, timestampdiff),
        ),
    ]
}

/// A unit such as HOUR or QUARTER, as a multiple of the unit that it is counted in.
#[derive(Clone, Copy)]
enum CalendarUnit {
    Micros(i64),
    Days(i64),
    Months(i64),
}

pub fn is_unit(name: &str) -> bool {
    CalendarUnit::named(name).is_ok()
}

impl CalendarUnit {
    fn named(name: &str) -> Result<Self> {
        Ok(match name.to_lowercase().as_str() {
            "microsecond" => Self::Micros(1),
            "millisecond" => Self::Micros(1_000),
            "second" => Self::Micros(1_000_000),
            "minute" => Self::Micros(60_000_000),
            "hour" => Self::Micros(3_600_000_000),
            "day" => Self::Days(1),
            "week" => Self::Days(7),
            "month" => Self::Months(1),
            "quarter" => Self::Months(3),
            "year" => Self::Months(12),
            _ => {
                return plan_err!(
                    "'{name}' is no unit of time: give YEAR, QUARTER, MONTH, WEEK, DAY, HOUR, \
                     MINUTE, SECOND, MILLISECOND or MICROSECOND"
                );
            }
        })
    }

    fn add(self, count: i64, time: NaiveDateTime) -> Option<NaiveDateTime> {
        match self {
            Self::Micros(each) => {
                time.checked_add_signed(TimeDelta::microseconds(count.checked_mul(each)?))
            }
            Self::Days(each) => {
                time.checked_add_signed(TimeDelta::try_days(count.checked_mul(each)?)?)
            }
            Self::Months(each) => {
                let months = Months::new(count.checked_mul(each)?.unsigned_abs().try_into().ok()?);
                match count {
                    ..0 => time.checked_sub_months(months),
                    _ => time.checked_add_months(months),
                }
            }
        }
    }

    /// How many whole units lie between two times.
    fn between(self, start: NaiveDateTime, end: NaiveDateTime) -> Option<i64> {
        Some(match self {
            Self::Micros(each) => (end - start).num_microseconds()? / each,
            Self::Days(each) => (end - start).num_days() / each,
            Self::Months(each) => {
                // As in Java, a last day that is not whole is taken off first.
                let last = start.checked_add_signed(TimeDelta::days((end - start).num_days()))?;
                let place = |time: NaiveDateTime| month_number(time) * 32 + i64::from(time.day());
                (place(last) - place(start)) / 32 / each
            }
        })
    }
}

fn month_number(time: NaiveDateTime) -> i64 {
    i64::from(time.year()) * 12 + i64::from(time.month0())
}

fn add_to_date(call: &Call) -> Result<ArrayRef> {
    let unit = match call.name() {
        "add_months" => CalendarUnit::Months(1),
        "date_sub" => CalendarUnit::Days(-1),
        _ => CalendarUnit::Days(1),
    };
    call.each_date(|row| Ok(unit.add(row.integer(1), row.moment(0)?.wall).map(|time| time.date())))
}

fn datediff(call: &Call) -> Result<ArrayRef> {
    call.each::<Int32Array, _>(|row| {
        Ok(Some(row.date(0)?.num_days_from_ce() - row.date(1)?.num_days_from_ce()))
    })
}

/// As in Spark, a part of a month is a part of 31 days.
fn months_between(call: &Call) -> Result<ArrayRef> {
    let is_last = |time: NaiveDateTime| end_of_month(time.date()) == Some(time.date());
    let seconds = |time: NaiveDateTime| time.day() * 86_400 + time.num_seconds_from_midnight();
    call.each::<Float64Array, _>(|row| {
        let (end, start) = (row.moment(0)?.wall, row.moment(1)?.wall);
        let mut months = (month_number(end) - month_number(start)) as f64;
        if end.day() != start.day() && !(is_last(end) && is_last(start)) {
            months += (f64::from(seconds(end)) - f64::from(seconds(start))) / (31.0 * 86_400.0);
        }
        Ok(Some(if row.boolean_or(2, true) { (months * 1e8).round() / 1e8 } else { months }))
    })
}

/// As in Flink, a date stays a date if whole days are added.
fn sum(call: &PlannedCall) -> Result<DataType> {
    let Some(unit) = call.text(0) else {
        return plan_err!("the unit of {} must be a constant, such as DAY", call.name);
    };
    Ok(match (&call.types[2], CalendarUnit::named(unit)?) {
        (DataType::Date32, CalendarUnit::Days(_) | CalendarUnit::Months(_)) => DataType::Date32,
        (DataType::Timestamp(_, zone), _) => DataType::Timestamp(call.unit_of(2), zone.clone()),
        _ => DataType::Timestamp(call.unit_of(2), None),
    })
}

fn timestampadd(call: &Call) -> Result<ArrayRef> {
    let mut units = Compiled::by(CalendarUnit::named);
    call.each_in_range(|row| {
        let (unit, count, time) = (*units.get(row.text(0))?, row.integer(1), row.moment(2)?);
        Ok(match unit {
            CalendarUnit::Micros(_) if row.is_instant(2) => {
                unit.add(count, time.utc).and_then(|utc| Moment::at(utc, time.zone))
            }
            _ if count == 0 => Some(time),
            _ => unit.add(count, time.wall).and_then(|wall| Moment::on_wall(wall, time.zone)),
        })
    })
}

fn timestampdiff(call: &Call) -> Result<ArrayRef> {
    let mut units = Compiled::by(CalendarUnit::named);
    call.each::<Int64Array, _>(|row| {
        let (unit, start, end) = (*units.get(row.text(0))?, row.moment(1)?, row.moment(2)?);
        let count = match unit {
            _ if !row.is_instant(1) && !row.is_instant(2) => unit.between(start.wall, end.wall),
            CalendarUnit::Micros(_) => unit.between(start.utc, end.utc),
            _ => Moment::at(end.utc, start.zone).and_then(|end| unit.between(start.wall, end.wall)),
        };
        count.ok_or_else(|| call.out_of_range()).map(Some)
    })
}
