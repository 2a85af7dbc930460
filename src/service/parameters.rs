//! A prepared statement, and its parameters' values as typed literals.
//!
//! Each execution plans the statement anew, and so reads the newest snapshots. A value reaches the
//! text only within quotes, or as a number that was parsed.

use std::ops::Range;

use bytes::{Buf, Bytes};
use chrono::{DateTime, NaiveDateTime};
use datafusion::common::DataFusionError;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use itertools::Itertools;
use pgwire::api::Type;

use super::backend::Backend;
use super::failure::{ClientResult, OVER_LIMIT, PROTOCOL_VIOLATION, refuse};
use super::types::{EPOCH_DAYS, EPOCH_MICROS, Formats, ResultColumn, SCALARS, type_of};
use crate::format::number::with_point;
use crate::sql::script::Offsets;

const MOST_TEXT_BYTES: usize = 16 << 20;

pub struct Prepared {
    text: String,
    /// Where each `$n` is, and its n less one.
    places: Vec<(Range<usize>, usize)>,
    /// The type of each parameter. One that the client did not declare is `None` until the
    /// statement has been planned.
    types: Vec<Option<Type>>,
    pub described: Option<Vec<ResultColumn>>,
}

impl Prepared {
    pub fn new(text: &str, oids: &[u32]) -> ClientResult<Self> {
        let tokens = Tokenizer::new(&GenericDialect, text).tokenize_with_location();
        let (mut offsets, mut places) = (Offsets::new(text), Vec::new());
        for token in tokens.map_err(|error| DataFusionError::from(ParserError::from(error)))? {
            let Token::Placeholder(name) = &token.token else { continue };
            let Some(number @ 1..) = name.strip_prefix('$').and_then(|it| it.parse::<u16>().ok())
            else {
                return refuse(
                    "42P02",
                    format!("there is no parameter {name}: they are $1, $2 and so on"),
                );
            };
            let start = offsets.advance_to(token.span.start);
            places.push((start..start + name.len(), usize::from(number) - 1));
        }
        let count = places.iter().map(|(_, index)| index + 1).fold(oids.len(), usize::max);
        let declared = |index| Type::from_oid(*oids.get(index)?).filter(|it| *it != Type::UNKNOWN);
        Ok(Self {
            text: text.to_owned(),
            places,
            types: (0..count).map(declared).collect(),
            described: None,
        })
    }

    /// A parameter whose place gives it no type is text.
    pub async fn resolve_types(&mut self, backend: &mut Backend) {
        if self.types.iter().all(Option::is_some) {
            return;
        }
        let spelt = self.types.iter().zip(1..).map(|(kind, number)| match kind {
            Some(kind) => null(kind),
            None => format!("${number}"),
        });
        let Ok(text) = self.with(&spelt.collect_vec()) else { return };
        let inferred = backend.parameter_types(&text).await;
        for (kind, number) in self.types.iter_mut().zip(1..) {
            let found = inferred.get(&format!("${number}")).and_then(Option::as_ref);
            kind.get_or_insert(found.map_or(Type::TEXT, type_of));
        }
    }

    pub fn types(&self) -> Vec<Type> {
        self.types.iter().map(|kind| kind.clone().unwrap_or(Type::TEXT)).collect()
    }

    pub fn with_nulls(&self) -> ClientResult<String> {
        self.with(&self.types().iter().map(null).collect_vec())
    }

    pub fn with_values(&self, values: &[Option<Bytes>], formats: &Formats) -> ClientResult<String> {
        if values.len() != self.types.len() {
            return refuse(
                PROTOCOL_VIOLATION,
                format!("{} values were sent for {} parameters", values.len(), self.types.len()),
            );
        }
        let mut literals = Vec::new();
        for (index, (value, kind)) in values.iter().zip(self.types()).enumerate() {
            let is_binary = formats.is_binary(index);
            let Some(literal) = literal(value.as_deref(), &kind, is_binary) else {
                return refuse(
                    "22P02",
                    format!("the value of ${} cannot be read as {}", index + 1, kind.name()),
                );
            };
            literals.push(literal);
        }
        self.with(&literals)
    }

    fn with(&self, literals: &[String]) -> ClientResult<String> {
        let (mut text, mut copied) = (String::new(), 0);
        for (place, index) in &self.places {
            text.extend([&self.text[copied..place.start], " ", &literals[*index], " "]);
            copied = place.end;
            if text.len() > MOST_TEXT_BYTES {
                return refuse(OVER_LIMIT, "with its values, the statement is longer than 16 MB");
            }
        }
        Ok(text + &self.text[copied..])
    }
}

/// The type of an array type's elements, or `None` for any other type.
fn element_of(kind: &Type) -> Option<Type> {
    match *kind {
        Type::VARCHAR_ARRAY | Type::NAME_ARRAY => Some(Type::TEXT),
        Type::OID_ARRAY => Some(Type::OID),
        Type::UUID_ARRAY => Some(Type::UUID),
        _ => SCALARS.into_iter().find(|(_, array, _)| array == kind).map(|(scalar, ..)| scalar),
    }
}

fn sql_type(kind: &Type) -> String {
    let name = match *kind {
        Type::BOOL => "BOOLEAN",
        Type::INT2 => "SMALLINT",
        Type::INT4 => "INT",
        Type::INT8 | Type::OID => "BIGINT",
        Type::FLOAT4 => "FLOAT",
        Type::FLOAT8 => "DOUBLE",
        Type::NUMERIC => "DECIMAL(38, 18)",
        Type::BYTEA => "BYTEA",
        Type::DATE => "DATE",
        Type::TIME => "TIME",
        Type::TIMESTAMP => "TIMESTAMP(6)",
        Type::TIMESTAMPTZ => "TIMESTAMP_LTZ(6)",
        Type::INTERVAL => "INTERVAL",
        _ => return element_of(kind).map_or("TEXT".to_owned(), |item| sql_type(&item) + "[]"),
    };
    name.to_owned()
}

fn null(kind: &Type) -> String {
    format!("CAST(NULL AS {})", sql_type(kind))
}

/// The SQL for a parameter's value, or `None` if it cannot be read as `kind`.
fn literal(value: Option<&[u8]>, kind: &Type, is_binary: bool) -> Option<String> {
    let Some(value) = value else { return Some(null(kind)) };
    if let Some(item) = element_of(kind) {
        let items =
            if is_binary { binary_items(value)? } else { text_items(str::from_utf8(value).ok()?)? };
        let items = items.iter().map(|it| literal(it.as_deref(), &item, is_binary));
        return match items.collect::<Option<Vec<_>>>()? {
            none if none.is_empty() => Some(format!("CAST(make_array() AS {})", sql_type(kind))),
            items => Some(format!("make_array({})", items.join(", "))),
        };
    }
    let text =
        if is_binary { as_text(value, kind)? } else { str::from_utf8(value).ok()?.to_owned() };
    let quoted = |text: &str| format!("'{}'", text.replace('\'', "''"));
    let cast = |text: &str, to: &str| format!("CAST({} AS {to})", quoted(text));
    Some(match (kind, sql_type(kind).as_str()) {
        (&Type::BYTEA, _) => {
            format!("X'{}'", hex::encode(hex::decode(text.strip_prefix("\\x")?).ok()?))
        }
        (&Type::NUMERIC, _) => {
            let (digits, precision, scale) = decimal(text.trim())?;
            cast(&digits, &format!("DECIMAL({precision}, {scale})"))
        }
        // As in PostgreSQL, dates and times without a zone ignore the offset that JDBC sends along.
        (&Type::DATE, to) => {
            cast(text.split([' ', 'T']).next().filter(|_| !text.ends_with("BC"))?, to)
        }
        (&Type::TIME | &Type::TIMESTAMP, to) => {
            let after_clock = text.find(':').unwrap_or(text.len());
            let offset =
                text[after_clock..].find(['+', '-', 'Z']).map_or(text.len(), |it| after_clock + it);
            cast(text[..offset].trim(), Some(to).filter(|_| !text.ends_with("BC"))?)
        }
        (&Type::INTERVAL, to) => cast(&text.split(' ').map(clock_in_words).join(" "), to),
        (&Type::UUID, _) => quoted(&uuid::Uuid::parse_str(&text).ok()?.to_string()),
        (_, "TEXT") => quoted(&text),
        (_, to) => cast(&text, to),
    })
}

/// Arrow does not read the `-1:02:03` of an interval.
fn clock_in_words(word: &str) -> String {
    let (sign, clock) = word.strip_prefix('-').map_or(("", word), |clock| ("-", clock));
    let parts = clock.trim_start_matches('+').split(':').zip(["hours", "minutes", "seconds"]);
    match word.contains(':') {
        true => parts.map(|(count, unit)| format!("{sign}{count} {unit}")).join(" "),
        false => word.to_owned(),
    }
}

/// Spells a number without an exponent, and gives the narrowest precision and scale that hold it.
fn decimal(text: &str) -> Option<(String, usize, usize)> {
    let (sign, text) =
        text.strip_prefix('-').map_or(("", text.trim_start_matches('+')), |rest| ("-", rest));
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let scale = fraction.len() as i64 - i64::from(exponent.parse::<i8>().ok()?);
    let digits = format!("{whole}{fraction}{}", "0".repeat((-scale).max(0) as usize));
    let (scale, is_number) =
        (scale.max(0) as usize, !digits.is_empty() && digits.bytes().all(|it| it.is_ascii_digit()));
    let digits =
        Some(digits.trim_start_matches('0')).filter(|it| is_number && it.len().max(scale) <= 76)?;
    Some((with_point(&format!("{sign}{digits}"), scale), digits.len().max(scale).max(1), scale))
}

fn as_text(mut value: &[u8], kind: &Type) -> Option<String> {
    let moment = |micros: i64| {
        Some(DateTime::from_timestamp_micros(micros.checked_add(EPOCH_MICROS)?)?.naive_utc())
    };
    let spelt = |moment: NaiveDateTime, format| moment.format(format).to_string();
    let text = match *kind {
        Type::BOOL => (value.try_get_u8().ok()? != 0).to_string(),
        Type::INT2 => value.try_get_i16().ok()?.to_string(),
        Type::INT4 => value.try_get_i32().ok()?.to_string(),
        Type::OID => value.try_get_u32().ok()?.to_string(),
        Type::INT8 => value.try_get_i64().ok()?.to_string(),
        Type::FLOAT4 => format!("{:e}", value.try_get_f32().ok()?),
        Type::FLOAT8 => format!("{:e}", value.try_get_f64().ok()?),
        Type::NUMERIC => numeric_text(&mut value)?,
        Type::DATE => {
            let seconds = (i64::from(value.try_get_i32().ok()?) + EPOCH_DAYS) * 86_400;
            spelt(DateTime::from_timestamp(seconds, 0)?.naive_utc(), "%F")
        }
        Type::TIME => spelt(
            moment(value.try_get_i64().ok().filter(|it| (0..86_400_000_000).contains(it))?)?,
            "%T%.6f",
        ),
        Type::TIMESTAMP => spelt(moment(value.try_get_i64().ok()?)?, "%F %T%.6f"),
        Type::TIMESTAMPTZ => spelt(moment(value.try_get_i64().ok()?)?, "%F %T%.6f+00:00"),
        Type::INTERVAL => {
            let (micros, days, months) =
                (value.try_get_i64().ok()?, value.try_get_i32().ok()?, value.try_get_i32().ok()?);
            format!("{months} months {days} days {micros} microseconds")
        }
        Type::BYTEA => return Some(format!("\\x{}", hex::encode(value))),
        Type::UUID => return Some(uuid::Uuid::from_slice(value).ok()?.to_string()),
        Type::JSONB => return String::from_utf8(value.strip_prefix(&[1])?.to_vec()).ok(),
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::CHAR | Type::JSON => {
            return String::from_utf8(value.to_vec()).ok();
        }
        _ => return None,
    };
    value.is_empty().then_some(text)
}

/// Digits of base 10,000 follow their count, the weight of the first, the sign and the scale.
fn numeric_text(value: &mut &[u8]) -> Option<String> {
    let mut next = || value.try_get_i16().ok().map(i32::from);
    let (count, weight, sign, scale) = (next()?, next()?, next()?, next()?);
    let groups: Vec<_> =
        (0..count).map(|_| next().filter(|it| (0..10_000).contains(it))).collect::<Option<_>>()?;
    let group = |power: i32| {
        usize::try_from(weight - power).ok().and_then(|it| groups.get(it)).copied().unwrap_or(0)
    };
    let digits =
        |powers: Range<i32>| powers.rev().map(|power| format!("{:04}", group(power))).join("");
    let fraction = digits(-(scale + 3) / 4..0);
    let sign = [(0, ""), (0x4000, "-")].into_iter().find(|(code, _)| *code == sign)?.1;
    Some(format!(
        "{sign}0{}.{}",
        digits(0..weight + 1),
        fraction.get(..usize::try_from(scale).ok()?)?
    ))
}

fn binary_items(mut value: &[u8]) -> Option<Vec<Option<Vec<u8>>>> {
    let (dimensions, _has_nulls_and_type) = (value.try_get_i32().ok()?, value.try_get_i64().ok()?);
    let (count, _first_index) = match dimensions {
        0 => (0, 0),
        1 => (value.try_get_i32().ok()?, value.try_get_i32().ok()?),
        _ => return None,
    };
    let item = |_| match usize::try_from(value.try_get_i32().ok()?) {
        Ok(length) => value.split_off(..length).map(|item| Some(item.to_vec())),
        Err(_) => Some(None),
    };
    (0..count).map(item).collect()
}

/// Reads `{a,"b c",NULL}`.
pub fn text_items(text: &str) -> Option<Vec<Option<Vec<u8>>>> {
    let inner = text.trim().strip_prefix('{')?.strip_suffix('}')?.trim();
    let (mut items, mut item, mut was_quoted, mut in_quotes) =
        (Vec::new(), String::new(), false, false);
    let mut letters = inner.chars().chain((!inner.is_empty()).then_some(','));
    while let Some(letter) = letters.next() {
        match letter {
            '\\' => item.push(letters.next()?),
            '"' => (in_quotes, was_quoted) = (!in_quotes, true),
            letter if in_quotes => item.push(letter),
            '{' | '}' => return None,
            ',' => {
                let (text, was_quoted) =
                    (std::mem::take(&mut item), std::mem::take(&mut was_quoted));
                let text = if was_quoted { &text } else { text.trim() };
                items.push((was_quoted || !text.eq_ignore_ascii_case("null")).then(|| text.into()));
            }
            letter if letter.is_whitespace() && (was_quoted || item.is_empty()) => {}
            letter => item.push(letter),
        }
    }
    (!in_quotes).then_some(items)
}
