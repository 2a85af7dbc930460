//! The stores that a service's tables lie in: one for each bucket, or one for each table where
//! the service vends credentials. They are kept, as each has its connections and its URL in plans.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use object_store::path::Path;
use parking_lot::Mutex;

use super::lease::{CredentialLease, Grant};
use super::{RestClient, TableEntry};
use crate::catalog::CatalogOptions;
use crate::catalog::stores::{self, StoreAddress};
use crate::table::TableName;
use crate::table::history::TableHome;
use crate::table::storage::Storage;

pub const DATA_TOKEN: &str = "data-token.enabled";

pub struct Storages {
    /// The others share its cache.
    disk: Storage,
    by_bucket: Mutex<HashMap<String, Storage>>,
    by_table_path: Mutex<HashMap<String, (Storage, Arc<CredentialLease>)>>,
}

pub fn vends_credentials(options: &CatalogOptions) -> Result<bool> {
    match options.get(DATA_TOKEN).map(|value| value.to_lowercase().parse::<bool>()) {
        Some(Err(_)) => plan_err!("the option '{DATA_TOKEN}' must be true or false"),
        enabled => Ok(enabled == Some(Ok(true))),
    }
}

impl Storages {
    pub fn new(catalog_location: &str) -> Self {
        let disk = Storage::on_disk().in_catalog(catalog_location);
        Self { disk, by_bucket: Mutex::default(), by_table_path: Mutex::default() }
    }

    pub fn catalog_location(&self) -> &str {
        self.disk.catalog_location()
    }

    /// The table's store, and its folder there.
    pub async fn open(
        &self,
        client: &Arc<RestClient>,
        name: &TableName,
        entry: &TableEntry,
    ) -> Result<(TableHome, Path)> {
        let opened = async {
            let address = StoreAddress::of_table(&entry.path)?;
            let options = client.options().await?;
            let storage = match address.bucket() {
                None => self.disk.clone(),
                // As in Java, the service lends nothing for a table that it does not own.
                Some(_) if vends_credentials(options)? && !entry.is_external => {
                    self.leased(client, name, &entry.path, &address).await?
                }
                Some(bucket) => self.shared(bucket, &address, options)?,
            };
            Result::<_>::Ok((entry.home(client, storage), address.root))
        };
        opened.await.map_err(|error| error.context(format!("cannot open the files of {name}")))
    }

    fn shared(
        &self,
        bucket: String,
        address: &StoreAddress,
        options: &CatalogOptions,
    ) -> Result<Storage> {
        if let Some(known) = self.by_bucket.lock().get(&bucket) {
            return Ok(known.clone());
        }
        let storage = address.open(&stores::options_among(options)?, None)?.beside(&self.disk);
        Ok(self.by_bucket.lock().entry(bucket).or_insert(storage).clone())
    }

    /// Asks for credentials each time, so that those which were revoked fail only one statement.
    async fn leased(
        &self,
        client: &Arc<RestClient>,
        name: &TableName,
        path: &str,
        address: &StoreAddress,
    ) -> Result<Storage> {
        let grant = Grant::fetch(client, name).await?;
        let known = self.by_table_path.lock().get(path).cloned();
        if let Some((storage, lease)) = known {
            lease.replace(grant).await;
            return Ok(storage);
        }
        let mut options = stores::options_among(client.options().await?)?;
        options.extend(CatalogOptions::clone(&grant.options));
        let endpoint =
            client.options().await?.get(super::dlf::OSS_ENDPOINT).filter(|url| !url.is_empty());
        options.extend(endpoint.map(|url| (stores::OSS_ENDPOINT.to_owned(), url.clone())));
        let lease = Arc::new(CredentialLease::new(Arc::clone(client), grant));
        let storage = address.open(&options, Some(Arc::clone(&lease) as _))?.beside(&self.disk);
        Ok(self.by_table_path.lock().entry(path.to_owned()).or_insert((storage, lease)).0.clone())
    }
}
