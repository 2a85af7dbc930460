//! Chooses which files of a bucket to compact (`UniversalCompaction`). Nothing here does I/O.

use std::cmp::Reverse;
use std::time::Duration;

use itertools::Itertools;

use super::Table;
use super::split::{FileGroup, Split};
use crate::format::options::{BucketMode, CompactionOptions, TableConfig};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urge {
    /// Only if the bucket has too many runs.
    WhenDue,
    /// At least every level-0 file.
    LiftLevelZero,
    Everything,
}

/// The newest runs of a bucket: all groups up to some level, since level 0 is never left over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pick {
    pub deepest_level: i32,
    pub output_level: i32,
    pub takes_all: bool,
}

struct SortedRun {
    level: i32,
    size: u64,
}

pub fn top_level(split: &Split, options: &CompactionOptions) -> i32 {
    split.groups.iter().map(|group| group.level()).fold(options.num_levels - 1, i32::max).max(1)
}

pub fn pick_runs(table: &Table, split: &Split, urge: Urge) -> Option<Pick> {
    let options = &table.config().compaction;
    let runs = runs_newest_first(split);
    let level_zero = runs.iter().take_while(|run| run.level == 0).count();
    let count = match urge {
        Urge::Everything => runs.len(),
        _ if runs.len() > 1 && is_due_in_full(table, split) => runs.len(),
        Urge::WhenDue if !options.force_up_level_zero => due_count(&runs, options)?,
        Urge::WhenDue | Urge::LiftLevelZero => due_count(&runs, options)
            .or((level_zero > 0).then(|| with_similar(&runs, level_zero, options)))?,
    };
    // The output needs a free level above 0 and below the next run's.
    let count = count + runs[count..].iter().take_while(|run| run.level <= 1).count();
    Some(Pick {
        deepest_level: runs[..count].last()?.level,
        output_level: runs.get(count).map_or(top_level(split, options), |next| next.level - 1),
        takes_all: count == runs.len(),
    })
}

/// Roughly how much the upkeep after a write would rewrite. Nothing only if it has no work.
pub fn due_bytes(table: &Table, split: &Split) -> u64 {
    let groups = split.groups.iter();
    let patched = groups.clone().filter(|group| !group.column_files.is_empty());
    if !table.schema().is_keyed() {
        let small = pick_small_files(split, table.config(), Urge::WhenDue).concat();
        let small = small.into_iter().map(|index| &split.groups[index]);
        return small.chain(patched).map(FileGroup::size).sum();
    }
    match pick_runs(table, split, Urge::WhenDue) {
        Some(pick) => groups.filter(|g| g.level() <= pick.deepest_level).map(FileGroup::size).sum(),
        None => patched.map(FileGroup::size).sum(),
    }
}

/// As in `EarlyFullCompaction`, the top level's newest file tells when the last one was.
fn is_due_in_full(table: &Table, split: &Split) -> bool {
    let options = &table.config().compaction;
    let top_level = top_level(split, options);
    let top = || split.groups.iter().filter(|group| group.level() == top_level);
    let total_size: u64 = split.groups.iter().map(|group| group.size()).sum();
    let newer_size = total_size - top().map(|group| group.size()).sum::<u64>();
    let is_stale = |interval: Duration| {
        // Manifests hold the writer's wall clock.
        let now = table.environment().wall_time().and_utc().timestamp_millis();
        let written = top().filter_map(|group| group.key_file.creation_time).max();
        written.is_none_or(|written| now.saturating_sub(written) >= interval.as_millis() as i64)
    };
    options.optimization_interval.is_some_and(is_stale)
        || options.total_size_threshold.is_some_and(|threshold| total_size < threshold)
        || options.incremental_size_threshold.is_some_and(|threshold| newer_size > threshold)
}

fn runs_newest_first(split: &Split) -> Vec<SortedRun> {
    let groups = split
        .groups
        .iter()
        .sorted_by_key(|group| (group.level(), Reverse(group.key_file.max_sequence_number)));
    let runs = groups.map(|group| SortedRun { level: group.level(), size: group.size() });
    runs.coalesce(|a, b| {
        if a.level == b.level && a.level > 0 {
            Ok(SortedRun { size: a.size + b.size, ..a })
        } else {
            Err((a, b))
        }
    })
    .collect()
}

fn due_count(runs: &[SortedRun], options: &CompactionOptions) -> Option<usize> {
    let (oldest, newer) = runs.split_last().filter(|_| runs.len() >= options.trigger.max(2))?;
    let newer_size: u64 = newer.iter().map(|run| run.size).sum();
    if newer_size * 100 > oldest.size.saturating_mul(options.max_size_amplification_percent) {
        return Some(runs.len());
    }
    let too_many = runs.len() - options.trigger + 1;
    [1, too_many]
        .into_iter()
        .map(|count| with_similar(runs, count, options))
        .find(|&count| count > 1)
}

/// Extends the first `count` runs by each next one that is not much larger than they are together.
fn with_similar(runs: &[SortedRun], mut count: usize, options: &CompactionOptions) -> usize {
    let mut size: u64 = runs[..count].iter().map(|run| run.size).sum();
    while let Some(next) = runs
        .get(count)
        .filter(|next| next.size * 100 <= size.saturating_mul(100 + options.size_ratio))
    {
        size += next.size;
        count += 1;
    }
    count
}

/// Sets of an append table's groups, each to be rewritten as one. With fixed buckets the order
/// of rows is promised, so only neighbours are joined.
pub fn pick_small_files(split: &Split, config: &TableConfig, urge: Urge) -> Vec<Vec<usize>> {
    let size = |index: &usize| split.groups[*index].size();
    let is_small = |index: &usize| size(index) < config.compaction.small_file_size;
    let all = 0..split.groups.len();
    let order: Vec<usize> = match config.bucket_mode {
        BucketMode::Unaware => all.sorted_by_key(|index| Reverse(size(index))).collect(),
        _ => all.sorted_by_key(|&index| split.groups[index].key_file.min_sequence_number).collect(),
    };
    let due_part = |stretch: &[usize]| match urge {
        Urge::Everything => (stretch.len() > 1).then(|| stretch.to_vec()),
        _ => Some(similar_tail(stretch, size))
            .filter(|tail| tail.len() >= config.compaction.min_file_num.max(2)),
    };
    order.split(|index| !is_small(index)).filter_map(due_part).collect()
}

/// Leaves out a file much larger than all that follow it, or each small commit would copy it again.
fn similar_tail(files: &[usize], size: impl Fn(&usize) -> u64) -> Vec<usize> {
    let mut total = 0;
    let is_similar = |index: &&usize| {
        let similar = total == 0 || size(index) <= 2 * total;
        total += size(index);
        similar
    };
    let count = files.iter().rev().take_while(is_similar).count();
    files[files.len() - count..].to_vec()
}
