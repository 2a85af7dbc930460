//! DROP. One atomic step hides a table, and only then are its files deleted, so that after a
//! crash it reads whole or not at all. Dropping it again finishes the work.

use bytes::Bytes;
use datafusion::common::Result;
use futures::TryStreamExt;
use object_store::path::Path;
use uuid::Uuid;

use super::Warehouse;
use crate::format::paths::child;
use crate::table::storage::Disk;
use crate::table::{Table, TableName};

/// Starts the name of a folder that is being deleted. No table or database can have such a name.
const DROPPED: &str = ".dropped-";

impl Warehouse {
    /// Returns false if there was no such table. It must be idle.
    pub(super) async fn remove_table(&self, name: &TableName) -> Result<bool> {
        let root = self.table_root(name)?;
        let exists = Table::exists(&self.storage, &root).await?;
        let finished = match self.storage.disk() {
            Some(disk) => {
                let database = self.database_root(&name.database)?;
                self.drop_folder(disk, &database, exists.then_some(&root)).await?;
                false
            }
            None => {
                if exists {
                    self.storage.put(&Table::tombstone(&root), Bytes::new()).await?;
                }
                self.finish_drop(&root).await?
            }
        };
        Ok(exists || finished)
    }

    /// Drops it with its tables. If it does not exist, finishes what an earlier crash left.
    pub(super) async fn remove_database(
        &self,
        name: &str,
        tables: Option<Vec<String>>,
    ) -> Result<()> {
        let root = self.database_root(name)?;
        if let Some(disk) = self.storage.disk() {
            return self.drop_folder(disk, &self.root, tables.and(Some(&root))).await;
        }
        for table in tables.into_iter().flatten() {
            self.remove_table(&TableName::new(name, table)).await?;
        }
        for folder in self.storage.folders(&root, "").await? {
            self.finish_drop(&child(&root, &folder)?).await?;
        }
        self.storage.delete(self.files_below(&root).await?).await.map(drop)
    }

    /// Hides `folder`, then deletes it and whatever earlier crashes left hidden in `parent`.
    async fn drop_folder(&self, disk: &Disk, parent: &Path, folder: Option<&Path>) -> Result<()> {
        if let Some(folder) = folder {
            let hidden = child(parent, &format!("{DROPPED}{}", Uuid::new_v4()))?;
            disk.rename_folder(folder, &hidden).await?;
        }
        for suffix in self.storage.folders(parent, DROPPED).await? {
            disk.remove_folder(&child(parent, &format!("{DROPPED}{suffix}"))?).await?;
        }
        Ok(())
    }

    /// Deletes the table at `root` if it has a tombstone, and tells whether it had.
    pub(super) async fn finish_drop(&self, root: &Path) -> Result<bool> {
        let tombstone = Table::tombstone(root);
        if !self.storage.exists(&tombstone).await? {
            return Ok(false);
        }
        let mut files = self.files_below(root).await?;
        files.retain(|file| *file != tombstone);
        // Other engines know no tombstones, but see no table once its schemas have gone.
        let schema_folder = root.clone().join("schema");
        let (schemas, others) =
            files.into_iter().partition(|file| file.prefix_matches(&schema_folder));
        for step in [schemas, others, vec![tombstone]] {
            self.storage.delete(step).await?;
        }
        Ok(true)
    }

    async fn files_below(&self, folder: &Path) -> Result<Vec<Path>> {
        let files = self.storage.store().list(Some(folder));
        Ok(files.map_ok(|file| file.location).try_collect().await?)
    }
}
