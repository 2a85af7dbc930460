//! What a target has of its source. Each sync commit stores it, with its rows, in the snapshot.

use std::collections::BTreeMap;

use datafusion::common::{Result, exec_datafusion_err, plan_err};
use serde::{Deserialize, Serialize};

use crate::source::position::LOG;
use crate::source::{Offset, Position, SourceName};
use crate::table::TableName;

pub const PROPERTY: &str = "sync.position";
pub const RESET_ADVICE: &str =
    "To start afresh, add /*+ OPTIONS('sync.reset' = 'true') */ after the source";
const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    version: u32,
    /// The same as the option `sync.source`.
    source: String,
    identity: BTreeMap<String, String>,
    /// The tables that were looked for in the messages up to `position`.
    pub selector: String,
    /// Of a database, the smallest offset in `tables`.
    pub position: Position,
    /// The database tables that have had their first copy.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tables: Vec<Followed>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Followed {
    #[serde(flatten)]
    pub name: SourceName,
    pub offset: Offset,
    pub state: serde_json::Value,
}

impl Checkpoint {
    pub fn new(source: String, identity: BTreeMap<String, String>, selector: String) -> Self {
        Self {
            version: VERSION,
            source,
            identity,
            selector,
            position: Position::default(),
            tables: Vec::new(),
        }
    }

    /// Reads a stored checkpoint, which must be of the same source as this one.
    pub fn resume(&self, stored: &str, table: &TableName) -> Result<Self> {
        let unreadable = |reason: String| {
            exec_datafusion_err!("cannot read the position of {table}: {reason}. {RESET_ADVICE}")
        };
        let stored: Self =
            serde_json::from_str(stored).map_err(|error| unreadable(error.to_string()))?;
        if stored.version != VERSION {
            return Err(unreadable(format!(
                "its version is {}, and this release reads {VERSION}",
                stored.version
            )));
        }
        if stored.source != self.source {
            return plan_err!(
                "{table} is synced from {}, not from {}. {RESET_ADVICE}",
                stored.source,
                self.source
            );
        }
        match stored
            .identity
            .keys()
            .chain(self.identity.keys())
            .find(|key| stored.identity.get(*key) != self.identity.get(*key))
        {
            Some(key) => plan_err!(
                "{table} was synced from a source with another {key}, so its position means nothing here. {RESET_ADVICE}"
            ),
            None => Ok(stored),
        }
    }

    pub fn to_json(&self) -> Result<String> {
        serde_json::to_string(self)
            .map_err(|error| exec_datafusion_err!("cannot store a position: {error}"))
    }

    pub fn table(&mut self, name: &SourceName) -> Option<&mut Followed> {
        self.tables.iter_mut().find(|table| table.name == *name)
    }

    pub fn advance(&mut self, stream: &str, end: Offset) {
        self.tables.iter_mut().for_each(|table| table.offset = end.max(table.offset));
        self.position.advance(stream, end);
    }

    pub fn end_copy(&mut self, name: &SourceName, end: Offset) {
        if let Some(table) = self.table(name) {
            table.offset = end;
        }
        let smallest = self.tables.iter().map(|table| table.offset).min();
        self.position =
            Position(smallest.map(|offset| (LOG.to_owned(), offset)).into_iter().collect());
    }
}
