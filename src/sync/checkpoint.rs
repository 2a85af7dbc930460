//! How much of its source a target has. Each commit stores this in the snapshot of its rows.

use std::io::Read;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use datafusion::common::{Result, exec_datafusion_err, plan_err};
use serde::{Deserialize, Serialize};

use super::messages::MessageHistory;
use super::plan::TargetPlan;
use crate::source::change::Chunk;
use crate::source::database::{KeyBound, SERVER};
use crate::source::{Mark, Offset, Position, SourceIdentity, SourceName, SourceSchema};
use crate::table::TableName;

pub const PROPERTY: &str = "sync.position";
pub const RESET_ADVICE: &str =
    "To start afresh, add /*+ OPTIONS('sync.reset' = 'true') */ after the source";
/// Version 1 has no states, and reads as a version 2 in which every table is current.
const VERSION: u32 = 2;
/// A longer checkpoint, such as one of many shards, is stored as [`Packed`].
const LONGEST_PLAIN: usize = 16 << 10;
const LONGEST_UNPACKED: usize = 256 << 20;

/// A checkpoint's JSON, compressed and in base64.
#[derive(Serialize, Deserialize)]
struct Packed {
    zstd: String,
}

impl Packed {
    fn of(json: &str) -> std::io::Result<Self> {
        Ok(Self { zstd: BASE64_STANDARD.encode(zstd::bulk::compress(json.as_bytes(), 3)?) })
    }

    fn unpack(&self) -> std::io::Result<String> {
        let bytes = BASE64_STANDARD.decode(&self.zstd).map_err(std::io::Error::other)?;
        std::io::read_to_string(zstd::Decoder::new(&bytes[..])?.take(LONGEST_UNPACKED as u64))
    }
}

/// A target's position in its source, and all else that the next run needs to go on from there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    version: u32,
    /// The same as the option `sync.source`.
    source: String,
    pub identity: SourceIdentity,
    /// The statement's table patterns, under which the messages up to `position` were read.
    pub selector: String,
    /// How far each stream of messages was read. A database's marks are in `tables` instead.
    pub position: Position,
    #[serde(rename = "heard", default, skip_serializing_if = "MessageHistory::is_empty")]
    pub history: MessageHistory,
    /// The database tables that the target mirrors.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tables: Vec<Followed>,
    /// A hash of the filter and the computed columns under which the rows were written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clauses: Option<String>,
    /// How far the source tables were read. Only a repair's stage has this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub read: Option<ReadProgress>,
}

/// One source table of a target: its place in the log, its definition there, and its state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Followed {
    #[serde(flatten)]
    pub name: SourceName,
    #[serde(flatten)]
    pub mark: Mark,
    #[serde(rename = "state")]
    pub definition: serde_json::Value,
    #[serde(rename = "status", default)]
    pub state: TableState,
    /// The target's columns that the source table has dropped. If the source adds one again, the
    /// target's values in that column are stale.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dropped_columns: Vec<String>,
    /// The source's columns as they last passed the check for a renamed excluded column. See
    /// [`SourceSchema::unscreened`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unscreened: Vec<String>,
    /// Whether the table was dropped before the target had all its changes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacks_changes: bool,
}

/// How a target stands to one of its source tables.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "is", rename_all = "lowercase")]
pub enum TableState {
    /// The target holds what the table held at its mark.
    #[default]
    Current,
    /// The target has none of the table's rows yet.
    Copying,
    /// The target follows the log, but the table changed in a way that the log does not show.
    Repairing { cause: String },
    /// `sync.reset` was asked for, and is not finished.
    Resetting,
    /// A verification found differences, and left them.
    Differing,
    /// The target does not follow the log. With `resumes`, it tries again from its mark, and
    /// otherwise it reads the table again.
    Stopped { reason: String, resumes: bool },
    /// The source has no table of this name.
    Dropped,
    /// `sync.end` was asked for.
    Ended,
}

/// How far a stage has read its tables.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReadProgress {
    /// How many tables were read to their end. The tables are read one after another.
    pub whole_tables: usize,
    /// The last key that was read of the next table.
    pub after: Option<KeyBound>,
    pub ranges: u32,
    pub rows: u64,
    pub coerced: u64,
    /// What the rows so far have shown of each table, if its columns are inferred.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub learnt: Vec<serde_json::Value>,
}

impl TableState {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Current => "current",
            Self::Copying => "copying",
            Self::Repairing { .. } => "repairing",
            Self::Resetting => "resetting",
            Self::Differing => "differing",
            Self::Stopped { .. } => "stopped",
            Self::Dropped => "dropped",
            Self::Ended => "ended",
        }
    }

    /// Whether the target needs the log from the table's mark on.
    pub fn is_followed(&self) -> bool {
        !matches!(self, Self::Stopped { .. } | Self::Dropped | Self::Ended)
    }
}

impl Followed {
    pub fn new(schema: &SourceSchema, mark: Mark, state: TableState) -> Self {
        let (name, definition) = (schema.name.clone(), schema.definition.clone());
        let (dropped_columns, unscreened, lacks_changes) = Default::default();
        Self { name, mark, definition, state, dropped_columns, unscreened, lacks_changes }
    }

    /// Marks the table as dropped. A copy or repair that was still due can no longer happen.
    pub fn note_drop(&mut self) {
        if self.state != TableState::Dropped {
            self.lacks_changes = self.state != TableState::Current;
            self.state = TableState::Dropped;
        }
    }

    /// Marks the table for a repair, unless it is to be read anyway or is not followed.
    pub fn doubt(&mut self, cause: &str) {
        if matches!(self.state, TableState::Current | TableState::Differing) {
            self.state = TableState::Repairing { cause: cause.to_owned() };
        }
    }
}

impl Checkpoint {
    /// The checkpoint of a target that has nothing of its source yet.
    pub fn new(plan: &TargetPlan, identity: &SourceIdentity) -> Self {
        let (source, selector) = (plan.source_of(&plan.name), plan.selector.to_string());
        Self { version: VERSION, source, identity: identity.clone(), selector, ..Self::default() }
    }

    pub fn parse(stored: &str, table: &TableName) -> Result<Self> {
        let unreadable = |reason: String| {
            exec_datafusion_err!("cannot read the position of {table}: {reason}. {RESET_ADVICE}")
        };
        let json = serde_json::from_str(stored).map_or(Ok(stored.into()), |it| Packed::unpack(&it));
        let json = json.map_err(|error| unreadable(error.to_string()))?;
        let mut stored: Self =
            serde_json::from_str(&json).map_err(|error| unreadable(error.to_string()))?;
        if !(1..=VERSION).contains(&stored.version) {
            let version = stored.version;
            return Err(unreadable(format!(
                "its version is {version}, and this release reads up to {VERSION}"
            )));
        }
        stored.version = VERSION;
        if !stored.tables.is_empty() {
            stored.position = Position::default();
        }
        Ok(stored)
    }

    /// Refuses a stored checkpoint of another source. A change of server is allowed here, because
    /// the database source itself decides whether it was a failover.
    pub fn check_same_source(&self, stored: &Self, table: &TableName) -> Result<()> {
        if stored.source != self.source {
            return plan_err!(
                "{table} is synced from {}, not from {}. {RESET_ADVICE}",
                stored.source,
                self.source
            );
        }
        let mut keys =
            stored.identity.keys().chain(self.identity.keys()).filter(|key| *key != SERVER);
        match keys.find(|key| stored.identity.get(*key) != self.identity.get(*key)) {
            Some(key) => plan_err!(
                "{table} was synced from a source with another {key}, so its position means nothing here. {RESET_ADVICE}"
            ),
            None => Ok(()),
        }
    }

    pub fn to_json(&self) -> Result<String> {
        let encode = || -> std::io::Result<String> {
            match serde_json::to_string(self)? {
                json if json.len() > LONGEST_PLAIN => {
                    Ok(serde_json::to_string(&Packed::of(&json)?)?)
                }
                json => Ok(json),
            }
        };
        encode().map_err(|error| exec_datafusion_err!("cannot store a position: {error}"))
    }

    pub fn table(&self, name: &SourceName) -> Option<&Followed> {
        self.tables.iter().find(|table| table.name == *name)
    }

    pub fn table_mut(&mut self, name: &SourceName) -> Option<&mut Followed> {
        self.tables.iter_mut().find(|table| table.name == *name)
    }

    pub fn followed(&self) -> impl Iterator<Item = &Followed> {
        self.tables.iter().filter(|table| table.state.is_followed())
    }

    pub fn follows(&self, name: &SourceName) -> bool {
        self.table(name).is_some_and(|table| table.state.is_followed())
    }

    /// The offset from which the followed tables need the log.
    pub fn earliest_offset(&self) -> Option<Offset> {
        self.followed().map(|table| table.mark.offset).min()
    }

    pub fn note_definition(&mut self, schema: &SourceSchema) {
        if let Some(table) =
            self.table_mut(&schema.name).filter(|table| table.definition != schema.definition)
        {
            table.definition = schema.definition.clone();
        }
    }

    pub fn advance(&mut self, stream: &str, end: &Mark) {
        if self.tables.is_empty() {
            self.position.advance(stream, end.offset);
        }
        self.tables.iter_mut().for_each(|table| table.mark.advance(end));
    }

    /// Moves past these transactions of a chunk.
    pub fn pass(&mut self, chunk: &Chunk, run: &Range<usize>) {
        if chunk.arrivals.is_empty() {
            return self.advance(&chunk.stream, &chunk.mark(run.end - 1));
        }
        for last in chunk.lasts(run) {
            let stream = chunk.stream_of(last);
            self.position.advance(stream, chunk.ends[last]);
            if let Some(stamp) = chunk.arrivals.get(last).and_then(|arrival| arrival.stamp) {
                self.history.stamps.insert(stream.to_owned(), stamp);
            }
        }
    }

    /// Whether this checkpoint differs from `earlier` by more than how far the source was read.
    pub fn has_news_since(&self, earlier: &Self) -> bool {
        let is_same = |(now, then): (&Followed, &Followed)| {
            (&now.definition, &now.state, &now.dropped_columns, &now.unscreened)
                == (&then.definition, &then.state, &then.dropped_columns, &then.unscreened)
                && (then.mark.token.is_some() || now.mark.token.is_none())
        };
        (&self.selector, &self.identity, &self.clauses)
            != (&earlier.selector, &earlier.identity, &earlier.clauses)
            || self.history.targets < earlier.history.targets
            || self.history.expired != earlier.history.expired
            || self.tables.len() != earlier.tables.len()
            || !self.tables.iter().zip(&earlier.tables).all(is_same)
    }
}
