//! Where changes come from: databases, and messages in files or Kafka.
//!
//! A source pushes rows into a [`Sink`], and marks the end of each transaction with its place in
//! the log. It knows nothing of the tables that the rows end up in. Say a sync follows a database
//! in which one row is inserted.
//!
//! 1. [`catalog`] has made a [`Connector`] of the catalog's [`options`], and the sync opens it.
//! 2. The source describes the table as a [`schema`], and pushes each value into a
//!    [`column`](mod@column).
//! 3. It commits the transaction to the [`sink`], with its [`position`] in the log.
//! 4. The sink sends the sync a chunk of whole transactions, in the types of [`change`].
//!
//! # Adding a source
//!
//! Any source needs these, and nothing in `sync` or `sql` has to change:
//!
//! 1. A folder here, declared below. If it needs a client library, give it a feature in
//!    `Cargo.toml`, and add the feature to the `cfg_attr` of `mod source` in `lib.rs`.
//! 2. In that folder, a function `connector` that takes its options from [`SourceOptions`] and
//!    gives a [`Connector`]. Only `open` and `locate` lack defaults.
//! 3. In `catalog.rs`, its name in [`SourceCatalog::TYPES`] and an arm in `connector`.
//! 4. A way to write its positions as an [`Offset`], and [`transient`] for each error that a new
//!    connection may cure.
//!
//! A **database** has one log, and its tables can be read at any time. `mongodb` is the shortest
//! example. Its connector overrides `list_databases`, `list_tables` and `describe`, and opens a
//! [`Source::Database`]. To use the login and TLS options of `endpoint.rs`, add the feature to that
//! module's `cfg` below. Then implement the three traits of [`database`]:
//!
//! - [`DatabaseSource`] lists the tables and follows the log, by custom in `session.rs` and
//!   `follow.rs`. `follow` starts each table with [`Sink::resume`], passes the barriers that
//!   [`Sink::wanted_barrier`] gives, and reports what the log does not show as a [`change::Event`].
//! - [`database::TableReader`] opens a table, and [`database::TableRead`] reads it in ranges of its
//!   key or in one snapshot, both in `read.rs`.
//!
//! A **message source** has only streams of messages. [`files`] is the shortest example. Its
//! connector opens a [`Source::Messages`], and its name goes into
//! [`SourceCatalog::carries_messages`] too. Implement [`MessageSource`], whose `follow` gives each
//! message to a [`message::MessageReader`] and then commits its offset: by [`Sink::set_stream`] and
//! [`Sink::commit`] if it reads one stream at a time, or by [`Sink::commit_arrival`] if it mixes
//! them. A new format of messages needs no new source: see [`message`].

pub mod arrivals;
pub mod catalog;
pub mod change;
pub mod column;
pub mod database;
#[cfg(any(feature = "mongodb", feature = "mysql", feature = "postgres"))]
mod endpoint;
mod files;
pub mod foreign_keys;
pub mod geometry;
pub mod json;
#[cfg(feature = "kafka")]
mod kafka;
mod message;
#[cfg(feature = "mongodb")]
mod mongodb;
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
use std::time::Duration;

use async_trait::async_trait;
use datafusion::common::{DataFusionError, Result};
use itertools::Itertools;
use parking_lot::Mutex;

use self::arrivals::Stamp;
pub use crate::format::options::TypeMapping;
pub use catalog::SourceCatalog;
pub use change::Op;
pub use column::ColumnBuilder;
pub use database::DatabaseSource;
pub use options::{Secret, SourceOptions};
pub use position::{Mark, Offset, Position};
pub use schema::{Selector, SourceColumn, SourceName, SourceSchema};
pub use sink::Sink;

/// The checked options of a source catalog. Making one connects to nothing.
#[async_trait]
pub trait Connector: Send + Sync {
    /// `default-database`, if set.
    fn default_database(&self) -> Option<&str> {
        None
    }

    /// The names that can come between a catalog and a table: databases, or PostgreSQL's schemas.
    /// By default this method and the next two read all messages, so a database must override them.
    async fn list_databases(&self) -> Result<Vec<String>> {
        let schemas = survey::last_schemas(self, None, None).await?;
        Ok(schemas.into_keys().map(|name| name.database).dedup().collect())
    }

    async fn list_tables(&self, database: &str) -> Result<Vec<String>> {
        let schemas = survey::last_schemas(self, Some(database), None).await?;
        Ok(schemas.into_keys().map(|name| name.table).collect())
    }

    /// The table's columns under the default type mapping.
    async fn describe(&self, name: &SourceName) -> Result<Option<Arc<SourceSchema>>> {
        Ok(survey::last_schemas(self, Some(&name.database), Some(&name.table)).await?.remove(name))
    }

    /// Connects, and checks the server's settings and our grants. Creates nothing.
    async fn open(&self, subscription: Subscription) -> Result<Source>;

    /// Whether a target with no changes should still record that the log went from `committed` to
    /// `reached`. Otherwise the server keeps the old log for it, or purges the log that it would
    /// resume in.
    fn has_moved_on(&self, committed: Offset, reached: Offset) -> bool {
        reached > committed
    }

    /// Whether such a target holds back so much of the log that it must record its position at
    /// once.
    fn has_moved_far(&self, _committed: Offset, _reached: Offset) -> bool {
        false
    }

    /// The bytes of log that the server retains only because this sync has not read them, if it
    /// does so.
    async fn retained_log(&self, _subscription: &Subscription) -> Result<Option<u64>> {
        Ok(None)
    }

    /// An offset as the source's own tools show it.
    fn position(&self, offset: Offset) -> String {
        offset.1.to_string()
    }

    /// Names the transaction that ends at `end`, for an error.
    fn locate(&self, stream: &str, end: Offset) -> String;
}

/// What one statement wants from a source.
#[derive(Clone, Debug)]
pub struct Subscription {
    pub selector: Selector,
    pub mapping: TypeMapping,
    /// Identifies the target. It is the same on every run of the statement, and differs between
    /// targets and warehouses.
    pub target: String,
    /// Whether all the selected tables merge into one, as under AS TABLE.
    pub has_one_target: bool,
    pub streaming: bool,
    /// The time between a stream's commits.
    pub interval: Duration,
    /// Skip and count a message that cannot be parsed.
    pub skip_corrupt: bool,
}

/// What positions are relative to, such as the server and the time zone. It is stored in the
/// target, so it holds no secret.
pub type SourceIdentity = BTreeMap<String, String>;

/// One connection's worth of a sync. After a [`transient`] error it is dropped, and another is
/// opened.
pub enum Source {
    Database(Box<dyn DatabaseSource>),
    Messages(Box<dyn MessageSource>),
}

/// A source whose tables are known only from their rows, and cannot be read again.
#[async_trait]
pub trait MessageSource: Send {
    fn identity(&self) -> SourceIdentity;

    /// Fails if messages after this position have gone.
    fn check(&self, _position: &Position) -> Result<()> {
        Ok(())
    }

    /// Pushes the messages: for ever in a stream, and else up to the end that they have now.
    /// The future may be dropped at any await.
    async fn follow(&mut self, resume: Resume, sink: &mut Sink) -> Result<()>;
}

/// Where [`MessageSource::follow`] starts.
#[derive(Clone, Debug, Default)]
pub struct Resume {
    /// The smallest position of any target. `None` if there is no target yet.
    pub from: Option<Position>,
    /// The position of every target.
    pub committed: Vec<Position>,
    /// The last messages that targets had of each stream, to check that it is still the same one.
    pub stamps: BTreeMap<String, BTreeSet<Stamp>>,
    /// The tables that each topic is known to carry.
    pub tables: BTreeMap<String, BTreeSet<SourceName>>,
    /// The strictest order that any target needs. Creating a target may raise it during the run.
    pub order: Arc<Mutex<MessageOrder>>,
}

/// What the targets need of the order of messages. The most demanding comes last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum MessageOrder {
    /// The targets only append.
    #[default]
    Irrelevant,
    /// The targets upsert, so reading the later messages again mends a wrong order.
    Mendable,
    /// Some target would be wrong if it took a message twice, so a wrong order cannot be mended.
    Strict,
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

#[cfg(all(test, feature = "mysql"))]
#[allow(unused_imports, reason = "only the fuzzer, which compiles this module too, calls it")]
pub use mysql::fuzz;
