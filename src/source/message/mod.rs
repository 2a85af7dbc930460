//! Turns change messages into rows. A message is pushed whole, or not at all.

mod connect;
mod decoder;
mod formats;
mod layout;

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use datafusion::arrow::array::timezone::Tz;
use datafusion::common::{Result, exec_err, plan_datafusion_err};

use self::formats::{Action, Message, Types};
use self::layout::Layout;
use super::change::Event;
use super::json::{Json, Object, Pairs, Text};
use super::sink::Rows;
use super::{Op, Options, Sink, SourceName, Subscription};

/// The database that plain Kafka records belong to. Their table is their topic.
pub const RECORD_DATABASE: &str = "kafka";

/// What Debezium sends for an unchanged TOAST value: in a string, in bytes and in an array.
const UNAVAILABLE: [&str; 3] = [
    r#""__debezium_unavailable_value""#,
    r#""X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==""#,
    r#"["__debezium_unavailable_value"]"#,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Canal,
    Maxwell,
    Debezium,
    GoldenGate,
    Json,
}

const FORMATS: [(&str, Format); 5] = [
    ("canal-json", Format::Canal),
    ("maxwell-json", Format::Maxwell),
    ("debezium-json", Format::Debezium),
    ("ogg-json", Format::GoldenGate),
    ("json", Format::Json),
];

/// The options of a catalog that say how to read its messages.
#[derive(Clone, Debug)]
pub struct Encoding {
    pub format: Format,
    pub zone: Option<Tz>,
    key_prefix: String,
    value_prefix: String,
}

impl Encoding {
    /// Plain JSON needs the partition and offset that only Kafka has.
    pub fn parse(options: &mut Options, allows_plain_json: bool) -> Result<Self> {
        let formats = &FORMATS[..FORMATS.len() - usize::from(!allows_plain_json)];
        let format = options.choose("format", formats)?.ok_or_else(|| {
            let names = itertools::join(formats.iter().map(|(name, _)| name), ", ");
            plan_datafusion_err!("the option 'format' is needed: one of {names}")
        })?;
        let zone = options.time_zone()?;
        let mut prefix = |key, default: &str| {
            (format == Format::Json)
                .then(|| options.take(key))
                .flatten()
                .unwrap_or_else(|| default.to_owned())
        };
        Ok(Self {
            format,
            zone,
            key_prefix: prefix("key.fields-prefix", "key_"),
            value_prefix: prefix("value.fields-prefix", "value_"),
        })
    }

    /// A different zone would give the same message other values.
    pub fn identity(&self) -> BTreeMap<String, String> {
        let zone = self.zone.map(|zone| zone.to_string()).filter(|zone| zone != "+00:00");
        BTreeMap::from([("time zone".to_owned(), zone.unwrap_or_else(|| "UTC".to_owned()))])
    }
}

/// Where a message sat in Kafka.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub offset: i64,
    pub time: i64,
    pub key: Option<&'a [u8]>,
}

/// Why a message cannot be read.
pub struct Corrupt {
    reason: String,
    /// Whether more bytes could make it whole.
    pub is_cut_short: bool,
}

impl From<String> for Corrupt {
    fn from(reason: String) -> Self {
        Self { reason, is_cut_short: false }
    }
}

impl From<serde_json::Error> for Corrupt {
    fn from(error: serde_json::Error) -> Self {
        Self {
            reason: error.to_string().replace(" at line 1 column ", " at column "),
            is_cut_short: error.is_eof(),
        }
    }
}

impl From<std::str::Utf8Error> for Corrupt {
    fn from(error: std::str::Utf8Error) -> Self {
        let reason = format!("byte {} is not UTF-8", error.valid_up_to() + 1);
        Self { reason, is_cut_short: error.error_len().is_none() }
    }
}

pub struct Reader {
    encoding: Encoding,
    subscription: Subscription,
    /// By database, then by table.
    layouts: HashMap<String, HashMap<String, Layout>>,
}

impl Reader {
    pub fn new(encoding: Encoding, subscription: Subscription) -> Self {
        Self { encoding, subscription, layouts: HashMap::new() }
    }

    /// Pushes a message's rows, if it is of a selected table. The caller ends the transaction.
    pub fn read(
        &mut self,
        bytes: &[u8],
        record: Option<Record>,
        sink: &mut Sink,
    ) -> Result<(), Corrupt> {
        let text = str::from_utf8(bytes)?.trim_start_matches('\u{feff}').trim_ascii_end();
        match text.trim_ascii_start() {
            "" | "null" => return Ok(()),
            object if object.starts_with('{') && object != "{" => {}
            start => {
                let reason = "it is not one whole JSON object".to_owned();
                return Err(Corrupt {
                    reason,
                    is_cut_short: start == "{" || "null".starts_with(start),
                });
            }
        }
        let message = match (self.encoding.format, record) {
            (Format::Json, Some(record)) => return self.read_record(text, record, sink),
            (Format::Maxwell, _) => formats::maxwell(text)?,
            (Format::Debezium, _) => formats::debezium(text)?,
            (Format::GoldenGate, _) => formats::golden_gate(text)?,
            (Format::Canal | Format::Json, _) => formats::canal(text)?,
        };
        let key = record
            .and_then(|record| record.key)
            .filter(|_| self.encoding.format == Format::Debezium);
        message.map_or(Ok(()), |message| self.push(&message, key, sink))
    }

    /// Stops the sync, unless it was asked to skip such messages.
    pub fn reject(
        &self,
        corrupt: Corrupt,
        place: impl fmt::Display,
        sink: &mut Sink,
    ) -> Result<()> {
        let format = FORMATS
            .iter()
            .find(|(_, format)| *format == self.encoding.format)
            .map_or("", |(name, _)| name);
        let problem = format!("{place} is not a {format} message: {}", corrupt.reason);
        if !self.subscription.skip_corrupt {
            return exec_err!(
                "{problem}. Mend it, or set 'cdc.skip-corrupt-record' = 'true' to skip such messages"
            );
        }
        log::warn!("{problem}. It is skipped");
        sink.count_corrupt();
        Ok(())
    }

    fn read_record(&mut self, value: &str, record: Record, sink: &mut Sink) -> Result<(), Corrupt> {
        let (partition, offset) = (record.partition.to_string(), record.offset.to_string());
        let key = record.key.map(str::from_utf8).transpose()?;
        let quoted_key = serde_json::to_string(&key)?;
        let mut row = vec![
            (Text("partition".into()), Json::parse(&partition)?),
            (Text("offset".into()), Json::parse(&offset)?),
        ];
        let prefixed = |prefix: &str, name: &str| Text(format!("{prefix}{name}").into());
        match key.map(serde_json::from_str::<Object>) {
            Some(Ok(Pairs(fields))) => row.extend(
                fields
                    .into_iter()
                    .map(|(name, value)| (prefixed(&self.encoding.key_prefix, &name), value)),
            ),
            Some(Err(_)) => row.push((Text("key".into()), Json::parse(&quoted_key)?)),
            None => {}
        }
        let from_key = row.len();
        for (name, value) in serde_json::from_str::<Object>(value)?.0 {
            let name = prefixed(&self.encoding.value_prefix, &name);
            if row[..from_key].iter().any(|(taken, _)| **taken == *name) {
                return Err(format!("two of its fields would be the column {}: choose another 'value.fields-prefix'", &*name).into());
            }
            row.push((name, value));
        }
        let message = Message {
            time: record.time,
            types: Types::Record,
            rows: vec![Pairs(row)],
            ..Message::new(
                Some(Text(RECORD_DATABASE.into())),
                Some(Text(record.topic.into())),
                Action::Insert,
            )?
        };
        self.push(&message, None, sink)
    }

    fn push(
        &mut self,
        message: &Message,
        key: Option<&[u8]>,
        sink: &mut Sink,
    ) -> Result<(), Corrupt> {
        let (database, table) = (&*message.database, &*message.table);
        let known = self.layouts.get_mut(database).and_then(|tables| tables.get_mut(table));
        let layout = match known {
            None if !self.subscription.selector.matches(database, table) => return Ok(()),
            _ if message.action == Action::Truncate => {
                sink.event(&SourceName::new(database, table), Event::Truncated);
                return Ok(());
            }
            _ if message.rows.is_empty() => return Ok(()),
            Some(layout) if layout.describes(message) => layout,
            _ => {
                let layout =
                    Layout::new(message, key, &self.subscription.mapping, self.encoding.zone)?;
                self.layouts
                    .entry(database.to_owned())
                    .or_default()
                    .entry(table.to_owned())
                    .insert_entry(layout)
                    .into_mut()
            }
        };
        message
            .rows
            .iter()
            .chain(message.old.iter().flatten())
            .try_for_each(|row| layout.cover(row))?;
        sink.set_time(message.time);
        let mut out =
            RowWriter { layout, rows: sink.rows(&layout.schema), format: self.encoding.format };
        for (index, row) in message.rows.iter().enumerate() {
            out.push_change(message.action, row, message.old.get(index).and_then(Option::as_ref));
        }
        Ok(())
    }
}

struct RowWriter<'a> {
    layout: &'a Layout,
    rows: Rows<'a>,
    format: Format,
}

impl RowWriter<'_> {
    fn push_change<'j>(&mut self, action: Action, row: &Object<'j>, old: Option<&Object<'j>>) {
        let is_compressed = action == Action::Update && self.layout.schema.compresses_updates;
        let left_out = if is_compressed { Json::ABSENT } else { Json::NULL };
        let mut cells = vec![left_out; self.layout.decoders.len()];
        self.layout.spread(row, &mut cells);
        if let Some(old) = old {
            let mut before = cells.clone();
            self.layout.spread(old, &mut before);
            self.push_row(&before, Op::Before);
        }
        let op = match action {
            Action::Update => Op::After,
            Action::Delete => Op::Delete,
            _ => Op::Insert,
        };
        self.push_row(&cells, op);
    }

    fn push_row(&mut self, cells: &[Json], op: Op) {
        for ((cell, decoder), column) in
            cells.iter().zip(&self.layout.decoders).zip(self.rows.columns())
        {
            let is_unavailable =
                self.format == Format::Debezium && UNAVAILABLE.contains(&cell.raw());
            if is_unavailable || cell.raw() == Json::ABSENT.raw() {
                column.unchanged();
            } else {
                decoder.push(*cell, column);
            }
        }
        self.rows.end(op);
    }
}
