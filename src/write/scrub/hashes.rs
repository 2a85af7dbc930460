//! Takes erased keys out of the hash indexes of dynamic buckets: a hash lets a guess be checked.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryConsumer;
use futures::TryStreamExt;

use crate::datafile::write::NewFiles;
use crate::format::binary_row::hash_rows;
use crate::format::manifest::{BucketId, HASH_INDEX};
use crate::format::snapshot::{CommitKind, Snapshot};
use crate::read::{self, ReadRequest, ScanColumn};
use crate::table::Table;
use crate::table::commit::{BucketChange, Commit, Conflict, Guard};
use crate::write::commit::try_commit;
use crate::write::dynamic_buckets::replace_index;

pub async fn forget_erased_keys(table: &Table, context: &Arc<TaskContext>) -> Result<()> {
    let retry = table.retry();
    loop {
        let files = table.new_files();
        match files.or_discard(attempt(table, &files, context).await).await {
            Err(error) if Conflict::of(&error).is_some() && retry.pause().await => {}
            outcome => return outcome,
        }
    }
}

async fn attempt(table: &Table, files: &NewFiles, context: &Arc<TaskContext>) -> Result<()> {
    let base = table.latest_snapshot().await?;
    let mut changes: Vec<BucketChange> = Vec::new();
    for entry in table.index_entries(base.as_deref()).await? {
        if entry.file.index_type == HASH_INDEX {
            let hashes = stored_hashes(table, base.as_deref(), &entry.id, context).await?;
            if (hashes.len() as i64) < entry.file.row_count {
                changes
                    .push(replace_index(table, entry.id, Some(entry.file), &hashes, files).await?);
            }
        }
    }
    if changes.is_empty() {
        return Ok(());
    }
    // A key that is inserted again meanwhile finds its hash in the old index, and changes no index
    // file. So the guard must look at data files too.
    let guard =
        Guard::not_written(changes.iter().map(|change| change.id.partition.clone()).collect());
    let commit = Commit { changes, guards: vec![guard], ..Commit::new(CommitKind::Compact, base) };
    try_commit(table, &commit, files).await.map(drop)
}

/// The distinct hashes of the keys that the bucket stores, live or not.
async fn stored_hashes(
    table: &Table,
    snapshot: Option<&Snapshot>,
    id: &BucketId,
    context: &Arc<TaskContext>,
) -> Result<Vec<i32>> {
    let memory = MemoryConsumer::new("Paimon hash index").register(context.memory_pool());
    let (fields, buckets) = (table.schema().key_fields(), BTreeSet::from([id.clone()]));
    let columns = fields.iter().map(|field| ScanColumn::Field(field.id)).collect();
    let request = ReadRequest { merge: false, keep_retractions: true, ..ReadRequest::new(columns) };
    let mut hashes = Vec::new();
    for split in table.splits(snapshot, &buckets).await? {
        let mut keys = read::stream(table, split, request.clone(), Arc::clone(context)).await?;
        while let Some(batch) = keys.try_next().await? {
            memory.try_grow(batch.num_rows() * size_of::<i32>())?;
            hashes.extend(hash_rows(batch.columns(), &fields, batch.num_rows())?);
        }
    }
    hashes.sort_unstable();
    hashes.dedup();
    Ok(hashes)
}
