//! Builds pieces of SQL around a user's query.

use datafusion::common::{Result, internal_err};
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, SetExpr, TableFactor};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

pub use crate::functions::spellings::take;

pub fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }
}

/// `SELECT {outputs} FROM ({rows}) {alias}`. The two texts are parsed, so they must not be a
/// user's.
pub fn select_from(outputs: &str, alias: &str, rows: SetExpr) -> Result<SetExpr> {
    let text = format!("SELECT {outputs} FROM (SELECT 1) {alias}");
    let mut body = *Parser::new(&GenericDialect).try_with_sql(&text)?.parse_query()?.body;
    if let SetExpr::Select(select) = &mut body
        && let TableFactor::Derived { subquery, .. } = &mut select.from[0].relation
    {
        *subquery.body = rows;
        return Ok(body);
    }
    internal_err!("{text} selects from a query")
}
