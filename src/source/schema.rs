//! Source tables: their names, their columns, and which of them a statement selects.

use std::fmt;

use datafusion::arrow::array::timezone::Tz;
use datafusion::common::{Result, plan_datafusion_err};
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::message::Spelling;
use crate::format::types::DataType;

/// The name of a source table. For PostgreSQL, `database` is the schema.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SourceName {
    pub database: String,
    pub table: String,
}

impl SourceName {
    pub fn new(database: impl Into<String>, table: impl Into<String>) -> Self {
        Self { database: database.into(), table: table.into() }
    }
}

impl fmt::Display for SourceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}

/// A source table at one place in the log. A source should reuse one `Arc` until the table changes,
/// because each new `Arc` starts a new batch of rows and has the target checked again.
#[derive(Clone, Debug, Default)]
pub struct SourceSchema {
    pub name: SourceName,
    pub columns: Vec<SourceColumn>,
    /// Empty if the table has no key.
    pub primary_key: Vec<String>,
    /// If the table has no primary key, its unique keys over NOT NULL columns, the best first.
    pub unique_keys: Vec<Vec<String>>,
    /// Whether the schema is from a database, so that an empty key means that there is none. A
    /// message may merely fail to name the key.
    pub is_described: bool,
    pub comment: Option<String>,
    /// The columns that an old row is sure to have. `None` means all of them.
    pub old_columns: Option<Vec<String>>,
    /// Whether the columns are only those that the table's rows have shown so far, as in MongoDB.
    pub is_inferred: bool,
    pub omits: Omits,
    pub sender: Sender,
    /// Whether the table's messages state that it has no key, rather than fail to name one.
    pub is_keyless: bool,
    /// How the values of the columns without a type are encoded as text.
    pub spelling: Spelling,
    /// The zone in which text with a UTC offset becomes wall time. UTC by default.
    pub zone: Option<Tz>,
    /// What the source needs to decode this table on a later run. Committed with the position.
    pub definition: serde_json::Value,
    /// The names of all the source's columns, set when a sync filters the table's columns or rows.
    pub unscreened: Vec<String>,
}

/// What it means if an update or a delete leaves out a column.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Omits {
    /// The column is NULL.
    #[default]
    Nothing,
    /// The column keeps its value.
    Unchanged,
    /// The column is unchanged if the row has only what changed. If the message also has an old
    /// row, the column is NULL or was dropped, unless it is a large one, which MySQL may leave out
    /// of any row.
    UnchangedOrNull,
}

/// The server and database that a table is in, which tell apart tables with the same
/// [`SourceName`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sender {
    /// The database that holds the schema, where [`SourceName::database`] is a schema.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub database: Option<String>,
    /// The name that Debezium's connector has for its server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
}

impl SourceSchema {
    pub fn new(name: SourceName, columns: Vec<SourceColumn>, primary_key: Vec<String>) -> Self {
        Self { name, columns, primary_key, ..Self::default() }
    }

    /// The columns that tell its rows apart, if any do.
    pub fn key(&self) -> &[String] {
        match self.unique_keys.first() {
            Some(unique) if self.primary_key.is_empty() => unique,
            _ => &self.primary_key,
        }
    }

    pub fn position_of(&self, column: &str) -> Option<usize> {
        self.columns.iter().position(|known| known.name == column)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct SourceColumn {
    pub name: String,
    /// After the source's own `type-mapping` options and `to-string`. The sync applies
    /// `to-nullable` and normalization.
    pub data_type: DataType,
    /// False where a message gives only text, which an existing column of any type parses.
    pub typed: bool,
    pub comment: Option<String>,
    /// Whether the column has a default. Adding such a column gives old rows a value that no
    /// message shows.
    pub has_default: bool,
    /// Whether the column may be MySQL's TINYINT(1), which is BOOLEAN until it holds a number other
    /// than 0 or 1.
    pub is_flag: bool,
    /// Whether its text is always JSON, so that a VARIANT could hold it.
    pub is_json: bool,
    pub variety: Variety,
}

/// Whether a column's values may be of any type, so that it may widen to any that holds them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Variety {
    Fixed,
    Varying,
    /// As `Varying`, and the column has integers that a DOUBLE would round.
    VaryingLong,
    /// The column holds a whole row as one value.
    WholeRow,
}

impl SourceColumn {
    pub fn new(name: impl Into<String>, data_type: DataType) -> Self {
        Self {
            name: name.into(),
            data_type,
            typed: true,
            comment: None,
            has_default: false,
            is_flag: false,
            is_json: false,
            variety: Variety::Fixed,
        }
    }
}

/// A name, or a regular expression that must match a whole name.
#[derive(Clone, Debug)]
pub enum NamePattern {
    Exact(String),
    Regex(Regex),
}

impl NamePattern {
    /// A part of a source name, which is a pattern only if it looks like one.
    pub fn of_name(text: &str) -> Result<Self> {
        if text.contains(['[', '(', '{', '*', '+', '?', '|', '\\']) {
            Self::regex(text)
        } else {
            Ok(Self::Exact(text.to_owned()))
        }
    }

    pub fn any() -> Result<Self> {
        Self::regex("(?s).*")
    }

    pub fn regex(text: &str) -> Result<Self> {
        // Checked bare first, so that a stray `)` cannot close the group that anchors it.
        Regex::new(text)
            .and_then(|_| Regex::new(&format!("^(?:{text})$")))
            .map(Self::Regex)
            .map_err(|error| plan_datafusion_err!("'{text}' is not a regular expression: {error}"))
    }

    pub fn matches(&self, name: &str) -> bool {
        match self {
            Self::Exact(exact) => exact == name,
            Self::Regex(regex) => regex.is_match(name),
        }
    }

    pub fn exact(&self) -> Option<&str> {
        match self {
            Self::Exact(exact) => Some(exact),
            Self::Regex(_) => None,
        }
    }
}

impl fmt::Display for NamePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(exact) => f.write_str(exact),
            Self::Regex(regex) => {
                let anchored = regex.as_str();
                f.write_str(&anchored["^(?:".len()..anchored.len() - ")$".len()])
            }
        }
    }
}

/// The source tables that a statement names.
#[derive(Clone, Debug)]
pub struct Selector {
    pub database: NamePattern,
    pub table: NamePattern,
    pub excluding: Option<NamePattern>,
}

impl Selector {
    pub fn of(name: &SourceName) -> Self {
        let [database, table] =
            [&name.database, &name.table].map(|name| NamePattern::Exact(name.clone()));
        Self { database, table, excluding: None }
    }

    /// Selects by exact names, where `None` matches any name.
    pub fn named(database: Option<&str>, table: Option<&str>) -> Result<Self> {
        let pattern = |name: Option<&str>| {
            name.map_or_else(NamePattern::any, |name| Ok(NamePattern::Exact(name.to_owned())))
        };
        Ok(Self { database: pattern(database)?, table: pattern(table)?, excluding: None })
    }

    pub fn matches(&self, database: &str, table: &str) -> bool {
        self.database.matches(database) && self.matches_table(table)
    }

    pub fn matches_table(&self, table: &str) -> bool {
        self.table.matches(table)
            && !self.excluding.as_ref().is_some_and(|pattern| pattern.matches(table))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.table)?;
        match &self.excluding {
            Some(pattern) => write!(f, " excluding {pattern}"),
            None => Ok(()),
        }
    }
}
