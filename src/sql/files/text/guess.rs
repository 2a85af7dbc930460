//! The type that holds every value of a column unchanged. Text is the last resort.

use std::borrow::Cow;

use chrono::{Datelike, TimeDelta, Timelike};
use indexmap::IndexMap;
use itertools::Itertools;

use super::number::{self, with_point};
use crate::format::number::Number;
use crate::format::types::{DataField, TypeKind};
use crate::source::json::{Json, Object};
use crate::source::text::timestamp;

/// An object with more keys, or a value nested deeper, stays JSON text.
const MAX_FIELDS: usize = 1000;
const MAX_DEPTH: usize = 30;
const MAX_DIGITS: u8 = 38;

const TEXT: u16 = 1;
const BLANK: u16 = 1 << 1;
const BOOLEAN: u16 = 1 << 2;
const INTEGER: u16 = 1 << 3;
const BEYOND_BIGINT: u16 = 1 << 4;
const FRACTION: u16 = 1 << 5;
const BEYOND_DOUBLE: u16 = 1 << 6;
const NOT_FINITE: u16 = 1 << 7;
const DATE: u16 = 1 << 8;
const TIMESTAMP: u16 = 1 << 9;
const INSTANT: u16 = 1 << 10;
const BEYOND_NANOSECONDS: u16 = 1 << 11;
const ARRAY: u16 = 1 << 12;
const OBJECT: u16 = 1 << 13;
const NUMBERS: u16 = INTEGER | BEYOND_BIGINT | FRACTION | BEYOND_DOUBLE | NOT_FINITE;

/// The guesses for columns, or for the fields of objects, in order of first appearance.
#[derive(Default)]
pub struct Guesses(pub IndexMap<String, TypeGuess>);

/// A summary of the values seen in one column, from which its type follows.
#[derive(Default)]
pub struct TypeGuess {
    /// A bit for each sort of value that was seen.
    seen: u16,
    /// The most digits seen before a decimal point. `scale` has the most after one, in a number or
    /// in the seconds of a time.
    whole: i64,
    scale: i64,
    element: Option<Box<TypeGuess>>,
    fields: Guesses,
}

impl Guesses {
    pub fn add_members(&mut self, object: &Object, depth: usize) {
        for (at, (key, value)) in object.0.iter().enumerate() {
            match self.0.get_index_mut(at) {
                Some((known, guess)) if **known == **key => guess.add_json(*value, depth),
                _ => self.0.entry(key.to_string()).or_default().add_json(*value, depth),
            }
        }
    }

    pub fn merge(&mut self, other: &Self) {
        for (name, guess) in &other.0 {
            self.0.entry(name.clone()).or_default().merge(guess);
        }
    }
}

impl TypeGuess {
    pub fn is_text(&self) -> bool {
        self.seen & TEXT != 0
    }

    pub fn add_text(&mut self) {
        *self = Self { seen: TEXT, ..Self::default() };
    }

    /// Notes a CSV value. A quoted number counts as text, but a quoted date stays a date, since
    /// writers quote dates like any string.
    pub fn add_cell(&mut self, value: &str, is_quoted: bool, decimal_comma: bool) {
        let value = value.trim_ascii();
        let pointed = if decimal_comma { with_point(value) } else { Cow::Borrowed(value) };
        // A decimal comma needs quotes where commas separate.
        let is_quoted = is_quoted && !(decimal_comma && value.contains(','));
        match number::parse(&pointed).filter(|number| !is_quoted && !number.looks_like_a_code()) {
            Some(number) => self.add_number(&number),
            None if value.is_empty() => self.seen |= BLANK,
            None if is_boolean(value) && !is_quoted => self.seen |= BOOLEAN,
            None if is_not_finite(value) && !is_quoted => self.seen |= NOT_FINITE,
            None => self.add_time(value),
        }
    }

    fn add_json(&mut self, value: Json, depth: usize) {
        match value.raw().as_bytes().first() {
            _ if self.is_text() => {}
            Some(b'n') => {}
            Some(b't' | b'f') => self.seen |= BOOLEAN,
            Some(b'[') if depth < MAX_DEPTH => {
                self.seen |= ARRAY;
                let element = self.element.get_or_insert_default();
                let values: Vec<Json> = value.read().unwrap_or_default();
                values.into_iter().for_each(|value| element.add_json(value, depth + 1));
            }
            Some(b'{') if depth < MAX_DEPTH => match value.read::<Object>() {
                Some(object) if self.fields.0.len() <= MAX_FIELDS => {
                    self.seen |= OBJECT;
                    self.fields.add_members(&object, depth + 1);
                }
                _ => self.add_text(),
            },
            _ => match number::parse(value.raw()) {
                Some(number) => self.add_number(&number),
                None => self.add_text(),
            },
        }
    }

    fn add_number(&mut self, number: &Number) {
        let (whole, scale) = number.digits_around_point();
        (self.whole, self.scale) = (self.whole.max(whole), self.scale.max(scale));
        self.seen |= match number.is_integer() {
            true if number.fits_a_bigint() => INTEGER,
            true => BEYOND_BIGINT,
            false => FRACTION,
        };
        if self.seen & BEYOND_DOUBLE == 0 && !number.fits_a_double() {
            self.seen |= BEYOND_DOUBLE;
        }
    }

    fn add_time(&mut self, value: &str) {
        let Some((time, east)) = timestamp(value) else { return self.add_text() };
        let year = (time - TimeDelta::seconds(east.unwrap_or(0).into())).year();
        self.seen |= match east {
            _ if !(0..=9999).contains(&year) => TEXT,
            Some(_) => INSTANT,
            None if value.contains(':') => TIMESTAMP,
            None => DATE,
        };
        self.seen |= if (1678..2262).contains(&year) { 0 } else { BEYOND_NANOSECONDS };
        self.scale = self.scale.max(match time.nanosecond() {
            nanos if nanos.is_multiple_of(1_000_000) => 3,
            nanos if nanos.is_multiple_of(1_000) => 6,
            _ => 9,
        });
    }

    pub fn merge(&mut self, other: &Self) {
        self.seen |= other.seen;
        (self.whole, self.scale) = (self.whole.max(other.whole), self.scale.max(other.scale));
        if let Some(element) = &other.element {
            self.element.get_or_insert_default().merge(element);
        }
        self.fields.merge(&other.fields);
        if self.is_text() || self.fields.0.len() > MAX_FIELDS {
            self.add_text();
        }
    }

    /// `None` if every value was NULL.
    pub fn kind(&self) -> Option<TypeKind> {
        let has = |sorts: u16| self.seen & sorts != 0;
        let only = |sorts: u16| self.seen & !(sorts | BLANK) == 0;
        let only_times = |sorts: u16| {
            only(sorts | BEYOND_NANOSECONDS) && !(has(BEYOND_NANOSECONDS) && self.scale > 6)
        };
        let inner = |guess: &Self| guess.kind().unwrap_or(TypeKind::STRING).nullable();
        Some(match self.seen {
            0 => return None,
            BLANK => TypeKind::STRING,
            ARRAY => TypeKind::Array(Box::new(inner(self.element.as_deref()?))),
            OBJECT if !self.fields.0.is_empty() => {
                let fields = self.fields.0.iter();
                TypeKind::Row(
                    fields.map(|(name, it)| DataField::new(0, name, inner(it))).collect_vec(),
                )
            }
            _ if only(BOOLEAN) => TypeKind::Boolean,
            _ if only(INTEGER | BEYOND_DOUBLE) => TypeKind::BigInt,
            _ if only(NUMBERS & !BEYOND_DOUBLE) && has(FRACTION | NOT_FINITE) => TypeKind::Double,
            _ if only(NUMBERS & !NOT_FINITE) && self.whole + self.scale <= MAX_DIGITS.into() => {
                TypeKind::Decimal { precision: MAX_DIGITS, scale: self.scale as u8 }
            }
            _ if only_times(DATE) => TypeKind::Date,
            _ if only_times(DATE | TIMESTAMP) => TypeKind::Timestamp(self.scale as u8),
            _ if only_times(INSTANT) => TypeKind::TimestampLtz(self.scale as u8),
            _ => TypeKind::STRING,
        })
    }
}

/// Whether a cell is a number, a time or a truth value, and so hardly a column's name.
pub fn is_value(cell: &str) -> bool {
    let is_figures = cell.contains(|it: char| it.is_ascii_digit())
        && cell.bytes().all(|byte| byte.is_ascii_digit() || b"+-.,/: ".contains(&byte));
    is_figures || is_boolean(cell) || number::parse(cell).is_some() || timestamp(cell).is_some()
}

fn is_boolean(value: &str) -> bool {
    value.eq_ignore_ascii_case("true") || value.eq_ignore_ascii_case("false")
}

fn is_not_finite(value: &str) -> bool {
    matches!(value, "NaN" | "nan" | "inf" | "-inf" | "Infinity" | "-Infinity")
}
