//! Gives one branch, usually main, the history of another.
//!
//! That takes many steps, between which snapshots and schemas do not fit together. So the first
//! step adds a schema under which the target can be neither read nor written, and the last removes
//! it. The source is never changed, so a second call finishes what a crash interrupted.

use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use itertools::Itertools;

use crate::format::options::UNFINISHED_FORWARD;
use crate::format::paths::MAIN_BRANCH;
use crate::format::schema::TableSchema;
use crate::format::snapshot::{Snapshot, Tag};
use crate::table::rest::Service;
use crate::table::schemas::{schema_ids, schema_path};
use crate::table::snapshots::{EARLIEST, LATEST, numbered_path};
use crate::table::storage::unless_missing;
use crate::table::{Table, now_millis};

/// What the source has, read once.
struct History {
    table: Table,
    /// Oldest first, and not empty.
    snapshots: Vec<Arc<Snapshot>>,
    schemas: Vec<Arc<TableSchema>>,
    tags: Vec<Tag>,
}

impl History {
    async fn read(table: Table) -> Result<Self> {
        table.config().check_readable()?;
        // In this order, every snapshot's schema is among those read.
        let (snapshots, tags) = (table.unexpired_snapshots().await?, table.tags().await?);
        if snapshots.is_empty() {
            return plan_err!("cannot fast-forward to {}: it has no snapshot", table.name());
        }
        Ok(Self { schemas: table.schemas().await?, snapshots, tags, table })
    }

    fn first(&self) -> &Snapshot {
        &self.snapshots[0]
    }

    fn latest(&self) -> &Arc<Snapshot> {
        &self.snapshots[self.snapshots.len() - 1]
    }

    fn has(&self, snapshot: &Snapshot) -> bool {
        let place = self.snapshots.binary_search_by_key(&snapshot.id, |own| own.id);
        place.is_ok_and(|place| self.snapshots[place].is_same_commit(snapshot))
    }

    /// Those of the target's snapshots that are known to lead up to this history. Expiry would
    /// take any other for an ancestor, and delete files that are still in use.
    fn ancestors<'a>(&self, target: &'a [Arc<Snapshot>]) -> &'a [Arc<Snapshot>] {
        let leads_here =
            |own: &Arc<Snapshot>| self.has(own) || self.first().is_child_of(own) == Some(true);
        &target[..target.iter().rposition(leads_here).map_or(0, |last| last + 1)]
    }
}

impl Table {
    /// Replaces whatever this branch has had since it parted from `source`, and returns its new
    /// latest snapshot. This branch must be idle.
    pub async fn fast_forward(&self, source: &str) -> Result<Arc<Snapshot>> {
        if self.config().branches.unfinished_forward.is_none() {
            self.check_writable()?;
        }
        if source == MAIN_BRANCH || source == self.branch_name() {
            return plan_err!(
                "cannot fast-forward {} to '{source}': name another branch",
                self.name()
            );
        }
        if let Some(service) = self.service() {
            return Box::pin(self.fast_forward_through(service, source)).await;
        }
        if self.schema_service().is_some() {
            return plan_err!(
                "cannot fast-forward {}: it is external, so its REST catalog would keep the old schema",
                self.name()
            );
        }
        let (retry, mut outgoing) = (self.retry(), Vec::new());
        loop {
            let history = History::read(self.on_branch(source).await?).await?;
            let target = self.on_branch(self.branch_name()).await?;
            if let Some(block) = target.block(&history).await? {
                outgoing.extend(target.drop_own_history(&history).await?);
                target.copy_history(&history, block).await?;
                // An expiry of the source looks for our copies only once it has announced itself.
                if !history.table.is_expiring(history.first()).await? {
                    self.storage().delete(vec![schema_path(self.history_root(), block)]).await?;
                    if let Err(error) = target.release(&outgoing).await {
                        log::warn!(
                            "the replaced files of {} are left as orphans: {error}",
                            self.name()
                        );
                    }
                    return Ok(Arc::clone(history.latest()));
                }
            }
            retry.pause_or_give_up(self.name()).await?;
        }
    }

    /// Java's service keeps all that is older than the source's first snapshot, ancestor or not.
    async fn fast_forward_through(&self, service: &Service, source: &str) -> Result<Arc<Snapshot>> {
        let history = History::read(self.on_branch(source).await?).await?;
        let own_tags = self.own_tags(&history).await?;
        let unexpired = self.unexpired_snapshots().await?;
        let has_ancestors = !history.ancestors(&unexpired).is_empty();
        service.fast_forward(self, source, history.latest()).await?;

        let target = self.on_branch(self.branch_name()).await?;
        for Tag { name, snapshot, .. } in own_tags {
            if target
                .find_tag(&name)
                .await?
                .is_some_and(|tag| tag.snapshot.is_same_commit(&snapshot))
            {
                target.unpublish_tag(&name).await?;
            }
        }
        target.lower_earliest(history.first().id).await?;
        if !has_ancestors {
            target.expire_all_before(&history.snapshots[0]).await?;
        }
        Ok(Arc::clone(history.latest()))
    }

    /// Adds the schema that blocks reads and writes, and returns its id, unless an ALTER took that.
    async fn block(&self, history: &History) -> Result<Option<i64>> {
        let mut schema = TableSchema::clone(self.schema());
        let last = history.schemas.last().unwrap_or(history.table.schema());
        if self.branch().is_none() && schema.fenced && !last.fenced {
            self.check_no_fenced_branch().await?;
        }
        (schema.id, schema.time_millis) = (schema.id.max(last.id) + 1, now_millis());
        schema.fenced |= last.fenced;
        let source = history.table.branch_name();
        schema.options.insert(UNFINISHED_FORWARD.to_owned(), source.to_owned());
        let path = schema_path(self.history_root(), schema.id);
        Ok(self.storage().create(&path, schema.to_json().into()).await?.then_some(schema.id))
    }

    /// The tags that do not belong before `history`.
    async fn own_tags(&self, history: &History) -> Result<Vec<Tag>> {
        let schemas = self.schemas().await?;
        let shared_schemas =
            schemas.iter().zip(&history.schemas).take_while(|(own, other)| own == other);
        let last_shared_schema = shared_schemas.last().map(|(schema, _)| schema.id);
        let stays = |Tag { name, snapshot, .. }: &Tag| {
            let is_replaced =
                |tag: &Tag| tag.name == *name && !tag.snapshot.is_same_commit(snapshot);
            let is_earlier =
                snapshot.id < history.first().id && Some(snapshot.schema_id) <= last_shared_schema;
            (is_earlier || history.has(snapshot)) && !history.tags.iter().any(is_replaced)
        };
        let mut tags = self.tags().await?;
        tags.retain(|tag| !stays(tag));
        Ok(tags)
    }

    /// Deletes the tags and snapshots that do not belong before `history`, and returns them.
    async fn drop_own_history(&self, history: &History) -> Result<Vec<Arc<Snapshot>>> {
        let (tags, unexpired) = (self.own_tags(history).await?, self.unexpired_snapshots().await?);
        let ancestors = history.ancestors(&unexpired);
        let is_ancestor = |id| ancestors.binary_search_by_key(&id, |own| own.id).is_ok();
        let mut snapshots = self.snapshots().await?;
        snapshots.retain(|snapshot| !is_ancestor(snapshot.id));

        let (root, last) = (self.history_root(), ancestors.last().map(|snapshot| snapshot.id));
        let mut paths: Vec<_> = tags.iter().map(|tag| self.tag_path(&tag.name)).try_collect()?;
        let changelogs = self.numbered(root, "changelog").await?;
        let changelogs = changelogs.iter().filter(|log| Some(log.id) > last);
        paths.extend(changelogs.map(|log| numbered_path(root, "changelog", log.id)));
        paths.push(self.history_folder("snapshot").join(LATEST));
        self.storage().delete(paths).await?;
        // Newest first, so that what another engine finds after a crash has no gap.
        for snapshot in snapshots.iter().rev() {
            self.storage().delete(vec![self.snapshot_path(snapshot.id)]).await?;
        }
        snapshots.extend(tags.into_iter().map(|tag| Arc::new(tag.snapshot.without_changelog())));
        Ok(snapshots)
    }

    /// Leaves only the schema `block` in the way.
    async fn copy_history(&self, history: &History, block: i64) -> Result<()> {
        let (source, root) = (&history.table, self.history_root());
        let own = self.schemas().await?;
        for schema in history.schemas.iter().filter(|schema| !own.contains(schema)) {
            let from = schema_path(source.history_root(), schema.id);
            self.copy_file(&from, &schema_path(root, schema.id)).await?;
        }
        let last = history.schemas.last().map(|schema| schema.id);
        let ids = schema_ids(self.storage(), root).await?.into_iter();
        let surplus = ids.filter(|&id| Some(id) > last && id != block);
        self.storage().delete(surplus.map(|id| schema_path(root, id)).collect()).await?;

        let kept = self.snapshot_ids().await?;
        let first = kept.first().copied().unwrap_or(history.first().id);
        self.write_hint(EARLIEST, first).await?;
        for snapshot in history.snapshots.iter().filter(|s| Some(&s.id) > kept.last()) {
            self.copy_snapshot(source, snapshot).await?;
        }
        for tag in &history.tags {
            let (from, to) = (source.tag_path(&tag.name)?, self.tag_path(&tag.name)?);
            unless_missing(self.copy_file(&from, &to).await)?;
        }
        self.write_hint(LATEST, history.latest().id).await
    }

    async fn copy_snapshot(&self, source: &Self, snapshot: &Snapshot) -> Result<()> {
        let path = self.snapshot_path(snapshot.id);
        // Java starts a branch from a tag whether or not the changelog that it names is left.
        let has_changelog = match &snapshot.changelog_manifest_list {
            Some(list) => self.storage().exists(&self.manifest_path(list)?).await?,
            None => true,
        };
        let from = source.snapshot_path(snapshot.id);
        if has_changelog && unless_missing(self.copy_file(&from, &path).await)?.is_some() {
            return Ok(());
        }
        self.storage().put(&path, snapshot.clone().without_changelog().to_json().into()).await
    }
}
