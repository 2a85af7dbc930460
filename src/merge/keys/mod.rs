//! Matches the keys of sorted runs, a batch at a time.
//!
//! A run is given as its key columns: sorted, and holding each key once. Runs are listed oldest
//! first. Keys compare as in Java: nulls first, strings as unsigned bytes, and floats by
//! `Double.compare`.
//!
//! [`key_order`] turns the keys into 64-bit [`codes`] and has [`merge`] put them in order.
//! [`last_versions`] and [`repeats`] need no order, and match the keys in a table of slots, as
//! [`newest`] describes. [`compare`] finds how much of each batch can be matched yet.

mod codes;
mod compare;
mod merge;
mod newest;
#[cfg(test)]
mod tests;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};

use self::codes::{Codes, integer_codes};
pub use self::compare::{complete_rows, meets_any, rows_below, rows_with_keys, with_one_nan};
use self::merge::Merged;
use self::newest::Newest;

/// A table of one byte for each possible key beats hashing while it is at most this sparse.
const SLOTS_PER_ROW: u64 = 64;

/// Versions, key after key.
#[derive(Debug, PartialEq)]
pub struct KeyOrder {
    /// (run, row). Versions of one key are in the order of their runs.
    pub rows: Vec<(usize, usize)>,
    /// Where each key ends in `rows`.
    pub key_ends: Vec<usize>,
}

/// The keys that have one version, apart from those that have several.
pub struct Repeats {
    /// For each run, the rows whose key no other run holds.
    pub singles: Vec<BooleanBuffer>,
    /// All other rows. Their keys come in no particular order.
    pub repeated: KeyOrder,
}

/// All versions of all keys, in key order.
pub fn key_order(runs: &[&[ArrayRef]]) -> Result<KeyOrder> {
    let merged = Merged::new(&Codes::new(runs)?)?;
    let rows = merged.entries.iter().map(|entry| (entry.run as usize, entry.row as usize));
    let mut key_ends = vec![0; merged.entries.len()];
    let mut keys = 0;
    for (index, &repeats) in merged.repeats.iter().enumerate() {
        key_ends[keys] = index + 1;
        keys += usize::from(!repeats);
    }
    key_ends.truncate(keys);
    Ok(KeyOrder { rows: rows.collect(), key_ends })
}

/// For each run, the rows whose key no later run holds.
pub fn last_versions(runs: &[&[ArrayRef]]) -> Result<Vec<BooleanBuffer>> {
    if let [run] = runs {
        return Ok(vec![BooleanBuffer::new_set(length(run))]);
    }
    let Some(codes) = integer_codes(runs) else {
        return Ok(Newest::of_keys(runs)?.last_versions());
    };
    let rows: usize = codes.iter().map(Vec::len).sum();
    match codes.iter().filter_map(|run| run.last()).max() {
        Some(&greatest) if greatest / SLOTS_PER_ROW < rows as u64 => by_table(&codes, greatest),
        _ => Ok(Newest::of_codes(&codes)?.last_versions()),
    }
}

pub fn repeats(runs: &[&[ArrayRef]]) -> Result<Repeats> {
    let newest = match integer_codes(runs) {
        Some(codes) => Newest::of_codes(&codes)?,
        None => Newest::of_keys(runs)?,
    };
    Ok(newest.repeats())
}

fn by_table(codes: &[Vec<u64>], greatest: u64) -> Result<Vec<BooleanBuffer>> {
    let mut seen = vec![false; greatest as usize + 1];
    let mut masks = Vec::with_capacity(codes.len());
    let mut in_range = true;
    for run in codes.iter().rev() {
        let keep: Vec<bool> = run
            .iter()
            .map(|&code| match seen.get_mut(code as usize) {
                Some(slot) => !std::mem::replace(slot, true),
                None => std::mem::take(&mut in_range),
            })
            .collect();
        masks.push(pack(&keep));
    }
    masks.reverse();
    if in_range { Ok(masks) } else { Err(unsorted()) }
}

/// Packs flags into bits, eight with one multiplication.
pub fn pack(flags: &[bool]) -> BooleanBuffer {
    const GATHER: u64 = 0x0102_0408_1020_4080;
    let byte = |flags: [bool; 8]| {
        (u64::from_le_bytes(flags.map(u8::from)).wrapping_mul(GATHER) >> 56) as u8
    };
    let (whole, rest) = flags.as_chunks();
    let mut bytes = Vec::with_capacity(whole.len() + 1);
    bytes.extend(whole.iter().copied().map(byte));
    bytes.push(byte(std::array::from_fn(|index| rest.get(index) == Some(&true))));
    BooleanBuffer::new(bytes.into(), 0, flags.len())
}

fn length(run: &[ArrayRef]) -> usize {
    run.first().map_or(0, |column| column.len())
}

fn unsorted() -> DataFusionError {
    exec_datafusion_err!("the rows of a data file are not in key order")
}
