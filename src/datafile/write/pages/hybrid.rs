//! Parquet's hybrid of repeated and bit-packed runs. A page is one kind or the other, and zstd
//! finds whatever repeats inside a packed one.

use datafusion::arrow::array::ArrayRef;

const GROUP: usize = 8;
/// Java's writer packs no more groups into a run, so that its header is one byte.
const GROUPS_PER_RUN: usize = 63;

/// Levels come with their length in a version 1 page.
pub fn append_definition_levels(array: &ArrayRef, bytes: &mut Vec<u8>) {
    let mut levels = Vec::new();
    match array.nulls().filter(|nulls| nulls.null_count() > 0) {
        Some(nulls) => append(&nulls.iter().map(u32::from).collect::<Vec<_>>(), 1, &mut levels),
        None => append_repeated(1, array.len(), 1, &mut levels),
    }
    bytes.extend((levels.len() as u32).to_le_bytes());
    bytes.extend(levels);
}

/// Appends values of `width` bits, from 1 to 32.
pub fn append(values: &[u32], width: u32, bytes: &mut Vec<u8>) {
    if let [first, rest @ ..] = values
        && rest.iter().all(|value| value == first)
    {
        return append_repeated(*first, values.len(), width, bytes);
    }
    for run in values.chunks(GROUP * GROUPS_PER_RUN) {
        let groups = run.len().div_ceil(GROUP);
        append_varint(groups << 1 | 1, bytes);
        let end = bytes.len() + groups * width as usize;
        let (mut word, mut bits) = (0u64, 0);
        for &value in run {
            word |= u64::from(value) << bits;
            bits += width;
            if bits >= 32 {
                bytes.extend_from_slice(&(word as u32).to_le_bytes());
                (word, bits) = (word >> 32, bits - 32);
            }
        }
        bytes.extend_from_slice(&(word as u32).to_le_bytes());
        bytes.resize(end, 0);
    }
}

fn append_repeated(value: u32, count: usize, width: u32, bytes: &mut Vec<u8>) {
    append_varint(count << 1, bytes);
    bytes.extend_from_slice(&value.to_le_bytes()[..width.div_ceil(8) as usize]);
}

fn append_varint(mut number: usize, bytes: &mut Vec<u8>) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}
