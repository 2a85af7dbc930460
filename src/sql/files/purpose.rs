//! Tells from a statement how much it needs to know of the files that it names.

use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    self, Expr, GroupByExpr, LimitClause, Query, SelectItem, SetExpr,
};

/// What a statement does with the files that it names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Query,
    /// Shows at most this many rows, so the rest of a text file is never read.
    Preview(usize),
    /// Any query from which a table takes its types. A column of only NULLs is then text.
    NewTable,
    /// Copies every column into a table that takes its types from the file.
    Load,
    /// Copies columns into a table that has types, so those of a CSV file need no guess.
    TypedLoad,
    /// Any query of an external table, whose types are already declared.
    Declared,
}

impl Purpose {
    pub fn of(statement: &Statement) -> Self {
        let Statement::Statement(statement) = statement else { return Self::Query };
        match &**statement {
            ast::Statement::Insert(ast::Insert { source: Some(query), .. }) => {
                Self::of_rows(query, true)
            }
            ast::Statement::Query(query) => {
                previewed_rows(query).map_or(Self::Query, Self::Preview)
            }
            _ => Self::Query,
        }
    }

    /// For the query that fills a table.
    pub fn of_rows(query: &Query, table_has_types: bool) -> Self {
        match copied_columns(query) {
            Some(_) if table_has_types => Self::TypedLoad,
            None if table_has_types => Self::Query,
            Some([SelectItem::Wildcard(_)]) => Self::Load,
            _ => Self::NewTable,
        }
    }

    pub(super) fn needs_a_type_for_nulls(self) -> bool {
        matches!(self, Self::NewTable | Self::Load)
    }
}

/// The `n` of `SELECT * FROM 'path' LIMIT n`.
fn previewed_rows(query: &Query) -> Option<usize> {
    match (copied_columns(query)?, query.limit_clause.as_ref()?) {
        (
            [SelectItem::Wildcard(_)],
            LimitClause::LimitOffset { limit: Some(limit), offset: None, limit_by },
        ) if limit_by.is_empty() => limit.to_string().parse().ok(),
        _ => None,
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
        && select.lateral_views.is_empty()
        && select.group_by == GroupByExpr::Expressions(Vec::new(), Vec::new());
    is_copy.then_some(&select.projection[..])
}
