//! Stores what an UPDATE, DELETE or MERGE changes.
//!
//! A SELECT over one snapshot yields the changed rows with their positions (`select`). They become
//! new versions at level 0 (`upsert`), new column files (`patch`, `every_row`) or new data files
//! (`rewrite`), as `way` decides. All of it is committed at once (`job`).

mod draft;
mod every_row;
mod exec;
mod job;
mod moves;
mod overlay;
mod patch;
mod pinned;
mod remote;
mod rewrite;
mod route;
mod select;
mod tombstones;
mod touched;
mod unit;
mod upsert;
mod way;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use datafusion::common::{Result, TableReference, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};
use serde::{Deserialize, Serialize};

pub(super) use self::exec::delegation;
pub use self::pinned::PinnedTable;
pub use self::remote::{Patch, RowChanges};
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

/// What happens to the rows that meet `condition`, unless an earlier clause took them.
#[derive(Clone, Debug)]
pub struct Clause {
    pub condition: Option<Expr>,
    pub action: Action,
    /// New values by column position. An insert has one for every column.
    pub values: BTreeMap<usize, Expr>,
}

/// An UPDATE, DELETE or MERGE whose names are resolved.
#[derive(Clone, Debug)]
pub struct Modification {
    pub verb: Verb,
    pub pinned: Arc<PinnedTable>,
    /// What `rows` calls the target.
    pub qualifier: TableReference,
    /// A scan of `pinned`, joined and filtered. The clauses are expressions over it.
    pub rows: LogicalPlan,
    pub clauses: Vec<Clause>,
    /// Whether `rows` is the bare scan.
    pub every_row: bool,
}

impl Modification {
    /// A plan that yields one `count` row, and changes the table when it is executed.
    pub fn into_plan(self, state: &SessionState) -> Result<LogicalPlan> {
        // A MERGE may set a key to the value that it has, as `SET *` does. Its rows are checked.
        let fixed = self
            .updates()
            .flat_map(|clause| clause.values.keys().copied())
            .find(|&column| self.is_fixed(column));
        if let Some(column) = fixed.filter(|_| self.verb == Verb::Update) {
            return plan_err!("{}", self.fixed_column_refusal(column));
        }
        exec::plan(self, state)
    }

    fn table(&self) -> &Table {
        self.pinned.table()
    }

    fn schema(&self) -> &TableSchema {
        self.table().schema()
    }

    fn config(&self) -> &TableConfig {
        self.table().config()
    }

    fn has(&self, action: Action) -> bool {
        self.clauses.iter().any(|clause| clause.action == action)
    }

    /// Whether it may put a key into a bucket that lacks it.
    fn adds_rows(&self) -> bool {
        self.has(Action::Insert) || self.moving_column().is_some()
    }

    fn updates(&self) -> impl Iterator<Item = &Clause> {
        self.clauses.iter().filter(|clause| clause.action == Action::Update)
    }

    /// The positions of the columns that some clause may change where the row lies, in order.
    fn assigned(&self) -> Vec<usize> {
        let columns: BTreeSet<_> =
            self.updates().flat_map(|clause| clause.values.keys().copied()).collect();
        columns
            .into_iter()
            .filter(|&column| !self.is_fixed(column) && !self.moves_rows(column))
            .collect()
    }

    /// The positions of the columns that a bucket's rows are sorted by.
    fn key_columns(&self) -> Vec<usize> {
        self.positions(self.schema().key_fields().iter().map(|field| &field.id))
    }

    fn positions<'a>(&self, ids: impl IntoIterator<Item = &'a i32>) -> Vec<usize> {
        ids.into_iter().filter_map(|&id| self.schema().position_of(id)).collect()
    }

    fn field_id(&self, column: usize) -> i32 {
        self.schema().fields[column].id
    }

    /// Whether the column is part of a row's identity.
    fn is_fixed(&self, column: usize) -> bool {
        self.schema().primary_keys.contains(&self.schema().fields[column].name)
    }

    fn fixed_column_refusal(&self, column: usize) -> String {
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
