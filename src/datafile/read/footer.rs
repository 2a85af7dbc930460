//! Loads, checks and caches the metadata of a Parquet file.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use datafusion::arrow::datatypes::{DataType as ArrowType, FieldRef, Schema};
use datafusion::common::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::metadata::{
    ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader, ParquetStatisticsPolicy,
};
use datafusion::parquet::file::page_index::offset_index::PageLocation;
use object_store::path::Path;
use object_store::{GetOptions, GetRange, GetResultPayload};

use super::page_index::{IndexedRowGroup, StoredIndexes};
use super::pages::read_at;
use super::{DataFile, FileAccess, int96, tails, without_panic};
use crate::cache::Cached;
use crate::datafile::{checksum, packed_key};
use crate::format::types::DataField;

/// Over how many pages the size of rows is averaged.
const STRETCH_PAGES: usize = 16;

/// Page indexes take about this many times their stored size once all are parsed.
const INDEX_GROWTH: usize = 3;

const FIRST_FETCH_BYTES: u64 = 64 << 10;
/// A remote file up to this size comes whole with its footer.
const SMALL_FILE_BYTES: u64 = 256 << 10;

pub struct Footer {
    /// It has no page index.
    pub arrow: ArrowReaderMetadata,
    /// The rows of each row group.
    pub row_groups: Vec<Range<usize>>,
    /// Whether the store hands out a handle of a local file, rather than a stream.
    pub is_local: bool,
    /// Whether the headers of its pages have checksums.
    pub is_sealed: bool,
    /// The position of the top-level column that is decoded for each name.
    roots: HashMap<String, usize>,
    options: ArrowReaderOptions,
    indexes: StoredIndexes,
    indexed: Vec<OnceLock<IndexedRowGroup>>,
}

impl Cached for Footer {
    /// The file, its size, and whether statistics were parsed.
    type Key = (ObjectStoreUrl, Path, u64, bool);

    const MAX_BYTES: usize = 64 << 20;
}

/// Drops what is cached of a file that is unlikely to be read again.
pub fn forget_footer(storage: &FileAccess, path: &Path, size: u64) {
    tails::forget(storage, path);
    for with_bounds in [true, false] {
        storage.cache.remove::<Footer>(&(storage.url.clone(), path.clone(), size, with_bounds));
    }
}

impl Footer {
    /// Statistics take time to parse, so they are left out unless `with_bounds`.
    pub async fn load(
        storage: &FileAccess,
        file: &DataFile,
        with_bounds: bool,
    ) -> Result<Arc<Self>> {
        let key = |with_bounds| (storage.url.clone(), file.path.clone(), file.size, with_bounds);
        let cached = |with_bounds| storage.cache.get::<Self>(&key(with_bounds));
        if let Some(footer) = cached(true).or_else(|| cached(with_bounds)) {
            return Ok(footer);
        }
        let fetched = fetch(storage, file, with_bounds).await?;
        // Each row group that is read has its metadata once more.
        let bytes = 2 * fetched.metadata.memory_size() + INDEX_GROWTH * fetched.indexes.tail.len();
        let footer = Arc::new(without_panic(|| Self::new(fetched, file))?);
        storage.cache.put(key(with_bounds), Arc::clone(&footer), bytes);
        Ok(footer)
    }

    /// The leaf columns of these top-level ones, which are sorted.
    pub fn leaves(&self, roots: &[usize]) -> Vec<usize> {
        let schema = self.arrow.parquet_schema();
        let is_wanted =
            |&leaf: &usize| roots.binary_search(&schema.get_column_root_idx(leaf)).is_ok();
        (0..schema.num_columns()).filter(is_wanted).collect()
    }

    /// The decoded size of some columns of a row group.
    pub fn decoded_bytes(&self, row_group: usize, leaves: &[usize]) -> usize {
        let column = |&leaf: &usize| {
            let chunk = self.parquet().row_group(row_group).column(leaf);
            let unencoded = chunk.unencoded_byte_array_data_bytes().unwrap_or(0);
            chunk.uncompressed_size().max(unencoded).max(0) as usize
        };
        leaves.iter().map(column).fold(0, usize::saturating_add)
    }

    /// Estimates the decoded bytes of a row: on average, or given the row group's `index`, in the
    /// part where rows are largest.
    pub fn row_bytes(
        &self,
        row_group: usize,
        leaves: &[usize],
        index: Option<&IndexedRowGroup>,
    ) -> usize {
        let rows = self.row_groups[row_group].len().max(1);
        let column = |&leaf: &usize| {
            let chunk = self.parquet().row_group(row_group).column(leaf);
            let stored = chunk.uncompressed_size().max(0) as usize;
            // Writers end a page at a size, so large rows show as a stretch of short pages.
            let pages: &[PageLocation] = index.map_or(&[], |index| index.pages(leaf));
            let stretch_bytes = stored / pages.len().max(1) * STRETCH_PAGES;
            let stretches = pages.iter().zip(pages.iter().skip(STRETCH_PAGES));
            let shortest = stretches.map(|(a, z)| a.first_row_index.abs_diff(z.first_row_index));
            let densest = shortest.min().map_or(0, |rows| stretch_bytes / rows.max(1) as usize);
            (self.decoded_bytes(row_group, &[leaf]) / rows)
                .max(densest)
                .saturating_add(size_of::<u64>())
        };
        leaves.iter().map(column).fold(0, usize::saturating_add)
    }

    pub fn parquet(&self) -> &ParquetMetaData {
        self.arrow.metadata()
    }

    /// The top-level column to decode for `field`, or `None` if it reads as NULL.
    pub fn root(&self, file: &DataFile, field: &DataField) -> Result<Option<usize>> {
        if let Some(&root) = self.roots.get(&field.name) {
            return Ok(Some(root));
        }
        let names = self.arrow.schema().fields().iter().map(|field| field.name().as_str());
        file.locate(&names.collect::<Vec<_>>(), field)
    }

    /// A row group with its page index, which is parsed at the first call.
    pub fn indexed(&self, row_group: usize) -> Result<&IndexedRowGroup> {
        let cell = &self.indexed[row_group];
        if let Some(known) = cell.get() {
            return Ok(known);
        }
        let parse = || self.indexes.parse(self.parquet(), row_group, self.options.clone());
        let parsed = without_panic(parse)?;
        Ok(cell.get_or_init(|| parsed))
    }

    fn new(fetched: FetchedFooter, file: &DataFile) -> Result<Self> {
        let FetchedFooter { metadata, indexes, is_local, is_sealed } = fetched;
        let mut end = 0usize;
        let row_groups = metadata.row_groups().iter().map(|group| {
            let start = end;
            end = end.saturating_add(group.num_rows() as usize);
            start..end
        });
        let row_groups: Vec<_> = row_groups.collect();
        let indexed = row_groups.iter().map(|_| OnceLock::new()).collect();
        file.check_rows(end)?;
        let (arrow, options) = with_string_views(Arc::new(int96::as_bytes(metadata)?), file)?;
        let names = arrow.schema().fields().iter().map(|field| field.name().clone());
        let mut roots: HashMap<_, _> = names.zip(0..).collect();
        if let Some((key, copy)) = packed_key::fields(&file.schema)
            && let Some(&root) = roots.get(&copy.name)
        {
            roots.insert(key.name, root);
        }
        Ok(Self { roots, arrow, row_groups, is_local, is_sealed, options, indexes, indexed })
    }
}

struct FetchedFooter {
    metadata: ParquetMetaData,
    indexes: StoredIndexes,
    is_local: bool,
    is_sealed: bool,
}

async fn fetch(storage: &FileAccess, file: &DataFile, with_bounds: bool) -> Result<FetchedFooter> {
    let statistics = match with_bounds {
        true => ParquetStatisticsPolicy::KeepAll,
        false => ParquetStatisticsPolicy::SkipAll,
    };
    let options = ParquetMetaDataOptions::new().with_column_stats_policy(statistics);
    let mut reader = ParquetMetaDataReader::new().with_metadata_options(Some(options));
    let mut known = None;
    let is_small = storage.is_remote && file.size <= SMALL_FILE_BYTES;
    let mut length = if is_small { file.size } else { FIRST_FETCH_BYTES.min(file.size) };
    loop {
        let range = Some(GetRange::Bounded(file.size - length..file.size));
        let reply = storage.store.get_opts(&file.path, GetOptions { range, ..Default::default() });
        let reply = match reply.await {
            Ok(reply) => reply,
            // A file that was cut short fails the range, and its size says so more clearly.
            Err(error) => return file.check_stored_size(storage).await.and(Err(error.into())),
        };
        file.check_size(reply.meta.size)?;
        let is_local = matches!(reply.payload, GetResultPayload::File(..));
        let tail = match &reply.payload {
            GetResultPayload::File(local, _) => {
                read_at(local, file.size - length, length as usize)?
            }
            GetResultPayload::Stream(_) => reply.bytes().await?,
        };
        let is_sealed = checksum::verify_tail(&tail)?;
        let mut parse = || reader.try_parse_sized(&tail, file.size).and_then(|()| reader.finish());
        let metadata = match without_panic(|| Ok(known.take().map_or_else(&mut parse, Ok)))? {
            Err(ParquetError::NeedMoreData(needed))
                if (length + 1..=file.size).contains(&(needed as u64)) =>
            {
                length = needed as u64;
                continue;
            }
            parsed => parsed?,
        };
        let needed = StoredIndexes::length(&metadata, file.size, with_bounds);
        if needed > length {
            (known, length) = (Some(metadata), needed);
            continue;
        }
        // A slice would keep the pages before the indexes in memory.
        let kept = match tail.len().saturating_sub(needed as usize) {
            0 => tail.clone(),
            start => Bytes::copy_from_slice(&tail[start..]),
        };
        if !is_local {
            tails::keep(storage, &file.path, file.size - length, tail);
        }
        let indexes = StoredIndexes { tail: kept, file_size: file.size, with_bounds };
        return Ok(FetchedFooter { metadata, indexes, is_local, is_sealed });
    }
}

/// Also returns the options that give this schema.
fn with_string_views(
    metadata: Arc<ParquetMetaData>,
    file: &DataFile,
) -> Result<(ArrowReaderMetadata, ArrowReaderOptions)> {
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let plain = ArrowReaderMetadata::try_new(Arc::clone(&metadata), options.clone())?;
    let declared: HashMap<_, _> = file.schema.fields.iter().map(|f| (&f.name, f)).collect();
    let wanted = plain.schema().fields().iter().map(|field| -> FieldRef {
        let declared = declared.get(field.name()).map(|field| field.data_type.to_arrow());
        match (field.data_type(), declared) {
            (ArrowType::Utf8 | ArrowType::Binary, Some(kind @ ArrowType::Utf8View)) => {
                Arc::new(field.as_ref().clone().with_data_type(kind))
            }
            _ => Arc::clone(field),
        }
    });
    let schema = Arc::new(Schema::new(wanted.collect::<Vec<_>>()));
    if schema.fields() == plain.schema().fields() {
        return Ok((plain, options));
    }
    let options = options.with_schema(schema);
    Ok((ArrowReaderMetadata::try_new(metadata, options.clone())?, options))
}
