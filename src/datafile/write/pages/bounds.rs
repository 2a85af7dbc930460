//! The least and the greatest value of a page or a chunk. As Parquet asks, they leave out NaN.

use datafusion::arrow::array::StringViewArray;
use datafusion::parquet::data_type::ByteArray;
use datafusion::parquet::file::statistics::{Statistics, ValueStatistics};

use super::values::PageValues;
use crate::datafile::write::stats::text_bounds;
use crate::merge::sort::leading_word;

/// Longer strings are cut, as the Arrow writer cuts them.
const TEXT_CHARS: usize = 64;

#[derive(Clone, Debug)]
pub enum PageBounds {
    Int32(i32, i32),
    Int64(i64, i64),
    Float(f32, f32),
    Double(f64, f64),
    Text(String, String),
}

impl PageBounds {
    pub fn of(values: &PageValues) -> Option<Self> {
        match values {
            PageValues::Int32(values) => {
                range(values, i32::MAX, i32::MIN).map(|(min, max)| Self::Int32(min, max))
            }
            PageValues::Int64(values) => {
                range(values, i64::MAX, i64::MIN).map(|(min, max)| Self::Int64(min, max))
            }
            // A bound of zero must cover both zeros: -(0 - x) and x + 0 change only a zero's sign.
            PageValues::Float(values) => range(values, f32::INFINITY, f32::NEG_INFINITY)
                .map(|(min, max)| Self::Float(-(0.0 - min), max + 0.0)),
            PageValues::Double(values) => range(values, f64::INFINITY, f64::NEG_INFINITY)
                .map(|(min, max)| Self::Double(-(0.0 - min), max + 0.0)),
            PageValues::Text(values) => {
                let (min, max) = text_range(values)?;
                text_bounds(values.value(min), values.value(max), TEXT_CHARS)
                    .map(|(min, max)| Self::Text(min, max))
            }
        }
    }

    /// `other` is of the same column.
    pub fn union(self, other: Self) -> Self {
        match (self, other) {
            (Self::Int32(a, b), Self::Int32(c, d)) => Self::Int32(a.min(c), b.max(d)),
            (Self::Int64(a, b), Self::Int64(c, d)) => Self::Int64(a.min(c), b.max(d)),
            (Self::Float(a, b), Self::Float(c, d)) => Self::Float(a.min(c), b.max(d)),
            (Self::Double(a, b), Self::Double(c, d)) => Self::Double(a.min(c), b.max(d)),
            (Self::Text(a, b), Self::Text(c, d)) => Self::Text(a.min(c), b.max(d)),
            (same, _) => same,
        }
    }

    /// As the page index holds them.
    pub fn to_plain(&self) -> (Vec<u8>, Vec<u8>) {
        match self {
            Self::Int32(min, max) => (min.to_le_bytes().into(), max.to_le_bytes().into()),
            Self::Int64(min, max) => (min.to_le_bytes().into(), max.to_le_bytes().into()),
            Self::Float(min, max) => (min.to_le_bytes().into(), max.to_le_bytes().into()),
            Self::Double(min, max) => (min.to_le_bytes().into(), max.to_le_bytes().into()),
            Self::Text(min, max) => (min.as_bytes().into(), max.as_bytes().into()),
        }
    }

    pub fn into_statistics(self, nulls: u64) -> Statistics {
        fn of<T>(min: T, max: T, nulls: u64) -> ValueStatistics<T> {
            ValueStatistics::new(Some(min), Some(max), None, Some(nulls), false)
        }
        match self {
            Self::Int32(min, max) => of(min, max, nulls).into(),
            Self::Int64(min, max) => of(min, max, nulls).into(),
            Self::Float(min, max) => of(min, max, nulls).into(),
            Self::Double(min, max) => of(min, max, nulls).into(),
            Self::Text(min, max) => {
                let [min, max] = [min, max].map(|text| ByteArray::from(text.into_bytes()));
                of(min, max, nulls).with_min_is_exact(false).with_max_is_exact(false).into()
            }
        }
    }
}

/// Comparisons with NaN are false, which skips it.
fn range<T: Copy + PartialOrd>(values: &[T], greatest: T, least: T) -> Option<(T, T)> {
    let widen = |(min, max): (T, T), &value: &T| {
        (if value < min { value } else { min }, if value > max { value } else { max })
    };
    Some(values.iter().fold((greatest, least), widen)).filter(|(min, max)| min <= max)
}

/// The rows of the least and the greatest string. Most are ruled out by their first eight bytes.
fn text_range(values: &StringViewArray) -> Option<(usize, usize)> {
    let mut rows =
        values.bytes_iter().enumerate().map(|(row, text)| (leading_word(text), text, row));
    let first = rows.next()?;
    let (min, max) = rows.fold((first, first), |(min, max), next| {
        let is_less = next.0 < min.0 || next.0 == min.0 && next.1 < min.1;
        let is_greater = next.0 > max.0 || next.0 == max.0 && next.1 > max.1;
        (if is_less { next } else { min }, if is_greater { next } else { max })
    });
    Some((min.2, max.2))
}
