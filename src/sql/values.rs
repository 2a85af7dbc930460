//! Evaluates constants for the columns that they go into.
//!
//! DataFusion would first give all the rows of VALUES one type, which can lose digits, and its
//! casts name no column when they fail.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion::arrow::compute::concat;
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{ColumnarValue, Expr};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::sqlparser::ast::{self, ExprWithAlias};
use itertools::Itertools;

use super::bind::keep_digits;
use super::compat::coerce_expression;
use super::zone;
use crate::format::arrow::arrow_schema;
use crate::format::fit::{default_value, fit_in_zone};
use crate::format::types::DataField;

/// The value of an expression that names no column.
pub fn constant(state: &SessionState, expr: ast::Expr) -> Result<ScalarValue> {
    let no_columns = DFSchema::empty();
    let expr = match state
        .create_logical_expr_from_sql_expr(ExprWithAlias { expr, alias: None }, &no_columns)?
    {
        Expr::Literal(value, _) => return Ok(value),
        expr => coerce_expression(expr, &no_columns)?,
    };
    let context = SimplifyContext::builder()
        .with_config_options(Arc::clone(state.config_options()))
        .with_query_execution_start_time(state.execution_props().query_execution_start_time);
    let simplifier = ExprSimplifier::new(context.build());
    let expr = zone::localize_expression(expr, &no_columns, zone::of(state))?;
    let expr = match simplifier.simplify(expr.data)? {
        Expr::Literal(value, _) => return Ok(value),
        volatile => volatile,
    };
    let one_row = RecordBatch::try_from_iter([("row", ScalarValue::Null.to_array()?)])?;
    match state.create_physical_expr(expr, &no_columns)?.evaluate(&one_row)? {
        ColumnarValue::Scalar(value) => Ok(value),
        ColumnarValue::Array(array) => ScalarValue::try_from_array(&array, 0),
    }
}

pub fn constant_for(
    state: &SessionState,
    expr: ast::Expr,
    field: &DataField,
) -> Result<ScalarValue> {
    ScalarValue::try_from_array(&column(state, vec![cell(state, expr, field)?], field)?, 0)
}

/// The rows of VALUES, with the types of `fields`.
pub fn batch(
    state: &SessionState,
    rows: Vec<Vec<ast::Expr>>,
    fields: &[&DataField],
) -> Result<RecordBatch> {
    let mut cells = vec![Vec::with_capacity(rows.len()); fields.len()];
    for (number, row) in (1..).zip(rows) {
        if row.len() != fields.len() {
            let columns = fields.iter().map(|field| &field.name).join(", ");
            return plan_err!(
                "row {number} of VALUES has {} values for the {} columns {columns}",
                row.len(),
                fields.len()
            );
        }
        for ((expr, field), cells) in row.into_iter().zip(fields).zip(&mut cells) {
            cells.push(cell(state, expr, field)?);
        }
    }
    let columns = cells.into_iter().zip(fields);
    let columns = columns.map(|(cells, field)| column(state, cells, field)).try_collect()?;
    let nullable = fields.iter().map(|field| field.to_nullable()).collect_vec();
    Ok(RecordBatch::try_new(arrow_schema(&nullable), columns)?)
}

fn cell(state: &SessionState, mut expr: ast::Expr, field: &DataField) -> Result<ScalarValue> {
    if is_default(&expr) {
        return Ok(default_value(field)?.unwrap_or(ScalarValue::Null));
    }
    keep_digits(&mut expr, &field.data_type.to_arrow());
    constant(state, expr)
}

/// Converts each run of values that share a type. NULLs are left for the writer to judge.
fn column(state: &SessionState, cells: Vec<ScalarValue>, field: &DataField) -> Result<ArrayRef> {
    let field = field.to_nullable();
    let runs = cells.into_iter().chunk_by(ScalarValue::data_type);
    let parts: Vec<_> = runs
        .into_iter()
        .map(|(_, run)| fit_in_zone(&ScalarValue::iter_to_array(run)?, &field, zone::of(state)))
        .try_collect()?;
    Ok(concat(&parts.iter().map(|part| part as &dyn Array).collect_vec())?)
}

pub fn is_default(expr: &ast::Expr) -> bool {
    matches!(expr, ast::Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("DEFAULT"))
}
