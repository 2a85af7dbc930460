//! Builds a column's array from the text of its values.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, NullArray, StringArray, StringBuilder};
use datafusion::arrow::datatypes::{DataType as ArrowType, Field};
use datafusion::common::{Result, exec_err};

use super::number::with_point;
use crate::format::types::{DataField, DataType, TypeKind};
use crate::source::column::ColumnBuilder;
use crate::sql::files::InputColumn;

pub(super) fn guessed(name: &str, place: usize, kind: Option<TypeKind>) -> InputColumn {
    let data_type = kind.clone().map_or(ArrowType::Null, |kind| kind.nullable().to_nested_arrow());
    InputColumn { field: Field::new(name, data_type, true), place, kind, is_declared: false }
}

/// A column with the file's own text, for loading into `target`. `None` if the guessed values will
/// do: all are NULL, or both types are numbers or booleans.
pub(in crate::sql::files) fn declared(
    guessed: &InputColumn,
    name: String,
    target: &DataField,
) -> Option<InputColumn> {
    let target = &target.data_type.kind;
    let is_quantity = |kind: &TypeKind| is_number(kind) || *kind == TypeKind::Boolean;
    if guessed.kind.as_ref().is_none_or(|kind| is_quantity(kind) && is_quantity(target)) {
        return None;
    }
    let field = Field::new(name, with_text_leaves(target).to_nested_arrow(), true);
    Some(InputColumn { field, kind: Some(target.clone()), is_declared: true, ..*guessed })
}

/// The text of a column that is then cast to the field's type.
pub(in crate::sql::files) fn for_cast(place: usize, target: &Field) -> InputColumn {
    let kind =
        DataType::from_arrow(target.data_type(), true).map_or(TypeKind::STRING, |it| it.kind);
    let field = Field::new(target.name(), with_text_leaves(&kind).to_nested_arrow(), true);
    InputColumn { field, place, kind: Some(kind), is_declared: true }
}

fn is_number(kind: &TypeKind) -> bool {
    kind.is_integer() || kind.is_float() || matches!(kind, TypeKind::Decimal { .. })
}

fn with_text_leaves(kind: &TypeKind) -> DataType {
    let inner = |inner: &DataType| Box::new(with_text_leaves(&inner.kind));
    let field = |field: &DataField| DataField::new(0, &field.name, *inner(&field.data_type));
    match kind {
        TypeKind::Array(element) => TypeKind::Array(inner(element)),
        TypeKind::Multiset(element) => TypeKind::Multiset(inner(element)),
        TypeKind::Map(key, value) => TypeKind::Map(inner(key), inner(value)),
        TypeKind::Row(fields) => TypeKind::Row(fields.iter().map(field).collect()),
        _ => TypeKind::STRING,
    }
    .nullable()
}

pub(super) fn array<'a>(
    column: &InputColumn,
    name: &str,
    rows: usize,
    values: impl Iterator<Item = Option<Cow<'a, str>>>,
    decimal_comma: bool,
) -> Result<ArrayRef> {
    let Some(kind) = &column.kind else { return Ok(Arc::new(NullArray::new(rows))) };
    if kind.is_string() || kind.is_binary() {
        let texts: StringArray = values.collect();
        return match kind.is_binary().then(|| texts.iter().flatten().find(|it| is_hex(it))) {
            Some(Some(value)) => exec_err!(
                "the value '{value}' of {name} may be bytes in hex, as COPY writes them: select \
                 decode({name}, 'hex') if so, and CAST({name} AS BYTEA) for the bytes of the text"
            ),
            _ => Ok(Arc::new(texts)),
        };
    }
    let decimal_comma = decimal_comma && is_number(kind);
    if column.is_declared && !kind.is_nested() {
        let mut texts = StringBuilder::with_capacity(rows, 8 * rows);
        for value in values {
            match trimmed(value.as_deref(), decimal_comma) {
                Some(value) => texts.append_value(for_writer(&value, kind, name, decimal_comma)?),
                None => texts.append_null(),
            }
        }
        return Ok(Arc::new(texts.finish()));
    }
    let built = if column.is_declared { with_text_leaves(kind).kind } else { kind.clone() };
    let mut builder = ColumnBuilder::new(&built, None);
    for value in values {
        match trimmed(value.as_deref(), decimal_comma) {
            Some(value) => builder.text(&value),
            None => builder.null(),
        }
    }
    let built = builder.finish(rows);
    match built.unfit.first() {
        Some(unfit) => exec_err!("the value {} of {name} does not fit {kind}", unfit.value),
        None => Ok(built.values),
    }
}

fn is_hex(value: &str) -> bool {
    !value.is_empty()
        && value.len().is_multiple_of(2)
        && value.bytes().all(|it| it.is_ascii_hexdigit())
}

/// Where a value is not text, the spaces around it mean nothing, and a blank one is NULL.
fn trimmed(value: Option<&str>, decimal_comma: bool) -> Option<Cow<'_, str>> {
    let value = value.map(str::trim_ascii).filter(|value| !value.is_empty())?;
    Some(if decimal_comma { with_point(value) } else { value.into() })
}

/// Prepares a value for the table's writer, which parses it. Common misfits are refused here, where
/// the error can name the option or function that helps.
fn for_writer<'a>(
    value: &'a str,
    kind: &TypeKind,
    name: &str,
    decimal_comma: bool,
) -> Result<&'a str> {
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let is_timestamp = matches!(kind, TypeKind::Timestamp(_) | TypeKind::TimestampLtz(_));
    let advice = match value.as_bytes() {
        bytes if is_number(kind) && bytes.contains(&b',') => match decimal_comma {
            true => "remove the marks between its thousands with replace()".to_owned(),
            false => {
                "if its comma is a decimal mark, add /*+ OPTIONS('decimal_comma' = 'true') */, \
                      and otherwise remove it with replace()"
                    .to_owned()
            }
        },
        b"NA" | b"N/A" | b"NULL" | b"null" | b"None" | b"\\N" => {
            format!("if it stands for NULL, add /*+ OPTIONS('null_value' = '{value}') */")
        }
        // pandas writes the integers of a column as 1.0 if one of them is missing.
        [_, .., b'.', b'0'] if kind.is_integer() => return Ok(&value[..value.len() - 2]),
        _ if !is_timestamp && *kind != TypeKind::Date => return Ok(value),
        [_, b'/' | b'.' | b'-', ..]
        | [_, _, b'/' | b'.' | b'-' | b' ', ..]
        | [_, _, _, _, b'/', ..] => {
            format!("say how it is spelt, as in to_timestamp({name}, '%d/%m/%Y')")
        }
        bytes if bytes.len() > 8 && is_digits(value) => {
            format!("if it counts milliseconds, as pandas does, use to_timestamp_millis({name})")
        }
        _ => return Ok(value),
    };
    let value = if decimal_comma { with_point(value) } else { value.into() };
    exec_err!("the value '{value}' of {name} does not fit {kind}: {advice}")
}
