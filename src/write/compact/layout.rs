//! Rewrites of a group for its own sake: for how its columns lie in files, or for what it hides.

use std::collections::BTreeSet;

use datafusion::common::Result;
use itertools::Itertools;

use super::{BucketCompaction, CompactGoal, CompactOutcome};
use crate::datafile::deletion_vector;
use crate::format::schema_change::forbids_more;
use crate::format::types::{DataField, TypeKind};
use crate::merge::engine::Lingering;
use crate::read;
use crate::table::Table;
use crate::table::split::FileGroup;

/// More column files than this outside families make a scan open too many.
const MOST_LOOSE_COLUMN_FILES: usize = 8;

/// Whether a group that needs no merging must be rewritten all the same.
pub async fn must_rewrite(job: &BucketCompaction, group: &FileGroup) -> Result<bool> {
    Ok(match job.goal {
        CompactGoal::Upkeep | CompactGoal::Minor | CompactGoal::Overwrite => {
            has_too_many_files(&job.table, group)
        }
        CompactGoal::Full if job.table.config().compaction.force_rewrite => true,
        CompactGoal::Full => group.deletion.is_some() || !follows_families(job, group).await?,
        CompactGoal::Scrub => group.deletion.is_some() || hides_values(job, group).await?,
        CompactGoal::Cluster(_) => true,
        CompactGoal::Join => group.has_column_files(),
    })
}

/// Folds loose column files back into their groups, in a bucket that needs no other compaction.
pub async fn fold_column_files(job: &BucketCompaction, outcome: &mut CompactOutcome) -> Result<()> {
    for group in &job.split.groups {
        if has_too_many_files(&job.table, group) {
            copy(job, group, outcome).await?;
        }
    }
    Ok(())
}

/// The table's options no longer ask for column files, so each copy is one whole file.
pub async fn join(job: &BucketCompaction, outcome: &mut CompactOutcome) -> Result<()> {
    for group in &job.split.groups {
        if group.has_column_files() {
            copy(job, group, outcome).await?;
        }
    }
    Ok(())
}

/// Writes the same rows at the same positions and level, and moves the deletion vector along.
async fn copy(
    job: &BucketCompaction,
    group: &FileGroup,
    outcome: &mut CompactOutcome,
) -> Result<()> {
    let request = read::ReadRequest { merge: false, ..job.stored_columns(true) };
    let mut writer = job.writer_at(group.level())?.without_rolling();
    job.copy(vec![FileGroup { deletion: None, ..group.clone() }], request, &mut writer).await?;
    let first_new = outcome.change.added.len();
    outcome.replace(std::slice::from_ref(group), writer).await?;
    if let Some((vector, key_file)) =
        group.deletion.as_ref().zip(outcome.change.added.get(first_new))
    {
        let rows = deletion_vector::read(
            job.table.store().as_ref(),
            &vector.path,
            vector.offset,
            vector.length,
        )
        .await?;
        outcome.marks.insert(key_file.file_name.clone(), rows);
    }
    Ok(())
}

pub fn has_too_many_files(table: &Table, group: &FileGroup) -> bool {
    group.column_files.len() > table.config().families.len() + MOST_LOOSE_COLUMN_FILES
}

async fn follows_families(job: &BucketCompaction, group: &FileGroup) -> Result<bool> {
    let families = &job.table.config().families;
    if families.is_empty() {
        return Ok(!group.has_column_files());
    }
    let members = held_fields(job, group).await?;
    let ids =
        |fields: &Vec<DataField>| fields.iter().map(|field| field.id).collect::<BTreeSet<_>>();
    let wanted: BTreeSet<BTreeSet<i32>> =
        families.iter().map(|family| family.fields.iter().copied().collect()).collect();
    let key_file_holds_none = wanted.iter().all(|family| family.is_disjoint(&ids(&members[0])));
    Ok(key_file_holds_none && members[1..].iter().map(ids).collect::<BTreeSet<_>>() == wanted)
}

/// Whether a column was superseded, dropped or retyped since it was written.
async fn hides_values(job: &BucketCompaction, group: &FileGroup) -> Result<bool> {
    let held = held_fields(job, group).await?.concat();
    Ok(!held.iter().map(|field| field.id).all_unique()
        || !all_read_as_stored(&held, &job.table.schema().fields))
}

/// Whether a column has become NOT NULL since one of the groups was written. If another engine did
/// that, hidden versions may hold NULL there, and only a merge of all runs is sure to drop those.
pub async fn may_hide_forbidden_nulls(table: &Table, groups: &[FileGroup]) -> Result<bool> {
    let is_stricter_now = |old: &DataField| {
        let new = table.schema().field_by_id(old.id);
        new.is_some_and(|new| forbids_more(&old.data_type, &new.data_type))
    };
    for id in
        groups.iter().flat_map(FileGroup::files).map(|file| file.schema_id).collect::<BTreeSet<_>>()
    {
        if table.schema_at(id).await?.fields.iter().any(is_stricter_now) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The retractions that a merge of all the runs of `groups` must keep.
pub async fn lingering_retractions(table: &Table, groups: &[FileGroup]) -> Result<Lingering> {
    let lingering = Lingering::of(table.config());
    let is_readable =
        lingering == Lingering::None || !may_hide_forbidden_nulls(table, groups).await?;
    Ok(if is_readable { lingering } else { Lingering::None })
}

/// For each member of the group, its fields as they were when it was written.
async fn held_fields(job: &BucketCompaction, group: &FileGroup) -> Result<Vec<Vec<DataField>>> {
    let mut members = Vec::new();
    for file in group.files().collect_vec() {
        let mut fields = job.table.schema_at(file.schema_id).await?.fields.clone();
        fields.retain(|field| {
            file.write_cols.as_ref().is_none_or(|names| names.contains(&field.name))
        });
        members.push(fields);
    }
    Ok(members)
}

fn all_read_as_stored(stored: &[DataField], current: &[DataField]) -> bool {
    stored.iter().all(|old| {
        current.iter().any(|new| {
            new.id == old.id && reads_as_stored(&old.data_type.kind, &new.data_type.kind)
        })
    })
}

fn reads_as_stored(stored: &TypeKind, current: &TypeKind) -> bool {
    match (stored, current) {
        (TypeKind::Row(old), TypeKind::Row(new)) => all_read_as_stored(old, new),
        (TypeKind::Array(old), TypeKind::Array(new))
        | (TypeKind::Multiset(old), TypeKind::Multiset(new)) => {
            reads_as_stored(&old.kind, &new.kind)
        }
        (TypeKind::Map(old_key, old), TypeKind::Map(new_key, new)) => {
            reads_as_stored(&old_key.kind, &new_key.kind) && reads_as_stored(&old.kind, &new.kind)
        }
        _ => stored == current,
    }
}
