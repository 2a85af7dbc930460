//! Writes the files that hold changed rows again, with the changes applied.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int8Array, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{filter_record_batch, nullif, take_record_batch};
use datafusion::common::Result;
use futures::TryStreamExt;

use super::overlay::{Hits, Overlay};
use super::patch::stored_rows;
use super::route::LazyWriter;
use super::select::batch_of;
use super::unit::ChangeUnit;
use super::work::Work;
use crate::datafile::write::FileRole;
use crate::format::manifest::{BucketId, FileSource};
use crate::format::row_kind::RowKind;
use crate::merge::engine::Lingering;
use crate::read::{self, ReadRequest, ScanColumn};
use crate::table::commit::BucketChange;
use crate::write::compact::lingering_retractions;
use crate::write::draft::Draft;
use crate::write::file_writer;
use crate::write::route::rows_by_partition;

/// Merges a section into new groups at the top level, which no other section's keys reach into.
/// Rows keep their sequence numbers, so a concurrent insert still comes after them.
pub(super) async fn section(work: &Work, unit: ChangeUnit, key: &[usize]) -> Result<Draft> {
    let (table, split) = (work.table(), &unit.split);
    let lingering = match unit.hides_inserts {
        true => Lingering::None,
        false => lingering_retractions(table, &split.groups).await?,
    };
    let keep_retractions = lingering != Lingering::None;
    let mut request =
        ReadRequest { ordered: true, keep_retractions, ..ReadRequest::all_fields(table.schema()) };
    request.columns.push(ScanColumn::SequenceNumber);
    request.columns.extend(keep_retractions.then_some(ScanColumn::ValueKind));
    let level = split
        .groups
        .iter()
        .map(|group| group.level())
        .fold(table.config().compaction.num_levels - 1, i32::max);
    let role = FileRole::Data { level, source: FileSource::Compact };
    let mut writer = file_writer(table, &split.id, role, &work.files, &work.context)?;

    let mut merged = read::stream(table, split.clone(), request, work.context.clone()).await?;
    if lingering == Lingering::UpdateBefore {
        merged = lingering.filter(merged);
    }
    let mut overlay = Overlay::new(&unit.changes);
    while let Some(batch) = merged.try_next().await? {
        let locator: Vec<_> = key.iter().map(|&column| batch.column(column).clone()).collect();
        let mut columns = batch.columns().to_vec();
        if !keep_retractions {
            columns.push(Arc::new(Int8Array::from_value(RowKind::Insert.code(), batch.num_rows())));
        }
        writer.write(changed(work, &overlay.next_hits(&locator)?, columns)?).await?;
    }
    unit.check_applied(overlay.matched)?;
    Ok(Draft::replaced(split.clone(), writer.finish().await?))
}

/// Sends the remaining rows of an append table's file through the table's writer, since an update
/// may move a row to another partition or bucket.
pub(super) async fn appended_file(
    work: &Work,
    unit: ChangeUnit,
    writer: &mut LazyWriter<'_>,
) -> Result<Draft> {
    let table = work.table();
    if table.config().row_tracking {
        return tracked_file(work, unit).await;
    }
    if unit.deletes < unit.split.groups.iter().map(|group| group.row_count()).sum() {
        let mut request = stored_rows(ReadRequest::all_fields(table.schema()).columns);
        request.columns.push(ScanColumn::RowIndex);
        let mut stored =
            read::stream(table, unit.split.clone(), request, work.context.clone()).await?;
        let mut overlay = Overlay::new(&unit.changes);
        while let Some(batch) = stored.try_next().await? {
            let (columns, locator) = batch.columns().split_at(table.schema().fields.len());
            writer
                .write(changed(work, &overlay.next_hits(locator)?, columns.to_vec())?, None)
                .await?;
        }
        unit.check_applied(overlay.matched)?;
    }
    Ok(Draft::replaced(unit.split, vec![]))
}

/// Under row tracking, the remaining rows keep their ids, and those that did not change their
/// versions.
async fn tracked_file(work: &Work, unit: ChangeUnit) -> Result<Draft> {
    let (table, width) = (work.table(), work.table().schema().fields.len());
    let mut request = stored_rows(ReadRequest::all_fields(table.schema()).columns);
    request.columns.extend([ScanColumn::RowId, ScanColumn::RowVersion, ScanColumn::RowIndex]);
    let mut stored = read::stream(table, unit.split.clone(), request, work.context.clone()).await?;
    let (mut overlay, mut writers) = (Overlay::new(&unit.changes), BTreeMap::new());
    while let Some(batch) = stored.try_next().await? {
        let (columns, locator) = batch.columns().split_at(width + 2);
        let (hits, mut columns) = (overlay.next_hits(locator)?, columns.to_vec());
        columns[width + 1] = nullif(&columns[width + 1], &hits.mask())?;
        let rows = changed(work, &hits, columns)?;
        for (partition, places) in rows_by_partition(table.schema(), rows.columns())? {
            let writer = match writers.entry(BucketId { partition, bucket: 0 }) {
                Entry::Occupied(open) => open.into_mut(),
                Entry::Vacant(new) => {
                    let role = FileRole::Data { level: 0, source: FileSource::Append };
                    let writer = file_writer(table, new.key(), role, &work.files, &work.context)?;
                    new.insert(writer.tracking_rows())
                }
            };
            writer.write(take_record_batch(&rows, &UInt32Array::from(places))?).await?;
        }
    }
    unit.check_applied(overlay.matched)?;
    let total_buckets = unit.split.total_buckets;
    let mut draft = Draft::replaced(unit.split, Vec::new());
    for (id, writer) in writers {
        draft.add_change(BucketChange {
            added: writer.finish().await?,
            ..BucketChange::new(id, total_buckets)
        });
    }
    Ok(draft)
}

/// `columns` begins with the table's columns.
fn changed(work: &Work, hits: &Hits, mut columns: Vec<ArrayRef>) -> Result<RecordBatch> {
    for (value, column) in work.modification.assigned().into_iter().enumerate() {
        columns[column] = hits.apply(&columns[column], value)?;
    }
    Ok(filter_record_batch(&batch_of(columns)?, &hits.survivors())?)
}
