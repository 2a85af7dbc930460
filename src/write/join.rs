//! Turns a table with column files back into one that other engines read.

use std::sync::Arc;

use datafusion::common::{Result, exec_err};
use datafusion::execution::TaskContext;
use itertools::Itertools;

use super::compact::{CompactGoal, compact_buckets};
use crate::format::schema_change::SchemaChange;
use crate::format::snapshot::CommitKind;
use crate::table::commit::{Commit, Conflict, ConflictKind};
use crate::table::{AllFiles, Table, alter, branches, cleanup};

/// Returns how many groups were joined. A second call finishes one that was interrupted.
pub async fn join_column_files(
    table: &Table,
    drop_tags: bool,
    context: Arc<TaskContext>,
) -> Result<u64> {
    let table = &table.with_retry_budget(None);
    table.check_writable()?;
    release_fenced_snapshots(table, drop_tags).await?;
    let splits_table =
        |key: &&String| key.starts_with("column-family.") || *key == "data-evolution.enabled";
    let resets = table
        .schema()
        .options
        .keys()
        .filter(splits_table)
        .map(|key| SchemaChange::ResetOption { key: key.clone() })
        .collect_vec();
    let table = if resets.is_empty() { table.clone() } else { table.alter(&resets).await? };

    let (retry, mut joined) = (table.retry(), 0);
    while let Some(latest) = table.latest_snapshot().await?.filter(|latest| latest.is_fenced()) {
        joined += compact_buckets(&table, &AllFiles, CompactGoal::Join, context.clone())
            .await?
            .groups_rewritten;
        // Fresh manifests, since pypaimon fails even on the dead entries of column files.
        let unfenced = Commit {
            lift_fence: true,
            fresh_manifests: true,
            ..Commit::new(CommitKind::Compact, Some(latest))
        };
        let Err(error) = table.commit(&unfenced).await else { break };
        // A writer that began before the options changed may have added more column files.
        let is_late_group =
            Conflict::of(&error).is_some_and(|conflict| conflict.kind == ConflictKind::Files);
        if !(is_late_group && retry.pause().await) {
            return Err(error);
        }
    }
    alter::unmark_schemas(&table).await?;
    Ok(joined)
}

/// Java's expiry cannot read a fenced snapshot, and so would delete the files of its tag or branch.
async fn release_fenced_snapshots(table: &Table, drop_tags: bool) -> Result<()> {
    if table.branch().is_some() {
        return exec_err!("cannot join the branch {}: join the table itself", table.name());
    }
    branches::check_no_fenced_branch(table).await?;
    let tags = table
        .tags()
        .await?
        .into_iter()
        .filter(|tag| tag.snapshot.is_fenced())
        .map(|tag| tag.name)
        .collect_vec();
    if !tags.is_empty() && !drop_tags {
        return exec_err!(
            "cannot join {}: its tags ({}) hold column files: delete them, or pass drop_tags => true",
            table.name(),
            tags.join(", ")
        );
    }
    for tag in tags {
        cleanup::delete_tag(table, &tag).await?;
    }
    Ok(())
}
