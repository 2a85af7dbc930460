//! Gives a source's values the type of their target column, noting each that does not fit.

use std::sync::Arc;

use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType as ArrowType;
use datafusion::common::{Result, exec_err};

use crate::format::cast::{conform_to, is_widening, nested, to_text};
use crate::format::fit::fit;
use crate::format::types::{DataField, DataType, TypeKind};
use crate::format::variant;
use crate::source::ColumnBuilder;
use crate::source::change::{ColumnValues, Unfit};

/// The result has the Arrow form of `field`, and may hold NULLs even if `field` may not.
pub fn convert(
    column: ColumnValues,
    from: &TypeKind,
    field: &DataField,
    zone: Option<Tz>,
) -> Result<ColumnValues> {
    let ColumnValues { values, mut unfit, unchanged } = column;
    let kind = &field.data_type.kind;
    let mut values = match from == kind {
        _ if *kind == TypeKind::Variant && values.data_type().is_string() => {
            parse_json(&values, &mut unfit)?
        }
        true => values,
        false => Converter { zone }.convert(
            &values,
            from,
            kind,
            &relaxed(kind).to_arrow(),
            &mut unfit,
        )?,
    };
    if values.data_type() != &field.data_type.to_arrow() {
        values = fit(&values, &field.to_nullable())?;
    }
    unfit.sort_by_key(|unfit| (unfit.row, unfit.is_adjusted));
    unfit.dedup_by_key(|unfit| unfit.row);
    Ok(ColumnValues { values, unfit, unchanged })
}

fn parse_json(texts: &ArrayRef, unfit: &mut Vec<Unfit>) -> Result<ArrayRef> {
    let texts = cast(texts, &ArrowType::Utf8View)?;
    let texts = texts.as_string_view();
    variant::from_json(texts.iter(), |row, _| {
        unfit.push(Unfit { row, value: texts.value(row).to_owned(), is_adjusted: false });
        Ok(())
    })
}

struct Converter {
    zone: Option<Tz>,
}

/// The type with NULL allowed at every depth, since values that do not fit become NULL.
fn relaxed(kind: &TypeKind) -> DataType {
    let inner = |child: &DataType| Box::new(relaxed(&child.kind));
    let field = |field: &DataField| DataField {
        data_type: relaxed(&field.data_type.kind),
        ..field.clone()
    };
    TypeKind::nullable(match kind {
        TypeKind::Array(element) => TypeKind::Array(inner(element)),
        TypeKind::Map(key, value) => TypeKind::Map(inner(key), inner(value)),
        TypeKind::Row(fields) => TypeKind::Row(fields.iter().map(field).collect()),
        other => other.clone(),
    })
}

/// Moves notes about the children of a list or map to the rows that hold them.
fn in_parents(children: Vec<Unfit>, offsets: &[i32]) -> impl Iterator<Item = Unfit> {
    children.into_iter().map(|child| {
        let row = offsets.partition_point(|offset| *offset as usize <= child.row) - 1;
        Unfit { row, ..child }
    })
}

impl Converter {
    fn convert(
        &self,
        values: &ArrayRef,
        from: &TypeKind,
        to: &TypeKind,
        target: &ArrowType,
        unfit: &mut Vec<Unfit>,
    ) -> Result<ArrayRef> {
        use TypeKind::*;
        let (mut in_keys, mut in_values) = (Vec::new(), Vec::new());
        let converted = match (from, to) {
            _ if from == to => Arc::clone(values),
            (Array(from), Array(to)) => {
                let list = nested::map_list(values, target, |elements, target| {
                    self.convert(elements, &from.kind, &to.kind, target, &mut in_values)
                })?;
                unfit.extend(in_parents(in_values, list.as_list::<i32>().offsets()));
                list
            }
            (Map(from_key, from), Map(to_key, to)) => {
                let keys = |keys: &ArrayRef, target: &ArrowType| match self.convert(
                    keys,
                    &from_key.kind,
                    &to_key.kind,
                    target,
                    &mut in_keys,
                )? {
                    keys if keys.null_count() == 0 => Ok(keys),
                    _ => exec_err!("a map has a key that does not fit {}", to_key.kind),
                };
                let map = nested::map_entries(values, target, keys, |values, target| {
                    self.convert(values, &from.kind, &to.kind, target, &mut in_values)
                })?;
                in_keys.extend(in_values);
                unfit.extend(in_parents(in_keys, map.as_map().offsets()));
                map
            }
            (Row(from), Row(to)) => nested::build_row(values.as_struct(), target, |at, target| {
                let Some(source) = from.iter().position(|source| source.name == to[at].name) else {
                    return Ok(new_null_array(target, values.len()));
                };
                let (child, from) =
                    (nested::child(values.as_struct(), source)?, &from[source].data_type.kind);
                self.convert(&child, from, &to[at].data_type.kind, target, unfit)
            })?,
            // A finer unit has a smaller range, so timestamps are parsed again, which checks it.
            (Timestamp(_) | TimestampLtz(_), _) if values.data_type() != target => {
                self.reparse(values, from, to, unfit)?
            }
            _ if is_widening(from, to) => cast(values, target)?,
            _ => self.reparse(values, from, to, unfit)?,
        };
        conform_to(&converted, target)
    }

    /// Converts through text, so that the sources' parser decides which values fit the type.
    fn reparse(
        &self,
        values: &ArrayRef,
        from: &TypeKind,
        to: &TypeKind,
        unfit: &mut Vec<Unfit>,
    ) -> Result<ArrayRef> {
        let mut builder = ColumnBuilder::new(to, self.zone.filter(|_| from.is_string()));
        if from.is_binary() {
            for value in values.as_binary::<i32>() {
                match value {
                    Some(bytes) => builder.bytes(bytes),
                    None => builder.null(),
                }
            }
        } else {
            for value in cast(&to_text(values, from)?, &ArrowType::Utf8View)?.as_string_view() {
                match value {
                    Some(text) => builder.text(text),
                    None => builder.null(),
                }
            }
        }
        let column = builder.finish(values.len());
        unfit.extend(column.unfit);
        Ok(column.values)
    }
}
