//! How options follow their columns, and which of them a table with data must keep.

use std::collections::BTreeMap;

use datafusion::common::{Result, plan_err};
use itertools::Itertools;

use crate::format::options::{BucketMode, MergeEngine, TableConfig, default_of, is_immutable};
use crate::format::schema::TableSchema;

type Options = BTreeMap<String, String>;

const FAMILY_PREFIX: &str = "column-family.cols.";
const SEQUENCE_GROUP: &str = "sequence-group";
/// Settings under `fields.<column>.` whose values name fields within the column.
const INNER_LISTS: [&str; 3] = ["nested-key", "nested-sequence-field", "ts-field"];
const COLUMN_LISTS: [&str; 7] = [
    "bucket-key",
    "sequence.field",
    "rowkind.field",
    "partial-update.remove-record-on-sequence-group",
    "changelog-producer.row-deduplicate-ignore-fields",
    "record-level.time-field",
    "clustering.columns",
];

fn names(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim)
}

fn renamed(list: &str, old: &str, new: &str) -> String {
    match names(list).contains(&old) {
        true => names(list).map(|name| if name == old { new } else { name }).join(","),
        false => list.to_string(),
    }
}

/// The columns and the setting of a key such as `fields.a,b.sequence-group`.
fn field_setting(key: &str) -> Option<(&str, &str)> {
    key.strip_prefix("fields.")?.rsplit_once('.')
}

fn lists_columns(key: &str) -> bool {
    COLUMN_LISTS.contains(&key)
        || key.starts_with(FAMILY_PREFIX)
        || key.starts_with("file-index.") && key.ends_with(".columns")
        || field_setting(key).is_some_and(|(_, setting)| setting == SEQUENCE_GROUP)
}

pub(super) fn rename_column(options: &mut Options, old: &str, new: &str) {
    let follow = |(key, value): (String, String)| {
        let value = if lists_columns(&key) { renamed(&value, old, new) } else { value };
        match field_setting(&key) {
            Some((columns, setting)) => {
                (format!("fields.{}.{setting}", renamed(columns, old, new)), value)
            }
            None => (key, value),
        }
    };
    *options = std::mem::take(options).into_iter().map(follow).collect();
}

pub(super) fn rename_inner_field(options: &mut Options, column: &str, old: &str, new: &str) {
    for setting in INNER_LISTS {
        if let Some(list) = options.get_mut(&format!("fields.{column}.{setting}")) {
            *list = renamed(list, old, new);
        }
    }
}

/// Removes the column's own settings, and its place in a family or sequence group. An option that
/// other columns depend on, such as `sequence.field`, stays and so refuses the drop.
pub(super) fn drop_column(options: &mut Options, column: &str) {
    options.retain(|key, value| match field_setting(key) {
        Some((owner, setting)) if setting != SEQUENCE_GROUP => owner != column,
        setting if setting.is_some() || key.starts_with(FAMILY_PREFIX) => {
            if names(value).contains(&column) {
                let others = names(value).filter(|name| *name != column).join(",");
                *value = others;
            }
            !value.is_empty()
        }
        _ => true,
    });
}

/// Refuses to set or reset `key` in a way that would change what stored files mean.
pub(super) fn check_changeable(
    schema: &TableSchema,
    key: &str,
    value: Option<&str>,
    has_snapshots: bool,
) -> Result<()> {
    let current = schema.options.get(key).map(String::as_str).or(default_of(key));
    let is_same = match (current, value.or(default_of(key))) {
        (Some(current), Some(wanted))
            if matches!(key, "partition.default-name" | "data-file.path-directory") =>
        {
            current == wanted
        }
        (Some(current), Some(wanted)) => current.eq_ignore_ascii_case(wanted),
        (current, wanted) => current == wanted,
    };
    if is_same {
        Ok(())
    } else if matches!(key, "type" | "primary-key" | "partition") {
        plan_err!("the option '{key}' can be given only when the table is created")
    } else if has_snapshots
        && (is_immutable(key) || key == "data-evolution.enabled" && !schema.is_keyed())
    {
        plan_err!(
            "the option '{key}' cannot change once the table has data: copy the rows into a new table"
        )
    } else {
        Ok(())
    }
}

/// Refuses the changes that are allowed in one direction only, in a table with data.
pub(super) fn check_direction(
    schema: &TableSchema,
    old: &TableConfig,
    new: &TableConfig,
) -> Result<()> {
    let is_fixed = |config: &TableConfig| matches!(config.bucket_mode, BucketMode::Fixed { .. });
    let may_enable_vectors =
        !schema.is_keyed() && new.alter.may_enable_vectors && new.deletion_vectors;
    // After a lookup, a key's newest row above level 0 stands for all older ones. Without, it does not.
    let folds = matches!(old.merge_engine, MergeEngine::Aggregation | MergeEngine::PartialUpdate);
    let misreads_levels = old.needs_lookup() != new.needs_lookup()
        && schema.is_keyed()
        && (folds || !new.sequence_fields.is_empty());
    let changes = [
        (
            old.bucket_mode != new.bucket_mode && !(is_fixed(old) && is_fixed(new)),
            "bucket",
            "change except from one count to another",
        ),
        (old.ignore_delete && !new.ignore_delete, "ignore-delete", "be turned off"),
        (
            old.ignore_update_before && !new.ignore_update_before,
            "ignore-update-before",
            "be turned off",
        ),
        (
            old.deletion_vectors != new.deletion_vectors && !may_enable_vectors,
            "deletion-vectors.enabled",
            "change",
        ),
        (
            misreads_levels,
            "changelog-producer",
            "change to or from 'lookup', under this merge engine or a 'sequence.field',",
        ),
    ];
    match changes.iter().find(|(happened, ..)| *happened) {
        Some((_, key, change)) => {
            plan_err!("the option '{key}' cannot {change} once the table has data")
        }
        None => Ok(()),
    }
}

/// Whether versions of a key that are already stored could now merge to another row.
pub(super) fn merges_differently(
    schema: &TableSchema,
    old: &TableConfig,
    new: &TableConfig,
) -> bool {
    let is_refolded = |(id, aggregate)| {
        schema.field_by_id(id).is_some() && new.aggregates.get(&id) != Some(aggregate)
    };
    schema.is_keyed()
        && (old.ignore_delete != new.ignore_delete
            || (&old.sequence_fields, old.sequence_descending)
                != (&new.sequence_fields, new.sequence_descending)
            || old.aggregates.iter().map(|(id, aggregate)| (*id, aggregate)).any(is_refolded))
}
