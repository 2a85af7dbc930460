//! Merges manifests, so that a snapshot lists few of them however many commits came before.
//!
//! A manifest is rewritten only along with at least as many newer entries, which keeps the cost
//! of a commit from growing with the table. Java needs a file's ADD to come before its DELETE.

use std::collections::HashSet;

use datafusion::common::Result;

use super::staging::{ENTRIES_PER_MANIFEST, Staging};
use crate::format::manifest::{FileKind, ManifestEntry, ManifestFileMeta};
use crate::format::options::ManifestOptions;
use crate::table::Table;
use crate::table::manifests::FileIdentity;

const SMALL_ENTRIES: i64 = ENTRIES_PER_MANIFEST as i64 / 2;
/// Everything is merged once more than one in so many ADDs has a DELETE.
const DEAD_SHARE: i64 = 4;
/// A long list is merged once one in so many of `manifest.merge-min-count` is small.
const SMALL_SHARE: usize = 4;

pub(super) async fn merge_manifests(
    table: &Table,
    manifests: Vec<ManifestFileMeta>,
    staging: &mut Staging<'_>,
) -> Result<Vec<ManifestFileMeta>> {
    let chosen = choose(&manifests, table.config().manifest);
    if chosen.len() < 2 {
        return Ok(manifests);
    }
    let inputs: Vec<_> = chosen.iter().map(|&index| manifests[index].clone()).collect();
    let merged = match staging.manifests(cancel_pairs(&table.entries_of(&inputs).await?)) {
        Ok(merged) => merged,
        Err(error) => {
            log::warn!("the manifests of {} stay unmerged: {error}", table.name());
            return Ok(manifests);
        }
    };
    let others = manifests.into_iter().enumerate();
    let others = others.filter(|(index, _)| chosen.binary_search(index).is_err());
    Ok(others.map(|(_, manifest)| manifest).chain(merged).collect())
}

/// The positions of the manifests to merge, ascending. The result goes at the end of the list.
fn choose(manifests: &[ManifestFileMeta], options: ManifestOptions) -> Vec<usize> {
    let entries = |m: &ManifestFileMeta| m.num_added_files.saturating_add(m.num_deleted_files);
    let is_small = |m: &ManifestFileMeta| {
        entries(m) < SMALL_ENTRIES && (m.file_size as u64) < options.target_file_size / 2
    };
    // An ADD must not move past a DELETE that stays.
    let barrier = manifests.iter().rposition(|m| !is_small(m) && m.num_deleted_files > 0);
    let tail = barrier.map_or(0, |index| index + 1)..manifests.len();
    let small: Vec<_> = tail.filter(|&index| is_small(&manifests[index])).collect();
    // Large manifests count towards the length too, as a lookup may have to read them all.
    let is_due = manifests.len() >= options.merge_min_count
        && small.len() >= options.merge_min_count / SMALL_SHARE;

    let added = sum(manifests.iter().map(|m| m.num_added_files));
    let deleted = sum(manifests.iter().map(|m| m.num_deleted_files));
    let is_long = manifests.len() >= options.merge_min_count || deleted >= SMALL_ENTRIES;
    if is_long && deleted.saturating_mul(DEAD_SHARE) > added {
        return (0..manifests.len()).collect();
    }
    if !is_due {
        return Vec::new();
    }
    let mut newer = sum(small.iter().map(|&index| entries(&manifests[index])));
    let outweighs_the_rest = |&index: &usize| {
        newer = newer.saturating_sub(entries(&manifests[index]));
        entries(&manifests[index]) > newer
    };
    small.into_iter().skip_while(outweighs_the_rest).collect()
}

fn sum(counts: impl Iterator<Item = i64>) -> i64 {
    counts.fold(0, i64::saturating_add)
}

/// Drops a DELETE only together with its ADD.
fn cancel_pairs(entries: &[ManifestEntry]) -> Vec<ManifestEntry> {
    let of_kind = |kind| -> HashSet<_> {
        let entries = entries.iter().filter(|entry| entry.kind == kind);
        entries.map(|entry| (&entry.id, FileIdentity::of(&entry.file))).collect()
    };
    let (added, deleted) = (of_kind(FileKind::Add), of_kind(FileKind::Delete));
    let is_unpaired = |entry: &&ManifestEntry| {
        let key = (&entry.id, FileIdentity::of(&entry.file));
        !(added.contains(&key) && deleted.contains(&key))
    };
    entries.iter().filter(is_unpaired).cloned().collect()
}
