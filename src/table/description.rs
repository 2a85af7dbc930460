//! What another process needs to work on a table's files. It holds no secret: that process finds
//! the store through a catalog of its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::Result;
use object_store::path::Path;
use serde::{Deserialize, Serialize};

use super::history::TableHome;
use super::{Table, TableName};
use crate::format::options::takes_effect;
use crate::format::paths::as_text;
use crate::format::schema::TableSchema;

#[derive(Debug, Serialize, Deserialize)]
pub struct Description {
    /// The location of the table's catalog.
    pub catalog: String,
    /// Without the branch.
    pub name: TableName,
    branch: String,
    #[serde(with = "as_text")]
    root: Path,
    schema: SharedSchema,
    hints: BTreeMap<String, String>,
}

/// A schema without the options that we only store, among which another engine may keep keys.
#[derive(Debug, Serialize, Deserialize)]
pub struct SharedSchema {
    schema: TableSchema,
    fenced: bool,
}

impl SharedSchema {
    pub fn of(schema: &TableSchema) -> Self {
        let schema = TableSchema { options: in_effect(&schema.options), ..schema.clone() };
        Self { fenced: schema.fenced, schema }
    }

    pub fn into_schema(self) -> TableSchema {
        TableSchema { fenced: self.fenced, ..self.schema }
    }
}

impl Table {
    pub fn describe(&self) -> Description {
        Description {
            catalog: self.catalog_location().to_owned(),
            name: self.main_name(),
            branch: self.branch_name().to_owned(),
            root: self.root().clone(),
            schema: SharedSchema::of(self.schema()),
            hints: in_effect(&self.0.hints),
        }
    }
}

impl Description {
    /// The handle reads and writes files. Committing is left to the process that described it.
    pub fn open(self, home: TableHome) -> Result<Table> {
        let main = Table::new(self.name, home, self.root, self.schema.into_schema())?;
        let schema = Arc::clone(main.schema());
        main.at_branch(&self.branch, Arc::clone(&schema))?.view(schema, self.hints, None)
    }
}

fn in_effect(options: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let mut options = options.clone();
    options.retain(|key, _| takes_effect(key));
    options
}
