//! Statements that copy a file into a table, for which a CSV file is read with more care.

use std::sync::{Arc, Once};

use datafusion::arrow::array::{Array, BooleanArray};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, ScalarValue};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::logical_expr::{ColumnarValue, LogicalPlanBuilder, Volatility, create_udf, ident};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, Expr, GroupByExpr, Query, SelectItem, SetExpr};

pub const KEEP_EMPTY_ROWS: &str = "keep_empty_rows";

/// What a statement does with the files that it names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Query,
    /// Copies every column into a table that takes its types from the file.
    Load,
    /// Copies columns into a table that has types. A CSV file is then read as text, for those
    /// types to parse: a guessed type would make `007` into 7.
    TypedLoad,
}

impl Purpose {
    pub fn of(statement: &Statement) -> Self {
        let Statement::Statement(statement) = statement else { return Self::Query };
        match &**statement {
            ast::Statement::Insert(ast::Insert { source: Some(query), .. }) => {
                Self::of_rows(query, true)
            }
            _ => Self::Query,
        }
    }

    /// For the query that fills a table.
    pub fn of_rows(query: &Query, table_has_types: bool) -> Self {
        match copied_columns(query) {
            Some(_) if table_has_types => Self::TypedLoad,
            Some([SelectItem::Wildcard(_)]) => Self::Load,
            _ => Self::Query,
        }
    }
}

/// The SELECT list of a query that gives one table's columns just as they are.
fn copied_columns(query: &Query) -> Option<&[SelectItem]> {
    let SetExpr::Select(select) = &*query.body else { return None };
    let is_column = |item: &SelectItem| match item {
        SelectItem::Wildcard(options) => options.opt_replace.is_none(),
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => {
            matches!(expr, Expr::Identifier(_) | Expr::Value(_))
        }
        _ => false,
    };
    let is_one_table = matches!(&select.from[..], [only]
        if only.joins.is_empty() && matches!(only.relation, ast::TableFactor::Table { .. }));
    let is_copy = is_one_table
        && select.projection.iter().all(is_column)
        && (query.with.is_none() && query.order_by.is_none() && query.pipe_operators.is_empty())
        && (select.selection.is_none() && select.distinct.is_none() && select.qualify.is_none())
        && select.group_by == GroupByExpr::Expressions(Vec::new(), Vec::new());
    is_copy.then_some(&select.projection[..])
}

/// A spreadsheet saves an empty row as a line of separators. But so is a row of NULLs written,
/// so dropping one is worth a warning.
pub fn without_empty_rows(
    file: Arc<dyn TableProvider>,
    columns: &Schema,
    path: &str,
) -> Result<Arc<dyn TableProvider>> {
    let warning = format!(
        "the rows of '{path}' that hold no value are skipped: \
         /*+ OPTIONS('{KEEP_EMPTY_ROWS}' = 'true') */ loads them as NULLs"
    );
    let once = Once::new();
    let test = move |values: &[ColumnarValue]| -> Result<ColumnarValue> {
        let Some(filled) = rows_with_a_value(values)? else {
            return Ok(ScalarValue::from(true).into());
        };
        if filled.count_set_bits() < filled.len() {
            once.call_once(|| log::warn!("{warning}"));
        }
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::new(filled, None))))
    };
    let fields = || columns.fields().iter();
    let types = fields().map(|field| field.data_type().clone()).collect();
    let test =
        create_udf("has_a_value", types, DataType::Boolean, Volatility::Stable, Arc::new(test));
    let rows = LogicalPlanBuilder::scan("file", provider_as_source(file), None)?
        .filter(test.call(fields().map(|field| ident(field.name())).collect()))?;
    Ok(Arc::new(ViewTable::new(rows.build()?, None)))
}

/// `None` stands for all rows.
fn rows_with_a_value(columns: &[ColumnarValue]) -> Result<Option<BooleanBuffer>> {
    let columns = ColumnarValue::values_to_arrays(columns)?;
    let valid = columns.iter().map(|column| Some(column.logical_nulls()?.into_inner()));
    let valid: Option<Vec<_>> = valid.collect();
    Ok(valid.and_then(|valid| valid.into_iter().reduce(|left, right| &left | &right)))
}
