//! Keeps racing writers from leaving a key in two partitions.

use std::sync::Arc;

use datafusion::common::Result;
use itertools::Itertools;

use super::attempt::Attempt;
use super::{CommitKind, ConflictKind};
use crate::format::manifest::DataFileMeta;
use crate::table::split::FileGroup;
use crate::table::storage::unless_missing;

impl Attempt<'_> {
    pub(super) async fn check_keys_unchanged(&self, files: &[Arc<DataFileMeta>]) -> Result<()> {
        if unless_missing(self.keys_are_unchanged(files).await)? != Some(true) {
            let table = self.table.name();
            return ConflictKind::Statement.because(format!("keys of {table} may have moved"));
        }
        Ok(())
    }

    async fn keys_are_unchanged(&self, files: &[Arc<DataFileMeta>]) -> Result<bool> {
        let Some(history) = self.snapshots_since_base().await? else { return Ok(false) };
        let key_fields = self.table.schema().key_fields();
        let range = |file: &Arc<DataFileMeta>| FileGroup::new(Arc::clone(file), &key_fields);
        let ours: Vec<_> = files.iter().filter(|f| !f.is_column_file()).map(range).try_collect()?;
        for snapshot in history.iter().filter(|later| later.commit_kind != CommitKind::Compact) {
            let entries = self.table.delta_entries(snapshot).await?;
            for entry in entries.iter().filter(|entry| !entry.file.is_column_file()) {
                let theirs = range(&entry.file)?;
                if ours.iter().any(|ours| ours.overlaps(&theirs)) {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}
