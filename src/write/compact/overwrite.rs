//! Keeps an overwrite out of a changelog that compactions produce.
//!
//! An overwrite retracts none of the rows that it removes, so the changelog must not show those
//! that it adds either. They are therefore committed in the top level, which no changelog covers.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::TaskContext;

use super::CompactGoal;
use super::task::compact_splits;
use crate::format::options::ChangelogProducer;
use crate::table::Table;
use crate::table::commit::{BucketChange, Overwrite};
use crate::write::commit::split_of;
use crate::write::files::discard_some;
use crate::write::writer::Written;

/// Compacts the uncommitted files of each overwritten bucket into one run.
pub async fn settle_overwrite(
    table: &Table,
    written: &mut Written,
    overwrite: &Overwrite,
    context: &Arc<TaskContext>,
) -> Result<()> {
    let producer = table.config().changelog_producer;
    if !matches!(producer, ChangelogProducer::Lookup | ChangelogProducer::FullCompaction) {
        return Ok(());
    }
    let (fields, mut splits) = (table.schema().partition_fields(), Vec::new());
    for change in &written.changes {
        if overwrite.covers(&change.id.partition, &fields)? {
            splits.push(split_of(table, change, &change.added)?);
        }
    }
    let mut compacted =
        compact_splits(table, None, splits, CompactGoal::Overwrite, &written.files, context)
            .await?
            .changes;
    let mut replaced = HashSet::new();
    for change in &mut written.changes {
        let Some(BucketChange { added, removed, .. }) = compacted.remove(&change.id) else {
            continue;
        };
        change.added.retain(|file| !removed.contains(file));
        change.added.splice(..0, added);
        let is_gone = |name: &String| change.added.iter().all(|file| file.file_name != *name);
        replaced.extend(removed.iter().map(|file| file.file_name.clone()).filter(is_gone));
    }
    discard_some(&written.files, |name| replaced.contains(name)).await;
    Ok(())
}
