//! Keeps racing writers from forking a hash index or deletion vectors (`IndexManifestFileHandler`).

use std::collections::HashSet;

use datafusion::common::Result;
use itertools::Itertools;

use super::attempt::Attempt;
use super::{BucketChange, ConflictKind};
use crate::format::binary_row::BinaryRow;
use crate::format::manifest::{
    DELETION_VECTORS_INDEX, FileKind, HASH_INDEX, IndexFileMeta, IndexManifestEntry,
};
use crate::format::options::BucketMode;
use crate::table::split::FileGroup;
use crate::table::storage::unless_missing;

impl Attempt<'_> {
    pub(super) async fn check_index_unchanged(&self, partitions: &[BinaryRow]) -> Result<()> {
        let now = self.table.index_of(self.parent.as_deref()).await?;
        let then = unless_missing(self.table.index_of(self.commit.base.as_deref()).await)?;
        let partitions: HashSet<_> = partitions.iter().collect();
        let is_ours = |entry: &&IndexManifestEntry| partitions.contains(&entry.id.partition);
        if then.is_none_or(|then| index_changes(&then, &now).iter().any(is_ours)) {
            return ConflictKind::Index.because("the index of a partition was changed");
        }
        Ok(())
    }

    /// The whole index after the commit, or `None` if the parent's stays.
    pub(super) async fn new_index(&self) -> Result<Option<Vec<IndexManifestEntry>>> {
        let changes = || self.changes.values();
        let is_changed =
            changes().any(|c| !c.added_index.is_empty() || !c.removed_index.is_empty());
        if !is_changed && self.commit.overwrite.is_none() && !self.commit.fresh_manifests {
            return Ok(None);
        }
        let mut doomed: HashSet<_> =
            changes().flat_map(|c| &c.removed_index).map(|file| file.file_name.clone()).collect();
        let mut index = Vec::new();
        for entry in self.table.index_of(self.parent.as_deref()).await?.iter() {
            if !doomed.remove(&entry.file.file_name) && !self.overwrites(&entry.id.partition)? {
                index.push(entry.clone());
            }
        }
        if let Some(name) = doomed.iter().next() {
            return ConflictKind::Index.because(format!("{name} was replaced"));
        }
        for change in changes() {
            let added = change.added_index.iter().cloned();
            let (kind, id) = (FileKind::Add, &change.id);
            index.extend(added.map(|file| IndexManifestEntry { kind, id: id.clone(), file }));
        }
        Ok(Some(index))
    }

    /// `index` holds the bucket's index files, and `after` its groups, as the commit leaves them.
    pub(super) fn check_index(
        &self,
        change: &BucketChange,
        after: &[FileGroup],
        index: &[&IndexFileMeta],
    ) -> Result<()> {
        let is_unaware = self.table.config().bucket_mode == BucketMode::Unaware;
        let is_forked = |kind: &str| {
            change.added_index.iter().any(|file| file.index_type == kind)
                && index.iter().filter(|file| file.index_type == kind).count() > 1
        };
        if is_forked(HASH_INDEX) || is_forked(DELETION_VECTORS_INDEX) && !is_unaware {
            return ConflictKind::Index.because("the bucket was given another index file");
        }
        if !self.raced || change.only_appends() {
            return Ok(());
        }
        let marked: Vec<_> = index.iter().flat_map(|file| marked_files(file)).collect();
        if let Some(name) = marked.iter().duplicates().next() {
            return ConflictKind::Index.because(format!("{name} was given another vector"));
        }
        let live: HashSet<_> = after.iter().map(|group| &group.key_file.file_name).collect();
        let ours = change.added_index.iter().flat_map(marked_files);
        let ours: HashSet<_> = ours.chain(change.removed.iter().map(|f| &f.file_name)).collect();
        match marked.iter().find(|name| ours.contains(**name) && !live.contains(**name)) {
            Some(name) => {
                ConflictKind::Files.because(format!("{name} was both marked and removed"))
            }
            None => Ok(()),
        }
    }
}

fn marked_files(file: &IndexFileMeta) -> impl Iterator<Item = &String> {
    file.deletion_ranges.iter().flatten().map(|range| &range.data_file)
}

/// The entries that only one side has.
pub(super) fn index_changes<'a>(
    then: &'a [IndexManifestEntry],
    now: &'a [IndexManifestEntry],
) -> Vec<&'a IndexManifestEntry> {
    let only_in = |one: &'a [IndexManifestEntry], other: &'a [IndexManifestEntry]| {
        let names: HashSet<_> = other.iter().map(|entry| &entry.file.file_name).collect();
        one.iter().filter(move |entry| !names.contains(&entry.file.file_name))
    };
    only_in(then, now).chain(only_in(now, then)).collect()
}
