//! Erases from a table's files every value that a read of it cannot see.

mod hashes;

use std::sync::Arc;

use datafusion::common::{Result, exec_err};
use datafusion::execution::TaskContext;
use itertools::Itertools;
use object_store::path::Path;

use super::backlog::claim_to_compact;
use super::compact::{CompactGoal, compact_buckets};
use crate::format::options::ChangelogProducer;
use crate::format::snapshot::{CommitKind, Snapshot};
use crate::table::commit::Commit;
use crate::table::compaction::top_level;
use crate::table::{AllFiles, Table, claim, cleanup, stages, tags};

#[derive(Clone, Copy, Debug, Default)]
pub struct ScrubReport {
    pub groups_rewritten: u64,
    pub snapshots_expired: u64,
    pub files_deleted: u64,
    /// Files in no snapshot that are young enough to belong to a running writer.
    pub orphans_left: u64,
}

/// Each step can be repeated, so a second call finishes one that was interrupted.
pub async fn scrub(
    table: &Table,
    drop_tags: bool,
    older_than_millis: Option<i64>,
    context: Arc<TaskContext>,
) -> Result<ScrubReport> {
    let table = &table.with_retry_budget(None);
    table.check_writable()?;
    if table.branch().is_some() {
        return exec_err!(
            "cannot scrub the branch {}, which shares its files: delete the branches and scrub the table",
            table.name()
        );
    }
    // A dry run refuses a bad `older_than`, or a damaged manifest, before any history is lost.
    cleanup::remove_orphan_files(table, older_than_millis, true).await?;
    refuse_if_pinned(table, drop_tags).await?;
    for tag in table.tags().await? {
        cleanup::delete_tag(table, &tag.name).await?;
    }
    // A sync's unfinished copy holds values too. It starts that copy again.
    stages::drop_stages(table).await?;
    super::postponed::assign_buckets(table, &AllFiles, &context).await?;
    let rewritten =
        Box::pin(compact_buckets(table, &AllFiles, CompactGoal::Scrub, context.clone()));
    let rewritten = claim::claiming(table, claim_to_compact(table.config()), rewritten).await?;
    let mut report =
        ScrubReport { groups_rewritten: rewritten.groups_rewritten, ..Default::default() };
    hashes::forget_erased_keys(table, &context).await?;
    if let Some(latest) = table.latest_snapshot().await? {
        let kept = table
            .commit(&Commit {
                fresh_manifests: true,
                ..Commit::new(CommitKind::Compact, Some(latest))
            })
            .await?;
        refuse_if_pinned(table, false).await?;
        for (id, _) in table.consumers().await?.into_iter().filter(|(_, next)| *next < kept.id) {
            tags::move_consumer(table, &id, kept.id).await?;
        }
        super::iceberg::mend(table, &context).await?;
        let expired = cleanup::expire_all_before(table, &kept).await?;
        (report.snapshots_expired, report.files_deleted) = (expired.snapshots, expired.files);
    }
    let orphans = cleanup::remove_orphan_files(table, older_than_millis, false).await?;
    Ok(ScrubReport {
        files_deleted: report.files_deleted + orphans.removed.len() as u64,
        orphans_left: orphans.young,
        ..report
    })
}

async fn refuse_if_pinned(table: &Table, drop_tags: bool) -> Result<()> {
    let tags = if drop_tags { Vec::new() } else { table.tags().await? };
    let branches = table.other_branches().await?;
    let stale_iceberg = match table.iceberg() {
        Some(_) => None,
        None => table.iceberg_files().await?.first().and_then(Path::parent),
    };
    let live = table.live_entries(table.latest_snapshot().await?.as_deref(), &AllFiles).await?;
    let external = live.iter().find_map(|entry| entry.file.external_path.clone());
    let pins = [
        (
            "files outside its folder",
            Vec::from_iter(external),
            "copy the table with CREATE TABLE … AS SELECT, and remove those files",
        ),
        (
            "tags",
            tags.into_iter().map(|tag| tag.name).collect_vec(),
            "delete them, or pass drop_tags => true",
        ),
        (
            "branches",
            branches.iter().map(|branch| branch.branch_name().to_owned()).collect(),
            "delete them",
        ),
        ("consumers", consumers_behind(table).await?, "let them catch up, or delete them"),
        ("Iceberg metadata", Vec::from_iter(stale_iceberg.map(String::from)), "remove that folder"),
    ];
    let held = pins.iter().filter(|(_, names, _)| !names.is_empty());
    let reasons = held
        .map(|(kind, names, cure)| format!("its {kind} ({}): {cure}", names.join(", ")))
        .join("; and by ");
    if reasons.is_empty() {
        Ok(())
    } else {
        exec_err!("cannot scrub {}: old values are held by {reasons}", table.name())
    }
}

/// Consumers with changes still to read, whether or not their changelog has been produced.
async fn consumers_behind(table: &Table) -> Result<Vec<String>> {
    let consumers = table.consumers().await?;
    if consumers.is_empty() {
        return Ok(Vec::new());
    }
    let snapshots = table.snapshots().await?;
    let has_changes = |snapshot: &Snapshot| {
        snapshot.commit_kind != CommitKind::Compact || snapshot.changelog_manifest_list.is_some()
    };
    let last_change =
        snapshots.iter().rfind(|snapshot| has_changes(snapshot)).map(|snapshot| snapshot.id);
    let last_expired = snapshots.first().map_or(0, |earliest| earliest.id - 1);
    let owes_changelog = owes_changelog(table, snapshots.last().map(AsRef::as_ref)).await?;
    let behind = consumers
        .into_iter()
        .filter(|(_, next)| owes_changelog || *next <= last_change.unwrap_or(last_expired));
    Ok(behind.map(|(id, _)| id).collect())
}

async fn owes_changelog(table: &Table, snapshot: Option<&Snapshot>) -> Result<bool> {
    let config = table.config();
    let splits = table.splits(snapshot, &AllFiles).await?;
    Ok(splits.iter().any(|split| {
        let announced_from = match config.changelog_producer {
            ChangelogProducer::Lookup => 1,
            ChangelogProducer::FullCompaction => top_level(split, &config.compaction),
            ChangelogProducer::None | ChangelogProducer::Input => 0,
        };
        split.groups.iter().any(|group| group.level() < announced_from)
    }))
}
