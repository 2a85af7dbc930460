//! Branches through the service (`CatalogBranchManager`), which writes their folders.

use std::sync::Arc;

use datafusion::common::{Result, exec_err};
use serde_json::json;

use super::{Repeat, RestCall, RestTable};
use crate::format::snapshot::{Snapshot, Tag};
use crate::table::branches::fast_forward::{BranchHistory, own_tags};
use crate::table::{Table, cleanup};

impl RestTable {
    /// Returns false if it exists.
    pub(super) async fn post_branch(
        &self,
        table: &Table,
        name: &str,
        tag: Option<&str>,
    ) -> Result<bool> {
        let call = RestCall::to_table(table.name(), &["branches"])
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

    pub(super) async fn remove_branch(&self, table: &Table, name: &str) -> Result<()> {
        let call = RestCall::to_table(&table.main_name(), &["branches", name]).delete();
        let took_effect = || async { Ok(table.find_branch(name).await?.is_none()) };
        Ok(self.client.change(call, Repeat::Harmful, took_effect).await??)
    }

    /// Java's service keeps all that is older than the source's first snapshot, ancestor or not, so
    /// what does not belong is deleted afterwards.
    pub(super) async fn forward(&self, table: &Table, source: &str) -> Result<Arc<Snapshot>> {
        let history = BranchHistory::read(table.on_branch(source).await?).await?;
        let own_tags = own_tags(table, &history).await?;
        let unexpired = cleanup::unexpired_snapshots(table).await?;
        let has_ancestors = !history.ancestors(&unexpired).is_empty();
        self.post_forward(table, source, history.latest()).await?;

        let target = table.on_branch(table.branch_name()).await?;
        for Tag { name, snapshot, .. } in own_tags {
            let found = target.history().find_tag(&target, &name).await?;
            if found.is_some_and(|tag| tag.snapshot.is_same_commit(&snapshot)) {
                target.history().delete_tag(&target, &name).await?;
            }
        }
        target.lower_earliest(history.snapshots[0].id).await?;
        if !has_ancestors {
            cleanup::expire_all_before(&target, &history.snapshots[0]).await?;
        }
        Ok(Arc::clone(history.latest()))
    }

    /// `latest` is that of `source`.
    async fn post_forward(&self, table: &Table, source: &str, latest: &Snapshot) -> Result<()> {
        let call =
            RestCall::to_table(table.name(), &["branches", source, "forward"]).post(json!({}));
        let took_effect = || async {
            Ok(table.latest_snapshot().await?.is_some_and(|now| now.is_same_commit(latest)))
        };
        Ok(self.client.change(call, Repeat::Harmful, took_effect).await??)
    }
}
