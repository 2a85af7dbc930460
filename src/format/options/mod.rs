//! A table's options, turned into types once (`CoreOptions`).
//!
//! No option is accepted and ignored. Each key is honoured, or stored because it only tunes another
//! engine, or refused by name because it asks for something that we lack.
//!
//! Say a CREATE has `'bucket-key' = 'k, a'`.
//!
//! 1. [`keys`] finds the key among the [`honoured`], and has [`value`] try the text.
//! 2. [`spelling`] makes it `k,a`, as Java reads it.
//! 3. [`parse`] resolves the columns, and notes what cannot be. [`java_rules`] adds what only Java
//!    would refuse. Any of these [`faults`] stops the CREATE.
//! 4. When `a` is later renamed, [`columns`] has the option follow.

mod aggregates;
mod branches;
mod columns;
mod config;
mod honoured;
mod iceberg;
mod indexes;
mod java_rules;
mod java_types;
mod keys;
mod lacking;
mod layout;
#[cfg(test)]
mod manual;
mod merging;
mod new_buckets;
mod objection;
mod parse;
mod reader;
mod retention;
mod spelling;
mod value;

use std::collections::BTreeMap;

use datafusion::common::{Result, not_impl_err, plan_err};

pub use branches::{BRANCH_OPTION, UNFINISHED_FORWARD};
pub use columns::{drop_column, drop_stale_indexes, rename_column, rename_inner_field};
pub use config::*;
pub use iceberg::asks_for_iceberg;
pub use indexes::{BITMAP, BLOOM_FILTER, is_indexed};
pub use keys::{check_hint, check_new, check_not_misspelt, check_option, nearest};
pub use new_buckets::{add_default_buckets, names_buckets, remove_default_buckets};

pub use spelling::{respelt, respelt_key, respelt_value};
pub use value::{parse_duration, parse_time};

use crate::format::schema::TableSchema;
use honoured::{BETWEEN, BETWEEN_MODE, BETWEEN_TIMES, OptionScope};
use keys::Known;
use objection::Blocks;
use reader::OptionReader;

pub const FORCE_REWRITE_OPTION: &str = honoured::FORCE_REWRITE.0.key;

/// Whether the option can change what we do, rather than only be stored.
#[cfg(feature = "ballista")]
pub fn takes_effect(key: &str) -> bool {
    matches!(keys::look_up(key), Some(Known::Honoured(_) | Known::Lacking(_)))
}

/// Checks the options of one statement.
pub fn check_hints(hints: &BTreeMap<String, String>) -> Result<()> {
    hints.iter().try_for_each(|(key, value)| check_hint(key, value))?;
    let is_range = |key: &String| [BETWEEN.0.key, BETWEEN_TIMES.0.key].contains(&key.as_str());
    if hints.contains_key(BETWEEN_MODE.0.key) && !hints.keys().any(is_range) {
        return plan_err!("the option '{}' needs '{}'", BETWEEN_MODE.0.key, BETWEEN.0.key);
    }
    let names_past = |key: &String| matches!(keys::look_up(key), Some(Known::Honoured(spec)) if spec.scope == OptionScope::Hint);
    match hints.get("scan.mode").map(|mode| mode.to_lowercase()) {
        Some(mode) if needs_start(&mode) && !hints.keys().any(names_past) => {
            plan_err!("'scan.mode' = '{mode}' needs a snapshot, a tag, a time or a range to read")
        }
        _ => Ok(()),
    }
}

fn needs_start(scan_mode: &str) -> bool {
    let mode = scan_mode.trim().to_lowercase();
    mode.starts_with("from-") || mode == "incremental"
}

/// How the options do not go with each other or with the columns, here or in Java. What is wrong
/// with an option by itself is left to [`check_option`].
pub fn faults(schema: &TableSchema) -> Result<Vec<String>> {
    let config = TableConfig::parse(schema)?;
    let by_itself = OptionReader::new(&schema.options).objections;
    let in_java = java_rules::objections(schema, &config);
    let all = config.objections.into_iter().chain(in_java);
    Ok(all.filter(|found| !by_itself.contains(found)).map(|found| found.message).collect())
}

/// Whether the option cannot change once the table has a snapshot.
pub fn is_immutable(key: &str) -> bool {
    let lacked = [
        "type",
        "primary-key.nullable",
        "sequence.snapshot-ordering",
        "pk-clustering-override",
        "blob-field",
        "blob-descriptor-field",
        "blob-view-field",
    ];
    lacked.contains(&key)
        || matches!(keys::look_up(key), Some(Known::Honoured(spec)) if spec.scope == OptionScope::Fixed)
}

/// The value that holds while the option is not set.
pub fn default_of(key: &str) -> Option<&'static str> {
    match keys::look_up(key)? {
        Known::Honoured(spec) => spec.default,
        Known::Lacking(lack) => lack.unless.first().copied(),
        Known::Stored(_) => None,
    }
}

/// Every spelling of the option `key`.
pub fn spellings(key: &str) -> Vec<&str> {
    match keys::look_up(key) {
        Some(Known::Honoured(spec)) if !spec.old_keys.is_empty() => spec.keys().collect(),
        _ => vec![key],
    }
}

impl TableConfig {
    pub fn check_readable(&self) -> Result<()> {
        self.check(Blocks::Reads, "read")
    }

    pub fn check_writable(&self) -> Result<()> {
        self.check(Blocks::Writes, "write to")
    }

    fn check(&self, level: Blocks, verb: &str) -> Result<()> {
        match self.objections.iter().find(|objection| objection.blocks >= level) {
            Some(objection) => not_impl_err!("cannot {verb} this table: {}", objection.message),
            None => Ok(()),
        }
    }
}
