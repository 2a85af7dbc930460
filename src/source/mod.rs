//! Where changes come from: databases, and messages in files or Kafka.
//!
//! A source pushes rows into a [`Sink`], and marks the end of each transaction with its place in
//! the log. It knows nothing of the tables that the rows end up in.

pub mod catalog;
pub mod change;
pub mod column;
#[cfg(any(feature = "mysql", feature = "postgres"))]
mod endpoint;
mod files;
pub mod geometry;
pub mod json;
#[cfg(feature = "kafka")]
mod kafka;
mod message;
#[cfg(feature = "mysql")]
mod mysql;
pub mod mysql_types;
pub mod options;
pub mod position;
#[cfg(feature = "postgres")]
mod postgres;
pub mod schema;
pub mod sink;
mod survey;
pub mod text;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{DataFusionError, Result};

pub use crate::format::options::TypeMapping;
pub use catalog::SourceCatalog;
pub use change::Op;
pub use column::ColumnBuilder;
pub use options::{Options, Secret};
pub use position::{Offset, Position};
pub use schema::{Selector, SourceColumn, SourceName, SourceSchema};
pub use sink::Sink;

/// The checked options of a source catalog. Making one connects to nothing.
#[async_trait]
pub trait Connector: Send + Sync {
    /// `default-database`, if set.
    fn default_database(&self) -> Option<&str> {
        None
    }

    /// What a source name has in the middle: databases, or PostgreSQL's schemas.
    async fn list_databases(&self) -> Result<Vec<String>> {
        survey::databases(self).await
    }

    async fn list_tables(&self, database: &str) -> Result<Vec<String>> {
        survey::tables(self, database).await
    }

    /// The table's columns under the default type mapping.
    async fn describe(&self, name: &SourceName) -> Result<Option<Arc<SourceSchema>>> {
        survey::describe(self, name).await
    }

    /// Connects, and checks the server's settings and our grants. Creates nothing.
    async fn open(&self, subscription: Subscription) -> Result<Box<dyn Source>>;

    /// Whether a target with no changes should still record that the log went from `committed`
    /// to `reached`, lest it pin the log or fall off it.
    fn has_moved_on(&self, committed: Offset, reached: Offset) -> bool {
        reached > committed
    }

    /// Names the transaction that ends at `end`, for an error.
    fn locate(&self, stream: &str, end: Offset) -> String;
}

/// What one statement wants from a source.
#[derive(Clone, Debug)]
pub struct Subscription {
    pub selector: Selector,
    pub mapping: TypeMapping,
    /// The same on every run of the statement, and differs between targets and warehouses.
    pub target: String,
    /// Follow for ever, rather than up to the end that the log has when `follow` starts.
    pub streaming: bool,
    /// Skip and count a message that cannot be parsed.
    pub skip_corrupt: bool,
}

/// One connection's worth of a sync. The calls come in the order in which they are declared.
///
/// The future of `copy` or `follow` may be dropped at any await; only `finish` is called then.
/// After a [`transient`] error the source is dropped and another is opened.
#[async_trait]
pub trait Source: Send {
    /// What positions are relative to, such as the server and the time zone. It is stored in the
    /// target, so it holds no secret. A target with another identity is refused.
    fn identity(&self) -> BTreeMap<String, String>;

    /// The base tables that the selector matches now. Messages have none until they are read.
    async fn tables(&mut self) -> Result<Vec<Arc<SourceSchema>>> {
        Ok(Vec::new())
    }

    /// Readies the log for the tables that will be synced, once their targets are known to be
    /// valid. `resume` is the smallest committed position, if any target has one.
    async fn prepare(&mut self, _tables: &[SourceName], _resume: Option<Offset>) -> Result<()> {
        Ok(())
    }

    /// Pushes one consistent read of the table as a single transaction, which ends at the read's
    /// place in the log. Calls [`Sink::rows`] even if the table is empty.
    async fn copy(&mut self, table: &SourceName, _sink: &mut Sink) -> Result<()> {
        datafusion::common::internal_err!("{table} has no first copy")
    }

    /// Pushes the log's transactions.
    async fn follow(&mut self, resume: Resume, sink: &mut Sink) -> Result<Ended>;

    /// The run is over, and every target has committed up to `committed`.
    async fn finish(&mut self, _committed: Offset) -> Result<()> {
        Ok(())
    }
}

/// Where `follow` starts.
#[derive(Clone, Debug, Default)]
pub struct Resume {
    /// The smallest position of any target. `None` if there is no target yet: a database is then
    /// followed from the end of its log, and messages from their start.
    pub from: Option<Position>,
    /// The position of every target, to check that the messages after each still exist.
    pub committed: Vec<Position>,
    /// The database tables to decode.
    pub tables: BTreeMap<SourceName, TableResume>,
    /// Tables that the selector matches but that are not synced, such as those without a key.
    pub ignored: BTreeSet<SourceName>,
}

/// What a target already has of one database table.
#[derive(Clone, Debug)]
pub struct TableResume {
    /// The source leaves out this table's changes in transactions that end at or before here.
    pub offset: Offset,
    /// [`SourceSchema::state`] as it was at `offset`.
    pub state: serde_json::Value,
}

/// Why `follow` returned. Rows of a transaction that is still open are dropped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ended {
    /// A batch run reached the end of the log.
    CaughtUp,
    /// The log shows a table that the selector matches and [`Resume`] does not list. The calls
    /// start again at `tables`, and this table is ignored if it is not among them.
    NewTable(SourceName),
}

#[derive(Debug)]
struct Transient(String);

impl fmt::Display for Transient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Transient {}

/// An error that a new connection may cure: a lost peer, or a copy that a DDL overtook.
pub fn transient(message: impl Into<String>) -> DataFusionError {
    DataFusionError::External(Box::new(Transient(message.into())))
}

pub fn is_transient(error: &DataFusionError) -> bool {
    matches!(error.find_root(), DataFusionError::External(cause) if cause.is::<Transient>())
}
