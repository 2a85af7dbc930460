//! Parquet's DELTA_BINARY_PACKED, in which packed keys are stored.
//!
//! Each block has a least difference between neighbours, and its miniblocks pack what each
//! difference has beyond that. Sums wrap, so 32-bit numbers are the low halves of the results.

use datafusion::common::Result;

use super::unpack::{GROUP, unpack, unpack_one};
use super::{damaged, take, take_varint};

pub fn decode(mut bytes: &[u8], count: usize) -> Result<Vec<u64>> {
    let bytes = &mut bytes;
    if count == 0 {
        return Ok(Vec::new());
    }
    let (block, miniblocks) = (take_varint(bytes)?, take_varint(bytes)?);
    let miniblock = block.checked_div(miniblocks).filter(|size| *size > 0 && size % 32 == 0);
    let miniblock = miniblock.ok_or_else(damaged)?.min(count as u64) as usize;
    if take_varint(bytes)? != count as u64 {
        return Err(damaged());
    }
    let mut last = take_signed(bytes)?;
    let mut values = Vec::with_capacity(count);
    values.push(last);
    let mut unpacked = vec![[0; GROUP]; miniblock.div_ceil(GROUP)];
    while values.len() < count {
        let least = take_signed(bytes)?;
        for &width in take(bytes, miniblocks as usize)? {
            let (width, length) = (usize::from(width), miniblock.min(count - values.len()));
            let packed = *bytes;
            take(bytes, (length * width).div_ceil(8))?;
            let mut add = |excess: u64| {
                last = last.wrapping_add(least.wrapping_add(excess));
                last
            };
            match width {
                // The widths of miniblocks that follow the last number may be anything.
                _ if length == 0 => break,
                0..=32 => {
                    unpack(packed, width, &mut unpacked);
                    values.extend(unpacked.as_flattened()[..length].iter().map(|&e| add(e.into())));
                }
                33..=64 => values.extend((0..length).map(|at| add(unpack_one(packed, width, at)))),
                _ => return Err(damaged()),
            }
        }
    }
    Ok(values)
}

/// Removes a zigzag number, and returns its two's complement.
fn take_signed(bytes: &mut &[u8]) -> Result<u64> {
    let zigzag = take_varint(bytes)?;
    Ok(zigzag >> 1 ^ (zigzag & 1).wrapping_neg())
}
