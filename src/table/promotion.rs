//! Gives large level-0 files a level of their own, so that a compaction can leave them alone.
//!
//! A compaction takes all of level 0. Without this, the first few small writes after a load would
//! have the whole load rewritten.

use std::sync::Arc;

use itertools::Itertools;

use super::Table;
use super::compaction::{Urge, pick_runs, top_level};
use super::split::{FileGroup, Split};
use crate::format::manifest::DataFileMeta;

/// A run is promoted if it has at least this part of `target-file-size`.
const LEAST_SHARE: u64 = 32;
/// Level 1 stays free for the files that are merged.
const LOWEST_LEVEL: i32 = 2;

/// The same groups in the same order. If a compaction is due, the oldest runs of level 0 have
/// moved to free levels.
pub fn promoted(table: &Table, split: &Split) -> Split {
    let (config, mut promoted) = (table.config(), split.clone());
    // Where rows are looked up, leaving level 0 means that they were.
    if config.needs_lookup() || pick_runs(table, split, Urge::WhenDue).is_none() {
        return promoted;
    }
    // The top level is left out, since it stands for a full compaction.
    let used = split.groups.iter().map(FileGroup::level).filter(|&level| level > 0).min();
    let free = (LOWEST_LEVEL..used.unwrap_or(top_level(split, &config.compaction))).rev();
    let is_large = |run: &Vec<usize>| {
        let size: u64 = run.iter().map(|&index| split.groups[index].size()).sum();
        size >= config.target_file_size / LEAST_SHARE
    };
    for (run, level) in runs_of_level_zero(&split.groups).into_iter().take_while(is_large).zip(free)
    {
        for index in run {
            let file = &mut promoted.groups[index].key_file;
            *file = Arc::new(DataFileMeta { level, ..DataFileMeta::clone(file) });
        }
    }
    promoted
}

/// The indexes of the level-0 groups, oldest first, and cut wherever keys would overlap.
fn runs_of_level_zero(groups: &[FileGroup]) -> Vec<Vec<usize>> {
    let level_zero = (0..groups.len()).filter(|&index| groups[index].level() == 0);
    let mut runs: Vec<Vec<usize>> = Vec::new();
    for index in level_zero.sorted_by_key(|&index| groups[index].key_file.max_sequence_number) {
        match runs.last_mut() {
            Some(run) if !run.iter().any(|&other| groups[other].overlaps(&groups[index])) => {
                run.push(index);
            }
            _ => runs.push(vec![index]),
        }
    }
    runs
}
