//! Tables that a sync builds inside the folder of its target, until their rows are complete.
//!
//! No catalog lists them, and no engine's orphan removal looks into their folder.

use datafusion::common::{Result, exec_datafusion_err};
use futures::TryStreamExt;
use object_store::path::Path;

use super::Table;
use crate::format::paths::child;
use crate::format::schema::TableSchema;

pub(super) const STAGES: &str = "sync-stage";

impl Table {
    pub async fn find_stage(&self, name: &str) -> Result<Option<Self>> {
        Self::open(self.name().clone(), self.storage().unserved(), self.stage_root(name)?).await
    }

    pub async fn create_stage(&self, name: &str, schema: TableSchema) -> Result<Self> {
        let (storage, root) = (self.storage().unserved(), self.stage_root(name)?);
        let created = Self::create(self.name().clone(), storage, root, schema).await?;
        created.ok_or_else(|| exec_datafusion_err!("another sync is running on {}", self.name()))
    }

    pub async fn has_stages(&self) -> Result<bool> {
        Ok(self.store().list(Some(&self.stages_root()?)).try_next().await?.is_some())
    }

    /// Deletes this branch's stages.
    pub async fn drop_stages(&self) -> Result<()> {
        let root = self.stages_root()?;
        let files = self.store().list(Some(&root)).map_ok(|file| file.location);
        let files: Vec<_> = files.try_collect().await?;
        if files.is_empty() {
            return Ok(());
        }
        // Without its schema, a stage that is half deleted is never resumed.
        let is_schema =
            |file: &Path| file.filename().is_some_and(|name| name.starts_with("schema-"));
        let (schemas, others) = files.into_iter().partition(is_schema);
        for step in [schemas, others] {
            self.storage().delete(step).await?;
        }
        if let Some(disk) = self.storage().disk() {
            disk.prune_all(&root).await?;
        }
        self.storage().prune_folders(vec![root], self.root()).await
    }

    fn stages_root(&self) -> Result<Path> {
        child(&self.folder(STAGES), self.branch_name())
    }

    fn stage_root(&self, name: &str) -> Result<Path> {
        child(&self.stages_root()?, name)
    }
}
