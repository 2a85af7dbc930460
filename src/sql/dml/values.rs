//! Matches the values of one clause to the columns of the target.

use std::collections::BTreeMap;

use datafusion::common::{Column, Result, ScalarValue, plan_err};
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use datafusion::sql::sqlparser::ast::{self, ObjectName};
use itertools::Itertools;

use super::fields::{FieldPath, assigned_value, field_at, place_of};
use super::scope::{DmlPlanner, DmlTarget, FromWhere};
use super::syntax::{ClauseValues, ParsedClause};
use crate::format::fit::default_value;
use crate::format::types::DataField;
use crate::sql::values::is_default;
use crate::sql::zone;
use crate::write::dml::{Action, Clause};

/// Returns the rows of the scope, and the clause over them. `source` is what `*` chooses from.
pub(super) async fn bind(
    planner: &DmlPlanner,
    target: &DmlTarget,
    scope: &FromWhere,
    form: ParsedClause,
    source: &[Column],
) -> Result<(LogicalPlan, Clause)> {
    let fields = &target.table().schema().fields;
    let mut given: Vec<(FieldPath, Expr)> = Vec::new();
    let written = match form.values {
        ClauseValues::Named(pairs) => placed(target, pairs, form.action)?,
        ClauseValues::InOrder(row) if row.len() == fields.len() => {
            row.into_iter().enumerate().map(|(position, value)| (vec![position], value)).collect()
        }
        ClauseValues::InOrder(row) => {
            let table = target.table().name();
            return plan_err!(
                "MERGE's INSERT has {} values, but {table} has {} columns",
                row.len(),
                fields.len()
            );
        }
        ClauseValues::Star => {
            for (position, field) in fields.iter().enumerate() {
                given.push((vec![position], source_column_for(field, source)?));
            }
            Vec::new()
        }
    };
    let (defaulted, written): (Vec<_>, Vec<_>) =
        written.into_iter().partition(|(_, value)| is_default(value));
    for (place, _) in defaulted {
        let value = default_of(field_at(fields, &place))?;
        given.push((place, value));
    }
    let (places, mut exprs): (Vec<_>, Vec<_>) = written.into_iter().unzip();
    exprs.extend(form.condition);
    let (rows, mut planned) = planner.select(scope, exprs).await?;
    let condition = planned.split_off(places.len()).pop();
    given.extend(places.into_iter().zip(planned));

    let mut values = BTreeMap::new();
    for (position, field) in fields.iter().enumerate() {
        if given.iter().any(|(place, _)| place[0] == position) {
            let old = target.pinned.column(&target.qualifier, position);
            let value = assigned_value(field, &[position], old, &given);
            values.insert(position, zone::for_column(value, field, planner.zone()));
        } else if form.action == Action::Insert {
            values.insert(position, default_of(field)?);
        }
    }
    Ok((rows, Clause { condition, action: form.action, values }))
}

fn default_of(field: &DataField) -> Result<Expr> {
    Ok(lit(default_value(field)?.unwrap_or(ScalarValue::Null)))
}

fn placed(
    target: &DmlTarget,
    pairs: Vec<(ObjectName, ast::Expr)>,
    action: Action,
) -> Result<Vec<(FieldPath, ast::Expr)>> {
    let mut values: Vec<(FieldPath, _)> = Vec::new();
    for (name, value) in pairs {
        let place = place_of(target, &name)?;
        if values.iter().any(|(other, _)| other.starts_with(&place) || place.starts_with(other)) {
            return plan_err!("column {name} is given two values");
        } else if action == Action::Insert && place.len() > 1 {
            return plan_err!("cannot insert {name}, a part of a column: give the whole column");
        }
        values.push((place, value));
    }
    Ok(values)
}

/// The source column that `*` takes for a column of the target.
fn source_column_for(field: &DataField, source: &[Column]) -> Result<Expr> {
    let exact = source.iter().filter(|column| column.name == field.name).exactly_one().ok();
    let in_any_case = source.iter().filter(|column| column.name.eq_ignore_ascii_case(&field.name));
    match exact.or(in_any_case.exactly_one().ok()) {
        Some(column) => Ok(Expr::Column(column.clone())),
        None => plan_err!(
            "MERGE's * needs exactly one source column named {}: add it to the source, or name the columns",
            field.name
        ),
    }
}
