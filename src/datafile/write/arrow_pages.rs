//! Takes the pages of the Arrow writer, which leaves out checksums, and seals them.

use std::io::Write;
use std::mem::take;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::{Result, internal_err};
use datafusion::parquet::arrow::arrow_writer::{
    ArrowColumnWriter, PageKey, PageStore, PageStoreArgs, PageStoreFactory,
};
use datafusion::parquet::column::writer::ColumnCloseResult;
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use itertools::Itertools;
use parking_lot::Mutex;

use super::blocks::{BlockBuffer, BlockWriter};
use crate::datafile::checksum::{is_dictionary, seal_header};

/// Makes a store for each leaf's writer, and keeps a handle on it.
#[derive(Debug, Default)]
pub struct SharedStores(Mutex<Vec<SharedStore>>);

/// The header and then the body of each page.
#[derive(Clone, Debug, Default)]
struct SharedStore(Arc<Mutex<Vec<Bytes>>>);

pub struct LeafWriter {
    pub writer: ArrowColumnWriter,
    pages: SharedStore,
}

impl SharedStores {
    /// `writers` are those that were created since the last call.
    pub fn attach(&self, writers: Vec<ArrowColumnWriter>) -> Vec<LeafWriter> {
        let pairs = writers.into_iter().zip(take(&mut *self.0.lock()));
        pairs.map(|(writer, pages)| LeafWriter { writer, pages }).collect()
    }
}

impl PageStoreFactory for SharedStores {
    fn create(&self, _: &PageStoreArgs<'_>) -> ParquetResult<Box<dyn PageStore>> {
        let store = SharedStore::default();
        self.0.lock().push(store.clone());
        Ok(Box::new(store))
    }
}

impl PageStore for SharedStore {
    fn put(&mut self, value: Bytes) -> ParquetResult<PageKey> {
        let mut parts = self.0.lock();
        parts.push(value);
        Ok(PageKey::new(parts.len() as u64 - 1))
    }

    fn take(&mut self, _: PageKey) -> ParquetResult<Bytes> {
        Err(ParquetError::General("pages leave this store only when they are sealed".into()))
    }

    fn memory_size(&self) -> usize {
        self.0.lock().iter().map(Bytes::len).sum()
    }
}

impl LeafWriter {
    /// The chunk's bytes, and its description with the sizes and places of the sealed pages.
    pub fn close(self) -> Result<(BlockBuffer, ColumnCloseResult)> {
        let mut chunk = self.writer.close()?.close().clone();
        let parts = take(&mut *self.pages.0.lock());
        let mut pages: Vec<(Bytes, Bytes)> = parts.into_iter().tuples().collect();
        // The dictionary is made last, and is stored first.
        pages.sort_by_key(|(header, _)| !is_dictionary(header));

        let (mut bytes, mut places) = (BlockWriter::default(), Vec::new());
        for (header, body) in pages {
            let start = bytes.len();
            bytes.write_all(&seal_header(&header, &body)?)?;
            bytes.write_all(&body)?;
            if !is_dictionary(&header) {
                places.push(start as i64..bytes.len() as i64);
            }
        }
        let locations = chunk.offset_index.as_mut().map(|index| &mut index.page_locations);
        let Some(locations) = locations.filter(|locations| locations.len() == places.len()) else {
            return internal_err!("the pages of {} are not listed", chunk.metadata.column_path());
        };
        for (location, place) in locations.iter_mut().zip(&places) {
            location.offset = place.start;
            location.compressed_page_size = (place.end - place.start) as i32;
        }
        let size = bytes.len() as i64;
        let data_start = places.first().map_or(size, |place| place.start);
        let growth = size - chunk.metadata.compressed_size();
        let uncompressed_size = chunk.metadata.uncompressed_size() + growth;
        chunk.bytes_written = size as u64;
        chunk.metadata = chunk
            .metadata
            .into_builder()
            .set_total_compressed_size(size)
            .set_total_uncompressed_size(uncompressed_size)
            .set_dictionary_page_offset((data_start > 0).then_some(0))
            .set_data_page_offset(data_start)
            .build()?;
        Ok((bytes.take(), chunk))
    }
}
