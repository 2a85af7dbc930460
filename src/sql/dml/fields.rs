//! The places that a statement can assign: columns, and the fields of a ROW column.

use datafusion::common::{Result, plan_err};
use datafusion::functions::core::expr_fn::{get_field, named_struct};
use datafusion::logical_expr::{Expr, lit};
use datafusion::sql::sqlparser::ast::{Ident, ObjectName};
use itertools::Itertools;

use super::scope::DmlTarget;
use crate::format::types::{DataField, TypeKind};
use crate::sql::names::pick;

/// A column's position, then that of each field within it.
pub type FieldPath = Vec<usize>;

pub(super) fn place_of(target: &DmlTarget, name: &ObjectName) -> Result<FieldPath> {
    let (table, fields) = (target.table().name(), &target.table().schema().fields);
    let words: Vec<_> = name.0.iter().filter_map(|part| part.as_ident()).collect();
    let is_target = |word: &&Ident| word.value.eq_ignore_ascii_case(target.qualifier.table());
    let starts = words.iter().positions(is_target).map(|qualifier| qualifier + 1).chain([0]);
    match starts.filter_map(|start| follow(fields, &words[start..])).next() {
        Some(place) => Ok(place),
        None => plan_err!(
            "{table} has no column {name}: it has {}",
            fields.iter().map(|field| &field.name).join(", ")
        ),
    }
}

fn follow(fields: &[DataField], path: &[&Ident]) -> Option<FieldPath> {
    let (word, rest) = path.split_first()?;
    let name = pick(word, fields.iter().map(|field| field.name.as_str()))?;
    let position = fields.iter().position(|field| field.name == name)?;
    let within = if rest.is_empty() { vec![] } else { follow(fields_of(&fields[position]), rest)? };
    Some([vec![position], within].concat())
}

fn fields_of(row: &DataField) -> &[DataField] {
    if let TypeKind::Row(fields) = &row.data_type.kind { fields } else { &[] }
}

pub fn field_at<'a>(columns: &'a [DataField], place: &[usize]) -> &'a DataField {
    place[1..].iter().fold(&columns[place[0]], |row, position| &fields_of(row)[*position])
}

/// The new value of the field at `place`, whose old one is `old`, after the given assignments.
pub fn assigned_value(
    field: &DataField,
    place: &[usize],
    old: Expr,
    values: &[(FieldPath, Expr)],
) -> Expr {
    match values.iter().find(|(assigned, _)| assigned.starts_with(place)) {
        None => old,
        Some((assigned, value)) if assigned.len() == place.len() => value.clone(),
        Some(_) => {
            let pair = |(position, inner): (usize, &DataField)| {
                let old = get_field(old.clone(), inner.name.as_str());
                let value = assigned_value(inner, &[place, &[position]].concat(), old, values);
                [lit(inner.name.as_str()), value]
            };
            named_struct(fields_of(field).iter().enumerate().flat_map(pair).collect())
        }
    }
}
