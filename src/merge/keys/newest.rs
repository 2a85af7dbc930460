//! Finds the newest version of each row's key, without putting the rows in order.
//!
//! Rows are numbered across their runs, from the oldest run on. Each writes its number into its
//! key's slot of a table, and then reads what stayed there. The work is the same for any number of
//! runs, and for keys that differ early or late.

use std::hash::{BuildHasher, Hasher};

use datafusion::arrow::array::{Array, ArrayRef, StringViewArray, UInt32Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::kernels::cmp::not_distinct;
use datafusion::arrow::compute::{concat, take};
use datafusion::common::Result;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use itertools::Itertools;

use super::codes::strings;
use super::compare::{looks_sorted, with_one_nan};
use super::{KeyOrder, Repeats, length, pack, unsorted};

/// With this many slots for each row, few keys share one.
const SLOTS_PER_ROW: usize = 4;
/// Integer codes index the table directly, without a hash, while it has at most this many slots for
/// each row. A table so sparse is affordable because sorted codes visit it in order.
const DIRECT_SLOTS_PER_ROW: u64 = 16;
/// 2⁶⁴ divided by the golden ratio. It is odd, so multiplying by it loses nothing.
const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

pub struct Newest {
    /// For each row, the last row with the same key.
    of_row: Vec<u32>,
    run_lengths: Vec<usize>,
}

impl Newest {
    /// `runs` hold codes that are equal only if their keys are.
    pub fn of_codes(runs: &[Vec<u64>]) -> Result<Self> {
        if !runs.iter().all(|run| run.is_sorted()) {
            return Err(unsorted());
        }
        let codes = runs.concat();
        let greatest = runs.iter().filter_map(|run| run.last()).max().copied().unwrap_or(0);
        let of_row = match greatest / DIRECT_SLOTS_PER_ROW < codes.len() as u64 {
            true => last_in_slot(codes.iter().map(|&code| code as usize), greatest as usize + 1),
            false => by_hashes(&codes, |rows, _| Ok(BooleanBuffer::new_set(rows.len())))?,
        };
        Ok(Self { of_row, run_lengths: runs.iter().map(Vec::len).collect() })
    }

    pub fn of_keys(runs: &[&[ArrayRef]]) -> Result<Self> {
        if !runs.iter().map(|run| looks_sorted(run)).fold_ok(true, |all, one| all && one)? {
            return Err(unsorted());
        }
        let of_row = match strings(runs) {
            Some(strings) => of_strings(&strings)?,
            None => of_columns(runs)?,
        };
        Ok(Self { of_row, run_lengths: runs.iter().map(|run| length(run)).collect() })
    }

    /// For each run, the rows whose key no later run holds.
    pub fn last_versions(&self) -> Vec<BooleanBuffer> {
        self.by_run(&is_own(&self.of_row))
    }

    pub fn repeats(&self) -> Repeats {
        let is_last = is_own(&self.of_row);
        let is_older = !&is_last;
        // For a key's last version: how many come before it, and then where the next of them goes.
        let mut places = vec![0u32; self.of_row.len()];
        is_older.set_indices().for_each(|row| places[self.of_row[row] as usize] += 1);
        let has_older = pack(&places.iter().map(|&older| older > 0).collect_vec());

        let keys = has_older.count_set_bits();
        let mut rows = vec![(0, 0); keys + is_older.count_set_bits()];
        let (mut key_ends, mut end) = (Vec::with_capacity(keys), 0);
        self.for_each(&has_older, |number, at| {
            end += std::mem::replace(&mut places[number], end as u32) as usize + 1;
            rows[end - 1] = at;
            key_ends.push(end);
        });
        self.for_each(&is_older, |number, at| {
            let place = &mut places[self.of_row[number] as usize];
            rows[*place as usize] = at;
            *place += 1;
        });
        let singles = self.by_run(&(&is_last & &!&has_older));
        Repeats { singles, repeated: KeyOrder { rows, key_ends } }
    }

    fn by_run(&self, mask: &BooleanBuffer) -> Vec<BooleanBuffer> {
        let mut end = 0;
        let part = |&rows: &usize| {
            end += rows;
            mask.slice(end - rows, rows)
        };
        self.run_lengths.iter().map(part).collect()
    }

    /// Visits the number and the (run, row) of each row of the mask.
    fn for_each(&self, mask: &BooleanBuffer, mut visit: impl FnMut(usize, (usize, usize))) {
        let mut start = 0;
        for (run, mask) in self.by_run(mask).iter().enumerate() {
            mask.set_indices().for_each(|row| visit(start + row, (run, row)));
            start += mask.len();
        }
    }
}

fn of_strings(runs: &[StringViewArray]) -> Result<Vec<u32>> {
    let mut keys = Vec::with_capacity(runs.iter().map(Array::len).sum());
    runs.iter().for_each(|run| keys.extend(run.bytes_iter()));
    by_hashes(&keys.iter().map(|key| hash_bytes(key)).collect_vec(), |rows, others| {
        let key = |rows: &UInt32Array, pair| keys[rows.value(pair) as usize];
        Ok(BooleanBuffer::collect_bool(rows.len(), |pair| key(rows, pair) == key(others, pair)))
    })
}

fn hash_bytes(bytes: &[u8]) -> u64 {
    let mut hasher = RandomState::default().build_hasher();
    hasher.write(bytes);
    hasher.finish()
}

fn of_columns(runs: &[&[ArrayRef]]) -> Result<Vec<u32>> {
    let column = |position: usize| -> Result<_> {
        let parts = runs.iter().map(|run| run[position].as_ref()).collect_vec();
        Ok(with_one_nan(&concat(&parts)?))
    };
    let keys: Vec<_> = (0..runs[0].len()).map(column).try_collect()?;
    let mut hashes = vec![0; length(&keys)];
    create_hashes(&keys, &RandomState::default(), &mut hashes)?;
    by_hashes(&hashes, |rows, others| equal_keys(&keys, rows, others))
}

/// For each row, the last that has the same slot.
fn last_in_slot(slots: impl Iterator<Item = usize> + Clone, size: usize) -> Vec<u32> {
    let mut table = vec![0; size];
    slots.clone().enumerate().for_each(|(row, slot)| table[slot] = row as u32);
    slots.map(|slot| table[slot]).collect()
}

/// The rows that point at themselves.
fn is_own(pointers: &[u32]) -> BooleanBuffer {
    pack(&pointers.iter().zip(0..pointers.len() as u32).map(|(&to, row)| to == row).collect_vec())
}

/// `confirm` tells which pairs of rows with equal hashes have equal keys.
///
/// All versions of a key meet the same row in their slot. If that row has another key, they all
/// take part in the next round, which has other slots and far fewer rows.
pub(super) fn by_hashes(
    hashes: &[u64],
    confirm: impl Fn(&UInt32Array, &UInt32Array) -> Result<BooleanBuffer>,
) -> Result<Vec<u32>> {
    let mut factor = SPREAD;
    let mut newest = last_in_hashed_slot(hashes, factor);
    let mut displaced = (!&is_own(&newest)).set_indices_u32().collect_vec();
    while !displaced.is_empty() {
        let mut open = collisions(hashes, &newest, &displaced, &confirm)?;
        factor = factor.wrapping_mul(SPREAD);
        let open_hashes = open.iter().map(|&row| hashes[row as usize]).collect_vec();
        for (&row, met) in open.iter().zip(last_in_hashed_slot(&open_hashes, factor)) {
            newest[row as usize] = open[met as usize];
        }
        open.retain(|&row| newest[row as usize] != row);
        displaced = open;
    }
    Ok(newest)
}

fn last_in_hashed_slot(hashes: &[u64], factor: u64) -> Vec<u32> {
    let bits = (hashes.len().max(1) * SLOTS_PER_ROW).next_power_of_two().ilog2();
    let slot = |hash: &u64| (hash.wrapping_mul(factor) >> (64 - bits)) as usize;
    last_in_slot(hashes.iter().map(slot), 1 << bits)
}

/// The `rows` that share their slot with a row of another key. The versions of a key stay in order.
fn collisions(
    hashes: &[u64],
    met: &[u32],
    rows: &[u32],
    confirm: impl Fn(&UInt32Array, &UInt32Array) -> Result<BooleanBuffer>,
) -> Result<Vec<u32>> {
    let (mut alike, mut collisions) = (vec![0; rows.len()], vec![0; rows.len()]);
    // Every row is written and only some are counted, since a branch would be a coin toss.
    let mut count = 0;
    for (index, &row) in rows.iter().enumerate() {
        (alike[count], collisions[index - count]) = (row, row);
        count += usize::from(hashes[row as usize] == hashes[met[row as usize] as usize]);
    }
    alike.truncate(count);
    collisions.truncate(rows.len() - count);
    let others = UInt32Array::from_iter_values(alike.iter().map(|&row| met[row as usize]));
    let alike = UInt32Array::from(alike);
    collisions.extend((!&confirm(&alike, &others)?).set_indices().map(|pair| alike.value(pair)));
    Ok(collisions)
}

fn equal_keys(keys: &[ArrayRef], left: &UInt32Array, right: &UInt32Array) -> Result<BooleanBuffer> {
    keys.iter().try_fold(BooleanBuffer::new_set(left.len()), |equal, column| {
        let (left, right) = (take(column, left, None)?, take(column, right, None)?);
        Ok(&equal & not_distinct(&left, &right)?.values())
    })
}
