//! Finds the stored rows of the keys that a compaction lifts.

use std::sync::Arc;

use datafusion::common::Result;
use itertools::Itertools;

use super::BucketCompaction;
use crate::read::{self, ReadRequest, ScanColumn};
use crate::table::split::FileGroup;

/// Those of `stored`, all above level 0, that hold a key of `fresh`, each narrowed to such rows.
pub async fn rows_with_keys_of(
    job: &BucketCompaction,
    fresh: &[FileGroup],
    stored: &[FileGroup],
) -> Result<Vec<FileGroup>> {
    let candidates = stored.iter().filter(|old| fresh.iter().any(|new| new.overlaps(old)));
    let candidates = candidates
        .cloned()
        .sorted_by_key(|group| (group.level(), group.min_key.clone()))
        .collect_vec();
    if candidates.is_empty() {
        return Ok(candidates);
    }
    let keys =
        job.table.schema().key_fields().iter().map(|key| ScanColumn::Field(key.id)).collect();
    let wanted = ReadRequest { ordered: true, keep_retractions: true, ..ReadRequest::new(keys) };
    let (wanted, context) = (job.read(fresh.to_vec(), wanted).await?, job.reading_context());
    let searched =
        read::stored_keys(&job.table, job.split.with_groups(candidates.clone()), &context).await?;
    let found = candidates.into_iter().zip(searched.rows_with_keys(wanted, &context).await?);
    let found = found.filter(|(_, rows)| !rows.is_empty());
    Ok(found.map(|(group, rows)| FileGroup { only_rows: Some(Arc::new(rows)), ..group }).collect())
}
