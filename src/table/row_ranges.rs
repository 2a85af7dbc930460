//! Lines up the files of an append table with `data-evolution.enabled`, as other engines write it
//! (`DataEvolutionSplitRead`).
//!
//! Files that start at one row id hold columns of the same rows, and the newest that has a column
//! provides it. A BLOB column's files may each hold only some of those rows. The rows are then cut
//! into one group for each stretch that has the same files throughout.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use datafusion::common::{Result, exec_err};
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::split::FileGroup;
use crate::format::manifest::DataFileMeta;

pub fn assemble(files: impl Iterator<Item = Arc<DataFileMeta>>) -> Result<Vec<FileGroup>> {
    // No statement can read a VECTOR, so the files that hold only those are left out.
    let files = files
        .filter(|file| !file.file_name.contains(".vector."))
        .sorted_by_key(|file| file.max_sequence_number);
    let (mut groups, mut by_start, mut blobs) =
        (Vec::new(), BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for file in files {
        match file.first_row_id {
            None => groups.push(FileGroup::new(file, &[])?),
            Some(_) if file.is_blob_file() => blobs.push(file),
            Some(start) => by_start.entry(start).or_default().push(file),
        }
    }
    let mut blobs_by_start = blobs.into_iter().into_group_map_by(|blob| {
        by_start.range(..=row_ids(blob).start).next_back().map(|(start, _)| *start)
    });
    let mut reached = i64::MIN;
    for (start, files) in &by_start {
        let (rows, blobs) =
            (row_ids(&files[0]), blobs_by_start.remove(&Some(*start)).unwrap_or_default());
        let stray = files.iter().find(|file| row_ids(file) != rows || rows.start < reached);
        if let Some(stray) = stray.or(blobs.iter().find(|blob| row_ids(blob).end > rows.end)) {
            return misplaced(stray);
        }
        reached = rows.end;
        let ends = blobs
            .iter()
            .map(|blob| row_ids(blob))
            .chain([rows.clone()])
            .flat_map(|ids| [ids.start, ids.end]);
        for (from, to) in ends.sorted().dedup().tuple_windows() {
            let covering = blobs.iter().rev().filter(|blob| row_ids(blob).contains(&from));
            let newest = covering.unique_by(|blob| &blob.write_cols);
            let positions = (from - start) as u32..(to - start) as u32;
            groups.push(FileGroup {
                column_files: files[1..].iter().chain(newest).cloned().collect(),
                only_rows: (rows != (from..to))
                    .then(|| Arc::new(RoaringBitmap::from_iter(positions))),
                ..FileGroup::new(Arc::clone(&files[0]), &[])?
            });
        }
    }
    blobs_by_start.into_values().flatten().next().map_or(Ok(groups), |stray| misplaced(&stray))
}

fn row_ids(file: &DataFileMeta) -> Range<i64> {
    let start = file.first_row_id.unwrap_or(0);
    start..start.saturating_add(file.row_count)
}

fn misplaced<T>(file: &DataFileMeta) -> Result<T> {
    exec_err!(
        "the row ids of {} line up with those of no other file: roll the table back to an earlier snapshot",
        file.file_name
    )
}
