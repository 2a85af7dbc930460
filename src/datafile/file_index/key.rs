//! A value as an index knows it: a number, or bytes.

use std::borrow::Cow;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{
    DataType as ArrowType, Float32Type, Float64Type, Int64Type, TimeUnit,
};
use datafusion::common::{Result, ScalarValue};

/// A float is its bits. A timestamp is in milliseconds, or else in microseconds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum IndexKey<'a> {
    Number(i64),
    Bytes(Cow<'a, [u8]>),
}

impl IndexKey<'_> {
    /// `None` for NULL.
    pub fn of(value: &ScalarValue) -> Result<Option<IndexKey<'static>>> {
        let mut found = None;
        for_each(&value.to_array()?, |key| found = key.map(IndexKey::into_owned))?;
        Ok(found)
    }

    pub(super) fn into_owned(self) -> IndexKey<'static> {
        match self {
            Self::Number(number) => IndexKey::Number(number),
            Self::Bytes(bytes) => IndexKey::Bytes(bytes.into_owned().into()),
        }
    }
}

pub(super) fn for_each(values: &ArrayRef, mut take: impl FnMut(Option<IndexKey>)) -> Result<()> {
    let mut number = |number: Option<i64>| take(number.map(IndexKey::Number));
    match values.data_type() {
        // Java has one NaN.
        ArrowType::Float32 => values.as_primitive::<Float32Type>().iter().for_each(|value| {
            let bits =
                |value: f32| if value.is_nan() { 0x7fc0_0000 } else { value.to_bits() as i32 };
            number(value.map(bits).map(i64::from));
        }),
        ArrowType::Float64 => values.as_primitive::<Float64Type>().iter().for_each(|value| {
            number(value.map(|it| if it.is_nan() { 0x7ff8 << 48 } else { it.to_bits() as i64 }));
        }),
        kind if kind.is_string() || kind.is_binary() => {
            for value in cast(values, &ArrowType::BinaryView)?.as_binary_view() {
                take(value.map(|bytes| IndexKey::Bytes(bytes.into())));
            }
        }
        kind => {
            let is_nanos = matches!(kind, ArrowType::Timestamp(TimeUnit::Nanosecond, _));
            for value in cast(values, &ArrowType::Int64)?.as_primitive::<Int64Type>() {
                number(value.map(|value| if is_nanos { value.div_euclid(1000) } else { value }));
            }
        }
    }
    Ok(())
}
