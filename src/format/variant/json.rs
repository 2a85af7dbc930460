//! Variants from and to JSON. The library's own parser would round a long number to a double.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType as ArrowType, Field, FieldRef, Schema};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err};

use itertools::Itertools;
use parquet_variant::{
    ObjectFieldBuilder, Variant, VariantBuilderExt, VariantDecimal4, VariantDecimal8,
    VariantDecimal16,
};
use parquet_variant_compute::VariantArrayBuilder;
use parquet_variant_json::VariantToJson;
use serde_json::value::RawValue;

use super::{MAX_DEPTH, finish, is_variant, value};
use crate::format::arrow::map_leaves;
use crate::format::cast::nested;

/// A text that is not JSON becomes NULL, unless `on_error`, which gets its row, fails.
pub fn from_json<'a>(
    texts: impl ExactSizeIterator<Item = Option<&'a str>>,
    mut on_error: impl FnMut(usize, DataFusionError) -> Result<()>,
) -> Result<ArrayRef> {
    let mut builder = VariantArrayBuilder::new(texts.len());
    for (row, text) in texts.enumerate() {
        match text.map(|text| append(parsed(text)?, &mut builder, 0)) {
            Some(Ok(())) => continue,
            Some(Err(error)) => on_error(row, error)?,
            None => {}
        }
        builder.append_null();
    }
    finish(builder)
}

fn parsed<'a, T: serde::Deserialize<'a>>(json: &'a str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| exec_datafusion_err!("it is not JSON: {error}"))
}

/// Of a key that an object has twice, the last value counts. After an error nothing is appended.
fn append(json: &RawValue, builder: &mut impl VariantBuilderExt, depth: usize) -> Result<()> {
    if depth > MAX_DEPTH {
        return exec_err!("it is nested deeper than the limit of {MAX_DEPTH}");
    }
    let text = json.get();
    match text.as_bytes().first() {
        Some(b'{') => {
            let mut object = builder.try_new_object()?;
            for (key, member) in parsed::<BTreeMap<String, &RawValue>>(text)? {
                append(member, &mut ObjectFieldBuilder::new(&key, &mut object), depth + 1)?;
            }
            object.finish();
        }
        Some(b'[') => {
            let mut list = builder.try_new_list()?;
            for member in parsed::<Vec<&RawValue>>(text)? {
                append(member, &mut list, depth + 1)?;
            }
            list.finish();
        }
        Some(b'"') => builder.append_value(parsed::<String>(text)?.as_str()),
        Some(b'n') => builder.append_value(Variant::Null),
        Some(b't' | b'f') => builder.append_value(text == "true"),
        _ => builder.append_value(number(text)?),
    }
    Ok(())
}

/// As in Java: the smallest integer, else a decimal if one holds the digits, else a double.
fn number(text: &str) -> Result<Variant<'static, 'static>> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let decimal = || {
        let (digits, scale) =
            ([whole, fraction].concat().parse::<i128>().ok()?, u8::try_from(fraction.len()).ok()?);
        let four = || Some(VariantDecimal4::try_new(digits.try_into().ok()?, scale).ok()?.into());
        let eight = || Some(VariantDecimal8::try_new(digits.try_into().ok()?, scale).ok()?.into());
        four()
            .or_else(eight)
            .or_else(|| Some(VariantDecimal16::try_new(digits, scale).ok()?.into()))
    };
    let double =
        || text.parse::<f64>().ok().filter(|number| number.is_finite()).map(Variant::Double);
    (text.parse().map(Variant::Int8).or_else(|_| text.parse().map(Variant::Int16)))
        .or_else(|_| text.parse().map(Variant::Int32))
        .or_else(|_| text.parse().map(Variant::Int64))
        .ok()
        .or_else(decimal)
        .or_else(double)
        .ok_or_else(|| exec_datafusion_err!("it has a number that is too large for a DOUBLE"))
}

pub fn to_json(variant: &Variant) -> Result<String> {
    Ok(match variant {
        Variant::Object(object) => {
            let member = |(key, member)| {
                Ok(format!("{}:{}", serde_json::Value::from(key), to_json(&member)?))
            };
            format!("{{{}}}", object.iter().map(member).collect::<Result<Vec<_>>>()?.join(","))
        }
        Variant::List(list) => {
            format!(
                "[{}]",
                list.iter().map(|member| to_json(&member)).collect::<Result<Vec<_>>>()?.join(",")
            )
        }
        Variant::Double(number) if number.is_finite() => format!("{number:?}"),
        Variant::Float(number) if number.is_finite() => format!("{number:?}"),
        Variant::Double(_) | Variant::Float(_) => {
            format!("\"{}\"", variant.to_json_string()?.replace("inf", "Infinity"))
        }
        scalar => scalar.to_json_string()?,
    })
}

/// The same rows, with the JSON text of each VARIANT in its place, also within arrays, maps and
/// rows.
pub fn variants_as_json(batch: &RecordBatch) -> Result<RecordBatch> {
    let as_text = |leaf: &ArrowType| if is_variant(leaf) { ArrowType::Utf8 } else { leaf.clone() };
    let retyped = |field: &FieldRef| {
        Field::clone(field).with_data_type(map_leaves(field.data_type(), &as_text))
    };
    let fields = batch.schema_ref().fields().iter().map(retyped).collect_vec();
    if fields.iter().eq(batch.schema_ref().fields().iter().map(AsRef::as_ref)) {
        return Ok(batch.clone());
    }
    let columns = batch
        .columns()
        .iter()
        .zip(&fields)
        .map(|(column, field)| spelled(column, field.data_type()));
    let columns = columns.try_collect()?;
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
}

fn spelled(array: &ArrayRef, target: &ArrowType) -> Result<ArrayRef> {
    match array.data_type() {
        source if source == target => Ok(Arc::clone(array)),
        source if is_variant(source) => Ok(Arc::new(texts(array)?)),
        ArrowType::Map(..) => nested::map_entries(array, target, spelled, spelled),
        ArrowType::Struct(_) => {
            let row = array.as_struct();
            nested::build_row(row, target, |index, target| {
                spelled(&nested::child(row, index)?, target)
            })
        }
        _ => nested::map_list(array, target, spelled),
    }
}

pub(in crate::format) fn texts(array: &dyn Array) -> Result<StringArray> {
    (0..array.len()).map(|row| value(array, row)?.as_ref().map(to_json).transpose()).collect()
}

/// Has Arrow's JSON writer put a variant's JSON in its place.
#[derive(Debug)]
pub struct VariantEncoders;

impl EncoderFactory for VariantEncoders {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        if !is_variant(array.data_type()) {
            return Ok(None);
        }
        Ok(Some(NullableEncoder::new(Box::new(RawJson(texts(array)?)), array.nulls().cloned())))
    }
}

struct RawJson(StringArray);

impl Encoder for RawJson {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        out.extend(self.0.value(row).as_bytes());
    }
}
