//! MySQL's dates and times, which may be ones that no calendar or clock has.

use std::fmt;

use chrono::{NaiveDate, NaiveDateTime, NaiveTime};

use super::cursor::{Cursor, CursorResult};

/// A DATE or DATETIME, such as `2020-00-00`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Civil {
    pub year: u32,
    pub month: u32,
    pub day: u32,
    pub time: MysqlTime,
}

/// A TIME, such as `-838:59:59`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MysqlTime {
    pub negative: bool,
    pub hours: u32,
    pub minutes: u32,
    pub seconds: u32,
    pub micros: u32,
}

impl Civil {
    /// The server's 64-bit form: the fields in its high bits, and 24 bits of microseconds.
    pub fn unpack(packed: i64) -> Self {
        let (date, time) = ((packed >> 41) as u32, packed & ((1 << 41) - 1));
        let months = date >> 5;
        Self {
            year: months / 13,
            month: months % 13,
            day: date & 31,
            time: MysqlTime::unpack(time),
        }
    }

    pub fn read_date(row: &mut Cursor) -> CursorResult<Self> {
        let bits = row.little(3)? as u32;
        Ok(Self {
            year: bits >> 9,
            month: bits >> 5 & 15,
            day: bits & 31,
            time: MysqlTime::default(),
        })
    }

    pub fn read(row: &mut Cursor, digits: u8) -> CursorResult<Self> {
        let whole = row.big(5)? as i64 & ((1 << 39) - 1);
        Ok(Self::unpack(whole << 24 | i64::from(read_micros(row, digits)?)))
    }

    pub fn is_zero(&self) -> bool {
        *self == Self::default()
    }

    pub fn to_chrono(self) -> Option<NaiveDateTime> {
        let date = NaiveDate::from_ymd_opt(self.year as i32, self.month, self.day)?;
        Some(date.and_time(self.time.to_chrono()?))
    }

    pub fn date_text(&self) -> String {
        format!("{:04}-{:02}-{:02}", self.year, self.month, self.day)
    }
}

impl MysqlTime {
    pub fn unpack(packed: i64) -> Self {
        let (whole, micros) =
            ((packed.unsigned_abs() >> 24) as u32, packed.unsigned_abs() as u32 & 0xff_ffff);
        Self {
            negative: packed < 0,
            hours: whole >> 12,
            minutes: whole >> 6 & 63,
            seconds: whole & 63,
            micros,
        }
    }

    /// The whole part and the fraction are one number, stored with an offset.
    pub fn read(row: &mut Cursor, digits: u8) -> CursorResult<Self> {
        let (width, unit) = fraction_form(digits);
        let signed = row.big(3 + width)? as i64 - (0x80_0000 << (8 * width));
        let (whole, fraction) =
            (signed.abs() >> (8 * width), signed.abs() & ((1 << (8 * width)) - 1));
        Ok(Self::unpack(signed.signum() * (whole << 24 | (fraction * i64::from(unit)))))
    }

    pub fn to_chrono(self) -> Option<NaiveTime> {
        NaiveTime::from_hms_micro_opt(self.hours, self.minutes, self.seconds, self.micros)
            .filter(|_| !self.negative)
    }
}

pub fn read_micros(row: &mut Cursor, digits: u8) -> CursorResult<u32> {
    let (width, unit) = fraction_form(digits);
    Ok(row.big(width)? as u32 * unit)
}

/// The bytes that a fraction takes, and the microseconds in one of its units.
fn fraction_form(digits: u8) -> (usize, u32) {
    match digits {
        0 => (0, 0),
        1 | 2 => (1, 10_000),
        3 | 4 => (2, 100),
        _ => (3, 1),
    }
}

impl fmt::Display for Civil {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.date_text(), self.time)
    }
}

impl fmt::Display for MysqlTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { hours, minutes, seconds, micros, .. } = self;
        let sign = if self.negative { "-" } else { "" };
        write!(f, "{sign}{hours:02}:{minutes:02}:{seconds:02}.{micros:06}")
    }
}
