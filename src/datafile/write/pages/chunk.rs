//! A finished column chunk, with its statistics and its page index.

use std::io::Write;

use datafusion::common::Result;
use datafusion::parquet::basic::{Compression, Encoding, Type};
use datafusion::parquet::column::page::{CompressedPage, PageWriteSpec, PageWriter};
use datafusion::parquet::column::writer::ColumnCloseResult;
use datafusion::parquet::file::metadata::{
    ColumnChunkMetaData, ColumnIndexBuilder, OffsetIndexBuilder,
};
use datafusion::parquet::file::page_index::column_index::ColumnIndexMetaData;
use datafusion::parquet::file::reader::Length;
use datafusion::parquet::file::statistics::Statistics;
use datafusion::parquet::file::writer::{
    SerializedPageWriter, SerializedRowGroupWriter, TrackedWrite,
};
use datafusion::parquet::schema::types::ColumnDescPtr;

use super::DataPage;
use super::bounds::Bounds;
use crate::datafile::write::blocks::{BlockWriter, Blocks};

pub struct Chunk {
    bytes: Blocks,
    dictionary: Option<PageWriteSpec>,
    pages: Vec<PlacedPage>,
}

struct PlacedPage {
    place: PageWriteSpec,
    nulls: usize,
    bounds: Option<Bounds>,
}

impl PlacedPage {
    fn is_all_null(&self) -> bool {
        self.nulls == self.place.num_values as usize
    }
}

impl Chunk {
    pub(super) fn new(dictionary: Option<CompressedPage>, pages: Vec<DataPage>) -> Result<Self> {
        let mut sink = TrackedWrite::new(BlockWriter::default());
        let mut writer = SerializedPageWriter::new(&mut sink);
        let dictionary = dictionary.map(|page| writer.write_page(page)).transpose()?;
        let place = |DataPage { page, nulls, bounds }| {
            Ok(PlacedPage { place: writer.write_page(page)?, nulls, bounds })
        };
        let pages = pages.into_iter().map(place).collect::<Result<_>>()?;
        Ok(Self { bytes: sink.into_inner()?.take(), dictionary, pages })
    }

    /// Stores the chunk as the row group's next column, which `column` describes.
    pub fn append_to<W: Write + Send>(
        &self,
        row_group: &mut SerializedRowGroupWriter<W>,
        column: ColumnDescPtr,
    ) -> Result<()> {
        let places = || self.pages.iter().map(|page| &page.place);
        let rows: u64 = places().map(|place| u64::from(place.num_values)).sum();
        let mut offsets = OffsetIndexBuilder::new();
        for place in places() {
            offsets.append_row_count(place.num_values.into());
            offsets.append_offset_and_size(place.offset as i64, place.compressed_size as i32);
        }
        let encodings = [Encoding::PLAIN, Encoding::RLE]
            .into_iter()
            .chain(self.dictionary.as_ref().map(|_| Encoding::RLE_DICTIONARY));
        let physical = column.physical_type();
        let metadata = ColumnChunkMetaData::builder(column)
            .set_compression(Compression::ZSTD(Default::default()))
            .set_encodings(encodings.collect())
            .set_num_values(rows as i64)
            .set_total_compressed_size(self.bytes.len() as i64)
            .set_total_uncompressed_size(
                places().chain(&self.dictionary).map(|place| place.uncompressed_size as i64).sum(),
            )
            .set_dictionary_page_offset(self.dictionary.as_ref().map(|_| 0))
            .set_data_page_offset(places().next().map_or(0, |place| place.offset as i64))
            .set_statistics(self.statistics(physical))
            .build()?;
        let close = ColumnCloseResult {
            bytes_written: self.bytes.len(),
            rows_written: rows,
            metadata,
            bloom_filter: None,
            column_index: self.column_index(physical)?,
            offset_index: Some(offsets.build()),
        };
        Ok(row_group.append_column(&self.bytes, close)?)
    }

    /// A page of nothing but NaN has no bounds.
    fn is_bounded(&self) -> bool {
        self.pages.iter().all(|page| page.bounds.is_some() || page.is_all_null())
    }

    fn statistics(&self, physical: Type) -> Statistics {
        let nulls = self.pages.iter().map(|page| page.nulls as u64).sum();
        let bounds = self.pages.iter().filter_map(|page| page.bounds.clone()).reduce(Bounds::union);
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
            let (min, max) = page.bounds.as_ref().map(Bounds::to_plain).unwrap_or_default();
            index.append(page.is_all_null(), min, max, page.nulls as i64);
        }
        Ok(self.is_bounded().then(|| index.build()).transpose()?)
    }
}
