//! Catalogs that answer with the tables already opened for a statement, and otherwise ask the
//! session's catalogs.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{CatalogProvider, CatalogProviderList, SchemaProvider, TableProvider};
use datafusion::common::{ResolvedTableReference, Result};

pub type OpenedTables = HashMap<ResolvedTableReference, Arc<dyn TableProvider>>;

/// One type for all three levels: the list of catalogs, a catalog once `catalog` is set, and a
/// database once `database` is set too.
#[derive(Clone, Debug)]
pub struct OpenedCatalogs {
    catalogs: Arc<dyn CatalogProviderList>,
    tables: Arc<OpenedTables>,
    catalog: Arc<str>,
    database: Arc<str>,
}

impl OpenedCatalogs {
    pub fn over(catalogs: Arc<dyn CatalogProviderList>, tables: Arc<OpenedTables>) -> Self {
        Self { catalogs, tables, catalog: "".into(), database: "".into() }
    }

    fn real_database(&self) -> Option<Arc<dyn SchemaProvider>> {
        self.catalogs.catalog(&self.catalog)?.schema(&self.database)
    }

    fn opened(&self, table: &str) -> Option<&Arc<dyn TableProvider>> {
        let (catalog, schema) = (Arc::clone(&self.catalog), Arc::clone(&self.database));
        self.tables.get(&ResolvedTableReference { catalog, schema, table: table.into() })
    }
}

impl CatalogProviderList for OpenedCatalogs {
    fn register_catalog(
        &self,
        name: String,
        catalog: Arc<dyn CatalogProvider>,
    ) -> Option<Arc<dyn CatalogProvider>> {
        self.catalogs.register_catalog(name, catalog)
    }

    fn catalog_names(&self) -> Vec<String> {
        self.catalogs.catalog_names()
    }

    fn catalog(&self, name: &str) -> Option<Arc<dyn CatalogProvider>> {
        let exists = self.tables.keys().any(|key| *key.catalog == *name)
            || self.catalogs.catalog(name).is_some();
        exists.then(|| Arc::new(Self { catalog: name.into(), ..self.clone() }) as _)
    }
}

impl CatalogProvider for OpenedCatalogs {
    fn schema_names(&self) -> Vec<String> {
        self.catalogs.catalog(&self.catalog).map(|it| it.schema_names()).unwrap_or_default()
    }

    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        Some(Arc::new(Self { database: name.into(), ..self.clone() }))
    }
}

#[async_trait]
impl SchemaProvider for OpenedCatalogs {
    fn table_names(&self) -> Vec<String> {
        self.real_database().map(|database| database.table_names()).unwrap_or_default()
    }

    fn table_exist(&self, name: &str) -> bool {
        self.opened(name).is_some()
            || self.real_database().is_some_and(|database| database.table_exist(name))
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        match (self.opened(name), self.real_database()) {
            (None, Some(database)) => database.table(name).await,
            (opened, _) => Ok(opened.cloned()),
        }
    }
}
