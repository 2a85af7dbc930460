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

use super::rules::check_no_fenced_branch;
use crate::table::Table;
use crate::table::cleanup::roots::{release, unexpired_snapshots};
use crate::table::schemas::{schema_ids, schema_path};
use crate::table::snapshots::{CHANGELOG, EARLIEST, LATEST, numbered_path};
use crate::table::storage::unless_missing;
use crate::table::tags::{is_expiring, tag_path};

/// What the branch that is fast-forwarded to has, read once.
pub struct BranchHistory {
    table: Table,
    /// Oldest first, and not empty.
    pub snapshots: Vec<Arc<Snapshot>>,
    schemas: Vec<Arc<TableSchema>>,
    tags: Vec<Tag>,
}

impl BranchHistory {
    pub async fn read(table: Table) -> Result<Self> {
        table.config().check_readable()?;
        // In this order, every snapshot's schema is among those read.
        let (snapshots, tags) = (unexpired_snapshots(&table).await?, table.tags().await?);
        if snapshots.is_empty() {
            return plan_err!("cannot fast-forward to {}: it has no snapshot", table.name());
        }
        Ok(Self { schemas: table.schemas().await?, snapshots, tags, table })
    }

    fn first(&self) -> &Snapshot {
        &self.snapshots[0]
    }

    pub fn latest(&self) -> &Arc<Snapshot> {
        &self.snapshots[self.snapshots.len() - 1]
    }

    fn has(&self, snapshot: &Snapshot) -> bool {
        let place = self.snapshots.binary_search_by_key(&snapshot.id, |own| own.id);
        place.is_ok_and(|place| self.snapshots[place].is_same_commit(snapshot))
    }

    /// Those of the target's snapshots that are known to lead up to this history. Expiry would
    /// take any other for an ancestor, and delete files that are still in use.
    pub fn ancestors<'a>(&self, target: &'a [Arc<Snapshot>]) -> &'a [Arc<Snapshot>] {
        let leads_here =
            |own: &Arc<Snapshot>| self.has(own) || self.first().is_child_of(own) == Some(true);
        &target[..target.iter().rposition(leads_here).map_or(0, |last| last + 1)]
    }
}

/// Replaces whatever this branch has had since it parted from `source`, and returns its new
/// latest snapshot. This branch must be idle.
pub async fn fast_forward(table: &Table, source: &str) -> Result<Arc<Snapshot>> {
    if table.config().branches.unfinished_forward.is_none() {
        table.check_writable()?;
    }
    if source == MAIN_BRANCH || source == table.branch_name() {
        return plan_err!(
            "cannot fast-forward {} to '{source}': name another branch",
            table.name()
        );
    }
    table.history().fast_forward(table, source).await
}

pub(in crate::table) async fn copy_branch(table: &Table, source: &str) -> Result<Arc<Snapshot>> {
    if let Some(keeper) = table.schema_history().keeper(table) {
        return plan_err!(
            "cannot fast-forward {}: it is external, so its {keeper} would keep the old schema",
            table.name()
        );
    }
    let (retry, mut outgoing) = (table.retry(), Vec::new());
    loop {
        let history = BranchHistory::read(table.on_branch(source).await?).await?;
        let target = table.on_branch(table.branch_name()).await?;
        if let Some(block) = block(&target, &history).await? {
            outgoing.extend(drop_own_history(&target, &history).await?);
            copy_history(&target, &history, block).await?;
            // An expiry of the source that began before the copy may have deleted files of it. A
            // later one sees the copied snapshots, and keeps their files.
            if !is_expiring(&history.table, history.first()).await? {
                table.storage().delete(vec![schema_path(table.history_root(), block)]).await?;
                if let Err(error) = release(&target, &outgoing).await {
                    log::warn!(
                        "the replaced files of {} are left as orphans: {error}",
                        table.name()
                    );
                }
                return Ok(Arc::clone(history.latest()));
            }
        }
        retry.pause_or_give_up(table.name()).await?;
    }
}

/// Adds the schema that blocks reads and writes, and returns its id, unless an ALTER took that.
async fn block(table: &Table, history: &BranchHistory) -> Result<Option<i64>> {
    let mut schema = TableSchema::clone(table.schema());
    let last = history.schemas.last().unwrap_or(history.table.schema());
    if table.branch().is_none() && schema.fenced && !last.fenced {
        check_no_fenced_branch(table).await?;
    }
    (schema.id, schema.time_millis) =
        (schema.id.max(last.id) + 1, table.environment().now_millis());
    schema.fenced |= last.fenced;
    let source = history.table.branch_name();
    schema.options.insert(UNFINISHED_FORWARD.to_owned(), source.to_owned());
    let path = schema_path(table.history_root(), schema.id);
    Ok(table.storage().create(&path, schema.to_json().into()).await?.then_some(schema.id))
}

/// The tags that do not belong before `history`.
pub async fn own_tags(table: &Table, history: &BranchHistory) -> Result<Vec<Tag>> {
    let schemas = table.schemas().await?;
    let shared_schemas =
        schemas.iter().zip(&history.schemas).take_while(|(own, other)| own == other);
    let last_shared_schema = shared_schemas.last().map(|(schema, _)| schema.id);
    let stays = |Tag { name, snapshot, .. }: &Tag| {
        let is_replaced = |tag: &Tag| tag.name == *name && !tag.snapshot.is_same_commit(snapshot);
        let is_earlier =
            snapshot.id < history.first().id && Some(snapshot.schema_id) <= last_shared_schema;
        (is_earlier || history.has(snapshot)) && !history.tags.iter().any(is_replaced)
    };
    let mut tags = table.tags().await?;
    tags.retain(|tag| !stays(tag));
    Ok(tags)
}

/// Deletes the tags and snapshots that do not belong before `history`, and returns them.
async fn drop_own_history(table: &Table, history: &BranchHistory) -> Result<Vec<Arc<Snapshot>>> {
    let (tags, unexpired) = (own_tags(table, history).await?, unexpired_snapshots(table).await?);
    let ancestors = history.ancestors(&unexpired);
    let is_ancestor = |id| ancestors.binary_search_by_key(&id, |own| own.id).is_ok();
    let mut snapshots = table.snapshots().await?;
    snapshots.retain(|snapshot| !is_ancestor(snapshot.id));

    let (root, last) = (table.history_root(), ancestors.last().map(|snapshot| snapshot.id));
    let mut paths: Vec<_> = tags.iter().map(|tag| tag_path(table, &tag.name)).try_collect()?;
    let changelogs = table.numbered(root, CHANGELOG).await?;
    let changelogs = changelogs.iter().filter(|log| Some(log.id) > last);
    paths.extend(changelogs.map(|log| numbered_path(root, CHANGELOG, log.id)));
    paths.push(table.history_folder("snapshot").join(LATEST));
    table.storage().delete(paths).await?;
    // Newest first, so that what another engine finds after a crash has no gap.
    for snapshot in snapshots.iter().rev() {
        table.storage().delete(vec![table.snapshot_path(snapshot.id)]).await?;
    }
    snapshots.extend(tags.into_iter().map(|tag| Arc::new(tag.snapshot.without_changelog())));
    Ok(snapshots)
}

/// Leaves only the schema `block` in the way.
async fn copy_history(table: &Table, history: &BranchHistory, block: i64) -> Result<()> {
    let (source, root) = (&history.table, table.history_root());
    let own = table.schemas().await?;
    for schema in history.schemas.iter().filter(|schema| !own.contains(schema)) {
        let from = schema_path(source.history_root(), schema.id);
        table.copy_file(&from, &schema_path(root, schema.id)).await?;
    }
    let last = history.schemas.last().map(|schema| schema.id);
    let ids = schema_ids(table.storage(), root).await?.into_iter();
    let surplus = ids.filter(|&id| Some(id) > last && id != block);
    table.storage().delete(surplus.map(|id| schema_path(root, id)).collect()).await?;

    let kept = table.snapshot_ids().await?;
    let first = kept.first().copied().unwrap_or(history.first().id);
    table.write_hint(EARLIEST, first).await?;
    for snapshot in history.snapshots.iter().filter(|s| Some(&s.id) > kept.last()) {
        copy_snapshot(table, source, snapshot).await?;
    }
    for tag in &history.tags {
        let (from, to) = (tag_path(source, &tag.name)?, tag_path(table, &tag.name)?);
        unless_missing(table.copy_file(&from, &to).await)?;
    }
    table.write_hint(LATEST, history.latest().id).await
}

async fn copy_snapshot(table: &Table, source: &Table, snapshot: &Snapshot) -> Result<()> {
    let path = table.snapshot_path(snapshot.id);
    // Java starts a branch from a tag whether or not the changelog that it names is left.
    let has_changelog = match &snapshot.changelog_manifest_list {
        Some(list) => table.storage().exists(&table.manifest_path(list)?).await?,
        None => true,
    };
    let from = source.snapshot_path(snapshot.id);
    if has_changelog && unless_missing(table.copy_file(&from, &path).await)?.is_some() {
        return Ok(());
    }
    table.storage().put(&path, snapshot.clone().without_changelog().to_json().into()).await
}
