//! Creates a snapshot file, and makes sure that it extends the table's history.
//!
//! Expiry frees snapshot ids. A writer that stalled for long enough can therefore create its
//! file although others took that id and went on, and then nobody will ever read it.

use datafusion::common::{DataFusionError, Result};

use crate::format::snapshot::Snapshot;
use crate::table::Table;
use crate::table::commit::CommitFailure;
use crate::table::snapshots::{EARLIEST, LATEST};
use crate::table::storage::CONFIRM_ATTEMPTS;

/// Returns false if another writer was first.
pub(super) async fn publish(
    table: &Table,
    snapshot: &Snapshot,
    parent: Option<&Snapshot>,
) -> Result<bool> {
    let path = table.snapshot_path(snapshot.id);
    if !table.storage().create(&path, snapshot.to_json().into()).await? {
        return Ok(false);
    }
    confirm(table, snapshot, parent).await?;
    let hints: &[_] = if parent.is_none() { &[LATEST, EARLIEST] } else { &[LATEST] };
    for hint in hints {
        if let Err(error) = table.write_hint(hint, snapshot.id).await {
            log::debug!("the hint {hint} of {} is stale: {error}", table.name());
        }
    }
    Ok(true)
}

async fn confirm(table: &Table, snapshot: &Snapshot, parent: Option<&Snapshot>) -> Result<()> {
    let mut cause = String::new();
    for _ in 0..CONFIRM_ATTEMPTS {
        cause = match extends_history(table, snapshot, parent).await {
            Ok(true) => return Ok(()),
            Ok(false) => "the snapshots around it expired meanwhile".to_owned(),
            Err(error) => error.to_string(),
        };
    }
    let (id, name) = (snapshot.id, table.name());
    let unknown = DataFusionError::from(CommitFailure::UnknownOutcome);
    Err(unknown.context(format!("cannot confirm the snapshot {id} of {name}: {cause}")))
}

/// Whether the snapshot is proved to be part of the history. False may mean that it is unknown.
async fn extends_history(
    table: &Table,
    snapshot: &Snapshot,
    parent: Option<&Snapshot>,
) -> Result<bool> {
    // Expiry goes oldest first. So while the parent exists, no other snapshot can have had our id.
    if let Some(parent) = parent
        && table.still_has(parent).await?
    {
        return Ok(true);
    }
    let ids = table.snapshot_ids().await?;
    let Some(&next_id) = ids.iter().find(|&&id| id > snapshot.id) else {
        return Ok(ids.last() == Some(&snapshot.id));
    };
    let next = table.snapshot_at(next_id).await?;
    let (ours, inherited) = (table.delta_list(snapshot).await?, table.base_list(&next).await?);
    let is_child = next.is_child_of(snapshot);
    if is_child == Some(true) || ours.iter().any(|manifest| inherited.contains(manifest)) {
        return Ok(true);
    }
    // If the file is there although no successor is, it was created after its id expired.
    let is_stray = is_child == Some(false) || !table.has_snapshot(snapshot.id + 1).await?;
    if is_stray && table.still_has(snapshot).await? {
        table.storage().delete(vec![table.snapshot_path(snapshot.id)]).await?;
    }
    Ok(false)
}
