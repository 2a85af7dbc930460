//! Branches through the service (`CatalogBranchManager`), which writes their folders.

use datafusion::common::{Result, exec_err};
use serde_json::json;

use super::{Call, Repeat, Service};
use crate::format::snapshot::Snapshot;
use crate::table::Table;

impl Service {
    /// Returns false if it exists.
    pub(in crate::table) async fn create_branch(
        &self,
        table: &Table,
        name: &str,
        tag: Option<&str>,
    ) -> Result<bool> {
        let call = Call::to_table(table.name(), &["branches"])
            .post(json!({"branch": name, "fromTag": tag}));
        let exists = || async { Ok(table.find_branch(name).await?.is_some()) };
        match self.client.change(call, Repeat::Harmless, exists).await? {
            Err(failure) if failure.is_taken() => return Ok(false),
            sent => sent?,
        }
        if !exists().await? {
            return exec_err!(
                "the REST catalog at {} accepted the branch '{name}' of {}, but wrote no schema for it, so it cannot be used",
                self.client.uri(),
                table.name()
            );
        }
        Ok(true)
    }

    pub(in crate::table) async fn delete_branch(&self, table: &Table, name: &str) -> Result<()> {
        let call = Call::to_table(&table.main_name(), &["branches", name]).delete();
        let took_effect = || async { Ok(table.find_branch(name).await?.is_none()) };
        Ok(self.client.change(call, Repeat::Harmful, took_effect).await??)
    }

    /// `latest` is that of `source`.
    pub(in crate::table) async fn fast_forward(
        &self,
        table: &Table,
        source: &str,
        latest: &Snapshot,
    ) -> Result<()> {
        let call = Call::to_table(table.name(), &["branches", source, "forward"]).post(json!({}));
        let took_effect = || async {
            Ok(table.latest_snapshot().await?.is_some_and(|now| now.is_same_commit(latest)))
        };
        Ok(self.client.change(call, Repeat::Harmful, took_effect).await??)
    }
}
