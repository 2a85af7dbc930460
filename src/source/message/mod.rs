//! Turns change messages into rows. A message is pushed whole, or not at all.
//!
//! Say Debezium sends a delete, and a source gives its bytes to a [`MessageReader`].
//!
//! 1. [`formats`] reduces the envelope to a [`Message`], with its [`place`] in the database's log.
//! 2. The table's [`layout`] takes the columns from the message's [`connect`] schema, and the
//!    primary key from the [`key`] of its Kafka record.
//! 3. [`rows`] pushes the old row through each column's [`decoder`]. A [`placeholder`] for a value
//!    that was not sent is marked as unchanged.
//! 4. A column without a type stays text, which [`untyped`] parses once the target's type is known.
//!
//! A new format needs a name in [`encoding`], a function in [`formats`], and an arm in
//! [`MessageReader::parse`].

mod connect;
mod decoder;
mod encoding;
mod formats;
pub mod key;
mod layout;
mod place;
mod placeholder;
mod rows;
mod untyped;

use std::collections::HashMap;
use std::fmt;

use datafusion::common::{Result, exec_err};

pub use self::encoding::{MessageEncoding, MessageFormat};
use self::formats::{DeclaredTypes, table_of};
pub use self::formats::{Message, MessageAction};
use self::key::DebeziumKey;
use self::layout::{MessageLayout, sender_of};
use self::rows::MessageRowWriter;
pub use self::untyped::Spelling;
use super::change::Event;
use super::json::{Json, Object, Pairs, Text};
use super::schema::Omits;
use super::{Offset, Sink, SourceName, Subscription};

/// The database that plain Kafka records belong to. Their table is their topic.
pub const RECORD_DATABASE: &str = "kafka";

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

#[expect(clippy::large_enum_variant, reason = "nearly all are changes, which a box would slow")]
pub enum ParsedMessage<'a> {
    Change(Message<'a>),
    /// A record or a line without a value.
    Tombstone,
    /// A plain Kafka record.
    Plain(&'a str),
    /// A message that changes no selected table, such as a heartbeat.
    Ignored,
}

/// Parses messages, and pushes the rows of those that the subscription selects.
pub struct MessageReader {
    encoding: MessageEncoding,
    subscription: Subscription,
    /// By database, then by table.
    layouts: HashMap<String, HashMap<String, MessageLayout>>,
    /// The place of the last change, if that was a delete that may be half of a change of key.
    deleted_at: Option<Offset>,
}

impl MessageReader {
    pub fn new(encoding: MessageEncoding, subscription: Subscription) -> Self {
        Self { encoding, subscription, layouts: HashMap::new(), deleted_at: None }
    }

    pub fn format(&self) -> MessageFormat {
        self.encoding.format
    }

    /// `schema` describes a Debezium message that does not describe itself.
    pub fn parse<'a>(
        &self,
        bytes: &'a [u8],
        schema: Option<Json<'a>>,
    ) -> Result<ParsedMessage<'a>, Corrupt> {
        let text = str::from_utf8(bytes)?.trim_start_matches('\u{feff}').trim_ascii_end();
        match text.trim_ascii_start() {
            "" | "null" => return Ok(ParsedMessage::Tombstone),
            object if object.starts_with('{') && object != "{" => {}
            start => {
                let is_cut_short = start == "{" || "null".starts_with(start);
                let reason = match start.starts_with('\0') {
                    true => "it starts as Avro does, which takes 'format' = 'debezium-avro'",
                    false => "it is not one whole JSON object",
                };
                return Err(Corrupt { reason: reason.to_owned(), is_cut_short });
            }
        }
        let parsed = match self.encoding.format {
            MessageFormat::Json => return Ok(ParsedMessage::Plain(text)),
            MessageFormat::Canal => formats::canal(text),
            MessageFormat::Maxwell => formats::maxwell(text),
            MessageFormat::Debezium | MessageFormat::DebeziumAvro => {
                formats::debezium(text, schema)
            }
            MessageFormat::GoldenGate => formats::golden_gate(text),
        };
        match parsed {
            Ok(ParsedMessage::Change(message)) if !self.selects(&message) => {
                Ok(ParsedMessage::Ignored)
            }
            Err(_)
                if table_of(text)
                    .is_some_and(|name| !self.is_wanted(&name.database, &name.table)) =>
            {
                Ok(ParsedMessage::Ignored)
            }
            parsed => Ok(parsed?),
        }
    }

    /// Pushes a message's rows. The caller ends the transaction.
    pub fn push(
        &mut self,
        parsed: &ParsedMessage,
        record: Option<Record>,
        sink: &mut Sink,
    ) -> Result<(), Corrupt> {
        match (parsed, record) {
            (ParsedMessage::Change(message), _) => self.push_change(message, record, sink),
            (ParsedMessage::Plain(value), Some(record)) => self.push_plain(value, record, sink),
            _ => Ok(()),
        }
    }

    /// Deletes the row of this key, whatever else it holds.
    pub fn push_tombstone(
        &mut self,
        table: &SourceName,
        key: &DebeziumKey,
        time: i64,
        sink: &mut Sink,
    ) -> Result<(), Corrupt> {
        let [database, name] = [&table.database, &table.table].map(|it| Some(Text(it.into())));
        let message = Message {
            types: key.schema.map_or(DeclaredTypes::None, DeclaredTypes::ConnectKey),
            omits: Omits::Unchanged,
            ..Message::new(database, name, MessageAction::Delete)?
        };
        let names: Vec<_> = key.fields.0.iter().map(|(name, _)| name.clone()).collect();
        let tables = self.layouts.entry(table.database.clone()).or_default();
        if !tables.get(&table.table).is_some_and(|layout| layout.has_key(Some(&names))) {
            let mapping = &self.subscription.mapping;
            let layout = MessageLayout::new(&message, Some(&names), mapping, &self.encoding)?;
            tables.insert(table.table.clone(), layout);
        }
        let Some(layout) = tables.get_mut(&table.table) else { return Ok(()) };
        layout.cover(&key.fields)?;
        self.deleted_at = None;
        sink.set_time(time);
        let rows = sink.rows(&layout.schema);
        MessageRowWriter { encoding: &self.encoding, layout, rows }.push_tombstone(&key.fields);
        Ok(())
    }

    /// Stops the sync, unless it was asked to skip such messages.
    pub fn reject(
        &self,
        corrupt: Corrupt,
        place: impl fmt::Display,
        sink: &mut Sink,
    ) -> Result<()> {
        let format = self.encoding.format.name();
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

    pub fn is_wanted(&self, database: &str, table: &str) -> bool {
        self.layouts.get(database).is_some_and(|tables| tables.contains_key(table))
            || self.subscription.selector.matches(database, table)
    }

    fn selects(&self, message: &Message) -> bool {
        let is_chosen = |chosen: &Option<String>, named: &Option<Text>| {
            chosen.as_deref().zip(named.as_deref()).is_none_or(|(chosen, named)| chosen == named)
        };
        is_chosen(&self.encoding.database, &message.parent_database)
            && is_chosen(&self.encoding.server, &message.server)
            && self.is_wanted(&message.database, &message.table)
    }

    fn push_plain(&mut self, value: &str, record: Record, sink: &mut Sink) -> Result<(), Corrupt> {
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
            database: Text(RECORD_DATABASE.into()),
            table: Text(record.topic.into()),
            action: MessageAction::Insert,
            time: record.time,
            types: DeclaredTypes::Record,
            rows: vec![Pairs(row)],
            ..Message::default()
        };
        if self.selects(&message) { self.push_change(&message, None, sink) } else { Ok(()) }
    }

    fn push_change(
        &mut self,
        message: &Message,
        record: Option<Record>,
        sink: &mut Sink,
    ) -> Result<(), Corrupt> {
        let (database, table) = (&*message.database, &*message.table);
        sink.set_time(message.time);
        let follows_delete = self.deleted_at.take().is_some_and(|it| Some(it) == message.place);
        self.deleted_at = message
            .place
            .filter(|_| message.may_send_keys && message.action == MessageAction::Delete);
        sink.keep_with_next(self.deleted_at.is_some());
        let key = record.and_then(|record| self.key_of(message, record));
        let known = self.layouts.get_mut(database).and_then(|tables| tables.get_mut(table));
        let layout = match known {
            _ if message.action == MessageAction::Truncate => {
                let name = SourceName::new(database, table);
                sink.event(&name, Event::SentBy(Box::new(sender_of(message, &self.encoding))));
                sink.event(&name, Event::Truncated);
                return Ok(());
            }
            _ if message.rows.is_empty() => return Ok(()),
            Some(layout) if layout.describes(message) && layout.has_key(key.as_deref()) => layout,
            _ => {
                let mapping = &self.subscription.mapping;
                let layout = MessageLayout::new(message, key.as_deref(), mapping, &self.encoding)?;
                let tables = self.layouts.entry(database.to_owned()).or_default();
                tables.entry(table.to_owned()).insert_entry(layout).into_mut()
            }
        };
        let mut rows = message.rows.iter().chain(message.old.iter().flatten());
        rows.try_for_each(|row| layout.cover(row))?;
        let rows = sink.rows(&layout.schema);
        MessageRowWriter { encoding: &self.encoding, layout, rows }
            .push_message(message, follows_delete);
        Ok(())
    }

    /// The key's columns, if the record's key tells them. There are none if the table has no key.
    fn key_of<'a>(&self, message: &Message<'a>, record: Record<'a>) -> Option<Vec<Text<'a>>> {
        match (self.encoding.format, record.key) {
            _ if message.key.is_some() => None,
            (format, None) if format.is_debezium() => Some(Vec::new()),
            (format, Some(key)) if format.is_debezium() => {
                Some(key::of_debezium(key)?.fields.0.into_iter().map(|(name, _)| name).collect())
            }
            (MessageFormat::Maxwell, Some(key)) => key::of_maxwell(key, message.rows.first()?),
            _ => None,
        }
    }
}
