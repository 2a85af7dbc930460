//! Reads what each log event means for a sync. An unknown event is an error, unless the server
//! flags it as ignorable.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::io::Read;
use std::sync::Arc;

use datafusion::common::{Result, exec_err};
use mysql_async::binlog::events::Event;

use super::charset::Charset;
use super::cursor::{Cursor, CursorResult, Malformed, bit, utf8};
use super::lexer::{SqlMode, tokenize};
use super::server::MysqlServer;
use super::statement::{LoggedStatement, classify};
use crate::source::{Selector, SourceName};

/// Table ids keep growing on a busy server, so the maps are forgotten now and then.
const MAX_MAPS: usize = 4096;
const IGNORABLE: u16 = 0x80;

/// What one log event means for a sync.
pub enum Meaning {
    /// A group of events starts, which are committed or rolled back together.
    Opens(EventGroup),
    Statement(LoggedStatement),
    /// Rows of a selected table.
    Rows(RowsEvent),
    /// The first phase of an XA transaction ends.
    Prepared,
    Nothing,
}

/// The kind of a group of events, which decides what ends it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EventGroup {
    /// One statement, unless that statement begins a transaction.
    Single,
    Transaction,
    /// An XA transaction, which a later group commits or rolls back.
    Xa,
}

/// The content of a table map event. A map that is repeated gives the same `Arc`.
pub struct MappedTable {
    pub name: SourceName,
    /// The event's bytes, from the count of columns on.
    pub columns: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowsKind {
    Insert,
    Update,
    Delete,
    PartialUpdate,
}

/// An event with changed rows of one table, which are not yet decoded.
pub struct RowsEvent {
    pub table: Arc<MappedTable>,
    pub kind: RowsKind,
    event: Event,
}

impl RowsEvent {
    pub fn size(&self) -> usize {
        self.event.data().len() + size_of::<Event>()
    }

    pub fn epoch_millis(&self) -> i64 {
        i64::from(self.event.header().timestamp()) * 1000
    }

    /// False under `foreign_key_checks = 0`, which also turns off the actions of foreign keys.
    pub fn checks_foreign_keys(&self) -> bool {
        !bit(self.event.data(), 6 * 8 + 1)
    }

    /// The row images, or `None` if they leave out columns.
    pub fn images(&self) -> CursorResult<Option<Cow<'_, [u8]>>> {
        let event_type = self.event.header().event_type_raw();
        let mut body = Cursor(self.event.data());
        body.take(8)?;
        if matches!(event_type, 30..=32 | 169..=171) {
            let extra = body.little(2)?.checked_sub(2).ok_or(Malformed)?;
            body.take(extra as usize)?;
        }
        let count = body.packed()?;
        for _ in 0..if self.kind == RowsKind::Update { 2 } else { 1 } {
            let present = body.take(count.div_ceil(8))?;
            if !(0..count).all(|column| bit(present, column)) {
                return Ok(None);
            }
        }
        Ok(Some(if event_type >= 166 { inflate(body)?.into() } else { body.0.into() }))
    }
}

/// Gives each event its [`Meaning`], and remembers the table maps that later rows refer to.
pub struct Interpreter {
    server: Arc<MysqlServer>,
    /// The tables whose rows are wanted. `None` if only statements are.
    selector: Option<Selector>,
    /// Tables outside the selector whose rows are wanted too: the parents of foreign keys.
    pub also_given: BTreeSet<SourceName>,
    /// Each table id's event, its table, and whether its rows are wanted.
    maps: HashMap<u64, (Vec<u8>, Arc<MappedTable>, bool)>,
}

impl Interpreter {
    pub fn new(server: &Arc<MysqlServer>, selector: Option<&Selector>) -> Self {
        Self {
            server: Arc::clone(server),
            selector: selector.cloned(),
            also_given: BTreeSet::new(),
            maps: HashMap::new(),
        }
    }

    pub fn also_give(&mut self, tables: BTreeSet<SourceName>) {
        for (_, table, is_wanted) in self.maps.values_mut() {
            *is_wanted |= tables.contains(&table.name);
        }
        self.also_given = tables;
    }

    pub fn read(&mut self, event: Event) -> Result<Meaning> {
        let (header, body) = (event.header(), Cursor(event.data()));
        Ok(match header.event_type_raw() {
            kind @ (2 | 18 | 165) => Meaning::Statement(self.statement(kind, body)?),
            16 => Meaning::Statement(LoggedStatement::Commit),
            19 => self.map_table(body)?,
            23 | 30 | 166 | 169 => self.rows(RowsKind::Insert, event)?,
            24 | 31 | 167 | 170 => self.rows(RowsKind::Update, event)?,
            25 | 32 | 168 | 171 => self.rows(RowsKind::Delete, event)?,
            39 => self.rows(RowsKind::PartialUpdate, event)?,
            33 | 34 | 42 => self.open(EventGroup::Single),
            162 => self.open(mariadb_group(body)?),
            38 if bit(body.0, 0) => Meaning::Statement(LoggedStatement::Commit),
            38 => Meaning::Prepared,
            // Marks of files, heartbeats, remarks, and the context of a logged statement.
            3..=5 | 9 | 11 | 13..=15 | 17 | 27..=29 | 35..=37 | 40 | 41 => Meaning::Nothing,
            160 | 161 | 163 | 164 => Meaning::Nothing,
            26 => Meaning::Statement(LoggedStatement::Lost(
                "the server reports that its log lost changes",
            )),
            _ if header.flags_raw() & IGNORABLE != 0 => Meaning::Nothing,
            kind => return exec_err!("the binary log holds an event of the unknown type {kind}"),
        })
    }

    fn open(&mut self, group: EventGroup) -> Meaning {
        if self.maps.len() > MAX_MAPS {
            self.maps.clear();
        }
        Meaning::Opens(group)
    }

    fn map_table(&mut self, mut body: Cursor) -> CursorResult<Meaning> {
        let (id, _flags) = (body.little(6)?, body.take(2)?);
        if self.maps.get(&id).is_none_or(|(known, ..)| known != body.0) {
            let event = body.0.to_vec();
            let (database, _, table, _) =
                (body.prefixed(1)?, body.byte()?, body.prefixed(1)?, body.byte()?);
            let name = SourceName::new(utf8(database)?, utf8(table)?);
            let is_selected = self
                .selector
                .as_ref()
                .is_some_and(|selector| selector.matches(&name.database, &name.table));
            let is_wanted = is_selected || self.also_given.contains(&name);
            let table = Arc::new(MappedTable { name, columns: body.0.to_vec() });
            self.maps.insert(id, (event, table, is_wanted));
        }
        Ok(Meaning::Nothing)
    }

    fn rows(&self, kind: RowsKind, event: Event) -> CursorResult<Meaning> {
        /// The id of an event that only marks the end of a statement.
        const NO_TABLE: u64 = 0xff_ffff;
        let id = Cursor(event.data()).little(6)?;
        match self.maps.get(&id) {
            Some((_, table, true)) => {
                Ok(Meaning::Rows(RowsEvent { table: Arc::clone(table), kind, event }))
            }
            // A search for statements may start between a table map and its rows.
            None if id & NO_TABLE != NO_TABLE && self.selector.is_some() => Err(Malformed),
            _ => Ok(Meaning::Nothing),
        }
    }

    fn statement(&self, event_type: u8, mut body: Cursor) -> CursorResult<LoggedStatement> {
        body.take(8)?;
        let (database_length, _error, variables_length) =
            (body.byte()?, body.take(2)?, body.little(2)?);
        // LOAD DATA has its file's id and the place of its name here.
        body.take(if event_type == 18 { 13 } else { 0 })?;
        let variables = Cursor(body.take(variables_length as usize)?);
        let (database, _) = (utf8(body.take(database_length.into())?)?, body.byte()?);
        let text: Cow<[u8]> = if event_type == 165 { inflate(body)?.into() } else { body.0.into() };
        if *text == *b"BEGIN" {
            return Ok(LoggedStatement::Begin);
        }
        let (mode, collation) = session_of(variables)?;
        let charset = self.server.charset_of(collation).and_then(Charset::named);
        let decoded = charset.and_then(|charset| charset.decode(&text));
        let text = decoded.unwrap_or_else(|| String::from_utf8_lossy(&text));
        Ok(match self.server.folds_names {
            true => classify(&tokenize(&text.to_lowercase(), mode), &database.to_lowercase()),
            false => classify(&tokenize(&text, mode), database),
        })
    }
}

/// MariaDB logs no BEGIN: the flags of its GTID event say what follows.
fn mariadb_group(mut body: Cursor) -> CursorResult<EventGroup> {
    body.take(12)?;
    Ok(match body.byte()? {
        flags if flags & 64 != 0 => EventGroup::Xa,
        flags if flags & 1 != 0 => EventGroup::Single,
        _ => EventGroup::Transaction,
    })
}

/// A statement's `sql_mode` and client collation, which are among its first status variables.
fn session_of(mut variables: Cursor) -> CursorResult<(SqlMode, u64)> {
    let mut mode = SqlMode::default();
    loop {
        match variables.byte() {
            Ok(0 | 3) => _ = variables.take(4)?,
            Ok(1) => mode = SqlMode(variables.little(8)?),
            Ok(6) => _ = variables.prefixed(1)?,
            Ok(4) => return Ok((mode, variables.little(2)?)),
            _ => return Ok((mode, 0)),
        }
    }
}

/// MariaDB's `log_bin_compress`: the width of a length, the length, then zlib.
fn inflate(mut body: Cursor) -> CursorResult<Vec<u8>> {
    let width = body.byte()? & 7;
    let length = body.big(width.into())?;
    let mut inflated = Vec::new();
    match flate2::read::ZlibDecoder::new(body.0).take(length + 1).read_to_end(&mut inflated) {
        Ok(read) if read as u64 == length => Ok(inflated),
        _ => Err(Malformed),
    }
}
