//! Merges the codes of sorted runs without a branch that depends on them.

use std::hint::select_unpredictable;

use datafusion::common::Result;

use super::codes::{Codes, KeyBytes};
use super::unsorted;

#[derive(Clone, Copy, Default)]
pub struct CodedRow {
    code: u64,
    pub run: u32,
    pub row: u32,
}

/// Every row in key order, and the versions of a key in the order of their runs.
pub struct Merged {
    pub entries: Vec<CodedRow>,
    /// Whether the next entry has the same key.
    pub repeats: Vec<bool>,
}

impl Merged {
    pub fn new(codes: &Codes) -> Result<Self> {
        if !codes.runs.iter().all(|run| run.is_sorted()) {
            return Err(unsorted());
        }
        let entries = merge_runs(&codes.runs, 0);
        let mut merged = Self { repeats: equal_codes(&entries), entries };
        if let Some(bytes) = &codes.bytes
            && !merged.confirm_repeats(bytes)
        {
            merged.sort_ties(bytes);
            merged.confirm_repeats(bytes);
        }
        Ok(merged)
    }

    /// Compares the keys behind equal codes. Gives up, with false, on meeting two out of order.
    fn confirm_repeats(&mut self, bytes: &KeyBytes) -> bool {
        for index in super::pack(&self.repeats).set_indices() {
            let order = key(bytes, &self.entries[index]).cmp(key(bytes, &self.entries[index + 1]));
            if order.is_gt() {
                return false;
            }
            self.repeats[index] = order.is_eq();
        }
        true
    }

    fn sort_ties(&mut self, bytes: &KeyBytes) {
        for tie in self.entries.chunk_by_mut(|left, right| left.code == right.code) {
            // Stable, so that versions stay in the order of their runs.
            tie.sort_by(|left, right| key(bytes, left).cmp(key(bytes, right)));
        }
        self.repeats = equal_codes(&self.entries);
    }
}

#[inline]
fn key<'a>(bytes: &'a KeyBytes, entry: &CodedRow) -> &'a [u8] {
    bytes.get(entry.run as usize, entry.row as usize)
}

fn equal_codes(entries: &[CodedRow]) -> Vec<bool> {
    let mut equal = Vec::with_capacity(entries.len());
    equal.extend(entries.windows(2).map(|pair| pair[0].code == pair[1].code));
    equal.resize(entries.len(), false);
    equal
}

/// Halves the runs by their rows, so that a large run takes part in few merges.
fn merge_runs(runs: &[Vec<u64>], first_run: u32) -> Vec<CodedRow> {
    match runs {
        [] => Vec::new(),
        [codes] => {
            let entry = |(row, &code)| CodedRow { code, run: first_run, row: row as u32 };
            codes.iter().enumerate().map(entry).collect()
        }
        _ => {
            let half = runs.iter().map(Vec::len).sum::<usize>() / 2;
            let mut rows = 0;
            let light = runs.iter().take_while(|run| {
                rows += run.len();
                rows <= half
            });
            let (older, newer) = runs.split_at(light.count().clamp(1, runs.len() - 1));
            merge(&merge_runs(older, first_run), &merge_runs(newer, first_run + older.len() as u32))
        }
    }
}

/// Merges from both ends at once. Each step depends on the one before it, so the processor can run
/// two independent chains of steps in the time of one.
fn merge(mut older: &[CodedRow], mut newer: &[CodedRow]) -> Vec<CodedRow> {
    let mut merged = vec![CodedRow::default(); older.len() + newer.len()];
    let mut open = merged.as_mut_slice();
    while !older.is_empty() && !newer.is_empty() {
        // Neither end can exhaust a side in this many steps.
        let steps = older.len().min(newer.len());
        let (front, rest) = open.split_at_mut(steps);
        let (middle, back) = rest.split_at_mut(rest.len() - steps);
        let (mut old_start, mut new_start) = (0, 0);
        let (mut old_end, mut new_end) = (older.len(), newer.len());
        for (first, last) in front.iter_mut().zip(back.iter_mut().rev()) {
            let (old, new) = (&older[old_start], &newer[new_start]);
            let takes_old = old.code <= new.code;
            *first = *select_unpredictable(takes_old, old, new);
            old_start += usize::from(takes_old);
            new_start += usize::from(!takes_old);

            let (old, new) = (&older[old_end - 1], &newer[new_end - 1]);
            let takes_old = old.code > new.code;
            *last = *select_unpredictable(takes_old, old, new);
            old_end -= usize::from(takes_old);
            new_end -= usize::from(!takes_old);
        }
        (older, newer, open) = (&older[old_start..old_end], &newer[new_start..new_end], middle);
    }
    open.copy_from_slice(if older.is_empty() { newer } else { older });
    merged
}
