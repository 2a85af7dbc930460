//! Fits a query over files to the columns of the table that it fills.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result, ScalarValue, plan_err};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, LogicalPlanBuilder, Projection, lit};
use datafusion::sql::sqlparser::ast::{Ident, Query, SelectItem, SetExpr, TableFactor};
use itertools::Itertools;

use super::{FileTable, Format, text};
use crate::format::types::DataField;
use crate::sql::names::pick;

/// Whether the query is `SELECT * FROM 'path'`, with any further clauses.
pub fn selects_all(query: &Query) -> bool {
    let SetExpr::Select(select) = &*query.body else { return false };
    let is_path = |table: &TableFactor| matches!(table, TableFactor::Table { name, .. } if name.to_string().contains(['\'', '"', '`']));
    matches!(&select.projection[..], [SelectItem::Wildcard(_)])
        && matches!(&select.from[..], [only] if only.joins.is_empty() && is_path(&only.relation))
}

/// The outputs of the result go into `fields` by position.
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

/// Nobody chose the order of `*`, so names count for more. JSON keys have no order at all.
fn by_name(plan: LogicalPlan, table: &FileTable, fields: &[&DataField]) -> Result<LogicalPlan> {
    let (path, is_json) = (&table.request.path, table.files.listing.format == "json");
    let outputs = plan.schema().columns();
    let names = || outputs.iter().map(|output| output.name.as_str());
    let place_of = |field: &&DataField| {
        let name = pick(&Ident::new(&field.name), names())?;
        names().position(|other| other == name)
    };
    let places = fields.iter().map(place_of).collect_vec();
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
    let (given, wanted) = (names().join(", "), fields.iter().map(|field| &field.name).join(", "));
    let is_in_order = places.iter().enumerate().all(|(at, place)| place.is_none_or(|it| it == at));
    if is_json || !is_as_wide || !is_in_order {
        return plan_err!(
            "'{path}' has the columns ({given}), which do not match ({wanted}): \
             list the ones to load, as in INSERT INTO t (a, b) SELECT x, y"
        );
    }
    // Any other type would have given a first row of values away.
    let could_be_values = places.iter().all(Option::is_none)
        && fields.iter().all(|field| field.data_type.kind.is_string());
    if could_be_values && matches!(&table.files.format, Format::Text(text) if text.assumes_header())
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
    let place = |output: &Column| plan.schema().maybe_index_of_column(output);
    let wanted = wanted.iter().filter_map(|(output, field)| Some((place(output)?, *field)));
    let mut wanted = wanted.collect_vec();
    if let (LogicalPlan::TableScan(scan), Some(mut table)) = (&plan, file_table(&plan)) {
        for (place, field) in wanted {
            let text = text::declared(&table.columns[place], text_name(field), field);
            table.columns.extend(text.filter(|_| matches!(table.files.format, Format::Text(_))));
        }
        let source = provider_as_source(Arc::new(table));
        return LogicalPlanBuilder::scan(scan.table_name.clone(), source, None)?.build();
    }
    let below = match &plan {
        LogicalPlan::Projection(projection) => {
            let source =
                |place: usize| projection.expr[place].clone().unalias().try_as_col().cloned();
            let below = wanted.iter().filter_map(|&(place, field)| Some((source(place)?, field)));
            let input = with_texts((*projection.input).clone(), &below.collect_vec())?;
            let texts = wanted.iter().filter_map(|(_, field)| text_in(&input, field));
            let values = projection.expr.iter().cloned().chain(texts).collect();
            return Projection::try_new(values, Arc::new(input)).map(LogicalPlan::Projection);
        }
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
    plan.map_children(|input| with_texts(input, &below).map(Transformed::yes))?
        .data
        .recompute_schema()
}

fn text_name(field: &DataField) -> String {
    format!("__text_of_{}", field.name)
}

fn text_in(plan: &LogicalPlan, field: &DataField) -> Option<Expr> {
    let (relation, text) =
        plan.schema().qualified_field_with_unqualified_name(&text_name(field)).ok()?;
    Some(Expr::Column(Column::from((relation, text))))
}
