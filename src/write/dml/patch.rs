//! Writes new column files for stored groups, and leaves their other files alone.

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::Result;
use futures::TryStreamExt;

use super::overlay::Overlay;
use super::select::batch_of;
use super::strategy::overwrites;
use super::unit::{ChangeUnit, single_groups};
use super::work::Work;
use super::{Action, Modification, UpdateStrategy, rewrite};
use crate::format::options::MergeEngine;
use crate::read::{self, ReadRequest, ScanColumn};
use crate::table::split::{FileGroup, Split};
use crate::write::column_writer;
use crate::write::draft::Draft;

impl Modification {
    /// The field ids of each file that a patch adds to a group: each assigned family whole, and
    /// one file for the assigned columns in no family.
    pub(super) fn patched_files(&self) -> Vec<Vec<i32>> {
        let mut loose: Vec<_> =
            self.assigned().into_iter().map(|column| self.field_id(column)).collect();
        let families = self.config().families.iter().map(|family| family.fields.clone());
        let mut files: Vec<_> =
            families.filter(|family| family.iter().any(|id| loose.contains(id))).collect();
        loose.retain(|id| !files.iter().any(|family| family.contains(id)));
        files.extend((!loose.is_empty()).then_some(loose));
        files
    }

    /// The ids of the columns that the statement stores.
    pub(super) fn written_fields(&self, strategy: UpdateStrategy) -> Vec<i32> {
        match strategy {
            UpdateStrategy::Patch if !self.adds_rows() && !self.has(Action::Delete) => {
                self.patched_files().concat()
            }
            _ => self.schema().fields.iter().map(|field| field.id).collect(),
        }
    }

    pub(super) fn stored_columns(&self, positions: &[usize]) -> Vec<ScanColumn> {
        positions.iter().map(|&column| ScanColumn::Field(self.field_id(column))).collect()
    }
}

/// Patches one group at the positions of the winning versions.
pub(super) async fn winners(work: &Work, unit: ChangeUnit) -> Result<Draft> {
    let mut overlay = Overlay::new(&unit.changes);
    let draft =
        overlay_group(work, unit.split.clone(), vec![ScanColumn::RowIndex], &mut overlay).await?;
    unit.check_applied(overlay.matched)?;
    Ok(draft)
}

/// Patches every version of the changed keys of a section, under an engine that folds versions.
/// Where that would not fold to the new value, the section is rewritten instead.
pub(super) async fn versions(work: &Work, unit: ChangeUnit, key: &[usize]) -> Result<Draft> {
    let modification = &work.modification;
    let locator = modification.stored_columns(key);
    let (mut holders, mut versions) = (vec![], 0);
    for group in single_groups(&unit.split) {
        let found = count_versions(work, group.clone(), locator.clone(), &unit).await?;
        holders.extend((found > 0).then_some(group));
        versions += found;
    }
    let config = modification.config();
    let overwritten = |&column: &usize| overwrites(config, modification.field_id(column));
    let copies_agree = config.merge_engine == MergeEngine::PartialUpdate
        && modification.assigned().iter().all(overwritten);
    if versions < unit.updates || (versions > unit.updates && !copies_agree) {
        return rewrite::section(work, unit, key).await;
    }
    let mut draft = Draft::default();
    for group in holders {
        draft.absorb(
            overlay_group(work, group, locator.clone(), &mut Overlay::new(&unit.changes)).await?,
        );
    }
    Ok(draft)
}

/// Rows under a deletion vector are not versions.
async fn count_versions(
    work: &Work,
    group: Split,
    key: Vec<ScanColumn>,
    unit: &ChangeUnit,
) -> Result<u64> {
    let mut keys =
        read::stream(work.table(), group, stored_rows(key), work.context.clone()).await?;
    let mut overlay = Overlay::new(&unit.changes);
    while let Some(batch) = keys.try_next().await? {
        overlay.next_hits(batch.columns())?;
    }
    Ok(overlay.matched)
}

async fn overlay_group(
    work: &Work,
    group: Split,
    locator: Vec<ScanColumn>,
    overlay: &mut Overlay<'_>,
) -> Result<Draft> {
    let (width, assigned) = (locator.len(), work.modification.assigned());
    let inputs = [locator, work.modification.stored_columns(&assigned)].concat();
    map_group(work, group, inputs, |stored| {
        let (locator, old) = stored.columns().split_at(width);
        let hits = overlay.next_hits(locator)?;
        old.iter()
            .take(assigned.len())
            .enumerate()
            .map(|(value, old)| hits.apply(old, value))
            .collect()
    })
    .await
}

/// Gives every row of a group new values. `compute` takes batches that begin with `inputs`, and
/// returns the assigned columns in order.
pub(super) async fn map_group(
    work: &Work,
    group: Split,
    mut inputs: Vec<ScanColumn>,
    mut compute: impl FnMut(&RecordBatch) -> Result<Vec<ArrayRef>>,
) -> Result<Draft> {
    let (table, modification) = (work.table(), &work.modification);
    let (assigned, files) = (modification.assigned(), modification.patched_files());
    let mut outputs = vec![];
    for ids in &files {
        let columns = modification.positions(ids);
        let sources = columns.iter().map(|column| {
            match assigned.iter().position(|assigned| assigned == column) {
                Some(index) => PatchedValue::Computed(index),
                None => PatchedValue::Copied(place(
                    &mut inputs,
                    ScanColumn::Field(modification.field_id(*column)),
                )),
            }
        });
        let sources: Vec<_> = sources.collect();
        outputs.push((
            sources,
            column_writer(table, &group.id, &group.groups[0], ids, &work.files, &work.context)?,
        ));
    }

    // Column files line up by position, so rows under a deletion vector are copied too.
    let every_row =
        group.with_groups(vec![FileGroup { deletion: None, ..group.groups[0].clone() }]);
    let mut batches =
        read::stream(table, every_row, stored_rows(inputs), work.context.clone()).await?;
    while let Some(stored) = batches.try_next().await? {
        let computed = compute(&stored)?;
        for (sources, writer) in &mut outputs {
            let columns = sources.iter().map(|source| match *source {
                PatchedValue::Computed(index) => computed[index].clone(),
                PatchedValue::Copied(index) => stored.column(index).clone(),
            });
            let batch = batch_of(columns.collect())?;
            writer.write(batch).await?;
        }
    }
    let mut added = vec![];
    for (_, writer) in outputs {
        added.push(writer.finish().await?);
    }
    Ok(Draft::patched(group, added))
}

enum PatchedValue {
    Computed(usize),
    Copied(usize),
}

/// The index of `column` in `columns`, to which it is added if need be.
fn place(columns: &mut Vec<ScanColumn>, column: ScanColumn) -> usize {
    columns.iter().position(|present| *present == column).unwrap_or_else(|| {
        columns.push(column);
        columns.len() - 1
    })
}

pub(super) fn stored_rows(columns: Vec<ScanColumn>) -> ReadRequest {
    ReadRequest { merge: false, keep_retractions: true, ordered: true, ..ReadRequest::new(columns) }
}
