//! Branches (`FileSystemBranchManager`): each has its own schemas, snapshots, tags and consumers,
//! and all share the table's data files and manifests.
//!
//! Snapshot and schema ids therefore mean something only within one branch.

pub(super) mod create;
pub(super) mod delete;
pub mod fast_forward;
pub(super) mod rules;

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::{DataFusionError, Result, plan_datafusion_err};
use futures::TryStreamExt;
use itertools::Itertools;
use object_store::path::Path;
use parking_lot::Mutex;

use super::{Handle, Table, TableName};
use crate::format::options::{Fallback, TableConfig};
use crate::format::paths::{BRANCH_INFIX, MAIN_BRANCH, check_name, child};
use crate::format::schema::TableSchema;
pub use create::create_branch;
pub use delete::{check_branch_deletable, delete_branch};
pub use fast_forward::fast_forward;
pub use rules::check_no_fenced_branch;

const FOLDER_PREFIX: &str = "branch-";

impl Table {
    /// `None` for main.
    pub fn branch(&self) -> Option<&str> {
        self.0.branch.as_deref()
    }

    pub fn branch_name(&self) -> &str {
        self.branch().unwrap_or(MAIN_BRANCH)
    }

    /// Whether both are one branch of one table, under whatever names, schemas and hints.
    pub fn is_same_branch(&self, other: &Self) -> bool {
        (self.store_url(), self.history_root()) == (other.store_url(), other.history_root())
    }

    /// The named branch under its latest schema, without hints.
    pub async fn on_branch(&self, name: &str) -> Result<Self> {
        if let Some(branch) = self.find_branch(name).await? {
            return Ok(branch);
        }
        Err(self.no_branch(name).await?)
    }

    /// The branch that a statement means: the one that it names, else that of the `branch` option.
    pub async fn on_chosen_branch(self, named: Option<&str>) -> Result<Self> {
        match named.or(self.config().branches.default.as_deref()) {
            Some(name) if name != self.branch_name() => {
                self.schema_history().check_branches_readable(&self)?;
                self.on_branch(name).await
            }
            _ => Ok(self),
        }
    }

    /// The named branch under a schema that the caller has read.
    pub fn at_branch(&self, name: &str, schema: Arc<TableSchema>) -> Result<Self> {
        let branch = (name != MAIN_BRANCH).then(|| name.to_owned());
        let mut table_name = self.main_name();
        table_name.table.extend(branch.iter().flat_map(|name| [BRANCH_INFIX, name.as_str()]));
        Ok(Self(
            Arc::new(Handle {
                name: table_name,
                home: self.0.home.clone(),
                root: self.root().clone(),
                branch,
                history_root: self.branch_root(name)?,
                config: Arc::new(TableConfig::parse(&schema)?),
                schema,
                hints: BTreeMap::new(),
                travelled_to: None,
                ledgers: self.0.ledgers.clone(),
                last_seen: Arc::default(),
                other_schemas: Mutex::default(),
            }),
            self.1.clone(),
        ))
    }

    /// The other branch that queries of this one read too.
    pub fn fallback(&self) -> Option<&Fallback> {
        let fallback = self.config().branches.fallback.as_ref();
        fallback.filter(|fallback| fallback.branch != self.branch_name())
    }

    /// The name of the table itself.
    pub fn main_name(&self) -> TableName {
        let TableName { database, table } = self.name();
        let suffix = self.branch().map_or(String::new(), |name| format!("{BRANCH_INFIX}{name}"));
        TableName::new(database, table.strip_suffix(&suffix).unwrap_or(table))
    }

    /// The name of each branch but main, and when it was made, in epoch milliseconds.
    pub async fn branches(&self) -> Result<Vec<(String, i64)>> {
        let mut branches = Vec::new();
        for name in self.branch_folders().await? {
            let root = self.branch_root(&name)?;
            if Self::exists(self.storage(), &root).await? {
                let schemas = self.store().list(Some(&root.join("schema")));
                let times: Vec<_> = schemas.map_ok(|file| file.last_modified).try_collect().await?;
                branches.extend(times.iter().min().map(|time| (name, time.timestamp_millis())));
            }
        }
        Ok(branches)
    }

    /// Main first, and also those that are half made or half deleted. Their schemas are not read,
    /// so these handles serve only to list snapshots and tags.
    pub async fn other_branches(&self) -> Result<Vec<Self>> {
        let names = [MAIN_BRANCH.to_owned()].into_iter().chain(self.branch_folders().await?);
        let others = names.filter(|name| name != self.branch_name());
        others.map(|name| self.at_branch(&name, Arc::clone(self.schema()))).collect()
    }

    /// `None` also while the branch is half made or half deleted.
    pub async fn find_branch(&self, name: &str) -> Result<Option<Self>> {
        check_name("branch", name)?;
        let schema = self.schema_history().latest(self, name).await?;
        schema.map(|schema| self.at_branch(name, Arc::new(schema))).transpose()
    }

    async fn no_branch(&self, name: &str) -> Result<DataFusionError> {
        let names = self.branches().await?.into_iter().map(|(name, _)| name);
        let names = [MAIN_BRANCH.to_owned()].into_iter().chain(names).join(", ");
        Ok(plan_datafusion_err!("{} has no branch '{name}', only {names}", self.main_name()))
    }

    async fn branch_folders(&self) -> Result<Vec<String>> {
        let mut names = self.storage().folders(&self.folder("branch"), FOLDER_PREFIX).await?;
        names.retain(|name| name != MAIN_BRANCH);
        Ok(names)
    }

    pub(super) fn branch_root(&self, name: &str) -> Result<Path> {
        match name {
            MAIN_BRANCH => Ok(self.root().clone()),
            _ => child(&self.folder("branch"), &format!("{FOLDER_PREFIX}{name}")),
        }
    }

    /// Byte for byte, so that what only another engine understands is kept.
    async fn copy_file(&self, from: &Path, to: &Path) -> Result<()> {
        let bytes = self.storage().read(from, |bytes| Ok(bytes.to_vec())).await?;
        self.storage().put(to, bytes.into()).await
    }
}
