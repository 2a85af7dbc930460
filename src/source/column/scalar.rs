//! Pushes scalars into a column, checking that the column's type holds each exactly.
//!
//! The common paths are forced inline and the rare ones are kept out of line, because a first copy
//! spends most of its time here.

use std::fmt::Display;

use chrono::{
    DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, TimeZone, Timelike,
};
use datafusion::arrow::datatypes::{Decimal128Type, DecimalType};

use super::{ColumnBuilder, ValueBuffer};
use crate::format::number;
use crate::format::types::TypeKind;
use crate::source::text;

const YEARS: std::ops::RangeInclusive<i32> = 0..=9999;

impl ColumnBuilder {
    /// Parses text as the column's type. A binary column takes its UTF-8.
    #[inline(always)]
    pub fn text(&mut self, value: &str) {
        match self.kind {
            TypeKind::Char(length) | TypeKind::VarChar(length)
                if value.len() <= length as usize =>
            {
                self.push_bytes(value.as_bytes())
            }
            _ => self.parse(value),
        }
    }

    /// A short cut for a decimal that is printed at the column's scale. `None` pushes nothing.
    #[inline(always)]
    pub fn plain_decimal(&mut self, printed: &[u8]) -> Option<()> {
        let TypeKind::Decimal { scale, .. } = self.kind else { return None };
        self.push_decimal(number::at_its_scale(printed, scale)?)
    }

    /// As [`plain_decimal`](Self::plain_decimal), and for an integer column too.
    #[inline(always)]
    pub fn plain_number(&mut self, printed: &[u8]) -> Option<()> {
        match self.kind {
            TypeKind::SmallInt | TypeKind::Int | TypeKind::BigInt => {
                number::short_integer(printed).map(|value| self.int(value))
            }
            _ => self.plain_decimal(printed),
        }
    }

    #[inline(never)]
    fn parse(&mut self, value: &str) {
        use TypeKind::*;
        let parsed = match self.kind {
            Char(length) | VarChar(length) => {
                let fits = value.chars().count() <= length as usize;
                fits.then(|| self.push_bytes(value.as_bytes()))
            }
            Binary(_) | VarBinary(_) => return self.bytes(value.as_bytes()),
            Boolean => text::boolean(value).map(|value| self.boolean(value)),
            TinyInt | SmallInt | Int | BigInt => match value.parse() {
                Ok(integer) => return self.int(integer),
                Err(_) => self.parse_decimal(value),
            },
            Decimal { .. } => self.parse_decimal(value),
            // Parsed as an f32, because rounding to an f64 first can give a neighbouring f32.
            Float => self.push_parsed_float(value.parse::<f32>().ok().map(f64::from), value),
            Double => self.push_parsed_float(value.parse().ok(), value),
            Date | Timestamp(_) | TimestampLtz(_) if text::is_zero_date(value) => {
                return self.null();
            }
            Date => self.parse_date(value),
            Time(_) => text::time(value).map(|time| self.time(time)),
            Timestamp(precision) | TimestampLtz(precision) => {
                self.parse_timestamp(value, precision)
            }
            Array(_) | Multiset(_) | Variant | Blob | Lacking { .. } | Map(..) | Row(_) => {
                self.parse_nested(value)
            }
        };
        if parsed.is_none() {
            self.unfit(value);
        }
    }

    /// A string column takes the bytes as text if they are UTF-8. It spells others as PostgreSQL
    /// does, where Java would replace them and lose the value.
    pub fn bytes(&mut self, value: &[u8]) {
        match self.kind {
            TypeKind::Binary(length) | TypeKind::VarBinary(length) => {
                match value.len() <= length as usize {
                    true => self.push_bytes(value),
                    false => self.unfit(format_args!("x'{}'", hex::encode(value))),
                }
            }
            _ => match str::from_utf8(value) {
                Ok(text) => self.text(text),
                Err(_) => self.print(format_args!("\\x{}", hex::encode(value))),
            },
        }
    }

    pub fn boolean(&mut self, value: bool) {
        if self.is_text() { self.print(value) } else { self.int(value.into()) }
    }

    #[inline(always)]
    pub fn int(&mut self, value: i64) {
        let fits = match self.kind {
            TypeKind::Boolean => matches!(value, 0 | 1),
            TypeKind::TinyInt => i8::try_from(value).is_ok(),
            TypeKind::SmallInt => i16::try_from(value).is_ok(),
            TypeKind::Int => i32::try_from(value).is_ok(),
            TypeKind::BigInt => true,
            _ => return self.decimal(value.into(), 0),
        };
        if fits { self.push_integer(value) } else { self.unfit(value) }
    }

    pub fn unsigned(&mut self, value: u64) {
        match i64::try_from(value) {
            Ok(value) => self.int(value),
            Err(_) => self.decimal(value.into(), 0),
        }
    }

    pub fn float(&mut self, value: f32) {
        if let ValueBuffer::Floats(_) = self.values {
            self.push_float(value.into())
        } else {
            self.print(value)
        }
    }

    pub fn double(&mut self, value: f64) {
        if let TypeKind::Double = self.kind { self.push_float(value) } else { self.print(value) }
    }

    /// The number `unscaled` / 10^`scale`.
    pub fn decimal(&mut self, unscaled: i128, scale: u8) {
        let is_as_stored =
            matches!(self.kind, TypeKind::Decimal { scale: stored, .. } if stored == scale);
        if !is_as_stored || self.push_decimal(unscaled).is_none() {
            self.text(&number::with_point(&unscaled.to_string(), scale.into()));
        }
    }

    pub fn date(&mut self, value: NaiveDate) {
        match self.kind {
            TypeKind::Date if YEARS.contains(&value.year()) => {
                self.push_integer(value.to_epoch_days().into())
            }
            TypeKind::Date => self.unfit(value),
            _ => self.print(value),
        }
    }

    pub fn time(&mut self, value: NaiveTime) {
        let TypeKind::Time(precision) = self.kind else { return self.print(value) };
        let nanos = cut(value.nanosecond(), precision.min(3));
        self.push_integer((value.num_seconds_from_midnight() * 1000 + nanos / 1_000_000).into());
        if nanos != cut(value.nanosecond(), 3) {
            self.note_unfit(value);
        } else if nanos != value.nanosecond() {
            self.note_adjusted(value);
        }
    }

    /// Pushes a wall time. For a TIMESTAMP_LTZ column it must be in UTC.
    #[inline(always)]
    pub fn timestamp(&mut self, value: NaiveDateTime) {
        let (TypeKind::Timestamp(precision) | TypeKind::TimestampLtz(precision)) = self.kind else {
            return self.print(value);
        };
        let nanos = cut(value.nanosecond(), precision);
        let (per_second, fraction) = match precision {
            0..=3 => (1_000, nanos / 1_000_000),
            4..=6 => (1_000_000, nanos / 1_000),
            _ => (1_000_000_000, nanos),
        };
        let ticks = value.and_utc().timestamp().checked_mul(per_second);
        match ticks.and_then(|ticks| ticks.checked_add(fraction.into())) {
            Some(ticks) if YEARS.contains(&value.year()) => self.push_integer(ticks),
            _ => return self.unfit(value),
        }
        if nanos != value.nanosecond() {
            self.note_unfit(value);
        }
    }

    #[inline(never)]
    fn print(&mut self, value: impl Display) {
        self.text(&value.to_string());
    }

    fn parse_decimal(&mut self, value: &str) -> Option<()> {
        let number = number::decimal(value, digits_of(&self.kind).1)?;
        let noted = self.unfit.len();
        match self.values {
            ValueBuffer::Decimals(_) => self.push_decimal(number.unscaled)?,
            _ => self.int(number.unscaled.try_into().ok()?),
        }
        if !number.exact && noted == self.unfit.len() {
            self.note_unfit(value);
        }
        Some(())
    }

    /// A date, a midnight, or the days since 1970 that Debezium sends.
    fn parse_date(&mut self, value: &str) -> Option<()> {
        let midnight = || {
            text::timestamp(value)
                .filter(|(wall, _)| wall.time() == NaiveTime::MIN)
                .map(|(wall, _)| wall.date())
        };
        let date = text::date(value)
            .or_else(midnight)
            .or_else(|| NaiveDate::from_epoch_days(value.parse().ok()?))?;
        YEARS.contains(&date.year()).then(|| self.date(date))
    }

    fn parse_timestamp(&mut self, value: &str, precision: u8) -> Option<()> {
        let is_instant = matches!(self.kind, TypeKind::TimestampLtz(_));
        let time = match (text::timestamp(value), self.zone) {
            (Some((wall, None)), Some(zone)) if is_instant => {
                zone.from_local_datetime(&wall).earliest()?.naive_utc()
            }
            (Some((wall, None)), _) => wall,
            (Some((wall, Some(east))), zone) => {
                let utc = wall - TimeDelta::seconds(east.into());
                zone.filter(|_| !is_instant)
                    .map_or(utc, |zone| zone.from_utc_datetime(&utc).naive_local())
            }
            (None, _) => from_epoch(value.parse().ok()?, precision)
                .filter(|time| YEARS.contains(&time.year()))?,
        };
        self.timestamp(time);
        Some(())
    }

    fn push_parsed_float(&mut self, parsed: Option<f64>, value: &str) -> Option<()> {
        let overflowed =
            |float: &f64| float.is_infinite() && value.bytes().any(|byte| byte.is_ascii_digit());
        parsed.filter(|float| !overflowed(float)).map(|float| self.push_float(float))
    }

    #[inline(always)]
    fn push_integer(&mut self, value: i64) {
        if let ValueBuffer::Integers(values) = &mut self.values {
            values.push(value);
            self.valid.append_non_null();
        }
    }

    fn push_float(&mut self, value: f64) {
        if let ValueBuffer::Floats(values) = &mut self.values {
            values.push(value);
            self.valid.append_non_null();
        }
    }

    #[inline(always)]
    fn push_decimal(&mut self, unscaled: i128) -> Option<()> {
        let ValueBuffer::Decimals(values) = &mut self.values else { return None };
        Decimal128Type::is_valid_decimal_precision(unscaled, digits_of(&self.kind).0).then(|| {
            values.push(unscaled);
            self.valid.append_non_null();
        })
    }

    #[inline(always)]
    fn push_bytes(&mut self, value: &[u8]) {
        let ValueBuffer::Bytes { ends, data } = &mut self.values else { return };
        let Ok(end) = i32::try_from(data.len() + value.len()) else {
            return self.unfit(format_args!("a value of {} bytes", value.len()));
        };
        data.extend_from_slice(value);
        ends.push(end);
        self.variable_bytes = data.len();
        self.valid.append_non_null();
    }
}

/// The precision and scale of a decimal, or of the widest integer.
pub(super) fn digits_of(kind: &TypeKind) -> (u8, u8) {
    match kind {
        TypeKind::Decimal { precision, scale } => (*precision, *scale),
        _ => (19, 0),
    }
}

/// Drops the digits of a fraction of a second that lie beyond `precision`.
fn cut(nanos: u32, precision: u8) -> u32 {
    nanos - nanos % 10_u32.pow(9_u32.saturating_sub(precision.into()))
}

/// A bare number counts in the column's own unit, as in Java's `BinaryStringUtils`.
fn from_epoch(ticks: i64, precision: u8) -> Option<NaiveDateTime> {
    let time = match precision {
        0 => DateTime::from_timestamp(ticks, 0)?,
        3 => DateTime::from_timestamp_millis(ticks)?,
        6 => DateTime::from_timestamp_micros(ticks)?,
        9 => DateTime::from_timestamp_nanos(ticks),
        _ => return None,
    };
    Some(time.naive_utc())
}
