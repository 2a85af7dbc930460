//! A table's metadata: scan planning, commits, conflicts, expiry, tags and branches.
//!
//! [`Table`] is a handle that reads: schemas, snapshots, manifests and splits. What changes a table
//! is a function in the module of its kind: [`commit`], [`alter`], [`tags`], [`branches`] and
//! [`cleanup`]. The last step of each goes through the table's [`history`], which its catalog gave
//! it.

pub mod alter;
pub mod branches;
pub mod claim;
pub mod cleanup;
pub mod commit;
pub mod compaction;
#[cfg(feature = "ballista")]
pub mod description;
mod failure;
pub mod history;
pub mod iceberg;
pub mod look_back;
mod manifests;
mod mend;
mod outage;
pub mod promotion;
pub mod rekey;
mod retry;
pub mod row_ranges;
mod scan;
mod schemas;
mod snapshots;
pub mod split;
pub mod stages;
pub mod storage;
pub mod tags;
mod travel;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use object_store::ObjectStore;
use object_store::path::Path;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::datafile::read::FileAccess;
use crate::datafile::write::NewFiles;
use crate::environment::Environment;
use crate::format::manifest::BucketId;
use crate::format::options::TableConfig;
use crate::format::paths::{bucket_folder, child, partition_path};
use crate::format::schema::TableSchema;
use crate::format::snapshot::Snapshot;
pub use claim::Claim;
use datafusion::physical_plan::metrics::Count;
use history::{History, SchemaHistory, TableHome};
pub use outage::{is_outage, outage};
pub use retry::RetryBudget;
pub use scan::{AllFiles, ScanFilter};
use serde::{Deserialize, Serialize};
use storage::Storage;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TableName {
    pub database: String,
    pub table: String,
}

impl TableName {
    pub fn new(database: impl Into<String>, table: impl Into<String>) -> Self {
        Self { database: database.into(), table: table.into() }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}

/// One branch of a table under one schema. It sees new snapshots as they are committed, but a new
/// schema only after [`Table::reload`].
#[derive(Clone)]
pub struct Table(Arc<Handle>, Option<Arc<RetryBudget>>);

struct Handle {
    name: TableName,
    home: TableHome,
    root: Path,
    /// `None` for main.
    branch: Option<String>,
    history_root: Path,
    schema: Arc<TableSchema>,
    /// From the schema's options, with `hints` laid over them.
    config: Arc<TableConfig>,
    hints: BTreeMap<String, String>,
    travelled_to: Option<Arc<Snapshot>>,
    /// Kept by the handle rather than the catalog, because DROP and branches reuse schema ids.
    other_schemas: Mutex<HashMap<i64, Arc<TableSchema>>>,
    /// Each [`NewFiles`] of this handle or its views holds a receiver, so the end of all writes
    /// shows.
    ledgers: watch::Sender<()>,
    /// The last snapshot that this handle or a view of it found to be the latest, or committed.
    last_seen: Arc<Mutex<Option<Arc<Snapshot>>>>,
}

impl Table {
    pub fn new(name: TableName, home: TableHome, root: Path, schema: TableSchema) -> Result<Self> {
        Ok(Self(
            Arc::new(Handle {
                config: Arc::new(TableConfig::parse(&schema)?),
                schema: Arc::new(schema),
                name,
                home,
                branch: None,
                history_root: root.clone(),
                root,
                hints: BTreeMap::new(),
                travelled_to: None,
                ledgers: watch::Sender::new(()),
                last_seen: Arc::default(),
                other_schemas: Mutex::default(),
            }),
            None,
        ))
    }

    /// The table with a store of its own for new files, so that a query can write without a trace.
    pub fn with_private_writes(&self) -> Result<Self> {
        let home =
            TableHome { storage: self.storage().with_private_writes()?, ..self.0.home.clone() };
        self.view_in(home, Arc::clone(self.schema()), self.0.hints.clone(), None)
    }

    /// The same table, seen another way.
    fn view(
        &self,
        schema: Arc<TableSchema>,
        hints: BTreeMap<String, String>,
        travelled_to: Option<Arc<Snapshot>>,
    ) -> Result<Self> {
        self.view_in(self.0.home.clone(), schema, hints, travelled_to)
    }

    fn view_in(
        &self,
        home: TableHome,
        schema: Arc<TableSchema>,
        hints: BTreeMap<String, String>,
        travelled_to: Option<Arc<Snapshot>>,
    ) -> Result<Self> {
        let mut hinted = TableSchema::clone(&schema);
        hinted.options.extend(hints.clone());
        Ok(Self(
            Arc::new(Handle {
                name: self.name().clone(),
                home,
                root: self.root().clone(),
                branch: self.0.branch.clone(),
                history_root: self.history_root().clone(),
                config: Arc::new(TableConfig::parse(&hinted)?),
                schema,
                hints,
                travelled_to,
                ledgers: self.0.ledgers.clone(),
                last_seen: Arc::clone(&self.0.last_seen),
                other_schemas: Mutex::default(),
            }),
            self.1.clone(),
        ))
    }

    pub fn name(&self) -> &TableName {
        &self.0.name
    }

    pub fn schema(&self) -> &Arc<TableSchema> {
        &self.0.schema
    }

    pub fn config(&self) -> &Arc<TableConfig> {
        &self.0.config
    }

    /// The folder of data files, indexes and manifests, which all branches share.
    pub fn root(&self) -> &Path {
        &self.0.root
    }

    /// The folder of this branch's schemas, snapshots, tags and consumers.
    pub fn history_root(&self) -> &Path {
        &self.0.history_root
    }

    pub fn store(&self) -> &Arc<dyn ObjectStore> {
        self.storage().store()
    }

    /// Names the table's catalog the same way in every process, and holds no secret.
    #[cfg(feature = "ballista")]
    pub fn catalog_location(&self) -> &str {
        self.storage().catalog_location()
    }

    /// Where plan nodes find [`Table::store`], once it is registered.
    pub fn store_url(&self) -> &ObjectStoreUrl {
        self.storage().url()
    }

    /// How the table's data files are read.
    pub fn file_access(&self, bytes_read: Count) -> FileAccess {
        let (store, url) = (Arc::clone(self.store()), self.store_url().clone());
        let cache = Arc::clone(self.storage().cache());
        FileAccess { store, url, cache, bytes_read, is_remote: !self.is_on_disk() }
    }

    pub fn register_store(&self, runtime: &RuntimeEnv) {
        self.storage().cache().charge_to(&runtime.memory_pool);
        if !self.storage().is_private {
            runtime.register_object_store(self.store_url().as_ref(), Arc::clone(self.store()));
        }
    }

    /// The store as it is registered, which an application may have wrapped.
    pub fn store_in(&self, runtime: &RuntimeEnv) -> Result<Arc<dyn ObjectStore>> {
        match self.storage().is_private {
            true => Ok(Arc::clone(self.store())),
            false => runtime.object_store(self.store_url()),
        }
    }

    pub fn is_on_disk(&self) -> bool {
        self.storage().disk().is_some()
    }

    /// An empty ledger for the files of one write.
    pub fn new_files(&self) -> NewFiles {
        NewFiles::new(Arc::clone(self.store()), self.0.ledgers.subscribe())
    }

    /// Waits for the writes through this handle, which outlive a cancelled statement for a moment.
    pub async fn writes_ended(&self) {
        self.0.ledgers.closed().await;
    }

    pub fn storage(&self) -> &Storage {
        &self.0.home.storage
    }

    pub fn environment(&self) -> &Arc<dyn Environment> {
        &self.storage().environment
    }

    pub fn history(&self) -> &dyn History {
        self.0.home.history.as_ref()
    }

    fn schema_history(&self) -> &dyn SchemaHistory {
        self.0.home.schemas.as_ref()
    }

    /// Refuses a view of the past, and a table with an option that we cannot honour in a write.
    pub fn check_writable(&self) -> Result<()> {
        self.check_current()?;
        self.schema_history().check_writable(self)?;
        self.config().check_writable()
    }

    fn check_current(&self) -> Result<()> {
        let scan = &self.config().scan;
        if scan.travel.is_some() || scan.incremental.is_some() {
            return plan_err!(
                "cannot change a past version of {}: leave out AS OF and the scan options",
                self.name()
            );
        }
        Ok(())
    }

    pub fn bucket_directory(&self, id: &BucketId) -> Result<Path> {
        let fields = self.schema().partition_fields();
        let partition = partition_path(&id.partition, &fields, self.config())?;
        let data = self.config().files.data_directory.as_deref().unwrap_or_default();
        let bucket = bucket_folder(id.bucket);
        let folders = [data, &partition, &bucket].into_iter().flat_map(|path| path.split('/'));
        folders
            .filter(|folder| !folder.is_empty())
            .try_fold(self.root().clone(), |path, folder| child(&path, folder))
    }

    pub fn index_path(&self, id: &BucketId, name: &str) -> Result<Path> {
        match self.config().files.index_in_bucket_directory {
            true => child(&self.bucket_directory(id)?, name),
            false => child(&self.folder("index"), name),
        }
    }

    /// One of the fixed folders at the top of the table.
    fn folder(&self, name: &'static str) -> Path {
        self.root().clone().join(name)
    }

    /// One of the fixed folders that each branch has for itself.
    fn history_folder(&self, name: &'static str) -> Path {
        self.history_root().clone().join(name)
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Table({}, schema {})", self.name(), self.schema().id)
    }
}
