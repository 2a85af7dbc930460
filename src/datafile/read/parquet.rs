//! Decodes the selected rows of a Parquet file, within a memory budget.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, NullArray};
use datafusion::common::{Result, exec_err};
use itertools::Itertools;
use object_store::path::Path;

use super::flat::{Chunks, FlatDecoder};
use super::footer::Footer;
use super::general::GeneralDecoder;
use super::page_index::IndexedRowGroup;
use super::pages::PageQueue;
use super::{Budget, FileAccess, Selection, without_panic};

const USUAL_DICTIONARY_BYTES: usize = 1 << 20;
const LOCAL_REQUEST_BYTES: usize = 1 << 20;
/// A remote request must be large enough to hide its round trip.
const REMOTE_REQUEST_BYTES: usize = 16 << 20;

pub struct ParquetReader {
    storage: FileAccess,
    path: Path,
    footer: Arc<Footer>,
    leaves: Vec<usize>,
    /// Where each wanted column is in a decoded batch, if the file has it.
    order: Vec<Option<usize>>,
    remaining: Selection,
    budget: Budget,
    read_ahead: usize,
    decoder: Option<RowGroupDecoder>,
}

/// Reads from one row group.
struct RowGroupDecoder {
    columns: ColumnDecoders,
    /// Where its row group ends.
    end: usize,
    queue: PageQueue,
    /// An estimate of its dictionaries and of one decompressed page a column.
    bytes: usize,
    /// Whether the decoder is too large for the memory budget, and so is built anew for each batch.
    is_transient: bool,
}

enum ColumnDecoders {
    Flat(FlatDecoder),
    General(GeneralDecoder),
}

impl ParquetReader {
    pub fn new(
        storage: FileAccess,
        path: Path,
        footer: Arc<Footer>,
        roots: &[Option<usize>],
        selection: Selection,
        budget: Budget,
    ) -> Self {
        let decoded = roots.iter().flatten().copied().sorted().dedup().collect_vec();
        Self {
            leaves: footer.leaves(&decoded),
            order: roots
                .iter()
                .map(|root| root.map(|root| decoded.partition_point(|&other| other < root)))
                .collect(),
            read_ahead: if budget.may_stop_early { 0 } else { usize::MAX },
            remaining: selection,
            decoder: None,
            storage,
            path,
            footer,
            budget,
        }
    }

    pub fn memory_size(&self) -> usize {
        self.decoder.as_ref().map_or(0, |decoder| decoder.bytes + decoder.queue.pages.memory_size())
    }

    pub async fn next(&mut self) -> Result<Option<Vec<ArrayRef>>> {
        let Some(first) = self.remaining.first() else { return Ok(None) };
        if self.leaves.is_empty() {
            let end = first.saturating_add(self.budget.batch_rows);
            let rows = self.remaining.within(first..end).count();
            self.remaining = self.remaining.within(end..usize::MAX);
            return Ok(Some(self.arrange(&[], rows)));
        }
        let mut decoder = match self.decoder.take().filter(|decoder| first < decoder.end) {
            Some(decoder) => decoder,
            None => self.decoder_at(first).await?,
        };
        let end = match &decoder.columns {
            ColumnDecoders::Flat(flat) => flat.batch_end(first),
            ColumnDecoders::General(general) => general.batch_end(),
        };
        let request = if self.footer.is_local { LOCAL_REQUEST_BYTES } else { REMOTE_REQUEST_BYTES };
        let most = request.min(self.budget.bytes / 4);
        let read_ahead = if decoder.is_transient { 0 } else { self.read_ahead.min(most) };
        let fetched = decoder.queue.fetch(&self.storage, &self.path, end, read_ahead).await?;
        self.read_ahead = self.read_ahead.saturating_add(fetched);

        let decoded = without_panic(|| match &mut decoder.columns {
            ColumnDecoders::Flat(flat) => flat.decode(&self.remaining, end),
            ColumnDecoders::General(general) => general.decode(&self.remaining),
        })?;
        let mut columns = self.arrange(&decoded, decoded[0].len());
        self.remaining = self.remaining.within(end..usize::MAX);
        if decoder.is_transient {
            columns.iter_mut().for_each(release_pages);
        } else if end < decoder.end.min(self.remaining.extent().end) {
            self.decoder = Some(decoder);
        }
        Ok(Some(columns))
    }

    fn arrange(&self, decoded: &[ArrayRef], rows: usize) -> Vec<ArrayRef> {
        let column = |place: &Option<usize>| match place {
            Some(at) => Arc::clone(&decoded[*at]),
            None => Arc::new(NullArray::new(rows)),
        };
        self.order.iter().map(column).collect()
    }

    async fn decoder_at(&mut self, row: usize) -> Result<RowGroupDecoder> {
        let row_group = self.footer.row_groups.partition_point(|rows| rows.end <= row);
        let Some(rows) = self.footer.row_groups.get(row_group) else {
            return exec_err!("it has no row {row}");
        };
        let spans = self.remaining.within(rows.clone()).spans();
        let indexed = self.footer.indexed(row_group)?;
        let row_bytes = self.footer.row_bytes(row_group, &self.leaves, Some(indexed));
        let (bytes, can_seek) = (self.decoder_bytes(indexed), indexed.can_seek());
        let local = match can_seek && self.footer.is_local {
            true => PageQueue::local(&self.storage, &self.path, &self.footer).await?,
            false => None,
        };
        let queue = local.unwrap_or_else(|| {
            PageQueue::new(indexed, rows, &self.leaves, &spans, self.footer.is_sealed)
        });
        let is_transient = can_seek && bytes > self.budget.bytes;
        let affordable = (self.budget.bytes / 2 / row_bytes.max(1)).max(1);
        let batch_rows = self.budget.batch_rows.min(affordable);
        let chunks = Chunks { group: indexed, rows: rows.clone(), leaves: &self.leaves };
        let pages = || queue.pages.clone();
        let columns = without_panic(|| {
            if !is_transient
                && let Some(flat) = FlatDecoder::new(&chunks, pages(), batch_rows, affordable)?
            {
                return Ok(ColumnDecoders::Flat(flat));
            }
            GeneralDecoder::new(&chunks, pages(), spans, batch_rows).map(ColumnDecoders::General)
        })?;
        Ok(RowGroupDecoder { columns, end: rows.end, queue, bytes, is_transient })
    }

    /// An estimate of a page and a dictionary for each column.
    fn decoder_bytes(&self, row_group: &IndexedRowGroup) -> usize {
        let column = |&leaf: &usize| {
            let chunk = row_group.metadata().column(leaf);
            let stored = chunk.uncompressed_size().clamp(0, i32::MAX.into()) as usize;
            let pages = if row_group.can_seek() { row_group.pages(leaf).len().max(1) } else { 8 };
            let dictionary = chunk.dictionary_page_offset().map_or(0, |_| USUAL_DICTIONARY_BYTES);
            stored.min(stored / pages + dictionary)
        };
        self.leaves.iter().map(column).sum()
    }
}

fn release_pages(column: &mut ArrayRef) {
    if let Some(strings) = column.as_string_view_opt() {
        *column = Arc::new(strings.gc());
    }
}
