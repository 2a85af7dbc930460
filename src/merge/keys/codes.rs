//! Turns keys of any type into 64-bit codes that sort as the keys do.
//!
//! Integers, alone or several together, fit exactly. Any other key is a string of bytes, whose
//! code is the eight bytes that follow what all the keys in hand share.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryArray, StringViewArray};
use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::common::Result;
use itertools::Itertools;

use super::compare::with_one_nan;
use crate::merge::sort::key_converter;

pub struct Codes {
    pub runs: Vec<Vec<u64>>,
    /// The whole keys, where equal codes do not prove them equal.
    pub bytes: Option<KeyBytes>,
}

pub enum KeyBytes {
    Strings(Vec<StringViewArray>),
    Rows(Vec<BinaryArray>),
}

impl KeyBytes {
    #[inline]
    pub fn get(&self, run: usize, row: usize) -> &[u8] {
        match self {
            Self::Strings(runs) => runs[run].value(row).as_bytes(),
            Self::Rows(runs) => runs[run].value(row),
        }
    }

    fn new(runs: &[&[ArrayRef]]) -> Result<Self> {
        if let Some(strings) = strings(runs) {
            return Ok(Self::Strings(strings));
        }
        let converter = key_converter(runs[0])?;
        let rows = runs.iter().map(|run| {
            converter
                .convert_columns(&run.iter().map(with_one_nan).collect_vec())?
                .try_into_binary()
        });
        Ok(Self::Rows(rows.try_collect()?))
    }
}

impl Codes {
    pub fn new(runs: &[&[ArrayRef]]) -> Result<Self> {
        if let Some(runs) = integer_codes(runs) {
            return Ok(Self { runs, bytes: None });
        }
        let bytes = KeyBytes::new(runs)?;
        let lengths = runs.iter().map(|run| super::length(run)).enumerate();
        let ends = lengths.clone().filter(|&(_, rows)| rows > 0);
        let ends = ends.flat_map(|(run, rows)| [bytes.get(run, 0), bytes.get(run, rows - 1)]);
        let shared = ends.minmax().into_option().map_or(0, |(least, greatest)| {
            least.iter().zip(greatest).take_while(|(a, b)| a == b).count()
        });
        let codes = lengths.map(|(run, rows)| {
            (0..rows).map(|row| eight_bytes(bytes.get(run, row), shared)).collect()
        });
        Ok(Self { runs: codes.collect(), bytes: Some(bytes) })
    }
}

/// The key column of each run, if the key is one string that is never NULL.
pub fn strings(runs: &[&[ArrayRef]]) -> Option<Vec<StringViewArray>> {
    let string = |run: &&[ArrayRef]| match run {
        [column] if column.null_count() == 0 => column.as_string_view_opt().cloned(),
        _ => None,
    };
    runs.iter().map(string).collect()
}

#[inline]
fn eight_bytes(key: &[u8], start: usize) -> u64 {
    let rest = key.get(start..).unwrap_or_default();
    u64::from_be_bytes(rest.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; 8];
        padded[..rest.len()].copy_from_slice(rest);
        padded
    }))
}

/// Exact codes for a key of integers, if it fits 64 bits. Each column is one digit of the code,
/// counted from that column's least value.
pub fn integer_codes(runs: &[&[ArrayRef]]) -> Option<Vec<Vec<u64>>> {
    let mut codes = vec![Vec::new(); runs.len()];
    let mut possible_keys = 1u128;
    for position in 0..runs.first().map_or(0, |run| run.len()) {
        let columns: Vec<_> =
            runs.iter().map(|run| integers(&run[position])).collect::<Option<_>>()?;
        let (least, greatest) = match position {
            0 => bounds(columns.iter().flat_map(|run| run.first().into_iter().chain(run.last()))),
            _ => bounds(columns.iter().flat_map(|run| run.iter())),
        };
        let radix = u128::from(greatest.abs_diff(least)) + 1;
        possible_keys = possible_keys.checked_mul(radix).filter(|&keys| keys <= 1 << 64)?;
        for (codes, column) in codes.iter_mut().zip(&columns) {
            let digits = column.iter().map(|value| value.wrapping_sub(least) as u64);
            if position == 0 {
                codes.extend(digits);
                continue;
            }
            for (code, digit) in codes.iter_mut().zip(digits) {
                *code = code.wrapping_mul(radix as u64).wrapping_add(digit);
            }
        }
    }
    Some(codes)
}

fn bounds<'a>(values: impl Iterator<Item = &'a i64>) -> (i64, i64) {
    let (least, greatest) =
        values.fold((i64::MAX, i64::MIN), |(low, high), &value| (low.min(value), high.max(value)));
    (least.min(greatest), greatest)
}

/// The values of a column of integers, dates or times that holds no NULL.
fn integers(column: &ArrayRef) -> Option<ScalarBuffer<i64>> {
    let kind = column.data_type();
    if column.null_count() > 0 || !(kind.is_signed_integer() || kind.is_temporal()) {
        return None;
    }
    let (data, rows) = (column.to_data(), column.len());
    Some(match kind.primitive_width()? {
        1 => data.buffer::<i8>(0)[..rows].iter().map(|&value| i64::from(value)).collect(),
        2 => data.buffer::<i16>(0)[..rows].iter().map(|&value| i64::from(value)).collect(),
        4 => data.buffer::<i32>(0)[..rows].iter().map(|&value| i64::from(value)).collect(),
        8 => ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), rows),
        _ => return None,
    })
}
