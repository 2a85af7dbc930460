//! Who makes a table's next snapshot, tag, branch and schema, and says which is the latest.
//!
//! This is one of a catalog's two seams; `catalog::Metastore`, for names, is the other. Earlier
//! snapshots and schemas are always files in the table's folder, and are read there. Each method's
//! default finds or stores the latest in that folder too, as Java's filesystem catalog does, so a
//! catalog overrides only what it does otherwise. One that takes a lock around a commit overrides
//! [`History::publish`], and calls [`InFolder`] under that lock.

mod publish;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::Result;

use super::snapshots::{self, LATEST};
use super::storage::Storage;
use super::{Table, branches, cleanup, schemas, tags};
use crate::format::manifest::ManifestEntry;
use crate::format::schema::TableSchema;
use crate::format::schema_change::SchemaChange;
use crate::format::snapshot::{Snapshot, Tag};

/// What a catalog gives each of its tables.
#[derive(Clone)]
pub struct TableHome {
    pub storage: Storage,
    pub history: Arc<dyn History>,
    pub schemas: Arc<dyn SchemaHistory>,
}

/// The history of a table that has nothing but its folder.
pub struct InFolder;

impl History for InFolder {}

impl SchemaHistory for InFolder {}

impl From<Storage> for TableHome {
    fn from(storage: Storage) -> Self {
        Self { storage, history: Arc::new(InFolder), schemas: Arc::new(InFolder) }
    }
}

/// The snapshots, tags and branches of a table. Callers have checked that the change is allowed.
#[async_trait]
pub trait History: Send + Sync {
    async fn latest_snapshot(&self, table: &Table) -> Result<Option<Arc<Snapshot>>> {
        snapshots::latest_in_folder(table).await
    }

    /// A snapshot that is probably the latest, where a request is slow enough for a guess to pay.
    fn likely_latest(&self, table: &Table) -> Option<Arc<Snapshot>> {
        table.last_seen().filter(|_| !table.is_on_disk())
    }

    /// The id that is on record as the latest, even if its file has been lost.
    async fn recorded_latest(&self, table: &Table) -> Result<Option<i64>> {
        table.hint(LATEST).await
    }

    /// Does ahead what the first commit has to do once. That commit reports any error.
    async fn prepare(&self, table: &Table) {
        _ = table.storage().check_creates_once(&table.snapshot_path(1)).await;
    }

    /// False if `parent` has expired. Publishing after it could not be confirmed, so the commit
    /// counts as a lost race without being tried.
    async fn can_follow(&self, table: &Table, parent: Option<&Snapshot>) -> Result<bool> {
        match parent {
            Some(parent) => table.has_snapshot(parent.id).await,
            None => Ok(table.snapshot_ids().await?.is_empty()),
        }
    }

    /// Makes `snapshot`, which adds and deletes `delta`, the successor of `parent`. Returns false
    /// if another writer was first. Any error but `CommitFailure::UnknownOutcome` means that
    /// nothing was published.
    async fn publish(
        &self,
        table: &Table,
        snapshot: &Snapshot,
        parent: Option<&Snapshot>,
        _delta: &[ManifestEntry],
    ) -> Result<bool> {
        publish::publish(table, snapshot, parent).await
    }

    /// Makes `target` the latest, and deletes what came after it. `tags` are all of the table's.
    async fn rollback(&self, table: &Table, target: &Arc<Snapshot>, tags: Vec<Tag>) -> Result<()> {
        cleanup::rollback::rollback_folder(table, target, tags).await
    }

    /// In the order of their names.
    async fn tags(&self, table: &Table) -> Result<Vec<Tag>> {
        tags::tag_files(table).await
    }

    async fn find_tag(&self, table: &Table, name: &str) -> Result<Option<Tag>> {
        tags::tag_file(table, name).await
    }

    /// Returns false if the name is taken.
    async fn create_tag(&self, table: &Table, tag: &Tag) -> Result<bool> {
        table.storage().create(&tags::tag_path(table, &tag.name)?, tag.to_json().into()).await
    }

    /// Puts the tag in the place of another of its name.
    async fn replace_tag(&self, table: &Table, tag: &Tag) -> Result<()> {
        table.storage().put(&tags::tag_path(table, &tag.name)?, tag.to_json().into()).await
    }

    /// Leaves the files that the tag kept to the caller.
    async fn delete_tag(&self, table: &Table, name: &str) -> Result<()> {
        table.storage().delete(vec![tags::tag_path(table, name)?]).await.map(drop)
    }

    /// Returns false if the name is taken.
    async fn create_branch(&self, table: &Table, name: &str, from: Option<&Tag>) -> Result<bool> {
        branches::create::create_folder(table, name, from).await
    }

    async fn delete_branch(&self, table: &Table, name: &str) -> Result<()> {
        branches::delete::delete_folder(table, name).await
    }

    /// Gives `table` the history of the branch `source`, and returns its new latest snapshot.
    async fn fast_forward(&self, table: &Table, source: &str) -> Result<Arc<Snapshot>> {
        branches::fast_forward::copy_branch(table, source).await
    }
}

/// The schemas of a table. They are apart from its [`History`], since a catalog may keep only them.
#[async_trait]
pub trait SchemaHistory: Send + Sync {
    /// What numbers and stores this branch's next schema, as errors call it. `None` if we do, and
    /// so can publish a whole schema under the id that we choose.
    fn keeper(&self, _table: &Table) -> Option<&'static str> {
        None
    }

    /// `None` if the table or the branch has gone.
    async fn latest(&self, table: &Table, branch: &str) -> Result<Option<TableSchema>> {
        schemas::latest_of_branch(table, branch).await
    }

    /// Whether `stored`, a schema file, is the schema that [`Self::latest`] once gave as `own`.
    fn is_file_of(&self, stored: TableSchema, own: &TableSchema) -> bool {
        TableSchema { fenced: own.fenced, ..stored } == *own
    }

    /// Fails if the handle's schema id has since been given to other columns.
    async fn check_stands(&self, table: &Table) -> Result<()> {
        let own = table.schema();
        let reads_alike = |stored: TableSchema| {
            let (time_millis, comment) = (own.time_millis, own.comment.clone());
            table.schema_history().is_file_of(TableSchema { time_millis, comment, ..stored }, own)
        };
        let stored = schemas::own_file(table).await?;
        stored.is_some_and(reads_alike).then_some(()).ok_or_else(|| table.gone())
    }

    /// Applies the changes to the handle's schema. Returns `None` if another ALTER came first.
    async fn alter(
        &self,
        table: &Table,
        changes: &[SchemaChange],
        has_snapshots: bool,
    ) -> Result<Option<Table>> {
        super::alter::alter_in_folder(table, changes, has_snapshots).await
    }

    /// Refuses options that this catalog cannot keep safely.
    fn check_writable(&self, _table: &Table) -> Result<()> {
        Ok(())
    }

    /// Refuses to go from the table to one of its branches, if that would get around a rule.
    fn check_branches_readable(&self, _table: &Table) -> Result<()> {
        Ok(())
    }
}
