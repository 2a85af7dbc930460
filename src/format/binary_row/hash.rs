//! The hash code of a binary row: Murmur3 x86 32 over its words (`MurmurHashUtils`).

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::{Int32Type, Int64Type};
use datafusion::common::Result;

use super::cell::CellColumn;
use super::layout::RowWriter;
use crate::format::types::DataField;

const SEED: u32 = 42;

/// The hash of each of `rows` rows, whose columns have the Arrow types of `fields`.
pub fn hash_rows(columns: &[ArrayRef], fields: &[DataField], rows: usize) -> Result<Vec<i32>> {
    if let [column] = columns
        && column.null_count() == 0
    {
        // The usual keys need no row in memory, and these loops vectorize.
        if let Some(keys) = column.as_primitive_opt::<Int64Type>() {
            return Ok(keys
                .values()
                .iter()
                .map(|&key| hash_one_slot(key as u32, (key >> 32) as u32))
                .collect());
        }
        if let Some(keys) = column.as_primitive_opt::<Int32Type>() {
            return Ok(keys.values().iter().map(|&key| hash_one_slot(key as u32, 0)).collect());
        }
    }
    let (columns, mut writer) = (CellColumn::all(columns)?, RowWriter::new(fields));
    Ok((0..rows).map(|row| hash_bytes(writer.write(&columns, row))).collect())
}

fn hash_one_slot(low: u32, high: u32) -> i32 {
    finish([0, 0, low, high].into_iter().fold(SEED, mix), 16)
}

/// A row's length is a multiple of 8, so there is no tail.
fn hash_bytes(row: &[u8]) -> i32 {
    let words = row.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
    finish(words.fold(SEED, mix), row.len() as u32)
}

fn mix(state: u32, word: u32) -> u32 {
    let word = word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
    (state ^ word).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
}

fn finish(state: u32, length: u32) -> i32 {
    let state = state ^ length;
    let state = (state ^ state >> 16).wrapping_mul(0x85eb_ca6b);
    let state = (state ^ state >> 13).wrapping_mul(0xc2b2_ae35);
    (state ^ state >> 16) as i32
}
