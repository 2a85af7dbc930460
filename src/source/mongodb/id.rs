//! `_id` as a key. Ids of different types may read alike, such as an ObjectId and its hex string.
//! So only those of the first type that was seen are spelt plainly, and the others as `{"_id":…}`.

use mongodb::bson::RawBsonRef as Value;
use serde::{Deserialize, Serialize};

use super::value::{spell, to_adjusted_json, uuid};
use crate::format::types::TypeKind;
use crate::source::ColumnBuilder;

pub const ID: &str = "_id";
const WRAPPER: &str = r#"{"_id":"#;

/// The types of `_id` that a collection has shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ids {
    /// The first type that was seen, whose ids are spelt plainly.
    plain: Option<IdForm>,
    are_mixed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum IdForm {
    ObjectId,
    Text,
    Integer,
    Uuid,
    Date,
    Document,
    Other,
}

impl Ids {
    #[inline]
    pub fn of(id: Value) -> Self {
        let form = match normalized(id) {
            Value::ObjectId(_) => IdForm::ObjectId,
            Value::String(_) => IdForm::Text,
            Value::Int64(_) => IdForm::Integer,
            Value::Binary(binary) if uuid(binary).is_some() => IdForm::Uuid,
            Value::DateTime(_) => IdForm::Date,
            Value::Document(_) => IdForm::Document,
            _ => IdForm::Other,
        };
        Self { plain: Some(form), are_mixed: false }
    }

    #[inline]
    pub fn join(self, later: Self) -> Self {
        let differ = self.plain.zip(later.plain).is_some_and(|(one, other)| one != other);
        Self {
            plain: self.plain.or(later.plain),
            are_mixed: self.are_mixed || later.are_mixed || differ,
        }
    }

    /// Whether the key of a stored row would be another one now.
    pub fn are_respelt_as(self, now: Self) -> bool {
        self.plain.is_some() && (self.plain != now.plain || self.to_paimon() != now.to_paimon())
    }

    pub fn to_paimon(self) -> TypeKind {
        match self {
            Self { plain: Some(IdForm::Integer), are_mixed: false } => TypeKind::BigInt,
            _ => TypeKind::STRING,
        }
    }

    #[inline]
    pub fn push(self, id: Value, column: &mut ColumnBuilder) -> serde_json::Result<()> {
        let plain =
            Self::of(id).plain.filter(|form| Some(*form) == self.plain && *form != IdForm::Other);
        match (normalized(id), plain) {
            (Value::Int64(number), Some(_)) => column.int(number),
            (id, plain) => {
                let text = match (id, plain) {
                    (Value::Document(_), _) | (_, None) => identity(id)?.into(),
                    _ => spell(id)?,
                };
                match plain {
                    Some(_) if !text.starts_with(WRAPPER) => column.text(&text),
                    _ => column.text(&format!("{WRAPPER}{}}}", identity(id)?)),
                }
            }
        }
        Ok(())
    }
}

/// A text that is equal for two ids exactly if MongoDB takes them for equal.
pub fn identity(id: Value) -> serde_json::Result<String> {
    to_adjusted_json(id, normalized)
}

/// MongoDB takes 1 and 1.0 for one id, and its shells write either.
#[inline]
fn normalized(id: Value) -> Value {
    match id {
        Value::Int32(number) => Value::Int64(number.into()),
        Value::Double(number) if number.fract() == 0.0 && number.abs() < i64::MAX as f64 => {
            Value::Int64(number as i64)
        }
        Value::Decimal128(number) => {
            let printed = number.to_string();
            let has_fraction = printed.contains('.') && !printed.contains('E');
            let shortest = if has_fraction {
                printed.trim_end_matches('0').trim_end_matches('.')
            } else {
                &printed
            };
            let decimal = || Value::Decimal128(shortest.parse().unwrap_or(number));
            shortest.parse().map_or_else(|_| decimal(), Value::Int64)
        }
        id => id,
    }
}
