//! A Bloom filter (`BloomFilter64`): the number of its hash functions, and then its bits.

use std::f64::consts::LN_2;

use datafusion::common::{Result, exec_err};
use twox_hash::XxHash64;

use super::key::IndexKey;

/// The most that a filter takes unless its size is given, and so also the hashes that wait for it.
const MOST_BYTES: usize = 16 << 20;
/// A position is taken from 31 bits of a hash.
const ADDRESSABLE_BYTES: usize = (1 << 28) - 1;
const MOST_FUNCTIONS: i32 = 1024;

fn hash(key: &IndexKey) -> u64 {
    let mut mixed = match key {
        IndexKey::Bytes(bytes) => return XxHash64::oneshot(0, bytes),
        IndexKey::Number(number) => *number,
    };
    // Thomas Wang's mix, with the signed shifts that Java has.
    mixed = (!mixed).wrapping_add(mixed << 21);
    for (shift, factor) in [(24, 265), (14, 21), (28, (1 << 31) + 1)] {
        mixed = (mixed ^ (mixed >> shift)).wrapping_mul(factor);
    }
    mixed as u64
}

/// The byte and the mask of each bit that stands for a hash.
fn bits(hash: u64, functions: i32, bytes: usize) -> impl Iterator<Item = (usize, u8)> {
    (1..=functions).map(move |function| {
        let combined = (hash as i32).wrapping_add(function.wrapping_mul((hash >> 32) as i32));
        let bit = (if combined < 0 { !combined } else { combined }) as usize % (bytes * 8);
        (bit / 8, 1 << (bit % 8))
    })
}

pub fn may_hold_any(index: &[u8], keys: &[&IndexKey]) -> Result<bool> {
    match index.split_first_chunk().map(|(count, filter)| (i32::from_be_bytes(*count), filter)) {
        Some((functions @ 1..=MOST_FUNCTIONS, filter @ [_, ..])) => Ok(keys.iter().any(|key| {
            bits(hash(key), functions, filter.len()).all(|(byte, mask)| filter[byte] & mask != 0)
        })),
        _ => exec_err!("it has no valid Bloom filter"),
    }
}

/// How many distinct values will come is unknown. So the filter is made too large, with a power of
/// two as its size, and then folded in half for as long as it stays selective enough.
pub struct BloomWriter {
    functions: i32,
    false_positives: f64,
    may_fold: bool,
    /// Empty until its size is chosen.
    filter: Vec<u8>,
    waiting: Vec<u64>,
}

impl BloomWriter {
    pub fn new(items: Option<u32>, false_positives: f64) -> Self {
        let bytes = items.map_or(0, |items| bytes_for(items as usize, false_positives));
        Self {
            functions: (-false_positives.log2().round() as i32).clamp(1, 32),
            false_positives,
            may_fold: items.is_none(),
            filter: vec![0; bytes.min(ADDRESSABLE_BYTES)],
            waiting: Vec::new(),
        }
    }

    pub fn push(&mut self, key: Option<IndexKey>) {
        self.waiting.extend(key.as_ref().map(hash));
        if !self.filter.is_empty() || size_of_val(&self.waiting[..]) >= MOST_BYTES {
            self.set_bits(MOST_BYTES);
        }
    }

    pub fn memory_size(&self) -> usize {
        self.filter.len() + self.waiting.capacity() * size_of::<u64>()
    }

    fn set_bits(&mut self, bytes_if_new: usize) {
        if self.filter.is_empty() {
            self.filter = vec![0; bytes_if_new];
        }
        for hash in self.waiting.drain(..) {
            for (byte, mask) in bits(hash, self.functions, self.filter.len()) {
                self.filter[byte] |= mask;
            }
        }
    }

    pub fn finish(mut self) -> Vec<u8> {
        let bytes = bytes_for(self.waiting.len(), self.false_positives);
        self.set_bits(bytes.next_power_of_two().min(MOST_BYTES));
        while self.may_fold && self.filter.len() > 8 {
            let (low, high) = self.filter.split_at(self.filter.len() / 2);
            let folded: Vec<_> = low.iter().zip(high).map(|(low, high)| low | high).collect();
            let ones: u32 = folded.iter().map(|byte| byte.count_ones()).sum();
            let filled = f64::from(ones) / (folded.len() * 8) as f64;
            if filled.powi(self.functions) > self.false_positives {
                break;
            }
            self.filter = folded;
        }
        [&self.functions.to_be_bytes()[..], &self.filter].concat()
    }
}

fn bytes_for(items: usize, false_positives: f64) -> usize {
    (items as f64 * -false_positives.ln() / (LN_2 * LN_2)) as usize / 8 + 1
}
