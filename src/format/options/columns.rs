//! Keeps the options that name columns in step with them, also those that only other engines read.

use std::collections::BTreeMap;

use datafusion::common::{Result, plan_err};
use itertools::Itertools;

use super::honoured::{FAMILY, NESTED_KEY, NESTED_SEQUENCE, SEQUENCE_GROUP, TS_FIELD};
use super::keys::{self, Known};
use crate::format::schema::TableSchema;

type StoredOptions = BTreeMap<String, String>;

/// Lists of columns that the table's meaning depends on. A dropped column is left in them, so that
/// the check of the options then refuses the drop.
const BINDING_LISTS: [&str; 5] = [
    "bucket-key",
    "sequence.field",
    "rowkind.field",
    "partial-update.remove-record-on-sequence-group",
    "record-level.time-field",
];
/// Lists of columns from which a dropped column is simply removed.
const LOOSE_LISTS: [&str; 8] = [
    FAMILY.0.key,
    SEQUENCE_GROUP.0.key,
    INDEXED_COLUMNS,
    "changelog-producer.row-deduplicate-ignore-fields",
    "clustering.columns",
    "sink.clustering.by-columns",
    "orc.bloom.filter.columns",
    "orc.column.encoding.direct",
];
const INDEXED_COLUMNS: &str = "file-index.<type>.columns";

fn is_loose_list(key: &str) -> bool {
    LOOSE_LISTS.iter().any(|list| *list == key || keys::name_in(list, key).is_some())
}

/// A key cut around the columns that it names: `fields.`, `a,b` and `.sequence-group`.
fn around_columns(key: &str) -> Option<(&str, &str, &str)> {
    let (start, end) = if let Some(rest) = key.strip_prefix("fields.") {
        // The settings that we honour have no dot in their name, so the column ends at the last
        // dot. Java allows no dot in the column, so for any other setting it ends at the first.
        let is_ours = matches!(keys::look_up(key), Some(Known::Honoured(_)));
        let length = if is_ours { rest.rfind('.') } else { rest.find('.') }?;
        ("fields.".len(), "fields.".len() + length)
    } else if let Some(rest) = key.strip_prefix("file-index.") {
        let (index, column, _setting) = rest.split('.').collect_tuple()?;
        let start = "file-index.".len() + index.len() + 1;
        (start, start + column.len())
    } else if key.starts_with("parquet.") {
        (key.find('#')? + 1, key.len())
    } else {
        return None;
    };
    Some((&key[..start], &key[start..end], &key[end..]))
}

/// Each column of a list, with what follows its name: a file index may be on `column[map key]`.
fn entries<'a>(key: &str, list: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
    let is_index = key.starts_with("file-index.");
    list.split(',').map(str::trim).map(move |entry| {
        let bracket = entry.find('[').filter(|_| is_index && entry.ends_with(']'));
        entry.split_at(bracket.unwrap_or(entry.len()))
    })
}

fn names(key: &str, list: &str, column: &str) -> bool {
    entries(key, list).any(|(name, _)| name == column)
}

fn renamed(key: &str, list: &str, old: &str, new: &str) -> Result<String> {
    if !names(key, list, old) {
        return Ok(list.to_owned());
    }
    if new.contains(',') || new.trim() != new {
        return plan_err!(
            "cannot rename {old} to '{new}': the option '{key}' cannot hold a name with a comma, or with a space at either end"
        );
    }
    let rename = |(name, rest): (&str, &str)| [if name == old { new } else { name }, rest].concat();
    Ok(entries(key, list).map(rename).join(","))
}

pub fn rename_column(options: &mut StoredOptions, old: &str, new: &str) -> Result<()> {
    let follow = |(key, value): (&String, &String)| {
        let is_list = BINDING_LISTS.contains(&key.as_str()) || is_loose_list(key);
        let value = if is_list { renamed(key, value, old, new)? } else { value.clone() };
        let key = match around_columns(key) {
            Some((start, columns, end)) => [start, &renamed(key, columns, old, new)?, end].concat(),
            None => key.clone(),
        };
        Ok((key, value))
    };
    *options = options.iter().map(follow).collect::<Result<_>>()?;
    Ok(())
}

/// Follows the rename of a field of the ROW inside `column`, which is an ARRAY or a MAP.
pub fn rename_inner_field(
    options: &mut StoredOptions,
    column: &str,
    old: &str,
    new: &str,
) -> Result<()> {
    for pattern in [NESTED_KEY.0.key, NESTED_SEQUENCE.0.key, TS_FIELD.0.key] {
        let key = keys::with_name(pattern, column);
        if let Some(list) = options.get_mut(&key) {
            *list = renamed(&key, list, old, new)?;
        }
    }
    Ok(())
}

/// Removes the column's own settings, and its place in each list that can do without it.
pub fn drop_column(options: &mut StoredOptions, column: &str) {
    options.retain(|key, value| survives_drop(key, value, column));
}

fn survives_drop(key: &str, value: &mut String, column: &str) -> bool {
    if !is_loose_list(key) {
        return around_columns(key).is_none_or(|(_, owner, _)| !names(key, owner, column));
    }
    if !names(key, value, column) {
        return true;
    }
    let others = entries(key, value).filter(|(name, _)| *name != column);
    let others = others.map(|(name, rest)| [name, rest].concat()).join(",");
    *value = others;
    !value.is_empty()
}

/// Each file index: its option, its type, its column, and whether it is on a key of that map.
pub(super) fn file_indexes(
    options: &StoredOptions,
) -> impl Iterator<Item = (&str, &str, &str, bool)> {
    let lists = options
        .iter()
        .filter_map(|(key, list)| Some((key.as_str(), keys::name_in(INDEXED_COLUMNS, key)?, list)));
    lists.flat_map(|(key, index, list)| {
        entries(key, list).map(move |(column, rest)| (key, index, column, !rest.is_empty()))
    })
}

/// Removes the file indexes of columns that are gone, for which Java refuses the table.
pub fn drop_stale_indexes(schema: &mut TableSchema) {
    let indexed = file_indexes(&schema.options).map(|(_, _, column, _)| column.to_owned());
    for column in indexed.filter(|column| schema.field(column).is_none()).collect_vec() {
        schema.options.retain(|key, value| {
            !key.starts_with("file-index.") || survives_drop(key, value, &column)
        });
    }
}
