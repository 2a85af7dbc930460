//! Schema files: a table exists once it has one, and each ALTER adds the next.

use std::sync::Arc;

use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err};
use futures::TryFutureExt;
use itertools::Itertools;
use object_store::path::Path;

use super::history::TableHome;
use super::mend::with_exact_buckets;
use super::storage::{Storage, concurrently, unless_missing};
use super::{Table, TableName};
use crate::format::schema::TableSchema;

const PREFIX: &str = "schema-";
/// Hides a table while an object store deletes its files one by one.
const TOMBSTONE: &str = "DROPPED";

pub(super) fn schema_path(root: &Path, id: i64) -> Path {
    root.clone().join("schema").join(format!("{PREFIX}{id}"))
}

/// Ascending. Empty if there is no table at `root`.
pub(super) async fn schema_ids(storage: &Storage, root: &Path) -> Result<Vec<i64>> {
    let names = storage.files(&root.clone().join("schema"), "").await?;
    if names.iter().any(|name| name == TOMBSTONE) {
        return Ok(Vec::new());
    }
    Ok(names.iter().filter_map(|name| name.strip_prefix(PREFIX)?.parse().ok()).sorted().collect())
}

async fn read_schema(storage: &Storage, root: &Path, id: i64) -> Result<TableSchema> {
    let parse = |bytes: &[u8]| match TableSchema::from_json(bytes)? {
        schema if schema.id == id => Ok(with_exact_buckets(schema)),
        schema => exec_err!("it holds the schema {}", schema.id),
    };
    storage.read(&schema_path(root, id), parse).await
}

async fn latest_schema(storage: &Storage, root: &Path) -> Result<Option<TableSchema>> {
    match schema_ids(storage, root).await?.last() {
        Some(&id) => read_schema(storage, root, id).await.map(Some),
        None => Ok(None),
    }
}

/// The file of the handle's schema, unless it has gone.
pub(super) async fn own_file(table: &Table) -> Result<Option<TableSchema>> {
    unless_missing(read_schema(table.storage(), table.history_root(), table.schema().id).await)
}

pub(super) async fn latest_of_branch(table: &Table, branch: &str) -> Result<Option<TableSchema>> {
    if branch != table.branch_name() {
        return latest_schema(table.storage(), &table.branch_root(branch)?).await;
    }
    // It is most likely the handle's own, so that one is read while the folder is listed.
    let (storage, root, own) = (table.storage(), table.history_root(), table.schema().id);
    let (ids, likely) = futures::join!(schema_ids(storage, root), read_schema(storage, root, own));
    match (ids?.last(), likely) {
        (Some(&id), Ok(likely)) if id == own => Ok(Some(likely)),
        (Some(&id), _) => read_schema(storage, root, id).await.map(Some),
        (None, _) => Ok(None),
    }
}

impl Table {
    /// The file whose presence means that the table at `root` is being dropped.
    pub fn tombstone(root: &Path) -> Path {
        root.clone().join("schema").join(TOMBSTONE)
    }

    pub async fn exists(storage: &Storage, root: &Path) -> Result<bool> {
        Ok(!schema_ids(storage, root).await?.is_empty())
    }

    pub async fn open(name: TableName, home: TableHome, root: Path) -> Result<Option<Self>> {
        let storage = home.storage.clone();
        let guess = async {
            if storage.disk().is_some() {
                None
            } else {
                Self::hinted_snapshot(&storage, &root).await
            }
        };
        let (schema, guess) = futures::join!(latest_schema(&storage, &root), Box::pin(guess));
        let table = schema?.map(|schema| Self::new(name, home, root, schema)).transpose()?;
        Ok(table.inspect(|table| table.note_seen(guess)))
    }

    /// Returns `None` if the table exists.
    pub async fn create(
        name: TableName,
        home: TableHome,
        root: Path,
        schema: TableSchema,
    ) -> Result<Option<Self>> {
        let schema =
            TableSchema { id: 0, time_millis: home.storage.environment.now_millis(), ..schema };
        let table = Self::new(name, home, root, schema)?;
        // Snapshots are listed before schemas. A table that a rival creates meanwhile is then found
        // to exist, and not taken for the remains of an earlier one.
        let has_snapshots = !table.snapshot_ids().await?.is_empty();
        if Self::exists(table.storage(), table.root()).await? {
            return Ok(None);
        }
        if has_snapshots {
            return exec_err!(
                "{} holds the snapshots of an earlier table, but no schema: restore its schema files, or remove the folder",
                table.root()
            );
        }
        Ok(table.publish_schema(table.schema()).await?.then_some(table))
    }

    pub(super) async fn publish_schema(&self, schema: &TableSchema) -> Result<bool> {
        let path = schema_path(self.history_root(), schema.id);
        self.storage().create(&path, schema.to_json().into()).await
    }

    /// The table under its latest schema, with the same hints. A view of the past stays as it is.
    ///
    /// Fails if the table was dropped, even if another has taken its name.
    pub async fn reload(&self) -> Result<Self> {
        if self.0.travelled_to.is_some() {
            return Ok(self.clone());
        }
        let own = self.schema();
        let latest = self.schema_history().latest(self, self.branch_name()).await?;
        let latest = latest.ok_or_else(|| self.gone())?;
        if latest == **own {
            return Ok(self.clone());
        }
        if !own_file(self).await?.is_some_and(|file| self.schema_history().is_file_of(file, own)) {
            return Err(self.gone());
        }
        self.view(Arc::new(latest), self.0.hints.clone(), None)
    }

    /// For a handle that may have been kept, as in a view: a fast-forward or a DROP can have given
    /// its schema ids to other columns.
    pub async fn check_schema_stands(&self) -> Result<()> {
        self.0.other_schemas.lock().clear();
        self.schema_history().check_stands(self).await
    }

    pub fn gone(&self) -> DataFusionError {
        exec_datafusion_err!("{} was dropped or renamed meanwhile, or fast-forwarded", self.name())
    }

    pub async fn schema_at(&self, id: i64) -> Result<Arc<TableSchema>> {
        if id == self.schema().id {
            return Ok(Arc::clone(self.schema()));
        }
        if let Some(known) = self.0.other_schemas.lock().get(&id) {
            return Ok(Arc::clone(known));
        }
        let schema = Arc::new(read_schema(self.storage(), self.history_root(), id).await?);
        self.0.other_schemas.lock().insert(id, Arc::clone(&schema));
        Ok(schema)
    }

    /// Oldest first.
    pub async fn schemas(&self) -> Result<Vec<Arc<TableSchema>>> {
        let ids = schema_ids(self.storage(), self.history_root()).await?;
        let read = |id| read_schema(self.storage(), self.history_root(), id).map_ok(Arc::new);
        concurrently(ids.into_iter().map(read)).await
    }
}
