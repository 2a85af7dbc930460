//! Commits written files, and removes them if that certainly failed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::common::{DataFusionError, Result};
use datafusion::execution::TaskContext;

use super::compact::settle_overwrite;
use super::upgrade::upgraded;
use super::writer::{TableWriter, Written};
use super::{masks, postponed, upkeep};
use crate::datafile::write::NewFiles;
use crate::format::manifest::DataFileMeta;
use crate::format::options::BucketMode;
use crate::format::snapshot::{CommitKind, Snapshot};
use crate::read;
use crate::table::commit::{
    BucketChange, Commit, CommitFailure, Conflict, ConflictKind, Guard, Overwrite,
};
use crate::table::split::{FileGroup, Split};
use crate::table::{Table, cleanup};

#[derive(Clone, Debug, Default)]
pub struct CommitOptions {
    pub overwrite: Option<Overwrite>,
    pub guards: Vec<Guard>,
    pub properties: BTreeMap<String, String>,
    /// Makes a snapshot even if there are no rows.
    pub even_if_empty: bool,
    /// Whether the overwritten files have another key. See [`Table::rekeyed`].
    pub rekeys: bool,
}

/// Commits new rows, then compacts and expires. With nothing to change, makes no snapshot.
pub async fn commit(
    table: &Table,
    written: Written,
    options: CommitOptions,
    context: Arc<TaskContext>,
) -> Result<()> {
    let table = &table.with_retry_budget(None);
    let even_if_empty = options.even_if_empty || !table.config().ignore_empty_commit;
    if !written.changes.is_empty() || options.overwrite.is_some() || even_if_empty {
        let (_, changes) = commit_without_upkeep(table, written, options, context.clone()).await?;
        upkeep::after_commit(table, &changes, context).await;
    }
    Ok(())
}

/// Makes a snapshot, and returns it with what it changed. Rows that a faster writer has left with
/// stale sequence numbers or buckets are written again, unless they or their places came from
/// reading the table.
pub async fn commit_without_upkeep(
    table: &Table,
    mut written: Written,
    options: CommitOptions,
    context: Arc<TaskContext>,
) -> Result<(Arc<Snapshot>, Vec<BucketChange>)> {
    let may_redo = table.config().bucket_mode != BucketMode::CrossPartition
        && !options.guards.iter().any(|guard| matches!(guard, Guard::Statement(_)));
    let table = &table.with_retry_budget(None);
    if options.overwrite.is_none() {
        // Rows that were postponed earlier would otherwise outrank these once they get a bucket.
        let partitions: BTreeSet<_> =
            written.changes.iter().map(|change| change.id.partition.clone()).collect();
        let assigned = Box::pin(postponed::assign_buckets(table, &partitions, &context)).await;
        written.files.or_discard(assigned).await?;
    }
    let (retry, mut headroom) = (table.retry(), 0);
    loop {
        if let Some(overwrite) = &options.overwrite {
            let settled =
                Box::pin(settle_overwrite(table, &mut written, overwrite, &context)).await;
            written.files.or_discard(settled).await?;
        }
        let base = written.base.as_deref().filter(|_| options.overwrite.is_none());
        masks::add_to_write(table, base, &mut written.changes, &written.files, &context).await;
        let commit = upgraded(table, describe(table, &written, options.clone()));
        let commit = written.files.or_discard(commit).await?;
        match try_commit(table, &commit, &written.files).await {
            Ok(snapshot) => return Ok((snapshot, commit.changes)),
            Err(error) if may_redo && is_stale(&error) && retry.pause().await => {
                headroom = next_headroom(headroom);
                let redone = redo(table, &written, headroom, context.clone()).await;
                written.files.discard().await;
                written = redone?;
            }
            Err(error) => return written.files.or_discard(Err(error)).await,
        }
    }
}

/// Commits files that were put together by hand, then compacts and expires.
pub async fn publish(
    table: &Table,
    commit: &Commit,
    files: NewFiles,
    context: Arc<TaskContext>,
) -> Result<Arc<Snapshot>> {
    let table = &table.with_retry_budget(None);
    let snapshot = files.or_discard(try_commit(table, commit, &files).await).await?;
    upkeep::after_commit(table, &commit.changes, context).await;
    Ok(snapshot)
}

/// Leaves `files` empty, unless they are certainly not part of the table.
pub(super) async fn try_commit(
    table: &Table,
    commit: &Commit,
    files: &NewFiles,
) -> Result<Arc<Snapshot>> {
    cleanup::check_partition_times(table, commit)?;
    // Out of the ledger first: if this future is dropped, the snapshot may exist.
    let paths = files.keep();
    let result = table.commit(commit).await;
    if result.as_ref().is_err_and(|error| {
        !matches!(CommitFailure::of(error), Some(CommitFailure::UnknownOutcome))
    }) {
        files.record(paths);
    }
    result
}

fn describe(table: &Table, written: &Written, options: CommitOptions) -> Commit {
    let own_guards = match options.overwrite {
        None => written.guards(table),
        Some(Overwrite::All) => Vec::new(),
        Some(_) => Vec::from_iter(written.keys_unchanged(table)),
    };
    Commit {
        changes: written.changes.clone(),
        overwrite: options.overwrite,
        guards: options.guards.into_iter().chain(own_guards).collect(),
        properties: options.properties,
        rekeys: options.rekeys,
        fresh_manifests: options.rekeys,
        ..Commit::new(CommitKind::Append, written.base.clone())
    }
}

fn is_stale(error: &DataFusionError) -> bool {
    Conflict::of(error).is_some_and(|conflict| {
        matches!(conflict.kind, ConflictKind::StaleSequence | ConflictKind::Index)
    })
}

/// Grows with each loss, so that a long write gets ahead of a stream of short ones.
fn next_headroom(headroom: i64) -> i64 {
    (headroom * 16).clamp(1 << 20, 1 << 36)
}

/// Writes the same rows again, on top of the latest snapshot.
async fn redo(
    table: &Table,
    written: &Written,
    headroom: i64,
    context: Arc<TaskContext>,
) -> Result<Written> {
    let mut writer = TableWriter::open(table, table.latest_snapshot().await?, context.clone())
        .await?
        .with_headroom(headroom);
    for change in &written.changes {
        if let Err(error) = replay(table, change, &mut writer, &context).await {
            writer.abort().await;
            return Err(error);
        }
    }
    Ok(Written { rows: written.rows, ..writer.finish().await? })
}

async fn replay(
    table: &Table,
    change: &BucketChange,
    writer: &mut TableWriter,
    context: &Arc<TaskContext>,
) -> Result<()> {
    // An input changelog has every row as it came; data files have them folded.
    let files = if change.changelog.is_empty() { &change.added } else { &change.changelog };
    let split = split_of(table, change, files)?;
    writer.write_stored(read::stream(table, split, as_written(table), context.clone()).await?).await
}

/// Reads every stored row, unmerged, for [`TableWriter::write_stored`].
pub(super) fn as_written(table: &Table) -> read::ReadRequest {
    let mut request = read::ReadRequest {
        merge: false,
        keep_retractions: true,
        ..read::ReadRequest::all_fields(table.schema())
    };
    request.columns.push(read::ScanColumn::ValueKind);
    request
}

/// Some uncommitted files of a bucket, to be read back.
pub(super) fn split_of(
    table: &Table,
    change: &BucketChange,
    files: &[Arc<DataFileMeta>],
) -> Result<Split> {
    Ok(Split {
        id: change.id.clone(),
        total_buckets: change.total_buckets,
        directory: table.bucket_directory(&change.id)?,
        groups: FileGroup::assemble(files.iter().cloned(), &table.schema().key_fields())?,
    })
}
