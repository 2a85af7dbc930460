//! Decodes columns of any type and encoding, through the parquet crate's Arrow reader.

use std::collections::VecDeque;
use std::ops::Range;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err};
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{
    ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder, RowSelection, RowSelectionPolicy,
};
use datafusion::parquet::basic::ConvertedType;

use super::flat::Chunks;
use super::pages::Pages;
use super::{Selection, filter_columns};

/// Decodes some columns of one row group.
pub struct GeneralDecoder {
    batches: ParquetRecordBatchReader,
    batch_rows: usize,
    spans: VecDeque<Range<usize>>,
    /// The rows that the next batch holds.
    next: Vec<Range<usize>>,
    has_unchecked_text: bool,
}

impl GeneralDecoder {
    /// Decodes `spans`, in batches of at most `most_rows`.
    pub fn new(
        chunks: &Chunks,
        pages: Pages,
        spans: Vec<Range<usize>>,
        most_rows: usize,
    ) -> Result<Self> {
        // Decoded strings keep their pages alive, so a batch of scattered rows is made smaller,
        // lest it hold too many pages.
        let decoded: usize = spans.iter().map(Range::len).sum();
        let extent = spans.first().zip(spans.last()).map_or(1, |(a, z)| z.end - a.start);
        let batch_rows =
            most_rows.min(most_rows.saturating_mul(4 * decoded) / extent).min(decoded).max(1);

        let (schema, rows) = (chunks.group.0.parquet_schema(), &chunks.rows);
        let ranges = spans.iter().map(|span| span.start - rows.start..span.end - rows.start);
        let batches =
            ParquetRecordBatchReaderBuilder::new_with_metadata(pages, chunks.group.0.clone())
                .with_projection(ProjectionMask::leaves(schema, chunks.leaves.iter().copied()))
                .with_batch_size(batch_rows)
                .with_row_selection(RowSelection::from_consecutive_ranges(ranges, rows.len()))
                // The other policies decode across gaps, whose pages were not fetched.
                .with_row_selection_policy(RowSelectionPolicy::Selectors)
                .build()?;
        let has_unchecked_text = chunks.leaves.iter().any(|&leaf| is_unchecked_text(chunks, leaf));
        let mut decoder =
            Self { batches, batch_rows, spans: spans.into(), next: Vec::new(), has_unchecked_text };
        decoder.advance();
        Ok(decoder)
    }

    pub fn batch_end(&self) -> usize {
        self.next.last().map_or(usize::MAX, |span| span.end)
    }

    /// The rows of `remaining` before [`Self::batch_end`].
    pub fn decode(&mut self, remaining: &Selection) -> Result<Vec<ArrayRef>> {
        let spans = self.advance();
        let rows: usize = spans.iter().map(Range::len).sum();
        let Some(batch) = self.batches.next().transpose()?.filter(|batch| batch.num_rows() == rows)
        else {
            return exec_err!("its pages hold fewer rows than its footer says");
        };
        if self.has_unchecked_text {
            batch.columns().iter().try_for_each(|column| column.to_data().validate_full())?;
        }
        match remaining.mask_of(&spans) {
            Some(mask) => filter_columns(batch.columns(), &mask),
            None => Ok(batch.columns().to_vec()),
        }
    }

    /// Moves on by a batch, and returns the rows of the one that it leaves.
    fn advance(&mut self) -> Vec<Range<usize>> {
        let (mut spans, mut room) = (Vec::new(), self.batch_rows);
        while room > 0
            && let Some(mut span) = self.spans.pop_front()
        {
            if span.len() > room {
                self.spans.push_front(span.start + room..span.end);
                span.end = span.start + room;
            }
            room -= span.len();
            spans.push(span);
        }
        std::mem::replace(&mut self.next, spans)
    }
}

/// The crate checks that a string is UTF-8 only if the file marks its column as that.
fn is_unchecked_text(chunks: &Chunks, leaf: usize) -> bool {
    let schema = chunks.group.0.parquet_schema();
    let root = chunks.group.0.schema().field(schema.get_column_root_idx(leaf));
    match schema.column(leaf).converted_type() {
        ConvertedType::UTF8 => false,
        ConvertedType::JSON => true,
        _ => *root.data_type() == DataType::Utf8View,
    }
}
