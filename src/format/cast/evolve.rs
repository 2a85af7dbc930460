//! Reads a column of an old file as its current type (`CastExecutors`).
//!
//! Our own ALTER only widens. Java's also narrows, and then reads must agree with Java's: integers
//! wrap, strings are cut, and a decimal that overflows is NULL.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryArray, new_null_array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::compute::kernels::substring::substring_by_char;
use datafusion::arrow::datatypes::{
    DataType as ArrowType, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
};
use datafusion::common::{Result, not_impl_err};

use super::{EXACT_TIME, conform_to, in_range, is_widening, nested, strict_cast, time, to_text};
use crate::format::types::{DataField, DataType, MAX_LENGTH, TypeKind};

/// `array` is in the Arrow form of `from`, or has exact times if `to` differs. The fields of a ROW
/// are matched by id.
pub fn evolve(array: &ArrayRef, from: &DataType, to: &DataType) -> Result<ArrayRef> {
    if from.kind == to.kind {
        return Ok(array.clone());
    }
    convert(array, &from.kind, &to.kind, &to.to_arrow()).map_err(|error| {
        error.context(format!("cannot read a stored {} as {}", from.kind, to.kind))
    })
}

fn convert(
    array: &ArrayRef,
    from: &TypeKind,
    to: &TypeKind,
    target: &ArrowType,
) -> Result<ArrayRef> {
    use TypeKind::*;
    let is_number = |kind: &TypeKind| {
        kind.is_integer() || kind.is_float() || matches!(kind, Decimal { .. } | Boolean)
    };
    match (from, to) {
        _ if from == to => conform_to(array, target),
        (Timestamp(_) | TimestampLtz(_), _)
            if *array.data_type() == EXACT_TIME && !to.is_string() =>
        {
            let is_fine = matches!(to, Timestamp(7..) | TimestampLtz(7..));
            let held = if is_fine { target.clone() } else { Timestamp(6).nullable().to_arrow() };
            convert(&conform_to(array, &held)?, from, to, target)
        }
        (Array(from), Array(to)) => nested::map_list(array, target, |values, target| {
            convert(values, &from.kind, &to.kind, target)
        }),
        (Multiset(from), Multiset(to)) => nested::map_entries(
            array,
            target,
            |keys, target| convert(keys, &from.kind, &to.kind, target),
            conform_to,
        ),
        (Map(from_key, from), Map(to_key, to)) => nested::map_entries(
            array,
            target,
            |keys, target| convert(keys, &from_key.kind, &to_key.kind, target),
            |values, target| convert(values, &from.kind, &to.kind, target),
        ),
        (Row(from), Row(to)) => convert_row(array, from, to, target),
        (_, Char(_) | VarChar(_) | Binary(_) | VarBinary(_)) if is_widening(from, to) => {
            Ok(array.clone())
        }
        (_, Char(length) | VarChar(length)) => cut_strings(to_text(array, from)?, *length, target),
        (Binary(_) | VarBinary(_) | Char(_) | VarChar(_), Binary(length) | VarBinary(length)) => {
            cut_bytes(array, *length)
        }
        (Date | Timestamp(_) | TimestampLtz(_), Timestamp(precision) | TimestampLtz(precision))
        | (Time(_), Time(precision)) => {
            time::cut(in_range(array, time::rescale(array, target)?)?, *precision)
        }
        (Timestamp(_) | TimestampLtz(_), Date) => in_range(array, time::rescale(array, target)?),
        (Timestamp(_) | TimestampLtz(_), Time(_)) => time::time_of_day(array, target),
        (Char(_) | VarChar(_), Timestamp(precision) | TimestampLtz(precision)) => {
            time::cut(strict_cast(array, target)?, *precision)
        }
        (Char(_) | VarChar(_), _) if !to.is_nested() => strict_cast(array, target),
        (Boolean, _) if is_number(to) => strict_cast(&cast(array, &ArrowType::Int8)?, target),
        _ if is_number(from) && to.is_integer() && !is_widening(from, to) => {
            wrap(array, from, target)
        }
        _ if is_number(from) && is_number(to) => Ok(cast(array, target)?),
        _ => not_impl_err!("that change of type is not supported"),
    }
}

fn convert_row(
    array: &ArrayRef,
    from: &[DataField],
    to: &[DataField],
    target: &ArrowType,
) -> Result<ArrayRef> {
    let row = array.as_struct();
    nested::build_row(row, target, |index, target| {
        let field = &to[index];
        match from.iter().position(|old| old.id == field.id) {
            Some(old) => convert(
                &nested::child(row, old)?,
                &from[old].data_type.kind,
                &field.data_type.kind,
                target,
            ),
            None => Ok(new_null_array(target, row.len())),
        }
    })
}

fn cut_strings(strings: ArrayRef, length: u32, target: &ArrowType) -> Result<ArrayRef> {
    if length == MAX_LENGTH {
        return strict_cast(&strings, target);
    }
    let strings = cast(&strings, &ArrowType::Utf8)?;
    strict_cast(&substring_by_char(strings.as_string::<i32>(), 0, Some(length.into()))?, target)
}

fn cut_bytes(array: &ArrayRef, length: u32) -> Result<ArrayRef> {
    let bytes = cast(array, &ArrowType::Binary)?;
    let cut = bytes
        .as_binary::<i32>()
        .iter()
        .map(|value| value.map(|value| &value[..value.len().min(length as usize)]));
    Ok(Arc::new(cut.collect::<BinaryArray>()))
}

/// Java's narrowing conversions, which are also Rust's.
fn wrap(array: &ArrayRef, from: &TypeKind, target: &ArrowType) -> Result<ArrayRef> {
    let wide = if from.is_float() {
        let floats = cast(array, &ArrowType::Float64)?;
        let to_long = *target == ArrowType::Int64;
        let whole = |value: f64| if to_long { value as i64 } else { i64::from(value as i32) };
        floats.as_primitive::<Float64Type>().unary::<_, Int64Type>(whole)
    } else {
        strict_cast(array, &ArrowType::Int64)?.as_primitive::<Int64Type>().clone()
    };
    Ok(match target {
        ArrowType::Int8 => Arc::new(wide.unary::<_, Int8Type>(|value| value as i8)),
        ArrowType::Int16 => Arc::new(wide.unary::<_, Int16Type>(|value| value as i16)),
        ArrowType::Int32 => Arc::new(wide.unary::<_, Int32Type>(|value| value as i32)),
        _ => Arc::new(wide),
    })
}
