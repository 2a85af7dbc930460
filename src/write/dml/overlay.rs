//! Lays sorted changes over stored rows that come in the same order.
//!
//! A batch of changes holds the columns that locate a row (its key, or its position), then whether
//! the row is deleted, then the new values.

use std::cmp::Ordering;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, make_comparator,
};
use datafusion::arrow::compute::{SortOptions, interleave};
use datafusion::common::Result;

use crate::write::spill::HeldBatch;

/// One pass over some changes.
pub(super) struct Overlay<'a> {
    chunks: std::slice::Iter<'a, HeldBatch>,
    /// The batch in hand, and its first change that no stored row has passed.
    current: Option<(RecordBatch, usize)>,
    /// How many changes have met their row.
    pub matched: u64,
}

/// The changes that met the rows of one stored batch.
pub(super) struct Hits {
    width: usize,
    batches: Vec<RecordBatch>,
    /// For each stored row, `(0, row)` if it is unchanged, else `(1 + batch, change)`.
    sources: Vec<(usize, usize)>,
}

impl<'a> Overlay<'a> {
    pub fn new(chunks: &'a [HeldBatch]) -> Self {
        Overlay { chunks: chunks.iter(), current: None, matched: 0 }
    }

    /// `locator` holds the locating columns of the next stored rows, of which there is at least
    /// one.
    pub fn next_hits(&mut self, locator: &[ArrayRef]) -> Result<Hits> {
        let rows = locator.first().map_or(0, |column| column.len());
        let mut hits = Hits {
            width: locator.len(),
            batches: vec![],
            sources: (0..rows).map(|row| (0, row)).collect(),
        };
        let mut row = 0;
        while row < rows {
            let (changes, mut change) = match self.current.take() {
                Some(current) => current,
                None => match self.chunks.next() {
                    Some(chunk) => (chunk.read()?, 0),
                    None => break,
                },
            };
            let pairs = locator.iter().zip(changes.columns());
            let comparators = pairs
                .map(|(stored, changed)| make_comparator(stored, changed, SortOptions::default()));
            let comparators = comparators.collect::<Result<Vec<_>, _>>()?;
            let matched_before = self.matched;
            while row < rows && change < changes.num_rows() {
                match comparators
                    .iter()
                    .map(|compare| compare(row, change))
                    .find(|order| order.is_ne())
                {
                    Some(Ordering::Less) => row += 1,
                    Some(_) => change += 1,
                    None => {
                        hits.sources[row] = (hits.batches.len() + 1, change);
                        (row, change, self.matched) = (row + 1, change + 1, self.matched + 1);
                    }
                }
            }
            if self.matched > matched_before {
                hits.batches.push(changes.clone());
            }
            self.current = (change < changes.num_rows()).then_some((changes, change));
        }
        Ok(hits)
    }
}

impl Hits {
    /// The stored column with the changes' `value`th new value in the rows that were hit.
    pub fn apply(&self, stored: &ArrayRef, value: usize) -> Result<ArrayRef> {
        if self.batches.is_empty() {
            return Ok(stored.clone());
        }
        let changed =
            self.batches.iter().map(|batch| batch.column(self.width + 1 + value).as_ref());
        let sources: Vec<&dyn Array> = std::iter::once(stored.as_ref()).chain(changed).collect();
        Ok(interleave(&sources, &self.sources)?)
    }

    pub fn mask(&self) -> BooleanArray {
        self.sources.iter().map(|&(source, _)| Some(source > 0)).collect()
    }

    /// True for each stored row that is not deleted.
    pub fn survivors(&self) -> BooleanArray {
        let deleted: Vec<_> =
            self.batches.iter().map(|batch| batch.column(self.width).as_boolean()).collect();
        self.sources
            .iter()
            .map(|&(source, row)| Some(source == 0 || !deleted[source - 1].value(row)))
            .collect()
    }
}
