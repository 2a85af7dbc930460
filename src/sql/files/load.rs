//! Fits a query over files to the columns of the table that it fills.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result, ScalarValue, plan_err};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::functions_aggregate::expr_fn::min;
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, LogicalPlan, LogicalPlanBuilder, Union, cast, lit,
};
use datafusion::sql::sqlparser::ast::{Ident, Query, SelectItem, SetExpr, TableFactor};
use itertools::Itertools;

use super::{FileTable, InputFormat, text};
use crate::format::types::DataField;
use crate::sql::compat::column_behind;
use crate::sql::compat::machinery::plans::{columns_of, project};
use crate::sql::names::pick;

/// Whether the query is `SELECT * FROM 'path'`, with any further clauses.
pub fn selects_all(query: &Query) -> bool {
    let SetExpr::Select(select) = &*query.body else { return false };
    let is_path = |table: &TableFactor| matches!(table, TableFactor::Table { name, .. } if name.to_string().contains(['\'', '"', '`']));
    matches!(&select.projection[..], [SelectItem::Wildcard(_)])
        && matches!(&select.from[..], [only] if only.joins.is_empty() && is_path(&only.relation))
}

/// Fits a query over files to a table. The outputs of the returned plan go into `fields` by
/// position.
pub fn for_columns(
    mut plan: LogicalPlan,
    selects_all: bool,
    fields: &[&DataField],
) -> Result<LogicalPlan> {
    if let Some(table) = only_source(&plan).filter(|_| selects_all) {
        plan = by_name(plan, &table, fields)?;
    }
    let outputs = plan.schema().columns();
    if outputs.len() != fields.len() || !plan.exists(|node| Ok(file_table(node).is_some()))? {
        return Ok(plan);
    }
    let wanted = outputs.iter().cloned().zip(fields.iter().copied()).collect_vec();
    let plan = with_texts(plan, &wanted)?;
    let value = |(output, field): (Column, &DataField)| match text_in(&plan, field) {
        Some(text) => text.alias_qualified(output.relation, output.name),
        None => Expr::Column(output),
    };
    let values = wanted.into_iter().map(value).collect_vec();
    LogicalPlanBuilder::from(plan).project(values)?.build()
}

/// Like [`for_columns`], for an UPDATE or MERGE, whose new values are expressions over `rows`.
pub fn for_values(rows: LogicalPlan, values: Vec<(&mut Expr, &DataField)>) -> Result<LogicalPlan> {
    if !rows.exists(|node| Ok(file_table(node).is_some()))? {
        return Ok(rows);
    }
    let copied = values.iter().filter(|(_, field)| field.data_type.kind.is_string());
    let copied = copied.filter_map(|(value, field)| Some((value.try_as_col()?.clone(), *field)));
    let wanted = copied.unique_by(|(_, field)| field.id).collect_vec();
    let rows = with_texts(rows, &wanted)?;
    for (value, field) in values {
        let is_copy = |(column, own): &(Column, &DataField)| {
            own.id == field.id && value.try_as_col() == Some(column)
        };
        if wanted.iter().any(is_copy)
            && let Some(text) = text_in(&rows, field)
        {
            *value = text;
        }
    }
    Ok(rows)
}

fn file_table(plan: &LogicalPlan) -> Option<FileTable> {
    let LogicalPlan::TableScan(scan) = plan else { return None };
    source_as_provider(&scan.source).ok()?.downcast_ref::<FileTable>().cloned()
}

fn only_source(plan: &LogicalPlan) -> Option<FileTable> {
    match plan.inputs()[..] {
        [input] => only_source(input),
        _ => file_table(plan),
    }
}

/// Where each wanted name is among the given ones. `First Name` will do for `first_name`.
pub(super) fn places_by_name(wanted: &[&str], given: &[&str]) -> Vec<Option<usize>> {
    let letters = |name: &str| name.to_lowercase().replace([' ', '_', '-'], "");
    let place_of = |name: &&str| match pick(&Ident::new(*name), given.iter().copied()) {
        Some(found) => given.iter().position(|other| *other == found),
        None => {
            let is_alike =
                |other: &&str| !wanted.contains(other) && letters(other) == letters(name);
            given.iter().positions(is_alike).exactly_one().ok()
        }
    };
    wanted.iter().map(place_of).collect()
}

/// Matches the columns of `SELECT *` to the table's by name where it can, since the user did not
/// choose their order. JSON keys have no order at all.
fn by_name(plan: LogicalPlan, table: &FileTable, fields: &[&DataField]) -> Result<LogicalPlan> {
    let (path, is_json) = (table.request.path(), table.files.listing.format == "json");
    let outputs = plan.schema().columns();
    let names = || outputs.iter().map(|output| output.name.as_str());
    let wanted = fields.iter().map(|field| field.name.as_str()).collect_vec();
    let places = places_by_name(&wanted, &names().collect_vec());
    let unknown = (0..outputs.len()).find(|&place| !places.contains(&Some(place)));
    let is_as_wide = outputs.len() == fields.len();
    if unknown.is_none() && (is_as_wide || is_json) && places.iter().flatten().all_unique() {
        let values = places.iter().zip(fields).map(|(place, field)| {
            let value = place.map(|place| Expr::Column(outputs[place].clone()));
            value.unwrap_or(lit(ScalarValue::Null)).alias(&field.name)
        });
        return LogicalPlanBuilder::from(plan).project(values)?.build();
    }
    if outputs.is_empty() {
        return plan_err!("'{path}' is empty: it has not even a header");
    }
    let (given, wanted) = (names().join(", "), wanted.join(", "));
    let is_in_order = places.iter().enumerate().all(|(at, place)| place.is_none_or(|it| it == at));
    if is_json || !is_as_wide || !is_in_order {
        return plan_err!(
            "'{path}' has the columns ({given}), which do not match ({wanted}): \
             list the ones to load, as in INSERT INTO t (a, b) SELECT x, y"
        );
    }
    // A first row of values could have passed for a header only if each cell is text or a NULL.
    let could_be_value = |(name, field): (&str, &&DataField)| {
        field.data_type.kind.is_string()
            || name.starts_with("column_")
            || ["null", "\\N", "NA", "N/A", "None", "NaN"]
                .iter()
                .any(|it| it.eq_ignore_ascii_case(name))
    };
    let could_be_values =
        places.iter().all(Option::is_none) && names().zip(fields).all(could_be_value);
    if could_be_values
        && matches!(&table.files.format, InputFormat::Text(text) if text.assumes_header())
    {
        return plan_err!(
            "the first row of '{path}' ({given}) names none of ({wanted}): {}",
            text::SAY_IF_HEADER
        );
    }
    Ok(plan)
}

/// Adds a column with the file's own text for each wanted output that comes straight from a text
/// file. A guessed type would make `1.50` into 1.5 on its way to a STRING column. The guessed
/// column stays, so that a WHERE or an ORDER BY means what it does in any query.
fn with_texts(plan: LogicalPlan, wanted: &[(Column, &DataField)]) -> Result<LogicalPlan> {
    if !plan.exists(|node| Ok(file_table(node).is_some()))? {
        return Ok(plan);
    }
    let place = |output: &Column| plan.schema().maybe_index_of_column(output);
    let wanted = wanted.iter().filter_map(|(output, field)| Some((place(output)?, *field)));
    let mut wanted = wanted.collect_vec();
    if let (LogicalPlan::TableScan(scan), Some(mut table)) = (&plan, file_table(&plan)) {
        for (place, field) in wanted {
            table.needs_values |= !field.data_type.nullable;
            let text = text::declared(&table.columns[place], text_name(field), field);
            let is_text = matches!(table.files.format, InputFormat::Text(_));
            table.columns.extend(text.filter(|_| is_text));
        }
        let source = provider_as_source(Arc::new(table));
        return LogicalPlanBuilder::scan(scan.table_name.clone(), source, None)?.build();
    }
    let below = match &plan {
        LogicalPlan::Projection(projection) => {
            let source = |place: usize| column_behind(&projection.expr[place]).cloned();
            let below = wanted.iter().filter_map(|&(place, field)| Some((source(place)?, field)));
            let input = with_texts((*projection.input).clone(), &below.collect_vec())?;
            let texts = wanted.iter().filter_map(|(_, field)| text_in(&input, field));
            let values = projection.expr.iter().cloned().chain(texts).collect();
            return project(input, values);
        }
        LogicalPlan::Union(union) => return Ok(union_with_texts(union, &wanted)?.unwrap_or(plan)),
        LogicalPlan::Aggregate(groups) => return aggregate_with_texts(groups, &wanted),
        LogicalPlan::SubqueryAlias(alias) => alias.input.schema().columns(),
        LogicalPlan::Distinct(Distinct::All(_)) => {
            // Two spellings of a number are two values only as text.
            wanted.retain(|(_, field)| field.data_type.kind.is_string());
            plan.schema().columns()
        }
        LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Window(_)
        | LogicalPlan::Join(_) => plan.schema().columns(),
        _ => return Ok(plan),
    };
    let below = wanted.iter().map(|&(place, field)| (below[place].clone(), field)).collect_vec();
    let node = plan.map_children(|input| with_texts(input, &below).map(Transformed::yes))?;
    node.data.recompute_schema()
}

/// Adds the file's text of each wanted group key, taken from one of the group's rows.
fn aggregate_with_texts(groups: &Aggregate, wanted: &[(usize, &DataField)]) -> Result<LogicalPlan> {
    let key = |place: usize| column_behind(groups.group_expr.get(place)?).cloned();
    let strings = wanted.iter().filter(|(_, field)| field.data_type.kind.is_string());
    let below = strings.filter_map(|&(place, field)| Some((key(place)?, field))).collect_vec();
    let input = with_texts((*groups.input).clone(), &below)?;
    let text = |&(_, field): &(Column, &DataField)| {
        Some(min(text_in(&input, field)?).alias(text_name(field)))
    };
    let values = groups.aggr_expr.iter().cloned().chain(below.iter().filter_map(text)).collect();
    Aggregate::try_new(Arc::new(input), groups.group_expr.clone(), values)
        .map(LogicalPlan::Aggregate)
}

/// Adds a text column to a union if each input has the file's text or a string there.
fn union_with_texts(union: &Union, wanted: &[(usize, &DataField)]) -> Result<Option<LogicalPlan>> {
    let mut inputs = Vec::new();
    for input in &union.inputs {
        let own = input.schema().columns();
        let below = wanted.iter().map(|&(place, field)| (own[place].clone(), field)).collect_vec();
        inputs.push((with_texts((**input).clone(), &below)?, columns_of(input)));
    }
    for &(place, field) in wanted.iter().filter(|(_, field)| field.data_type.kind.is_string()) {
        let text = |(input, own): &(LogicalPlan, Vec<Expr>)| {
            let is_string = input.schema().field(place).data_type().is_string();
            let text = text_in(input, field).or_else(|| is_string.then(|| own[place].clone()))?;
            Some(cast(text, DataType::Utf8).alias(text_name(field)))
        };
        let texts: Option<Vec<_>> = inputs.iter().map(text).collect();
        for ((_, own), text) in inputs.iter_mut().zip(texts.into_iter().flatten()) {
            own.push(text);
        }
    }
    if inputs[0].1.len() == union.schema.fields().len() {
        return Ok(None);
    }
    let inputs = inputs.into_iter().map(|(input, columns)| project(input, columns).map(Arc::new));
    Ok(Some(LogicalPlan::Union(Union::try_new_with_loose_types(inputs.try_collect()?)?)))
}

fn text_name(field: &DataField) -> String {
    format!("__text_of_{}", field.name)
}

fn text_in(plan: &LogicalPlan, field: &DataField) -> Option<Expr> {
    let (relation, text) =
        plan.schema().qualified_field_with_unqualified_name(&text_name(field)).ok()?;
    Some(Expr::Column(Column::from((relation, text))))
}
