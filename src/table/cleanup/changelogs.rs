//! The changes of commits whose snapshots have expired (`ExpireChangelogImpl`).
//!
//! Such a commit's snapshot file moves to `changelog/`. It then holds only what a reader of changes
//! needs: the changelog files, or in a table without a producer the files that writes added.

use std::sync::Arc;

use datafusion::common::Result;
use itertools::Itertools;

use super::expire::earliest_id;
use super::release::{delete_garbage, garbage, remaining_delta, remaining_manifests};
use super::roots::pinned_snapshots;
use crate::format::manifest::FileKind;
use crate::format::options::Retention;
use crate::format::snapshot::Snapshot;
use crate::table::Table;
use crate::table::snapshots::{CHANGELOG, EARLIEST, LATEST, numbered_path, read_hint};
use crate::table::storage::concurrently;

/// Keeps the changes of snapshots that are about to be deleted, given oldest first.
pub(super) async fn keep_changes(table: &Table, outgoing: &[&Arc<Snapshot>]) -> Result<()> {
    for snapshot in outgoing {
        let path = numbered_path(table.history_root(), CHANGELOG, snapshot.id);
        table.storage().put(&path, snapshot.to_json().into()).await?;
    }
    match outgoing.last() {
        Some(last) => write_hint(table, LATEST, last.id).await,
        None => Ok(()),
    }
}

/// Returns how many were expired. As in Java, the newest stays.
pub async fn expire_changelogs(table: &Table, retention: &Retention) -> Result<u64> {
    table.check_writable()?;
    let Some(latest) = table.latest_snapshot().await? else { return Ok(0) };
    let (Some(first), (earliest, _)) =
        (first_id(table).await?, earliest_id(table, latest.id).await?)
    else {
        return Ok(0);
    };
    let count = |count: u64| i64::try_from(count).unwrap_or(i64::MAX);
    let oldest_of_last = |commits| (latest.id + 1).saturating_sub(count(commits));
    let consumed = table.consumers().await?.into_iter().map(|(_, next)| next);
    let bounds = [
        earliest - 1,
        oldest_of_last(retention.retain_min),
        first.saturating_add(count(retention.limit)),
    ];
    let bound = consumed.chain(bounds).fold(i64::MAX, i64::min);
    let too_many_before = retention.retain_max.map_or(first, oldest_of_last);
    let cutoff = table.environment().millis_ago(retention.time_retained);

    let mut outgoing = Vec::new();
    for id in first..=bound {
        match table.find_numbered(table.history_root(), CHANGELOG, id).await? {
            Some(log) if id < bound && (id < too_many_before || log.time_millis < cutoff) => {
                outgoing.push(log)
            }
            Some(_) if outgoing.is_empty() => break,
            Some(kept) => {
                delete(table, &outgoing, Some(&kept), earliest).await?;
                write_hint(table, EARLIEST, id).await?;
                return Ok(outgoing.len() as u64);
            }
            None => {}
        }
    }
    Ok(0)
}

/// Returns how many there were.
pub async fn delete_changelogs(table: &Table) -> Result<u64> {
    table.check_writable()?;
    let Some(latest) = table.latest_snapshot().await? else { return Ok(0) };
    let (earliest, _) = earliest_id(table, latest.id).await?;
    let mut all = table.numbered(table.history_root(), CHANGELOG).await?;
    all.retain(|log| log.id < earliest);
    delete(table, &all, None, earliest).await?;
    Ok(all.len() as u64)
}

/// `next` is the oldest that stays, and `earliest` the id of the oldest snapshot.
async fn delete(
    table: &Table,
    outgoing: &[Arc<Snapshot>],
    next: Option<&Snapshot>,
    earliest: i64,
) -> Result<()> {
    let mut roots = vec![table.snapshot_at(earliest).await?];
    roots.extend(pinned_snapshots(table).await?);
    let mut retired =
        concurrently(outgoing.iter().map(|log| remaining_delta(table, log))).await?.concat();
    retired.retain(|entry| entry.kind == FileKind::Delete);
    let mut garbage = garbage(table, outgoing, retired, &roots, false).await?;
    if let Some(next) = next {
        garbage.spare_manifests(&remaining_manifests(table, next).await?);
    }
    delete_garbage(table, garbage).await?;
    let paths = outgoing.iter().map(|log| numbered_path(table.history_root(), CHANGELOG, log.id));
    table.storage().delete(paths.collect_vec()).await.map(drop)
}

/// The hint saves listing a folder that has a file for each commit of many days.
async fn first_id(table: &Table) -> Result<Option<i64>> {
    let (root, storage) = (table.history_root(), table.storage());
    if let Some(hint) = read_hint(storage, root, CHANGELOG, EARLIEST).await?
        && storage.exists(&numbered_path(root, CHANGELOG, hint)).await?
        && !storage.exists(&numbered_path(root, CHANGELOG, hint - 1)).await?
    {
        return Ok(Some(hint));
    }
    let first = table.ids(root, CHANGELOG).await?.first().copied();
    if let Some(first) = first {
        write_hint(table, EARLIEST, first).await?;
    }
    Ok(first)
}

async fn write_hint(table: &Table, name: &'static str, id: i64) -> Result<()> {
    table
        .storage()
        .put_hint(&table.history_folder(CHANGELOG).join(name), id.to_string().into())
        .await
}
