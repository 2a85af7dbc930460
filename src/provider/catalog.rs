//! A warehouse as a DataFusion catalog.
//!
//! Opening a table always asks the store. DataFusion lists names without awaiting, so those
//! calls answer from the last refresh.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use datafusion::catalog::{CatalogProvider, MemTable, SchemaProvider, TableProvider};
use datafusion::common::{Result, exec_err, plan_err};
use datafusion::logical_expr::TableType;
use futures::future::BoxFuture;
use itertools::Itertools;
use object_store::ObjectStore;
use object_store::path::Path;
use parking_lot::RwLock;

use super::system;
use super::table::PaimonTable;
use super::view::{BrokenView, ViewPlanner};
use crate::catalog::Catalog;
use crate::environment::{Environment, SystemEnvironment};
use crate::format::options::{BRANCH_OPTION, check_hints};
use crate::format::paths::split_table_name;
use crate::table::TableName;

/// A Paimon warehouse or REST catalog, which any `SessionContext` can query and insert into.
///
/// ```
/// # use std::sync::Arc;
/// use datafusion::prelude::SessionContext;
/// use datafusion_paimon::{PaimonCatalog, PaimonSession};
///
/// # #[tokio::main] async fn main() -> datafusion::error::Result<()> {
/// # let folder = tempfile::tempdir()?;
/// # let warehouse = folder.path().to_str().unwrap();
/// # PaimonSession::open(warehouse)?.sql("CREATE TABLE orders (id INT)").await?;
/// let context = SessionContext::new();
/// context.register_catalog("lake", Arc::new(PaimonCatalog::open(warehouse)?));
/// context.sql("INSERT INTO lake.default.orders VALUES (1)").await?.collect().await?;
/// assert_eq!(context.table("lake.default.orders").await?.count().await?, 1);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct PaimonCatalog(Arc<CatalogState>);

type Providers = BTreeMap<String, Arc<dyn TableProvider>>;

struct CatalogState {
    catalog: Catalog,
    listing: RwLock<BTreeMap<String, BTreeMap<String, TableType>>>,
    /// Temporary views, external tables and batches, by database and name. They are never stored.
    temporary: RwLock<BTreeMap<String, Providers>>,
    takes_memory_tables: AtomicBool,
    view_planner: RwLock<Option<ViewPlanner>>,
}

impl PaimonCatalog {
    /// Opens the warehouse in a local folder or at a URL. Nothing is read or created yet.
    pub fn open(warehouse: &str) -> Result<Self> {
        Self::with_options([("warehouse", warehouse)])
    }

    /// Opens a warehouse or a REST catalog with the options of `CREATE CATALOG`, such as
    /// `warehouse`, `s3.endpoint` and `metastore`.
    pub fn with_options(
        options: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<Self> {
        let options = options.into_iter().map(|(key, value)| (key.into(), value.into()));
        Catalog::open(&options.collect()).map(Self::new)
    }

    /// Opens the warehouse under `root` in a store, which must support `PutMode::Create`.
    pub fn with_store(store: Arc<dyn ObjectStore>, root: Path) -> Self {
        Self::with_environment(store, root, Arc::new(SystemEnvironment))
    }

    /// Like [`with_store`](Self::with_store), with a clock and random numbers other than the
    /// machine's.
    pub fn with_environment(
        store: Arc<dyn ObjectStore>,
        root: Path,
        environment: Arc<dyn Environment>,
    ) -> Self {
        Self::new(Catalog::with_store(store, root, environment))
    }

    pub(crate) fn new(catalog: Catalog) -> Self {
        Self(Arc::new(CatalogState {
            catalog,
            listing: RwLock::default(),
            temporary: RwLock::default(),
            takes_memory_tables: AtomicBool::new(false),
            view_planner: RwLock::default(),
        }))
    }

    /// Lists the databases and tables again, for `information_schema` in a plain `SessionContext`.
    /// Queries do not need it, nor does a [`PaimonSession`](crate::PaimonSession). A database that
    /// is dropped meanwhile is left out.
    pub async fn refresh(&self) -> Result<()> {
        let mut listing = BTreeMap::new();
        for database in self.stored().list_databases().await? {
            let tables = match self.list_stored(&database).await {
                Err(_) if !self.stored().database_exists(&database).await? => continue,
                tables => tables?,
            };
            listing.insert(database, tables);
        }
        *self.0.listing.write() = listing;
        Ok(())
    }

    async fn list_stored(&self, database: &str) -> Result<BTreeMap<String, TableType>> {
        let (tables, views) = futures::try_join!(
            self.stored().list_tables(database),
            self.stored().list_views(database)
        )?;
        let views = views.into_iter().map(|name| (name, TableType::View));
        Ok(views.chain(tables.into_iter().map(|name| (name, TableType::Base))).collect())
    }

    pub(crate) fn stored(&self) -> &Catalog {
        &self.0.catalog
    }

    /// Lets the catalog plan views and take tables in memory. Without a `PaimonSession` it refuses
    /// such tables, since DataFusion makes one of CREATE TABLE, and its rows would silently be
    /// lost.
    pub(crate) fn join_session(&self, view_planner: ViewPlanner) {
        self.0.takes_memory_tables.store(true, Ordering::Relaxed);
        *self.0.view_planner.write() = Some(view_planner);
    }

    /// Lists the stored and temporary tables and views of a database.
    pub(crate) async fn list_tables(&self, database: &str) -> Result<Vec<String>> {
        let stored = self.list_stored(database).await?;
        self.0.listing.write().insert(database.to_owned(), stored);
        Ok(self.database(database).table_names())
    }

    pub(crate) fn temporary(&self, name: &TableName) -> Option<Arc<dyn TableProvider>> {
        self.0.temporary.read().get(&name.database)?.get(&name.table).cloned()
    }

    pub(crate) fn drop_temporary(&self, name: &TableName) -> Option<Arc<dyn TableProvider>> {
        self.0.temporary.write().get_mut(&name.database)?.remove(&name.table)
    }

    pub(crate) fn forget_database(&self, database: &str) {
        self.0.temporary.write().remove(database);
        self.0.listing.write().remove(database);
    }

    /// Opens `table[$branch_name][$system]`, with options for this use only.
    pub(crate) async fn provider(
        &self,
        name: &TableName,
        hints: &BTreeMap<String, String>,
    ) -> Result<Option<Arc<dyn TableProvider>>> {
        let (base, branch, system) = match self.temporary(name) {
            None => split_table_name(&name.table),
            Some(_) => (name.table.as_str(), None, None),
        };
        let base = TableName::new(&name.database, base);
        let table = match self.temporary(&base) {
            None => self.stored().table(&base).await?,
            Some(temporary) => match temporary.downcast_ref::<PaimonTable>() {
                Some(external) => Some(external.table().reload().await?),
                None if hints.is_empty() && base == *name => return Ok(Some(temporary)),
                None => {
                    return plan_err!(
                        "{base} is not a Paimon table, so it has no OPTIONS, AS OF, branches or system tables"
                    );
                }
            },
        };
        let Some(table) = table else { return Ok(None) };
        let hinted = hints.get(BRANCH_OPTION).map(String::as_str);
        if let Some((_, hinted)) = branch.zip(hinted).filter(|(named, hinted)| named != hinted) {
            return plan_err!("{name} names one branch, and its hint another, '{hinted}'");
        }
        let mut table = table.on_chosen_branch(branch.or(hinted)).await?;
        if !hints.is_empty() {
            check_hints(hints)?;
            table = table.with_options(hints).await?;
        }
        match system {
            Some(system) => system::open(table, &system.to_lowercase()).await.map(Some),
            None if table.config().scan.incremental.is_some() => {
                system::incremental(table).await.map(Some)
            }
            None => Ok(Some(Arc::new(PaimonTable::new(table)))),
        }
    }

    fn database(&self, name: &str) -> DatabaseProvider {
        DatabaseProvider { catalog: self.clone(), name: name.to_owned() }
    }
}

impl fmt::Debug for PaimonCatalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PaimonCatalog").finish_non_exhaustive()
    }
}

impl CatalogProvider for PaimonCatalog {
    fn schema_names(&self) -> Vec<String> {
        self.0.listing.read().keys().cloned().collect()
    }

    /// Whether the database exists shows only when one of its tables is opened.
    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        Some(Arc::new(self.database(name)))
    }
}

#[derive(Debug)]
struct DatabaseProvider {
    catalog: PaimonCatalog,
    name: String,
}

impl DatabaseProvider {
    fn name_of(&self, table: &str) -> TableName {
        TableName { database: self.name.clone(), table: table.to_owned() }
    }

    fn open_table<'a>(
        &'a self,
        name: &'a str,
    ) -> BoxFuture<'a, Result<Option<Arc<dyn TableProvider>>>> {
        Box::pin(async move {
            let name = self.name_of(name);
            if let Some(table) = self.catalog.provider(&name, &BTreeMap::new()).await? {
                return Ok(Some(table));
            }
            let Some(view) = self.catalog.stored().view(&name).await? else { return Ok(None) };
            let planner = self.catalog.0.view_planner.read().clone();
            let planned = match planner {
                Some(planner) => planner(name, view.clone()).await,
                None => {
                    plan_err!("{name} is a view: give this context to PaimonSession::new first")
                }
            };
            Ok(Some(planned.unwrap_or_else(|cause| Arc::new(BrokenView::new(view, cause)))))
        })
    }
}

#[async_trait]
impl SchemaProvider for DatabaseProvider {
    fn table_names(&self) -> Vec<String> {
        let CatalogState { listing, temporary, .. } = &*self.catalog.0;
        let (listing, temporary) = (listing.read(), temporary.read());
        let stored = listing.get(&self.name).into_iter().flat_map(BTreeMap::keys);
        let temporary = temporary.get(&self.name).into_iter().flat_map(BTreeMap::keys);
        stored.merge(temporary).dedup().cloned().collect()
    }

    fn table_exist(&self, name: &str) -> bool {
        self.table_names().iter().any(|listed| listed == name)
    }

    boxed_method! {
        fn table<'a, 'b>(&'a self, name: &'b str) -> Result<Option<Arc<dyn TableProvider>>> {
            self.open_table(name)
        }
    }

    async fn table_type(&self, name: &str) -> Result<Option<TableType>> {
        let temporary = self.catalog.temporary(&self.name_of(name));
        let stored = || self.catalog.0.listing.read().get(&self.name)?.get(name).copied();
        Ok(temporary.map(|table| table.table_type()).or_else(stored))
    }

    fn register_table(
        &self,
        name: String,
        table: Arc<dyn TableProvider>,
    ) -> Result<Option<Arc<dyn TableProvider>>> {
        if table.is::<MemTable>() && !self.catalog.0.takes_memory_tables.load(Ordering::Relaxed) {
            return exec_err!(
                "{} would live only in memory: create a Paimon table through a PaimonSession",
                self.name_of(&name)
            );
        }
        let mut temporary = self.catalog.0.temporary.write();
        Ok(temporary.entry(self.name.clone()).or_default().insert(name, table))
    }

    fn deregister_table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let name = self.name_of(name);
        match self.catalog.drop_temporary(&name) {
            None => exec_err!(
                "{name} is not a view or temporary table: use DROP TABLE in a PaimonSession"
            ),
            dropped => Ok(dropped),
        }
    }
}
