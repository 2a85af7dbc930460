//! The pages of a column chunk, with its statistics and its page index.

use std::io::Write;

use datafusion::common::Result;
use datafusion::parquet::basic::{Compression, Encoding, Type};
use datafusion::parquet::column::page::{CompressedPage, PageWriter};
use datafusion::parquet::column::writer::ColumnCloseResult;
use datafusion::parquet::file::metadata::{
    ColumnChunkMetaData, ColumnIndexBuilder, OffsetIndexBuilder,
};
use datafusion::parquet::file::page_index::column_index::ColumnIndexMetaData;
use datafusion::parquet::file::statistics::Statistics;
use datafusion::parquet::file::writer::{
    SerializedPageWriter, SerializedRowGroupWriter, TrackedWrite,
};
use datafusion::parquet::schema::types::ColumnDescPtr;

use super::bounds::PageBounds;
use crate::datafile::checksum::seal_header;
use crate::datafile::write::blocks::{BlockBuffer, BlockWriter, ReadOnce};

/// Takes each page as it is made, so that no chunk is ever held twice.
#[derive(Default)]
pub struct ChunkBuilder {
    bytes: BlockWriter,
    pages: Vec<PlacedPage>,
}

#[derive(Clone, Default)]
pub struct ColumnChunk {
    bytes: BlockBuffer,
    dictionary: Option<PageSizes>,
    pages: Vec<PlacedPage>,
}

#[derive(Clone)]
struct PlacedPage {
    sizes: PageSizes,
    rows: usize,
    nulls: usize,
    bounds: Option<PageBounds>,
}

/// Of a page with its header.
#[derive(Clone, Copy)]
struct PageSizes {
    compressed: i64,
    uncompressed: i64,
}

impl PlacedPage {
    fn is_all_null(&self) -> bool {
        self.nulls == self.rows
    }
}

impl ChunkBuilder {
    pub fn add(
        &mut self,
        page: CompressedPage,
        nulls: usize,
        bounds: Option<PageBounds>,
    ) -> Result<()> {
        let rows = page.num_values() as usize;
        let sizes = write_page(page, &mut self.bytes)?;
        self.pages.push(PlacedPage { sizes, rows, nulls, bounds });
        Ok(())
    }

    pub fn append(&mut self, mut later: Self) -> Result<()> {
        later.bytes.take().0.iter().try_for_each(|block| self.bytes.write_all(block))?;
        self.pages.extend(later.pages);
        Ok(())
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn finish(mut self, dictionary: Option<CompressedPage>) -> Result<ColumnChunk> {
        let mut start = BlockWriter::default();
        let dictionary = dictionary.map(|page| write_page(page, &mut start)).transpose()?;
        let mut bytes = start.take();
        bytes.0.extend(self.bytes.take().0);
        Ok(ColumnChunk { bytes, dictionary, pages: self.pages })
    }
}

fn write_page(page: CompressedPage, to: &mut BlockWriter) -> Result<PageSizes> {
    let (body, uncompressed) = (page.compressed_page().buffer().clone(), page.uncompressed_size());
    let mut sink = TrackedWrite::new(Vec::new());
    SerializedPageWriter::new(&mut sink).write_page(page)?;
    let unsealed = sink.into_inner()?;
    let header = seal_header(&unsealed[..unsealed.len() - body.len()], &body)?;
    to.write_all(&header)?;
    to.write_all(&body)?;
    Ok(PageSizes {
        compressed: (header.len() + body.len()) as i64,
        uncompressed: (header.len() + uncompressed) as i64,
    })
}

impl ColumnChunk {
    /// Stores the chunk as the row group's next column, which `column` describes.
    pub fn append_to<W: Write + Send>(
        self,
        row_group: &mut SerializedRowGroupWriter<W>,
        column: ColumnDescPtr,
    ) -> Result<()> {
        let rows: usize = self.pages.iter().map(|page| page.rows).sum();
        let first_offset = self.dictionary.map_or(0, |sizes| sizes.compressed);
        let (mut offsets, mut offset) = (OffsetIndexBuilder::new(), first_offset);
        for page in &self.pages {
            offsets.append_row_count(page.rows as i64);
            offsets.append_offset_and_size(offset, page.sizes.compressed as i32);
            offset += page.sizes.compressed;
        }
        let sizes = self.pages.iter().map(|page| page.sizes).chain(self.dictionary);
        let encodings = [Encoding::PLAIN, Encoding::RLE]
            .into_iter()
            .chain(self.dictionary.map(|_| Encoding::RLE_DICTIONARY));
        let physical = column.physical_type();
        let metadata = ColumnChunkMetaData::builder(column)
            .set_compression(Compression::ZSTD(Default::default()))
            .set_encodings(encodings.collect())
            .set_num_values(rows as i64)
            .set_total_compressed_size(self.bytes.len() as i64)
            .set_total_uncompressed_size(sizes.map(|sizes| sizes.uncompressed).sum())
            .set_dictionary_page_offset(self.dictionary.map(|_| 0))
            .set_data_page_offset(first_offset)
            .set_statistics(self.statistics(physical))
            .build()?;
        let close = ColumnCloseResult {
            bytes_written: self.bytes.len(),
            rows_written: rows as u64,
            metadata,
            bloom_filter: None,
            column_index: self.column_index(physical)?,
            offset_index: Some(offsets.build()),
        };
        Ok(row_group.append_column(&ReadOnce::from(self.bytes), close)?)
    }

    /// A page of nothing but NaN has no bounds.
    fn is_bounded(&self) -> bool {
        self.pages.iter().all(|page| page.bounds.is_some() || page.is_all_null())
    }

    fn statistics(&self, physical: Type) -> Statistics {
        let nulls = self.pages.iter().map(|page| page.nulls as u64).sum();
        let bounds =
            self.pages.iter().filter_map(|page| page.bounds.clone()).reduce(PageBounds::union);
        match (bounds.filter(|_| self.is_bounded()), physical) {
            (Some(bounds), _) => bounds.into_statistics(nulls),
            (None, Type::INT32) => Statistics::int32(None, None, None, Some(nulls), false),
            (None, Type::INT64) => Statistics::int64(None, None, None, Some(nulls), false),
            (None, Type::FLOAT) => Statistics::float(None, None, None, Some(nulls), false),
            (None, Type::DOUBLE) => Statistics::double(None, None, None, Some(nulls), false),
            (None, _) => Statistics::byte_array(None, None, None, Some(nulls), false),
        }
    }

    fn column_index(&self, physical: Type) -> Result<Option<ColumnIndexMetaData>> {
        let mut index = ColumnIndexBuilder::new(physical);
        for page in &self.pages {
            let (min, max) = page.bounds.as_ref().map(PageBounds::to_plain).unwrap_or_default();
            index.append(page.is_all_null(), min, max, page.nulls as i64);
        }
        Ok(self.is_bounded().then(|| index.build()).transpose()?)
    }
}
