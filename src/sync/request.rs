//! What a sync statement asks for, and how its caller watches and stops it.

use std::collections::BTreeMap;
use std::time::Duration;

use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr;
use datafusion::sql::sqlparser::ast::Expr;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::status::Board;
use crate::format::schema_change::ColumnPosition;

/// `CREATE TABLE … AS TABLE` or `CREATE DATABASE … AS DATABASE`, with its names resolved.
/// It has no `Debug`, because a hint may hold a password.
#[derive(Clone)]
pub struct SyncRequest {
    pub if_not_exists: bool,
    pub target_database: String,
    /// A name, or a pattern.
    pub source_database: String,
    pub scope: SyncScope,
    pub comment: Option<String>,
    /// The `WITH` clause.
    pub options: BTreeMap<String, String>,
    /// The `OPTIONS` hint.
    pub hints: BTreeMap<String, String>,
}

/// Whether a statement syncs one table or a database.
#[derive(Clone, Debug)]
pub enum SyncScope {
    Table(Box<TableSync>),
    /// `including` and `excluding` are regular expressions. `including` is `None` for `ALL TABLES`.
    Database {
        including: Option<String>,
        excluding: Option<String>,
        /// Each set of clauses, with a regular expression for its tables, or `None` for all.
        clauses: Vec<(Option<String>, Clauses)>,
    },
}

/// The names, keys and clauses of `CREATE TABLE … AS TABLE`.
#[derive(Clone, Debug, Default)]
pub struct TableSync {
    pub target_table: String,
    /// A name, or a pattern.
    pub source_table: String,
    /// Empty if none is declared.
    pub primary_key: Vec<String>,
    pub partition_keys: Vec<String>,
    pub clauses: Clauses,
}

/// `EXCLUDING COLUMNS`, `ADD COLUMN` and `WHERE`.
#[derive(Clone, Debug, Default)]
pub struct Clauses {
    pub excluded: Vec<String>,
    /// A regular expression.
    pub excluded_pattern: Option<String>,
    pub computed: Vec<ComputedColumn>,
    pub filter: Option<ComputedColumn>,
}

impl TableSync {
    /// Whether the declared key lacks a partition column, which takes dynamic buckets.
    pub fn crosses_partitions(&self) -> bool {
        let in_key =
            |column: &String| self.primary_key.iter().any(|k| k.eq_ignore_ascii_case(column));
        !self.primary_key.is_empty() && !self.partition_keys.iter().all(in_key)
    }
}

/// `ADD COLUMN name AS expression`, or the condition of `WHERE`.
#[derive(Clone, Debug)]
pub struct ComputedColumn {
    pub name: String,
    pub expression: Expr,
    /// Rewrites the coerced expression so that it fails on overflow, as it would in a query.
    pub checked: fn(logical_expr::Expr, &DFSchema) -> Result<logical_expr::Expr>,
    pub comment: Option<String>,
    pub position: Option<ColumnPosition>,
}

impl ComputedColumn {
    /// The `name` that a `WHERE` condition has.
    pub const FILTER: &str = "WHERE";
}

/// How a sync runs.
#[derive(Clone, Debug)]
pub struct SyncControl {
    /// Follow the source until stopped, rather than catch up and return.
    pub streaming: bool,
    /// The time between commits when streaming.
    pub interval: Duration,
    /// Once cancelled, the sync commits the whole transactions that it has, and returns.
    pub stop: CancellationToken,
    pub progress: watch::Sender<SyncProgress>,
    /// Whether a stream tries again after any error, because nobody is there to run it again.
    pub perseveres: bool,
    /// Cancelled by the sync once its targets are open, or it is waiting to try again.
    pub started: CancellationToken,
    /// Those of the session and of the statement's handle.
    pub boards: [Board; 2],
    /// The name of the targets' catalog.
    pub catalog_name: String,
}

/// How far a running sync has come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SyncProgress {
    /// Rows copied, inserted, updated or deleted, whether or not they are committed yet.
    pub changes: u64,
    /// How many of the changes are committed, and so visible to queries.
    pub committed: u64,
    /// The age of the last change when it was read: zero once the source has no more.
    pub lag: Option<Duration>,
    /// A source table whose first copy, repair or verification is under way.
    pub copying: Option<String>,
}
