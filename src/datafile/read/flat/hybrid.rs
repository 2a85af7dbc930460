//! Parquet's hybrid of repeated and bit-packed runs, which holds dictionary codes and NULL flags.

use datafusion::arrow::array::BooleanBufferBuilder;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::common::Result;

use super::unpack::{GROUP, padded, unpack};
use super::{damaged, take, take_varint};

enum HybridRun<'a> {
    Repeated(u32),
    /// These bytes go on past the run, so that its last group can be loaded like any other.
    Packed(&'a [u8]),
}

/// Visits the runs of `count` numbers, each with its position and its length.
fn for_each_run<'a>(
    mut bytes: &'a [u8],
    width: usize,
    count: usize,
    mut visit: impl FnMut(HybridRun<'a>, usize, usize),
) -> Result<()> {
    let mut position = 0;
    while position < count {
        let header = take_varint(&mut bytes)?;
        let stated = (header >> 1).min(count as u64) as usize;
        let (run, length) = if header & 1 == 0 {
            let value = u32::from_le_bytes(padded(take(&mut bytes, width.div_ceil(8))?, 0));
            (HybridRun::Repeated(value), stated.min(count - position))
        } else {
            let (run, length) = (HybridRun::Packed(bytes), (stated * GROUP).min(count - position));
            take(&mut bytes, (length * width).div_ceil(8))?;
            (run, length)
        };
        visit(run, position, length);
        position += length;
    }
    Ok(())
}

/// The codes of a data page, whose first byte is their width.
pub fn codes(bytes: &[u8], count: usize) -> Result<Vec<u32>> {
    let (&width, bytes) = bytes.split_first().unwrap_or((&0, &[]));
    if width > 32 {
        return Err(damaged());
    }
    let mut codes = vec![0; count + GROUP];
    for_each_run(bytes, width.into(), count, |run, start, length| match run {
        HybridRun::Repeated(code) => codes[start..start + length].fill(code),
        HybridRun::Packed(bytes) => {
            let (groups, _) = codes[start..start + length.next_multiple_of(GROUP)].as_chunks_mut();
            unpack(bytes, width.into(), groups);
        }
    })?;
    codes.truncate(count);
    Ok(codes)
}

/// Which rows have a value, by their definition levels of one bit.
pub fn validity(bytes: &[u8], rows: usize) -> Result<BooleanBuffer> {
    let mut valid = BooleanBufferBuilder::new(rows);
    for_each_run(bytes, 1, rows, |run, _, length| match run {
        HybridRun::Repeated(level) => valid.append_n(length, level != 0),
        HybridRun::Packed(bytes) => valid.append_packed_range(0..length, bytes),
    })?;
    Ok(valid.finish())
}
