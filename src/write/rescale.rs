//! Moves the rows of partitions into another number of buckets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use itertools::Itertools;

use super::commit::{CommitOptions, as_written, commit_without_upkeep};
use super::compact::lingering_retractions;
use super::postponed::assign_buckets;
use super::writer::TableWriter;
use crate::format::binary_row::BinaryRow;
use crate::merge::engine::Lingering;
use crate::read::{self, ReadRequest};
use crate::table::commit::{BucketChange, Conflict, Guard, Overwrite};
use crate::table::split::Split;
use crate::table::{ScanFilter, Table};

/// Gives each partition that the filter keeps `count` buckets, in a commit of its own. Where
/// buckets are fixed, that must be the table's count. Returns how many were rewritten.
pub async fn rescale(
    table: &Table,
    filter: &dyn ScanFilter,
    count: i32,
    context: &Arc<TaskContext>,
) -> Result<u64> {
    let splits = table.splits(table.latest_snapshot().await?.as_deref(), filter).await?;
    let unlike = splits.into_iter().filter(|split| split.total_buckets != count);
    let partitions = unlike.map(|split| split.id.partition).dedup().collect_vec();
    for partition in &partitions {
        let table = &table.with_retry_budget(None);
        while let Err(error) = rewrite(table, partition, count, context).await {
            if Conflict::of(&error).is_none() || !table.retry().pause().await {
                return Err(error);
            }
        }
    }
    Ok(partitions.len() as u64)
}

/// Where buckets are postponed, rescales the partitions that a commit has made too large for
/// theirs. A partition starts with one bucket, since a write does not know its size ahead.
pub(super) async fn grow_partitions(
    table: &Table,
    changes: &[BucketChange],
    context: &Arc<TaskContext>,
) -> Result<()> {
    let options = table.config().postpone;
    let partitions: BTreeSet<_> =
        changes.iter().map(|change| change.id.partition.clone()).collect();
    let added: BTreeSet<_> =
        changes.iter().flat_map(|change| &change.added).map(|file| &file.file_name).collect();
    let splits = table.splits(table.latest_snapshot().await?.as_deref(), &partitions).await?;
    for buckets in splits.chunk_by(|a, b| a.id.partition == b.id.partition) {
        let filled = options.count_for(
            buckets.iter().map(Split::row_count).sum(),
            buckets.iter().map(Split::size).sum(),
        );
        let is_new = buckets
            .iter()
            .flat_map(|split| &split.groups)
            .all(|group| added.contains(&group.key_file.file_name));
        let tolerance =
            if is_new && options.default_count.is_none() { 1 } else { options.load_factor };
        let wanted = (filled as u64).next_power_of_two().min(options.max_count as u64) as i32;
        let Split { id, total_buckets, .. } = &buckets[0];
        if filled as u64 > *total_buckets as u64 * tolerance && wanted > *total_buckets {
            rescale(table, &BTreeSet::from([id.partition.clone()]), wanted, context).await?;
        }
    }
    Ok(())
}

async fn rewrite(
    table: &Table,
    partition: &BinaryRow,
    count: i32,
    context: &Arc<TaskContext>,
) -> Result<()> {
    let only = BTreeSet::from([partition.clone()]);
    // The overwrite removes postponed files too, so none may be left in the snapshot that it reads.
    let snapshot = loop {
        let snapshot = table.latest_snapshot().await?;
        if table.postponed_splits(snapshot.as_deref(), &only).await?.is_empty() {
            break snapshot;
        }
        assign_buckets(table, &only, context).await?;
    };
    let table = &table.reload().await?;
    let writer =
        TableWriter::open_for_overwrite(table, snapshot.clone(), Arc::clone(context)).await?;
    let mut writer = writer.with_bucket_counts(BTreeMap::from([(partition.clone(), count)]));
    for split in table.splits(snapshot.as_deref(), &only).await? {
        let lingering = lingering_retractions(table, &split.groups).await?;
        let request = ReadRequest {
            merge: true,
            keep_retractions: lingering != Lingering::None,
            ..as_written(table)
        };
        writer
            .write_stored(
                lingering.filter(read::stream(table, split, request, Arc::clone(context)).await?),
            )
            .await?;
    }
    let options = CommitOptions {
        overwrite: Some(Overwrite::Partitions(vec![partition.clone()])),
        guards: vec![Guard::not_written(only.into_iter().collect())],
        ..CommitOptions::default()
    };
    commit_without_upkeep(table, writer.finish().await?, options, Arc::clone(context))
        .await
        .map(drop)
}
