//! The envelopes of Canal, Maxwell, Debezium and GoldenGate, each reduced to one [`Message`].

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::Error as _;
use serde_json::{Error, Result};

use super::{ParsedMessage, place};
use crate::source::json::{Json, Object, Text};
use crate::source::schema::Omits;
use crate::source::{Offset, SourceName, text};

/// Debezium's connectors whose logs always have whole old rows.
const WHOLE_OLD_ROWS: [&str; 5] = ["mysql", "mariadb", "vitess", "sqlserver", "db2"];

/// A change to one table.
#[derive(Default)]
pub struct Message<'a> {
    pub database: Text<'a>,
    pub table: Text<'a>,
    pub parent_database: Option<Text<'a>>,
    pub server: Option<Text<'a>>,
    /// The change's position in the database's log.
    pub place: Option<Offset>,
    /// In epoch milliseconds, or 0.
    pub time: i64,
    pub types: DeclaredTypes<'a>,
    /// An array of the key's column names.
    pub key: Option<Json<'a>>,
    pub action: MessageAction,
    pub rows: Vec<Object<'a>>,
    /// For an update, what each row held before. A column that is left out did not change.
    pub old: Vec<Option<Object<'a>>>,
    pub omits: Omits,
    /// Whether an old row may have the key alone, with other values to fill the other columns.
    pub may_send_keys: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum MessageAction {
    #[default]
    Insert,
    Update,
    Delete,
    Truncate,
}

/// How a message describes its columns. The text is parsed only when it differs from the last.
#[derive(Clone, Copy, Default)]
pub enum DeclaredTypes<'a> {
    #[default]
    None,
    MySql(Json<'a>),
    Connect(Json<'a>),
    /// The Kafka Connect schema of a record's key.
    ConnectKey(Json<'a>),
    /// A plain Kafka record, in which only `partition` and `offset` have types.
    Record,
}

impl<'a> DeclaredTypes<'a> {
    pub fn text(self) -> &'a str {
        match self {
            DeclaredTypes::MySql(json)
            | DeclaredTypes::Connect(json)
            | DeclaredTypes::ConnectKey(json) => json.raw(),
            DeclaredTypes::None | DeclaredTypes::Record => "",
        }
    }
}

impl<'a> Message<'a> {
    pub fn new(
        database: Option<Text<'a>>,
        table: Option<Text<'a>>,
        action: MessageAction,
    ) -> Result<Self> {
        Ok(Self {
            database: database.ok_or_else(|| Error::custom("it names no database"))?,
            table: table.ok_or_else(|| Error::custom("it names no table"))?,
            action,
            ..Self::default()
        })
    }

    fn with_images(
        mut self,
        before: Option<Object<'a>>,
        after: Option<Object<'a>>,
    ) -> Result<ParsedMessage<'a>> {
        let (row, name) = match self.action {
            MessageAction::Truncate => return Ok(ParsedMessage::Change(self)),
            MessageAction::Delete => (before, "before"),
            MessageAction::Insert => (after, "after"),
            MessageAction::Update => {
                self.old.push(before);
                (after, "after")
            }
        };
        self.rows.push(row.ok_or_else(|| Error::missing_field(name))?);
        Ok(ParsedMessage::Change(self))
    }
}

fn unknown<T>(operation: &str) -> Result<T> {
    Err(Error::custom(format_args!("the operation '{operation}' is unknown")))
}

/// A time is only ever metadata, so one that is not a number is not an error.
fn number(time: Option<Json>) -> i64 {
    time.and_then(|time| time.text()?.parse().ok()).unwrap_or(0)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound = "'de: 'a", expecting = "an object")]
struct Canal<'a> {
    r#type: Text<'a>,
    database: Option<Text<'a>>,
    table: Option<Text<'a>>,
    is_ddl: Option<bool>,
    es: Option<Json<'a>>,
    sql: Option<Text<'a>>,
    mysql_type: Option<Json<'a>>,
    pk_names: Option<Json<'a>>,
    data: Option<Vec<Object<'a>>>,
    old: Option<Vec<Option<Object<'a>>>>,
}

pub fn canal(line: &str) -> Result<ParsedMessage<'_>> {
    let canal: Canal = serde_json::from_str(line)?;
    let action = match &*canal.r#type {
        "TRUNCATE" => MessageAction::Truncate,
        _ if canal.is_ddl == Some(true) => return Ok(ParsedMessage::Ignored),
        "INSERT" | "INIT" => MessageAction::Insert,
        "UPDATE" => MessageAction::Update,
        "DELETE" => MessageAction::Delete,
        "QUERY" | "GTID" | "HEARTBEAT" | "MHEARTBEAT" | "TIDB_WATERMARK" => {
            return Ok(ParsedMessage::Ignored);
        }
        "XACOMMIT" | "XAROLLBACK" => return Ok(ParsedMessage::Ignored),
        other => return unknown(other),
    };
    let mut message = Message::new(canal.database, canal.table, action)?;
    match canal.data {
        _ if action == MessageAction::Truncate => {}
        Some(rows) => message.rows = rows,
        None if canal.sql.is_some_and(|sql| !sql.is_empty()) => {
            return Err(Error::custom(
                "it has a statement and no rows, which takes binlog_format=ROW",
            ));
        }
        None => return Err(Error::missing_field("data")),
    }
    if action == MessageAction::Update {
        message.old = canal.old.unwrap_or_default();
        if ![0, message.rows.len()].contains(&message.old.len()) {
            return Err(Error::custom("`data` and `old` differ in length"));
        }
    }
    let types = canal.mysql_type.map_or(DeclaredTypes::None, DeclaredTypes::MySql);
    let (time, omits) = (number(canal.es), Omits::UnchangedOrNull);
    Ok(ParsedMessage::Change(Message { time, types, key: canal.pk_names, omits, ..message }))
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", expecting = "an object")]
struct Maxwell<'a> {
    r#type: Text<'a>,
    database: Option<Text<'a>>,
    table: Option<Text<'a>>,
    ts: Option<Json<'a>>,
    position: Option<Json<'a>>,
    primary_key_columns: Option<Json<'a>>,
    data: Option<Object<'a>>,
    old: Option<Object<'a>>,
}

pub fn maxwell(line: &str) -> Result<ParsedMessage<'_>> {
    let maxwell: Maxwell = serde_json::from_str(line)?;
    let action = match &*maxwell.r#type {
        "insert" | "bootstrap-insert" => MessageAction::Insert,
        "update" => MessageAction::Update,
        "delete" => MessageAction::Delete,
        "bootstrap-start" | "bootstrap-complete" | "heartbeat" | "ddl" => {
            return Ok(ParsedMessage::Ignored);
        }
        ddl if ddl.starts_with("table-") || ddl.starts_with("database-") => {
            return Ok(ParsedMessage::Ignored);
        }
        other => return unknown(other),
    };
    Ok(ParsedMessage::Change(Message {
        place: place::of_maxwell(maxwell.position),
        omits: Omits::UnchangedOrNull,
        time: number(maxwell.ts).saturating_mul(1000),
        key: maxwell.primary_key_columns,
        rows: vec![maxwell.data.ok_or_else(|| Error::missing_field("data"))?],
        old: if action == MessageAction::Update { vec![maxwell.old] } else { Vec::new() },
        ..Message::new(maxwell.database, maxwell.table, action)?
    }))
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", expecting = "an object")]
struct GoldenGate<'a> {
    op_type: Text<'a>,
    table: Text<'a>,
    op_ts: Option<Text<'a>>,
    pos: Option<Json<'a>>,
    primary_keys: Option<Json<'a>>,
    before: Option<Object<'a>>,
    after: Option<Object<'a>>,
}

pub fn golden_gate(line: &str) -> Result<ParsedMessage<'_>> {
    let mut gate: GoldenGate = serde_json::from_str(line)?;
    let action = match &*gate.op_type {
        "I" => MessageAction::Insert,
        "U" => MessageAction::Update,
        "D" => MessageAction::Delete,
        "T" => MessageAction::Truncate,
        other => return unknown(other),
    };
    // A compressed update has only the changed columns in its new image.
    if let (MessageAction::Update, Some(before), Some(after)) =
        (action, &gate.before, &mut gate.after)
    {
        let has = |index: usize, name: &str| {
            after.0.get(index).is_some_and(|(same, _)| **same == *name) || after.get(name).is_some()
        };
        let kept = before.0.iter().enumerate().filter(|(index, (name, _))| !has(*index, name));
        let kept: Vec<_> = kept.map(|(_, cell)| cell.clone()).collect();
        after.0.extend(kept);
    }
    let mut names = gate.table.rsplit('.').map(|name| Text(Cow::Owned(name.to_owned())));
    let (table, database) = (names.next(), names.next());
    let time = gate.op_ts.and_then(|time| text::timestamp(&time));
    let message = Message {
        parent_database: names.next(),
        time: time.map_or(0, |(wall, east)| {
            wall.and_utc().timestamp_millis() - 1000 * i64::from(east.unwrap_or(0))
        }),
        key: gate.primary_keys,
        place: place::of_golden_gate(gate.pos),
        omits: Omits::Unchanged,
        ..Message::new(database, table, action)?
    };
    message.with_images(gate.before, gate.after)
}

/// The payload, or the wrapper that adds a schema to it.
#[derive(Deserialize)]
#[serde(bound = "'de: 'a", expecting = "an object")]
struct Debezium<'a> {
    schema: Option<Json<'a>>,
    payload: Option<Box<Debezium<'a>>>,
    op: Option<Text<'a>>,
    source: Option<DebeziumSource<'a>>,
    #[serde(rename = "pkNames")]
    pk_names: Option<Json<'a>>,
    before: Option<Object<'a>>,
    after: Option<Object<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(bound = "'de: 'a", expecting = "an object")]
struct DebeziumSource<'a> {
    db: Option<Text<'a>>,
    schema: Option<Text<'a>>,
    table: Option<Text<'a>>,
    connector: Option<Text<'a>>,
    name: Option<Text<'a>>,
    ts_ms: Option<Json<'a>>,
    snapshot: Option<Json<'a>>,
    file: Option<Json<'a>>,
    pos: Option<Json<'a>>,
    lsn: Option<Json<'a>>,
    change_lsn: Option<Json<'a>>,
    scn: Option<Json<'a>>,
}

impl DebeziumSource<'_> {
    fn place(&self) -> Option<Offset> {
        // A row of an incremental snapshot is read beside the log, so the position that it names is
        // not that of a change.
        if self.snapshot.is_some_and(|snapshot| snapshot.raw() == r#""incremental""#) {
            return None;
        }
        place::of_number(self.lsn.or(self.scn))
            .or_else(|| place::of_mysql(self.file, self.pos))
            .or_else(|| place::of_sql_server(self.change_lsn))
    }
}

pub fn debezium<'a>(line: &'a str, schema: Option<Json<'a>>) -> Result<ParsedMessage<'a>> {
    let mut outer: Debezium = serde_json::from_str(line)?;
    let (schema, key) = (outer.schema.or(schema), outer.pk_names);
    let payload = outer.payload.take().map_or(outer, |payload| *payload);
    let action = match payload.op.as_deref() {
        Some("c" | "r") => MessageAction::Insert,
        Some("u") => MessageAction::Update,
        Some("d") => MessageAction::Delete,
        Some("t") => MessageAction::Truncate,
        Some("m") => return Ok(ParsedMessage::Ignored),
        Some(other) => return unknown(other),
        None => return without_operation(serde_json::from_str(line)?),
    };
    let source = payload.source.unwrap_or_default();
    let place = source.place();
    let (database, parent_database) = match source.schema {
        Some(schema) => (Some(schema), source.db),
        None => (source.db, None),
    };
    let message = Message {
        parent_database,
        server: source.name,
        place,
        may_send_keys: source.connector.is_none_or(|name| !WHOLE_OLD_ROWS.contains(&&*name)),
        time: number(source.ts_ms),
        types: schema.map_or(DeclaredTypes::None, DeclaredTypes::Connect),
        key: payload.pk_names.or(key),
        ..Message::new(database, source.table, action)?
    };
    message.with_images(payload.before, payload.after)
}

/// A tombstone, a heartbeat, a DDL or the mark of a transaction.
fn without_operation(message: Object) -> Result<ParsedMessage<'static>> {
    let payload = match message.get("payload") {
        Some(payload) if payload.is_null() => return Ok(ParsedMessage::Tombstone),
        Some(payload) => serde_json::from_str(payload.raw())?,
        None => message,
    };
    let has = |name| payload.get(name).is_some();
    let is_ignored = (has("ts_ms") && payload.0.len() == 1)
        || (has("source") && (has("ddl") || has("tableChanges")))
        || (has("status") && has("event_count"));
    if is_ignored { Ok(ParsedMessage::Ignored) } else { Err(Error::missing_field("op")) }
}

/// The table that a message of any format is about, even if the rest of it cannot be read.
pub fn table_of(line: &str) -> Option<SourceName> {
    let mut message: Object = serde_json::from_str(line).ok()?;
    for member in ["payload", "source"] {
        message = message.get(member).and_then(Json::read).unwrap_or(message);
    }
    let text = |name| message.get(name)?.read::<String>().filter(|text| !text.is_empty());
    let table = text("table")?;
    match text("database").or_else(|| text("schema")).or_else(|| text("db")) {
        Some(database) => Some(SourceName::new(database, table)),
        None => {
            let mut names = table.rsplit('.');
            let table = names.next()?;
            Some(SourceName::new(names.next()?, table))
        }
    }
}
