//! Where tables are: in a warehouse of folders, or behind a REST service.
//!
//! [`Catalog`] holds the rules that are the same everywhere, such as those for names and for the
//! database `default`. It leaves the rest to a [`Metastore`], which also gives each table that it
//! opens a `TableHome`: its store, and the `table::history` that publishes its snapshots.
//!
//! Another kind of catalog, such as Hive's, is a folder beside `warehouse` and `rest` with:
//!
//! - a `Metastore`, which passes its own `TableHome` to `Table::open` and `Table::create`;
//! - a `History` in that home, if commits need its lock or go through its service;
//! - an arm in `options::open`, and its keys in the lists of known options there.

mod metastore;
mod options;
mod rest;
mod statuses;
mod stores;
mod warehouse;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use object_store::ObjectStore;
use object_store::path::Path;

use crate::environment::Environment;
use crate::format::paths::check_name;
use crate::format::schema::TableSchema;
use crate::format::view::ViewSchema;
use crate::table::storage::Storage;
use crate::table::{Table, TableName};
use metastore::Metastore;
use warehouse::Warehouse;

/// This database always exists, though it is stored only once it has a table.
pub const DEFAULT_DATABASE: &str = "default";
/// Paimon keeps this name for procedures and global system tables.
const SYSTEM_DATABASE: &str = "sys";

type CatalogOptions = BTreeMap<String, String>;

#[derive(Clone)]
pub struct Catalog(
    Arc<dyn Metastore>,
    /// `None` if it was given its store.
    #[cfg_attr(not(feature = "service"), expect(dead_code))]
    Option<Arc<CatalogOptions>>,
);

impl Catalog {
    /// Checks the options, but does not reach for the warehouse or service yet.
    pub fn open(options: &CatalogOptions) -> Result<Self> {
        options::open(options).map(|metastore| Self(metastore, Some(Arc::new(options.clone()))))
    }

    /// The same catalog, with connections and caches of its own.
    #[cfg(feature = "service")]
    pub fn reopen(&self) -> Result<Self> {
        self.1.as_deref().map_or_else(|| Ok(self.clone()), Self::open)
    }

    /// The store must support `PutMode::Create`.
    pub fn with_store(
        store: Arc<dyn ObjectStore>,
        root: Path,
        environment: Arc<dyn Environment>,
    ) -> Self {
        let location = format!("{store}/{root}");
        let mut storage = Storage::over(store).in_catalog(&location);
        storage.environment = environment;
        Self(Arc::new(Warehouse { storage, root }), None)
    }

    /// Names the catalog the same way in every process, and holds no secret.
    pub fn location(&self) -> &str {
        self.0.location()
    }

    /// How to reach the files and the history of a table that another process has opened.
    #[cfg(feature = "ballista")]
    pub async fn home_of(&self, name: &TableName) -> Result<crate::table::history::TableHome> {
        self.0.home_of(name).await
    }

    /// Sorted.
    pub async fn list_databases(&self) -> Result<Vec<String>> {
        let mut names = self.0.list_databases().await?;
        names.retain(|name| name != DEFAULT_DATABASE && check_name("database", name).is_ok());
        names.push(DEFAULT_DATABASE.to_owned());
        names.sort();
        Ok(names)
    }

    pub async fn database_exists(&self, name: &str) -> Result<bool> {
        check_name("database", name)?;
        Ok(name == DEFAULT_DATABASE || self.0.has_database(name).await?)
    }

    /// Returns false if it exists.
    pub async fn create_database(&self, name: &str) -> Result<bool> {
        if name == SYSTEM_DATABASE {
            return plan_err!("the database name '{name}' is reserved");
        }
        if self.database_exists(name).await? {
            return Ok(false);
        }
        self.0.create_database(name).await
    }

    /// Returns false if there was no such database.
    pub async fn drop_database(&self, name: &str, cascade: bool) -> Result<bool> {
        if name == DEFAULT_DATABASE {
            return plan_err!("the database {name} cannot be dropped: drop its tables instead");
        }
        let exists = self.database_exists(name).await?;
        let tables = if exists { self.list_tables(name).await? } else { Vec::new() };
        let views = if exists && !cascade { self.list_views(name).await? } else { Vec::new() };
        for (kind, names) in [("tables", &tables), ("views", &views)] {
            if let Some(first) = names.first().filter(|_| !cascade) {
                return plan_err!(
                    "the database {name} is not empty: drop its {kind}, such as {first}, or add CASCADE"
                );
            }
        }
        self.0.drop_database(name, exists.then_some(tables)).await?;
        Ok(exists)
    }

    /// Sorted.
    pub async fn list_tables(&self, database: &str) -> Result<Vec<String>> {
        self.require_database(database).await?;
        self.0.list_tables(database).await
    }

    /// `None` also for a name that no table can have, such as the path of a file.
    pub async fn table(&self, name: &TableName) -> Result<Option<Table>> {
        match check_table_name(name) {
            Ok(()) => self.0.table(name).await,
            Err(_) => Ok(None),
        }
    }

    /// The table whose folder is the warehouse itself.
    pub async fn table_at_root(&self, name: TableName) -> Result<Option<Table>> {
        self.0.table_at_root(name).await
    }

    pub async fn create_table(&self, name: &TableName, schema: TableSchema) -> Result<Table> {
        check_table_name(name)?;
        self.require_database(&name.database).await?;
        let created = self.0.create_table(name, schema).await?;
        created.ok_or_else(|| plan_datafusion_err!("the table {name} already exists"))
    }

    /// The table must be idle.
    pub async fn rename_table(&self, from: &TableName, to: &TableName) -> Result<()> {
        check_table_name(from).and(check_table_name(to))?;
        self.require_database(&to.database).await?;
        self.0.rename_table(from, to).await
    }

    /// Returns false if there was no such table. It must be idle.
    pub async fn drop_table(&self, name: &TableName) -> Result<bool> {
        check_table_name(name)?;
        self.0.drop_table(name).await
    }

    /// Sorted.
    pub async fn list_views(&self, database: &str) -> Result<Vec<String>> {
        self.0.list_views(database).await
    }

    pub async fn view(&self, name: &TableName) -> Result<Option<ViewSchema>> {
        match check_table_name(name) {
            Ok(()) => self.0.view(name).await,
            Err(_) => Ok(None),
        }
    }

    /// Returns false if it exists and is not to be replaced.
    pub async fn create_view(
        &self,
        name: &TableName,
        view: &ViewSchema,
        replaces: bool,
    ) -> Result<bool> {
        check_table_name(name)?;
        self.require_database(&name.database).await?;
        if self.table(name).await?.is_some() {
            return plan_err!("the table {name} already exists");
        }
        self.0.create_view(name, view, replaces).await
    }

    /// Returns false if there was no such view.
    pub async fn drop_view(&self, name: &TableName) -> Result<bool> {
        check_table_name(name)?;
        self.0.drop_view(name).await
    }

    async fn require_database(&self, name: &str) -> Result<()> {
        if !self.database_exists(name).await? {
            return plan_err!("the database {name} does not exist");
        }
        Ok(())
    }
}

fn check_table_name(TableName { database, table }: &TableName) -> Result<()> {
    check_name("table", table)?;
    if table.contains('$') {
        return plan_err!("'{table}' cannot be the name of a table: $ is kept for system tables");
    }
    check_name("database", database)
}

/// Leaves the options out, as they hold secrets.
impl fmt::Debug for Catalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Catalog({})", self.location())
    }
}
