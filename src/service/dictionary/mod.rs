//! Answers what clients ask of `pg_catalog` and `information_schema`.
//!
//! A catalog is PostgreSQL's database, and its databases are schemas. A [`listing`] of them fills
//! a few tables, over which `views.sql` defines PostgreSQL's own, and serves the [`functions`].
//! `datafusion-pg-catalog` has the tables that never change, such as `pg_type`. Queries are
//! [`rewrite`]n from PostgreSQL's SQL, and so run in a session that has no table of the user's.

mod functions;
mod listing;
mod rewrite;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::{
    CatalogProvider, MemoryCatalogProvider, MemorySchemaProvider, SchemaProvider,
};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_pg_catalog::pg_catalog::context::EmptyContextProvider;
use datafusion_pg_catalog::pg_catalog::setup_pg_catalog;
use datafusion_pg_catalog::sql::PostgresCompatibilityParser;
use tokio::sync::OnceCell;

use self::listing::CatalogListing;
pub use self::rewrite::{Query, recognize};
use super::settings::ClientSettings;
use crate::sql::Engine;
use crate::sql::script::split_statements;

const CATALOG: &str = "dictionary";
const PG_CATALOG: &str = "pg_catalog";
/// How long a listing is reused. A tool asks several questions in a row, and each would otherwise
/// open every table.
const LISTING_TTL: Duration = Duration::from_secs(1);

/// Runs queries of the dictionary, in a session that is set up at the first of them.
pub struct PgCatalog {
    runtime: Arc<RuntimeEnv>,
    engine: OnceCell<Engine>,
}

/// What one query is answered from.
#[derive(Default)]
pub struct DictionaryContext {
    listing: Arc<CatalogListing>,
    catalog: String,
    database: String,
    settings: BTreeMap<String, String>,
}

/// A connection's last listing, and when it was finished.
#[derive(Default)]
pub struct ListingCache(Option<(Arc<CatalogListing>, Instant)>);

impl ListingCache {
    pub async fn context(
        &mut self,
        engine: &Engine,
        settings: &ClientSettings,
        query: &Query,
    ) -> Result<DictionaryContext> {
        let listing = match self.0.as_ref().filter(|(_, made)| made.elapsed() < LISTING_TTL) {
            Some((listing, _)) => Arc::clone(listing),
            None if !query.needs_listing => Arc::default(),
            None => Arc::clone(
                &self.0.insert((Arc::new(CatalogListing::read(engine).await?), Instant::now())).0,
            ),
        };
        let (catalog, database) = (engine.current_catalog(), engine.current_database());
        Ok(DictionaryContext { listing, catalog, database, settings: settings.all() })
    }
}

impl PgCatalog {
    pub fn new(runtime: Arc<RuntimeEnv>) -> Self {
        Self { runtime, engine: OnceCell::new() }
    }

    /// Tools ask about features that we lack, such as triggers, in SQL that cannot be planned here.
    /// So a query that fails is tried again without its SELECTs of empty tables, and then as
    /// `datafusion-pg-catalog` rewrites it.
    pub async fn query(
        &self,
        query: Query,
        text: &str,
        context: DictionaryContext,
    ) -> Result<SendableRecordBatchStream> {
        let engine = self.session(context).await?;
        let error = match engine.run_text(&query.to_sql()).await {
            Err(error) => error,
            rows => return rows,
        };
        let theirs =
            PostgresCompatibilityParser::new().parse(text).ok().and_then(|mut all| all.pop());
        for other in
            [Some(query.without_empty_parts()), theirs.map(Query::new)].into_iter().flatten()
        {
            if let Ok(rows) = engine.run_text(&other.to_sql()).await {
                return Ok(rows);
            }
        }
        Err(error)
    }

    pub async fn parameter_types(
        &self,
        query: Query,
        context: DictionaryContext,
    ) -> Result<HashMap<String, Option<DataType>>> {
        self.session(context).await?.parameter_types(&query.without_empty_parts().to_sql()).await
    }

    async fn session(&self, context: DictionaryContext) -> Result<Arc<Engine>> {
        let (engine, context) =
            (self.engine.get_or_try_init(|| self.define()).await?.copy(), Arc::new(context));
        functions::all(&context)
            .into_iter()
            .for_each(|function| engine.context.register_udf(function));
        engine.context.state_ref().write().config_mut().set_extension(context);
        Ok(Arc::new(engine))
    }

    async fn define(&self) -> Result<Engine> {
        let config = SessionConfig::new()
            .with_default_catalog_and_schema(CATALOG, PG_CATALOG)
            .with_target_partitions(1);
        let context = SessionContext::new_with_config_rt(config, Arc::clone(&self.runtime));
        setup_pg_catalog(&context, CATALOG, EmptyContextProvider).map_err(|error| *error)?;
        let theirs = context.catalog(CATALOG).and_then(|catalog| catalog.schema(PG_CATALOG));
        let theirs =
            theirs.ok_or_else(|| internal_datafusion_err!("{PG_CATALOG} was not set up"))?;
        let (catalog, tables) = (MemoryCatalogProvider::new(), MemorySchemaProvider::new());
        for name in theirs.table_names() {
            if let Some(table) = theirs.table(&name).await? {
                tables.register_table(name, table)?;
            }
        }
        for (name, table) in listing::tables()? {
            tables.register_table(name.to_owned(), table)?;
        }
        catalog.register_schema(PG_CATALOG, Arc::new(tables))?;
        catalog
            .register_schema(rewrite::INFORMATION_SCHEMA, Arc::new(MemorySchemaProvider::new()))?;
        context.register_catalog(CATALOG, Arc::new(catalog));
        for view in split_statements(include_str!("views.sql")) {
            context.sql(view.text).await?;
        }
        Ok(Engine::for_dictionary(context))
    }
}
