//! Plans the query that feeds an INSERT or a CREATE TABLE … AS.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::catalog::MemTable;
use datafusion::common::{Result, not_impl_err, plan_err};
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, Ident, Query, SelectItem, SetExpr, With};
use itertools::Itertools;

use super::ast::is_subquery;
use super::bind::{into_query, keep_digits};
use super::names::exactly;
use super::{files, query, values, zone};
use crate::format::types::DataField;
use crate::walk::walk_expressions;

/// Plans a query whose columns go, by position, into `fields`.
pub async fn plan_rows(
    state: &SessionState,
    mut query: Query,
    fields: &[&DataField],
) -> Result<LogicalPlan> {
    let with = query.with.take();
    if let Some(rows) = take_values(&mut query) {
        if !has_subquery(&rows) {
            let batch = values::batch(state, rows, fields)?;
            let rows = MemTable::try_new(batch.schema(), vec![vec![batch]])?;
            return LogicalPlanBuilder::scan("values", provider_as_source(Arc::new(rows)), None)?
                .build();
        }
        query = select_of(state, rows)?;
    }
    query.with = with;
    adapt_outputs(&mut query.body, fields);
    let selects_all = files::selects_all(&query);
    let plan = files::for_columns(plan_query(state, query).await?, selects_all, fields)?;
    let given = plan.schema().fields().iter().map(|field| field.name()).collect_vec();
    let wanted = fields.iter().map(|field| &field.name).collect_vec();
    let (given_list, wanted_list) = (given.iter().join(", "), wanted.iter().join(", "));
    if given.len() != wanted.len() {
        return plan_err!(
            "the query gives {} values ({given_list}) for the {} columns {wanted_list}",
            given.len(),
            wanted.len()
        );
    }
    if given != wanted && given.iter().sorted().eq(wanted.iter().sorted()) {
        log::warn!("columns are filled by position, so ({given_list}) goes into ({wanted_list})");
    }
    let columns = plan.schema().columns().into_iter().zip(fields).map(|(column, field)| {
        zone::for_column(Expr::Column(column), field, zone::of(state)).alias(&field.name)
    });
    LogicalPlanBuilder::from(plan).project(columns)?.build()
}

/// Puts the WITH that stood before an INSERT around the INSERT's query.
pub fn within(state: &SessionState, with: Option<With>, query: Query) -> Result<Query> {
    if with.is_none() {
        return Ok(query);
    }
    Ok(Query { with, body: Box::new(SetExpr::Query(Box::new(query))), ..any_query(state)? })
}

fn any_query(state: &SessionState) -> Result<Query> {
    into_query(state.sql_to_statement("SELECT 1", &Default::default())?)
}

/// Turns one row of VALUES into a SELECT. DataFusion evaluates VALUES while it plans, and so cannot
/// run a subquery there.
fn select_of(state: &SessionState, rows: Vec<Vec<ast::Expr>>) -> Result<Query> {
    let Ok([row]) = <[_; 1]>::try_from(rows) else {
        return not_impl_err!(
            "a subquery in VALUES of several rows is not supported: use SELECT … UNION ALL"
        );
    };
    let mut query = any_query(state)?;
    if let SetExpr::Select(select) = &mut *query.body {
        select.projection = row.into_iter().map(SelectItem::UnnamedExpr).collect();
    }
    Ok(query)
}

pub async fn plan_query(state: &SessionState, query: Query) -> Result<LogicalPlan> {
    let statement = Statement::Statement(Box::new(ast::Statement::Query(Box::new(query))));
    query::with_final_types(state, state.statement_to_plan(statement).await?)
}

fn has_subquery(rows: &Vec<Vec<ast::Expr>>) -> bool {
    let search = walk_expressions(rows, |expr| match is_subquery(expr) {
        true => ControlFlow::Break(()),
        false => ControlFlow::Continue(()),
    });
    search.is_break()
}

/// The rows of a query that is just VALUES.
fn take_values(query: &mut Query) -> Option<Vec<Vec<ast::Expr>>> {
    let is_bare = query.with.is_none() && query.order_by.is_none() && query.limit_clause.is_none();
    if !is_bare || query.fetch.is_some() || !query.pipe_operators.is_empty() {
        return None;
    }
    match &mut *query.body {
        SetExpr::Query(inner) => take_values(inner),
        SetExpr::Values(values) => Some(values.rows.drain(..).map(|row| row.content).collect()),
        _ => None,
    }
}

/// Gives the outputs distinct names, which DataFusion demands, and keeps literals exact.
fn adapt_outputs(body: &mut SetExpr, fields: &[&DataField]) {
    match body {
        SetExpr::Query(query) => adapt_outputs(&mut query.body, fields),
        SetExpr::SetOperation { left, right, .. } => {
            adapt_outputs(left, fields);
            adapt_outputs(right, fields);
        }
        SetExpr::Values(values) => {
            for (expr, field) in
                values.rows.iter_mut().flat_map(|row| row.content.iter_mut().zip(fields))
            {
                keep_digits(expr, &field.data_type.to_arrow());
            }
        }
        SetExpr::Select(select) => adapt_select_list(&mut select.projection, fields),
        _ => {}
    }
}

fn adapt_select_list(items: &mut [SelectItem], fields: &[&DataField]) {
    let is_wildcard = |item: &SelectItem| {
        matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..))
    };
    let (first_wildcard, count) = (items.iter().position(is_wildcard), items.len());
    let last_wildcard = items.iter().rposition(is_wildcard);
    let mut names = HashSet::new();
    for (index, item) in items.iter_mut().enumerate() {
        let (expr, alias) = match item {
            SelectItem::UnnamedExpr(expr) => (expr, None),
            SelectItem::ExprWithAlias { expr, alias } => (expr, Some(&*alias)),
            _ => continue,
        };
        // Between two wildcards, an output's position is not known yet.
        let position = match (first_wildcard, last_wildcard) {
            (Some(first), Some(last)) if index > first => {
                (fields.len() + index).checked_sub(count).filter(|_| index > last)
            }
            _ => Some(index),
        };
        if let Some(field) = position.and_then(|position| fields.get(position)) {
            keep_digits(expr, &field.data_type.to_arrow());
        }
        let name = alias.or(column_name(expr).filter(|_| first_wildcard.is_none()));
        if !name.is_some_and(|name| names.insert(name.value.to_lowercase())) {
            *item = SelectItem::ExprWithAlias {
                expr: expr.clone(),
                alias: exactly(format!("column {}", index + 1)),
            };
        }
    }
}

fn column_name(expr: &ast::Expr) -> Option<&Ident> {
    match expr {
        ast::Expr::Identifier(name) => Some(name),
        ast::Expr::CompoundIdentifier(parts) => parts.last(),
        _ => None,
    }
}
