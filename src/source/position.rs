//! Places in a source's log.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The name of a database's only stream.
pub const LOG: &str = "log";

/// A place between two transactions of one stream. Later places compare greater.
///
/// | Source | First | Second |
/// |---|---|---|
/// | MySQL | the binlog file's number | bytes into it |
/// | PostgreSQL | 0 | the LSN |
/// | MongoDB | the cluster time's seconds | its increment |
/// | A file | a hash of its first line, then lines read in the low 40 bits | bytes read |
/// | A Kafka partition | 0 | the next offset |
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct Offset(pub u64, pub u64);

/// An offset, and what its source needs to find the same place again: after the log was reset, or
/// on another server.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Mark {
    pub offset: Offset,
    /// Only the source can read it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

impl Mark {
    /// Moves forward, never back.
    pub fn advance(&mut self, to: &Mark) {
        if to.offset > self.offset || to.offset == self.offset && to.token.is_some() {
            self.clone_from(to);
        }
    }
}

/// How far each stream (a log, a file or a partition) was read. One that is missing is unread.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position(pub BTreeMap<String, Offset>);

impl Position {
    pub fn get(&self, stream: &str) -> Offset {
        self.0.get(stream).copied().unwrap_or_default()
    }

    /// Moves a stream forward, never back.
    pub fn advance(&mut self, stream: &str, offset: Offset) {
        match self.0.get_mut(stream) {
            Some(known) => *known = offset.max(*known),
            None => _ = self.0.insert(stream.to_owned(), offset),
        }
    }

    /// Gives each stream its present name, and forgets those that have none.
    pub fn rename(&mut self, names: &BTreeMap<String, String>) {
        for (stream, offset) in std::mem::take(&mut self.0) {
            if let Some(name) = names.get(&stream) {
                self.advance(name, offset);
            }
        }
    }

    /// The position up to which both have read: the smaller offset of each stream that both know.
    pub fn earliest(mut self, other: &Position) -> Position {
        self.0.retain(|stream, offset| {
            *offset = other.get(stream).min(*offset);
            other.0.contains_key(stream)
        });
        self
    }
}
