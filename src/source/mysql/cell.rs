//! Turns one value of a column into Arrow, from a row image of the log or from a query's row.
//!
//! Both paths end in the same few functions, so a value is the same from the log as from a query.

use std::borrow::Cow;
use std::net::{Ipv4Addr, Ipv6Addr};

use chrono::{DateTime, NaiveDateTime, TimeZone};
use datafusion::arrow::array::timezone::Tz;
use mysql_async::Value;

use super::charset::Charset;
use super::cursor::{Cursor, CursorResult, Malformed};
use super::table_map::StoredType;
use super::temporal::{Civil, MysqlTime, read_micros};
use super::{decimal, json};
use crate::source::mysql_types::{push_enum, push_members, push_set};
use crate::source::{ColumnBuilder, geometry};

/// What a column's stored values mean.
#[derive(Clone, Debug)]
pub enum MysqlCodec {
    Signed,
    Unsigned,
    Float,
    Decimal,
    /// BIT(1).
    Flag,
    /// BIT(n) for n above 1. A string column gets the number that the bits make.
    Bits,
    Date,
    Time,
    DateTime,
    /// An instant, to be shown as the wall time of this zone.
    Timestamp(Tz),
    Text(Charset),
    /// The log drops trailing zero bytes, so pad to this length.
    Bytes(usize),
    Enum(Labels),
    Set(Labels),
    Json,
    Geometry,
    Uuid,
    Inet4,
    Inet6,
}

/// The labels of an ENUM or a SET.
#[derive(Clone, Debug)]
pub struct Labels {
    pub names: Vec<String>,
    pub charset: Charset,
    /// The indexes of the labels that have a `?`, which `information_schema` also prints for an
    /// emoji.
    pub doubtful: Vec<usize>,
}

const DOUBTFUL_LABEL: &str = "a label that is known only with binlog_row_metadata=FULL";

impl MysqlCodec {
    /// Reads a value that is not NULL from a row image.
    #[inline]
    pub fn read(
        &self,
        wire: StoredType,
        row: &mut Cursor,
        out: &mut ColumnBuilder,
    ) -> CursorResult<()> {
        match wire {
            StoredType::Integer(width) if matches!(self, Self::Signed) => {
                out.int(row.signed(width)?)
            }
            StoredType::Integer(width) => out.unsigned(row.little(width)?),
            StoredType::Float => out.float(f32::from_le_bytes(row.array()?)),
            StoredType::Double => out.double(f64::from_le_bytes(row.array()?)),
            StoredType::Decimal { precision: precision @ ..=38, scale } => {
                out.decimal(decimal::unscaled(row, precision, scale)?, scale);
            }
            StoredType::Decimal { precision, scale } => {
                push_printed(out, |text| decimal::print(row, precision, scale, text))?;
            }
            StoredType::Year => {
                out.int(row.byte().map(|year| if year == 0 { 0 } else { 1900 + i64::from(year) })?)
            }
            StoredType::Date => self.push_civil(Civil::read_date(row)?, out),
            StoredType::DateTime(digits) => self.push_civil(Civil::read(row, digits)?, out),
            StoredType::Time(digits) => push_span(MysqlTime::read(row, digits)?, out),
            StoredType::Timestamp(digits) => {
                match (row.big(4)? as i64, read_micros(row, digits)?) {
                    (0, 0) => out.null(),
                    (seconds, micros) => {
                        let instant = DateTime::from_timestamp_micros(
                            seconds * 1_000_000 + i64::from(micros),
                        );
                        self.push_moment(instant.ok_or(Malformed)?.naive_utc(), out);
                    }
                }
            }
            StoredType::Bit(bits) => self.push_bytes(row.take(bits.div_ceil(8))?, out),
            StoredType::Char(most) | StoredType::VarChar(most) => {
                self.push_bytes(row.prefixed(if most > 255 { 2 } else { 1 })?, out);
            }
            StoredType::Blob(width) | StoredType::Geometry(width) => {
                self.push_bytes(row.prefixed(width)?, out)
            }
            StoredType::Json(width) => {
                push_printed(out, |text| json::print(row.prefixed(width)?, text))?
            }
            StoredType::Enum(width) | StoredType::Set(width) => {
                self.push_choice(row.little(width)?, out)
            }
            StoredType::Unknown(_) => return Err(Malformed),
        }
        Ok(())
    }

    /// What a first copy selects, given the quoted name.
    pub fn selection(&self, column: String) -> String {
        match self {
            Self::Uuid | Self::Inet6 => format!("CAST({column} AS BINARY(16))"),
            Self::Inet4 => format!("CAST({column} AS BINARY(4))"),
            _ => column,
        }
    }

    /// Pushes values from a prepared statement's rows, read in UTC and with no change of charset.
    pub fn push_all<'a>(&self, values: impl Iterator<Item = &'a Value>, out: &mut ColumnBuilder) {
        for value in values {
            self.push(value, out);
        }
    }

    #[inline(always)]
    fn push(&self, value: &Value, out: &mut ColumnBuilder) {
        match *value {
            Value::NULL => out.null(),
            Value::Int(value) => out.int(value),
            Value::UInt(value) => out.unsigned(value),
            Value::Float(value) => out.float(value),
            Value::Double(value) => out.double(value),
            Value::Bytes(ref bytes) => self.push_bytes(bytes, out),
            Value::Date(year, month, day, hours, minutes, seconds, micros) => {
                let time = time_of(false, hours.into(), minutes, seconds, micros);
                let date = Civil { year: year.into(), month: month.into(), day: day.into(), time };
                self.push_civil(date, out);
            }
            Value::Time(negative, days, hours, minutes, seconds, micros) => {
                let hours = days.saturating_mul(24).saturating_add(hours.into());
                push_span(time_of(negative, hours, minutes, seconds, micros), out);
            }
        }
    }

    #[inline(always)]
    fn push_bytes(&self, bytes: &[u8], out: &mut ColumnBuilder) {
        let pushed = match self {
            Self::Text(charset) | Self::Enum(Labels { charset, .. }) => {
                match charset.decode(bytes) {
                    Some(text) => return out.text(&text),
                    None => None,
                }
            }
            Self::Decimal if out.plain_decimal(bytes).is_some() => return,
            _ => self.push_rarer_bytes(bytes, out),
        };
        if pushed.is_none() {
            out.unfit(format_args!("x'{}'", hex::encode(bytes)));
        }
    }

    /// Kept out of line, so that the common kinds can be inlined. `None` if the bytes are not a
    /// value of this kind.
    #[inline(never)]
    fn push_rarer_bytes(&self, bytes: &[u8], out: &mut ColumnBuilder) -> Option<()> {
        match self {
            Self::Set(labels) => {
                push_members(out, labels.charset.decode(bytes)?.split_terminator(','))
            }
            Self::Decimal => out.text(without_zerofill(str::from_utf8(bytes).ok()?)),
            Self::Flag => out.boolean(*bytes.first()? != 0),
            Self::Bits if out.is_text() => {
                out.unsigned(bytes.iter().fold(0, |bits, byte| bits << 8 | u64::from(*byte)))
            }
            Self::Geometry => out.text(&geometry::from_mysql(bytes)?),
            Self::Uuid => out.text(&uuid::Uuid::from_bytes(padded_array(bytes)?).to_string()),
            Self::Inet4 => out.text(&Ipv4Addr::from_octets(padded_array(bytes)?).to_string()),
            Self::Inet6 => out.text(&Ipv6Addr::from_octets(padded_array(bytes)?).to_string()),
            Self::Bytes(length) => out.bytes(&padded(bytes, *length)),
            _ => out.bytes(bytes),
        }
        Some(())
    }

    fn push_choice(&self, stored: u64, out: &mut ColumnBuilder) {
        match self {
            Self::Enum(labels) if labels.doubtful.iter().all(|at| *at as u64 + 1 != stored) => {
                push_enum(out, &labels.names, stored);
            }
            // The server prints no comma after an empty first label, so a query cannot show it.
            Self::Set(labels) if labels.doubtful.iter().all(|at| stored >> at & 1 == 0) => {
                let hidden = labels.names.first().is_some_and(String::is_empty);
                push_set(out, &labels.names, stored & !u64::from(hidden));
            }
            _ => out.unfit(DOUBTFUL_LABEL),
        }
    }

    #[inline(always)]
    fn push_civil(&self, civil: Civil, out: &mut ColumnBuilder) {
        match civil.to_chrono() {
            Some(moment) => self.push_moment(moment, out),
            None if civil.is_zero() => out.null(),
            None if matches!(self, Self::Date) => out.text(&civil.date_text()),
            None => out.text(&civil.to_string()),
        }
    }

    #[inline(always)]
    fn push_moment(&self, moment: NaiveDateTime, out: &mut ColumnBuilder) {
        match self {
            Self::Date => out.date(moment.date()),
            Self::Timestamp(zone) => out.timestamp(zone.from_utc_datetime(&moment).naive_local()),
            _ => out.timestamp(moment),
        }
    }
}

#[inline(always)]
fn time_of(negative: bool, hours: u32, minutes: u8, seconds: u8, micros: u32) -> MysqlTime {
    MysqlTime { negative, hours, minutes: minutes.into(), seconds: seconds.into(), micros }
}

fn push_span(span: MysqlTime, out: &mut ColumnBuilder) {
    match span.to_chrono() {
        Some(time) => out.time(time),
        None if out.is_text() => out.text(&span.to_string()),
        None => out.unfit(span),
    }
}

fn push_printed(
    out: &mut ColumnBuilder,
    print: impl FnOnce(&mut String) -> CursorResult<()>,
) -> CursorResult<()> {
    let mut text = String::new();
    print(&mut text).map(|()| out.text(&text))
}

fn without_zerofill(mut decimal: &str) -> &str {
    while let [b'0', b'0'..=b'9', ..] = decimal.as_bytes() {
        decimal = &decimal[1..];
    }
    decimal
}

fn padded(bytes: &[u8], length: usize) -> Cow<'_, [u8]> {
    let mut bytes = Cow::Borrowed(bytes);
    if bytes.len() < length {
        bytes.to_mut().resize(length, 0);
    }
    bytes
}

fn padded_array<const N: usize>(bytes: &[u8]) -> Option<[u8; N]> {
    padded(bytes, N).as_ref().try_into().ok()
}
