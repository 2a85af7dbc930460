//! Finds the field or type that a path names, at any depth.

use datafusion::common::{Result, plan_err};

use super::ColumnPosition;
use super::validate::find;
use crate::format::types::{DataField, DataType, TypeKind};

fn no_such_column<T>(path: &[String]) -> Result<T> {
    plan_err!("there is no column {}", path.join("."))
}

pub(super) fn type_at<'a>(
    fields: &'a mut [DataField],
    path: &[String],
) -> Result<&'a mut DataType> {
    let Some(index) = path.first().and_then(|name| find(fields, name)) else {
        return no_such_column(path);
    };
    let mut data_type = &mut fields[index].data_type;
    for name in &path[1..] {
        data_type = match &mut data_type.kind {
            TypeKind::Array(element) if name.eq_ignore_ascii_case("element") => element,
            TypeKind::Map(_, value) if name.eq_ignore_ascii_case("value") => value,
            TypeKind::Map(..) if name.eq_ignore_ascii_case("key") => {
                return plan_err!(
                    "cannot change {}: the key of a map stays as it is",
                    path.join(".")
                );
            }
            TypeKind::Row(fields) => match find(fields, name) {
                Some(index) => &mut fields[index].data_type,
                None => return no_such_column(path),
            },
            _ => return no_such_column(path),
        };
    }
    Ok(data_type)
}

/// The fields of the ROW at `path`, or the table's columns if it is empty.
pub(super) fn fields_at<'a>(
    fields: &'a mut Vec<DataField>,
    path: &[String],
) -> Result<&'a mut Vec<DataField>> {
    if path.is_empty() {
        return Ok(fields);
    }
    match &mut type_at(fields, path)?.kind {
        TypeKind::Row(fields) => Ok(fields),
        other => plan_err!(
            "{} is {other}, not a ROW: step into an ARRAY with .element and into a MAP with .value",
            path.join(".")
        ),
    }
}

/// The field at `path`, as a place among its siblings.
pub(super) fn locate<'a>(
    fields: &'a mut Vec<DataField>,
    path: &[String],
) -> Result<(&'a mut Vec<DataField>, usize)> {
    let Some((name, parent)) = path.split_last() else { return no_such_column(path) };
    let siblings = fields_at(fields, parent)?;
    match find(siblings, name) {
        Some(index) => Ok((siblings, index)),
        None => no_such_column(path),
    }
}

pub(super) fn insert(
    siblings: &mut Vec<DataField>,
    field: DataField,
    position: &ColumnPosition,
) -> Result<()> {
    let place_of = |name: &String| {
        find(siblings, name).map_or_else(|| no_such_column(std::slice::from_ref(name)), Ok)
    };
    let index = match position {
        ColumnPosition::First => 0,
        ColumnPosition::Before(name) => place_of(name)?,
        ColumnPosition::After(name) => place_of(name)? + 1,
        ColumnPosition::Last => siblings.len(),
    };
    siblings.insert(index, field);
    Ok(())
}
