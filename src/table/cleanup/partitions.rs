//! Drops partitions that are older than a time (`PartitionExpire`).

use chrono::{NaiveDateTime, TimeDelta};
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use itertools::Itertools;

use super::partition_time::partition_time;
use crate::format::binary_row::BinaryRow;
use crate::format::manifest::ManifestEntry;
use crate::format::options::{PartitionExpiry, PartitionExpiryStrategy};
use crate::format::paths::partition_path;
use crate::table::commit::{Commit, CommitKind, Conflict, Guard, Overwrite};
use crate::table::{AllFiles, Table};

/// Returns the partitions that it dropped, oldest first.
pub async fn expire_partitions(table: &Table, expiry: &PartitionExpiry) -> Result<Vec<BinaryRow>> {
    expire_partitions_as_of(table, expiry, None).await
}

/// Java's writer remembers when it last checked. Ours may live for one statement, so a check is
/// due whenever an interval begins, and the commits within it carry that check out.
pub(super) async fn expire_partitions_when_due(table: &Table) -> Result<()> {
    let expiry = &table.config().partition_expiry;
    let check = expiry.check_interval.map(|interval| {
        let since_due = table.environment().now_millis() % interval.as_millis() as i64;
        table.environment().wall_time() - TimeDelta::milliseconds(since_due)
    });
    expire_partitions_as_of(table, expiry, check).await.map(drop)
}

async fn expire_partitions_as_of(
    table: &Table,
    expiry: &PartitionExpiry,
    check: Option<NaiveDateTime>,
) -> Result<Vec<BinaryRow>> {
    if table.schema().partition_keys.is_empty() {
        return plan_err!("{} has no partitions to expire", table.name());
    }
    let table = &table.with_retry_budget(None);
    loop {
        let base = table.latest_snapshot().await?;
        let files = table.live_entries(base.as_deref(), &AllFiles).await?;
        let expired = expired_partitions(table, &files, expiry, check)?;
        if expired.is_empty() {
            return Ok(expired);
        }
        let mut commit = Commit::new(CommitKind::Overwrite, base);
        commit.overwrite = Some(Overwrite::Partitions(expired.clone()));
        if expiry.strategy == PartitionExpiryStrategy::UpdateTime {
            // A partition that is written meanwhile is no longer old.
            commit.guards.push(Guard::not_written(expired.iter().cloned().collect()));
        }
        match table.commit(&commit).await {
            Err(error) if Conflict::of(&error).is_some() => {
                table.retry().pause_or_give_up(table.name()).await?;
            }
            committed => return committed.map(|_| expired),
        }
    }
}

/// Times in partition values and manifests are on the writer's wall clock.
fn expired_partitions(
    table: &Table,
    files: &[ManifestEntry],
    expiry: &PartitionExpiry,
    check: Option<NaiveDateTime>,
) -> Result<Vec<BinaryRow>> {
    let age = expiry.time.ok_or_else(|| {
        plan_datafusion_err!(
            "give expiration_time, or set partition.expiration-time on {}",
            table.name()
        )
    })?;
    let age = TimeDelta::from_std(age).unwrap_or(TimeDelta::MAX);
    let now = check.unwrap_or_else(|| table.environment().wall_time());
    let cutoff = now.checked_sub_signed(age).unwrap_or(NaiveDateTime::MIN);
    let fields = table.schema().partition_fields();

    let (mut expired, mut undated) = (Vec::new(), Vec::new());
    for files in files.chunk_by(|a, b| a.id.partition == b.id.partition) {
        let partition = &files[0].id.partition;
        let first_written = files.iter().map(|entry| entry.file.creation_time).min().flatten();
        if check.is_some_and(|check| first_written > Some(check.and_utc().timestamp_millis())) {
            continue;
        }
        let millis = match expiry.strategy {
            PartitionExpiryStrategy::UpdateTime => {
                files.iter().map(|entry| entry.file.creation_time.unwrap_or(i64::MAX)).max()
            }
            PartitionExpiryStrategy::ValuesTime => {
                let time = partition_time(table, partition, expiry)?;
                time.map(|time| time.and_utc().timestamp_millis())
            }
        };
        match millis {
            Some(millis) if millis >= cutoff.and_utc().timestamp_millis() => {}
            Some(millis) => expired.push((millis, partition.clone())),
            None => undated.push(partition),
        }
    }
    if let Some(example) = undated.first() {
        log::warn!(
            "{} partitions of {} never expire, as they hold no time, such as {}: see partition.timestamp-formatter",
            undated.len(),
            table.name(),
            partition_path(example, &fields, table.config())?
        );
    }
    Ok(expired.into_iter().sorted().take(expiry.max_num).map(|(_, row)| row).collect())
}
