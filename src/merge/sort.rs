//! Sorts the rows of a write buffer by key. Only (key, row number) pairs move.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use datafusion::arrow::compute::take_arrays;
use datafusion::arrow::datatypes::{Int32Type, Int64Type};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::Result;

/// Row numbers in key order. The rows of one key keep the order that they came in.
#[derive(Debug, PartialEq)]
pub struct SortedRows {
    pub rows: Vec<u32>,
    /// Where each key's rows end in `rows`. `None` if no key repeats.
    pub key_ends: Option<Vec<usize>>,
}

/// Sorts the given `rows` of the `keys` columns. They must come in ascending row order.
pub fn sort_by_key(keys: &[ArrayRef], rows: Vec<u32>) -> Result<SortedRows> {
    if let [key] = keys
        && key.null_count() == 0
    {
        if let Some(key) = key.as_primitive_opt::<Int64Type>() {
            return Ok(sort_integers(rows, |row| key.values()[row as usize]));
        }
        if let Some(key) = key.as_primitive_opt::<Int32Type>() {
            return Ok(sort_integers(rows, |row| key.values()[row as usize].into()));
        }
        if let Some(key) = key.as_string_view_opt() {
            return Ok(sort_bytes(&rows, |index| key.value(rows[index] as usize).as_bytes()));
        }
    }
    let rows = UInt32Array::from(rows);
    let encoded = key_converter(keys)?.convert_columns(&take_arrays(keys, &rows, None)?)?;
    Ok(sort_bytes(rows.values(), |index| encoded.row(index).data()))
}

/// Turns keys into bytes that compare in Paimon's key order.
pub fn key_converter(keys: &[ArrayRef]) -> Result<RowConverter> {
    Ok(RowConverter::new(keys.iter().map(|key| SortField::new(key.data_type().clone())).collect())?)
}

fn sort_integers(rows: Vec<u32>, key: impl Fn(u32) -> i64) -> SortedRows {
    if rows.is_sorted_by(|&a, &b| key(a) < key(b)) {
        return SortedRows { rows, key_ends: None };
    }
    let (min, max) = rows
        .iter()
        .fold((i64::MAX, i64::MIN), |(min, max), &row| (min.min(key(row)), max.max(key(row))));
    if max.abs_diff(min) <= u32::MAX.into() {
        let mut packed: Vec<u64> =
            rows.iter().map(|&row| key(row).abs_diff(min) << 32 | u64::from(row)).collect();
        packed.sort_unstable();
        return collect(&packed, |pair| *pair as u32, |a, b| a >> 32 == b >> 32);
    }
    let mut pairs: Vec<(i64, u32)> = rows.iter().map(|&row| (key(row), row)).collect();
    pairs.sort_unstable();
    collect(&pairs, |pair| pair.1, |a, b| a.0 == b.0)
}

/// Sorts on the 8 bytes after those that all keys share, and looks at whole keys only on a tie.
fn sort_bytes<'a>(rows: &[u32], key: impl Fn(usize) -> &'a [u8]) -> SortedRows {
    let first = if rows.is_empty() { &[] } else { key(0) };
    let shared = (1..rows.len()).fold(first.len(), |shared, index| match shared {
        0 => 0,
        _ => first[..shared].iter().zip(key(index)).take_while(|(a, b)| a == b).count(),
    });
    let mut pairs: Vec<(u64, u32)> =
        (0..rows.len()).map(|index| (leading_word(&key(index)[shared..]), index as u32)).collect();
    pairs.sort_unstable();
    let whole = |pair: &(u64, u32)| key(pair.1 as usize);
    for tied in pairs.chunk_by_mut(|a, b| a.0 == b.0).filter(|tied| tied.len() > 1) {
        tied.sort_by_key(whole);
    }
    collect(&pairs, |pair| rows[pair.1 as usize], |a, b| a.0 == b.0 && whole(a) == whole(b))
}

/// The first eight bytes as a number that orders as they do.
pub fn leading_word(bytes: &[u8]) -> u64 {
    let padded = || std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0));
    u64::from_be_bytes(bytes.first_chunk().copied().unwrap_or_else(padded))
}

fn collect<T>(
    sorted: &[T],
    row: impl Fn(&T) -> u32,
    same_key: impl Fn(&T, &T) -> bool,
) -> SortedRows {
    let repeats = sorted.windows(2).any(|pair| same_key(&pair[0], &pair[1]));
    let ends_key = |&end: &usize| end == sorted.len() || !same_key(&sorted[end - 1], &sorted[end]);
    SortedRows {
        rows: sorted.iter().map(row).collect(),
        key_ends: repeats.then(|| (1..=sorted.len()).filter(ends_key).collect()),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::sync::Arc;

    use datafusion::arrow::array::{Int32Array, Int64Array, StringViewArray};
    use rand::prelude::*;

    use super::*;

    fn by_map<K: Ord>(rows: &[u32], key: impl Fn(usize) -> K) -> SortedRows {
        let mut map: BTreeMap<K, Vec<u32>> = BTreeMap::new();
        rows.iter().for_each(|&row| map.entry(key(row as usize)).or_default().push(row));
        let ends = map.values().scan(0, |end, rows| {
            *end += rows.len();
            Some(*end)
        });
        SortedRows {
            key_ends: (map.len() < rows.len()).then(|| ends.collect()),
            rows: map.into_values().flatten().collect(),
        }
    }

    #[test]
    fn every_kernel_sorts_like_a_map() {
        let mut random = StdRng::seed_from_u64(1);
        for round in 0..300 {
            let size = round % 30;
            let rows: Vec<u32> = (0..size as u32).filter(|_| random.random_bool(0.8)).collect();
            let small: Vec<i32> = (0..size).map(|_| random.random_range(-9..9)).collect();
            let wide: Vec<i64> = small.iter().map(|&n| i64::from(n) * (i64::MAX / 9)).collect();
            let stem = ["", "shared-by-all/"][round % 2];
            let tails = ["", "\0", "a", "12345678", "12345678a", "12345678b", "é"];
            let text: Vec<String> = (0..size)
                .map(|_| format!("{stem}{}", tails.choose(&mut random).unwrap()))
                .collect();
            let smalls: ArrayRef = Arc::new(Int32Array::from(small.clone()));
            let wides: ArrayRef = Arc::new(Int64Array::from(wide.clone()));
            let texts: ArrayRef = Arc::new(StringViewArray::from_iter_values(&text));
            let sorted = |keys: &[&ArrayRef]| {
                sort_by_key(&keys.iter().copied().cloned().collect::<Vec<_>>(), rows.clone())
                    .unwrap()
            };
            assert_eq!(sorted(&[&smalls]), by_map(&rows, |row| small[row]));
            assert_eq!(sorted(&[&wides]), by_map(&rows, |row| wide[row]));
            assert_eq!(sorted(&[&texts]), by_map(&rows, |row| &text[row]));
            assert_eq!(sorted(&[&texts, &smalls]), by_map(&rows, |row| (&text[row], small[row])));
        }
    }
}
