//! Encodes one column of a row group, in the encoding that was chosen for the column.

use std::mem::take;
use std::vec;

use datafusion::arrow::datatypes::Field;
use datafusion::common::{Result, internal_datafusion_err, internal_err};
use datafusion::parquet::arrow::arrow_writer::compute_leaves;
use datafusion::parquet::basic::Type;
use datafusion::parquet::column::writer::ColumnCloseResult;
use datafusion::parquet::file::writer::SerializedRowGroupWriter;
use datafusion::parquet::schema::types::ColumnDescPtr;
use itertools::Itertools;

use super::arrow_pages::LeafWriter;
use super::blocks::{BlockBuffer, BlockWriter, ReadOnce};
use super::column::FileColumn;
use super::encoding::ColumnEncoding;
use super::int96;
use super::pages::{ColumnChunk, PageEncoder};

/// A column is encoded in parts of about this size, so that no core waits for a wide one.
const PART_BYTES: usize = 1 << 20;

pub enum ChunkWriter {
    /// A writer for each leaf of the column, and its range if it holds INT96.
    Arrow(Vec<LeafWriter>, Option<int96::Range>),
    Pages(Box<PageEncoder>),
    /// Another column's chunk stands in for this one's.
    Copy,
}

/// A fully encoded column that waits to be stored in its row group.
pub enum ClosedChunk {
    Arrow(vec::IntoIter<(BlockBuffer, ColumnCloseResult)>, int96::Range),
    Pages(ColumnChunk),
}

impl ChunkWriter {
    pub fn new(encoding: &ColumnEncoding) -> Self {
        match encoding {
            ColumnEncoding::Arrow => Self::Arrow(Vec::new(), None),
            ColumnEncoding::Int96 => Self::Arrow(Vec::new(), Some(int96::Range::default())),
            ColumnEncoding::Pages(options) => Self::Pages(Box::new(PageEncoder::new(*options))),
            ColumnEncoding::CopyOf(_) => Self::Copy,
        }
    }

    /// Shares out `pieces` among this writer and forks of it, which can work side by side.
    pub fn split(self, pieces: Vec<FileColumn>) -> Vec<(Self, Vec<FileColumn>)> {
        let (mut parts, mut bytes) = (vec![(self, Vec::new())], 0);
        for page in pieces.iter().flat_map(FileColumn::pages) {
            if bytes >= PART_BYTES
                && let Self::Pages(encoder) = &parts[0].0
                && let Some(fork) = encoder.fork()
            {
                parts.push((Self::Pages(Box::new(fork)), Vec::new()));
                bytes = 0;
            }
            bytes += page.rows() * page.bytes_per_row();
            let last = parts.len() - 1;
            parts[last].1.push(page);
        }
        parts
    }

    /// Takes over the rows of the next part of a split.
    pub fn append(&mut self, later: Self) -> Result<()> {
        match (self, later) {
            (Self::Pages(encoder), Self::Pages(later)) => encoder.append(*later),
            _ => internal_err!("only pages are encoded in parts"),
        }
    }

    /// Gathers a page of rows at a time, so that they are encoded while still in the processor's
    /// cache.
    pub fn write(mut self, field: &Field, pieces: &[FileColumn]) -> Result<Self> {
        for page in pieces.iter().flat_map(FileColumn::pages) {
            match &mut self {
                Self::Arrow(writers, range) => {
                    let mut values = page.to_array()?;
                    if let Some(range) = range {
                        range.include(&values);
                        values = int96::encode(&values, field.data_type())?;
                    }
                    for (LeafWriter { writer, .. }, leaf) in
                        writers.iter_mut().zip(compute_leaves(field, &values)?)
                    {
                        writer.write(&leaf)?;
                    }
                }
                Self::Pages(encoder) => encoder.write(&page.to_array()?)?,
                Self::Copy => {}
            }
        }
        Ok(self)
    }

    pub fn size(&self) -> usize {
        match self {
            Self::Arrow(writers, _) => {
                writers.iter().map(|leaf| leaf.writer.get_estimated_total_bytes()).sum()
            }
            Self::Pages(encoder) => encoder.size(),
            Self::Copy => 0,
        }
    }

    pub fn memory_size(&self) -> usize {
        match self {
            Self::Arrow(writers, _) => writers.iter().map(|leaf| leaf.writer.memory_size()).sum(),
            _ => self.size(),
        }
    }

    pub fn close(self) -> Result<ClosedChunk> {
        let (leaves, range) = match self {
            Self::Pages(encoder) => return encoder.finish().map(ClosedChunk::Pages),
            Self::Arrow(writers, range) => {
                (writers.into_iter().map(LeafWriter::close).try_collect()?, range)
            }
            Self::Copy => (Vec::new(), None),
        };
        Ok(ClosedChunk::Arrow(leaves.into_iter(), range.unwrap_or_default()))
    }
}

impl ClosedChunk {
    /// Stores its next leaf as the row group's next column.
    pub fn append_leaf(
        &mut self,
        row_group: &mut SerializedRowGroupWriter<BlockWriter>,
        leaf: ColumnDescPtr,
    ) -> Result<()> {
        match self {
            Self::Pages(chunk) => take(chunk).append_to(row_group, leaf),
            Self::Arrow(leaves, range) => {
                let (bytes, mut chunk) = leaves
                    .next()
                    .ok_or_else(|| internal_datafusion_err!("{} was not encoded", leaf.path()))?;
                if leaf.physical_type() == Type::INT96 {
                    int96::relabel(&mut chunk, leaf, *range)?;
                }
                Ok(row_group.append_column(&ReadOnce::from(bytes), chunk)?)
            }
        }
    }
}
