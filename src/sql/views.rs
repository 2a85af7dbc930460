//! Creates, drops and plans stored views.
//!
//! A view is stored as the text of its query, and planned anew for each statement that names it,
//! with that statement's rights and time zone. Its columns stay those that it was created with.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use datafusion::catalog::TableProvider;
use datafusion::common::{Column, Result, plan_datafusion_err, plan_err};
use datafusion::datasource::ViewTable;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableType};
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::tokenizer::Token;
use futures::FutureExt;
use futures::future::BoxFuture;
use itertools::Itertools;
use parking_lot::RwLock;

use super::bind::{bind, write_of};
use super::names::{DatabaseRef, exactly};
use super::parse::Tokens;
use super::statement::{CreateView, IfExists, Name, Statement};
use super::{Engine, compat, show, stack};
use crate::format::types::{DataField, DataType, TypeKind};
use crate::format::view::ViewSchema;
use crate::provider::catalog::PaimonCatalog;
use crate::provider::view::ViewPlanner;
use crate::table::TableName;

const DIALECT: &str = "datafusion";
/// Where the query's names are looked for, if that is not where the view is.
const CATALOG_OPTION: &str = "datafusion.current-catalog";
const DATABASE_OPTION: &str = "datafusion.current-database";
/// The names of the query's columns when the view was created, so that a `*` gains none later.
const COLUMNS_OPTION: &str = "datafusion.query-columns";
const MAX_NESTING: usize = 32;
/// Deeper views are planned on a large stack.
const SHALLOW_NESTING: usize = 2;

pub async fn create(engine: &Engine, statement: CreateView) -> Result<()> {
    let CreateView { name, if_exists, columns, comment, query } = statement;
    let (place, view) = engine.place_of(&name)?;
    let (catalog, name) = (place.paimon()?, place.table_name(view).await?);
    let is_hidden = catalog.temporary(&name).is_some();
    if is_hidden || catalog.stored().view(&name).await?.is_some() {
        match if_exists {
            IfExists::Keep => return Ok(()),
            IfExists::Replace if !is_hidden => {}
            IfExists::Replace => {
                return plan_err!(
                    "{name} is temporary: use CREATE OR REPLACE TEMPORARY VIEW, or drop it"
                );
            }
            IfExists::Fail => {
                return plan_err!(
                    "the view {name} already exists: add OR REPLACE or IF NOT EXISTS"
                );
            }
        }
    }
    let within = engine.within(&place.catalog_name, &name)?;
    let plan = plan_query(&within, &query).await?;
    let own = plan.schema().fields().iter().map(|field| field.name().clone()).collect_vec();
    let names = if columns.is_empty() { &own } else { &columns };
    if names.len() != own.len() {
        return plan_err!(
            "the view {name} names {} columns, but its query has {}",
            names.len(),
            own.len()
        );
    }
    if let Some(twice) = names.iter().duplicates().next() {
        return plan_err!(
            "the view {name} would have two columns named {twice}: give one an alias"
        );
    }
    let fields = plan.schema().fields().iter().zip(names).zip(0..).map(|((field, name), id)| {
        // The types are only for other engines to show.
        let stored = DataType::from_arrow(field.data_type(), true);
        DataField::new(id, name, stored.unwrap_or(TypeKind::STRING.nullable()))
    });
    let mut options =
        BTreeMap::from([(COLUMNS_OPTION.to_owned(), serde_json::json!(own).to_string())]);
    for (key, current, own) in [
        (CATALOG_OPTION, engine.current_catalog(), &place.catalog_name),
        (DATABASE_OPTION, engine.current_database(), &name.database),
    ] {
        options.extend((current != *own).then(|| (key.to_owned(), current)));
    }
    let dialects = BTreeMap::from([(DIALECT.to_owned(), query.clone())]);
    let view = ViewSchema { fields: fields.collect(), query, dialects, comment, options };
    match catalog.stored().create_view(&name, &view, if_exists == IfExists::Replace).await? {
        false if if_exists != IfExists::Keep => plan_err!("the view {name} already exists"),
        _ => Ok(()),
    }
}

/// A temporary view goes first, since it hides a stored one.
pub async fn drop(engine: &Engine, names: Vec<Name>, if_exists: bool) -> Result<()> {
    for written in names {
        let (place, view) = engine.place_of(&written)?;
        let (catalog, name) = (place.paimon()?, place.table_name(view).await?);
        let dropped = match catalog.temporary(&name) {
            Some(it) if it.table_type() == TableType::View => {
                catalog.drop_temporary(&name).is_some()
            }
            Some(_) => return plan_err!("{name} is a table: use DROP TABLE"),
            None => catalog.stored().drop_view(&name).await?,
        };
        if !dropped && catalog.stored().table(&name).await?.is_some() {
            return plan_err!("{name} is a table: use DROP TABLE");
        }
        if !dropped && !if_exists {
            return plan_err!("there is no view {place}.{}", view.value);
        }
    }
    Ok(())
}

pub fn open<'a>(
    engine: &'a Engine,
    catalog: &'a str,
    name: &'a TableName,
    view: ViewSchema,
) -> BoxFuture<'a, Result<Arc<dyn TableProvider>>> {
    Box::pin(async move {
        let option = |key| view.options.get(key).map(String::as_str);
        let within = engine.within(catalog, name)?;
        let database = option(DATABASE_OPTION).unwrap_or(&name.database);
        within.enter(option(CATALOG_OPTION).unwrap_or(catalog), Some(database));
        let planned = async { project(plan_query(&within, query_of(&view)?).await?, &view) };
        let plan = planned.await.map_err(|error| match engine.views.is_empty() {
            true => error.context(format!("cannot read the view {name}")),
            false => error,
        })?;
        Ok(Arc::new(ViewTable::new(plan, Some(show::create_view(name, &view)))) as _)
    })
}

/// Plans views for queries that bypass [`Engine`], such as a DataFrame's. The view's catalog is
/// found by its location, since the name that it is registered under may change.
pub fn planner(state: Weak<RwLock<SessionState>>, location: String) -> ViewPlanner {
    Arc::new(move |name, view| {
        let (state, location) =
            (state.upgrade().map(|state| state.read().clone()), location.clone());
        let planned = stack::spawn(async move {
            let state = state
                .ok_or_else(|| plan_datafusion_err!("the session of the view {name} has ended"))?;
            let engine = Engine::over(SessionContext::new_with_state(state));
            let is_own = |catalog: &PaimonCatalog| catalog.stored().location() == location;
            let place = |name: String| engine.place(&[exactly(name), exactly("")]).ok();
            let mut places = engine.catalog_names().into_iter().filter_map(place);
            match places.find(|place: &DatabaseRef| place.paimon().is_ok_and(is_own)) {
                Some(place) => open(&engine, &place.catalog_name, &name, view).await,
                None => plan_err!("the catalog of the view {name} was dropped"),
            }
        });
        planned.boxed()
    })
}

impl Engine {
    /// The session as the query of a view sees it.
    fn within(&self, own_catalog: &str, view: &TableName) -> Result<Self> {
        let own = (own_catalog.to_owned(), view.clone());
        if self.views.contains(&own) {
            return plan_err!("the view {view} would read itself");
        }
        if self.views.len() == MAX_NESTING {
            return plan_err!("views are nested more than {MAX_NESTING} deep");
        }
        let mut within = self.copy();
        within.views.push(own);
        within.settings.get_mut().consistent_reads = false;
        Ok(within)
    }
}

/// As in Java, a view without our dialect has the query that it was created with.
fn query_of(view: &ViewSchema) -> Result<&str> {
    if let Some(own) = view.dialects.get(DIALECT) {
        return Ok(own);
    }
    let differs = |token: &Token| match token {
        Token::Word(word) => word.quote_style == Some('"'),
        token => *token == Token::Div,
    };
    let is_of_spark = view.dialects.get("spark") == Some(&view.query);
    match is_of_spark && Tokens::read(&view.query, Default::default())?.any(differs) {
        true => plan_err!(
            "it is in Spark's SQL, where / and \" mean something else: create it again here"
        ),
        false => Ok(&view.query),
    }
}

async fn plan_query(engine: &Engine, query: &str) -> Result<LogicalPlan> {
    let tokens = engine.read(query)?;
    if tokens.depth.needs_large_stack() || engine.views.len() > SHALLOW_NESTING {
        stack::require_large()?;
    }
    let (mut statement, hints) = match tokens.parse(&|_| false)? {
        (Statement::Standard(it), hints)
            if super::query::is_query(&it) && write_of(&it).is_none() =>
        {
            (*it, hints)
        }
        _ => return plan_err!("a view must be a query"),
    };
    let bound = bind(engine, &mut statement, hints).await?;
    let plan = bound.state.statement_to_plan(statement).await?;
    engine.access.check_plan(&plan)?;
    compat::coerce(plan, bound.state.config_options())
}

fn project(plan: LogicalPlan, view: &ViewSchema) -> Result<LogicalPlan> {
    let present = plan.schema().columns();
    let stored = view.options.get(COLUMNS_OPTION);
    let stored = stored.and_then(|it| serde_json::from_str::<Vec<String>>(it).ok());
    let by_name =
        |name: &String| present.iter().filter(|it| it.name == *name).exactly_one().ok().cloned();
    let columns: Vec<Column> = match stored.and_then(|names| names.iter().map(by_name).collect()) {
        Some(columns) => columns,
        None if present.len() == view.fields.len() && !has_star(view)? => present,
        None => match view.fields.iter().map(|field| by_name(&field.name)).collect() {
            Some(columns) => columns,
            None => {
                return plan_err!(
                    "the columns of its tables have changed: create it again with OR REPLACE"
                );
            }
        },
    };
    let columns = columns.into_iter().map(Expr::Column);
    let named = columns.zip(&view.fields).map(|(column, field)| column.alias(&field.name));
    LogicalPlanBuilder::from(plan).project(named)?.build()
}

/// Whether the query has a `*`, whose columns may have moved since the view was created.
fn has_star(view: &ViewSchema) -> Result<bool> {
    Ok(Tokens::read(query_of(view)?, Default::default())?.selects_star())
}
