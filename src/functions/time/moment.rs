//! A time as the functions see it, whichever type it comes from or goes into.

use std::sync::Arc;

use chrono::{
    DateTime, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeDelta, TimeZone,
    Timelike,
};
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array};
use datafusion::arrow::datatypes::{
    DataType, Date32Type, Time64NanosecondType, TimeUnit, TimestampMicrosecondType,
    TimestampMillisecondType, TimestampNanosecondType, TimestampSecondType,
};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, internal_err};

use super::pattern::TimePattern;
use crate::format::arrow::UTC;
use crate::format::cast::strict_cast;
use crate::functions::call::{Call, Row};
use crate::functions::overload::PlannedCall;

/// An instant, together with what the clocks of one zone show at it.
#[derive(Clone, Copy)]
pub struct Moment {
    /// What the zone's clocks show.
    pub wall: NaiveDateTime,
    pub utc: NaiveDateTime,
    pub zone: Tz,
}

impl Moment {
    /// Of a time that the clocks show twice, the earlier. One that they skip has the offset from
    /// before the change, as in Java.
    pub fn on_wall(wall: NaiveDateTime, zone: Tz) -> Option<Self> {
        let before =
            || Some(zone.offset_from_utc_datetime(&wall.checked_sub_signed(TimeDelta::days(1))?));
        let offset = zone.offset_from_local_datetime(&wall).earliest().or_else(before)?;
        Some(Self { wall, utc: wall.checked_sub_offset(offset.fix())?, zone })
    }

    pub fn at(utc: NaiveDateTime, zone: Tz) -> Option<Self> {
        let offset = zone.offset_from_utc_datetime(&utc).fix();
        Some(Self { wall: utc.checked_add_offset(offset)?, utc, zone })
    }

    pub fn offset(self) -> Option<FixedOffset> {
        FixedOffset::east_opt((self.wall - self.utc).num_seconds().try_into().ok()?)
    }

    /// The number that a column of this type holds.
    fn stored_as(self, data_type: &DataType) -> Option<i64> {
        let since_epoch = |time: NaiveDateTime, unit: &TimeUnit| match unit {
            TimeUnit::Second => Some(time.and_utc().timestamp()),
            TimeUnit::Millisecond => Some(time.and_utc().timestamp_millis()),
            TimeUnit::Microsecond => Some(time.and_utc().timestamp_micros()),
            TimeUnit::Nanosecond => time.and_utc().timestamp_nanos_opt(),
        };
        match data_type {
            DataType::Timestamp(unit, None) => since_epoch(self.wall, unit),
            DataType::Timestamp(unit, Some(_)) => since_epoch(self.utc, unit),
            DataType::Date32 => Some(Date32Type::from_naive_date(self.wall.date()).into()),
            DataType::Time64(_) => Some(
                i64::from(self.wall.num_seconds_from_midnight()) * 1_000_000_000
                    + i64::from(self.wall.nanosecond()),
            ),
            _ => since_epoch(self.utc, &TimeUnit::Second),
        }
    }
}

impl Row<'_> {
    pub fn moment(self, argument: usize) -> Result<Moment> {
        let (values, zone) = (&self.call.arguments[argument], self.call.zones[argument]);
        let index = self.index;
        let time = match values.data_type() {
            DataType::Utf8 => {
                let text = self.text(argument);
                return TimePattern::standard().parse(text.trim(), zone).ok_or_else(|| {
                    exec_datafusion_err!(
                        "{} cannot read '{text}' as a time such as '2024-01-31 10:00:00': \
                         give its pattern to to_timestamp, or to try_to_timestamp for NULL",
                        self.call.name()
                    )
                });
            }
            DataType::Date32 => values.as_primitive::<Date32Type>().value_as_datetime(index),
            DataType::Time64(_) => values
                .as_primitive::<Time64NanosecondType>()
                .value_as_time(index)
                .map(|time| DateTime::UNIX_EPOCH.date_naive().and_time(time)),
            DataType::Timestamp(TimeUnit::Second, _) => {
                values.as_primitive::<TimestampSecondType>().value_as_datetime(index)
            }
            DataType::Timestamp(TimeUnit::Millisecond, _) => {
                values.as_primitive::<TimestampMillisecondType>().value_as_datetime(index)
            }
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                values.as_primitive::<TimestampMicrosecondType>().value_as_datetime(index)
            }
            DataType::Timestamp(TimeUnit::Nanosecond, _) => {
                values.as_primitive::<TimestampNanosecondType>().value_as_datetime(index)
            }
            other => return internal_err!("{other} is not a time"),
        };
        let moment = match self.is_instant(argument) {
            true => time.and_then(|utc| Moment::at(utc, zone)),
            false => time.and_then(|wall| Moment::on_wall(wall, zone)),
        };
        moment.ok_or_else(|| self.call.out_of_range())
    }

    pub fn date(self, argument: usize) -> Result<NaiveDate> {
        Ok(self.moment(argument)?.wall.date())
    }

    pub fn is_instant(self, argument: usize) -> bool {
        matches!(self.call.arguments[argument].data_type(), DataType::Timestamp(_, Some(_)))
    }
}

impl Call<'_> {
    /// An array of the call's type: a date, a time, a timestamp, or the seconds since 1970.
    pub fn each_moment<'c>(
        &'c self,
        mut moment: impl FnMut(Row<'c>) -> Result<Option<Moment>>,
    ) -> Result<ArrayRef> {
        let stored = |moment: Moment| {
            moment.stored_as(self.returns()).ok_or_else(|| {
                exec_datafusion_err!(
                    "{} gives {}, but nanoseconds reach only from 1677 to 2262: \
                     use to_timestamp_micros or a TIMESTAMP(6)",
                    self.name(),
                    moment.wall
                )
            })
        };
        let numbers = self.each::<Int64Array, _>(|row| moment(row)?.map(stored).transpose())?;
        strict_cast(&numbers, self.returns())
    }

    /// Like [`Self::each_moment`], but `None` is a time beyond the calendar's reach.
    pub fn each_in_range<'c>(
        &'c self,
        mut moment: impl FnMut(Row<'c>) -> Result<Option<Moment>>,
    ) -> Result<ArrayRef> {
        self.each_moment(|row| moment(row)?.ok_or_else(|| self.out_of_range()).map(Some))
    }

    pub fn each_date<'c>(
        &'c self,
        mut date: impl FnMut(Row<'c>) -> Result<Option<NaiveDate>>,
    ) -> Result<ArrayRef> {
        let midnight = |date: NaiveDate| Moment::on_wall(date.and_time(NaiveTime::MIN), self.zone);
        self.each_in_range(|row| Ok(date(row)?.and_then(midnight)))
    }

    pub fn out_of_range(&self) -> DataFusionError {
        exec_datafusion_err!("{} meets a time that is over 260,000 years away", self.name())
    }
}

impl PlannedCall<'_> {
    /// TIMESTAMP_LTZ, as the session shows it.
    pub fn instant(&self) -> DataType {
        let zone = self.zone.clone().unwrap_or_else(|| Arc::from(UTC));
        DataType::Timestamp(TimeUnit::Microsecond, Some(zone))
    }

    /// A unit that loses no digit of this argument.
    pub fn unit_of(&self, argument: usize) -> TimeUnit {
        match self.types[argument] {
            DataType::Timestamp(TimeUnit::Nanosecond, _) => TimeUnit::Nanosecond,
            _ => TimeUnit::Microsecond,
        }
    }
}

/// Takes Java's `Z`, `+8` and `GMT+8` too.
pub fn zone_named(name: &str) -> Result<Tz> {
    let offset = ["GMT", "UTC"].iter().find_map(|word| name.strip_prefix(word)).unwrap_or(name);
    let spelling = match offset.as_bytes() {
        b"Z" => UTC.to_owned(),
        [b'+' | b'-', b'0'..=b'9'] | [b'+' | b'-', b'0'..=b'9', b':', ..] => {
            format!("{}0{}", &offset[..1], &offset[1..])
        }
        [b'+' | b'-', ..] => offset.to_owned(),
        _ => name.to_owned(),
    };
    spelling.parse().map_err(|_| {
        exec_datafusion_err!(
            "'{name}' is no time zone: give one such as 'Asia/Shanghai' or '+08:00'"
        )
    })
}
