//! Removes the files that no snapshot, tag or branch lists (`OrphanFilesClean`).

use std::collections::HashSet;
use std::time::Duration;

use datafusion::common::{Result, exec_err, plan_err};
use futures::TryStreamExt;
use object_store::ObjectMeta;
use object_store::path::Path;

use super::release::{Metadata, names_of};
use crate::format::manifest::ManifestEntry;
use crate::format::paths::MAIN_BRANCH;
use crate::format::snapshot::Snapshot;
use crate::table::snapshots::LATEST;
use crate::table::stages::STAGES;
use crate::table::storage::{is_missing, is_staged, unless_missing};
use crate::table::{Table, millis_ago, now_millis};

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
    metadata: Metadata,
    files: HashSet<String>,
}

impl Used {
    fn add_entries(&mut self, entries: Vec<ManifestEntry>) {
        self.files.extend(entries.iter().flat_map(|entry| names_of(&entry.file)).cloned());
    }

    fn into_names(self) -> HashSet<String> {
        let Self { metadata: Metadata { manifests, lists, statistics }, mut files } = self;
        for (name, manifest) in manifests {
            files.extend(manifest.extra_files.into_iter().flatten().chain([name]));
        }
        files.extend(lists.into_iter().chain(statistics));
        files
    }
}

impl Table {
    /// Removes orphans last modified up to a time, by default a day ago, and emptied folders.
    /// It does the same on every branch, as they share their files.
    pub async fn remove_orphan_files(
        &self,
        older_than_millis: Option<i64>,
        dry_run: bool,
    ) -> Result<Orphans> {
        self.check_writable()?;
        let cutoff = older_than_millis.unwrap_or_else(|| millis_ago(DEFAULT_AGE));
        if cutoff > now_millis() {
            return plan_err!(
                "older_than is in the future, which would remove files being written"
            );
        }
        // Files first: one that is committed in between is then found in use.
        let files: Vec<ObjectMeta> = self.store().list(Some(self.root())).try_collect().await?;
        let main = self.on_branch(MAIN_BRANCH).await?;
        main.config().check_readable()?;
        let used = main.used_names().await.map_err(|error| {
            error.context(format!(
                "cannot tell which files {} uses, so none was removed",
                self.name()
            ))
        })?;
        let (old, young): (Vec<_>, Vec<_>) = files
            .into_iter()
            .filter(|file| self.is_orphan(&file.location, &used))
            .partition(|file| file.last_modified.timestamp_millis() <= cutoff);
        let mut removed: Vec<_> = old.into_iter().map(|file| file.location).collect();
        removed.sort();
        if !dry_run {
            self.storage().delete(removed.clone()).await?;
            self.remove_empty_folders().await?;
        }
        Ok(Orphans { removed, young: young.len() as u64 })
    }

    /// The name of a partition's folder holds a value too.
    pub async fn remove_empty_folders(&self) -> Result<()> {
        match self.storage().disk() {
            Some(disk) => Ok(disk.prune_all(self.root()).await?),
            None => Ok(()),
        }
    }

    /// Only files in Paimon's own folders can be orphans: anything else is somebody's on purpose.
    fn is_orphan(&self, path: &Path, used: &HashSet<String>) -> bool {
        let parts: Vec<_> = path.prefix_match(self.root()).into_iter().flatten().collect();
        let parts: Vec<&str> = parts.iter().map(AsRef::as_ref).collect();
        match parts[..] {
            [STAGES, ..] => false,
            [.., name] if is_staged(name) => true,
            ["manifest" | "index" | "statistics", name] => !used.contains(name),
            [.., folder, name] => is_bucket_folder(folder) && !used.contains(name),
            _ => false,
        }
    }

    async fn used_names(&self) -> Result<HashSet<String>> {
        let hint = match self.service() {
            Some(_) => self.latest_snapshot().await?.map(|latest| latest.id),
            None => self.hint(LATEST).await?,
        };
        let snapshots = self.snapshots().await?;
        let newest = snapshots.last().map(|snapshot| snapshot.id);
        if let Some(id) = hint.filter(|_| hint > newest) {
            return exec_err!("{} is missing, though LATEST names it", self.snapshot_path(id));
        }
        let mut used = Used::default();
        for snapshot in snapshots.iter().rev() {
            match self.add_snapshot(snapshot, &mut used).await {
                Err(error)
                    if is_missing(&error)
                        && Some(snapshot.id) != newest
                        && self.is_expiring(snapshot).await? => {}
                other => other?,
            }
        }
        for pinned in self.pinned_snapshots().await? {
            self.add_table_files(&pinned, &mut used).await?;
            unless_missing(self.add_changelog(&pinned, &mut used).await)?;
        }
        for branch in self.other_branches().await?.iter().chain([self]) {
            // A changelog that outlives its snapshot keeps only some of the snapshot's files.
            for changelog in self.numbered(branch.history_root(), "changelog").await? {
                let manifests = self.remaining_manifests(&changelog).await?;
                used.add_entries(self.remaining_entries(&manifests).await?);
                used.metadata.add(&changelog, manifests);
                self.add_changelog(&changelog, &mut used).await?;
            }
        }
        Ok(used.into_names())
    }

    async fn add_snapshot(&self, snapshot: &Snapshot, used: &mut Used) -> Result<()> {
        self.add_table_files(snapshot, used).await?;
        self.add_changelog(snapshot, used).await
    }

    async fn add_table_files(&self, snapshot: &Snapshot, used: &mut Used) -> Result<()> {
        let mut manifests = self.manifests(snapshot).await?;
        manifests.retain(|manifest| !used.metadata.manifests.contains_key(&manifest.file_name));
        used.add_entries(self.entries_of(&manifests).await?);
        let index = self.index_of(Some(snapshot)).await?;
        used.files.extend(index.iter().map(|entry| entry.file.file_name.clone()));
        used.metadata.add(snapshot, manifests);
        Ok(())
    }

    async fn add_changelog(&self, snapshot: &Snapshot, used: &mut Used) -> Result<()> {
        let manifests = self.changelog_list(snapshot).await?;
        used.add_entries(self.entries_of(&manifests).await?);
        used.metadata.add_manifests(manifests.to_vec());
        used.metadata.lists.extend(snapshot.changelog_manifest_list.clone());
        Ok(())
    }
}

fn is_bucket_folder(name: &str) -> bool {
    name.strip_prefix("bucket-").is_some_and(|n| n == "postpone" || n.parse::<i32>().is_ok())
}
