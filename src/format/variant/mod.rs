//! VARIANT: values like those of JSON, in Parquet's binary encoding.
//!
//! In Arrow a column of them is a struct of `value` and `metadata`, both binary views. No ROW has
//! that form, so the type is recognised wherever an expression takes it. [`json`] converts from and
//! to text.

mod json;

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StructArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType as ArrowType, Field, Fields};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use parquet_variant::Variant;
use parquet_variant_compute::{VariantArray, VariantArrayBuilder, unshred_variant};

pub(super) use self::json::texts;
pub use self::json::{VariantEncoders, from_json, to_json, variants_as_json};
use super::arrow::map_leaves;

/// The library walks a value by recursion.
const MAX_DEPTH: usize = 256;

static PARTS: LazyLock<Fields> = LazyLock::new(|| {
    ["value", "metadata"]
        .map(|name| Field::new(name, ArrowType::BinaryView, false))
        .into_iter()
        .collect()
});

pub fn arrow_type() -> ArrowType {
    ArrowType::Struct(PARTS.clone())
}

pub fn is_variant(data_type: &ArrowType) -> bool {
    matches!(data_type, ArrowType::Struct(fields) if *fields == *PARTS)
}

/// Whether the type is VARIANT, or an array, map or row with one inside.
pub fn holds_variant(data_type: &ArrowType) -> bool {
    data_type.is_nested()
        && map_leaves(data_type, &|leaf| {
            if is_variant(leaf) { ArrowType::Null } else { leaf.clone() }
        }) != *data_type
}

/// Whether a struct has the parts of a variant, in any form that a file or a program may give them.
pub fn may_be_variant(data_type: &ArrowType) -> bool {
    let is_part = |name: &str| ["metadata", "value", "typed_value"].contains(&name);
    let is_bytes = |field: &Field| {
        matches!(
            field.data_type(),
            ArrowType::Binary | ArrowType::LargeBinary | ArrowType::BinaryView
        )
    };
    matches!(data_type, ArrowType::Struct(fields)
        if fields.find("metadata").is_some_and(|(_, field)| is_bytes(field)) && fields.iter().all(|field| is_part(field.name())))
}

/// Gives such a struct our form, and checks each value. Shredded values are put together again.
pub fn conform(array: &ArrayRef) -> Result<ArrayRef> {
    let given = VariantArray::try_new(array)?;
    let whole = if given.typed_value_column().is_some() { unshred_variant(&given)? } else { given };
    let array = of_library(&whole)?;
    (0..array.len()).try_for_each(|row| value(&array, row).map(drop)).map(|()| array)
}

pub fn finish(builder: VariantArrayBuilder) -> Result<ArrayRef> {
    of_library(&builder.build())
}

fn of_library(array: &VariantArray) -> Result<ArrayRef> {
    let parts = [array.value_column(), array.metadata_column()]
        .map(|part| cast(part, &ArrowType::BinaryView));
    let parts = parts.into_iter().collect::<Result<_, _>>()?;
    Ok(Arc::new(StructArray::try_new(PARTS.clone(), parts, array.nulls().cloned())?))
}

/// The value in a row of a column of our form. `None` for a NULL of SQL.
pub fn value(array: &dyn Array, row: usize) -> Result<Option<Variant<'_, '_>>> {
    if array.is_null(row) {
        return Ok(None);
    }
    let [value, metadata] =
        [0, 1].map(|part| array.as_struct().column(part).as_binary_view().value(row));
    check_size(value)?;
    let damaged = |error| exec_datafusion_err!("a VARIANT is damaged: {error}");
    Variant::try_new(metadata, value).map(Some).map_err(damaged)
}

/// Walks the offsets of objects and arrays. In a damaged value they may overlap, so that the
/// library's own check would run out of stack, or never end.
fn check_size(value: &[u8]) -> Result<()> {
    let (mut open, mut left) = (vec![(value, 0)], value.len());
    while let Some((bytes, depth)) = open.pop() {
        if depth > MAX_DEPTH {
            return exec_err!("a VARIANT is nested deeper than the limit of {MAX_DEPTH}");
        }
        let members = members(bytes).filter(|members| members.len() <= left);
        let Some(members) = members else {
            return exec_err!("a VARIANT is damaged: its offsets are out of place");
        };
        left -= members.len();
        open.extend(members.into_iter().map(|member| (member, depth + 1)));
    }
    Ok(())
}

/// The bytes from each member of an object or an array on. A scalar has no members.
fn members(bytes: &[u8]) -> Option<Vec<&[u8]>> {
    let (header, rest) = bytes.split_first()?;
    let (details, offset_bytes) = (usize::from(header >> 2), usize::from(header >> 2 & 3) + 1);
    let (is_large, id_bytes) = match header & 3 {
        2 => (details & 16 != 0, (details >> 2 & 3) + 1),
        3 => (details & 4 != 0, 0),
        _ => return Some(Vec::new()),
    };
    let number =
        |bytes: &[u8]| bytes.iter().rfold(0, |number, byte| number << 8 | usize::from(*byte));
    let (count, rest) = rest.split_at_checked(if is_large { 4 } else { 1 })?;
    let count = number(count);
    let (offsets, values) =
        rest.get(count * id_bytes..)?.split_at_checked((count + 1) * offset_bytes)?;
    offsets.chunks(offset_bytes).take(count).map(|offset| values.get(number(offset)..)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arrays_that_share_their_members_are_refused() {
        // Both members of each array are the next one, which would be visited 2^60 times.
        let level = [3, 2, 0, 0, 0];
        assert!(check_size(&[&level.repeat(60)[..], &[0]].concat()).is_err());
        assert!(check_size(&[3, 2, 0, 1, 2, 0, 0]).is_ok());
    }
}
