//! Spells values as Java Paimon's casts to STRING do, so that every engine reads the same text
//! from a column that became one.

use std::fmt::{LowerExp, Write};
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringArray};
use datafusion::arrow::compute::{CastOptions, cast, cast_with_options};
use datafusion::arrow::datatypes::{DataType as ArrowType, Float32Type, Float64Type};
use datafusion::arrow::util::display::FormatOptions;
use datafusion::common::Result;
use itertools::Itertools;

use super::exact_time::{self, EXACT_TIME};
use crate::format::types::TypeKind;

/// `array` is in an Arrow form of `kind`.
pub fn to_text(array: &ArrayRef, kind: &TypeKind) -> Result<ArrayRef> {
    if kind.is_string() { Ok(array.clone()) } else { Ok(Arc::new(spell(array, kind)?)) }
}

fn spell(array: &ArrayRef, kind: &TypeKind) -> Result<StringArray> {
    Ok(match kind {
        TypeKind::Float => {
            array.as_primitive::<Float32Type>().iter().map(|value| value.map(java_float)).collect()
        }
        TypeKind::Double => {
            array.as_primitive::<Float64Type>().iter().map(|value| value.map(java_float)).collect()
        }
        TypeKind::Binary(_) | TypeKind::VarBinary(_) => {
            array.as_binary::<i32>().iter().map(|value| value.map(decode)).collect()
        }
        TypeKind::Time(precision) => {
            with_fraction(array, "%H:%M:%S%.9f", (*precision).min(1), *precision)?
        }
        TypeKind::Timestamp(precision) | TypeKind::TimestampLtz(precision) => {
            with_fraction(array, "%Y-%m-%d %H:%M:%S%.9f", *precision, 9)?
        }
        TypeKind::Array(element) => {
            let list = array.as_list::<i32>();
            let elements = spell(list.values(), &element.kind)?;
            each_row(array, |row| {
                format!(
                    "[{}]",
                    children(list.offsets(), row).map(|at| cell(&elements, at)).join(", ")
                )
            })
        }
        TypeKind::Variant => crate::format::variant::texts(array)?,
        TypeKind::Multiset(element) => spell_map(array, &element.kind, &TypeKind::Int)?,
        TypeKind::Map(key, value) => spell_map(array, &key.kind, &value.kind)?,
        TypeKind::Row(fields) => {
            let columns = array.as_struct().columns().iter().zip(fields);
            let columns: Vec<_> = columns
                .map(|(column, field)| spell(column, &field.data_type.kind))
                .try_collect()?;
            each_row(array, |row| {
                format!("{{{}}}", columns.iter().map(|column| cell(column, row)).join(", "))
            })
        }
        _ => cast(array, &ArrowType::Utf8)?.as_string().clone(),
    })
}

fn spell_map(array: &ArrayRef, key: &TypeKind, value: &TypeKind) -> Result<StringArray> {
    let map = array.as_map();
    let (keys, values) = (spell(map.keys(), key)?, spell(map.values(), value)?);
    let entry = |at| format!("{} -> {}", cell(&keys, at), cell(&values, at));
    Ok(each_row(array, |row| format!("{{{}}}", children(map.offsets(), row).map(entry).join(", "))))
}

fn each_row(array: &ArrayRef, text: impl Fn(usize) -> String) -> StringArray {
    (0..array.len()).map(|row| array.is_valid(row).then(|| text(row))).collect()
}

fn children(offsets: &[i32], row: usize) -> std::ops::Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

fn cell(texts: &StringArray, row: usize) -> &str {
    if texts.is_valid(row) { texts.value(row) } else { "null" }
}

/// Prints at most `most` digits of a second, and no trailing zeros beyond the first `least`.
fn with_fraction(array: &ArrayRef, format: &str, least: u8, most: u8) -> Result<StringArray> {
    let format_options = FormatOptions::new()
        .with_time_format(Some(format))
        .with_timestamp_format(Some(format))
        .with_timestamp_tz_format(Some(format));
    let options = CastOptions { safe: false, format_options };
    let full = match *array.data_type() == EXACT_TIME {
        true => exact_time::to_text(array, format)?,
        false => cast_with_options(array, &ArrowType::Utf8, &options)?.as_string().clone(),
    };
    let trim = |text: &'_ str| {
        let point = text.len().saturating_sub(10);
        let significant = text[point + 1..].trim_end_matches('0').len();
        let digits = significant.min(most.into()).max(least.into());
        text[..if digits == 0 { point } else { point + 1 + digits }].to_string()
    };
    Ok(full.iter().map(|text| text.map(trim)).collect())
}

/// UTF-8, with `\xNN` for a byte that is not, where Java would lose it.
fn decode(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        chunk.invalid().iter().for_each(|byte| _ = write!(text, "\\x{byte:02x}"));
    }
    text
}

/// Java's `Double.toString` and `Float.toString`.
fn java_float<F: Copy + Into<f64> + LowerExp + ToString>(number: F) -> String {
    let with_point = |digits: &str| {
        if digits.contains('.') { digits.to_string() } else { format!("{digits}.0") }
    };
    match number.into() {
        f64::INFINITY => "Infinity".to_string(),
        f64::NEG_INFINITY => "-Infinity".to_string(),
        value if value == 0.0 || (1e-3..1e7).contains(&value.abs()) => {
            with_point(&number.to_string())
        }
        _ => match format!("{number:e}").split_once('e') {
            Some((digits, exponent)) => format!("{}E{exponent}", with_point(digits)),
            None => "NaN".to_string(),
        },
    }
}
