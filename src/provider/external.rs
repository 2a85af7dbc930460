//! `CREATE EXTERNAL TABLE … STORED AS PAIMON LOCATION …`

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::{Result, plan_err};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::logical_expr::CreateExternalTable;
use datafusion::prelude::SessionContext;
use futures::future::BoxFuture;

use super::table::PaimonTable;
use crate::catalog::{Catalog, DEFAULT_DATABASE};
use crate::environment::SystemEnvironment;
use crate::table::TableName;

/// Opens one table by its folder, for `CREATE EXTERNAL TABLE … STORED AS PAIMON LOCATION '…'`.
///
/// `OPTIONS` takes a catalog's options for its store. Without them, a store that the context
/// already has for the location is used.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct PaimonTableFactory;

impl PaimonTableFactory {
    /// Teaches a context `STORED AS PAIMON`. A [`PaimonSession`](crate::PaimonSession) does so
    /// itself.
    pub fn register(context: &SessionContext) {
        context
            .state_ref()
            .write()
            .table_factories_mut()
            .insert("PAIMON".to_owned(), Arc::new(Self));
    }

    fn open_table<'a>(
        &'a self,
        state: &'a dyn Session,
        create: &'a CreateExternalTable,
    ) -> BoxFuture<'a, Result<Arc<dyn TableProvider>>> {
        Box::pin(async move {
            let declares =
                !create.schema.fields().is_empty() || !create.table_partition_cols.is_empty();
            if declares
                || !create.constraints.is_empty()
                || !create.order_exprs.is_empty()
                || create.unbounded
            {
                return plan_err!(
                    "a Paimon table has its own columns, keys and order: give only LOCATION and OPTIONS"
                );
            }
            let [location] = &create.locations[..] else {
                return plan_err!("a Paimon table has one LOCATION");
            };
            let name = TableName::new(
                create.name.schema().unwrap_or(DEFAULT_DATABASE),
                create.name.table(),
            );
            match catalog_at(state, location, create)?.table_at_root(name).await? {
                Some(table) => Ok(Arc::new(PaimonTable::new(table)) as _),
                None => plan_err!(
                    "there is no Paimon table at '{location}': it would have a folder named schema"
                ),
            }
        })
    }
}

#[async_trait]
impl TableProviderFactory for PaimonTableFactory {
    boxed_method! {
        fn create<'a, 'b, 'c>(
            &'a self,
            state: &'b dyn Session,
            create: &'c CreateExternalTable,
        ) -> Result<Arc<dyn TableProvider>> {
            self.open_table(state, create)
        }
    }
}

fn catalog_at(
    state: &dyn Session,
    location: &str,
    create: &CreateExternalTable,
) -> Result<Catalog> {
    // Local tables go through our own store, which syncs what it writes.
    if create.options.is_empty() && location.contains("://") && !location.starts_with("file:") {
        let url = ListingTableUrl::parse(location)?;
        if let Ok(store) = state.runtime_env().object_store(&url) {
            return Ok(Catalog::with_store(
                store,
                url.prefix().clone(),
                Arc::new(SystemEnvironment),
            ));
        }
    }
    let mut options: BTreeMap<_, _> = create.options.clone().into_iter().collect();
    options.insert("warehouse".to_owned(), location.to_owned());
    Catalog::open(&options)
}
