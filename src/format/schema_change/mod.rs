//! Makes a table's first schema, and each next one. ALTER and sync both come through here.
//!
//! No change rewrites data, so a change is allowed only if every stored value stays readable as
//! the same value.
//!
//! [`create`] makes the first schema, and [`alter`] applies each [`SchemaChange`] to a copy of the
//! last. [`paths`] finds the column that a change names, [`retype`] judges a new type, and
//! [`option_edits`] a new option. [`validate`] checks the resulting columns. [`nulls`] is for
//! callers that check stored rows against a new NOT NULL.

mod alter;
mod create;
mod nulls;
mod option_edits;
mod paths;
mod retype;
mod validate;

use std::collections::BTreeMap;

pub use alter::{apply, drafts, mended};
pub use create::new_table;
pub use nulls::{forbids_more, has_forbidden_null, stored_null};
pub use option_edits::merges_differently;

use crate::format::types::{DataField, DataType};

/// What CREATE TABLE says. The ids in `fields`, nested ones too, are ignored.
#[derive(Clone, Debug, Default)]
pub struct NewTable {
    pub fields: Vec<DataField>,
    pub primary_keys: Vec<String>,
    pub partition_keys: Vec<String>,
    pub options: BTreeMap<String, String>,
    pub comment: Option<String>,
}

/// One step of an ALTER.
///
/// A `path` is a column's name, then the names of fields within it. `element` steps into an ARRAY
/// and `value` into a MAP. A name matches exactly, or else in any case if that is unambiguous.
#[derive(Clone, Debug, PartialEq)]
pub enum SchemaChange {
    SetOption {
        key: String,
        value: String,
    },
    ResetOption {
        key: String,
    },
    SetTableComment(Option<String>),
    /// `parent` is empty for a top-level column. The ids in `field` are ignored.
    AddColumn {
        parent: Vec<String>,
        field: DataField,
        position: Option<ColumnPosition>,
    },
    DropColumn {
        path: Vec<String>,
    },
    RenameColumn {
        path: Vec<String>,
        new_name: String,
    },
    /// The column itself stays as nullable as it was. The fields of a ROW are matched by name and
    /// keep their ids; new ones are added, and none may be left out.
    SetType {
        path: Vec<String>,
        data_type: DataType,
    },
    /// Makes a DOUBLE of a BIGINT column outside the keys. The caller must know that a DOUBLE holds
    /// every stored value.
    SetDouble {
        column: String,
    },
    SetNullable {
        path: Vec<String>,
        nullable: bool,
    },
    SetComment {
        path: Vec<String>,
        comment: Option<String>,
    },
    /// The value is a literal as SQL spells it, such as `'abc'` or `1.5`.
    SetDefault {
        path: Vec<String>,
        value: Option<String>,
    },
    MoveColumn {
        path: Vec<String>,
        position: ColumnPosition,
    },
}

/// Where a column goes among its siblings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ColumnPosition {
    First,
    After(String),
    Before(String),
    Last,
}
