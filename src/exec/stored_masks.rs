//! Tells which rows of a group newer groups have replaced, from their mask files.
//!
//! A mask file only saves work. Whatever is missing from one, or cannot be read, is looked up by
//! the newer group's keys, just as its writer did.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanBufferBuilder};
use datafusion::common::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use roaring::RoaringBitmap;

use super::group::OpenGroup;
use super::lookup::{self, Searched};

use super::reading::{Batches, Reading, additions};
use super::scan::{ScanColumn, ScanGroup};
use crate::cache::Cached;
use crate::datafile::mask_file::MaskFile;
use crate::datafile::read::Selection;
use crate::format::paths::child;

impl Cached for MaskFile {
    type Key = (ObjectStoreUrl, Path);
    const MAX_BYTES: usize = 32 << 20;
}

struct CurrentRows(Selection);

impl Cached for CurrentRows {
    /// The group's key file and then those of the newer groups, and the rows in question.
    type Key = (ObjectStoreUrl, Vec<Path>, Range<usize>);
    const MAX_BYTES: usize = 128 << 20;
}

/// Those of `rows` that are neither deleted nor hidden by stored masks.
pub async fn counted(open: &OpenGroup, rows: Range<usize>) -> Result<Selection> {
    let undeleted = open.undeleted(rows.clone()).await?;
    match &open.group.newer {
        Some(newer) => Ok(undeleted.and(&current(open, newer, rows).await?)),
        None => Ok(undeleted),
    }
}

/// Those of `rows` that are no retractions, and that none of `newer` has replaced.
async fn current(
    open: &OpenGroup,
    newer: &[Arc<ScanGroup>],
    rows: Range<usize>,
) -> Result<Selection> {
    let (group, reading) = (&open.group, &open.reading);
    let cache = &reading.storage.cache;

    let paths = [group].into_iter().chain(newer).map(|it| it.members[0].file.path.clone());
    let key = (reading.storage.url.clone(), paths.collect_vec(), rows.clone());
    if let Some(known) = cache.get::<CurrentRows>(&key) {
        reading.metrics.masks_reused.add(1);
        return Ok(known.0.clone());
    }
    let searched = [(Arc::clone(group), rows.clone())];
    let replaced = replaced(reading, newer, &searched, 1).await?.swap_remove(0);
    let mut current = Selection::of_bitmap(rows.clone(), &replaced, false);
    if group.files.key_file.may_hold_retractions() {
        let (all, mut keep) = (Selection::all(rows.clone()), BooleanBufferBuilder::new(rows.len()));
        let mut kinds = open.read(&[ScanColumn::ValueKind], all.clone(), reading.budget).await?;
        while let Some(batch) = kinds.try_next().await? {
            keep.append_buffer(&additions(batch.columns[0].as_primitive()));
        }
        current = current.and(&all.refine(keep.finish()));
    }
    reading.metrics.rows_dropped.add(rows.len() - current.count());
    // A lookup has then searched only those rows.
    if group.files.only_rows.is_none() {
        let names: usize = key.1.iter().map(|path| 2 * path.as_ref().len()).sum();
        cache.put(key, Arc::new(CurrentRows(current.clone())), names + current.memory_size());
    }
    Ok(current)
}

/// For each of `searched`, the positions whose key one of `newer` has. Positions outside the
/// searched rows may be among them.
pub async fn replaced(
    reading: &Arc<Reading>,
    newer: &[Arc<ScanGroup>],
    searched: &[Searched],
    width: usize,
) -> Result<Vec<RoaringBitmap>> {
    let mut found = vec![RoaringBitmap::new(); searched.len()];
    let files = join_all(newer.iter().map(|group| mask_file(reading, group)).collect_vec()).await;
    for (group, file) in newer.iter().zip(files) {
        let mut unknown = Vec::new();
        for (place, (older, _)) in searched.iter().enumerate() {
            let name = &older.files.key_file.file_name;
            match file.as_ref().and_then(|file| file.rows_of(name).ok()?) {
                Some(rows) => found[place] |= rows,
                None if older.files.overlaps(&group.files) => unknown.push(place),
                None => {}
            }
        }
        if !unknown.is_empty() {
            let rest = unknown.iter().map(|&place| searched[place].clone()).collect_vec();
            let hits = lookup::positions(reading, keys(reading, group), &rest, width).await?;
            unknown.into_iter().zip(hits).for_each(|(place, rows)| found[place] |= rows);
        }
    }
    Ok(found)
}

fn keys(reading: &Arc<Reading>, group: &Arc<ScanGroup>) -> Batches {
    let (open, reading) = (OpenGroup::new(reading, group, false), Arc::clone(reading));
    let read = async move {
        let all = Selection::all(0..open.group.rows());
        open.read(&reading.scan.key_columns(), all, reading.budget).await
    };
    stream::once(read).try_flatten().boxed()
}

async fn mask_file(reading: &Reading, group: &ScanGroup) -> Option<Arc<MaskFile>> {
    let (name, storage) = (MaskFile::name_of(&group.files.key_file)?, &reading.storage);
    let path = child(&group.members[0].file.path.parent()?, name).ok()?;
    let key = (storage.url.clone(), path.clone());
    if let Some(known) = storage.cache.get::<MaskFile>(&key) {
        return Some(known);
    }
    let read = async {
        let bytes = storage.store.get(&path).await?.bytes().await?;
        storage.bytes_read.add(bytes.len());
        MaskFile::decode(name, bytes)
    };
    let file = read.await.inspect_err(|error| log::info!("{path} is not used: {error}")).ok()?;
    let (bytes, file) = (file.memory_size(), Arc::new(file));
    storage.cache.put(key, Arc::clone(&file), bytes);
    Some(file)
}
