//! The values of a page that are not NULL, by their Parquet type.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::arrow::compute::{filter, is_not_null};
use datafusion::arrow::datatypes::{ArrowNativeType, DataType};
use datafusion::common::{Result, internal_err};

pub enum PageValues {
    Int32(ScalarBuffer<i32>),
    Int64(ScalarBuffer<i64>),
    Float(ScalarBuffer<f32>),
    Double(ScalarBuffer<f64>),
    Text(StringViewArray),
}

impl PageValues {
    /// The types that Parquet stores as numbers, and strings.
    pub fn can_hold(data_type: &DataType) -> bool {
        use DataType::*;
        matches!(
            data_type,
            Int8 | Int16
                | Int32
                | Date32
                | Time32(_)
                | Int64
                | Timestamp(..)
                | Decimal128(..=18, _)
                | Float32
                | Float64
                | Utf8View
        )
    }

    pub fn without_nulls(array: &ArrayRef) -> Result<Self> {
        let array = if array.null_count() == 0 {
            array.clone()
        } else {
            filter(array, &is_not_null(array)?)?
        };
        Ok(match array.data_type() {
            DataType::Int32 | DataType::Date32 | DataType::Time32(_) => {
                Self::Int32(numbers(&array))
            }
            DataType::Int64 | DataType::Timestamp(..) => Self::Int64(numbers(&array)),
            DataType::Int8 => Self::Int32(converted(&array, |n: i8| n.into())),
            DataType::Int16 => Self::Int32(converted(&array, |n: i16| n.into())),
            DataType::Decimal128(..=9, _) => Self::Int32(converted(&array, |n: i128| n as i32)),
            DataType::Decimal128(..=18, _) => Self::Int64(converted(&array, |n: i128| n as i64)),
            DataType::Float32 => Self::Float(numbers(&array)),
            DataType::Float64 => Self::Double(numbers(&array)),
            DataType::Utf8View => Self::Text(array.as_string_view().clone()),
            other => return internal_err!("pages of {other} are for the Arrow writer"),
        })
    }

    pub fn append_plain(&self, bytes: &mut Vec<u8>) {
        match self {
            Self::Int32(values) => bytes.extend(values.iter().flat_map(|n| n.to_le_bytes())),
            Self::Int64(values) => bytes.extend(values.iter().flat_map(|n| n.to_le_bytes())),
            Self::Float(values) => bytes.extend(values.iter().flat_map(|x| x.to_le_bytes())),
            Self::Double(values) => bytes.extend(values.iter().flat_map(|x| x.to_le_bytes())),
            Self::Text(values) => {
                bytes.reserve(
                    values.lengths().map(|length| length as usize + size_of::<u32>()).sum(),
                );
                values.bytes_iter().for_each(|text| append_text(text, bytes));
            }
        }
    }
}

pub fn append_text(text: &[u8], bytes: &mut Vec<u8>) {
    bytes.extend_from_slice(&(text.len() as u32).to_le_bytes());
    bytes.extend_from_slice(text);
}

fn numbers<T: ArrowNativeType>(array: &ArrayRef) -> ScalarBuffer<T> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

fn converted<From: ArrowNativeType, To: ArrowNativeType>(
    array: &ArrayRef,
    convert: impl Fn(From) -> To,
) -> ScalarBuffer<To> {
    numbers(array).iter().copied().map(convert).collect()
}
