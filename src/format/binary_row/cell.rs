//! A value on its way between an Arrow column and a binary row.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType as ArrowType, Date32Type, Decimal128Type, Float32Type,
    Float64Type, Int8Type, Int16Type, Int32Type, Int64Type, Time32MillisecondType, TimeUnit,
    TimestampMicrosecondType, TimestampMillisecondType, TimestampNanosecondType,
};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, internal_err};

use crate::format::types::DataType;

const NANOS_PER_MILLI: i64 = 1_000_000;

#[derive(Clone, Copy)]
pub enum Cell<'a> {
    Null,
    /// Also booleans, dates and times.
    Integer(i64),
    Float(f32),
    Double(f64),
    Decimal(i128),
    Bytes(&'a [u8]),
    Timestamp {
        millis: i64,
        nanos_of_milli: u32,
    },
}

/// A column whose type was looked up once, rather than for each row.
pub struct CellColumn<'a> {
    array: &'a dyn Array,
    has_nulls: bool,
    value: Box<dyn Fn(usize) -> Cell<'a> + 'a>,
}

impl<'a> CellColumn<'a> {
    pub fn all(columns: &'a [ArrayRef]) -> Result<Vec<Self>> {
        columns.iter().map(|column| Self::new(column.as_ref())).collect()
    }

    fn new(array: &'a dyn Array) -> Result<Self> {
        let value: Box<dyn Fn(usize) -> Cell<'a> + 'a> = match array.data_type() {
            ArrowType::Null => Box::new(|_| Cell::Null),
            ArrowType::Boolean => {
                let values = array.as_boolean();
                Box::new(|row| Cell::Integer(values.value(row).into()))
            }
            ArrowType::Int8 => primitive::<Int8Type>(array, |n| Cell::Integer(n.into())),
            ArrowType::Int16 => primitive::<Int16Type>(array, |n| Cell::Integer(n.into())),
            ArrowType::Int32 => primitive::<Int32Type>(array, |n| Cell::Integer(n.into())),
            ArrowType::Int64 => primitive::<Int64Type>(array, Cell::Integer),
            ArrowType::Date32 => primitive::<Date32Type>(array, |n| Cell::Integer(n.into())),
            ArrowType::Time32(TimeUnit::Millisecond) => {
                primitive::<Time32MillisecondType>(array, |n| Cell::Integer(n.into()))
            }
            ArrowType::Float32 => primitive::<Float32Type>(array, Cell::Float),
            ArrowType::Float64 => primitive::<Float64Type>(array, Cell::Double),
            ArrowType::Decimal128(..) => primitive::<Decimal128Type>(array, Cell::Decimal),
            ArrowType::Timestamp(TimeUnit::Millisecond, _) => {
                primitive::<TimestampMillisecondType>(array, |n| timestamp(n, 1))
            }
            ArrowType::Timestamp(TimeUnit::Microsecond, _) => {
                primitive::<TimestampMicrosecondType>(array, |n| timestamp(n, 1000))
            }
            ArrowType::Timestamp(TimeUnit::Nanosecond, _) => {
                primitive::<TimestampNanosecondType>(array, |n| timestamp(n, NANOS_PER_MILLI))
            }
            ArrowType::Utf8View => {
                let values = array.as_string_view();
                Box::new(|row| Cell::Bytes(values.value(row).as_bytes()))
            }
            ArrowType::Utf8 => {
                let values = array.as_string::<i32>();
                Box::new(|row| Cell::Bytes(values.value(row).as_bytes()))
            }
            ArrowType::Binary => {
                let values = array.as_binary::<i32>();
                Box::new(|row| Cell::Bytes(values.value(row)))
            }
            other => return internal_err!("a binary row cannot hold {other}"),
        };
        Ok(Self { array, has_nulls: array.null_count() > 0, value })
    }

    pub fn get(&self, row: usize) -> Cell<'a> {
        if self.has_nulls && self.array.is_null(row) { Cell::Null } else { (self.value)(row) }
    }
}

fn primitive<'a, T: ArrowPrimitiveType>(
    array: &'a dyn Array,
    to_cell: impl Fn(T::Native) -> Cell<'a> + 'a,
) -> Box<dyn Fn(usize) -> Cell<'a> + 'a> {
    let values: &[T::Native] = array.as_primitive::<T>().values();
    Box::new(move |row| to_cell(values[row]))
}

fn timestamp<'a>(ticks: i64, ticks_per_milli: i64) -> Cell<'a> {
    let nanos = ticks.rem_euclid(ticks_per_milli) * (NANOS_PER_MILLI / ticks_per_milli);
    Cell::Timestamp { millis: ticks.div_euclid(ticks_per_milli), nanos_of_milli: nanos as u32 }
}

impl Cell<'_> {
    pub fn to_scalar(self, data_type: &DataType) -> Result<ScalarValue> {
        Ok(match (self, data_type.to_arrow()) {
            (Self::Null, arrow) => ScalarValue::try_new_null(&arrow)?,
            (Self::Integer(n), ArrowType::Boolean) => (n != 0).into(),
            (Self::Integer(n), ArrowType::Int8) => (n as i8).into(),
            (Self::Integer(n), ArrowType::Int16) => (n as i16).into(),
            (Self::Integer(n), ArrowType::Int32) => (n as i32).into(),
            (Self::Integer(n), ArrowType::Int64) => n.into(),
            (Self::Integer(n), ArrowType::Date32) => ScalarValue::Date32(Some(n as i32)),
            (Self::Integer(n), ArrowType::Time32(_)) => {
                ScalarValue::Time32Millisecond(Some(n as i32))
            }
            (Self::Float(x), _) => x.into(),
            (Self::Double(x), _) => x.into(),
            (Self::Decimal(n), ArrowType::Decimal128(precision, scale)) => {
                ScalarValue::Decimal128(Some(n), precision, scale)
            }
            (Self::Bytes(bytes), ArrowType::Binary) => ScalarValue::Binary(Some(bytes.to_vec())),
            (Self::Bytes(bytes), _) => {
                let text = str::from_utf8(bytes).map_err(|_| {
                    exec_datafusion_err!("a manifest holds a string that is not UTF-8")
                })?;
                ScalarValue::Utf8View(Some(text.to_owned()))
            }
            (Self::Timestamp { millis, nanos_of_milli }, ArrowType::Timestamp(unit, zone)) => {
                let nanos =
                    i128::from(millis) * i128::from(NANOS_PER_MILLI) + i128::from(nanos_of_milli);
                let ticks = |nanos_per_tick: i128| {
                    i64::try_from(nanos.div_euclid(nanos_per_tick))
                        .map_err(|_| exec_datafusion_err!("the time {millis} ms after 1970 is out of Arrow's range for {data_type}"))
                };
                match unit {
                    TimeUnit::Nanosecond => ScalarValue::TimestampNanosecond(Some(ticks(1)?), zone),
                    TimeUnit::Microsecond => {
                        ScalarValue::TimestampMicrosecond(Some(ticks(1000)?), zone)
                    }
                    _ => ScalarValue::TimestampMillisecond(Some(millis), zone),
                }
            }
            _ => return internal_err!("a binary row cannot hold {data_type}"),
        })
    }

    /// Appends bytes that compare as the values of one column do. No value's bytes are a prefix of
    /// another's, so the next column can follow directly.
    pub fn append_ordered(self, key: &mut Vec<u8>) {
        let signed = |n: i64| (n ^ i64::MIN).to_be_bytes();
        key.push(u8::from(!matches!(self, Self::Null)));
        match self {
            Self::Null => {}
            Self::Integer(n) => key.extend(signed(n)),
            Self::Float(x) => key.extend(signed(float_order(x.into()))),
            Self::Double(x) => key.extend(signed(float_order(x))),
            Self::Decimal(n) => key.extend((n ^ i128::MIN).to_be_bytes()),
            Self::Timestamp { millis, nanos_of_milli } => {
                key.extend(signed(millis));
                key.extend(nanos_of_milli.to_be_bytes());
            }
            Self::Bytes(bytes) => {
                for &byte in bytes {
                    key.push(byte);
                    if byte == 0 {
                        key.push(0xff);
                    }
                }
                key.extend([0, 0]);
            }
        }
    }
}

/// The order of Java's `Double.compare`: -0 before 0, and every NaN last.
fn float_order(x: f64) -> i64 {
    let bits = x.to_bits() as i64;
    match bits {
        _ if x.is_nan() => i64::MAX,
        ..0 => bits ^ i64::MAX,
        _ => bits,
    }
}
