//! The places and bounds of the pages of one row group.
//!
//! A large file has tens of thousands of pages, and a lookup wants a few. So the index of a row group
//! is parsed only once that row group is read.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::{Result, exec_err};
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use datafusion::parquet::file::metadata::{
    ColumnChunkMetaData, PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
};
use datafusion::parquet::file::page_index::offset_index::PageLocation;

/// The end of a file, from its first page index on.
pub struct StoredIndexes {
    pub tail: Bytes,
    pub file_size: u64,
    /// Whether it has the bounds of pages as well as their places.
    pub with_bounds: bool,
}

/// The metadata of a file that has only this row group.
pub struct IndexedRowGroup(pub ArrowReaderMetadata);

impl StoredIndexes {
    /// How many of a file's last bytes hold its page indexes.
    pub fn length(file: &ParquetMetaData, file_size: u64, with_bounds: bool) -> u64 {
        let starts = |chunk: &ColumnChunkMetaData| {
            [chunk.offset_index_offset(), chunk.column_index_offset().filter(|_| with_bounds)]
        };
        let chunks = file.row_groups().iter().flat_map(RowGroupMetaData::columns);
        let start = chunks.flat_map(starts).flatten().map(|start| start as u64).min();
        start.map_or(0, |start| file_size.saturating_sub(start))
    }

    pub fn parse(
        &self,
        file: &ParquetMetaData,
        row_group: usize,
        options: ArrowReaderOptions,
    ) -> Result<IndexedRowGroup> {
        let alone = vec![file.row_group(row_group).clone()];
        let alone = ParquetMetaData::new(file.file_metadata().clone(), alone);
        let bounds =
            if self.with_bounds { PageIndexPolicy::Optional } else { PageIndexPolicy::Skip };
        let mut reader = ParquetMetaDataReader::new_with_metadata(alone)
            .with_offset_index_policy(PageIndexPolicy::Optional)
            .with_column_index_policy(bounds);
        reader.read_page_indexes_sized(&self.tail, self.file_size)?;
        let group =
            IndexedRowGroup(ArrowReaderMetadata::try_new(Arc::new(reader.finish()?), options)?);
        group.check_pages(self.file_size)?;
        Ok(group)
    }
}

impl IndexedRowGroup {
    pub fn metadata(&self) -> &RowGroupMetaData {
        self.0.metadata().row_group(0)
    }

    /// Whether the file lists its pages.
    pub fn can_seek(&self) -> bool {
        self.0.metadata().offset_index().is_some()
    }

    /// The data pages of a column chunk, or none if the file does not list them.
    pub fn pages(&self, leaf: usize) -> &[PageLocation] {
        let index = self.0.metadata().offset_index().and_then(|index| index.first()?.get(leaf));
        index.map_or(&[], |index| index.page_locations())
    }

    fn check_pages(&self, file_size: u64) -> Result<()> {
        let fits = |start: i64, length: i64| {
            start >= 0 && length >= 0 && start as u64 + length as u64 <= file_size
        };
        for (leaf, chunk) in self.metadata().columns().iter().enumerate() {
            let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
            let pages = self.pages(leaf);
            let is_sound = |page: &PageLocation| {
                page.offset >= start
                    && fits(page.offset, page.compressed_page_size.into())
                    && (0..=self.metadata().num_rows()).contains(&page.first_row_index)
            };
            if !(fits(start, chunk.compressed_size())
                && pages.iter().all(is_sound)
                && pages.first().is_none_or(|page| page.first_row_index == 0)
                && pages.is_sorted_by_key(|page| page.first_row_index))
            {
                return exec_err!("the pages of column {} are misplaced", chunk.column_path());
            }
        }
        Ok(())
    }
}
