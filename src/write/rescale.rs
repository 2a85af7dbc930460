//! Moves the rows of partitions into another number of buckets.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use itertools::Itertools;

use super::commit::{CommitOptions, as_written, commit_without_upkeep};
use super::compact::{CompactGoal, compact_buckets, lingering_retractions};
use super::postponed::assign_buckets;
use super::writer::TableWriter;
use crate::format::binary_row::BinaryRow;
use crate::format::options::ChangelogProducer;
use crate::format::snapshot::RESCALE_PROPERTY;
use crate::merge::engine::Lingering;
use crate::read::{self, ReadRequest};
use crate::table::commit::{Conflict, Guard, Overwrite};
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
    let (splits, mixed) =
        table.splits_as_stored(table.latest_snapshot().await?.as_deref(), filter).await?;
    let unlike = splits
        .into_iter()
        .filter(|split| split.total_buckets != count || mixed.contains(&split.id.partition));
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
    let (splits, mixed) = table.splits_as_stored(snapshot.as_deref(), &only).await?;
    let is_mixed = !mixed.is_empty();
    // An overwrite adds nothing to the changelog, so what is still owed to that is added first.
    let owed = match table.config().changelog_producer {
        ChangelogProducer::Lookup => Some(CompactGoal::Minor),
        ChangelogProducer::FullCompaction => Some(CompactGoal::Full),
        _ => None,
    };
    if let Some(goal) = owed.filter(|_| !is_mixed) {
        Box::pin(compact_buckets(table, &only, goal, Arc::clone(context))).await?;
    }
    let writer =
        TableWriter::open_for_overwrite(table, snapshot.clone(), Arc::clone(context)).await?;
    let mut writer = writer.with_bucket_counts(BTreeMap::from([(partition.clone(), count)]));
    for split in if is_mixed { oldest_first(&splits) } else { splits } {
        let lingering = match is_mixed {
            true => Lingering::All,
            false => lingering_retractions(table, &split.groups).await?,
        };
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
        // The next bucket's keys start again from the lowest.
        writer.flush().await?;
    }
    let options = CommitOptions {
        overwrite: Some(Overwrite::Partitions(vec![partition.clone()])),
        guards: vec![Guard::not_written(only.into_iter().collect())],
        properties: BTreeMap::from_iter(
            (!is_mixed).then(|| (RESCALE_PROPERTY.to_owned(), count.to_string())),
        ),
        ..CommitOptions::default()
    };
    commit_without_upkeep(table, writer.finish().await?, options, Arc::clone(context))
        .await
        .map(drop)
}

/// Each group by itself. Sequence numbers do not order the files of different buckets, so the time
/// of the write does.
fn oldest_first(splits: &[Split]) -> Vec<Split> {
    let groups = splits.iter().flat_map(|split| split.groups.iter().map(move |it| (split, it)));
    let groups = groups.sorted_by_key(|(_, group)| {
        (Reverse(group.level()), group.key_file.creation_time, group.key_file.max_sequence_number)
    });
    groups.map(|(split, group)| split.with_groups(vec![group.clone()])).collect()
}
