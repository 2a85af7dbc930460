//! The one Arrow form of each Paimon type, and the Paimon type that holds an Arrow type.
//!
//! A string column is a view array, which a merge filters without copying its bytes. Strings
//! inside nested types are plain, as DataFusion's functions on maps and lists expect.

use std::sync::Arc;

use datafusion::arrow::datatypes::{
    DataType as ArrowType, Field, FieldRef, Fields, Schema, SchemaRef, TimeUnit,
};
use datafusion::common::{Result, plan_err};

use super::types::{DataField, DataType, TypeKind};
use super::variant;

pub const UTC: &str = "UTC";

impl DataType {
    /// The Arrow type of a column of this type.
    pub fn to_arrow(&self) -> ArrowType {
        if self.kind.is_string() { ArrowType::Utf8View } else { self.to_nested_arrow() }
    }

    /// The Arrow type of an element, key, value or ROW field of this type.
    pub fn to_nested_arrow(&self) -> ArrowType {
        match &self.kind {
            TypeKind::Boolean => ArrowType::Boolean,
            TypeKind::TinyInt => ArrowType::Int8,
            TypeKind::SmallInt => ArrowType::Int16,
            TypeKind::Int => ArrowType::Int32,
            TypeKind::BigInt => ArrowType::Int64,
            TypeKind::Float => ArrowType::Float32,
            TypeKind::Double => ArrowType::Float64,
            TypeKind::Decimal { precision, scale } => {
                ArrowType::Decimal128(*precision, *scale as i8)
            }
            TypeKind::Char(_) | TypeKind::VarChar(_) => ArrowType::Utf8,
            TypeKind::Binary(_)
            | TypeKind::VarBinary(_)
            | TypeKind::Blob
            | TypeKind::Lacking { .. } => ArrowType::Binary,
            TypeKind::Variant => variant::arrow_type(),
            TypeKind::Date => ArrowType::Date32,
            TypeKind::Time(_) => ArrowType::Time32(TimeUnit::Millisecond),
            TypeKind::Timestamp(precision) => ArrowType::Timestamp(time_unit(*precision), None),
            TypeKind::TimestampLtz(precision) => {
                ArrowType::Timestamp(time_unit(*precision), Some(UTC.into()))
            }
            TypeKind::Array(element) => ArrowType::List(Arc::new(child("item", element))),
            TypeKind::Multiset(element) => map(element, &TypeKind::Int.not_null()),
            TypeKind::Map(key, value) => map(key, value),
            TypeKind::Row(fields) => ArrowType::Struct(
                fields.iter().map(|field| child(&field.name, &field.data_type)).collect(),
            ),
        }
    }

    /// The narrowest type that holds every value of an Arrow type. ROW fields get the id 0.
    pub fn from_arrow(arrow: &ArrowType, nullable: bool) -> Result<Self> {
        let of_child = |field: &Field| Self::from_arrow(field.data_type(), true);
        let kind = match arrow {
            _ if variant::is_variant(arrow) => TypeKind::Variant,
            ArrowType::Boolean => TypeKind::Boolean,
            ArrowType::Int8 => TypeKind::TinyInt,
            ArrowType::Int16 | ArrowType::UInt8 => TypeKind::SmallInt,
            ArrowType::Int32 | ArrowType::UInt16 => TypeKind::Int,
            ArrowType::Int64 | ArrowType::UInt32 => TypeKind::BigInt,
            ArrowType::UInt64 => TypeKind::Decimal { precision: 20, scale: 0 },
            ArrowType::Float16 | ArrowType::Float32 => TypeKind::Float,
            ArrowType::Float64 => TypeKind::Double,
            ArrowType::Decimal32(precision, scale)
            | ArrowType::Decimal64(precision, scale)
            | ArrowType::Decimal128(precision, scale)
            | ArrowType::Decimal256(precision, scale)
                if *precision <= 38 && *scale >= 0 =>
            {
                TypeKind::Decimal { precision: *precision, scale: *scale as u8 }
            }
            ArrowType::Utf8 | ArrowType::LargeUtf8 | ArrowType::Utf8View => TypeKind::STRING,
            ArrowType::Binary | ArrowType::LargeBinary | ArrowType::BinaryView => TypeKind::BYTES,
            ArrowType::FixedSizeBinary(length) => TypeKind::Binary((*length).max(1) as u32),
            ArrowType::Date32 | ArrowType::Date64 => TypeKind::Date,
            ArrowType::Time32(unit) | ArrowType::Time64(unit) => {
                TypeKind::Time(digits(*unit).min(3))
            }
            ArrowType::Timestamp(unit, None) => TypeKind::Timestamp(digits(*unit)),
            ArrowType::Timestamp(unit, Some(_)) => TypeKind::TimestampLtz(digits(*unit)),
            ArrowType::Dictionary(_, values) => return Self::from_arrow(values, nullable),
            ArrowType::RunEndEncoded(_, values) => {
                return Self::from_arrow(values.data_type(), nullable);
            }
            ArrowType::List(element)
            | ArrowType::ListView(element)
            | ArrowType::LargeListView(element)
            | ArrowType::LargeList(element)
            | ArrowType::FixedSizeList(element, _) => TypeKind::Array(Box::new(of_child(element)?)),
            ArrowType::Map(entries, _) => match entries.data_type() {
                ArrowType::Struct(pair) if pair.len() == 2 => {
                    TypeKind::Map(Box::new(of_child(&pair[0])?), Box::new(of_child(&pair[1])?))
                }
                _ => return no_paimon_type(arrow),
            },
            ArrowType::Struct(fields) => {
                let fields = fields
                    .iter()
                    .map(|field| Ok(DataField::new(0, field.name(), of_child(field)?)));
                TypeKind::Row(fields.collect::<Result<_>>()?)
            }
            _ => return no_paimon_type(arrow),
        };
        Ok(Self { kind, nullable })
    }
}

impl DataField {
    pub fn to_arrow(&self) -> Field {
        Field::new(&self.name, self.data_type.to_arrow(), self.data_type.nullable)
    }
}

pub fn arrow_schema<'a>(fields: impl IntoIterator<Item = &'a DataField>) -> SchemaRef {
    Arc::new(Schema::new(fields.into_iter().map(DataField::to_arrow).collect::<Fields>()))
}

/// The same type, with its instants shown in `zone`.
pub fn in_zone(data_type: &ArrowType, zone: &str) -> ArrowType {
    let item = |field: &FieldRef| {
        Arc::new(field.as_ref().clone().with_data_type(in_zone(field.data_type(), zone)))
    };
    map_leaves(data_type, &|leaf| match leaf {
        ArrowType::Timestamp(unit, Some(_)) => ArrowType::Timestamp(*unit, Some(zone.into())),
        // No table has these lists, but files and batches do.
        ArrowType::LargeList(field) => ArrowType::LargeList(item(field)),
        ArrowType::FixedSizeList(field, size) => ArrowType::FixedSizeList(item(field), *size),
        other => other.clone(),
    })
}

/// The same lists, maps and structs, with `replace` applied to every other type within them.
pub fn map_leaves(data_type: &ArrowType, replace: &dyn Fn(&ArrowType) -> ArrowType) -> ArrowType {
    let child = |field: &FieldRef| {
        Arc::new(field.as_ref().clone().with_data_type(map_leaves(field.data_type(), replace)))
    };
    match data_type {
        leaf if variant::is_variant(leaf) => replace(leaf),
        ArrowType::List(element) => ArrowType::List(child(element)),
        ArrowType::Map(entries, sorted) => ArrowType::Map(child(entries), *sorted),
        ArrowType::Struct(fields) => ArrowType::Struct(fields.iter().map(child).collect()),
        leaf => replace(leaf),
    }
}

/// Never seconds, for which Parquet has no annotation.
pub fn time_unit(precision: u8) -> TimeUnit {
    match precision {
        0..=3 => TimeUnit::Millisecond,
        4..=6 => TimeUnit::Microsecond,
        _ => TimeUnit::Nanosecond,
    }
}

fn digits(unit: TimeUnit) -> u8 {
    match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    }
}

fn child(name: &str, data_type: &DataType) -> Field {
    Field::new(name, data_type.to_nested_arrow(), data_type.nullable)
}

fn map(key: &DataType, value: &DataType) -> ArrowType {
    let pair = Fields::from(vec![child("key", key).with_nullable(false), child("value", value)]);
    ArrowType::Map(Arc::new(Field::new("entries", ArrowType::Struct(pair), false)), false)
}

fn no_paimon_type<T>(arrow: &ArrowType) -> Result<T> {
    plan_err!("Paimon has no type for {arrow}: CAST the value to a type that it has")
}
