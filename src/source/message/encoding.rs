//! The options of a catalog that say how to read its messages.

use std::collections::BTreeMap;

use datafusion::arrow::array::timezone::Tz;
use datafusion::common::{Result, plan_datafusion_err, plan_err};

use super::placeholder::Placeholder;
use super::untyped::{Spelling, TIME_UNITS};
use crate::source::SourceOptions;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageFormat {
    Canal,
    Maxwell,
    Debezium,
    GoldenGate,
    Json,
    DebeziumAvro,
}

/// The first [`FILE_FORMATS`] can be read from files. The others need what only a Kafka record has.
const FORMATS: [(&str, MessageFormat); 7] = [
    ("canal-json", MessageFormat::Canal),
    ("maxwell-json", MessageFormat::Maxwell),
    ("debezium-json", MessageFormat::Debezium),
    ("ogg-json", MessageFormat::GoldenGate),
    ("json", MessageFormat::Json),
    ("debezium-avro", MessageFormat::DebeziumAvro),
    ("debezium-avro-confluent", MessageFormat::DebeziumAvro),
];
const FILE_FORMATS: usize = 4;

impl MessageFormat {
    pub fn name(self) -> &'static str {
        FORMATS.iter().find(|(_, format)| *format == self).map_or("", |(name, _)| name)
    }

    pub fn is_debezium(self) -> bool {
        matches!(self, Self::Debezium | Self::DebeziumAvro)
    }
}

/// The format of a catalog's messages, and the options that go with it.
#[derive(Clone, Debug)]
pub struct MessageEncoding {
    pub format: MessageFormat,
    pub zone: Option<Tz>,
    pub(super) key_prefix: String,
    pub(super) value_prefix: String,
    /// The key of the tables whose messages name none.
    pub(super) key_fields: Vec<String>,
    /// If set, only messages from this database, and from the `server` below, are read. That tells
    /// apart schemas of the same name.
    pub(super) database: Option<String>,
    pub(super) server: Option<String>,
    pub(super) has_whole_old_rows: bool,
    pub(super) placeholder: Option<Placeholder>,
    pub(super) spelling: Spelling,
}

impl MessageEncoding {
    pub fn parse(options: &mut SourceOptions, is_kafka: bool) -> Result<Self> {
        let formats = if is_kafka { &FORMATS } else { &FORMATS[..FILE_FORMATS] };
        let format = options.choose("format", formats)?.ok_or_else(|| {
            let names = itertools::join(formats.iter().map(|(name, _)| name), ", ");
            plan_datafusion_err!("the option 'format' is needed: one of {names}")
        })?;
        let (is_plain, is_debezium) = (format == MessageFormat::Json, format.is_debezium());
        let spelling = match format {
            MessageFormat::Debezium => {
                Spelling::Debezium(options.choose("time-unit", &TIME_UNITS)?)
            }
            MessageFormat::Maxwell | MessageFormat::GoldenGate => Spelling::Base64,
            _ => Spelling::Plain,
        };
        let zone = options.time_zone()?;
        let old_rows = options.choose("old-rows", &[("whole", true), ("unknown", false)])?;
        let mut take = |applies: bool, key| applies.then(|| options.take(key)).flatten();
        let placeholder = take(is_debezium, "unavailable.value.placeholder");
        if placeholder.as_deref() == Some("") {
            return plan_err!("'unavailable.value.placeholder' cannot be empty");
        }
        let key_fields = take(!is_plain, "key.fields").unwrap_or_default();
        Ok(Self {
            format,
            zone,
            key_prefix: take(is_plain, "key.fields-prefix").unwrap_or_else(|| "key_".into()),
            value_prefix: take(is_plain, "value.fields-prefix").unwrap_or_else(|| "value_".into()),
            key_fields: key_fields.split_terminator(';').map(|it| it.trim().to_owned()).collect(),
            database: take(is_debezium || format == MessageFormat::GoldenGate, "database-name"),
            server: take(is_debezium, "server-name"),
            has_whole_old_rows: old_rows.unwrap_or(false),
            placeholder: is_debezium.then(|| Placeholder::new(placeholder.as_deref())),
            spelling,
        })
    }

    /// What a position depends on: under another time zone, the same message would give other
    /// values.
    pub fn identity(&self) -> BTreeMap<String, String> {
        let zone = self.zone.map(|zone| zone.to_string()).filter(|zone| zone != "+00:00");
        BTreeMap::from([("time zone".to_owned(), zone.unwrap_or_else(|| "UTC".to_owned()))])
    }
}
