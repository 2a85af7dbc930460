//! Rolls a table back. Snapshots and tags go first and then their files, so a crash leaves orphans,
//! but never a version that is listed and cannot be read.

use std::sync::Arc;

use datafusion::common::{Result, exec_err};

use super::release::{delete_garbage, garbage};
use super::roots::{files_held_by, held_by_other_branches};
use crate::format::options::TimeTravel;
use crate::format::snapshot::{Snapshot, Tag};
use crate::table::Table;
use crate::table::snapshots::{CHANGELOG, LATEST, numbered_path};
use crate::table::tags::{check_not_behind_lifted_fence, check_not_expiring, tag_path};

/// Makes an earlier version the latest, and deletes the snapshots and tags after it.
/// The table must be idle. After a crash it is at some version in between.
pub async fn rollback(table: &Table, version: &TimeTravel) -> Result<Arc<Snapshot>> {
    table.check_writable()?;
    let target = table.snapshot_for(version).await?;
    check_not_behind_lifted_fence(table, &target, "roll back to")?;
    let tags = table.tags().await?;
    if !tags.iter().any(|tag| tag.snapshot.is_same_commit(&target)) {
        check_not_expiring(table, &target).await?;
    }
    table.history().rollback(table, &target, tags).await?;
    Ok(target)
}

pub(in crate::table) async fn rollback_folder(
    table: &Table,
    target: &Arc<Snapshot>,
    tags: Vec<Tag>,
) -> Result<()> {
    let (later_tags, tags): (Vec<_>, Vec<_>) =
        tags.into_iter().partition(|tag| tag.snapshot.id > target.id);
    let mut later = table.snapshots().await?;
    later.retain(|snapshot| snapshot.id > target.id);
    let mut changelogs = table.numbered(table.history_root(), CHANGELOG).await?;
    changelogs.retain(|changelog| changelog.id >= target.id);

    // Changes that have outlived the target's snapshot come back with it.
    let with_changes = changelogs.iter().find(|changelog| changelog.is_same_commit(target));
    let restored = with_changes
        .map_or_else(|| Snapshot::clone(target).without_changelog(), |it| Snapshot::clone(it));
    later.splice(..0, changelogs.iter().filter(|log| log.id > target.id).cloned());

    let tagged = |tag: &Tag| Arc::new(tag.snapshot.clone().without_changelog());
    let mut roots = vec![Arc::clone(target), Arc::new(restored.clone())];
    roots.extend(tags.iter().map(tagged));
    roots.extend(held_by_other_branches(table).await?);
    let outgoing: Vec<_> = later.iter().cloned().chain(later_tags.iter().map(tagged)).collect();
    let garbage =
        garbage(table, &outgoing, files_held_by(table, &outgoing).await?, &roots, false).await?;

    restore(table, &restored).await?;
    let tag_paths = later_tags.iter().map(|tag| tag_path(table, &tag.name));
    let mut paths = tag_paths.collect::<Result<Vec<_>>>()?;
    paths.extend(
        changelogs.iter().map(|log| numbered_path(table.history_root(), CHANGELOG, log.id)),
    );
    table.storage().delete(paths).await?;
    for snapshot in later.iter().rev() {
        table.storage().delete(vec![table.snapshot_path(snapshot.id)]).await?;
    }
    table.write_hint(LATEST, target.id).await?;
    table.lower_earliest(target.id).await?;
    delete_garbage(table, garbage).await.map(drop)
}

/// Brings back the snapshot of a tag, if it has expired.
async fn restore(table: &Table, target: &Snapshot) -> Result<()> {
    let Some(existing) = table.find_snapshot(target.id).await? else {
        let path = table.snapshot_path(target.id);
        return table.storage().create(&path, target.to_json().into()).await.map(drop);
    };
    if !existing.is_same_commit(target) {
        return exec_err!(
            "the tag is not part of the history of {}: its snapshot {} is another one now",
            table.name(),
            target.id
        );
    }
    Ok(())
}
