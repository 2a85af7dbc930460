//! Fits values of types that are not nested.
//!
//! Each conversion gives NULL for a value that does not fit, which one comparison of null counts
//! then detects.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, StringArray};
use datafusion::arrow::compute::kernels::cmp::neq;
use datafusion::arrow::compute::{cast, nullif};
use datafusion::arrow::datatypes::{
    DataType as ArrowType, Decimal128Type, Float32Type, Float64Type, Time32MillisecondType,
};
use datafusion::common::{Result, exec_err};

use super::mismatch;
use crate::format::cast::{first_lost, shown, time};
use crate::format::number;
use crate::format::types::{MAX_LENGTH, TypeKind};

const MILLIS_PER_DAY: i32 = 86_400_000;

/// Explains a value that is a time in UTC, but none or two in the target's zone.
fn clock_change(value: &ArrayRef, kind: &TypeKind, target: &ArrowType) -> Option<String> {
    let ArrowType::Timestamp(unit, Some(zone)) = target else { return None };
    let in_utc = convert(value, kind, &ArrowType::Timestamp(*unit, Some("UTC".into()))).ok()??;
    let is_lost_in_zone = convert(value, kind, target).ok()??.is_null(0);
    (in_utc.is_valid(0) && is_lost_in_zone)
        .then(|| format!(": the clocks of {zone} skip or repeat that time, so give it an offset"))
}

pub(super) fn fit(
    array: &ArrayRef,
    kind: &TypeKind,
    target: &ArrowType,
    path: &str,
) -> Result<ArrayRef> {
    let converted = match array.data_type() == target {
        true => Some(array.clone()),
        false => convert(array, kind, target)?,
    };
    let Some(converted) = converted else { return mismatch(array, kind, path) };
    if let Some(row) =
        first_lost(array, &converted).or_else(|| first_out_of_bounds(&converted, kind))
    {
        return exec_err!(
            "the value {} does not fit column {path}, which is {kind}{}",
            shown(array, row),
            clock_change(&array.slice(row, 1), kind, target).unwrap_or_default()
        );
    }
    match kind {
        TypeKind::Time(precision)
        | TypeKind::Timestamp(precision)
        | TypeKind::TimestampLtz(precision) => time::cut(converted, *precision),
        _ => Ok(converted),
    }
}

/// `None` if no value of the array's type could be meant for the column.
fn convert(array: &ArrayRef, kind: &TypeKind, target: &ArrowType) -> Result<Option<ArrayRef>> {
    use ArrowType::*;
    let source = array.data_type();
    let is_binary = matches!(source, Binary | LargeBinary | BinaryView | FixedSizeBinary(_));
    Ok(Some(match (source, target) {
        (_, Utf8 | Utf8View) if is_binary => cast(&cast(array, &Binary)?, target)?,
        (_, Utf8 | Utf8View) => cast(array, target)?,
        (_, Binary) if is_binary || source.is_string() => cast(array, target)?,
        _ if source.is_string() => parse(array, target)?,
        (Boolean, _) if target.is_numeric() => cast(&cast(array, &Int8)?, target)?,
        (_, Boolean) if source.is_integer() => exactly(array, target)?,
        (_, Decimal128(_, scale)) if source.is_floating() => round_floats(array, target, *scale)?,
        (Float64, Float32) => narrow_floats(array),
        _ if source.is_numeric() && kind.is_integer() && !source.is_integer() => {
            exactly(array, target)?
        }
        _ if source.is_numeric() && target.is_numeric() => cast(array, target)?,
        (Timestamp(_, Some(_)), Date32 | Time32(_) | Timestamp(_, None)) => {
            return convert(&time::wall_times(array)?, kind, target);
        }
        (Date32 | Date64 | Timestamp(_, None), Timestamp(..)) => {
            time::instants(&time::rescale(array, target)?)?
        }
        (Date32 | Date64 | Timestamp(..), Date32 | Timestamp(..))
        | (Time32(_) | Time64(_), Time32(_)) => time::rescale(array, target)?,
        (Timestamp(..), Time32(_)) => time::time_of_day(array, target)?,
        _ => return Ok(None),
    }))
}

/// Keeps the values that come back unchanged from the target type.
fn exactly(array: &ArrayRef, target: &ArrowType) -> Result<ArrayRef> {
    // Comparisons tell -0 from 0, and adding 0 removes the sign.
    let array = match array.data_type().is_floating() {
        true => Arc::new(as_doubles(array)?.unary::<_, Float64Type>(|value| value + 0.0)),
        false => array.clone(),
    };
    let converted = cast(&array, target)?;
    Ok(nullif(&converted, &neq(&array, &cast(&converted, array.data_type())?)?)?)
}

fn as_doubles(array: &dyn Array) -> Result<datafusion::arrow::array::Float64Array> {
    Ok(cast(array, &ArrowType::Float64)?.as_primitive().clone())
}

fn narrow_floats(array: &ArrayRef) -> ArrayRef {
    let narrow =
        |value: f64| Some(value as f32).filter(|narrow| narrow.is_finite() || !value.is_finite());
    Arc::new(array.as_primitive::<Float64Type>().unary_opt::<_, Float32Type>(narrow))
}

/// Rounds the shortest text of each float, which makes 1.005 into 1.01. Multiplying the float would
/// make 1.00.
fn round_floats(array: &ArrayRef, target: &ArrowType, scale: i8) -> Result<ArrayRef> {
    Ok(match array.as_primitive_opt::<Float32Type>() {
        Some(floats) => round_all(floats.iter().map(|it| Some(it?.to_string())), target, scale),
        None => round_all(as_doubles(array)?.iter().map(|it| Some(it?.to_string())), target, scale),
    })
}

fn round_all(
    texts: impl Iterator<Item = Option<impl AsRef<str>>>,
    target: &ArrowType,
    scale: i8,
) -> ArrayRef {
    let rounded = texts.map(|text| {
        let number = number::decimal(text?.as_ref(), scale as u8)?;
        number.unscaled.checked_add(number.carry)
    });
    Arc::new(rounded.collect::<Decimal128Array>().with_data_type(target.clone()))
}

fn parse(array: &ArrayRef, target: &ArrowType) -> Result<ArrayRef> {
    let strings = cast(array, &ArrowType::Utf8)?;
    let texts = strings.as_string::<i32>().iter().map(|text| text.map(str::trim));
    let texts: StringArray = match target {
        ArrowType::Decimal128(_, scale) => return Ok(round_all(texts, target, *scale)),
        // Arrow would read a bare number as a count of milliseconds.
        ArrowType::Time32(_) => texts.map(|text| text.filter(|text| text.contains(':'))).collect(),
        // Arrow would read a number beyond the range as infinity.
        ArrowType::Float32 | ArrowType::Float64 => {
            texts.map(|text| text.filter(|text| !overflows(text, target))).collect()
        }
        _ => texts.collect(),
    };
    Ok(cast(&texts, target)?)
}

fn overflows(text: &str, target: &ArrowType) -> bool {
    let is_infinite = |value: f64| {
        value.is_infinite() || *target == ArrowType::Float32 && (value as f32).is_infinite()
    };
    text.contains(|c: char| c.is_ascii_digit()) && text.parse().is_ok_and(is_infinite)
}

/// The first value that the Arrow type can hold and the Paimon type cannot.
fn first_out_of_bounds(array: &ArrayRef, kind: &TypeKind) -> Option<usize> {
    match *kind {
        TypeKind::VarChar(MAX_LENGTH) | TypeKind::VarBinary(MAX_LENGTH) => None,
        TypeKind::Char(length) | TypeKind::VarChar(length) => {
            let length = length as usize;
            let is_long = |text: Option<&str>| {
                text.is_some_and(|text| text.len() > length && text.chars().count() > length)
            };
            match array.as_string_view_opt() {
                Some(strings) => strings.iter().position(is_long),
                None => array.as_string::<i32>().iter().position(is_long),
            }
        }
        TypeKind::Binary(length) | TypeKind::VarBinary(length) => array
            .as_binary::<i32>()
            .iter()
            .position(|bytes| bytes.is_some_and(|bytes| bytes.len() > length as usize)),
        TypeKind::Decimal { precision, .. } => {
            let limit = 10_u128.pow(precision.into());
            let values = array.as_primitive::<Decimal128Type>();
            values.iter().position(|value| value.is_some_and(|value| value.unsigned_abs() >= limit))
        }
        TypeKind::Time(_) => {
            let values = array.as_primitive::<Time32MillisecondType>();
            values.iter().position(|value| {
                value.is_some_and(|millis| !(0..MILLIS_PER_DAY).contains(&millis))
            })
        }
        _ => None,
    }
}
