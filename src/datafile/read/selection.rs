//! A set of row positions in one file.

use std::ops::Range;

use datafusion::arrow::array::BooleanBufferBuilder;
use datafusion::arrow::buffer::BooleanBuffer;
use roaring::RoaringBitmap;

/// A range of rows, less those that a mask over the range leaves out.
#[derive(Clone, Debug)]
pub struct Selection {
    rows: Range<usize>,
    mask: Option<BooleanBuffer>,
}

impl Selection {
    pub fn all(rows: Range<usize>) -> Self {
        Self { rows, mask: None }
    }

    /// The rows of ranges that are in order and apart.
    pub fn of_ranges(ranges: &[Range<usize>]) -> Self {
        match ranges {
            [] => Self::all(0..0),
            [range] => Self::all(range.clone()),
            [first, .., last] => {
                let mut mask = BooleanBufferBuilder::new(last.end - first.start);
                for range in ranges {
                    mask.append_n(range.start - first.start - mask.len(), false);
                    mask.append_n(range.len(), true);
                }
                Self { rows: first.start..last.end, mask: Some(mask.finish()) }
            }
        }
    }

    /// The rows of a range that are `listed`, or those that are not.
    pub fn of_bitmap(rows: Range<usize>, bitmap: &RoaringBitmap, listed: bool) -> Self {
        let mut mask = BooleanBufferBuilder::new(rows.len());
        mask.append_n(rows.len(), !listed);
        if let Ok(start) = u32::try_from(rows.start) {
            let end = u32::try_from(rows.end).unwrap_or(u32::MAX).max(start);
            let (bytes, mut positions) = (mask.as_slice_mut(), bitmap.range(start..end));
            // Roaring fills a buffer several times as fast as it takes single steps.
            let mut buffer = [0; 1024];
            while let some @ [_, ..] = &*positions.next_many(&mut buffer) {
                for bit in some.iter().map(|row| (row - start) as usize) {
                    bytes[bit / 8] ^= 1 << (bit % 8);
                }
            }
        }
        Self { rows, mask: Some(mask.finish()) }
    }

    pub fn to_bitmap(&self) -> RoaringBitmap {
        let (start, mut bitmap) = (self.rows.start as u32, RoaringBitmap::new());
        match &self.mask {
            Some(mask) => bitmap.extend(mask.set_indices_u32().map(|row| start + row)),
            None => _ = bitmap.insert_range(start..self.rows.end as u32),
        }
        bitmap
    }

    /// The rows of its extent that are not selected.
    pub fn left_out(&self) -> Self {
        match &self.mask {
            Some(mask) => Self { rows: self.extent(), mask: Some(!mask) },
            None => Self::all(0..0),
        }
    }

    /// The range that holds every selected row.
    pub fn extent(&self) -> Range<usize> {
        self.rows.clone()
    }

    pub fn count(&self) -> usize {
        self.mask.as_ref().map_or(self.rows.len(), BooleanBuffer::count_set_bits)
    }

    pub fn first(&self) -> Option<usize> {
        match &self.mask {
            Some(mask) => mask.set_indices().next().map(|index| self.rows.start + index),
            None => self.rows.clone().next(),
        }
    }

    pub fn memory_size(&self) -> usize {
        size_of::<Self>() + self.mask.as_ref().map_or(0, |mask| mask.inner().capacity())
    }

    pub fn within(&self, range: Range<usize>) -> Self {
        let start = range.start.clamp(self.rows.start, self.rows.end);
        let end = range.end.clamp(start, self.rows.end);
        let mask = self.mask.as_ref().map(|mask| mask.slice(start - self.rows.start, end - start));
        Self { rows: start..end, mask }
    }

    pub fn and(&self, other: &Self) -> Self {
        let left = self.within(other.extent());
        if left.rows.is_empty() {
            return left;
        }
        let mask = match (left.mask, other.within(left.rows.clone()).mask) {
            (Some(left), Some(right)) => Some(&left & &right),
            (left, right) => left.or(right),
        };
        Self { rows: left.rows, mask }
    }

    /// Keeps some of the selected rows. `keep` has one bit for each of them.
    pub fn refine(&self, keep: BooleanBuffer) -> Self {
        if !keep.has_false() {
            return self.clone();
        }
        let Some(mask) = &self.mask else {
            return Self { rows: self.extent(), mask: Some(keep) };
        };
        let mut refined = BooleanBufferBuilder::new(mask.len());
        refined.append_n(mask.len(), false);
        // Whole words are passed by their counts, so a sparse `keep` costs little.
        let mut words = mask.bit_chunks().iter_padded().enumerate();
        let (mut index, mut word, mut rank) = (0, 0u64, 0);
        for wanted in keep.set_indices() {
            while rank + word.count_ones() as usize <= wanted {
                rank += word.count_ones() as usize;
                let Some(next) = words.next() else { return Self::all(0..0) };
                (index, word) = next;
            }
            for _ in rank..wanted {
                word &= word - 1;
            }
            rank = wanted;
            refined.set_bit(index * 64 + word.trailing_zeros() as usize, true);
        }
        Self { rows: self.extent(), mask: Some(refined.finish()) }
    }

    /// Removes the first `count` selected rows, and returns their positions.
    pub fn take_positions(&mut self, count: usize) -> Vec<u64> {
        let start = self.rows.start;
        let positions: Vec<u64> = match &self.mask {
            Some(mask) => mask.set_indices().take(count).map(|row| (start + row) as u64).collect(),
            None => self.rows.clone().take(count).map(|row| row as u64).collect(),
        };
        if let Some(&last) = positions.last() {
            *self = self.within(last as usize + 1..usize::MAX);
        }
        positions
    }

    /// The ranges worth decoding. Decoding a short gap costs less than skipping it.
    pub fn spans(&self) -> Vec<Range<usize>> {
        let Some(mask) = &self.mask else {
            return Some(self.extent()).filter(|rows| !rows.is_empty()).into_iter().collect();
        };
        let mut spans: Vec<Range<usize>> = Vec::new();
        let words = mask.bit_chunks().iter_padded().enumerate();
        for (index, word) in words.filter(|&(_, word)| word != 0) {
            let base = self.rows.start + index * 64;
            let start = base + word.trailing_zeros() as usize;
            let end = base + 64 - word.leading_zeros() as usize;
            match spans.last_mut() {
                Some(last) if start - last.end < 64 => last.end = end,
                _ => spans.push(start..end),
            }
        }
        spans
    }

    /// One bit for each row of `spans`, or `None` if all are selected. They must lie in the extent.
    pub fn mask_of(&self, spans: &[Range<usize>]) -> Option<BooleanBuffer> {
        let mask = self.mask.as_ref()?;
        let slice = |span: &Range<usize>| mask.slice(span.start - self.rows.start, span.len());
        let bits = match spans {
            [span] => slice(span),
            _ => {
                let mut bits = BooleanBufferBuilder::new(0);
                spans.iter().for_each(|span| bits.append_buffer(&slice(span)));
                bits.finish()
            }
        };
        Some(bits).filter(BooleanBuffer::has_false)
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn listed(selection: &Selection) -> Vec<usize> {
        selection.clone().take_positions(usize::MAX).into_iter().map(|row| row as usize).collect()
    }

    fn any_selection(random: &mut StdRng) -> (Selection, Vec<usize>) {
        let start = random.random_range(0..300);
        let rows = start..start + random.random_range(0..900);
        let density = [0.003, 0.1, 0.9, 1.0][random.random_range(0..4)];
        let chosen = rows.clone().filter(|_| random.random_bool(density)).collect_vec();
        if density == 1.0 {
            return (Selection::all(rows), chosen);
        }
        let bitmap = chosen.iter().map(|&row| row as u32).collect();
        (Selection::of_bitmap(0..1300, &bitmap, true).within(rows), chosen)
    }

    #[test]
    fn a_selection_behaves_like_a_list_of_positions() {
        for seed in 0..300 {
            let random = &mut StdRng::seed_from_u64(seed);
            let ((left, rows), (right, others)) = (any_selection(random), any_selection(random));
            assert!(left.to_bitmap().iter().map(|row| row as usize).eq(rows.clone()));
            assert_eq!((left.count(), left.first()), (rows.len(), rows.first().copied()));

            let both = rows.iter().copied().filter(|row| others.contains(row)).collect_vec();
            assert_eq!(listed(&left.and(&right)), both, "seed {seed}");
            let keep = rows.iter().map(|row| others.contains(row)).collect();
            assert_eq!(listed(&left.refine(keep)), both, "seed {seed}");

            let spans = left.spans();
            let mut decoded = Selection::of_ranges(&spans);
            if let Some(mask) = left.mask_of(&spans) {
                decoded = decoded.refine(mask);
            }
            assert_eq!(listed(&decoded), rows, "seed {seed}");
        }
    }
}
