//! What the parser makes of a statement. Names are as the user wrote them, not yet resolved.

use std::collections::BTreeMap;
use std::time::Duration;

use datafusion::sql::parser::Statement as DataFusionStatement;
use datafusion::sql::sqlparser::ast::{Expr, Function, Ident, Query};

use crate::format::schema_change::{NewTable, SchemaChange};
use crate::sync::{Clauses, SyncScope};

pub type Name = Vec<Ident>;
pub type WithOptions = BTreeMap<String, String>;
/// `PARTITION (column = value, …)`.
pub type PartitionSpec = Vec<(Ident, Expr)>;

/// One parsed statement. It has no `Debug`, because options may hold a password.
pub enum Statement {
    CreateCatalog {
        name: Ident,
        if_not_exists: bool,
        options: WithOptions,
    },
    DropCatalog {
        name: Ident,
        if_exists: bool,
    },
    UseCatalog(Ident),
    UseDatabase(Name),
    CreateDatabase {
        name: Name,
        if_not_exists: bool,
    },
    DropDatabase {
        name: Name,
        if_exists: bool,
        cascade: bool,
    },
    CreateTable(Box<CreateTable>),
    DropTables {
        names: Vec<Name>,
        if_exists: bool,
    },
    CreateView(Box<CreateView>),
    DropViews {
        names: Vec<Name>,
        if_exists: bool,
    },
    AlterTable {
        name: Name,
        if_exists: bool,
        alteration: Alteration,
    },
    Truncate {
        name: Name,
        partition: PartitionSpec,
    },
    SyncTable(Box<SyncTable>),
    SyncDatabase(Box<SyncDatabase>),
    Show(Show),
    /// A value of `None` resets the key.
    Set {
        key: String,
        value: Option<String>,
    },
    Call(Box<Function>),
    /// Queries, INSERT, UPDATE, DELETE, MERGE, EXPLAIN, and whatever else DataFusion parses.
    Standard(Box<DataFusionStatement>),
}

pub struct CreateTable {
    pub name: Name,
    pub if_exists: IfExists,
    /// Key and partition columns may be spelt in any case.
    pub definition: NewTable,
    pub origin: ColumnsFrom,
}

pub struct CreateView {
    pub name: Name,
    pub if_exists: IfExists,
    /// The names of the view's columns, or none if they keep the query's names.
    pub columns: Vec<String>,
    pub comment: Option<String>,
    /// The text of the query, as it was typed.
    pub query: String,
}

/// What CREATE does if the name is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfExists {
    Fail,
    Keep,
    Replace,
}

/// Where a new table's columns come from, if it declares none.
pub enum ColumnsFrom {
    Declared,
    Query(Box<Query>),
    Like { table: Name, with_options: bool },
}

/// What an ALTER TABLE does.
pub enum Alteration {
    Rename(Name),
    DropPartitions { partitions: Vec<PartitionSpec>, if_exists: bool },
    Schema(Vec<AlterStep>),
    Tag { name: String, change: TagChange },
}

pub enum TagChange {
    /// `if_exists` is `None` for a plain REPLACE, which needs the tag to be there.
    Put {
        if_exists: Option<IfExists>,
        snapshot_id: Option<i64>,
        lifetime: Option<Duration>,
    },
    Rename(String),
    Delete {
        if_exists: bool,
    },
}

/// A change to a schema, and what must hold for it to be made.
pub struct AlterStep {
    pub change: SchemaChange,
    pub condition: Condition,
}

/// What must be true of the column at a path for a step of ALTER TABLE to be made.
pub enum Condition {
    Always,
    Exists(Vec<String>),
    Missing(Vec<String>),
    /// MODIFY without NOT NULL makes a column nullable, but a key never is.
    NotKey(Vec<String>),
}

/// `CREATE TABLE … AS TABLE`.
pub struct SyncTable {
    pub target: Name,
    pub if_not_exists: bool,
    /// The target's keys, comment and options. It has no fields, since those come from the source.
    pub definition: NewTable,
    pub source: Name,
    pub clauses: Clauses,
}

/// `CREATE DATABASE … AS DATABASE`.
pub struct SyncDatabase {
    pub target: Name,
    pub if_not_exists: bool,
    pub comment: Option<String>,
    pub options: WithOptions,
    pub source: Name,
    pub scope: SyncScope,
}

pub enum Show {
    Catalogs(Option<Like>),
    Databases { catalog: Option<Ident>, like: Option<Like> },
    Tables { database: Name, like: Option<Like> },
    Views { database: Name, like: Option<Like> },
    Procedures(Option<Like>),
    CurrentCatalog,
    CurrentDatabase,
    Columns(Name),
    CreateTable(Name),
    Options(Name),
    Tags(Name),
    Partitions { table: Name, partition: PartitionSpec },
    Settings,
}

/// The `[NOT] LIKE 'pattern'` of a SHOW.
pub struct Like {
    pub pattern: String,
    pub negated: bool,
}
