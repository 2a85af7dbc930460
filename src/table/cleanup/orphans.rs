//! Removes the files that no snapshot, tag or branch lists (`OrphanFilesClean`).

use std::collections::HashSet;
use std::time::Duration;

use datafusion::common::{Result, exec_err, plan_err};
use futures::TryStreamExt;
use object_store::ObjectMeta;
use object_store::path::Path;

use super::release::{MetadataFiles, remaining_entries, remaining_manifests};
use super::roots::pinned_snapshots;
use crate::format::manifest::ManifestEntry;
use crate::format::paths::MAIN_BRANCH;
use crate::format::snapshot::Snapshot;
use crate::table::Table;
use crate::table::snapshots::CHANGELOG;
use crate::table::stages::STAGES;
use crate::table::storage::{is_missing, is_staged, unless_missing};
use crate::table::tags::is_expiring;

/// A younger file may belong to a writer that has yet to commit.
const DEFAULT_AGE: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Debug)]
pub struct Orphans {
    pub removed: Vec<Path>,
    /// How many were left because they are too young.
    pub young: u64,
}

/// File names are unique, and safer to compare than paths that another engine may spell otherwise.
#[derive(Default)]
struct Used {
    metadata: MetadataFiles,
    files: HashSet<String>,
}

impl Used {
    fn add_entries(&mut self, entries: Vec<ManifestEntry>) {
        self.files.extend(entries.iter().flat_map(|entry| entry.file.names()).cloned());
    }

    fn into_names(self) -> HashSet<String> {
        let Self { metadata: MetadataFiles { manifests, lists, statistics }, mut files } = self;
        for (name, manifest) in manifests {
            files.extend(manifest.extra_files.into_iter().flatten().chain([name]));
        }
        files.extend(lists.into_iter().chain(statistics));
        files
    }
}

/// Removes orphans last modified up to a time, by default a day ago, and emptied folders.
/// It does the same on every branch, as they share their files.
pub async fn remove_orphan_files(
    table: &Table,
    older_than_millis: Option<i64>,
    dry_run: bool,
) -> Result<Orphans> {
    table.check_writable()?;
    let cutoff = older_than_millis.unwrap_or_else(|| table.environment().millis_ago(DEFAULT_AGE));
    if cutoff > table.environment().now_millis() {
        return plan_err!("older_than is in the future, which would remove files being written");
    }
    // Files first: one that is committed in between is then found in use.
    let files: Vec<ObjectMeta> = table.store().list(Some(table.root())).try_collect().await?;
    let main = table.on_branch(MAIN_BRANCH).await?;
    main.config().check_readable()?;
    let used = used_names(&main).await.map_err(|error| {
        error.context(format!("cannot tell which files {} uses, so none was removed", table.name()))
    })?;
    let (old, young): (Vec<_>, Vec<_>) = files
        .into_iter()
        .filter(|file| is_orphan(table, &file.location, &used))
        .partition(|file| file.last_modified.timestamp_millis() <= cutoff);
    let mut removed: Vec<_> = old.into_iter().map(|file| file.location).collect();
    if let Some(folder) = main.iceberg() {
        // These need no age: a version that they could still belong to exists already.
        let oldest = main.snapshot_ids().await?.into_iter().min();
        removed.extend(folder.garbage(oldest.unwrap_or(0)).await?);
    }
    removed.sort();
    if !dry_run {
        table.storage().delete(removed.clone()).await?;
        remove_empty_folders(table).await?;
    }
    Ok(Orphans { removed, young: young.len() as u64 })
}

/// The name of a partition's folder holds a value too.
pub async fn remove_empty_folders(table: &Table) -> Result<()> {
    match table.storage().disk() {
        Some(disk) => Ok(disk.prune_all(table.root()).await?),
        None => Ok(()),
    }
}

/// Only files in Paimon's own folders can be orphans: anything else is somebody's on purpose.
fn is_orphan(table: &Table, path: &Path, used: &HashSet<String>) -> bool {
    let parts: Vec<_> = path.prefix_match(table.root()).into_iter().flatten().collect();
    let parts: Vec<&str> = parts.iter().map(AsRef::as_ref).collect();
    match parts[..] {
        [STAGES, ..] => false,
        [.., name] if is_staged(name) => true,
        ["manifest" | "index" | "statistics", name] => !used.contains(name),
        [.., folder, name] => is_bucket_folder(folder) && !used.contains(name),
        _ => false,
    }
}

async fn used_names(table: &Table) -> Result<HashSet<String>> {
    let hint = table.history().recorded_latest(table).await?;
    let snapshots = table.snapshots().await?;
    let newest = snapshots.last().map(|snapshot| snapshot.id);
    if let Some(id) = hint.filter(|_| hint > newest) {
        return exec_err!("{} is missing, though LATEST names it", table.snapshot_path(id));
    }
    let mut used = Used::default();
    for snapshot in snapshots.iter().rev() {
        match add_snapshot(table, snapshot, &mut used).await {
            Err(error)
                if is_missing(&error)
                    && Some(snapshot.id) != newest
                    && is_expiring(table, snapshot).await? => {}
            other => other?,
        }
    }
    for pinned in pinned_snapshots(table).await? {
        add_table_files(table, &pinned, &mut used).await?;
        unless_missing(add_changelog(table, &pinned, &mut used).await)?;
    }
    for branch in table.other_branches().await?.iter().chain([table]) {
        // A changelog that outlives its snapshot keeps only some of the snapshot's files.
        for changelog in table.numbered(branch.history_root(), CHANGELOG).await? {
            let manifests = remaining_manifests(table, &changelog).await?;
            used.add_entries(remaining_entries(table, &manifests).await?);
            used.metadata.add(&changelog, manifests);
            add_changelog(table, &changelog, &mut used).await?;
        }
    }
    Ok(used.into_names())
}

async fn add_snapshot(table: &Table, snapshot: &Snapshot, used: &mut Used) -> Result<()> {
    add_table_files(table, snapshot, used).await?;
    add_changelog(table, snapshot, used).await
}

async fn add_table_files(table: &Table, snapshot: &Snapshot, used: &mut Used) -> Result<()> {
    let mut manifests = table.manifests(snapshot).await?;
    manifests.retain(|manifest| !used.metadata.manifests.contains_key(&manifest.file_name));
    used.add_entries(table.entries_of(&manifests).await?);
    let index = table.index_of(Some(snapshot)).await?;
    used.files.extend(index.iter().map(|entry| entry.file.file_name.clone()));
    used.metadata.add(snapshot, manifests);
    Ok(())
}

async fn add_changelog(table: &Table, snapshot: &Snapshot, used: &mut Used) -> Result<()> {
    let manifests = table.changelog_list(snapshot).await?;
    used.add_entries(table.entries_of(&manifests).await?);
    used.metadata.add_manifests(manifests.to_vec());
    used.metadata.lists.extend(snapshot.changelog_manifest_list.clone());
    Ok(())
}

fn is_bucket_folder(name: &str) -> bool {
    name.strip_prefix("bucket-").is_some_and(|n| n == "postpone" || n.parse::<i32>().is_ok())
}
