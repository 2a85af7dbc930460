//! Which options a table with data must keep.

use datafusion::common::{Result, plan_err};

use crate::format::options::{BucketMode, MergeEngine, TableConfig, default_of, is_immutable};
use crate::format::schema::TableSchema;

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
    } else if has_snapshots && key == "data-evolution.enabled" && !schema.is_keyed() {
        plan_err!(
            "the option '{key}' cannot change once the table has data, unless it has a primary key: copy the rows into a new table that has one"
        )
    } else if has_snapshots && is_immutable(key) {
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
    // In a table that needs lookups, a key's newest row above level 0 is its whole merged value. In
    // other tables it is only one version, so stored files would be misread after a switch.
    let folds = matches!(old.merge_engine, MergeEngine::Aggregation | MergeEngine::PartialUpdate);
    let misreads_levels = old.needs_lookup() != new.needs_lookup()
        && schema.is_keyed()
        && (folds || !new.sequence_fields.is_empty());
    let (key, change) = if old.bucket_mode != new.bucket_mode && !(is_fixed(old) && is_fixed(new)) {
        ("bucket", "change except from one count to another")
    } else if old.ignore_delete && !new.ignore_delete {
        ("ignore-delete", "be turned off")
    } else if old.ignore_update_before && !new.ignore_update_before {
        ("ignore-update-before", "be turned off")
    } else if old.deletion_vectors != new.deletion_vectors && !may_enable_vectors {
        ("deletion-vectors.enabled", "change")
    } else if misreads_levels {
        (
            "changelog-producer",
            "change to or from 'lookup', under this merge engine or a 'sequence.field',",
        )
    } else {
        return Ok(());
    };
    plan_err!("the option '{key}' cannot {change} once the table has data")
}

/// Whether versions of a key that are already stored could now merge to another row.
pub fn merges_differently(schema: &TableSchema, old: &TableConfig, new: &TableConfig) -> bool {
    let is_refolded = |(id, aggregate)| {
        schema.field_by_id(id).is_some() && new.aggregates.get(&id) != Some(aggregate)
    };
    schema.is_keyed()
        && (old.ignore_delete != new.ignore_delete
            || (&old.sequence_fields, old.sequence_descending)
                != (&new.sequence_fields, new.sequence_descending)
            || old.aggregates.iter().map(|(id, aggregate)| (*id, aggregate)).any(is_refolded))
}
