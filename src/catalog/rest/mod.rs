//! A REST catalog service (`RESTCatalog`).
//!
//! [`Rest`] is its [`Metastore`], and [`history`] has it make its tables' snapshots and schemas.
//! Both speak through [`client`], which reads a change back when a reply leaves its effect in
//! doubt.

mod alter;
mod branches;
mod changes;
mod client;
mod commit;
pub(super) mod dlf;
pub(super) mod dlf_keys;
mod entry;
mod failure;
mod history;
mod lease;
mod storages;
mod tags;
mod transport;
mod views;

use std::sync::Arc;

use datafusion::common::{Result, exec_datafusion_err, plan_err};
use serde_json::{Value, json};

use super::{CatalogOptions, DEFAULT_DATABASE, Metastore};
use crate::format::options::{names_buckets, remove_default_buckets};
use crate::format::schema::TableSchema;
use crate::format::view::ViewSchema;
use crate::table::{Table, TableName};
use async_trait::async_trait;
use client::{Repeat, RestClient};
use entry::TableEntry;
use history::RestTable;
pub use storages::DATA_TOKEN;
use storages::{Storages, vends_credentials};
use transport::RestCall;

/// Leads the catalog options that new tables get, unless they set their own.
const TABLE_DEFAULT: &str = "table-default.";

pub struct Rest {
    client: Arc<RestClient>,
    storages: Storages,
}

impl Rest {
    pub fn open(options: CatalogOptions) -> Result<Self> {
        vends_credentials(&options)?;
        let warehouse = options.get("warehouse").cloned().unwrap_or_default();
        let client = Arc::new(RestClient::new(options)?);
        let storages = Storages::new(&format!("rest:{}/{warehouse}", client.uri()));
        Ok(Self { client, storages })
    }

    async fn has_table(&self, name: &TableName) -> Result<bool> {
        Ok(self.client.find(&RestCall::to_table(name, &[])).await?.is_some())
    }

    async fn store_default_database(&self, table: &TableName) -> Result<()> {
        if table.database == DEFAULT_DATABASE && !self.has_database(DEFAULT_DATABASE).await? {
            self.create_database(DEFAULT_DATABASE).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Metastore for Rest {
    fn location(&self) -> &str {
        self.storages.catalog_location()
    }

    async fn list_databases(&self) -> Result<Vec<String>> {
        Ok(self.client.list(RestCall::to(&["databases"]), "databases").await?)
    }

    async fn has_database(&self, name: &str) -> Result<bool> {
        Ok(self.client.find(&RestCall::to(&["databases", name])).await?.is_some())
    }

    async fn create_database(&self, name: &str) -> Result<bool> {
        let call = RestCall::to(&["databases"]).post(json!({"name": name, "options": {}}));
        match self.client.change(call, Repeat::Harmless, || self.has_database(name)).await? {
            Err(failure) if failure.is_taken() => Ok(false),
            sent => Ok(sent.map(|()| true)?),
        }
    }

    /// The service drops its tables with it.
    async fn drop_database(&self, name: &str, tables: Option<Vec<String>>) -> Result<()> {
        if tables.is_none() {
            return Ok(());
        }
        let call = RestCall::to(&["databases", name]).delete();
        let took_effect = || async { Ok(!self.has_database(name).await?) };
        Ok(self.client.change(call, Repeat::Harmless, took_effect).await??)
    }

    async fn list_tables(&self, database: &str) -> Result<Vec<String>> {
        match self.client.list(RestCall::to(&["databases", database, "tables"]), "tables").await {
            Err(failure) if failure.is_missing() && database == DEFAULT_DATABASE => Ok(Vec::new()),
            names => Ok(names?),
        }
    }

    async fn table(&self, name: &TableName) -> Result<Option<Table>> {
        let Some(entry) = TableEntry::load(&self.client, name).await? else { return Ok(None) };
        let (home, root) = self.storages.open(&self.client, name, &entry).await?;
        Table::new(name.clone(), home, root, entry.schema).map(Some)
    }

    #[cfg(feature = "ballista")]
    async fn home_of(&self, name: &TableName) -> Result<crate::table::history::TableHome> {
        let entry = TableEntry::load(&self.client, name).await?;
        let entry =
            entry.ok_or_else(|| exec_datafusion_err!("{name} was dropped or renamed meanwhile"))?;
        Ok(self.storages.open(&self.client, name, &entry).await?.0)
    }

    async fn create_table(
        &self,
        name: &TableName,
        mut schema: TableSchema,
    ) -> Result<Option<Table>> {
        let defaults = self.client.options().await?.iter();
        let defaults =
            defaults.filter_map(|(key, value)| Some((key.strip_prefix(TABLE_DEFAULT)?, value)));
        if defaults.clone().any(|(key, _)| names_buckets(key)) {
            remove_default_buckets(&mut schema.options);
        }
        for (key, value) in defaults {
            schema.options.entry(key.to_owned()).or_insert_with(|| value.clone());
        }
        let body = json!({"identifier": identifier(name), "schema": TableEntry::definition(name, &schema)?});
        self.store_default_database(name).await?;
        let call = RestCall::to(&["databases", &name.database, "tables"]).post(body);
        let took_effect = || async {
            let found = TableEntry::load(&self.client, name).await?;
            Ok(found.is_some_and(|entry| entry.schema.fields == schema.fields))
        };
        match self.client.change(call, Repeat::Harmless, took_effect).await? {
            Err(failure) if failure.is_taken() => return Ok(None),
            sent => sent?,
        }
        let table = self
            .table(name)
            .await
            .map_err(|error| error.context(format!("{name} was created, but cannot be opened")))?;
        table
            .map(Some)
            .ok_or_else(|| exec_datafusion_err!("{name} was dropped or renamed meanwhile"))
    }

    async fn table_at_root(&self, _: TableName) -> Result<Option<Table>> {
        plan_err!("a table of a REST catalog has no LOCATION: use CREATE CATALOG")
    }

    async fn rename_table(&self, from: &TableName, to: &TableName) -> Result<()> {
        self.store_default_database(to).await?;
        let call = RestCall::to(&["tables", "rename"])
            .post(json!({"source": identifier(from), "destination": identifier(to)}));
        let took_effect =
            || async { Ok(!self.has_table(from).await? && self.has_table(to).await?) };
        match self.client.change(call, Repeat::Harmless, took_effect).await? {
            Err(failure) if failure.is_taken() => plan_err!("the table {to} already exists"),
            sent => Ok(sent?),
        }
    }

    /// Its files are the service's to delete.
    async fn drop_table(&self, name: &TableName) -> Result<bool> {
        let call = RestCall::to_table(name, &[]).delete();
        let took_effect = || async { Ok(!self.has_table(name).await?) };
        match self.client.change(call, Repeat::Harmful, took_effect).await? {
            Err(failure) if failure.is_missing() => Ok(false),
            sent => Ok(sent.map(|()| true)?),
        }
    }

    async fn list_views(&self, database: &str) -> Result<Vec<String>> {
        self.fetch_view_names(database).await
    }

    async fn view(&self, name: &TableName) -> Result<Option<ViewSchema>> {
        self.fetch_view(name).await
    }

    async fn create_view(
        &self,
        name: &TableName,
        view: &ViewSchema,
        replaces: bool,
    ) -> Result<bool> {
        if replaces {
            self.remove_view(name).await?;
        }
        self.post_view(name, view).await
    }

    async fn drop_view(&self, name: &TableName) -> Result<bool> {
        self.remove_view(name).await
    }
}

fn identifier(name: &TableName) -> Value {
    json!({"database": name.database, "object": name.table})
}
