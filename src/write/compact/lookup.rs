//! Finds the stored rows of the keys that a compaction lifts, reading key columns only.

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{UInt32Type, UInt64Type};
use datafusion::common::Result;
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::BucketCompaction;
use super::align::KeyAligner;
use crate::read::{ReadRequest, ScanColumn};
use crate::table::split::FileGroup;

/// Those of `stored`, all above level 0, that hold a key of `fresh`, each narrowed to such rows.
pub async fn rows_with_keys_of(
    job: &BucketCompaction,
    fresh: &[FileGroup],
    stored: &[FileGroup],
) -> Result<Vec<FileGroup>> {
    let candidates = stored.iter().filter(|old| fresh.iter().any(|new| new.overlaps(old)));
    let levels = candidates
        .cloned()
        .sorted_by(|a, b| a.min_key.cmp(&b.min_key))
        .into_group_map_by(FileGroup::level);
    let mut found = Vec::new();
    for (_, run) in levels.into_iter().sorted_by_key(|(level, _)| *level) {
        let positions = positions_in_run(job, fresh, &run).await?;
        let narrowed = run.into_iter().zip(positions).filter(|(_, rows)| !rows.is_empty());
        found.extend(
            narrowed.map(|(group, rows)| FileGroup { only_rows: Some(Arc::new(rows)), ..group }),
        );
    }
    Ok(found)
}

async fn positions_in_run(
    job: &BucketCompaction,
    fresh: &[FileGroup],
    run: &[FileGroup],
) -> Result<Vec<RoaringBitmap>> {
    let keys =
        job.table.schema().key_fields().iter().map(|key| ScanColumn::Field(key.id)).collect_vec();
    let width = keys.len();
    let wanted =
        ReadRequest { ordered: true, keep_retractions: true, ..ReadRequest::new(keys.clone()) };
    let stored = ReadRequest {
        merge: false,
        keep_retractions: true,
        ..ReadRequest::new([keys, vec![ScanColumn::Group, ScanColumn::RowIndex]].concat())
    };
    let mut aligned = KeyAligner::new(
        job.read(fresh.to_vec(), wanted).await?,
        job.read(run.to_vec(), stored).await?,
        (0..width).collect(),
    )?;
    let mut positions = vec![RoaringBitmap::new(); run.len()];
    while let Some(step) = aligned.next().await?.filter(|_| !aligned.left_has_ended()) {
        let groups = step.right.column(width).as_primitive::<UInt32Type>();
        let rows = step.right.column(width + 1).as_primitive::<UInt64Type>();
        for hit in step.pairs.into_iter().filter_map(|(wanted, stored)| wanted.and(stored)) {
            positions[groups.value(hit as usize) as usize].insert(rows.value(hit as usize) as u32);
        }
    }
    Ok(positions)
}
