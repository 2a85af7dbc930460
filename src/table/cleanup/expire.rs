//! Expires the oldest snapshots (`ExpireSnapshotsImpl`).
//!
//! Snapshot files go last and oldest first: a commit relies on that order to confirm itself.

use std::sync::Arc;

use datafusion::common::{Result, exec_err, plan_err};

use super::changelogs::keep_changes;
use super::release::{
    MetadataFiles, delete_garbage, remaining_delta, remaining_entries, remaining_manifests,
};
use super::roots::{pinned_snapshots, unpinned_garbage};
use crate::format::manifest::{FileKind, ManifestEntry};
use crate::format::options::Retention;
use crate::format::snapshot::Snapshot;
use crate::table::Table;
use crate::table::look_back::first_carrier;
use crate::table::snapshots::{CHANGELOG, EARLIEST, numbered_path};
use crate::table::storage::{concurrently, is_missing};
use crate::table::tags::is_expiring;

#[derive(Clone, Copy, Debug, Default)]
pub struct Expired {
    pub snapshots: u64,
    /// Of every kind, snapshot files included.
    pub files: u64,
}

/// Returns how many snapshots were expired.
pub async fn expire_snapshots(table: &Table, retention: &Retention) -> Result<u64> {
    table.check_writable()?;
    if let Some(max) = retention.retain_max.filter(|&max| max < retention.retain_min.max(1)) {
        let min = retention.retain_min.max(1);
        return plan_err!("cannot keep at most {max} snapshots and at least {min}");
    }
    let Some(latest) = table.latest_snapshot().await? else { return Ok(0) };
    let (first, strays) = earliest_id(table, latest.id).await?;
    let end = first_to_keep(table, first, latest, retention).await?;
    if end <= first {
        return Ok(0);
    }

    let ids = strays.into_iter().chain(first..end);
    let outgoing = concurrently(ids.map(|id| table.find_snapshot(id))).await?;
    let outgoing: Vec<_> = outgoing.into_iter().flatten().collect();
    // If it is missing, another expiry has gone further.
    let Some(end) = table.find_snapshot(end).await? else { return Ok(0) };

    let successors = outgoing.iter().chain([&end]).skip(1);
    let mut retired =
        concurrently(successors.map(|next| remaining_delta(table, next))).await?.concat();
    retired.retain(|entry| entry.kind == FileKind::Delete);
    match expire(table, &outgoing, retired, &end, table.config().changelog_expiry.is_some()).await {
        Err(error) if is_missing(&error) && is_expiring(table, &end).await? => Ok(0),
        expired => Ok(expired?.snapshots),
    }
}

/// Expires every snapshot before `end` and every long-lived changelog, whatever the retention
/// and the consumers, with each file that one of their manifests names.
pub async fn expire_all_before(table: &Table, end: &Arc<Snapshot>) -> Result<Expired> {
    table.check_writable()?;
    let changelogs = table.numbered(table.history_root(), CHANGELOG).await?;
    let mut outgoing = table.snapshots().await?;
    outgoing.retain(|snapshot| snapshot.id < end.id);
    if !table.still_has(end).await? {
        return exec_err!("the snapshot {} of {} is no longer there", end.id, table.name());
    }
    outgoing.splice(..0, changelogs.iter().cloned());
    let mut listed = MetadataFiles::default();
    for snapshot in &outgoing {
        listed.add_manifests(remaining_manifests(table, snapshot).await?);
    }
    let manifests: Vec<_> = listed.manifests.into_values().collect();
    let mut expired =
        expire(table, &outgoing, remaining_entries(table, &manifests).await?, end, false).await?;
    let paths = changelogs.iter().map(|log| numbered_path(table.history_root(), CHANGELOG, log.id));
    expired.files += table.storage().delete(paths.collect()).await?;
    Ok(expired)
}

async fn expire(
    table: &Table,
    outgoing: &[Arc<Snapshot>],
    candidates: Vec<ManifestEntry>,
    end: &Arc<Snapshot>,
    keeps_changes: bool,
) -> Result<Expired> {
    let kept = std::slice::from_ref(end);
    let (mut garbage, pinned) =
        unpinned_garbage(table, outgoing, &candidates, kept, keeps_changes).await?;
    // From here on no outgoing snapshot can be tagged, but one may just have been.
    table.write_hint(EARLIEST, end.id).await?;
    if pinned_snapshots(table).await? != pinned {
        (garbage, _) = unpinned_garbage(table, outgoing, &candidates, kept, keeps_changes).await?;
    }
    let mut files = 0;
    if let Some(folder) = table.iceberg() {
        files += folder.expire(end.id).await?;
    }
    files += delete_garbage(table, garbage).await?;
    let outgoing: Vec<_> = outgoing.iter().filter(|snapshot| snapshot.id < end.id).collect();
    if keeps_changes {
        keep_changes(table, &outgoing).await?;
    }
    let mut snapshots = 0;
    for snapshot in outgoing {
        snapshots += table.storage().delete(vec![table.snapshot_path(snapshot.id)]).await?;
    }
    Ok(Expired { snapshots, files: files + snapshots })
}

/// Whether even the oldest was committed within the time that snapshots are kept.
pub(super) async fn has_only_young_snapshots(table: &Table) -> Result<bool> {
    let Some(id) = table.hint(EARLIEST).await? else { return Ok(false) };
    let (has_older, oldest, next) = futures::try_join!(
        table.has_snapshot(id - 1),
        table.find_snapshot(id),
        table.find_snapshot(id + 1)
    )?;
    let cutoff = table.environment().millis_ago(table.config().snapshot_expiry.time_retained);
    // As in `first_to_keep`, a snapshot is in use until its successor is committed.
    let in_use = oldest.map(|oldest| next.unwrap_or(oldest).time_millis);
    Ok(!has_older && in_use.is_some_and(|time| time > cutoff))
}

/// Where the unbroken run of ids that ends at `latest` starts, and any ids before a gap.
pub(super) async fn earliest_id(table: &Table, latest: i64) -> Result<(i64, Vec<i64>)> {
    if let Some(hint) = table.hint(EARLIEST).await?.filter(|&hint| hint <= latest)
        && !table.has_snapshot(hint - 1).await?
        && table.has_snapshot(hint).await?
        && (hint == latest || table.has_snapshot(hint + 1).await?)
    {
        return Ok((hint, Vec::new()));
    }
    let mut ids = table.snapshot_ids().await?;
    ids.retain(|&id| id < latest);
    let mut first = latest;
    while let Some(id) = ids.pop_if(|id| *id == first - 1) {
        first = id;
    }
    Ok((first, ids))
}

async fn first_to_keep(
    table: &Table,
    first: i64,
    latest: Arc<Snapshot>,
    retention: &Retention,
) -> Result<i64> {
    let count = |count: u64| i64::try_from(count).unwrap_or(i64::MAX);
    let oldest_of_last = |snapshots: u64| (latest.id + 1).saturating_sub(count(snapshots.max(1)));
    let bound =
        oldest_of_last(retention.retain_min).min(first.saturating_add(count(retention.limit)));
    let mut end = retention.retain_max.map_or(first, oldest_of_last).max(first).min(bound);
    // A reader may have begun on a snapshot at any time until its successor was committed.
    let cutoff = table.environment().millis_ago(retention.time_retained);
    let mut step = 1;
    while end < bound {
        let ids = end + 1..=bound.min(end + step);
        let successors = concurrently(ids.map(|id| table.find_snapshot(id))).await?;
        let is_old = |next: &&Option<Arc<Snapshot>>| {
            next.as_ref().is_none_or(|next| next.time_millis <= cutoff)
        };
        let old = successors.iter().take_while(is_old).count();
        end += old as i64;
        if old < successors.len() {
            break;
        }
        step *= 4;
    }
    if end <= first {
        return Ok(first);
    }
    let consumed = table.consumers().await?.into_iter().map(|(_, next)| next).min();
    let carrier = first_carrier(table, first..end, latest).await?;
    let shown = match table.iceberg() {
        Some(folder) => folder.shown_snapshot().await?.filter(|shown| *shown >= first),
        None => None,
    };
    Ok(consumed.into_iter().chain(carrier).chain(shown).fold(end, i64::min))
}
