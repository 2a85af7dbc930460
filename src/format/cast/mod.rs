//! Brings stored values to the form that a reader expects. Values from users go through
//! [`super::fit`] instead, which checks them.
//!
//! A decoded column takes two steps. [`conform`] gives it the Arrow form of the type that it was
//! stored as, and [`evolve()`] then casts it to the column's current type. Both use [`nested`] for
//! arrays, maps and rows, and [`time`] and [`exact_time`] for timestamps.

mod evolve;
mod exact_time;
mod names;
pub mod nested;
mod text;
pub(super) mod time;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType as ArrowType, TimeUnit};
use datafusion::common::{Result, exec_err};

pub use evolve::evolve;
pub use exact_time::{EXACT_TIME, INT96_BYTES, JULIAN_DAY_OF_1970, with_exact_times};
pub use names::{FieldMatch, find_field, find_nested_field};
pub use text::to_text;

use super::types::{DataType, TypeKind};
use super::variant;

/// Gives what a file reader decoded the Arrow form of the same Paimon type.
pub fn conform(array: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    conform_to(array, &data_type.to_arrow())
}

/// Like [`conform`], for [`evolve`]: times that nanoseconds might not hold become [`EXACT_TIME`].
pub fn conform_exactly(array: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    conform_to(array, &with_exact_times(&data_type.to_arrow(), |unit| unit == TimeUnit::Nanosecond))
}

pub fn conform_to(array: &ArrayRef, target: &ArrowType) -> Result<ArrayRef> {
    let is_time =
        |kind: &ArrowType| matches!(kind, ArrowType::Timestamp(..)) || *kind == EXACT_TIME;
    match (array.data_type(), target) {
        (source, _) if source == target => Ok(array.clone()),
        (ArrowType::Null, _) => Ok(new_null_array(target, array.len())),
        (ArrowType::Struct(_), _) if variant::is_variant(target) => variant::conform(array),
        (ArrowType::List(_) | ArrowType::LargeList(_), ArrowType::List(_)) => {
            nested::map_list(array, target, conform_to)
        }
        (ArrowType::Map(..), ArrowType::Map(..)) => {
            nested::map_entries(array, target, conform_to, conform_to)
        }
        (ArrowType::Struct(_), ArrowType::Struct(fields)) => {
            let row = array.as_struct();
            let names = row.column_names();
            nested::build_row(row, target, |index, target| {
                match find_nested_field(&names, fields, fields[index].name())? {
                    Some(at) if row.column(at).data_type() == target => Ok(row.column(at).clone()),
                    Some(at) => conform_to(&nested::child(row, at)?, target),
                    None => Ok(new_null_array(target, row.len())),
                }
            })
        }
        (ArrowType::FixedSizeBinary(INT96_BYTES), _) if is_time(target) => {
            conform_to(&exact_time::from_int96(array), target)
        }
        (ArrowType::Timestamp(..), _) if *target == EXACT_TIME => {
            exact_time::from_timestamps(array)
        }
        (source, ArrowType::Timestamp(..)) if *source == EXACT_TIME => {
            exact_time::to_timestamps(array, target)
        }
        (ArrowType::Timestamp(..), ArrowType::Timestamp(..)) => {
            in_range(array, time::rescale(array, target)?)
        }
        (source, _) if source.is_nested() || target.is_nested() => {
            exec_err!("found {source} where {target} was expected")
        }
        _ => strict_cast(array, target),
    }
}

/// A cast that fails where Arrow's default gives NULL.
pub fn strict_cast(array: &dyn Array, target: &ArrowType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, target, &CastOptions { safe: false, ..Default::default() })?)
}

fn in_range(source: &ArrayRef, converted: ArrayRef) -> Result<ArrayRef> {
    match first_lost(source, &converted) {
        Some(row) => {
            exec_err!("{} is out of the range of {}", shown(source, row), converted.data_type())
        }
        None => Ok(converted),
    }
}

/// The first row whose value a conversion turned into NULL.
pub(super) fn first_lost(source: &dyn Array, converted: &dyn Array) -> Option<usize> {
    if converted.null_count() == source.null_count() {
        return None;
    }
    (0..source.len()).find(|row| source.is_valid(*row) && converted.is_null(*row))
}

/// A value for an error message.
pub(super) fn shown(array: &dyn Array, row: usize) -> String {
    const LONGEST: usize = 80;
    let text =
        datafusion::arrow::util::display::array_value_to_string(array, row).unwrap_or_default();
    let text = match text.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    };
    if array.data_type().is_string() { format!("'{text}'") } else { text }
}

/// The decimal digits of an integer type: those that always fit in it, and those that it may need.
fn digits(kind: &TypeKind) -> Option<(u8, u8)> {
    match kind {
        TypeKind::Boolean => Some((0, 1)),
        TypeKind::TinyInt => Some((2, 3)),
        TypeKind::SmallInt => Some((4, 5)),
        TypeKind::Int => Some((9, 10)),
        TypeKind::BigInt => Some((18, 19)),
        _ => None,
    }
}

/// Whether every value of `from` is the same value in `to`. Children are not visited.
pub fn is_widening(from: &TypeKind, to: &TypeKind) -> bool {
    use TypeKind::*;
    let needed = digits(from).map(|(_, needed)| needed);
    match (from, to) {
        _ if from == to => true,
        (_, TinyInt | SmallInt | Int | BigInt) if needed.is_some() => digits(from) <= digits(to),
        (TinyInt | SmallInt, Float) | (TinyInt | SmallInt | Int | Float, Double) => true,
        (Decimal { precision, scale: 0 }, TinyInt | SmallInt | Int | BigInt) => {
            digits(to).is_some_and(|(held, _)| *precision <= held)
        }
        (Decimal { precision: p, scale: s }, Decimal { precision, scale }) => {
            s <= scale && p.saturating_sub(*s) <= precision.saturating_sub(*scale)
        }
        (_, Decimal { precision, scale }) => {
            needed.is_some_and(|needed| needed <= precision.saturating_sub(*scale))
        }
        (Char(old) | VarChar(old), Char(new) | VarChar(new))
        | (Binary(old) | VarBinary(old), Binary(new) | VarBinary(new)) => old <= new,
        (Time(old), Time(new)) => old.min(&3) <= new,
        (Timestamp(old), Timestamp(new)) | (TimestampLtz(old), TimestampLtz(new)) => old <= new,
        (Date, Timestamp(precision)) => *precision <= 6,
        _ => false,
    }
}

/// Whether [`evolve`] keeps values in order, so that old bounds, once cast, are still bounds.
pub fn keeps_order(from: &DataType, to: &DataType) -> bool {
    is_widening(&from.kind, &to.kind)
}
