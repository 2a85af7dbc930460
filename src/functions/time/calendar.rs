//! The parts of a time, and the days that the calendar picks out.

use chrono::{Datelike, Days, NaiveDate, NaiveDateTime, Timelike, Weekday};
use datafusion::arrow::array::{ArrayRef, Int32Array};
use datafusion::arrow::datatypes::DataType::{Date32, Int32};
use datafusion::common::{Result, exec_err};
use datafusion::functions::datetime::date_part;
use datafusion::logical_expr::{Expr, lit};

use crate::functions::call::Call;
use crate::functions::overload::FunctionBody::{Gives, Means};
use crate::functions::overload::TypeFamily::{Temporal, Text, Time};
use crate::functions::overload::{Overload, overload};

pub fn overloads() -> Vec<Overload> {
    vec![
        overload(
            "year quarter month day dayofmonth hour minute second",
            &[Text],
            Gives(Int32, parts),
        ),
        // As date_part, these take times of day and intervals too, and a filter on them prunes.
        overload("year", &[Temporal], Means(|time| part("year", time))),
        overload("quarter", &[Temporal], Means(|time| part("quarter", time))),
        overload("month", &[Temporal], Means(|time| part("month", time))),
        overload("day dayofmonth", &[Temporal], Means(|time| part("day", time))),
        overload("hour", &[Temporal], Means(|time| part("hour", time))),
        overload("minute", &[Temporal], Means(|time| part("minute", time))),
        overload("second", &[Temporal], Means(|time| part("second", time))),
        overload("dayofweek weekday dayofyear weekofyear week", &[Time], Gives(Int32, parts)),
        overload("last_day", &[Time], Gives(Date32, last_day)),
        overload("next_day", &[Time, Text], Gives(Date32, next_day)),
        overload("trunc", &[Time, Text], Gives(Date32, trunc)),
    ]
}

fn part(name: &str, time: Vec<Expr>) -> Expr {
    date_part().call([vec![lit(name)], time].concat())
}

fn parts(call: &Call) -> Result<ArrayRef> {
    let part: fn(NaiveDateTime) -> i32 = match call.name() {
        "year" => |time| time.year(),
        "quarter" => |time| time.month0() as i32 / 3 + 1,
        "month" => |time| time.month() as i32,
        "day" | "dayofmonth" => |time| time.day() as i32,
        "hour" => |time| time.hour() as i32,
        "minute" => |time| time.minute() as i32,
        "second" => |time| time.second() as i32,
        "dayofweek" => |time| time.weekday().number_from_sunday() as i32,
        "weekday" => |time| time.weekday().num_days_from_monday() as i32,
        "dayofyear" => |time| time.ordinal() as i32,
        _ => |time| time.iso_week().week() as i32,
    };
    call.each::<Int32Array, _>(|row| Ok(Some(part(row.moment(0)?.wall))))
}

pub fn end_of_month(date: NaiveDate) -> Option<NaiveDate> {
    date.with_day(date.num_days_in_month().into())
}

fn last_day(call: &Call) -> Result<ArrayRef> {
    call.each_date(|row| Ok(end_of_month(row.date(0)?)))
}

fn next_day(call: &Call) -> Result<ArrayRef> {
    const DAYS: [&str; 7] =
        ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
    call.each_date(|row| {
        let (date, name) = (row.date(0)?, row.text(1).to_lowercase());
        let Some(day) = DAYS.iter().position(|day| name.len() > 1 && day.starts_with(&name)) else {
            return exec_err!("next_day takes a day such as 'Monday' or 'Mon', not '{name}'");
        };
        let today = u64::from(date.weekday().num_days_from_monday());
        Ok(date.checked_add_days(Days::new((day as u64 + 6 - today) % 7 + 1)))
    })
}

fn trunc(call: &Call) -> Result<ArrayRef> {
    call.each_date(|row| {
        let date = row.date(0)?;
        let first_of = |month| NaiveDate::from_ymd_opt(date.year(), month, 1);
        Ok(match row.text(1).to_lowercase().as_str() {
            "year" | "yyyy" | "yy" => first_of(1),
            "quarter" => first_of(date.month0() / 3 * 3 + 1),
            "month" | "mon" | "mm" => first_of(date.month()),
            "week" => date.week(Weekday::Mon).checked_first_day(),
            other => {
                return exec_err!(
                    "trunc takes 'year', 'quarter', 'month' or 'week', not '{other}'"
                );
            }
        })
    })
}
