//! Gives real buckets to the rows that other engines have left in `bucket-postpone`.
//!
//! Those files hold rows as they came, so they are written again in that order, like any new rows.
//! Our own writes go straight to real buckets, as Spark's do.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::TaskContext;

use super::commit::{as_written, try_commit};
use super::compact::{CompactReport, report};
use super::writer::TableWriter;
use crate::format::snapshot::{CommitKind, Snapshot};
use crate::read;
use crate::table::commit::{BucketChange, Commit, Conflict};
use crate::table::split::Split;
use crate::table::{ScanFilter, Table};

/// Commits the postponed rows of the partitions that the filter keeps, if there are any.
pub async fn assign_buckets(
    table: &Table,
    filter: &dyn ScanFilter,
    context: &Arc<TaskContext>,
) -> Result<CompactReport> {
    if !table.config().postpones_buckets() {
        return Ok(CompactReport::default());
    }
    let table = &table.with_retry_budget(None);
    loop {
        match attempt(table, filter, context).await {
            Err(error) if Conflict::of(&error).is_some() && table.retry().pause().await => {}
            outcome => return outcome,
        }
    }
}

async fn attempt(
    table: &Table,
    filter: &dyn ScanFilter,
    context: &Arc<TaskContext>,
) -> Result<CompactReport> {
    // The schema after the snapshot: an older one would drop the columns that newer files hold.
    let (snapshot, table) = (table.latest_snapshot().await?, &table.reload().await?);
    let postponed = table.postponed_splits(snapshot.as_deref(), filter).await?;
    if postponed.is_empty() {
        return Ok(CompactReport::default());
    }
    let written = rewritten(table, snapshot.clone(), &postponed, context).await?.finish().await?;
    let emptied = postponed.iter().map(|split| BucketChange {
        removed: split.groups.iter().map(|group| Arc::clone(&group.key_file)).collect(),
        ..BucketChange::new(split.id.clone(), split.total_buckets)
    });
    let commit = Commit {
        guards: written.guards(table),
        changes: written.changes.iter().cloned().chain(emptied).collect(),
        ..Commit::new(CommitKind::Compact, snapshot)
    };
    written.files.or_discard(try_commit(table, &commit, &written.files).await).await?;
    Ok(report(&commit.changes))
}

/// The buckets as they would be with their postponed rows, and a view of the table to read them
/// through. The new files lie in a temporary folder that lives as long as that view.
pub async fn as_if_assigned(
    table: &Table,
    snapshot: Option<Arc<Snapshot>>,
    filter: &dyn ScanFilter,
    context: &Arc<TaskContext>,
) -> Result<(Table, Vec<Split>)> {
    let postponed = table.postponed_splits(snapshot.as_deref(), filter).await?;
    if postponed.is_empty() {
        return Ok((table.clone(), table.splits(snapshot.as_deref(), filter).await?));
    }
    let view = table.with_private_writes()?;
    let mut writer = rewritten(&view, snapshot.clone(), &postponed, context).await?;
    let splits = writer.splits(snapshot.as_deref(), filter).await?;
    writer.finish().await?.files.keep();
    Ok((view, splits))
}

async fn rewritten(
    table: &Table,
    snapshot: Option<Arc<Snapshot>>,
    postponed: &[Split],
    context: &Arc<TaskContext>,
) -> Result<TableWriter> {
    let options = table.config().postpone;
    let count = |split: &Split| {
        let by_size = || options.count_for(split.row_count(), split.size()).min(options.max_count);
        (split.id.partition.clone(), options.default_count.unwrap_or_else(by_size))
    };
    let counts: BTreeMap<_, _> = postponed.iter().map(count).collect();
    let mut writer =
        TableWriter::open(table, snapshot, Arc::clone(context)).await?.with_bucket_counts(counts);
    for split in postponed {
        for group in &split.groups {
            let file = split.with_groups(vec![group.clone()]);
            writer
                .write_stored(
                    read::stream(table, file, as_written(table), Arc::clone(context)).await?,
                )
                .await?;
        }
    }
    Ok(writer)
}
