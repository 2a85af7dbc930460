//! What every list of columns must satisfy.

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use itertools::Itertools;

use crate::format::fit;
use crate::format::schema::is_reserved_name;
use crate::format::types::{DataField, DataType, TypeKind};

/// Keeps a schema file within the depth that JSON parsers accept.
const MAX_NESTING: usize = 32;

/// The place of the field with exactly this name, or else of the only one that differs by case.
pub(super) fn find(fields: &[DataField], name: &str) -> Option<usize> {
    let lower = name.to_lowercase();
    let by_case =
        || fields.iter().positions(|field| field.name.to_lowercase() == lower).exactly_one().ok();
    fields.iter().position(|field| field.name == name).or_else(by_case)
}

pub(super) fn check_columns(fields: &[DataField]) -> Result<()> {
    if fields.is_empty() {
        return plan_err!("a table needs at least one column");
    }
    if let Some(field) = fields.iter().find(|field| is_reserved_name(&field.name)) {
        return plan_err!("{} cannot name a column: Paimon reserves that name", field.name);
    }
    check_fields(fields, "", 0)
}

fn check_fields(fields: &[DataField], prefix: &str, depth: usize) -> Result<()> {
    if let Some(name) = fields.iter().map(|field| &field.name).duplicates().next() {
        return plan_err!("the column {prefix}{name} already exists");
    }
    for field in fields {
        let path = format!("{prefix}{}", field.name);
        if field.name.trim().is_empty() {
            return plan_err!("a column's name cannot be blank");
        }
        if depth > 0 && field.default_value.is_some() {
            return plan_err!("{path} cannot have a DEFAULT: only a top-level column can");
        }
        check_type(&field.data_type, &path, depth)?;
    }
    Ok(())
}

fn check_type(data_type: &DataType, path: &str, depth: usize) -> Result<()> {
    if depth > MAX_NESTING {
        return plan_err!("the type of {path} is nested more than {MAX_NESTING} deep");
    }
    match &data_type.kind {
        TypeKind::Array(element) | TypeKind::Multiset(element) => {
            check_type(element, path, depth + 1)
        }
        TypeKind::Map(key, value) => {
            check_type(key, path, depth + 1).and(check_type(value, path, depth + 1))
        }
        TypeKind::Row(fields) if fields.is_empty() => {
            plan_err!("the ROW {path} needs at least one field")
        }
        TypeKind::Row(fields) => check_fields(fields, &format!("{path}."), depth + 1),
        kind => {
            kind.check_bounds().map_err(|problem| plan_datafusion_err!("column {path}: {problem}"))
        }
    }
}

pub(super) fn check_defaults<'a>(fields: impl IntoIterator<Item = &'a DataField>) -> Result<()> {
    fields.into_iter().try_for_each(|field| fit::default_value(field).map(drop))
}
