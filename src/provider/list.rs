//! A session's catalogs, laid over those that its application registered before.
//!
//! DataFusion's list cannot drop a catalog, and may wrap what it returns.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::catalog::{CatalogProvider, CatalogProviderList};
use itertools::Itertools;
use parking_lot::RwLock;

#[derive(Debug)]
pub struct CatalogList {
    earlier: Arc<dyn CatalogProviderList>,
    /// `None` hides an earlier catalog that was dropped.
    own: RwLock<BTreeMap<String, Option<Arc<dyn CatalogProvider>>>>,
}

impl CatalogList {
    pub fn over(earlier: Arc<dyn CatalogProviderList>) -> Self {
        Self { earlier, own: RwLock::default() }
    }

    pub fn remove(&self, name: &str) {
        self.own.write().insert(name.to_owned(), None);
    }
}

impl CatalogProviderList for CatalogList {
    fn register_catalog(
        &self,
        name: String,
        catalog: Arc<dyn CatalogProvider>,
    ) -> Option<Arc<dyn CatalogProvider>> {
        let replaced = self.catalog(&name);
        self.own.write().insert(name, Some(catalog));
        replaced
    }

    fn catalog_names(&self) -> Vec<String> {
        let mut names = self.earlier.catalog_names();
        names.extend(self.own.read().keys().cloned());
        names.into_iter().filter(|name| self.catalog(name).is_some()).sorted().dedup().collect()
    }

    fn catalog(&self, name: &str) -> Option<Arc<dyn CatalogProvider>> {
        let own = self.own.read().get(name).cloned();
        own.unwrap_or_else(|| self.earlier.catalog(name))
    }
}
