//! Decides where stored masks stand in for a merge.
//!
//! A group that has no mask file for the groups below it has its keys looked up as the scan runs.
//! So this choice is about cost alone.

use std::collections::HashSet;
use std::sync::Arc;

use itertools::Itertools;

use crate::datafile::mask_file::MaskFile;
use crate::datafile::write::KEY_PAGE_ROWS;
use crate::exec::{ScanGroup, ScanSection};
use crate::table::split::FileGroup;

/// Decoding this many keys takes about as long as planning a query.
pub const FEW_KEYS: u64 = 1 << 16;

/// Whether `group` has a mask file for just the groups of its bucket that are below it.
pub fn is_masked<'a>(group: &FileGroup, bucket: impl Iterator<Item = &'a FileGroup>) -> bool {
    let below = bucket.filter(|other| group.is_above(other));
    MaskFile::covers(&group.key_file, below.map(|older| older.key_file.file_name.as_str()))
}

/// At most how many keys are decoded to look up those of `group` in the groups below it.
pub fn lookup_cost<'a>(group: &FileGroup, bucket: impl Iterator<Item = &'a FileGroup>) -> u64 {
    let in_pages = group.row_count().saturating_mul(KEY_PAGE_ROWS as u64);
    let below = bucket.filter(|other| group.is_above(other));
    let levels = below.map(|older| {
        let level_zero = (older.level() == 0).then_some(&older.key_file.file_name);
        ((older.level(), level_zero), older.row_count())
    });
    levels.into_grouping_map().sum().into_values().map(|rows| rows.min(in_pages)).sum()
}

/// The indexes of a bucket's groups that have all their masks.
pub fn masked_groups(bucket: &[Arc<ScanGroup>]) -> HashSet<u32> {
    let masked = bucket.iter().filter(|it| is_masked(&it.files, bucket.iter().map(|it| &it.files)));
    masked.map(|group| group.index).collect()
}

/// Makes the keys of a section unique by stored masks, if that costs less than a merge. A read
/// that `is_narrow` would merge only a few of them.
pub fn apply(section: &mut ScanSection, masked: &HashSet<u32>, is_narrow: bool) {
    let groups = section.groups().cloned().collect_vec();
    let is_whole = |ScanGroup { files, .. }: &ScanGroup| {
        files.deletion.is_none()
            && files.only_rows.is_none()
            && files.key_file.external_path.is_none()
    };
    if section.needs_sequence_numbers
        || !groups.iter().any(|group| masked.contains(&group.index))
        || !groups.iter().all(|group| is_whole(group))
    {
        return;
    }
    let unmasked = groups.iter().filter(|group| !masked.contains(&group.index));
    let cost: u64 =
        unmasked.map(|it| lookup_cost(&it.files, groups.iter().map(|it| &it.files))).sum();
    if cost > if is_narrow { FEW_KEYS } else { FEW_KEYS.max(section.rows() as u64 / 2) } {
        return;
    }
    for group in section.runs.iter_mut().flatten() {
        let newer =
            groups.iter().filter(|other| other.files.is_above(&group.files)).cloned().collect_vec();
        if !newer.is_empty() || group.files.key_file.may_hold_retractions() {
            Arc::make_mut(group).newer = Some(newer);
        }
    }
    (section.keys_are_unique, section.has_retractions) = (true, false);
}
