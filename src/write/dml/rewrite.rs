//! Writes the files that hold changed rows again, with the changes applied.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int8Array, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::common::Result;
use futures::TryStreamExt;

use super::overlay::Overlay;
use super::patch::stored_rows;
use super::route::LazyWriter;
use super::select::batch_of;
use super::unit::ChangeUnit;
use super::work::Work;
use crate::datafile::write::FileRole;
use crate::format::manifest::FileSource;
use crate::format::row_kind::RowKind;
use crate::merge::engine::Lingering;
use crate::read::{self, ReadRequest, ScanColumn};
use crate::write::compact::lingering_retractions;
use crate::write::draft::Draft;
use crate::write::file_writer;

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
        writer.write(changed(work, &mut overlay, &locator, columns)?).await?;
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
    if unit.deletes < unit.split.groups.iter().map(|group| group.row_count()).sum() {
        let mut request = stored_rows(ReadRequest::all_fields(table.schema()).columns);
        request.columns.push(ScanColumn::RowIndex);
        let mut stored =
            read::stream(table, unit.split.clone(), request, work.context.clone()).await?;
        let mut overlay = Overlay::new(&unit.changes);
        while let Some(batch) = stored.try_next().await? {
            let (columns, locator) = batch.columns().split_at(table.schema().fields.len());
            writer.write(changed(work, &mut overlay, locator, columns.to_vec())?, None).await?;
        }
        unit.check_applied(overlay.matched)?;
    }
    Ok(Draft::replaced(unit.split, vec![]))
}

/// `columns` begins with the table's columns.
fn changed(
    work: &Work,
    overlay: &mut Overlay,
    locator: &[ArrayRef],
    mut columns: Vec<ArrayRef>,
) -> Result<RecordBatch> {
    let hits = overlay.next_hits(locator)?;
    for (value, column) in work.modification.assigned().into_iter().enumerate() {
        columns[column] = hits.apply(&columns[column], value)?;
    }
    Ok(filter_record_batch(&batch_of(columns)?, &hits.survivors())?)
}
