//! Finds what a name means. Names keep their case, and an unquoted one matches in any case unless
//! that is ambiguous.

use std::fmt;
use std::sync::Arc;

use datafusion::catalog::{CatalogProvider, CatalogProviderList, TableProvider};
use datafusion::common::{DataFusionError, Result, plan_datafusion_err, plan_err};
use datafusion::sql::sqlparser::ast::Ident;
use itertools::Itertools;

use super::statement::WithOptions;
use super::{Engine, syncs, views};
use crate::provider::catalog::PaimonCatalog;
use crate::provider::table::PaimonTable;
use crate::source::SourceCatalog;
use crate::table::{Table, TableName};

/// A catalog of any kind that a session can name.
#[derive(Clone)]
pub enum AnyCatalog {
    Paimon(PaimonCatalog),
    Source(SourceCatalog),
    /// One that the application registered.
    Foreign(Arc<dyn CatalogProvider>),
}

/// A database that may not exist, in a catalog that does.
#[derive(Clone)]
pub struct DatabaseRef {
    pub catalog_name: String,
    pub catalog: AnyCatalog,
    pub database: Ident,
}

/// The candidate that an identifier names.
pub fn pick<'a>(ident: &Ident, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let alike: Vec<_> =
        candidates.into_iter().filter(|name| same_letters(name, &ident.value)).unique().collect();
    match alike[..] {
        [only] if ident.quote_style.is_none() => Some(only),
        _ => alike.into_iter().find(|name| *name == ident.value),
    }
}

pub fn same_letters(left: &str, right: &str) -> bool {
    left.chars().flat_map(char::to_lowercase).eq(right.chars().flat_map(char::to_lowercase))
}

/// The name that an identifier means, or else its own spelling.
fn spell(ident: &Ident, names: &[String]) -> String {
    pick(ident, names.iter().map(String::as_str)).unwrap_or(&ident.value).to_owned()
}

/// A quoted identifier, which matches only this spelling.
pub fn exactly(name: impl Into<String>) -> Ident {
    Ident::with_quote('"', name)
}

impl Engine {
    pub fn current_catalog(&self) -> String {
        self.context.state_ref().read().config_options().catalog.default_catalog.clone()
    }

    pub fn current_database(&self) -> String {
        self.context.state_ref().read().config_options().catalog.default_schema.clone()
    }

    pub fn catalog_names(&self) -> Vec<String> {
        let names = self.catalogs.catalog_names().into_iter();
        names.chain(self.sources.read().keys().cloned()).sorted().collect()
    }

    /// The catalog of this name, or the current one.
    pub fn catalog(&self, name: Option<&Ident>) -> Result<(String, AnyCatalog)> {
        let name =
            name.map_or_else(|| self.current_catalog(), |name| spell(name, &self.catalog_names()));
        let source = self.sources.read().get(&name).cloned().map(AnyCatalog::Source);
        let found = source.or_else(|| {
            let provider = self.catalogs.catalog(&name)?;
            let ours = provider.downcast_ref::<PaimonCatalog>().cloned();
            Some(ours.map_or(AnyCatalog::Foreign(provider), AnyCatalog::Paimon))
        });
        match found {
            Some(catalog) => Ok((name, catalog)),
            None => plan_err!(
                "there is no catalog {name}, only {}: a catalog lasts for one session, so run its CREATE CATALOG first",
                self.catalog_names().join(", ")
            ),
        }
    }

    /// Splits `[[catalog.]database]`.
    pub fn place(&self, name: &[Ident]) -> Result<DatabaseRef> {
        let (catalog, database) = match name {
            [] => (None, exactly(self.current_database())),
            [database] => (None, database.clone()),
            [catalog, database] => (Some(catalog), database.clone()),
            _ => {
                return plan_err!(
                    "{} has too many parts for the name of a database",
                    name.iter().join(".")
                );
            }
        };
        let (catalog_name, catalog) = self.catalog(catalog)?;
        Ok(DatabaseRef { catalog_name, catalog, database })
    }

    /// Splits `[[catalog.]database.]table`.
    pub fn place_of<'a>(&self, name: &'a [Ident]) -> Result<(DatabaseRef, &'a Ident)> {
        match name.split_last() {
            Some((table, database)) if name.len() <= 3 => Ok((self.place(database)?, table)),
            _ => plan_err!("{} has too many parts for the name of a table", name.iter().join(".")),
        }
    }

    /// The stored Paimon table of this name, if there is one.
    pub async fn find_table(&self, name: &[Ident]) -> Result<Option<Table>> {
        let (place, table) = self.place_of(name)?;
        place.paimon()?;
        let Some((name, provider)) = place.open(self, table, &WithOptions::new()).await? else {
            return Ok(None);
        };
        match provider.downcast_ref::<PaimonTable>() {
            Some(ours) => Ok(Some(ours.table().clone())),
            None => plan_err!(
                "{name} is a view, a temporary table or a system table, not a Paimon table"
            ),
        }
    }

    pub async fn table(&self, name: &[Ident]) -> Result<Table> {
        self.find_table(name).await?.ok_or_else(|| self.no_table(name))
    }

    pub fn no_table(&self, name: &[Ident]) -> DataFusionError {
        match self.place_of(name) {
            Ok((place, table)) => plan_datafusion_err!("table '{place}.{}' not found", table.value),
            Err(error) => error,
        }
    }
}

impl AnyCatalog {
    pub async fn databases(&self) -> Result<Vec<String>> {
        match self {
            Self::Paimon(catalog) => catalog.stored().list_databases().await,
            Self::Source(catalog) => catalog.list_databases().await,
            Self::Foreign(catalog) => Ok(catalog.schema_names()),
        }
    }

    pub async fn tables(&self, database: &str) -> Result<Vec<String>> {
        match self {
            Self::Paimon(catalog) => catalog.list_tables(database).await,
            Self::Source(catalog) => catalog.list_tables(database).await,
            Self::Foreign(catalog) => {
                Ok(catalog.schema(database).map(|schema| schema.table_names()).unwrap_or_default())
            }
        }
    }
}

impl DatabaseRef {
    pub fn paimon(&self) -> Result<&PaimonCatalog> {
        match &self.catalog {
            AnyCatalog::Paimon(catalog) => Ok(catalog),
            _ => plan_err!(
                "{} is not a Paimon catalog, and this statement needs one",
                self.catalog_name
            ),
        }
    }

    /// The database's name, and whether it exists.
    pub async fn find_database(&self) -> Result<(String, bool)> {
        let databases = self.catalog.databases().await?;
        let name = spell(&self.database, &databases);
        let exists = databases.contains(&name);
        Ok((name, exists))
    }

    pub async fn existing_database(&self) -> Result<String> {
        match self.find_database().await? {
            (name, true) => Ok(name),
            _ => plan_err!("there is no database {self}"),
        }
    }

    /// The stored spelling of a table in this database, or else the name that a new table would
    /// get.
    pub async fn table_name(&self, table: &Ident) -> Result<TableName> {
        let (database, exists) = self.find_database().await?;
        let tables = if exists { self.catalog.tables(&database).await? } else { Vec::new() };
        let (base, system) =
            table.value.split_at(table.value.find('$').unwrap_or(table.value.len()));
        let base = Ident { value: base.to_owned(), ..table.clone() };
        Ok(TableName { database, table: spell(&base, &tables) + system })
    }

    /// Opens a table or view. The catalog is listed only if the exact spelling finds nothing.
    pub async fn open(
        &self,
        engine: &Engine,
        table: &Ident,
        hints: &WithOptions,
    ) -> Result<Option<(TableName, Arc<dyn TableProvider>)>> {
        let exact = TableName { database: self.database.value.clone(), table: table.value.clone() };
        if syncs::is_named(self, table) && hints.is_empty() {
            return Ok(Some((exact, Box::pin(syncs::open(engine, self)).await?)));
        }
        if let Some(provider) = self.open_exactly(engine, &exact, hints).await? {
            return Ok(Some((exact, provider)));
        }
        let listed = self.table_name(table).await?;
        Ok(self.open_exactly(engine, &listed, hints).await?.map(|provider| (listed, provider)))
    }

    async fn open_exactly(
        &self,
        engine: &Engine,
        name: &TableName,
        hints: &WithOptions,
    ) -> Result<Option<Arc<dyn TableProvider>>> {
        match &self.catalog {
            AnyCatalog::Paimon(catalog) => {
                if let Some(table) = catalog.provider(name, hints).await? {
                    return Ok(Some(table));
                }
                match catalog.stored().view(name).await? {
                    Some(_) if !hints.is_empty() => plan_err!(
                        "{name} is not a Paimon table, so it has no OPTIONS, AS OF, branches or system tables"
                    ),
                    Some(view) => {
                        views::open(engine, &self.catalog_name, name, view).await.map(Some)
                    }
                    None => Ok(None),
                }
            }
            AnyCatalog::Source(_) => plan_err!(
                "{0}.{name} is a source of changes, and cannot be queried: sync it with CREATE TABLE … AS TABLE {0}.{name}",
                self.catalog_name
            ),
            AnyCatalog::Foreign(_) if !hints.is_empty() => {
                plan_err!("{name} is not a Paimon table, so it takes no OPTIONS or AS OF")
            }
            AnyCatalog::Foreign(catalog) => match catalog.schema(&name.database) {
                Some(schema) => schema.table(&name.table).await,
                None => Ok(None),
            },
        }
    }
}

impl fmt::Display for DatabaseRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.catalog_name, self.database.value)
    }
}
