//! How a column's JSON values become its Paimon values.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::{DateTime, NaiveTime};
use datafusion::arrow::datatypes::i256;

use crate::format::number;
use crate::source::json::{Json, Object};
use crate::source::mysql_types::{self, MySqlType};
use crate::source::{ColumnBuilder, geometry};

/// MySQL's DECIMAL has 30 digits of scale, and PostgreSQL's at most this many.
const MAX_SCALE: usize = 16_383;

/// How a message encodes the values of one column.
#[derive(Debug)]
pub enum ValueDecoder {
    /// The column parses the value's text.
    Plain,

    /// Canal's binaries: a character for each byte.
    Latin1,
    Enum(Vec<String>),
    Set(Vec<String>),
    /// A number, for a BINARY of this many bytes.
    BitNumber(usize),
    StoredGeometry,

    Base64,
    /// Little-endian base64, for a BINARY of this many bytes if that is known.
    Bits(Option<usize>),
    /// A number, or base64 of the unscaled two's complement at this scale.
    Decimal(usize),
    VariableDecimal,
    Days,
    /// Ticks since 1970, so many a second.
    Timestamp(i64),
    /// Ticks since midnight, so many a second.
    Time(i64),
    Geometry,
    Array(Box<ValueDecoder>),
    Map(Box<ValueDecoder>, Box<ValueDecoder>),
    Struct(Vec<(String, ValueDecoder)>),
}

impl ValueDecoder {
    pub fn of_canal(mysql: MySqlType) -> Self {
        match mysql.name.as_str() {
            "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => {
                Self::Latin1
            }
            "enum" => Self::Enum(mysql.labels),
            "set" => Self::Set(mysql.labels),
            "bit" if mysql.length > Some(1) => {
                Self::BitNumber(mysql.length.unwrap_or(64).div_ceil(8) as usize)
            }
            _ if mysql.is_geometry() => Self::StoredGeometry,
            _ => Self::Plain,
        }
    }

    #[inline]
    pub fn push(&self, value: Json, column: &mut ColumnBuilder) {
        if value.is_null() {
            return column.null();
        }
        if value.text().and_then(|text| self.decode(value, &text, column)).is_none() {
            column.unfit(value.raw());
        }
    }

    /// Pushes nothing if it returns `None`.
    fn decode(&self, value: Json, text: &str, column: &mut ColumnBuilder) -> Option<()> {
        match self {
            Self::Plain => column.text(text),
            Self::Latin1 => column.bytes(&latin1(text)?),
            Self::Enum(labels) => match text.parse() {
                Ok(index) if !labels.is_empty() => mysql_types::push_enum(column, labels, index),
                _ => column.text(text),
            },
            Self::Set(labels) => match text.parse() {
                Ok(mask) if !labels.is_empty() => mysql_types::push_set(column, labels, mask),
                _ => mysql_types::push_members(column, text.split_terminator(',')),
            },
            Self::BitNumber(_) | Self::Array(_) | Self::Map(..) | Self::Struct(_)
                if column.is_text() =>
            {
                column.text(text)
            }
            Self::BitNumber(width) => {
                let bits = text
                    .parse::<u64>()
                    .or_else(|_| text.parse::<i64>().map(i64::cast_unsigned))
                    .ok()?;
                column.bytes(&big_endian(bits.to_le_bytes().to_vec(), *width)?);
            }
            Self::StoredGeometry => column.text(&geometry::from_mysql(&latin1(text)?)?),
            Self::Base64 => column.bytes(&base64(text)?),
            Self::Bits(_) if column.is_text() => {
                let bytes = big_endian(base64(text)?, 16)?;
                column.text(&u128::from_be_bytes(bytes.try_into().ok()?).to_string());
            }
            Self::Bits(width) => {
                let bytes = base64(text)?;
                let width = width.unwrap_or(bytes.len());
                column.bytes(&big_endian(bytes, width)?);
            }
            Self::Decimal(scale) if value.is_string() => column.text(&decimal(text, *scale)?),
            Self::Decimal(_) => column.text(text),
            Self::VariableDecimal => {
                let parts: Object = value.read()?;
                column.text(&decimal(&parts.get("value")?.text()?, parts.get("scale")?.read()?)?);
            }
            Self::Days => column.date(chrono::NaiveDate::from_epoch_days(text.parse().ok()?)?),
            Self::Timestamp(rate) => {
                let (seconds, nanos) = seconds_and_nanos(text, *rate)?;
                column.timestamp(DateTime::from_timestamp(seconds, nanos)?.naive_utc());
            }
            Self::Time(rate) => {
                let (seconds, nanos) = seconds_and_nanos(text, *rate)?;
                column.time(NaiveTime::from_num_seconds_from_midnight_opt(
                    seconds.try_into().ok()?,
                    nanos,
                )?);
            }
            Self::Geometry => {
                let parts: Object = value.read()?;
                let srid = parts.get("srid").and_then(Json::read).unwrap_or(0);
                column.text(&geometry::to_json(&base64(&parts.get("wkb")?.text()?)?, srid)?);
            }
            Self::Array(element) => {
                column.json_array(value, |value, column| element.push(value, column))?
            }
            Self::Map(key, entry) => column
                .json_map(value, |side, value, column| [key, entry][side].push(value, column))?,
            Self::Struct(fields) => {
                let members: Object = value.read()?;
                if members
                    .0
                    .iter()
                    .any(|(member, _)| fields.iter().all(|(name, _)| *name != **member))
                {
                    return None;
                }
                column.nested(|columns| {
                    for ((name, field), column) in fields.iter().zip(columns) {
                        field.push(members.get(name).unwrap_or(Json::NULL), column);
                    }
                });
            }
        }
        Some(())
    }
}

fn latin1(text: &str) -> Option<Vec<u8>> {
    text.chars().map(|char| u8::try_from(char).ok()).collect()
}

fn base64(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text).ok()
}

fn big_endian(mut little_endian: Vec<u8>, width: usize) -> Option<Vec<u8>> {
    if little_endian.iter().skip(width).any(|byte| *byte != 0) {
        return None;
    }
    little_endian.resize(width, 0);
    little_endian.reverse();
    Some(little_endian)
}

fn decimal(encoded: &str, scale: usize) -> Option<String> {
    let bytes = base64(encoded).filter(|_| scale <= MAX_SCALE)?;
    let mut wide = [if *bytes.first()? >= 0x80 { 0xff } else { 0 }; 32];
    wide[32_usize.checked_sub(bytes.len())?..].copy_from_slice(&bytes);
    Some(number::with_point(&i256::from_be_bytes(wide).to_string(), scale))
}

fn seconds_and_nanos(ticks: &str, per_second: i64) -> Option<(i64, u32)> {
    let ticks: i64 = ticks.parse().ok()?;
    Some((
        ticks.div_euclid(per_second),
        (ticks.rem_euclid(per_second) * (1_000_000_000 / per_second)) as u32,
    ))
}
