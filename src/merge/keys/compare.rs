//! Compares single keys, to find where batches of sorted runs must be cut.

use std::cmp::Ordering;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, make_comparator};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, Float32Type, Float64Type};
use datafusion::common::Result;

use super::length;

const ORDER_SAMPLE: usize = 16;

/// How many rows of each batch can be merged now: those up to the smallest last key. Later
/// batches hold only greater keys. No batch may be empty.
pub fn complete_rows(runs: &[&[ArrayRef]]) -> Result<Vec<usize>> {
    let last = |run: &[ArrayRef]| length(run) - 1;
    let mut lowest = 0;
    for (index, run) in runs.iter().enumerate().skip(1) {
        if comparator(run, runs[lowest])?(last(run), last(runs[lowest])).is_lt() {
            lowest = index;
        }
    }
    let count = |(index, run): (usize, &&[ArrayRef])| {
        if index == lowest {
            return Ok(length(run));
        }
        let (compare, bound) = (comparator(run, runs[lowest])?, last(runs[lowest]));
        Ok(partition_point(length(run), |row| compare(row, bound).is_le()))
    };
    runs.iter().enumerate().map(count).collect()
}

/// How many rows of a run are less than the first row of `key`.
pub fn rows_below(run: &[ArrayRef], key: &[ArrayRef]) -> Result<usize> {
    let compare = comparator(run, key)?;
    Ok(partition_point(length(run), |row| compare(row, 0).is_lt()))
}

/// Whether a sample of the rows is in order. A file that was sorted by another rule fails it.
pub(super) fn looks_sorted(run: &[ArrayRef]) -> Result<bool> {
    let compare = comparator(run, run)?;
    let sample = (0..length(run)).step_by((length(run) / ORDER_SAMPLE).max(1));
    Ok(sample.is_sorted_by(|&left, &right| compare(left, right).is_le()))
}

/// Arrow tells NaNs apart by their bits, and Java does not.
pub fn with_one_nan(column: &ArrayRef) -> ArrayRef {
    match column.data_type() {
        DataType::Float32 => Arc::new(
            column
                .as_primitive::<Float32Type>()
                .unary::<_, Float32Type>(|x| if x.is_nan() { f32::NAN } else { x }),
        ),
        DataType::Float64 => Arc::new(
            column
                .as_primitive::<Float64Type>()
                .unary::<_, Float64Type>(|x| if x.is_nan() { f64::NAN } else { x }),
        ),
        _ => Arc::clone(column),
    }
}

fn comparator(
    left: &[ArrayRef],
    right: &[ArrayRef],
) -> Result<impl Fn(usize, usize) -> Ordering + use<>> {
    let columns = left.iter().zip(right).map(|(left, right)| {
        make_comparator(&with_one_nan(left), &with_one_nan(right), SortOptions::default())
    });
    let columns = columns.collect::<Result<Vec<_>, _>>()?;
    Ok(move |left, right| {
        let mut orders = columns.iter().map(|compare| compare(left, right));
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    })
}

fn partition_point(length: usize, is_before: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high) = (0, length);
    while low < high {
        let middle = low.midpoint(high);
        if is_before(middle) { low = middle + 1 } else { high = middle }
    }
    low
}
