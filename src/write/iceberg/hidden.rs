//! Finds the stored rows of a bucket that a read no longer yields, or yields again.
//!
//! Mask files and deletion vectors often tell that. Otherwise, only a key that is in an added or
//! removed file, or whose row a deletion vector has gained or lost, can have another visible row
//! than before. So both states are merged for those keys alone.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::{UInt32Type, UInt64Type};
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{Expr, ident, lit};
use futures::TryStreamExt;
use itertools::Itertools;
use roaring::RoaringBitmap;

use crate::datafile::deletion_vector;
use crate::read::{self, ReadRequest, ScanColumn};
use crate::table::Table;
use crate::table::split::{FileGroup, Split};

/// More changed rows than this are not read for their keys: only the range of their files is used.
const MOST_LISTED_ROWS: u64 = 1 << 16;

/// How the hidden rows of one data file have changed.
pub struct Change {
    pub data_file: String,
    pub hidden: RoaringBitmap,
    pub revived: RoaringBitmap,
}

impl Change {
    fn is_any(&self) -> bool {
        !self.hidden.is_empty() || !self.revived.is_empty()
    }
}

/// `old` are the groups that the bucket had, and are empty if it is new.
pub async fn changes(
    table: Table,
    old: Vec<FileGroup>,
    new: Split,
    context: Arc<TaskContext>,
) -> Result<Vec<Change>> {
    if table.schema().is_keyed()
        && let Some(changes) = from_stored_masks(&table, &old, &new, &context).await?
    {
        return Ok(changes);
    }

    let mut removed: HashMap<_, _> = old.iter().map(|group| (name(group), group.clone())).collect();
    // For each group, the rows that were visible and those that are, among the rows that matter.
    let (mut was, mut is, mut changed, mut is_kept) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for group in &new.groups {
        let earlier = removed.remove(&name(group));
        let (before, after) = match &earlier {
            Some(earlier) if earlier.deletion == group.deletion => Default::default(),
            Some(earlier) => (undeleted(&table, earlier).await?, undeleted(&table, group).await?),
            None => (all_rows(group), undeleted(&table, group).await?),
        };
        let only_rows = earlier.is_some().then(|| Arc::new(&before ^ &after));
        if only_rows.as_ref().is_none_or(|rows| !rows.is_empty()) {
            changed.push(FileGroup { deletion: None, only_rows, ..group.clone() });
        }
        is_kept.push(earlier.is_some());
        was.push(before);
        is.push(after);
    }
    changed.extend(removed.into_values());
    if table.schema().is_keyed() && !changed.is_empty() {
        let mut filters = Vec::new();
        if is_kept.contains(&true) {
            filters = key_filters(&table, new.with_groups(changed), &context).await?;
            let before = visible(&table, new.with_groups(old.clone()), &filters, &context).await?;
            let mut before: HashMap<_, _> = old.iter().map(name).zip(before).collect();
            for (group, rows) in new.groups.iter().zip(&mut was) {
                *rows = before.remove(&name(group)).unwrap_or_else(|| all_rows(group));
            }
        }
        is = visible(&table, new.clone(), &filters, &context).await?;
    }
    let changes = new.groups.iter().zip(was.iter().zip(&is)).map(|(group, (was, is))| Change {
        data_file: name(group),
        hidden: was - is,
        revived: is - was,
    });
    Ok(changes.filter(Change::is_any).collect())
}

/// `None` unless mask files or deletion vectors tell the hidden rows of both states.
async fn from_stored_masks(
    table: &Table,
    old: &[FileGroup],
    new: &Split,
    context: &TaskContext,
) -> Result<Option<Vec<Change>>> {
    let Some(after) = read::hidden_rows(table, new.clone(), context).await? else {
        return Ok(None);
    };
    let Some(before) = read::hidden_rows(table, new.with_groups(old.to_vec()), context).await?
    else {
        return Ok(None);
    };
    let mut before: HashMap<_, _> = old.iter().map(name).zip(before).collect();
    let changes = new.groups.iter().map(name).zip(after).map(|(data_file, after)| {
        let before = before.remove(&data_file).unwrap_or_default();
        Change { data_file, hidden: &after - &before, revived: before - after }
    });
    Ok(Some(changes.filter(Change::is_any).collect()))
}

fn name(group: &FileGroup) -> String {
    group.key_file.file_name.clone()
}

fn all_rows(group: &FileGroup) -> RoaringBitmap {
    let mut rows = RoaringBitmap::new();
    rows.insert_range(0..group.row_count() as u32);
    rows
}

async fn undeleted(table: &Table, group: &FileGroup) -> Result<RoaringBitmap> {
    let Some(vector) = &group.deletion else { return Ok(all_rows(group)) };
    let deleted =
        deletion_vector::read(table.store().as_ref(), &vector.path, vector.offset, vector.length);
    Ok(all_rows(group) - deleted.await?)
}

/// Filters that every key of `changed` passes.
async fn key_filters(
    table: &Table,
    changed: Split,
    context: &Arc<TaskContext>,
) -> Result<Vec<Expr>> {
    let mut keys = table.schema().key_fields();
    let rows =
        |group: &FileGroup| group.only_rows.as_ref().map_or(group.row_count(), |rows| rows.len());
    if changed.groups.iter().map(rows).sum::<u64>() > MOST_LISTED_ROWS {
        let lowest = changed.groups.iter().min_by_key(|group| &group.min_key);
        let highest = changed.groups.iter().max_by_key(|group| &group.max_key);
        let first = keys.swap_remove(0);
        let Some((lowest, highest)) =
            lowest.zip(highest).filter(|_| !first.data_type.kind.is_float())
        else {
            return Ok(Vec::new());
        };
        let (low, high) =
            (lowest.key_file.min_key.value(0, &first)?, highest.key_file.max_key.value(0, &first)?);
        return Ok(vec![ident(&first.name).gt_eq(lit(low)), ident(&first.name).lt_eq(lit(high))]);
    }
    let columns = keys.iter().map(|key| ScanColumn::Field(key.id)).collect();
    let request = ReadRequest { merge: false, keep_retractions: true, ..ReadRequest::new(columns) };
    let batches = read::stream(table, changed, request, Arc::clone(context)).await?;
    let schema = batches.schema();
    let values = concat_batches(&schema, &batches.try_collect::<Vec<RecordBatch>>().await?)?;
    keys.iter()
        .zip(values.columns())
        .map(|(key, values)| read::among(&key.name, values))
        .flatten_ok()
        .collect()
}

/// For each group, the positions of the rows that a merge yields and that pass the filters.
async fn visible(
    table: &Table,
    split: Split,
    filters: &[Expr],
    context: &Arc<TaskContext>,
) -> Result<Vec<RoaringBitmap>> {
    let mut visible = vec![RoaringBitmap::new(); split.groups.len()];
    let request = ReadRequest {
        filters: filters.to_vec(),
        ..ReadRequest::new(vec![ScanColumn::Group, ScanColumn::RowIndex])
    };
    let mut batches = read::stream(table, split, request, Arc::clone(context)).await?;
    while let Some(batch) = batches.try_next().await? {
        let groups = batch.column(0).as_primitive::<UInt32Type>().values();
        let rows = batch.column(1).as_primitive::<UInt64Type>().values();
        let ranges =
            groups.iter().zip(rows).map(|(&group, &row)| (group, row as u32..row as u32 + 1));
        let joined = ranges.coalesce(|a, b| match a.0 == b.0 && a.1.end == b.1.start {
            true => Ok((a.0, a.1.start..b.1.end)),
            false => Err((a, b)),
        });
        joined.for_each(|(group, rows)| _ = visible[group as usize].insert_range(rows));
    }
    Ok(visible)
}
