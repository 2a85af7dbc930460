//! Joins the small files of an append table, or sorts all of them.

use std::collections::BTreeSet;

use datafusion::common::Result;

use super::{BucketCompaction, CompactGoal, CompactOutcome, layout};
use crate::read;
use crate::table::compaction::pick_small_files;

pub async fn compact(job: &BucketCompaction, outcome: &mut CompactOutcome) -> Result<()> {
    let mut sets = match job.goal {
        CompactGoal::Cluster(_) => vec![(0..job.split.groups.len()).collect()],
        _ => pick_small_files(&job.split, job.table.config(), job.goal.urge(&job.table)),
    };
    let picked: BTreeSet<usize> = sets.iter().flatten().copied().collect();
    for (index, group) in job.split.groups.iter().enumerate() {
        if !picked.contains(&index) && layout::must_rewrite(job, group).await? {
            sets.push(vec![index]);
        }
    }
    for set in sets {
        let groups: Vec<_> = set.into_iter().map(|index| job.split.groups[index].clone()).collect();
        let first_number = groups.iter().map(|group| group.key_file.min_sequence_number).min();
        let mut writer = job.writer_at(0)?.numbered_from(first_number.unwrap_or(0));
        let mut request =
            read::ReadRequest { merge: false, ..read::ReadRequest::all_fields(job.table.schema()) };
        if job.table.config().row_tracking {
            request.columns.extend([read::ScanColumn::RowId, read::ScanColumn::RowVersion]);
            writer = writer.tracking_rows();
        }
        match job.goal {
            CompactGoal::Cluster(clustering) => {
                writer.write_all(clustering.sorted(job, request).await?).await?
            }
            _ => job.copy(groups.clone(), request, &mut writer).await?,
        }
        outcome.replace(&groups, writer).await?;
    }
    Ok(())
}
