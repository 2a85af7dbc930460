//! A table's columns and partitions as Iceberg spells them, and which of them it cannot read.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::format::schema::TableSchema;
use crate::format::types::{DataField, DataType, TypeKind, derived_field_id};

/// The id of a table's first partition field.
pub const FIRST_PARTITION_ID: i32 = 1000;

/// The name of a type without parts, if Paimon's files store it as Iceberg expects.
pub fn primitive(kind: &TypeKind) -> Option<String> {
    use TypeKind::*;
    let name = match kind {
        Boolean => "boolean",
        TinyInt | SmallInt | Int => "int",
        BigInt => "long",
        Float => "float",
        Double => "double",
        Decimal { precision, scale } => return Some(format!("decimal({precision}, {scale})")),
        Date => "date",
        Timestamp(..=6) => "timestamp",
        TimestampLtz(..=6) => "timestamptz",
        Char(_) | VarChar(_) => "string",
        Binary(_) | VarBinary(_) => "binary",
        _ => return None,
    };
    Some(name.to_owned())
}

/// Spells one column, and notes what it meets.
#[derive(Default)]
struct Speller {
    ids: Vec<i32>,
    unfit: Option<String>,
}

impl Speller {
    /// Nothing is required, since a file from before a NOT NULL would then be refused.
    fn field(&mut self, field: &DataField) -> Value {
        self.ids.push(field.id);
        let kind = self.kind(&field.data_type.kind, field.id, 1);
        let mut spelt =
            json!({"id": field.id, "name": field.name, "required": false, "type": kind});
        if let Some(comment) = &field.description {
            spelt["doc"] = json!(comment);
        }
        spelt
    }

    fn kind(&mut self, kind: &TypeKind, field_id: i32, depth: i32) -> Value {
        let [key_id, inner_id] =
            [true, false].map(|is_key| derived_field_id(field_id, depth, is_key));
        let mut map = |key: &DataType, value: &TypeKind| {
            self.ids.extend([key_id, inner_id]);
            let [key, value] = [&key.kind, value].map(|kind| self.kind(kind, field_id, depth + 1));
            json!({"type": "map", "key-id": key_id, "key": key, "value-id": inner_id, "value": value, "value-required": false})
        };
        match kind {
            TypeKind::Map(key, value) => map(key, &value.kind),
            TypeKind::Multiset(element) => map(element, &TypeKind::Int),
            TypeKind::Array(element) => {
                self.ids.push(inner_id);
                let element = self.kind(&element.kind, field_id, depth + 1);
                json!({"type": "list", "element-id": inner_id, "element": element, "element-required": false})
            }
            TypeKind::Row(fields) => {
                json!({"type": "struct", "fields": fields.iter().map(|field| self.field(field)).collect_vec()})
            }
            _ => {
                let name = primitive(kind);
                self.unfit = self.unfit.take().or(name.is_none().then(|| kind.to_string()));
                json!(name)
            }
        }
    }
}

/// The type within a column that Iceberg readers cannot take from Paimon's files, if there is one.
pub fn unfit_type(field: &DataField) -> Option<String> {
    let mut speller = Speller::default();
    speller.field(field);
    // Paimon gives the parts of a map's key and of its value the same ids.
    speller.unfit.or((!speller.ids.iter().all_unique()).then(|| field.data_type.kind.to_string()))
}

pub fn columns(schema: &TableSchema) -> Value {
    let fields = schema.fields.iter().map(|field| Speller::default().field(field)).collect_vec();
    json!({"type": "struct", "schema-id": schema.id, "fields": fields})
}

pub fn partition_fields(schema: &TableSchema) -> Value {
    let fields = schema.partition_fields().into_iter().zip(FIRST_PARTITION_ID..);
    let spell = |(field, id): (DataField, i32)| json!({"name": field.name, "transform": "identity", "source-id": field.id, "field-id": id});
    fields.map(spell).collect()
}

/// Whether Iceberg readers take a file with the columns `stored` for what Paimon reads it as.
pub fn reads_alike(stored: &[DataField], current: &[DataField]) -> bool {
    stored.iter().all(|old| {
        let new = current.iter().find(|new| new.id == old.id);
        unfit_type(old).is_none()
            && new.is_none_or(|new| promotes(&old.data_type.kind, &new.data_type.kind))
    })
}

fn promotes(old: &TypeKind, new: &TypeKind) -> bool {
    use TypeKind::*;
    match (old, new) {
        (Array(old), Array(new)) | (Map(_, old), Map(_, new)) => promotes(&old.kind, &new.kind),
        (Row(old), Row(new)) => reads_alike(old, new),
        (Multiset(_), Multiset(_)) | (TinyInt | SmallInt | Int, BigInt) | (Float, Double) => true,
        (Decimal { scale: old, .. }, Decimal { scale: new, .. }) => old == new,
        _ => primitive(old) == primitive(new),
    }
}
