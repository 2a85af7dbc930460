//! Finds a table's column among those of a data file.
//!
//! Paimon writes every column under its name. But a file that was migrated from Hive or Iceberg
//! may be older than a column, spell it in another case, or only number its columns.

use datafusion::common::{Result, exec_err};
use uuid::Uuid;
use uuid::fmt::Hyphenated;

use super::DataFile;
use crate::format::cast::{FieldMatch, find_field};
use crate::format::schema::is_reserved_name;
use crate::format::types::DataField;

const PREFIXES: [(&str, &str); 2] =
    [("data-file.prefix", "data-"), ("changelog-file.prefix", "changelog-")];

impl DataFile {
    /// The position of `field` among the file's columns `names`, or `None` if it reads as NULL.
    pub fn locate(&self, names: &[&str], field: &DataField) -> Result<Option<usize>> {
        if let Some(position) = names.iter().position(|name| *name == field.name) {
            return Ok(Some(position));
        }
        let system = names.iter().copied().filter(|name| is_reserved_name(name));
        let declared = self.schema.fields.iter().map(|field| field.name.as_str()).chain(system);
        let is_numbered = names.iter().zip(0..).all(|(name, at)| *name == format!("_col{at}"));
        let found = match find_field(names, &declared.collect::<Vec<_>>(), &field.name) {
            FieldMatch::At(position) => Some(position),
            FieldMatch::Absent => None,
            FieldMatch::PerhapsRenamed if !self.is_migrated() => {
                return exec_err!(
                    "it lacks the column {}, and holds one that its schema lacks: it is damaged",
                    field.name
                );
            }
            FieldMatch::PerhapsRenamed => {
                self.schema.position_of(field.id).filter(|&at| is_numbered && at < names.len())
            }
        };
        if found.is_none() && !field.data_type.nullable {
            return exec_err!("it lacks the column {}, which is NOT NULL", field.name);
        }
        Ok(found)
    }

    /// A migrated file keeps its name, where Paimon's own have a prefix and then a UUID.
    pub fn is_migrated(&self) -> bool {
        let name = self.path.filename().unwrap_or_default();
        let options = &self.schema.options;
        let prefixes = PREFIXES
            .iter()
            .flat_map(|&(key, usual)| [options.get(key).map_or(usual, |p| p), usual]);
        !prefixes
            .filter_map(|prefix| name.strip_prefix(prefix)?.get(..Hyphenated::LENGTH))
            .any(|id| Uuid::try_parse(id).is_ok())
    }
}
