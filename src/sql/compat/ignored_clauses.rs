//! DataFusion parses these clauses and then ignores them. We refuse them.

use std::ops::ControlFlow;

use datafusion::common::{DataFusionError, not_impl_err};
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArguments, LimitClause, Query, Select, SelectItem, Statement,
    TableFactor, VisitorMut,
};

use crate::sql::bind::{flow, write_in};

pub struct ClauseValidator<'a> {
    state: &'a SessionState,
    /// Whether the next query is the statement's own, which is a write if it begins with WITH.
    allows_write: bool,
}

impl<'a> ClauseValidator<'a> {
    pub fn new(state: &'a SessionState) -> Self {
        Self { state, allows_write: false }
    }

    fn is_scalar(&self, call: &Function) -> bool {
        let name = call.name.to_string().to_lowercase();
        self.state.scalar_functions().contains_key(&name)
            && !self.state.aggregate_functions().contains_key(&name)
            && !self.state.window_functions().contains_key(&name)
    }
}

fn refuse(clauses: &[(bool, &str)]) -> ControlFlow<DataFusionError> {
    match clauses.iter().find(|(present, _)| *present) {
        Some((_, clause)) => flow(not_impl_err!("{clause} is not supported")),
        None => ControlFlow::Continue(()),
    }
}

impl VisitorMut for ClauseValidator<'_> {
    type Break = DataFusionError;

    fn pre_visit_statement(&mut self, statement: &mut Statement) -> ControlFlow<Self::Break> {
        self.allows_write = matches!(statement, Statement::Query(_));
        match statement {
            Statement::CreateView(view) => refuse(&[
                (view.materialized, "MATERIALIZED VIEW"),
                (view.if_not_exists, "IF NOT EXISTS on a view"),
                (view.comment.is_some(), "COMMENT on a view"),
            ]),
            _ => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        let limit_by = matches!(&query.limit_clause, Some(LimitClause::LimitOffset { limit_by, .. }) if !limit_by.is_empty());
        let writes = !std::mem::take(&mut self.allows_write) && write_in(&query.body).is_some();
        refuse(&[
            (!query.locks.is_empty(), "FOR UPDATE or FOR SHARE"),
            (query.for_clause.is_some(), "FOR XML, JSON or BROWSE"),
            (query.settings.is_some(), "SETTINGS"),
            (query.format_clause.is_some(), "FORMAT"),
            (limit_by, "LIMIT … BY"),
            (writes, "a write within a query"),
        ])
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Self::Break> {
        let has_pattern = |item: &SelectItem| matches!(item, SelectItem::Wildcard(star) | SelectItem::QualifiedWildcard(_, star) if star.opt_ilike.is_some());
        refuse(&[
            (select.projection.iter().any(has_pattern), "* ILIKE"),
            (select.into.is_some(), "SELECT INTO, unlike CREATE TABLE … AS SELECT,"),
            (select.prewhere.is_some(), "PREWHERE"),
            (!select.connect_by.is_empty(), "CONNECT BY"),
            (select.exclude.is_some(), "EXCLUDE after the select list"),
            (select.value_table_mode.is_some(), "SELECT AS STRUCT or VALUE"),
        ])
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        let Expr::Function(call) = expr else { return ControlFlow::Continue(()) };
        let is_distinct = matches!(&call.args, FunctionArguments::List(list) if list.duplicate_treatment.is_some());
        let has_clause = is_distinct || call.filter.is_some() || call.over.is_some();
        refuse(&[(
            has_clause && self.is_scalar(call),
            "DISTINCT, FILTER or OVER on a scalar function",
        )])
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Self::Break> {
        match factor {
            TableFactor::Table {
                with_hints,
                version,
                with_ordinality,
                partitions,
                json_path,
                sample,
                index_hints,
                ..
            } => refuse(&[
                (!with_hints.is_empty(), "WITH (…) after a table, unlike /*+ OPTIONS(…) */,"),
                (version.is_some(), "this form of time travel, unlike VERSION AS OF,"),
                (*with_ordinality, "WITH ORDINALITY"),
                (!partitions.is_empty(), "PARTITION (…) after a table, unlike WHERE,"),
                (json_path.is_some(), "a JSON path after a table"),
                (sample.is_some(), "TABLESAMPLE"),
                (!index_hints.is_empty(), "an index hint"),
            ]),
            TableFactor::Derived { sample, .. } => refuse(&[(sample.is_some(), "TABLESAMPLE")]),
            TableFactor::Function { with_ordinality, .. } => {
                refuse(&[(*with_ordinality, "WITH ORDINALITY")])
            }
            _ => ControlFlow::Continue(()),
        }
    }
}
