//! Compares single keys, to find where batches of sorted runs must be cut, and to look keys up.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, make_comparator};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, Float32Type, Float64Type, Int64Type};
use datafusion::common::Result;

use super::{length, unsorted};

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

/// The rows of a run that hold one of `keys`, which are a run too.
pub fn rows_with_keys(run: &[ArrayRef], keys: &[ArrayRef]) -> Result<Vec<usize>> {
    if !looks_sorted(run)? {
        return Err(unsorted());
    }
    let (rows, wanted) = (length(run), length(keys));
    if let ([run], [keys]) = (run, keys)
        && run.null_count() + keys.null_count() == 0
        && let Some(run) = run.as_primitive_opt::<Int64Type>()
        && let Some(keys) = keys.as_primitive_opt::<Int64Type>()
    {
        return Ok(intersection(rows, wanted, |row, key| run.value(row).cmp(&keys.value(key))));
    }
    Ok(intersection(rows, wanted, comparator(run, keys)?))
}

fn intersection(
    rows: usize,
    wanted: usize,
    compare: impl Fn(usize, usize) -> Ordering,
) -> Vec<usize> {
    let (mut found, mut row, mut key) = (Vec::new(), 0, 0);
    while row < rows && key < wanted {
        match compare(row, key) {
            Ordering::Less => row = gallop(row + 1..rows, |row| compare(row, key).is_lt()),
            Ordering::Greater => key = gallop(key + 1..wanted, |key| compare(row, key).is_gt()),
            Ordering::Equal => {
                found.push(row);
                (row, key) = (row + 1, key + 1);
            }
        }
    }
    found
}

/// For each interval from `lows` to `highs`, whether it may meet one of the sorted intervals from
/// `starts` to `ends`. A NULL among the former is an unknown bound.
pub fn meets_any(
    lows: &[ArrayRef],
    highs: &[ArrayRef],
    starts: &[ArrayRef],
    ends: &[ArrayRef],
) -> Result<Vec<bool>> {
    let (to_low, to_high) = (comparator(ends, lows)?, comparator(starts, highs)?);
    let meets = |interval| {
        let first = partition_point(length(ends), |other| to_low(other, interval).is_lt());
        first < length(ends) && to_high(first, interval).is_le()
    };
    let is_unknown = |interval| lows.iter().chain(highs).any(|bounds| bounds.is_null(interval));
    Ok((0..length(lows)).map(|interval| is_unknown(interval) || meets(interval)).collect())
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

/// Like [`partition_point`], for one that is likely to be near the start.
fn gallop(Range { mut start, end }: Range<usize>, is_before: impl Fn(usize) -> bool) -> usize {
    let mut step = 1;
    while start + step <= end && is_before(start + step - 1) {
        (start, step) = (start + step, step * 2);
    }
    start + partition_point((step - 1).min(end - start), |offset| is_before(start + offset))
}

fn partition_point(length: usize, is_before: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high) = (0, length);
    while low < high {
        let middle = low.midpoint(high);
        if is_before(middle) { low = middle + 1 } else { high = middle }
    }
    low
}
