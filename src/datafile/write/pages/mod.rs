//! Encodes a column that is not nested into version 1 Parquet pages under zstd.
//!
//! It writes the encodings that the Arrow writer would, but faster, since it works on whole pages
//! of Arrow values. And its chunk can be stored twice, as a key column and its `_KEY_` copy are.

mod bounds;
mod chunk;
mod compress;
mod dictionary;
mod hybrid;
mod values;

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::parquet::basic::Encoding;
use datafusion::parquet::column::page::{CompressedPage, Page};
use itertools::Itertools;

use self::bounds::PageBounds;
use self::chunk::ChunkBuilder;
pub use self::chunk::ColumnChunk;
use self::compress::Compressor;
pub use self::dictionary::DICTIONARY_BYTES;
use self::dictionary::DictionaryEncoder;
use self::values::PageValues;
use super::column::memory_size;

/// Small enough for a lookup or a selective filter to skip most of a file.
pub const PAGE_ROWS: usize = 8192;
/// Each key that is looked up costs a page of keys, so those are smaller.
pub const KEY_PAGE_ROWS: usize = 1024;

#[derive(Clone, Copy)]
pub struct PageOptions {
    pub nullable: bool,
    pub dictionary: bool,
    pub page_bytes: usize,
    pub page_rows: usize,
    pub zstd_level: i32,
}

/// One column of one row group.
pub struct PageEncoder {
    options: PageOptions,
    dictionary: DictionaryEncoder,
    compressor: Compressor,
    /// Less than a page.
    waiting: Vec<ArrayRef>,
    waiting_bytes: usize,
    chunk: ChunkBuilder,
}

impl PageEncoder {
    pub fn can_encode(data_type: &DataType) -> bool {
        PageValues::can_hold(data_type)
    }

    pub fn new(options: PageOptions) -> Self {
        Self {
            options,
            dictionary: DictionaryEncoder::default(),
            compressor: Compressor::new(options.zstd_level),
            waiting: Vec::new(),
            waiting_bytes: 0,
            chunk: ChunkBuilder::default(),
        }
    }

    pub fn write(&mut self, values: &ArrayRef) -> Result<()> {
        let bytes_per_row = memory_size(values).div_ceil(values.len().max(1));
        let page_rows =
            (self.options.page_bytes / bytes_per_row.max(1)).clamp(1, self.options.page_rows);
        for offset in (0..values.len()).step_by(page_rows) {
            let rows = page_rows.min(values.len() - offset);
            self.waiting.push(values.slice(offset, rows));
            self.waiting_bytes += rows * bytes_per_row;
            // Waiting for a whole page would copy every batch that is a little short of one.
            if self.waiting.iter().map(Array::len).sum::<usize>() * 2 > page_rows {
                self.add_page()?;
            }
        }
        // Views that wait would keep all the strings of their batch alive.
        if let Some(last) = self.waiting.last_mut()
            && let Some(strings) = last.as_string_view_opt()
        {
            *last = Arc::new(strings.gc());
        }
        Ok(())
    }

    /// An encoder for later rows, unless they need this one's dictionary.
    pub fn fork(&self) -> Option<Self> {
        let options = PageOptions { dictionary: false, ..self.options };
        (!self.options.dictionary || self.dictionary.is_full())
            .then(|| Self { compressor: self.compressor.clone(), ..Self::new(options) })
    }

    /// Takes over the rows of a fork.
    pub fn append(&mut self, later: Self) -> Result<()> {
        if !self.waiting.is_empty() {
            self.add_page()?;
        }
        (self.waiting, self.waiting_bytes) = (later.waiting, later.waiting_bytes);
        self.chunk.append(later.chunk)
    }

    /// An estimate of the chunk's size, which is also what it holds in memory.
    pub fn size(&self) -> usize {
        self.chunk.size() + self.waiting_bytes + self.dictionary.plain().len()
    }

    pub fn finish(mut self) -> Result<ColumnChunk> {
        if !self.waiting.is_empty() {
            self.add_page()?;
        }
        let dictionary = (self.dictionary.count() > 0).then(|| -> Result<_> {
            let (plain, num_values) = (self.dictionary.plain(), self.dictionary.count());
            let buf = Compressor::new(self.options.zstd_level).compress_plain(plain)?;
            let page = Page::DictionaryPage {
                buf,
                num_values,
                encoding: Encoding::PLAIN,
                is_sorted: false,
            };
            Ok(CompressedPage::new(page, self.dictionary.plain().len()))
        });
        self.chunk.finish(dictionary.transpose()?)
    }

    fn add_page(&mut self) -> Result<()> {
        let array = concat(&self.waiting.iter().map(AsRef::as_ref).collect_vec())?;
        (self.waiting, self.waiting_bytes) = (Vec::new(), 0);
        let values = PageValues::without_nulls(&array)?;
        let (bounds, mut bytes) = (PageBounds::of(&values), Vec::new());
        if self.options.nullable {
            hybrid::append_definition_levels(&array, &mut bytes);
        }
        let encoding = if self.options.dictionary
            && !self.dictionary.is_full()
            && array.null_count() < array.len()
        {
            self.dictionary.append_codes(&values, bounds.as_ref(), &mut bytes);
            Encoding::RLE_DICTIONARY
        } else {
            values.append_plain(&mut bytes);
            Encoding::PLAIN
        };
        let buf = match encoding == Encoding::PLAIN {
            true => self.compressor.compress_plain(&bytes)?,
            false => self.compressor.compress(&bytes)?,
        };
        let (num_values, levels) = (array.len() as u32, Encoding::RLE);
        let page = Page::DataPage {
            buf,
            num_values,
            encoding,
            def_level_encoding: levels,
            rep_level_encoding: levels,
            statistics: None,
        };
        self.chunk.add(CompressedPage::new(page, bytes.len()), array.null_count(), bounds)
    }
}

#[cfg(test)]
mod tests;
