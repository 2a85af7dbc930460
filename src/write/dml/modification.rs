//! What an UPDATE, DELETE or MERGE does to its table, as plain data: all but its expressions.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::format::options::TableConfig;
use crate::format::schema::TableSchema;
use crate::table::Table;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verb {
    Update,
    Delete,
    Merge,
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Verb::Update => "UPDATE",
            Verb::Delete => "DELETE",
            Verb::Merge => "MERGE",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Update,
    Delete,
    Insert,
}

/// What the clauses of a statement do. It is all that storing their rows needs to know of them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StatementShape {
    pub verb: Verb,
    pub clauses: Vec<ClauseShape>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClauseShape {
    pub action: Action,
    /// The positions of the columns that it gives values.
    pub columns: BTreeSet<usize>,
}

/// A statement's shape on its table. Strategies and writers ask it which columns change, and how.
#[derive(Clone, Debug)]
pub struct Modification {
    pub table: Table,
    pub shape: StatementShape,
}

impl Modification {
    pub(super) fn table(&self) -> &Table {
        &self.table
    }

    pub(super) fn schema(&self) -> &TableSchema {
        self.table().schema()
    }

    pub(super) fn config(&self) -> &TableConfig {
        self.table().config()
    }

    pub(super) fn has(&self, action: Action) -> bool {
        self.shape.clauses.iter().any(|clause| clause.action == action)
    }

    /// Whether it may put a key into a bucket that lacks it.
    pub(super) fn adds_rows(&self) -> bool {
        self.has(Action::Insert) || self.moving_column().is_some()
    }

    pub(super) fn updates(&self) -> impl Iterator<Item = &ClauseShape> {
        self.shape.clauses.iter().filter(|clause| clause.action == Action::Update)
    }

    /// The positions of the columns that some clause may change where the row lies, in order.
    pub(super) fn assigned(&self) -> Vec<usize> {
        let columns: BTreeSet<_> =
            self.updates().flat_map(|clause| clause.columns.iter().copied()).collect();
        columns
            .into_iter()
            .filter(|&column| !self.is_fixed(column) && !self.moves_rows(column))
            .collect()
    }

    /// The positions of the columns that a bucket's rows are sorted by.
    pub(super) fn key_columns(&self) -> Vec<usize> {
        self.positions(self.schema().key_fields().iter().map(|field| &field.id))
    }

    pub(super) fn positions<'a>(&self, ids: impl IntoIterator<Item = &'a i32>) -> Vec<usize> {
        ids.into_iter().filter_map(|&id| self.schema().position_of(id)).collect()
    }

    pub(super) fn field_id(&self, column: usize) -> i32 {
        self.schema().fields[column].id
    }

    /// Whether the column is part of a row's identity.
    pub(super) fn is_fixed(&self, column: usize) -> bool {
        self.schema().primary_keys.contains(&self.schema().fields[column].name)
    }

    pub(super) fn fixed_column_refusal(&self, column: usize) -> String {
        let name = &self.schema().fields[column].name;
        let role = if self.schema().partition_keys.contains(name) {
            "a partition column and "
        } else {
            ""
        };
        format!(
            "cannot update {}.{name}, which is {role}part of the primary key: \
             insert the row under its new key and delete the old one",
            self.table().name()
        )
    }
}
