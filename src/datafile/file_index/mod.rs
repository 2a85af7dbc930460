//! The indexes of one data file, in Java's format (`FileIndexFormat`).
//!
//! Say `city` has a bitmap and `mail` a Bloom filter, and a query wants `city = 'Oslo'`.
//!
//! 1. As the file was written, [`key`] turned each value into what Java indexes, and an
//!    [`IndexWriter`] gave those to a [`bitmap`] and to a [`bloom`] filter.
//! 2. [`container`] put both behind one header. Small indexes went into the manifest entry, and
//!    others into a file beside the data.
//! 3. The query asks [`FileIndex::rows_with`]. The bitmap names the rows. A Bloom filter could only
//!    have ruled the whole file out.
//!
//! The format has no checksum, so the index files that we write have theirs in their name.

mod bitmap;
mod bloom;
mod container;
mod key;

use std::collections::BTreeMap;

use bytes::Bytes;
use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;
use roaring::RoaringBitmap;

use self::bitmap::BitmapWriter;
use self::bloom::BloomWriter;
pub use self::key::IndexKey;
use super::checksum::{check_against_name, name_suffix};
use crate::format::options::{BITMAP, BLOOM_FILTER, IndexKind};
use crate::format::types::DataField;

const EXTENSION: &str = ".index";

pub fn is_index_file(name: &str) -> bool {
    name.ends_with(EXTENSION)
}

pub fn file_name(data_file: &str, content: &[u8]) -> String {
    format!("{data_file}{}{EXTENSION}", name_suffix(content))
}

/// Errors do not name the file: the caller adds that.
pub struct FileIndex(container::Parts);

impl FileIndex {
    pub fn embedded(content: Bytes) -> Result<Self> {
        container::decode(content).map(Self)
    }

    pub fn of_file(name: &str, content: Bytes) -> Result<Self> {
        check_against_name(name.trim_end_matches(EXTENSION), &content)?;
        Self::embedded(content)
    }

    /// The rows in which the field may have one of `keys`, where `None` stands for NULL. It is
    /// `None` if the indexes cannot tell. `field` is as the file's schema has it.
    pub fn rows_with(
        &self,
        field: &DataField,
        keys: &[Option<IndexKey>],
        rows: usize,
    ) -> Result<Option<RoaringBitmap>> {
        if let Some(found) = self.exact_rows_with(field, keys, rows)? {
            return Ok(Some(found));
        }
        let filter = self.0.get(&(field.name.clone(), BLOOM_FILTER.to_owned()));
        let values: Option<Vec<_>> = keys.iter().map(Option::as_ref).collect();
        Ok(match filter.zip(values) {
            Some((filter, values)) if !bloom::may_hold_any(filter, &values)? => {
                Some(RoaringBitmap::new())
            }
            _ => None,
        })
    }

    /// As `rows_with`, but with no row that has another key.
    pub fn exact_rows_with(
        &self,
        field: &DataField,
        keys: &[Option<IndexKey>],
        rows: usize,
    ) -> Result<Option<RoaringBitmap>> {
        let index = self.0.get(&(field.name.clone(), BITMAP.to_owned()));
        index.map(|index| bitmap::rows_with(index, &field.data_type.kind, keys, rows)).transpose()
    }
}

enum ColumnWriter {
    BloomFilter(BloomWriter),
    Bitmap(BitmapWriter),
}

/// Builds one index of one column.
pub struct IndexWriter {
    field: DataField,
    writer: ColumnWriter,
}

impl IndexWriter {
    pub fn new(field: &DataField, kind: IndexKind) -> Self {
        let writer = match kind {
            IndexKind::BloomFilter { items, false_positives } => {
                ColumnWriter::BloomFilter(BloomWriter::new(items, false_positives))
            }
            IndexKind::Bitmap => ColumnWriter::Bitmap(BitmapWriter::default()),
        };
        Self { field: field.clone(), writer }
    }

    pub fn push(&mut self, values: &ArrayRef) -> Result<()> {
        match &mut self.writer {
            ColumnWriter::BloomFilter(writer) => key::for_each(values, |key| writer.push(key)),
            ColumnWriter::Bitmap(writer) => key::for_each(values, |key| writer.push(key)),
        }
    }

    pub fn memory_size(&self) -> usize {
        match &self.writer {
            ColumnWriter::BloomFilter(writer) => writer.memory_size(),
            ColumnWriter::Bitmap(writer) => writer.memory_size(),
        }
    }

    pub fn finish_all(writers: impl IntoIterator<Item = Self>) -> Result<Vec<u8>> {
        let mut parts = BTreeMap::new();
        for Self { field, writer } in writers {
            let (kind, content) = match writer {
                ColumnWriter::BloomFilter(writer) => (BLOOM_FILTER, writer.finish()),
                ColumnWriter::Bitmap(writer) => (BITMAP, writer.finish(&field.data_type.kind)?),
            };
            parts.insert((field.name, kind.to_owned()), content.into());
        }
        container::encode(&parts)
    }
}
