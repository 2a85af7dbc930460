//! The column type that a BSON value needs, and its spelling in a STRING column.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, Datelike, SecondsFormat, Utc};
use mongodb::bson::spec::BinarySubtype;
use mongodb::bson::{Decimal128, RawBinaryRef, RawBsonRef as Value};
use serde::ser::{Error, SerializeMap, SerializeSeq};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;
use uuid::Uuid;

use crate::format::types::TypeKind;
use crate::source::ColumnBuilder;

const PRECISION: u8 = 38;
const SCALE: u8 = 18;
/// The server stores no deeper document.
const MOST_NESTING: usize = 200;

/// The type of column that a field's values need.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BsonKind {
    Boolean,
    /// Integers that a DOUBLE holds exactly.
    Integer,
    Long,
    Double,
    Decimal,
    Date,
    Bytes,
    /// Documents and arrays, where those are to be variants. Otherwise they are `Text`.
    Json,
    Text,
}

impl BsonKind {
    /// `None` for a NULL.
    #[inline]
    pub fn of(value: Value) -> Option<Self> {
        Some(match value {
            Value::Null | Value::Undefined => return None,
            Value::Boolean(_) => Self::Boolean,
            Value::Int32(_) => Self::Integer,
            Value::Int64(n) if n.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS => Self::Integer,
            Value::Int64(_) => Self::Long,
            Value::Double(_) => Self::Double,
            Value::Decimal128(number) if unscaled(number).is_some() => Self::Decimal,
            Value::DateTime(time) if instant(time.timestamp_millis()).is_some() => Self::Date,
            Value::Binary(binary) if uuid(binary).is_none() => Self::Bytes,
            _ => Self::Text,
        })
    }

    /// The narrowest kind that holds the values of both exactly.
    #[inline]
    pub fn join(self, other: Self) -> Self {
        use BsonKind::*;
        match (self, other) {
            _ if self == other => self,
            (Integer, wider @ (Long | Double | Decimal))
            | (wider @ (Long | Double | Decimal), Integer) => wider,
            (Long, Decimal) | (Decimal, Long) => Decimal,
            _ => Text,
        }
    }

    /// Whether stored values, once cast, would differ from those that a new read gives.
    pub fn is_respelt_as(self, wider: Self) -> bool {
        use BsonKind::*;
        wider == Text && matches!(self, Double | Decimal | Date | Bytes | Json)
    }

    pub fn to_paimon(self) -> TypeKind {
        match self {
            Self::Boolean => TypeKind::Boolean,
            Self::Integer | Self::Long => TypeKind::BigInt,
            Self::Double => TypeKind::Double,
            Self::Decimal => TypeKind::Decimal { precision: PRECISION, scale: SCALE },
            Self::Date => TypeKind::TimestampLtz(3),
            Self::Bytes => TypeKind::BYTES,
            Self::Json | Self::Text => TypeKind::STRING,
        }
    }
}

pub fn is_json(value: Value) -> bool {
    matches!(value, Value::Document(_) | Value::Array(_))
}

/// The column's kind must hold the value.
#[inline]
pub fn push(value: Value, column: &mut ColumnBuilder) -> serde_json::Result<()> {
    match value {
        Value::String(text) => column.text(text),
        Value::Null | Value::Undefined => column.null(),
        _ if column.is_text() => column.text(&spell(value)?),
        Value::Int32(n) => column.int(n.into()),
        Value::Int64(n) => column.int(n),
        Value::Double(n) => column.double(n),
        Value::Decimal128(number) if let Some(digits) = unscaled(number) => {
            column.decimal(digits, SCALE)
        }
        Value::Boolean(value) => column.boolean(value),
        Value::Binary(binary) => column.bytes(binary.bytes),
        Value::DateTime(time) => match instant(time.timestamp_millis()) {
            Some(instant) => column.timestamp(instant.naive_utc()),
            None => column.unfit(time),
        },
        _ => column.text(&spell(value)?),
    }
    Ok(())
}

/// A scalar as people write it, and anything else as JSON.
pub fn spell(value: Value<'_>) -> serde_json::Result<Cow<'_, str>> {
    Ok(Cow::Owned(match value {
        Value::String(text) | Value::Symbol(text) => return Ok(text.into()),
        Value::ObjectId(id) => id.to_hex(),
        Value::Decimal128(number) => number.to_string(),
        Value::Double(number) if !number.is_finite() => non_finite(number).to_owned(),
        Value::DateTime(time) if let Some(instant) = instant(time.timestamp_millis()) => {
            iso(instant)
        }
        Value::Binary(binary) if let Some(uuid) = uuid(binary) => uuid.to_string(),
        _ => to_adjusted_json(value, |value| value)?,
    }))
}

/// MongoDB's relaxed Extended JSON, with each value at any depth adjusted first.
pub fn to_adjusted_json(value: Value, adjust: fn(Value) -> Value) -> serde_json::Result<String> {
    serde_json::to_string(&BsonAsJson { value, depth: 0, adjust })
}

pub fn uuid(binary: RawBinaryRef) -> Option<Uuid> {
    Uuid::from_slice(binary.bytes).ok().filter(|_| binary.subtype == BinarySubtype::Uuid)
}

/// The digits at our scale, if a column holds the number exactly. The driver can only print one.
///
/// IEEE 754 gives it a sign, 14 bits of exponent, and 113 of coefficient. Infinities and NaNs start
/// their exponent with two ones.
#[inline]
fn unscaled(number: Decimal128) -> Option<i128> {
    const BIAS: i32 = 6176;
    let bits = u128::from_le_bytes(number.bytes());
    let (exponent, coefficient) = ((bits >> 113) as i32 & 0x3fff, bits & ((1 << 113) - 1));
    if exponent >> 12 == 0b11 || coefficient >= 10_u128.pow(34) {
        return None;
    }
    let shift = exponent - BIAS + i32::from(SCALE);
    let digits = match 10_u128.checked_pow(shift.unsigned_abs()) {
        _ if coefficient == 0 => 0,
        factor if shift >= 0 => coefficient.checked_mul(factor?)?,
        factor => coefficient.is_multiple_of(factor?).then_some(coefficient / factor?)?,
    };
    let sign = if bits >> 127 == 1 { -1 } else { 1 };
    (digits < 10_u128.pow(PRECISION.into())).then(|| sign * digits as i128)
}

fn instant(millis: i64) -> Option<DateTime<Utc>> {
    DateTime::from_timestamp_millis(millis).filter(|time| (0..=9999).contains(&time.year()))
}

fn iso(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Millis, true)
}

fn non_finite(number: f64) -> &'static str {
    match number {
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ => "NaN",
    }
}

/// Serializes raw BSON as JSON. The driver would build two trees to do so, and would drop repeated
/// names.
struct BsonAsJson<'a> {
    value: Value<'a>,
    depth: usize,
    adjust: fn(Value) -> Value,
}

impl Serialize for BsonAsJson<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if self.depth > MOST_NESTING {
            return Err(Error::custom(format!("it nests deeper than {MOST_NESTING} levels")));
        }
        let inner = |value| BsonAsJson { value, depth: self.depth + 1, ..*self };
        let (tag, content) = match (self.adjust)(self.value) {
            Value::Null => return out.serialize_unit(),
            Value::Boolean(value) => return value.serialize(out),
            Value::Int32(number) => return number.serialize(out),
            Value::Int64(number) => return number.serialize(out),
            Value::Double(number) if number.is_finite() => return number.serialize(out),
            Value::String(text) => return text.serialize(out),
            Value::Array(values) => {
                let mut array = out.serialize_seq(None)?;
                for value in values {
                    array.serialize_element(&inner(value.map_err(Error::custom)?))?;
                }
                return array.end();
            }
            Value::Document(members) => {
                let mut object = out.serialize_map(None)?;
                for member in members {
                    let (name, value) = member.map_err(Error::custom)?;
                    object.serialize_entry(name.as_str(), &inner(value))?;
                }
                return object.end();
            }
            Value::JavaScriptCodeWithScope(code) => {
                let members =
                    [("$code", Value::String(code.code)), ("$scope", Value::Document(code.scope))];
                return out.collect_map(members.map(|(name, value)| (name, inner(value))));
            }
            Value::Double(number) => ("$numberDouble", json!(non_finite(number))),
            Value::Decimal128(number) => ("$numberDecimal", json!(number.to_string())),
            Value::ObjectId(id) => ("$oid", json!(id.to_hex())),
            Value::DateTime(time) => {
                match instant(time.timestamp_millis()).filter(|it| it.year() >= 1970) {
                    Some(instant) => ("$date", json!(iso(instant))),
                    None => ("$date", json!({"$numberLong": time.timestamp_millis().to_string()})),
                }
            }
            Value::Binary(RawBinaryRef { subtype, bytes }) => {
                let subtype = hex::encode([u8::from(subtype)]);
                ("$binary", json!({"base64": BASE64_STANDARD.encode(bytes), "subType": subtype}))
            }
            Value::Timestamp(time) => ("$timestamp", json!({"t": time.time, "i": time.increment})),
            Value::RegularExpression(it) => (
                "$regularExpression",
                json!({"pattern": it.pattern.as_str(), "options": it.options.as_str()}),
            ),
            Value::JavaScriptCode(code) => ("$code", json!(code)),
            Value::Symbol(text) => ("$symbol", json!(text)),
            Value::Undefined => ("$undefined", json!(true)),
            Value::MinKey => ("$minKey", json!(1)),
            Value::MaxKey => ("$maxKey", json!(1)),
            Value::DbPointer(pointer) => return pointer.serialize(out),
        };
        out.collect_map([(tag, content)])
    }
}

#[cfg(test)]
mod tests {
    use itertools::iproduct;

    use super::*;
    use crate::format::number;

    #[test]
    fn a_decimal_is_the_number_that_the_driver_prints() {
        let coefficients = ["0", "1", "1250", "1000000000000000000000", &"9".repeat(34)];
        let exponents = (-60..45).chain([-6176, 6111]);
        let finite = iproduct!(["", "-"], coefficients, exponents);
        let finite = finite.map(|(sign, digits, exponent)| format!("{sign}{digits}E{exponent}"));
        for spelt in finite.chain(["NaN", "Infinity", "-Infinity"].map(String::from)) {
            let number: Decimal128 = spelt.parse().unwrap();
            let printed = number::decimal(&number.to_string(), SCALE).filter(|it| it.exact);
            let printed = printed.map(|it| it.unscaled).filter(|it| it.abs() < 10_i128.pow(38));
            assert_eq!(unscaled(number), printed, "{spelt}");
        }
    }
}
