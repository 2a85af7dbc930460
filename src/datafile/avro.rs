//! Reads an Avro data file (`AvroSchemaConverter`). The file is fetched whole, and decoded a batch
//! at a time.

use std::io::Cursor;
use std::sync::Arc;

use apache_avro::Reader;
use apache_avro::types::Value;
use datafusion::arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Float32Array, Float64Array, Int32Array,
    Int64Array, ListArray, MapArray, StringArray, StructArray,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::datatypes::{DataType as ArrowType, TimeUnit};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use futures::StreamExt;
use futures::stream::BoxStream;
use itertools::Itertools;
use object_store::{ObjectStore, ObjectStoreExt};

use super::read::DataFile;
use super::undecodable;
use crate::format::cast::find_nested_field;
use crate::format::types::DataField;

/// Every row of the file, in order. `columns` are named and typed as in its schema.
pub async fn read(
    store: Arc<dyn ObjectStore>,
    file: &DataFile,
    columns: &[DataField],
    batch_size: usize,
) -> Result<BoxStream<'static, Result<Vec<ArrayRef>>>> {
    let bytes = store.get(&file.path).await?.bytes().await?;
    let records = Reader::new(Cursor::new(bytes)).map_err(undecodable)?;
    let (file, columns) = (file.clone(), columns.to_vec());
    let batches = futures::stream::iter(records).chunks(batch_size.max(1)).map(move |records| {
        let records: Vec<Value> = records.into_iter().try_collect().map_err(undecodable)?;
        let records = records.iter().map(plain).collect_vec();
        let column = |column: &DataField| {
            let values = field_values(&records, file.locate(&field_names(&records), column)?)?;
            array(&values, &column.data_type.to_nested_arrow())
        };
        columns.iter().map(column).collect()
    });
    Ok(batches.boxed())
}

fn plain(value: &Value) -> &Value {
    match value {
        Value::Union(_, value) => value,
        value => value,
    }
}

/// All records of a column have the same fields.
fn field_names<'a>(records: &[&'a Value]) -> Vec<&'a str> {
    let names = |record: &&'a Value| match record {
        Value::Record(fields) => Some(fields.iter().map(|field| field.0.as_str()).collect_vec()),
        _ => None,
    };
    records.iter().find_map(names).unwrap_or_default()
}

/// The field at `position` of each record, or NULLs for a field that they lack.
fn field_values<'a>(records: &[&'a Value], position: Option<usize>) -> Result<Vec<&'a Value>> {
    let field = |record: &&'a Value| match (record, position) {
        (Value::Null, _) | (Value::Record(_), None) => Some(&Value::Null),
        (Value::Record(fields), Some(at)) => fields.get(at).map(|field| plain(&field.1)),
        _ => None,
    };
    let values = records.iter().map(field).collect::<Option<_>>();
    values.ok_or_else(|| exec_datafusion_err!("it holds a value that is not a record"))
}

/// Collects what `get` finds in each value that is not null.
fn collect<'a, T, A: FromIterator<Option<T>>>(
    values: &[&'a Value],
    target: &ArrowType,
    get: impl Fn(&'a Value) -> Option<T>,
) -> Result<A> {
    let cell = |value: &&'a Value| match value {
        Value::Null => Ok(None),
        value => get(value)
            .map(Some)
            .ok_or_else(|| exec_datafusion_err!("it holds a value that is not a {target}")),
    };
    values.iter().map(cell).collect()
}

/// Takes the variants whose payload converts by `into`.
macro_rules! leaves {
    ($array:ty, $values:expr, $target:expr, $($variant:ident)|+, |$value:ident| $into:expr) => {{
        let array: $array = collect($values, $target, |value| match value {
            $(Value::$variant($value))|+ => Some($into),
            _ => None,
        })?;
        Arc::new(array)
    }};
}

fn array(values: &[&Value], target: &ArrowType) -> Result<ArrayRef> {
    let nulls = || Some(values.iter().map(|value| **value != Value::Null).collect::<NullBuffer>());
    let array: ArrayRef = match target {
        ArrowType::Boolean => leaves!(BooleanArray, values, target, Boolean, |value| *value),
        ArrowType::Int8
        | ArrowType::Int16
        | ArrowType::Int32
        | ArrowType::Date32
        | ArrowType::Time32(_) => {
            leaves!(Int32Array, values, target, Int | Date | TimeMillis, |value| *value)
        }
        ArrowType::Int64 => leaves!(Int64Array, values, target, Long, |value| *value),
        ArrowType::Float32 => leaves!(Float32Array, values, target, Float, |value| *value),
        ArrowType::Float64 => leaves!(Float64Array, values, target, Double, |value| *value),
        ArrowType::Utf8 => leaves!(StringArray, values, target, String, |value| value.as_str()),
        ArrowType::Binary => leaves!(BinaryArray, values, target, Bytes, |value| value.as_slice()),
        ArrowType::Timestamp(unit, _) => {
            Arc::new(collect::<_, Int64Array>(values, target, |value| ticks(value, *unit))?)
        }
        ArrowType::Decimal128(..) => Arc::new(
            collect::<_, Decimal128Array>(values, target, unscaled)?.with_data_type(target.clone()),
        ),
        ArrowType::Struct(fields) => {
            let names = field_names(values);
            let children = fields.iter().map(|field| {
                let position = find_nested_field(&names, fields, field.name())?;
                array(&field_values(values, position)?, field.data_type())
            });
            Arc::new(StructArray::try_new(fields.clone(), children.try_collect()?, nulls())?)
        }
        ArrowType::List(element) => {
            let (offsets, elements) = elements(values)?;
            Arc::new(ListArray::try_new(
                element.clone(),
                offsets,
                array(&elements, element.data_type())?,
                nulls(),
            )?)
        }
        ArrowType::Map(entry, _) => {
            let lists = values.iter().map(|map| entries(map)).collect_vec();
            let (offsets, entries) = elements(&lists.iter().collect_vec())?;
            let entries = StructArray::from(array(&entries, entry.data_type())?.to_data());
            Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls(), false)?)
        }
        other => return exec_err!("Avro has no {other}"),
    };
    Ok(datafusion::arrow::compute::cast(&array, target)?)
}

fn elements<'a>(lists: &[&'a Value]) -> Result<(OffsetBuffer<i32>, Vec<&'a Value>)> {
    let items = |list: &&'a Value| match list {
        Value::Null => Ok(&[][..]),
        Value::Array(items) => Ok(items.as_slice()),
        _ => exec_err!("it holds a value that is not an array"),
    };
    let lists: Vec<&[Value]> = lists.iter().map(items).try_collect()?;
    Ok((
        OffsetBuffer::from_lengths(lists.iter().map(|items| items.len())),
        lists.into_iter().flatten().map(plain).collect(),
    ))
}

/// A map as an array of records, which is how one whose keys are not strings is already stored.
/// The decoder forgets the order of a map's keys, so they are sorted.
fn entries(map: &Value) -> Value {
    let Value::Map(map) = map else { return map.clone() };
    let entry = |(key, value): (&String, &Value)| {
        Value::Record(vec![
            ("key".to_string(), Value::String(key.clone())),
            ("value".to_string(), value.clone()),
        ])
    };
    Value::Array(map.iter().sorted_by_key(|(key, _)| *key).map(entry).collect())
}

/// Paimon swaps Avro's local and zoned timestamps, and its older releases used only one kind.
fn ticks(value: &Value, unit: TimeUnit) -> Option<i64> {
    use TimeUnit::*;
    match (value, unit) {
        (Value::TimestampMillis(ticks) | Value::LocalTimestampMillis(ticks), Millisecond)
        | (Value::TimestampMicros(ticks) | Value::LocalTimestampMicros(ticks), Microsecond)
        | (Value::TimestampNanos(ticks) | Value::LocalTimestampNanos(ticks), Nanosecond) => {
            Some(*ticks)
        }
        _ => None,
    }
}

fn unscaled(value: &Value) -> Option<i128> {
    let Value::Decimal(decimal) = value else { return None };
    let bytes = Vec::<u8>::try_from(decimal).ok()?;
    let sign = i128::from(*bytes.first()? as i8 >> 7);
    bytes.iter().try_fold(sign, |number, byte| Some(number.checked_mul(256)? | i128::from(*byte)))
}
