//! The `lookup` and `full-compaction` changelogs: each changed key's old row against its new one.

use std::sync::Arc;

use datafusion::arrow::array::{Int8Array, RecordBatch, make_comparator};
use datafusion::arrow::compute::{SortOptions, interleave_record_batch};
use datafusion::common::Result;

use super::BucketCompaction;
use super::align::{AlignStep, KeyAligner};
use crate::datafile::write::GroupWriter;
use crate::format::options::MergeEngine;
use crate::format::row_kind::RowKind;
use crate::table::split::FileGroup;

const OLD: usize = 0;
const NEW: usize = 1;

/// `before` holds the stored rows of the keys in `fresh`, and no others.
pub async fn write_changes(
    job: &BucketCompaction,
    before: Vec<FileGroup>,
    fresh: Vec<FileGroup>,
    changelog: &mut GroupWriter,
) -> Result<()> {
    let after = job.read([before.clone(), fresh].concat(), job.stored_columns(false)).await?;
    let mut aligned = KeyAligner::new(
        job.read(before, job.stored_columns(false)).await?,
        after,
        job.key_positions(),
    )?;
    while let Some(step) = aligned.next().await? {
        changelog.write(changes(job, &step)?).await?;
    }
    Ok(())
}

fn changes(job: &BucketCompaction, step: &AlignStep) -> Result<RecordBatch> {
    let is_news = is_news(job, step)?;
    let mut events = Vec::new();
    for &(old, new) in &step.pairs {
        match (old.map(|row| row as usize), new.map(|row| row as usize)) {
            (Some(old), Some(new)) if is_news(old, new) => events
                .extend([((OLD, old), RowKind::UpdateBefore), ((NEW, new), RowKind::UpdateAfter)]),
            (Some(old), None) => events.push(((OLD, old), RowKind::Delete)),
            (None, Some(new)) => events.push(((NEW, new), RowKind::Insert)),
            _ => {}
        }
    }
    let (rows, kinds): (Vec<_>, Vec<_>) =
        events.into_iter().map(|(row, kind)| (row, kind.code())).unzip();
    let (schema, mut columns, _) =
        interleave_record_batch(&[&step.left, &step.right], &rows)?.into_parts();
    columns.pop();
    columns.push(Arc::new(Int8Array::from(kinds)));
    Ok(RecordBatch::try_new(schema, columns)?)
}

/// Whether a key with an old and a new row is worth a -U, +U pair.
fn is_news(job: &BucketCompaction, step: &AlignStep) -> Result<impl Fn(usize, usize) -> bool> {
    let config = job.table.config();
    let never = config.merge_engine == MergeEngine::FirstRow;
    let always = !config.changelog_row_deduplicate;
    let fields = job.table.schema().fields.iter().enumerate();
    let compared =
        fields.filter(|(_, field)| !always && !config.changelog_ignored_fields.contains(&field.id));
    let comparators = compared.map(|(index, _)| {
        make_comparator(step.left.column(index), step.right.column(index), SortOptions::default())
    });
    let comparators = comparators.collect::<Result<Vec<_>, _>>()?;
    Ok(move |old, new| {
        !never && (always || comparators.iter().any(|compare| compare(old, new).is_ne()))
    })
}
