//! The snapshots whose files a cleanup of one branch must keep.
//!
//! A holder is made from another: a tag from a snapshot, a branch from a tag. Each is looked for
//! after its source, so that one made meanwhile is seen even if its source has gone by then.

use std::sync::Arc;

use datafusion::common::Result;

use super::release::{Garbage, delete_garbage, garbage, remaining_delta};
use crate::format::manifest::{FileKind, ManifestEntry};
use crate::format::snapshot::Snapshot;
use crate::table::snapshots::EARLIEST;
use crate::table::storage::{is_missing, unless_missing};
use crate::table::{AllFiles, Table};

/// Another branch's expiry can take a root away while it is read, but not again and again.
const ATTEMPTS: usize = 16;

/// What the tags of this branch and all other branches hold.
pub(super) async fn pinned_snapshots(table: &Table) -> Result<Vec<Arc<Snapshot>>> {
    let mut pinned = tagged_snapshots(table).await?;
    pinned.extend(held_by_other_branches(table).await?);
    Ok(pinned)
}

pub(super) async fn held_by_other_branches(table: &Table) -> Result<Vec<Arc<Snapshot>>> {
    let mut held = Vec::new();
    for branch in table.other_branches().await? {
        held.extend(held_snapshots(&branch).await?);
    }
    Ok(held)
}

/// This branch's snapshots that can still be read, and those of its tags.
pub async fn held_snapshots(table: &Table) -> Result<Vec<Arc<Snapshot>>> {
    let mut held = unexpired_snapshots(table).await?;
    held.extend(tagged_snapshots(table).await?);
    Ok(held)
}

/// Oldest first, without those whose files an expiry has begun to delete.
pub async fn unexpired_snapshots(table: &Table) -> Result<Vec<Arc<Snapshot>>> {
    let mut snapshots = table.snapshots().await?;
    let earliest = table.hint(EARLIEST).await?;
    let expiring = snapshots.iter().position(|snapshot| Some(snapshot.id) == earliest);
    Ok(snapshots.split_off(expiring.unwrap_or(0)))
}

async fn tagged_snapshots(table: &Table) -> Result<Vec<Arc<Snapshot>>> {
    let tags = table.tags().await?.into_iter();
    Ok(tags.map(|tag| Arc::new(tag.snapshot.without_changelog())).collect())
}

/// What only `outgoing` snapshots use, beside `kept` and the pinned ones, which it returns too.
pub(super) async fn unpinned_garbage(
    table: &Table,
    outgoing: &[Arc<Snapshot>],
    candidates: &[ManifestEntry],
    kept: &[Arc<Snapshot>],
    keeps_changes: bool,
) -> Result<(Garbage, Vec<Arc<Snapshot>>)> {
    let (mut pinned, mut attempts) = (pinned_snapshots(table).await?, 1..ATTEMPTS);
    loop {
        let roots = [kept, &pinned].concat();
        match garbage(table, outgoing, candidates.to_vec(), &roots, keeps_changes).await {
            Err(error) if is_missing(&error) && attempts.next().is_some() => {
                if std::mem::replace(&mut pinned, pinned_snapshots(table).await?) == pinned {
                    return Err(error);
                }
            }
            garbage => return Ok((garbage?, pinned)),
        }
    }
}

/// The files that any of the snapshots holds, as far as their manifests are left.
pub(super) async fn files_held_by(
    table: &Table,
    snapshots: &[Arc<Snapshot>],
) -> Result<Vec<ManifestEntry>> {
    let (mut files, mut previous) = (Vec::new(), None::<&Snapshot>);
    for snapshot in snapshots {
        let follows = previous.is_some_and(|previous| {
            previous.id + 1 == snapshot.id && snapshot.is_child_of(previous) != Some(false)
        });
        let live = match follows {
            true => None,
            false => unless_missing(table.live_entries(Some(snapshot), &AllFiles).await)?,
        };
        files.extend(match live {
            Some(live) => live,
            None => remaining_delta(table, snapshot).await?,
        });
        previous = Some(snapshot);
    }
    files.retain(|entry| entry.kind == FileKind::Add);
    Ok(files)
}

/// Deletes the files of snapshots that are no longer listed, unless some branch holds them.
pub(in crate::table) async fn release(table: &Table, outgoing: &[Arc<Snapshot>]) -> Result<()> {
    // A changelog that outlives its snapshot may need them. Orphan removal can tell.
    if outgoing.is_empty() || table.config().changelog_expiry.is_some() {
        return Ok(());
    }
    let (files, kept) = (files_held_by(table, outgoing).await?, unexpired_snapshots(table).await?);
    let (garbage, _) = unpinned_garbage(table, outgoing, &files, &kept, false).await?;
    delete_garbage(table, garbage).await.map(drop)
}
