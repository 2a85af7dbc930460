//! Decodes columns of numbers, times and strings, a whole page at a time.
//!
//! The Arrow reader works a value at a time in places, and decodes rows that a mask then drops.
//! Here a page's dictionary codes are unpacked together and masked before they are looked up. The
//! parquet crate still parses and decompresses the pages. Whatever this cannot read, that does.

mod delta;
mod hybrid;
mod page;
mod strings;
#[cfg(test)]
mod tests;
mod unpack;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::compute::concat;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use datafusion::parquet::column::page::PageReader;
use datafusion::parquet::file::page_index::offset_index::PageLocation;
use datafusion::parquet::file::reader::ChunkReader;
use datafusion::parquet::file::serialized_reader::SerializedPageReader;
use itertools::Itertools;

use self::page::PageDecoder;
use super::Selection;
use super::page_index::IndexedRowGroup;

/// A larger page costs more to decode whole than a batch of it is worth.
const MAX_PAGE_ROWS: usize = 1 << 15;

/// Some columns of one row group.
pub struct FlatDecoder {
    columns: Vec<FlatColumn>,
    batch_rows: usize,
}

/// The column chunks to read.
pub struct Chunks<'a> {
    pub group: &'a IndexedRowGroup,
    /// The place of the row group in the file.
    pub rows: Range<usize>,
    pub leaves: &'a [usize],
}

impl FlatDecoder {
    /// `None` unless it can read every column, in batches of at most `most_rows`.
    pub fn new(
        chunks: &Chunks,
        source: impl ChunkReader + 'static,
        batch_rows: usize,
        most_rows: usize,
    ) -> Result<Option<Self>> {
        let plan = |&leaf: &usize| {
            let (decoder, pages) = (PageDecoder::new(chunks, leaf)?, chunks.pages(leaf)?);
            let fits = |page: &Range<usize>| page.len() <= most_rows.min(MAX_PAGE_ROWS);
            let rows = chunks.page_rows(pages);
            rows.iter().all(fits).then_some((leaf, decoder, pages, rows))
        };
        let Some(plans) = chunks.leaves.iter().map(plan).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let (source, mut columns) = (Arc::new(source), Vec::new());
        for (leaf, decoder, pages, rows) in plans {
            let chunk = chunks.group.metadata().column(leaf);
            let (source, pages) = (Arc::clone(&source), Some(pages.to_vec()));
            let reader =
                Box::new(SerializedPageReader::new(source, chunk, chunks.rows.len(), pages)?);
            columns.push(FlatColumn { reader, decoder, pages: rows, ahead: None });
        }
        Ok(Some(Self { columns, batch_rows }))
    }

    /// Where a batch that starts at `first` should end: with a page, so that nothing is copied.
    pub fn batch_end(&self, first: usize) -> usize {
        let end = |column: &FlatColumn| {
            let mut ends = column.pages.iter().map(|page| page.end).skip_while(|&end| end <= first);
            let nearest = ends.next()?;
            Some(ends.take_while(|&end| end - first <= self.batch_rows).last().unwrap_or(nearest))
        };
        // A column that is ahead has no page that starts here, and follows the others.
        let starts_here = |column: &&FlatColumn| column.ahead.is_none();
        self.columns.iter().filter(starts_here).filter_map(end).max().unwrap_or(first + 1)
    }

    /// The rows of `remaining` before `end`, of which there is at least one. Rows that it has
    /// yielded must have left `remaining`, and no others.
    pub fn decode(&mut self, remaining: &Selection, end: usize) -> Result<Vec<ArrayRef>> {
        let rows = remaining.within(0..end).count();
        self.columns.iter_mut().map(|column| column.read(remaining, end, rows)).collect()
    }
}

impl Chunks<'_> {
    fn pages(&self, leaf: usize) -> Option<&[PageLocation]> {
        Some(self.group.pages(leaf)).filter(|pages| !pages.is_empty())
    }

    fn page_rows(&self, pages: &[PageLocation]) -> VecDeque<Range<usize>> {
        let starts = pages.iter().map(|page| self.rows.start + page.first_row_index as usize);
        starts.chain([self.rows.end]).tuple_windows().map(|(start, end)| start..end).collect()
    }
}

struct FlatColumn {
    reader: Box<dyn PageReader>,
    decoder: PageDecoder,
    /// The rows of each data page that the reader has yet to pass.
    pages: VecDeque<Range<usize>>,
    /// Selected rows of the last page that lie beyond the last batch.
    ahead: Option<ArrayRef>,
}

impl FlatColumn {
    fn read(&mut self, remaining: &Selection, end: usize, rows: usize) -> Result<ArrayRef> {
        if self.reader.peek_next_page()?.is_some_and(|page| page.is_dict) {
            self.decoder.set_dictionary(self.reader.get_next_page()?.ok_or_else(damaged)?)?;
        }
        let mut parts = self.ahead.take().into_iter().collect_vec();
        while let Some(page_rows) = self.pages.pop_front_if(|page| page.start < end) {
            let selection = remaining.within(page_rows.clone());
            if selection.first().is_none() {
                self.reader.skip_next_page()?;
                continue;
            }
            let page = self.reader.get_next_page()?.ok_or_else(damaged)?;
            parts.push(self.decoder.decode(page, page_rows, &selection)?);
        }
        let excess = parts.iter().map(Array::len).sum::<usize>().checked_sub(rows);
        let (last, excess) = parts.last_mut().zip(excess).ok_or_else(damaged)?;
        if excess > 0 {
            self.ahead = Some(last.slice(last.len() - excess, excess));
            *last = last.slice(0, last.len() - excess);
        }
        match parts.as_slice() {
            [whole] => Ok(Arc::clone(whole)),
            parts => Ok(concat(&parts.iter().map(AsRef::as_ref).collect_vec())?),
        }
    }
}

fn damaged() -> DataFusionError {
    exec_datafusion_err!("a page is damaged")
}

/// Removes and returns the first bytes.
fn take<'a>(bytes: &mut &'a [u8], length: usize) -> Result<&'a [u8]> {
    bytes.split_off(..length).ok_or_else(damaged)
}

/// Removes an unsigned number of seven bits a byte.
fn take_varint(bytes: &mut &[u8]) -> Result<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first().ok_or_else(damaged)?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(number);
        }
    }
    Err(damaged())
}
