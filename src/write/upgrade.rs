//! Commits an overwrite's files at the top level, where that needs no merge (`overwrite-upgrade`).
//!
//! They are then all that their bucket holds, so readers that skip level 0 see them at once.

use std::sync::Arc;

use datafusion::common::Result;
use itertools::Itertools;

use crate::table::Table;
use crate::table::commit::{BucketChange, Commit};
use crate::table::split::FileGroup;

pub(super) fn upgraded(table: &Table, mut commit: Commit) -> Result<Commit> {
    let (schema, config) = (table.schema(), table.config());
    let is_wanted = config.overwrite_upgrade && schema.is_keyed();
    let Some(overwrite) = commit.overwrite.as_ref().filter(|_| is_wanted) else {
        return Ok(commit);
    };
    let fields = schema.partition_fields();
    for change in &mut commit.changes {
        if overwrite.covers(&change.id.partition, &fields)? && is_one_new_run(table, change)? {
            for file in change.added.iter_mut().filter(|file| !file.is_column_file()) {
                Arc::make_mut(file).level = config.compaction.num_levels - 1;
            }
        }
    }
    Ok(commit)
}

/// Other engines read the top level unmerged, so it may hold no retraction either.
fn is_one_new_run(table: &Table, change: &BucketChange) -> Result<bool> {
    let mut groups = FileGroup::assemble(change.added.clone(), &table.schema().key_fields())?;
    groups.sort_by(|a, b| a.min_key.cmp(&b.min_key));
    Ok(groups.iter().all(|group| group.level() == 0 && !group.key_file.may_hold_retractions())
        && groups.iter().tuple_windows().all(|(a, b)| !a.overlaps(b)))
}
