//! Rebuilds a list, map or struct around converted children.
//!
//! Arrow may keep stale values outside a slice or under a NULL. They are removed first, so that a
//! conversion never sees them, or fails on them.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, MapArray, StructArray, UInt32Array,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{cast, nullif, take};
use datafusion::arrow::datatypes::DataType as ArrowType;
use datafusion::common::{Result, internal_err};

/// Converts the elements of any kind of list. `convert` is told their Arrow type in `target`.
pub fn map_list(
    array: &ArrayRef,
    target: &ArrowType,
    convert: impl FnOnce(&ArrayRef, &ArrowType) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    let (Some(source), ArrowType::List(element)) = (element_of(array.data_type()), target) else {
        return internal_err!("{} and {target} are not both lists", array.data_type());
    };
    let array = cast(array, &ArrowType::List(source))?;
    let list = array.as_list::<i32>();
    let (offsets, values) = visible(list, list.offsets(), list.values())?;
    let values = convert(&values, element.data_type())?;
    Ok(Arc::new(ListArray::try_new(element.clone(), offsets, values, list.nulls().cloned())?))
}

pub fn element_of(list: &ArrowType) -> Option<datafusion::arrow::datatypes::FieldRef> {
    use ArrowType::*;
    match list {
        List(element)
        | LargeList(element)
        | ListView(element)
        | LargeListView(element)
        | FixedSizeList(element, _) => Some(element.clone()),
        _ => None,
    }
}

pub fn map_entries(
    array: &ArrayRef,
    target: &ArrowType,
    convert_keys: impl FnOnce(&ArrayRef, &ArrowType) -> Result<ArrayRef>,
    convert_values: impl FnOnce(&ArrayRef, &ArrowType) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    let (Some(map), ArrowType::Map(entry, _)) = (array.as_map_opt(), target) else {
        return internal_err!("{} and {target} are not both maps", array.data_type());
    };
    let ArrowType::Struct(pair) = entry.data_type() else {
        return internal_err!("{target} has no entries");
    };
    let (offsets, entries) =
        visible(map, map.offsets(), &(Arc::new(map.entries().clone()) as ArrayRef))?;
    let entries = entries.as_struct();
    let keys = convert_keys(entries.column(0), pair[0].data_type())?;
    let values = convert_values(entries.column(1), pair[1].data_type())?;
    let entries = StructArray::try_new(pair.clone(), vec![keys, values], None)?;
    Ok(Arc::new(MapArray::try_new(entry.clone(), offsets, entries, map.nulls().cloned(), false)?))
}

/// A struct with the NULLs of `row`. `field` makes the child at each place in `target`.
pub fn build_row(
    row: &StructArray,
    target: &ArrowType,
    mut field: impl FnMut(usize, &ArrowType) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    let ArrowType::Struct(fields) = target else {
        return internal_err!("{target} is not a struct");
    };
    let children = fields.iter().enumerate().map(|(index, child)| field(index, child.data_type()));
    let children = children.collect::<Result<_>>()?;
    Ok(Arc::new(StructArray::try_new_with_length(
        fields.clone(),
        children,
        row.nulls().cloned(),
        row.len(),
    )?))
}

/// A field of `row`, NULL wherever the row is.
pub fn child(row: &StructArray, index: usize) -> Result<ArrayRef> {
    let child = row.column(index);
    match row.nulls() {
        Some(nulls) if !child.data_type().is_null() => {
            Ok(nullif(child, &BooleanArray::new(!nulls.inner(), None))?)
        }
        _ => Ok(child.clone()),
    }
}

/// The children of the rows of `parent` that are not NULL, and offsets into them.
fn visible(
    parent: &dyn Array,
    offsets: &OffsetBuffer<i32>,
    children: &ArrayRef,
) -> Result<(OffsetBuffer<i32>, ArrayRef)> {
    let range = |row: usize| offsets[row] as u32..offsets[row + 1] as u32;
    let rows = 0..parent.len();
    let (start, end) = (offsets[0] as usize, offsets[parent.len()] as usize);
    let hides_children = parent.null_count() > 0
        && rows.clone().any(|row| parent.is_null(row) && !range(row).is_empty());
    if !hides_children {
        let offsets = if start == 0 {
            offsets.clone()
        } else {
            OffsetBuffer::from_lengths(offsets.lengths())
        };
        return Ok((offsets, children.slice(start, end - start)));
    }
    let ranges = rows.map(|row| if parent.is_valid(row) { range(row) } else { 0..0 });
    let indices = UInt32Array::from_iter_values(ranges.clone().flatten());
    Ok((
        OffsetBuffer::from_lengths(ranges.map(|range| range.len())),
        take(children, &indices, None)?,
    ))
}
