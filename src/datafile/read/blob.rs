//! Reads chosen rows of a `.blob` file, which holds one BLOB column (`BlobFormatWriter`).
//!
//! Each record is a magic number, the bytes, the record's length and a checksum. The file ends
//! with the lengths of all records, the size of that list, and a version.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BinaryArray};
use datafusion::common::{Result, exec_datafusion_err, exec_err, not_impl_err};
use itertools::Itertools;
use object_store::ObjectStoreExt;
use object_store::path::Path;

use super::{Budget, DataFile, FileAccess, Selection};
use crate::format::FAILS_CHECKSUM;
use crate::format::manifest_file::AvroInput;

const VERSION: u8 = 1;
const MAGIC: [u8; 4] = 1_481_511_375_u32.to_le_bytes();
const FOOTER_BYTES: u64 = 5;
/// The magic number, the length and the checksum.
const FRAME_BYTES: i64 = 16;
const NULL_LENGTH: i64 = -1;
/// The row's value is in an older file.
const UNCHANGED_LENGTH: i64 = -2;
/// Arrow counts the bytes of a batch in 31 bits.
const MOST_BYTES: u64 = i32::MAX as u64;

pub struct BlobReader {
    storage: FileAccess,
    path: Path,
    /// The record of each row that is still to be read. That of a NULL is empty.
    records: std::vec::IntoIter<Range<u64>>,
    budget: Budget,
}

impl BlobReader {
    pub async fn open(
        storage: &FileAccess,
        file: &DataFile,
        mut selection: Selection,
        budget: Budget,
    ) -> Result<Self> {
        let damaged = || exec_datafusion_err!("its index is damaged");
        let index_end = file.size.checked_sub(FOOTER_BYTES).ok_or_else(damaged)?;
        let [a, b, c, d, VERSION] =
            storage.store.get_range(&file.path, index_end..file.size).await?[..]
        else {
            return exec_err!("it is damaged, or of a later version");
        };
        let index_start =
            index_end.checked_sub(u32::from_le_bytes([a, b, c, d]).into()).ok_or_else(damaged)?;
        let index = storage.store.get_range(&file.path, index_start..file.size).await?;
        // The lengths are differences, in the same variable-length form as Avro's numbers.
        let mut index = AvroInput(&index[..index.len().saturating_sub(FOOTER_BYTES as usize)]);
        let (mut records, mut length, mut end) = (Vec::new(), 0_i64, 0_u64);
        while !index.0.is_empty() {
            length = length.checked_add(index.long()?).ok_or_else(damaged)?;
            let start = end;
            match length {
                FRAME_BYTES.. => end = end.saturating_add(length as u64),
                NULL_LENGTH | UNCHANGED_LENGTH => {}
                _ => return Err(damaged()),
            }
            records.push((length != UNCHANGED_LENGTH).then_some(start..end));
        }
        file.check_rows(records.len())?;
        if end != index_start {
            return Err(damaged());
        }
        let record = |row: usize| match row
            .checked_sub(file.place.first_row)
            .and_then(|row| records.get(row))
        {
            Some(Some(record)) => Ok(record.clone()),
            Some(None) => not_impl_err!(
                "it updates only some of its BLOBs: have Java compact the table's BLOB files"
            ),
            None => exec_err!("it has no row {row}"),
        };
        let rows = selection.take_positions(selection.count()).into_iter();
        let records: Vec<_> = rows.map(|row| record(row as usize)).try_collect()?;
        Ok(Self {
            storage: storage.clone(),
            path: file.path.clone(),
            records: records.into_iter(),
            budget,
        })
    }

    pub async fn next(&mut self) -> Result<Option<Vec<ArrayRef>>> {
        let (most, mut bytes) = (MOST_BYTES.min(self.budget.bytes as u64 / 2), 0);
        let fits = |record: &&Range<u64>| {
            bytes += record.end - record.start;
            bytes <= most
        };
        let rows =
            self.records.as_slice().iter().take(self.budget.batch_rows).take_while(fits).count();
        let records = self.records.by_ref().take(rows.max(1)).collect_vec();
        match records.first() {
            None => return Ok(None),
            Some(first) if first.end - first.start > MOST_BYTES => {
                return not_impl_err!("it has a BLOB of more than 2 GB, the most that can be read");
            }
            Some(_) => {}
        }
        let stored = records.iter().filter(|record| !record.is_empty()).cloned().collect_vec();
        let fetched = self.storage.store.get_ranges(&self.path, &stored).await?;
        self.storage.bytes_read.add(fetched.iter().map(|record| record.len()).sum());
        let mut payloads = fetched.iter().map(|record| payload(record));
        let values = records
            .iter()
            .map(|record| if record.is_empty() { None } else { payloads.next() }.transpose());
        Ok(Some(vec![Arc::new(values.collect::<Result<BinaryArray>>()?)]))
    }
}

fn payload(record: &[u8]) -> Result<&[u8]> {
    let checked = record
        .split_last_chunk()
        .filter(|(body, sum)| crc32fast::hash(body) == u32::from_le_bytes(**sum));
    let payload =
        checked.and_then(|(body, _)| Some(body.strip_prefix(&MAGIC)?.split_last_chunk::<8>()?.0));
    payload.ok_or_else(|| exec_datafusion_err!("a BLOB {FAILS_CHECKSUM}"))
}
