//! The Parquet schema that Java would write for the same fields (`ParquetSchemaConverter`).

use std::sync::Arc;

use datafusion::parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use datafusion::parquet::errors::Result;
use datafusion::parquet::schema::types::{Type, TypePtr};

use crate::format::cast::INT96_BYTES;
use crate::format::types::{DataField, DataType, TypeKind, derived_field_id};

/// `nanos` is the type of timestamps finer than microseconds: INT96, its stand-in or INT64.
pub fn parquet_schema(fields: &[DataField], nanos: Physical) -> Result<TypePtr> {
    Ok(Arc::new(Type::group_type_builder("table").with_fields(of_fields(fields, nanos)?).build()?))
}

fn of_fields(fields: &[DataField], nanos: Physical) -> Result<Vec<TypePtr>> {
    let of_field = |field: &DataField| {
        Node { name: &field.name, id: field.id, field_id: field.id, depth: 0, nanos }
            .typed(&field.data_type)
    };
    fields.iter().map(of_field).collect()
}

struct Node<'a> {
    name: &'a str,
    id: i32,
    field_id: i32,
    depth: i32,
    nanos: Physical,
}

impl Node<'_> {
    fn typed(&self, data_type: &DataType) -> Result<TypePtr> {
        let repetition =
            if data_type.nullable { Repetition::OPTIONAL } else { Repetition::REQUIRED };
        let (annotation, children) = match &data_type.kind {
            TypeKind::Array(element) => (
                Some(LogicalType::List),
                repeated("list", vec![self.child("element").typed(element)?])?,
            ),
            TypeKind::Map(key, value) => (Some(LogicalType::Map), self.entries(key, value)?),
            TypeKind::Multiset(element) => {
                (Some(LogicalType::Map), self.entries(element, &TypeKind::Int.not_null())?)
            }
            TypeKind::Row(fields) => (None, of_fields(fields, self.nanos)?),
            TypeKind::Variant => {
                let part = |(id, name)| DataField::new(id, name, TypeKind::BYTES.not_null());
                (None, of_fields(&[(0, "value"), (1, "metadata")].map(part), self.nanos)?)
            }
            kind => return self.leaf(kind, repetition),
        };
        let group =
            Type::group_type_builder(self.name).with_repetition(repetition).with_id(Some(self.id));
        Ok(Arc::new(group.with_logical_type(annotation).with_fields(children).build()?))
    }

    fn entries(&self, key: &DataType, value: &DataType) -> Result<Vec<TypePtr>> {
        let key = self.child("key").typed(&key.kind.clone().not_null())?;
        repeated("key_value", vec![key, self.child("value").typed(value)?])
    }

    fn child(&self, name: &'static str) -> Node<'static> {
        let depth = self.depth + 1;
        let id = derived_field_id(self.field_id, depth, name == "key");
        Node { name, id, field_id: self.field_id, depth, nanos: self.nanos }
    }

    fn leaf(&self, kind: &TypeKind, repetition: Repetition) -> Result<TypePtr> {
        let (physical, annotation) = physical_type(kind, self.nanos);
        let mut leaf = Type::primitive_type_builder(self.name, physical)
            .with_repetition(repetition)
            .with_id(Some(self.id));
        if let TypeKind::Decimal { precision, scale } = *kind {
            leaf = leaf.with_precision(precision.into()).with_scale(scale.into());
            if physical == Physical::FIXED_LEN_BYTE_ARRAY {
                let bits = 10u128.pow(precision.into()).ilog2() + 2;
                leaf = leaf.with_length(bits.div_ceil(8) as i32);
            }
        } else if physical == Physical::FIXED_LEN_BYTE_ARRAY {
            leaf = leaf.with_length(INT96_BYTES);
        }
        Ok(Arc::new(leaf.with_logical_type(annotation).build()?))
    }
}

fn repeated(name: &str, fields: Vec<TypePtr>) -> Result<Vec<TypePtr>> {
    Ok(vec![Arc::new(
        Type::group_type_builder(name)
            .with_repetition(Repetition::REPEATED)
            .with_fields(fields)
            .build()?,
    )])
}

fn physical_type(kind: &TypeKind, nanos: Physical) -> (Physical, Option<LogicalType>) {
    let unit = |precision| match precision {
        0..=3 => TimeUnit::MILLIS,
        4..=6 => TimeUnit::MICROS,
        _ => TimeUnit::NANOS,
    };
    match *kind {
        TypeKind::Boolean => (Physical::BOOLEAN, None),
        TypeKind::TinyInt => (Physical::INT32, Some(LogicalType::integer(8, true))),
        TypeKind::SmallInt => (Physical::INT32, Some(LogicalType::integer(16, true))),
        TypeKind::Int => (Physical::INT32, None),
        TypeKind::BigInt => (Physical::INT64, None),
        TypeKind::Float => (Physical::FLOAT, None),
        TypeKind::Double => (Physical::DOUBLE, None),
        TypeKind::Decimal { precision, scale } => {
            let physical = match precision {
                ..=9 => Physical::INT32,
                10..=18 => Physical::INT64,
                _ => Physical::FIXED_LEN_BYTE_ARRAY,
            };
            (physical, Some(LogicalType::decimal(scale.into(), precision.into())))
        }
        TypeKind::Date => (Physical::INT32, Some(LogicalType::Date)),
        TypeKind::Time(_) => (Physical::INT32, Some(LogicalType::time(false, TimeUnit::MILLIS))),
        TypeKind::Timestamp(7..) | TypeKind::TimestampLtz(7..) if nanos != Physical::INT64 => {
            (nanos, None)
        }
        TypeKind::Timestamp(precision) => {
            (Physical::INT64, Some(LogicalType::timestamp(false, unit(precision))))
        }
        TypeKind::TimestampLtz(precision) => {
            (Physical::INT64, Some(LogicalType::timestamp(true, unit(precision))))
        }
        _ => (Physical::BYTE_ARRAY, kind.is_string().then_some(LogicalType::String)),
    }
}
