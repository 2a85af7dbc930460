//! Where syncs store their status: one file for each statement, in a folder that no engine reads.
//!
//! That folder lies in the database's. A REST catalog lets us reach only the folders of tables, so
//! there it lies in that of the sync's first target.

use bytes::Bytes;
use datafusion::common::Result;
use object_store::path::Path;

use super::Catalog;
use crate::table::TableName;
use crate::table::storage::{Storage, concurrently, unless_missing};

const FOLDER: &str = ".syncs";
const PREFIX: &str = "status-";

impl Catalog {
    /// Writes nothing unless one of the targets exists, so that it never brings back a database.
    pub async fn write_sync_status(
        &self,
        targets: &[TableName],
        id: &str,
        bytes: Bytes,
    ) -> Result<()> {
        for name in targets {
            let Some(table) = self.table(name).await? else { continue };
            let folder = self.0.database_folder(&name.database)?;
            let home = folder.map_or_else(|| table.root().clone(), |(_, folder)| folder);
            return table
                .storage()
                .put_hint(&home.join(FOLDER).join(format!("{PREFIX}{id}")), bytes)
                .await;
        }
        Ok(())
    }

    pub async fn read_sync_statuses(&self, database: &str) -> Result<Vec<Bytes>> {
        if let Some((storage, folder)) = self.0.database_folder(database)? {
            return read_all(storage, folder).await;
        }
        let names = self.0.list_tables(database).await?;
        let of_table = |name: String| async move {
            match self.table(&TableName::new(database, name)).await {
                Ok(Some(table)) if table.config().sync.source.is_some() => {
                    read_all(table.storage(), table.root().clone()).await
                }
                Err(error) if crate::table::is_outage(&error) => Err(error),
                // A table that we cannot open is no target of ours.
                _ => Ok(Vec::new()),
            }
        };
        Ok(concurrently(names.into_iter().map(of_table)).await?.concat())
    }
}

async fn read_all(storage: &Storage, home: Path) -> Result<Vec<Bytes>> {
    let folder = &home.join(FOLDER);
    let read = |id: String| async move {
        let path = folder.clone().join(format!("{PREFIX}{id}"));
        unless_missing(storage.read(&path, |bytes| Ok(Bytes::copy_from_slice(bytes))).await)
    };
    let files = concurrently(storage.files(folder, PREFIX).await?.into_iter().map(read)).await?;
    Ok(files.into_iter().flatten().collect())
}
