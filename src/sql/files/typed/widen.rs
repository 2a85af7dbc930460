//! The type that holds a column's values from every file, each unchanged.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{ColumnStatistics, Result, ScalarValue, plan_err};
use itertools::Itertools;

use super::TypedFooter;
use crate::format::arrow::UTC;
use crate::format::cast::nested::element_of;
use crate::sql::files::layout::{ColumnOrigin, FileLayout};
use crate::sql::files::listing::File;

pub(super) fn shared_field(
    files: &[File],
    footers: &[TypedFooter],
    layout: &FileLayout,
    place: usize,
) -> Result<Field> {
    let name = &layout.names[place];
    let mut is_nullable = false;
    let mut types = Vec::new();
    for ((file, footer), origins) in files.iter().zip(footers).zip(&layout.origins) {
        match &origins[place] {
            ColumnOrigin::Own(name) => {
                let index = footer.schema.index_of(name)?;
                let field = footer.schema.field(index);
                let is_small = fits_a_double(&footer.statistics.column_statistics[index]);
                is_nullable |= field.is_nullable();
                types.push((file, field.data_type(), is_small));
            }
            ColumnOrigin::Folder(_) => {
                is_nullable = true;
                types.push((file, &DataType::Utf8, false));
            }
            ColumnOrigin::Missing => is_nullable = true,
        }
    }
    // pandas writes integers as doubles to a file in which one of them is missing.
    let has_floats = types.iter().any(|(_, own, _)| own.is_floating());
    let mut shared = DataType::Null;
    for &(file, own, is_small) in &types {
        let is_double = has_floats && own.is_integer() && is_small;
        let Some(both) = wider(&shared, if is_double { &DataType::Float64 } else { own }) else {
            return plan_err!(
                "the column {name} is {own} in '{}' and {shared} in the files before it, and no \
                 type holds both: read them apart, with a CAST, and join them with UNION ALL",
                file.name
            );
        };
        shared = both;
    }
    Ok(Field::new(name, shared, is_nullable))
}

fn fits_a_double(column: &ColumnStatistics) -> bool {
    [&column.min_value, &column.max_value].iter().all(|bound| {
        matches!(bound.get_value(), Some(ScalarValue::Int64(Some(it))) if it.unsigned_abs() <= 1 << 53)
    })
}

pub fn wider(left: &DataType, right: &DataType) -> Option<DataType> {
    if left == right {
        Some(left.clone())
    } else {
        widen(left, right).or_else(|| widen(right, left))
    }
}

fn widen(left: &DataType, right: &DataType) -> Option<DataType> {
    use DataType::*;
    let is_short = |it: &DataType| it.is_integer() && it.primitive_width() < Some(8);
    Some(match (left, right) {
        (_, Null) => left.clone(),
        (Dictionary(_, values), _) => wider(values, right)?,
        (Utf8View, _) if right.is_string() => Utf8View,
        _ if left.is_string()
            && (right.is_string() || right.is_primitive() || *right == Boolean) =>
        {
            left.clone()
        }
        (Binary | LargeBinary | BinaryView, Binary | LargeBinary | FixedSizeBinary(_)) => {
            left.clone()
        }
        _ if left.is_floating() && (right.is_floating() || is_short(right)) => Float64,
        _ if left.is_integer() && right.is_integer() => {
            let is_signed = left.is_signed_integer() || right.is_signed_integer();
            let whole = digits(left)?.0.max(digits(right)?.0);
            match (is_signed, whole) {
                (false, 20) => UInt64,
                (_, 20) => Decimal128(20, 0),
                (_, 10..) => Int64,
                _ => Int32,
            }
        }
        (Timestamp(_, None), Date32) => left.clone(),
        (Timestamp(unit, zone), Timestamp(other_unit, other))
            if zone.is_some() == other.is_some() =>
        {
            Timestamp(
                *unit.max(other_unit),
                if zone == other { zone.clone() } else { Some(UTC.into()) },
            )
        }
        (Time64(unit), Time32(other) | Time64(other)) => Time64(*unit.max(other)),
        (Duration(unit), Duration(other)) => Duration(*unit.max(other)),
        (LargeList(element), LargeList(other)) => LargeList(wider_field(element, other)?),
        (List(element), _) => List(wider_field(element, &*element_of(right)?)?),
        (Map(entries, _), Map(other, _)) => Map(wider_field(entries, other)?, false),
        (Struct(fields), Struct(others)) => {
            let names = fields.iter().chain(others).map(|field| field.name()).unique();
            let field = |name: &String| match (fields.find(name), others.find(name)) {
                (Some((_, field)), Some((_, other))) => wider_field(field, other),
                (field, other) => {
                    Some(Arc::new(Field::clone(field.or(other)?.1).with_nullable(true)))
                }
            };
            Struct(names.map(field).collect::<Option<Vec<_>>>()?.into())
        }
        _ => {
            let ((whole, scale), (other_whole, other_scale)) = (digits(left)?, digits(right)?);
            let (whole, scale) = (whole.max(other_whole), scale.max(other_scale));
            (whole + scale <= 38).then_some(Decimal128((whole + scale) as u8, scale as i8))?
        }
    })
}

fn wider_field(left: &Field, right: &Field) -> Option<FieldRef> {
    let shared = wider(left.data_type(), right.data_type())?;
    Some(Arc::new(Field::new(left.name(), shared, left.is_nullable() || right.is_nullable())))
}

/// How many digits an exact number may have before and after its point.
fn digits(number: &DataType) -> Option<(i16, i16)> {
    use DataType::*;
    Some(match *number {
        Int8 | UInt8 | Int16 | UInt16 => (5, 0),
        Int32 | UInt32 => (10, 0),
        Int64 => (19, 0),
        UInt64 => (20, 0),
        Decimal32(all, scale) | Decimal64(all, scale) | Decimal128(all, scale) => {
            (i16::from(all) - i16::from(scale), scale.into())
        }
        _ => return None,
    })
}

/// Replaces the Null type by text, at any depth, since a table's column cannot have that type.
pub(super) fn with_text_for_nulls(data_type: &DataType) -> DataType {
    let child = |field: &FieldRef| {
        Arc::new(Field::clone(field).with_data_type(with_text_for_nulls(field.data_type())))
    };
    match data_type {
        DataType::Null => DataType::Utf8,
        DataType::List(element) => DataType::List(child(element)),
        DataType::LargeList(element) => DataType::LargeList(child(element)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(child).collect()),
        other => other.clone(),
    }
}
