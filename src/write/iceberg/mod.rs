//! Shows the table to Iceberg readers, from the same data files, as of its last commit.
//!
//! Say the file A holds the keys 1 to 9, and an upsert has just added B with key 5.
//!
//! 1. [`refresh`] finds that the last version shows an older snapshot than the latest.
//! 2. [`rewrites`] compacts what no Iceberg reader could take as it is, such as versions that fold.
//!    Here there is nothing.
//! 3. [`hidden`] merges the bucket before and after, but only for the keys of B. Row 4 of A was
//!    visible, and no longer is.
//! 4. [`version`] writes that position to a delete file, makes the manifests that have changed, and
//!    publishes the next version in the table's `iceberg` folder.
//!
//! A version depends only on the table's state, and never on what the last commit did. So any later
//! refresh mends one that a crash or another engine has left out.

mod hidden;
mod rewrites;
mod version;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::TaskContext;

use self::version::NextVersion;
use super::postponed::assign_buckets;
use crate::format::options::TimeTravel;
use crate::format::snapshot::Snapshot;
use crate::table::iceberg::{IcebergFolder, Ledger};
use crate::table::storage::is_missing;
use crate::table::{AllFiles, Table, TableName};

/// The commit stands whatever happens here, so a failure only warns.
pub async fn refresh_or_warn(table: &Table, context: &Arc<TaskContext>) {
    warn(table.name(), refresh(table, context).await);
}

pub fn warn(name: &TableName, outcome: Result<()>) {
    if let Err(error) = outcome {
        let cause = error.strip_backtrace();
        log::warn!(
            "Iceberg readers see {name} as it was until its next commit or sys.compact: {cause}"
        );
    }
}

async fn refresh(table: &Table, context: &Arc<TaskContext>) -> Result<()> {
    let is_outdated = table.last_seen().is_some_and(|seen| seen.schema_id > table.schema().id);
    if table.iceberg().is_none() && !is_outdated {
        return Ok(());
    }
    Box::pin(show_latest(&table.with_retry_budget(None), true, context)).await
}

/// A refresh that also starts over if a file of the last version is lost or cut short.
pub async fn mend(table: &Table, context: &Arc<TaskContext>) -> Result<()> {
    match table.iceberg() {
        Some(_) => Box::pin(show_latest(&table.with_retry_budget(None), false, context)).await,
        None => Ok(()),
    }
}

async fn show_latest(
    table: &Table,
    mut is_trusting: bool,
    context: &Arc<TaskContext>,
) -> Result<()> {
    loop {
        let handle = table.reload().await?;
        let Some(folder) = handle.iceberg() else { return Ok(()) };
        if handle.config().postpone.merges_on_read {
            assign_buckets(&handle, &AllFiles, context).await?;
        }
        // The head is read first, so that a version of a newer snapshot makes this attempt lose.
        let next = NextVersion::after_head(&handle, &folder, is_trusting, context).await?;
        let snapshot = table.latest_snapshot().await?;
        let outcome = match table.reload().await?.schema().id == handle.schema().id {
            true => show(&handle, next, snapshot.clone(), true, context).await,
            false => Ok(Outcome::Overtaken),
        };
        let is_latest = || async {
            let (latest, schema) = (table.latest_snapshot().await?, table.reload().await?);
            Result::<_>::Ok(latest == snapshot && schema.schema().id == handle.schema().id)
        };
        match outcome {
            Ok(Outcome::WasShown) => return Ok(()),
            Ok(Outcome::Shown) if is_latest().await? => return Ok(()),
            // The writer that came meanwhile may have made a later version, and its hint been lost.
            Ok(Outcome::Shown) => return repair_hint(&folder).await,
            Ok(Outcome::Compacted) => {}
            Ok(Outcome::Overtaken) => is_trusting = false,
            // Expiry may have taken what was being read.
            Err(error) if is_missing(&error) && !is_latest().await? => {}
            Err(error) => return Err(error),
        }
        table.retry().pause_or_give_up(table.name()).await?;
    }
}

async fn repair_hint(folder: &IcebergFolder<'_>) -> Result<()> {
    while let Some(head) = folder.head(false).await?.filter(|head| !head.is_hinted) {
        folder.write_hint(head.number).await?;
    }
    Ok(())
}

enum Outcome {
    WasShown,
    Shown,
    /// Some buckets could not be shown as they were.
    Compacted,
    Overtaken,
}

async fn show(
    table: &Table,
    next: NextVersion<'_>,
    snapshot: Option<Arc<Snapshot>>,
    may_compact: bool,
    context: &Arc<TaskContext>,
) -> Result<Outcome> {
    if next.follows(snapshot.as_deref().map(Ledger::identity)) {
        return next.keep_head().await.map(|()| Outcome::WasShown);
    }
    let splits = table.splits(snapshot.as_deref(), &AllFiles).await?;
    let shown = next.shown_splits().await?;
    let unfit = rewrites::needed(table, &splits, shown.as_deref()).await?;
    if !unfit.is_empty() {
        if may_compact {
            rewrites::run(table, unfit, context).await?;
        }
        return Ok(Outcome::Compacted);
    }
    let is_ours = next.publish(snapshot.as_deref(), &splits, shown).await?;
    Ok(if is_ours { Outcome::Shown } else { Outcome::Overtaken })
}

/// A rollback deletes the files of later snapshots, so readers are sent to its target first.
pub async fn before_rollback(
    table: &Table,
    target: &TimeTravel,
    context: &Arc<TaskContext>,
) -> Result<()> {
    let Some(folder) = table.iceberg() else { return Ok(()) };
    let (next, target) = (
        NextVersion::after_head(table, &folder, true, context).await?,
        table.snapshot_for(target).await?,
    );
    Box::pin(show(table, next, Some(target), false, context)).await.map(drop)
}

/// After a rollback or a fast-forward, whose deleted files the earlier versions name.
pub async fn after_rewind(old: &Table, context: &Arc<TaskContext>) -> Result<()> {
    let table = old.on_branch(old.branch_name()).await?;
    delete_if_switched_off(old, &table).await?;
    refresh(&table, context).await?;
    match table.iceberg() {
        Some(folder) => folder.expire(i64::MAX).await.map(drop),
        None => Ok(()),
    }
}

/// The new schema stands whatever happens here, so a failure only warns.
pub async fn after_alter(old: &Table, context: &Arc<TaskContext>) {
    let shown = async {
        let new = old.reload().await?;
        delete_if_switched_off(old, &new).await?;
        refresh(&new, context).await
    };
    warn(old.name(), shown.await);
}

/// Without the option, the metadata would only go stale.
async fn delete_if_switched_off(old: &Table, new: &Table) -> Result<()> {
    if old.iceberg().is_some() && new.iceberg().is_none() {
        new.storage().delete(new.iceberg_files().await?).await?;
    }
    Ok(())
}
