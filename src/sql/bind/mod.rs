//! Readies a parsed statement for DataFusion's planner.
//!
//! That planner folds names to lower case, cannot await, and ignores some clauses. Say the
//! statement is `SELECT Name FROM items VERSION AS OF 3 WHERE price > 0.1 GROUP BY id`, and the
//! table has the key `id`, a column `name` and a DECIMAL `price`.
//!
//! 1. [`mentions`] finds `items` and opens it with its hint. If the session asks for that,
//!    [`consistent`] pins the targets of a sync to one source position.
//! 2. [`opened`] lays the opened table over the session's catalogs, where the planner will find it.
//! 3. [`generators`] would turn an `explode` into an UNNEST.
//! 4. [`columns`] walks the query with the visible columns in a [`scope`], and spells `Name` as
//!    `name`. [`expressions`] sees `0.1` beside a decimal, and [`literals`] makes it a decimal too.
//! 5. [`grouping`] adds `name` to the GROUP BY, since the key determines it.
//!
//! The syntax repairs of `compat` run before the first step and after the last.

mod columns;
mod consistent;
mod expressions;
mod generators;
mod grouping;
mod literals;
mod mentions;
mod opened;
mod scope;

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{DataFusionError, ResolvedTableReference, Result, internal_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{self, ObjectName, Query, SetExpr, VisitorMut};

pub use literals::{call, keep_digits};
pub use mentions::open;
pub use scope::{VisibleColumn, VisibleRelation};

use super::files::{Purpose, follow_name};
use super::parse::Hints;
use super::{Engine, compat, zone};
use crate::functions::spellings;
use crate::provider::table::PaimonTable;
use crate::table::Table;
use crate::walk::WalkMut;
use opened::{OpenedCatalogs, OpenedTables};

/// The session as one statement sees it.
pub struct BoundSession {
    pub state: SessionState,
    tables: Arc<OpenedTables>,
}

impl BoundSession {
    pub fn paimon_table(&self, name: &ObjectName) -> Option<Table> {
        Some(self.provider(name)?.downcast_ref::<PaimonTable>()?.table().clone())
    }

    fn provider(&self, name: &ObjectName) -> Option<&Arc<dyn TableProvider>> {
        self.tables.get(&key(&self.state, name).ok()?)
    }
}

pub async fn bind(
    engine: &Engine,
    statement: &mut Statement,
    hints: Hints,
) -> Result<BoundSession> {
    let purpose = Purpose::of(statement);
    bind_for(purpose, engine, statement, hints).await
}

async fn bind_for(
    purpose: Purpose,
    engine: &Engine,
    statement: &mut Statement,
    hints: Hints,
) -> Result<BoundSession> {
    let mut mentions = mentions::MentionCollector::new(hints);
    let mut state = engine.context.state();
    if let Statement::CopyTo(copy) = statement {
        follow_name(copy);
    }
    compat::mend_syntax(&state, statement)?;
    visit(statement, &mut mentions)?;
    mentions.hints.check_all_taken()?;

    let mut tables = mentions::open_all(engine, &state, &mentions.found, purpose).await?;
    if engine.settings.lock().consistent_reads {
        let written = super::query::target(statement).map(|name| key(&state, name)).transpose()?;
        let read = tables.iter_mut().filter(|(name, _)| Some(*name) != written.as_ref());
        Box::pin(consistent::pin(engine, read.map(|(_, table)| table).collect())).await?;
    }
    let tables = Arc::new(tables);
    state.register_catalog_list(Arc::new(OpenedCatalogs::over(
        Arc::clone(state.catalog_list()),
        Arc::clone(&tables),
    )));
    zone::install(&mut state);
    compat::install_planners(&mut state)?;
    let bound = BoundSession { state, tables };
    visit(statement, &mut EachExpr(&|expr| spellings::respell(expr, &bound.state)))?;
    visit(statement, &mut generators::GeneratorRewriter(&bound.state))?;
    columns::respell(&bound, statement);
    visit(statement, &mut grouping::GroupByExtender::new(&bound))?;
    visit(statement, &mut literals::CastRewriter { zone: zone::of(&bound.state) })?;
    compat::mend_bound_syntax(&bound.state, statement)?;
    Ok(bound)
}

/// Binds the query that fills a new table.
pub async fn bind_query(
    engine: &Engine,
    query: Query,
    hints: Hints,
    table_has_types: bool,
) -> Result<(BoundSession, Query)> {
    if write_in(&query.body).is_some() {
        return plan_err!("a table is created from a query, not from a write");
    }
    let purpose = Purpose::of_rows(&query, table_has_types);
    let mut statement = Statement::Statement(Box::new(ast::Statement::Query(Box::new(query))));
    let bound = bind_for(purpose, engine, &mut statement, hints).await?;
    Ok((bound, into_query(statement)?))
}

/// The INSERT, UPDATE, DELETE or MERGE that a statement is, behind any EXPLAIN and WITH.
pub fn write_of(statement: &Statement) -> Option<&ast::Statement> {
    use ast::Statement::{Delete, Insert, Merge, Update};
    match statement {
        Statement::Explain(explain) => write_of(&explain.statement),
        Statement::Statement(statement) => match &**statement {
            write @ (Insert(_) | Update(_) | Delete(_) | Merge(_)) => Some(write),
            ast::Statement::Query(query) => write_in(&query.body),
            _ => None,
        },
        _ => None,
    }
}

pub fn write_in(body: &SetExpr) -> Option<&ast::Statement> {
    match body {
        SetExpr::Insert(write)
        | SetExpr::Update(write)
        | SetExpr::Delete(write)
        | SetExpr::Merge(write) => Some(write),
        _ => None,
    }
}

pub fn into_query(statement: Statement) -> Result<Query> {
    if let Statement::Statement(statement) = statement
        && let ast::Statement::Query(query) = *statement
    {
        return Ok(*query);
    }
    internal_err!("the statement was made of a query")
}

pub fn visit(
    statement: &mut Statement,
    visitor: &mut impl VisitorMut<Break = DataFusionError>,
) -> Result<()> {
    let flow = match statement {
        Statement::Statement(statement) => statement.walk_mut(visitor),
        Statement::Explain(explain) => return visit(&mut explain.statement, visitor),
        Statement::CopyTo(copy) => match &mut copy.source {
            CopyToSource::Query(query) => query.walk_mut(visitor),
            CopyToSource::Relation(name) => visitor.pre_visit_relation(name),
        },
        Statement::CreateExternalTable(_) | Statement::Reset(_) => return Ok(()),
    };
    flow.break_value().map_or(Ok(()), Err)
}

/// Readies an expression that stands outside a statement's tree, as after `AS OF`, to be planned.
pub fn with_our_casts(state: &SessionState, mut expr: ast::Expr) -> Result<ast::Expr> {
    let flow = expr.walk_mut(&mut literals::CastRewriter { zone: zone::of(state) });
    flow.break_value().map_or(Ok(expr), Err)
}

/// A visitor that calls a function on each expression, operands first.
pub struct EachExpr<'a>(pub &'a dyn Fn(&mut ast::Expr));

impl VisitorMut for EachExpr<'_> {
    type Break = DataFusionError;

    fn post_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Self::Break> {
        (self.0)(expr);
        ControlFlow::Continue(())
    }
}

/// Stops a visit at an error, which [`visit`] then returns.
pub fn flow(result: Result<()>) -> ControlFlow<DataFusionError> {
    result.err().map_or(ControlFlow::Continue(()), ControlFlow::Break)
}

/// The name under which DataFusion's planner will ask for a table.
fn key(state: &SessionState, name: &ObjectName) -> Result<ResolvedTableReference> {
    let options = state.config_options();
    let reference = object_name_to_table_reference(
        name.clone(),
        options.sql_parser.enable_ident_normalization,
    )?;
    Ok(reference.resolve(&options.catalog.default_catalog, &options.catalog.default_schema))
}
