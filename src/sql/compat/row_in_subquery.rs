//! Restates `(a, b) IN (SELECT …)`, which DataFusion refuses, by `EXISTS`.

use std::ops::ControlFlow;

use datafusion::common::{DataFusionError, Result};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Query, Select, Statement, TableFactor, Value, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use itertools::Itertools;

use crate::sql::bind::flow;
use crate::walk::WalkMut;

pub struct RowInRewriter;

impl VisitorMut for RowInRewriter {
    type Break = DataFusionError;

    fn pre_visit_statement(&mut self, statement: &mut Statement) -> ControlFlow<Self::Break> {
        match statement {
            Statement::Update(update) => flow(update.selection.iter_mut().try_for_each(in_filter)),
            Statement::Delete(delete) => flow(delete.selection.iter_mut().try_for_each(in_filter)),
            _ => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Self::Break> {
        flow(select.selection.iter_mut().try_for_each(in_filter))
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        flow(restate(expr, true))
    }
}

/// Rewrites the tests in a WHERE. Unknown counts as false there, so NULLs need no search.
fn in_filter(condition: &mut Expr) -> Result<()> {
    match condition {
        Expr::BinaryOp { left, op: BinaryOperator::And | BinaryOperator::Or, right } => {
            in_filter(left).and_then(|()| in_filter(right))
        }
        Expr::Nested(inner) => in_filter(inner),
        Expr::InSubquery { negated: false, .. } => restate(condition, false),
        _ => Ok(()),
    }
}

fn restate(test: &mut Expr, may_be_unknown: bool) -> Result<()> {
    let Expr::InSubquery { expr, subquery, negated } = &*test else { return Ok(()) };
    let Expr::Tuple(values) = &**expr else { return Ok(()) };
    let each = |part: &str, between: &str| {
        (0..values.len()).map(|index| part.replace('#', &index.to_string())).join(between)
    };
    let (columns, matches) = (each("_#", ", "), each("_row._# = $#", " AND "));
    let exists = |condition: &str| {
        format!("EXISTS (SELECT 1 FROM (SELECT 1) AS _row({columns}) WHERE {condition})")
    };
    let mut template = exists(&matches);
    if may_be_unknown {
        // Only rows with a NULL are compared pair by pair.
        let (theirs, ours) = (each("_row._# IS NULL", " OR "), each("$# IS NULL", " OR "));
        let unknown =
            [theirs, ours].map(|nulls| exists(&format!("({nulls}) AND ({matches}) IS NULL")));
        template = format!(
            "CASE WHEN {template} THEN {} WHEN {} THEN NULL ELSE {negated} END",
            !negated,
            unknown.join(" OR ")
        );
    }
    let mut restated = Parser::new(&GenericDialect).try_with_sql(&template)?.parse_expr()?;
    let _ = restated.walk_mut(&mut TemplateFiller { values, rows: subquery });
    *test = restated;
    Ok(())
}

/// Fills in a template's placeholders and its derived tables.
struct TemplateFiller<'a> {
    values: &'a [Expr],
    rows: &'a Query,
}

impl VisitorMut for TemplateFiller<'_> {
    type Break = ();

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        if let TableFactor::Derived { subquery, .. } = factor {
            **subquery = self.rows.clone();
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let Expr::Value(blank) = expr
            && let Value::Placeholder(name) = &blank.value
            && let Some(value) = name[1..].parse().ok().and_then(|at: usize| self.values.get(at))
        {
            *expr = Expr::Nested(Box::new(value.clone()));
        }
        ControlFlow::Continue(())
    }
}
