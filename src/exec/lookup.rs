//! Finds the rows of some groups that hold given keys.
//!
//! The keys come sorted, and are taken in chunks. For each, the bounds of a group's pages tell
//! which may hold one, and only their keys are decoded. So the cost follows the number of keys,
//! until they touch every page.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanBufferBuilder};
use datafusion::arrow::compute::concat;
use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::group::{OPEN_AHEAD, OpenGroup};
use super::reading::{Batch, Batches, Reading};
use super::scan::ScanGroup;
use crate::datafile::read::{Grain, Selection, select_rows};
use crate::format::binary_row::{BinaryRow, SortKey};
use crate::format::types::DataField;
use crate::merge::keys::{meets_any, rows_with_keys};
use crate::task::join;

/// A chunk of keys ends at this many, or at an eighth of the memory budget.
const CHUNK_ROWS: usize = 1 << 17;
const CHUNK_SHARE: usize = 8;

/// A group, and the rows of it to search.
pub type Searched = (Arc<ScanGroup>, Range<usize>);

/// For each of `searched`, the positions that hold one of `keys`. `width` jobs run at once.
pub async fn positions(
    reading: &Arc<Reading>,
    keys: Batches,
    searched: &[Searched],
    width: usize,
) -> Result<Vec<RoaringBitmap>> {
    let (shared, all): (_, Arc<[Searched]>) = (Arc::clone(reading), searched.into());
    let chunks = stream::try_unfold((Arc::clone(reading), keys.fuse().boxed()), KeyChunk::next);
    let parts = chunks.map_ok(move |chunk| chunk.parts(&shared, &all)).try_flatten();
    let jobs = parts.map_ok(|part| join(SpawnedTask::spawn(part.search())));
    let mut hits = jobs.try_buffer_unordered(width.max(1)).boxed();
    let mut found = vec![RoaringBitmap::new(); searched.len()];
    while let Some((place, rows)) = hits.try_next().await? {
        found[place] |= rows;
    }
    Ok(found)
}

/// Some keys in a row, with the first and the last of them.
struct KeyChunk {
    columns: Vec<ArrayRef>,
    first: SortKey,
    last: SortKey,
}

type Keys = (Arc<Reading>, Batches);

impl KeyChunk {
    async fn next((reading, mut keys): Keys) -> Result<Option<(Arc<Self>, Keys)>> {
        let (mut batches, mut rows, mut bytes) = (Vec::<Batch>::new(), 0, 0);
        while rows < CHUNK_ROWS
            && (rows == 0 || bytes < reading.budget.bytes / CHUNK_SHARE)
            && let Some(batch) = keys.try_next().await?
        {
            rows += batch.rows;
            bytes += batch.columns.iter().map(|it| it.get_buffer_memory_size()).sum::<usize>();
            batches.push(batch);
        }
        if rows == 0 {
            return Ok(None);
        }
        let fields = reading.scan.schema.key_fields();
        let whole =
            |at: usize| concat(&batches.iter().map(|it| it.columns[at].as_ref()).collect_vec());
        let columns: Vec<_> = (0..fields.len()).map(whole).try_collect()?;
        let key = |row| BinaryRow::from_columns(&columns, &fields, row)?.sort_key(&fields);
        let (first, last) = (key(0)?, key(rows - 1)?);
        Ok(Some((Arc::new(Self { columns, first, last }), (reading, keys))))
    }

    /// The row groups of the files whose keys overlap these.
    fn parts(
        self: Arc<Self>,
        reading: &Arc<Reading>,
        searched: &[Searched],
    ) -> stream::BoxStream<'static, Result<SearchPart>> {
        let overlapping = searched.iter().enumerate().filter(|(_, (group, _))| {
            group.files.min_key <= self.last && self.first <= group.files.max_key
        });
        let opened = overlapping.map(|(place, (group, rows))| {
            let (group, rows) = (OpenGroup::new(reading, group, true), rows.clone());
            let (keys, reading) = (Arc::clone(&self), Arc::clone(reading));
            async move {
                let stored = group.undeleted(rows).await?;
                let selections = group.by_row_group(&reading.scan.key_columns(), stored).await?;
                let part = move |selection| {
                    Ok(SearchPart {
                        keys: Arc::clone(&keys),
                        place,
                        group: Arc::clone(&group),
                        selection,
                    })
                };
                Result::<_>::Ok(stream::iter(selections).map(part))
            }
        });
        stream::iter(opened.collect_vec()).buffered(OPEN_AHEAD).try_flatten().boxed()
    }
}

/// One chunk of keys against one row group.
struct SearchPart {
    keys: Arc<KeyChunk>,
    /// Which of the searched groups it is a part of.
    place: usize,
    group: Arc<OpenGroup>,
    selection: Selection,
}

impl SearchPart {
    async fn search(self) -> Result<(usize, RoaringBitmap)> {
        let (mut selection, reading) = (self.selection.clone(), &self.group.reading);
        for grain in Grain::COARSE_TO_FINE {
            selection = self.candidates(selection, grain).await?;
            if selection.first().is_none() {
                return Ok((self.place, RoaringBitmap::new()));
            }
        }
        let columns = reading.scan.key_columns();
        let mut batches = self.group.read(&columns, selection.clone(), reading.budget).await?;
        let mut hits = BooleanBufferBuilder::new(0);
        while let Some(batch) = batches.try_next().await? {
            let start = hits.len();
            hits.append_n(batch.rows, false);
            for row in rows_with_keys(&batch.columns, &self.keys.columns)? {
                hits.set_bit(start + row, true);
            }
        }
        Ok((self.place, selection.refine(hits.finish()).to_bitmap()))
    }

    /// The rows of the zones that may hold one of the keys. The least values of a zone's key
    /// columns come before all its keys, even if no one row has them all, and likewise the greatest.
    async fn candidates(&self, selection: Selection, grain: Grain) -> Result<Selection> {
        let (group, rows, mut zones) = (&self.group, selection.extent(), Vec::new());
        for key in group.reading.scan.schema.key_fields() {
            match group.zones(&key, &rows, grain).await?.filter(|_| has_bounds(&key)) {
                Some(of_column) => zones.push(Some(of_column)),
                None => break,
            }
        }
        if zones.is_empty() {
            return Ok(selection);
        }
        let keys = &self.keys.columns[..zones.len()];
        let wanted = select_rows(rows, zones, |_, bounds| {
            let (lows, highs): (Vec<_>, Vec<_>) =
                bounds.into_iter().flatten().map(|it| (it.min, it.max)).unzip();
            meets_any(&lows, &highs, keys, keys)
        })?;
        Ok(selection.and(&wanted))
    }
}

/// Bounds say nothing of NULL and NaN.
pub fn has_bounds(key: &DataField) -> bool {
    !key.data_type.nullable && !key.data_type.kind.is_float()
}
