//! The stores that hold those files of a catalog's tables that lie outside their folders.

use std::collections::HashMap;

use datafusion::common::{Result, exec_err};
use object_store::path::Path;
use parking_lot::Mutex;

use super::StoreAddress;
use super::credentials::LentOptions;
use crate::catalog::CatalogOptions;
use crate::table::storage::{OtherStores, Storage};

pub(super) struct StoresByOptions {
    pub options: CatalogOptions,
    pub lent: Option<LentOptions>,
    /// Whoever can write to a bucket must not be able to have this machine's files read.
    pub allows_disk: bool,
    pub opened: Mutex<HashMap<Option<String>, Storage>>,
}

impl OtherStores for StoresByOptions {
    fn locate(&self, url: &str) -> Result<(Storage, Path)> {
        let address = StoreAddress::of_table(url)?;
        if address.cloud().is_none() && !self.allows_disk {
            return exec_err!("a table in a bucket cannot have a file on this machine's disk");
        }
        let mut opened = self.opened.lock();
        let storage = match opened.get(&address.bucket()) {
            Some(storage) => storage.clone(),
            None => address.open(&self.options, self.lent.clone())?,
        };
        opened.insert(address.bucket(), storage.clone());
        Ok((storage, address.root))
    }
}
