//! Gives a table more buckets when writes have made those that it has too large.
//!
//! Other engines write fixed buckets only while every partition has the count in the options. So
//! the option is raised first, and then all partitions follow. Our own writers use the count that
//! a partition has, so they can go on meanwhile, and they finish what was interrupted.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use itertools::Itertools;

use super::rescale::rescale;
use crate::format::manifest::BucketId;
use crate::format::options::BucketMode;
use crate::format::schema_change::SchemaChange;
use crate::table::claim::{self, Claim};
use crate::table::commit::BucketChange;
use crate::table::split::Split;
use crate::table::{AllFiles, Table};

/// Grown buckets hold at most this part of the size at which they grow again.
const ROOM_FACTOR: u64 = 2;
const MOST_BUCKETS: u64 = 4096;

/// Follows a write to the `touched` buckets of a table that has `bucket.growth-size`.
pub(super) async fn grow_table(
    table: &Table,
    touched: &BTreeSet<BucketId>,
    context: &Arc<TaskContext>,
) -> Result<()> {
    let Some((count, limit)) = settings(table) else { return Ok(()) };
    let snapshot = match table.last_seen() {
        Some(seen) => Some(seen),
        None => table.latest_snapshot().await?,
    };
    let splits = table.splits(snapshot.as_deref(), touched).await?;
    if splits.iter().all(|split| split.total_buckets == count && split.size() <= limit) {
        return Ok(());
    }
    let table = table.reload().await?;
    let Some((count, limit)) = settings(&table) else { return Ok(()) };
    let all = table.splits(table.latest_snapshot().await?.as_deref(), &AllFiles).await?;
    let partitions = all.chunk_by(|a, b| a.id.partition == b.id.partition);
    let wanted = grown_count(
        &partitions.map(|it| it.iter().map(Split::size).sum()).collect_vec(),
        count,
        limit,
    );
    if wanted == count && all.iter().all(|split| split.total_buckets == count) {
        return Ok(());
    }
    let moved = async {
        let table = if wanted == count { table.clone() } else { set_count(&table, wanted).await? };
        rescale(&table, &AllFiles, wanted, context).await.map(drop)
    };
    claim::claiming(&table, Claim::Commits, Box::pin(moved)).await
}

/// After a rollback past its growth, gives the table the count that its files have again.
pub async fn follow_rollback(table: &Table) -> Result<()> {
    let Some((count, _)) = settings(table) else { return Ok(()) };
    let latest = table.latest_snapshot().await?;
    let (splits, _) = table.splits_as_stored(latest.as_deref(), &AllFiles).await?;
    match splits.iter().map(|split| split.total_buckets).all_equal_value() {
        Ok(stored) if stored != count && stored > 0 => set_count(table, stored).await.map(drop),
        _ => Ok(()),
    }
}

async fn set_count(table: &Table, count: i32) -> Result<Table> {
    table.alter(&[SchemaChange::SetOption { key: "bucket".into(), value: count.to_string() }]).await
}

/// The count of buckets, and the size at which they grow.
fn settings(table: &Table) -> Option<(i32, u64)> {
    let BucketMode::Fixed { count, .. } = table.config().bucket_mode else { return None };
    Some((count, table.config().bucket_growth_size?.max(1)))
}

/// Growth rewrites every partition, so it waits until those that are too large hold half the table.
fn grown_count(sizes: &[u64], count: i32, limit: u64) -> i32 {
    let room = limit.saturating_mul(count as u64);
    let (large, total) = (sizes.iter().filter(|&&size| size > room), sizes.iter().sum::<u64>());
    let Some(least) = large.clone().min().filter(|_| 2 * large.sum::<u64>() >= total) else {
        return count;
    };
    // A multiple sends the rows of each new bucket from one old one, so they stay in key order.
    let factor = (least * ROOM_FACTOR).div_ceil(room).next_power_of_two();
    (count as u64).saturating_mul(factor).min(MOST_BUCKETS.max(count as u64)) as i32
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_grows_once_most_of_it_is_in_large_buckets() {
        assert_eq!(grown_count(&[100], 1, 100), 1);
        assert_eq!(grown_count(&[101], 1, 100), 4);
        assert_eq!(grown_count(&[2500], 3, 100), 96);
        assert_eq!(grown_count(&[150, 80, 80], 1, 100), 1);
        assert_eq!(grown_count(&[150, 900, 80], 1, 100), 4);
        assert_eq!(grown_count(&[1 << 40], 1, 1), 4096);
    }
}
