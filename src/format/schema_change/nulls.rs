//! Finds the stored NULLs that a column's new type would forbid, at any depth.

use datafusion::arrow::array::ArrayRef;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};

use crate::format::cast::evolve;
use crate::format::fit::fit;
use crate::format::types::{DataField, DataType, TypeKind};

/// Whether `new` is NOT NULL anywhere that `old` is not.
pub fn forbids_more(old: &DataType, new: &DataType) -> bool {
    let within = match (&old.kind, &new.kind) {
        (TypeKind::Array(old), TypeKind::Array(new))
        | (TypeKind::Map(_, old), TypeKind::Map(_, new)) => forbids_more(old, new),
        (TypeKind::Row(old), TypeKind::Row(new)) => old.iter().any(|old| {
            new.iter().any(|new| new.id == old.id && forbids_more(&old.data_type, &new.data_type))
        }),
        _ => false,
    };
    within || old.nullable && !new.nullable
}

/// `values` are of the type `old`.
pub fn has_forbidden_null(values: &ArrayRef, old: &DataType, new: &DataType) -> Result<bool> {
    let values = evolve(values, old, &lenient(new))?;
    Ok(fit(&values, &DataField::new(0, "", new.clone())).is_err())
}

/// The error for a stored NULL in a NOT NULL column. That can happen because other engines set NOT
/// NULL without checking the rows, and older snapshots keep their NULLs.
pub fn stored_null(column: &str) -> DataFusionError {
    exec_datafusion_err!(
        "a stored row holds NULL in {column}, where its type now says NOT NULL: allow NULL there \
         again with ALTER TABLE"
    )
}

/// The same type, but taking NULLs everywhere.
fn lenient(data_type: &DataType) -> DataType {
    let field =
        |field: &DataField| DataField { data_type: lenient(&field.data_type), ..field.clone() };
    let kind = match &data_type.kind {
        TypeKind::Array(element) => TypeKind::Array(Box::new(lenient(element))),
        TypeKind::Map(key, value) => TypeKind::Map(key.clone(), Box::new(lenient(value))),
        TypeKind::Row(fields) => TypeKind::Row(fields.iter().map(field).collect()),
        other => other.clone(),
    };
    kind.nullable()
}
