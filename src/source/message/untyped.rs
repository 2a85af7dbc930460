//! Reads the text of a message without types as the type that the target's column has.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use datafusion::arrow::array::AsArray;
use datafusion::arrow::array::timezone::Tz;
use datafusion::common::{Result, exec_err};

use super::decoder::ValueDecoder;
use crate::format::types::TypeKind;
use crate::source::ColumnBuilder;
use crate::source::change::ColumnValues;
use crate::source::json::Json;

const MILLIS: i64 = 1_000;
const MICROS: i64 = 1_000_000;
const NANOS: i64 = 1_000_000_000;
pub const TIME_UNITS: [(&str, i64); 3] =
    [("milliseconds", MILLIS), ("microseconds", MICROS), ("nanoseconds", NANOS)];
/// The seconds from 1970 to the years 2100 and 10000, and those of a day.
const LIKELY_SECONDS: i64 = 4_102_444_800;
const MOST_SECONDS: i64 = 253_402_300_800;
const DAY_SECONDS: i64 = 86_400;

/// How a producer spells what JSON has no type for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Spelling {
    #[default]
    Plain,
    /// Bytes are base64.
    Base64,
    /// Bytes are base64, and times are numbers. This holds the ticks in a second that the option
    /// `time-unit` gives, for a number that fits several units.
    Debezium(Option<i64>),
}

impl Spelling {
    /// Whether a column of this type would misread the text.
    pub fn concerns(self, kind: &TypeKind) -> bool {
        use TypeKind::*;
        match kind {
            Array(inner) | Map(_, inner) => self.concerns(&inner.kind),
            Binary(_) | VarBinary(_) => self != Self::Plain,
            Time(_) | Timestamp(_) | TimestampLtz(_) | Decimal { .. } | TinyInt | SmallInt => {
                matches!(self, Self::Debezium(_))
            }
            _ => false,
        }
    }

    pub fn parse(
        self,
        texts: ColumnValues,
        name: &str,
        to: &TypeKind,
        zone: Option<Tz>,
    ) -> Result<ColumnValues> {
        let (mut column, doubt) = (ColumnBuilder::new(to, zone), std::cell::OnceCell::new());
        for text in texts.values.as_string_view() {
            match text {
                Some(text) => self.push(text, &mut column, &|cause| _ = doubt.set(cause)),
                None => column.null(),
            }
        }
        if let Some(cause) = doubt.get() {
            return exec_err!("a message without a schema gives {name} the value {cause}");
        }
        let mut column = column.finish(texts.values.len());
        column.unfit.extend(texts.unfit);
        Ok(ColumnValues { unchanged: texts.unchanged, ..column })
    }

    fn push(self, text: &str, column: &mut ColumnBuilder, doubt: &dyn Fn(String)) {
        use TypeKind::*;
        let inner = |value: Json, column: &mut ColumnBuilder| match value.text() {
            Some(text) if !value.is_null() => self.push(&text, column, doubt),
            _ => column.null(),
        };
        let json = || Json::parse(text).ok();
        let is_pushed = match (column.kind(), text.parse::<i64>()) {
            (Array(_), _) => json().and_then(|json| column.json_array(json, inner)),
            (Map(..), _) => json().and_then(|it| column.json_map(it, |_, it, to| inner(it, to))),
            (Binary(_) | VarBinary(_), _) => {
                BASE64_STANDARD.decode(text).ok().map(|bytes| column.bytes(&bytes))
            }
            (kind @ (Time(_) | Timestamp(_) | TimestampLtz(_)), Ok(ticks)) => {
                let decoder = if matches!(kind, Time(_)) {
                    ValueDecoder::Time
                } else {
                    ValueDecoder::Timestamp
                };
                match self.ticks_per_second(ticks, kind) {
                    Some(rate) => json().map(|json| decoder(rate).push(json, column)),
                    None => {
                        doubt(format!(
                            "{ticks}, which may count milliseconds or microseconds: say which \
                             with the hint 'time-unit' = 'milliseconds' or 'microseconds'"
                        ));
                        None
                    }
                }
            }
            // MySQL's BOOLEAN is a number in a snapshot, and a boolean in the log.
            (TinyInt | SmallInt, _) if matches!(text, "true" | "false") => {
                column.boolean(text == "true");
                Some(())
            }
            (Decimal { .. }, _)
                if text.parse::<f64>().is_err() && BASE64_STANDARD.decode(text).is_ok() =>
            {
                doubt(format!(
                    "{text}, a decimal whose scale only the schema has: have Debezium send its \
                     topic anew, with schemas or with decimal.handling.mode=string"
                ));
                None
            }
            _ => {
                column.text(text);
                Some(())
            }
        };
        if is_pushed.is_none() {
            column.unfit(text);
        }
    }

    /// Guesses the unit of a time from its size and the target's precision, since only a schema
    /// would tell it. `None` if it is ambiguous.
    fn ticks_per_second(self, ticks: i64, kind: &TypeKind) -> Option<i64> {
        let declared = if let Self::Debezium(declared) = self { declared } else { None };
        let is_within = |seconds: i64, rate: i64| (ticks / rate).abs() < seconds;
        match *kind {
            _ if ticks == 0 => Some(MILLIS),
            TypeKind::Timestamp(precision) | TypeKind::TimestampLtz(precision) => match () {
                () if !is_within(MOST_SECONDS, MICROS) => Some(NANOS),
                () if !is_within(MOST_SECONDS, MILLIS) && precision <= 6 => Some(MICROS),
                () if precision <= 3 => Some(MILLIS),
                () if declared.is_some() => declared,
                () if is_within(LIKELY_SECONDS, if precision <= 6 { MILLIS } else { MICROS }) => {
                    None
                }
                () => Some(if precision <= 6 { MICROS } else { NANOS }),
            },
            _ if is_within(DAY_SECONDS, MILLIS) => declared,
            _ if is_within(DAY_SECONDS, MICROS) && declared != Some(NANOS) => Some(MICROS),
            _ => Some(NANOS),
        }
    }
}
