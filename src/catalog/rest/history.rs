//! Tables whose schema and history belong to the service (`RESTApi`).
//!
//! As in Java, the service names the latest schema and snapshot, and makes the next ones. It also
//! writes them as files, which is where earlier ones are read.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{Result, exec_err};

use super::entry::check_no_column_files;
use super::{RestClient, TableEntry};
use crate::format::manifest::ManifestEntry;
use crate::format::paths::MAIN_BRANCH;
use crate::format::schema::TableSchema;
use crate::format::schema_change::SchemaChange;
use crate::format::snapshot::{Snapshot, Tag};
use crate::table::Table;
use crate::table::alter::altered;
use crate::table::history::{History, InFolder, SchemaHistory};

/// One table of the service.
pub struct RestTable {
    pub client: Arc<RestClient>,
    /// With `path`, tells the table from a later one of the same name.
    pub id: Option<String>,
    pub path: String,
    /// The service keeps only main's schema of such a table, and commits go straight to its folder.
    pub is_external: bool,
}

#[async_trait]
impl History for RestTable {
    async fn latest_snapshot(&self, table: &Table) -> Result<Option<Arc<Snapshot>>> {
        self.fetch_latest(table).await
    }

    fn likely_latest(&self, _: &Table) -> Option<Arc<Snapshot>> {
        None
    }

    async fn recorded_latest(&self, table: &Table) -> Result<Option<i64>> {
        Ok(table.latest_snapshot().await?.map(|latest| latest.id))
    }

    async fn prepare(&self, _: &Table) {}

    async fn can_follow(&self, _: &Table, _: Option<&Snapshot>) -> Result<bool> {
        Ok(true)
    }

    async fn publish(
        &self,
        table: &Table,
        snapshot: &Snapshot,
        parent: Option<&Snapshot>,
        delta: &[ManifestEntry],
    ) -> Result<bool> {
        self.commit(table, snapshot, parent, delta).await
    }

    async fn rollback(&self, table: &Table, target: &Arc<Snapshot>, tags: Vec<Tag>) -> Result<()> {
        let holder = tags.iter().find(|tag| tag.snapshot.is_same_commit(target));
        self.post_rollback(table, target, holder.map(|tag| tag.name.as_str())).await?;
        table.lower_earliest(target.id).await
    }

    async fn tags(&self, table: &Table) -> Result<Vec<Tag>> {
        let mut tags = InFolder.tags(table).await?;
        self.add_tags(table, &mut tags).await?;
        Ok(tags)
    }

    async fn find_tag(&self, table: &Table, name: &str) -> Result<Option<Tag>> {
        match InFolder.find_tag(table, name).await? {
            None => self.tag(table, name).await,
            found => Ok(found),
        }
    }

    async fn create_tag(&self, table: &Table, tag: &Tag) -> Result<bool> {
        match self.post_tag(table, tag).await? {
            Some(is_created) => Ok(is_created),
            None => InFolder.create_tag(table, tag).await,
        }
    }

    /// The service has no call for this, so the name is free for a moment.
    async fn replace_tag(&self, table: &Table, tag: &Tag) -> Result<()> {
        self.delete_tag(table, &tag.name).await?;
        match self.create_tag(table, tag).await? {
            true => Ok(()),
            false => exec_err!("another writer has made a tag '{}' of {}", tag.name, table.name()),
        }
    }

    async fn delete_tag(&self, table: &Table, name: &str) -> Result<()> {
        self.remove_tag(table, name).await?;
        InFolder.delete_tag(table, name).await
    }

    async fn create_branch(&self, table: &Table, name: &str, from: Option<&Tag>) -> Result<bool> {
        self.post_branch(table, name, from.map(|tag| tag.name.as_str())).await
    }

    async fn delete_branch(&self, table: &Table, name: &str) -> Result<()> {
        self.remove_branch(table, name).await
    }

    async fn fast_forward(&self, table: &Table, source: &str) -> Result<Arc<Snapshot>> {
        self.forward(table, source).await
    }
}

#[async_trait]
impl SchemaHistory for RestTable {
    fn keeper(&self, table: &Table) -> Option<&'static str> {
        (!self.is_external || table.branch().is_none()).then_some("REST catalog")
    }

    /// As in Java, that of a branch other than main always comes from its folder.
    async fn latest(&self, table: &Table, branch: &str) -> Result<Option<TableSchema>> {
        if branch != MAIN_BRANCH {
            return InFolder.latest(table, branch).await;
        }
        let entry = TableEntry::load(&self.client, &table.main_name()).await?;
        let is_same = |entry: &TableEntry| entry.id == self.id && entry.path == self.path;
        Ok(entry.filter(is_same).map(|entry| entry.schema))
    }

    /// The service tells less about a schema than its file does, so no more can be compared.
    fn is_file_of(&self, stored: TableSchema, own: &TableSchema) -> bool {
        stored.fields == own.fields && stored.primary_keys == own.primary_keys
    }

    async fn check_stands(&self, table: &Table) -> Result<()> {
        match table.pinned_snapshot() {
            None => table.reload().await.map(drop),
            Some(_) => InFolder.check_stands(table).await,
        }
    }

    async fn alter(
        &self,
        table: &Table,
        changes: &[SchemaChange],
        has_snapshots: bool,
    ) -> Result<Option<Table>> {
        if self.keeper(table).is_none() {
            return InFolder.alter(table, changes, has_snapshots).await;
        }
        let wanted = altered(table, table.schema(), changes, has_snapshots).await?;
        self.post_changes(table, &wanted, changes, has_snapshots).await
    }

    fn check_writable(&self, table: &Table) -> Result<()> {
        check_no_column_files(table.name(), table.config())
    }

    /// The service sets its rules of access, such as row filters, on the table itself.
    fn check_branches_readable(&self, table: &Table) -> Result<()> {
        table.config().check_readable()
    }
}
