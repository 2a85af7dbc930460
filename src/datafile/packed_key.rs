//! A delta-encoded copy of the first key column, which large files carry as their last column.
//!
//! A merge decodes every key, and unpacking deltas is several times as fast as decompressing plain
//! integers. The table's own columns cannot be stored so, because Java 0.9 reads no such encoding.
//! Other engines never ask for the copy, and a file reads the same without it.

use crate::format::schema::{KEY_FIELD_ID_START, PACKED_KEY_PREFIX, TableSchema};
use crate::format::types::{DataField, TypeKind};

/// The copy's field id, which no table column, `_KEY_` column or system column has.
const FIELD_ID: i32 = KEY_FIELD_ID_START - 2;

/// The key column that files of this schema may have a copy of, and the copy.
pub fn fields(schema: &TableSchema) -> Option<(DataField, DataField)> {
    let key = schema.key_fields().into_iter().next()?;
    let copy =
        DataField::new(FIELD_ID, format!("{PACKED_KEY_PREFIX}{}", key.name), key.data_type.clone());
    let is_integer = matches!(key.data_type.kind, TypeKind::Int | TypeKind::BigInt);
    (is_integer && !key.data_type.nullable && schema.field(&copy.name).is_none())
        .then_some((key, copy))
}

pub fn is_copy(field: &DataField) -> bool {
    field.id == FIELD_ID
}
