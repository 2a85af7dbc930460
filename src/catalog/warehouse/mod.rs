//! Paimon's filesystem catalog, in a folder or a bucket (`FileSystemCatalog`).

mod remove;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::common::{Result, exec_datafusion_err, not_impl_err, plan_err};
use object_store::path::Path;

use super::{Metastore, check_table_name};
use crate::format::paths::{check_name, child};
use crate::format::schema::TableSchema;
use crate::format::view::ViewSchema;
use crate::table::storage::{Storage, concurrently, unless_missing};
use crate::table::{Table, TableName};

const DATABASE_SUFFIX: &str = ".db";
/// An object store has no empty folders, so an empty database holds this file.
const DATABASE_MARKER: &str = ".database";

const VIEWS: &str = ".views";
const VIEW_PREFIX: &str = "view-";

pub struct Warehouse {
    pub storage: Storage,
    pub root: Path,
}

impl Warehouse {
    fn database_root(&self, name: &str) -> Result<Path> {
        check_name("database", name)?;
        child(&self.root, &format!("{name}{DATABASE_SUFFIX}"))
    }

    fn table_root(&self, name: &TableName) -> Result<Path> {
        check_table_name(name)?;
        child(&self.database_root(&name.database)?, &name.table)
    }

    /// Java's filesystem catalog has no views, and passes over the folder of ours.
    fn view_path(&self, name: &TableName) -> Result<Path> {
        child(
            &self.database_root(&name.database)?.join(VIEWS),
            &format!("{VIEW_PREFIX}{}", name.table),
        )
    }
}

#[async_trait]
impl Metastore for Warehouse {
    fn location(&self) -> &str {
        self.storage.catalog_location()
    }

    async fn list_databases(&self) -> Result<Vec<String>> {
        let folders = self.storage.folders(&self.root, "").await?;
        let names = folders.iter().filter_map(|folder| folder.strip_suffix(DATABASE_SUFFIX));
        Ok(names.map(str::to_owned).collect())
    }

    async fn has_database(&self, name: &str) -> Result<bool> {
        if self.list_databases().await?.iter().any(|db| db == name) {
            return Ok(true);
        }
        // MinIO's listing can leave out a folder while many tables are being created in it.
        match self.database_root(name) {
            Ok(root) if self.storage.disk().is_none() => {
                self.storage.exists(&root.join(DATABASE_MARKER)).await
            }
            _ => Ok(false),
        }
    }

    async fn create_database(&self, name: &str) -> Result<bool> {
        let root = self.database_root(name)?;
        match self.storage.disk() {
            Some(disk) => Ok(disk.create_folder(&root).await?),
            None => self.storage.create(&root.join(DATABASE_MARKER), Bytes::new()).await,
        }
    }

    async fn list_tables(&self, database: &str) -> Result<Vec<String>> {
        let root = self.database_root(database)?;
        let mut names = self.storage.folders(&root, "").await?;
        names.retain(|name| check_name("table", name).is_ok());
        let roots = names.iter().map(|name| child(&root, name)).collect::<Result<Vec<_>>>()?;
        let exist =
            concurrently(roots.iter().map(|root| Table::exists(&self.storage, root))).await?;
        Ok(names
            .into_iter()
            .zip(exist)
            .filter_map(|(name, exists)| exists.then_some(name))
            .collect())
    }

    async fn table(&self, name: &TableName) -> Result<Option<Table>> {
        let root = self.table_root(name)?;
        Table::open(name.clone(), self.storage.clone().into(), root).await
    }

    async fn table_at_root(&self, name: TableName) -> Result<Option<Table>> {
        Table::open(name, self.storage.clone().into(), self.root.clone()).await
    }

    async fn create_table(&self, name: &TableName, schema: TableSchema) -> Result<Option<Table>> {
        let root = self.table_root(name)?;
        self.finish_drop(&root).await?;
        let created =
            Table::create(name.clone(), self.storage.clone().into(), root.clone(), schema).await;
        if created.is_err() {
            let database = self.database_root(&name.database)?;
            self.storage.prune_folders(vec![root.join("schema")], &database).await?;
        }
        created
    }

    async fn rename_table(&self, from: &TableName, to: &TableName) -> Result<()> {
        let (old_root, new_root) = (self.table_root(from)?, self.table_root(to)?);
        let Some(disk) = self.storage.disk() else {
            return not_impl_err!(
                "cannot rename {from}: an object store cannot move a folder atomically; copy it with CREATE TABLE … AS SELECT"
            );
        };
        if !Table::exists(&self.storage, &old_root).await? {
            return plan_err!("the table {from} does not exist");
        }
        if Table::exists(&self.storage, &new_root).await? {
            return plan_err!("the table {to} already exists");
        }
        // A failed write may have left empty folders under the new name.
        let _ = disk.prune_all(&new_root).await;
        Ok(disk.rename_folder(&old_root, &new_root).await?)
    }

    async fn drop_table(&self, name: &TableName) -> Result<bool> {
        self.remove_table(name).await
    }

    async fn drop_database(&self, name: &str, tables: Option<Vec<String>>) -> Result<()> {
        self.remove_database(name, tables).await
    }

    #[cfg(feature = "ballista")]
    async fn home_of(&self, _: &TableName) -> Result<crate::table::history::TableHome> {
        Ok(self.storage.clone().into())
    }

    async fn list_views(&self, database: &str) -> Result<Vec<String>> {
        let folder = self.database_root(database)?.join(VIEWS);
        let mut names = self.storage.files(&folder, VIEW_PREFIX).await?;
        names.retain(|name| check_table_name(&TableName::new(database, name)).is_ok());
        Ok(names)
    }

    async fn view(&self, name: &TableName) -> Result<Option<ViewSchema>> {
        let parse = |bytes: &[u8]| {
            let json = serde_json::from_slice(bytes);
            ViewSchema::from_value(json.map_err(|error| exec_datafusion_err!("{error}"))?)
        };
        unless_missing(self.storage.read(&self.view_path(name)?, parse).await)
    }

    async fn create_view(
        &self,
        name: &TableName,
        view: &ViewSchema,
        replaces: bool,
    ) -> Result<bool> {
        let (path, bytes) =
            (self.view_path(name)?, format!("{:#}", serde_json::json!(view)).into());
        if replaces {
            return self.storage.put(&path, bytes).await.map(|()| true);
        }
        // A view with the same bytes would pass for the one that we are writing.
        Ok(!self.storage.exists(&path).await? && self.storage.create(&path, bytes).await?)
    }

    async fn drop_view(&self, name: &TableName) -> Result<bool> {
        let path = self.view_path(name)?;
        let exists = self.storage.exists(&path).await?;
        self.storage.delete(vec![path]).await.map(|_| exists)
    }

    fn database_folder(&self, database: &str) -> Result<Option<(&Storage, Path)>> {
        Ok(Some((&self.storage, self.database_root(database)?)))
    }
}
