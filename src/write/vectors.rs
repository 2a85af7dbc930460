//! Replaces the deletion vectors of a bucket.

use std::collections::{BTreeMap, BTreeSet};

use datafusion::common::Result;
use roaring::RoaringBitmap;

use super::files::write_index_file;
use crate::datafile::deletion_vector;
use crate::datafile::write::NewFiles;
use crate::format::manifest::{DELETION_VECTORS_INDEX, IndexFileMeta};
use crate::format::snapshot::Snapshot;
use crate::table::Table;
use crate::table::commit::BucketChange;

/// Adds `marks`, by data file name, and drops the vectors of the files that `change` removes.
pub async fn replace_vectors(
    table: &Table,
    snapshot: Option<&Snapshot>,
    change: &mut BucketChange,
    marks: BTreeMap<String, RoaringBitmap>,
    files: &NewFiles,
) -> Result<()> {
    let stays: BTreeSet<_> = change.added.iter().map(|file| &file.file_name).collect();
    let gone: BTreeSet<_> = change
        .removed
        .iter()
        .map(|file| &file.file_name)
        .filter(|name| !stays.contains(name))
        .collect();
    // A keyed bucket has one index file. An append table may have several, which stay if untouched.
    let must_join = table.schema().is_keyed() && !marks.is_empty();
    let is_touched = |file: &IndexFileMeta| {
        let mut names = file.deletion_ranges.iter().flatten().map(|range| &range.data_file);
        file.index_type == DELETION_VECTORS_INDEX
            && (must_join || names.any(|name| gone.contains(name) || marks.contains_key(name)))
    };
    let entries = table.index_entries(snapshot).await?;
    let replaced: Vec<_> = entries
        .iter()
        .filter(|entry| entry.id == change.id && is_touched(&entry.file))
        .map(|entry| entry.file.clone())
        .collect();
    let mut vectors = marks;
    for file in &replaced {
        let path = table.index_path(&change.id, &file.file_name)?;
        for range in file.deletion_ranges.iter().flatten() {
            if !gone.contains(&range.data_file) {
                let stored = deletion_vector::read(
                    table.store().as_ref(),
                    &path,
                    range.offset as u64,
                    range.length as u64,
                )
                .await?;
                *vectors.entry(range.data_file.clone()).or_default() |= stored;
            }
        }
    }
    if !vectors.is_empty() {
        let (bytes, ranges) = deletion_vector::encode(
            &vectors.into_iter().collect::<Vec<_>>(),
            table.config().wide_vectors,
        );
        let file = write_index_file(
            table,
            &change.id,
            DELETION_VECTORS_INDEX,
            (bytes, ranges.len()),
            files,
        )
        .await?;
        change.added_index.push(IndexFileMeta { deletion_ranges: Some(ranges), ..file });
    }
    change.removed_index.extend(replaced);
    Ok(())
}
