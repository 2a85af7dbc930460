//! Deletes what only outgoing snapshots use (`FileDeletionBase`).
//!
//! A file goes before whatever lists it, so that a run after a crash finds all that is left.
//! For the same reason the outgoing snapshots may have lost files already.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::common::Result;
use itertools::Itertools;
use object_store::path::Path;

use crate::format::manifest::{BucketId, FileSource, ManifestEntry, ManifestFileMeta};
use crate::format::options::ChangelogProducer;
use crate::format::paths::child;
use crate::format::snapshot::Snapshot;
use crate::table::Table;
use crate::table::storage::{concurrently, unless_missing};

/// The names of the files that are some snapshots' own, apart from data and index files.
#[derive(Default)]
pub(super) struct MetadataFiles {
    pub manifests: BTreeMap<String, ManifestFileMeta>,
    /// Lists and index manifests.
    pub lists: BTreeSet<String>,
    pub statistics: BTreeSet<String>,
}

impl MetadataFiles {
    pub fn add(&mut self, snapshot: &Snapshot, manifests: Vec<ManifestFileMeta>) {
        self.add_manifests(manifests);
        self.lists.insert(snapshot.base_manifest_list.clone());
        self.lists.insert(snapshot.delta_manifest_list.clone());
        self.lists.extend(snapshot.index_manifest.clone());
        self.statistics.extend(snapshot.statistics.clone());
    }

    pub fn add_manifests(&mut self, manifests: Vec<ManifestFileMeta>) {
        self.manifests.extend(manifests.into_iter().map(|meta| (meta.file_name.clone(), meta)));
    }
}

/// The paths to delete, in steps.
pub(super) struct Garbage {
    steps: [Vec<Path>; 3],
    folders: Vec<Path>,
}

impl Garbage {
    pub fn spare_manifests(&mut self, manifests: &[ManifestFileMeta]) {
        let names: BTreeSet<_> = manifests.iter().map(|meta| meta.file_name.as_str()).collect();
        self.steps[1].retain(|path| !path.filename().is_some_and(|name| names.contains(name)));
    }
}

/// What `outgoing` snapshots use and no `roots` do. Of data files, only `candidates` and the
/// changelog are considered. With `keeps_changes`, what a reader of their changes needs stays.
pub(super) async fn garbage(
    table: &Table,
    outgoing: &[Arc<Snapshot>],
    mut candidates: Vec<ManifestEntry>,
    roots: &[Arc<Snapshot>],
    keeps_changes: bool,
) -> Result<Garbage> {
    let (mut old, mut kept) = (MetadataFiles::default(), MetadataFiles::default());
    for root in roots {
        kept.add(root, table.manifests(root).await?);
    }
    let logs: BTreeSet<_> = roots.iter().flat_map(|root| &root.changelog_manifest_list).collect();
    for snapshot in outgoing {
        old.add(snapshot, remaining_manifests(table, snapshot).await?);
        // Another branch may have a copy of the snapshot.
        if keeps_changes
            || snapshot.changelog_manifest_list.as_ref().is_none_or(|list| logs.contains(list))
        {
            continue;
        }
        let changelog = unless_missing(table.changelog_list(snapshot).await)?.unwrap_or_default();
        candidates.extend(remaining_entries(table, &changelog).await?);
        old.add_manifests(changelog.to_vec());
        old.lists.extend(snapshot.changelog_manifest_list.clone());
    }
    if keeps_changes && table.config().changelog_producer == ChangelogProducer::None {
        candidates.retain(|entry| entry.file.file_source == Some(FileSource::Compact));
        old.manifests.clear();
        old.lists =
            outgoing.iter().filter_map(|snapshot| snapshot.index_manifest.clone()).collect();
    }
    let (mut files, folders) = unused_data_files(table, candidates, roots).await?;
    files.extend(unused_index_files(table, outgoing, roots, &kept).await?);
    for name in old.statistics.difference(&kept.statistics) {
        files.push(child(&table.folder("statistics"), name)?);
    }
    let mut manifests = Vec::new();
    for meta in old.manifests.values().filter(|m| !kept.manifests.contains_key(&m.file_name)) {
        for name in meta.extra_files.iter().flatten().chain([&meta.file_name]) {
            manifests.push(table.manifest_path(name)?);
        }
    }
    let lists = old.lists.difference(&kept.lists).map(|name| table.manifest_path(name));
    Ok(Garbage { steps: [files, manifests, lists.try_collect()?], folders })
}

/// Returns how many files were deleted.
pub(super) async fn delete_garbage(table: &Table, garbage: Garbage) -> Result<u64> {
    let mut deleted = 0;
    for step in garbage.steps {
        deleted += table.storage().delete(step).await?;
    }
    table.storage().prune_folders(garbage.folders, table.root()).await?;
    Ok(deleted)
}

/// The files and their folders. A deleted entry's file may live on at another level.
async fn unused_data_files(
    table: &Table,
    candidates: Vec<ManifestEntry>,
    roots: &[Arc<Snapshot>],
) -> Result<(Vec<Path>, Vec<Path>)> {
    let mut unused: BTreeMap<String, BucketId> = BTreeMap::new();
    for entry in candidates.iter().filter(|entry| entry.file.external_path.is_none()) {
        unused.extend(entry.file.names().map(|name| (name.clone(), entry.id.clone())));
    }
    for root in roots {
        let buckets: BTreeSet<BucketId> = unused.values().cloned().collect();
        if buckets.is_empty() {
            break;
        }
        for entry in table.live_entries(Some(root), &buckets).await? {
            entry.file.names().for_each(|name| _ = unused.remove(name));
        }
    }
    let (mut files, mut folders) = (Vec::new(), Vec::new());
    for (id, names) in
        unused.into_iter().map(|(name, id)| (id, name)).into_group_map().into_iter().sorted()
    {
        let folder = table.bucket_directory(&id)?;
        for name in names {
            files.push(child(&folder, &name)?);
        }
        folders.push(folder);
    }
    Ok((files, folders))
}

async fn unused_index_files(
    table: &Table,
    outgoing: &[Arc<Snapshot>],
    roots: &[Arc<Snapshot>],
    kept: &MetadataFiles,
) -> Result<Vec<Path>> {
    let mut unused = BTreeMap::new();
    for snapshot in outgoing {
        if snapshot.index_manifest.as_ref().is_some_and(|name| !kept.lists.contains(name)) {
            let index = unless_missing(table.index_of(Some(snapshot)).await)?.unwrap_or_default();
            let inside = index.iter().filter(|entry| entry.file.external_path.is_none());
            unused.extend(inside.map(|entry| (entry.file.file_name.clone(), entry.id.clone())));
        }
    }
    for root in roots {
        for entry in table.index_of(Some(root)).await?.iter() {
            unused.remove(&entry.file.file_name);
        }
    }
    unused.iter().map(|(name, id)| table.index_path(id, name)).collect()
}

/// The manifests of whichever of its base and delta lists an outgoing snapshot still has.
pub(super) async fn remaining_manifests(
    table: &Table,
    snapshot: &Snapshot,
) -> Result<Vec<ManifestFileMeta>> {
    let base = unless_missing(table.base_list(snapshot).await)?.unwrap_or_default();
    let delta = unless_missing(table.delta_list(snapshot).await)?.unwrap_or_default();
    Ok([base.as_slice(), delta.as_slice()].concat())
}

/// The entries of whichever of the manifests are still there.
pub(super) async fn remaining_entries(
    table: &Table,
    metas: &[ManifestFileMeta],
) -> Result<Vec<ManifestEntry>> {
    let read = |meta| async move { unless_missing(table.manifest(meta).await) };
    let manifests = concurrently(metas.iter().map(read)).await?;
    Ok(manifests.iter().flatten().flat_map(|manifest| manifest.entries()).cloned().collect())
}

/// What is left of an outgoing snapshot's delta.
pub(super) async fn remaining_delta(
    table: &Table,
    snapshot: &Snapshot,
) -> Result<Vec<ManifestEntry>> {
    let list = unless_missing(table.delta_list(snapshot).await)?.unwrap_or_default();
    remaining_entries(table, &list).await
}
