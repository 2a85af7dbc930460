//! Turns a commit into manifest entries against one parent, and holds the result to the rules
//! that every snapshot obeys (`ConflictDetection`).

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use datafusion::common::{Result, exec_err};
use itertools::Itertools;

use super::attempt::Attempt;
use super::guards::LiveGroups;
use super::{BucketChange, ConflictKind};
use crate::format::binary_row::BinaryRow;
use crate::format::manifest::{
    BucketId, DataFileMeta, FileKind, IndexManifestEntry, ManifestEntry,
};
use crate::format::paths::partition_path;
use crate::table::ScanFilter;
use crate::table::manifests::FileIdentity;
use crate::table::split::FileGroup;

#[derive(Default)]
pub(super) struct Delta {
    pub entries: Vec<ManifestEntry>,
    pub changelog: Vec<ManifestEntry>,
    /// The whole new index, if it differs from the parent's.
    pub index: Option<Vec<IndexManifestEntry>>,
    /// Whether stored rows are removed, patched or marked, rather than only added.
    pub changes_rows: bool,
}

impl Delta {
    pub fn added(&self) -> impl Iterator<Item = &DataFileMeta> {
        self.entries.iter().filter(|entry| entry.kind == FileKind::Add).map(|entry| &*entry.file)
    }

    pub fn removed(&self) -> impl Iterator<Item = &DataFileMeta> {
        self.entries.iter().filter(|entry| entry.kind == FileKind::Delete).map(|entry| &*entry.file)
    }
}

/// Rows added less rows deleted. A column file has no rows of its own.
pub(super) fn rows_in(entries: &[ManifestEntry]) -> i64 {
    let key_files = entries.iter().filter(|entry| !entry.file.is_column_file());
    key_files.fold(0, |rows, entry| match entry.kind {
        FileKind::Add => rows.saturating_add(entry.file.row_count),
        FileKind::Delete => rows.saturating_sub(entry.file.row_count),
    })
}

/// Keeps the buckets that were written under another count than their partition is given now.
struct OtherBucketCounts<'a>(BTreeMap<&'a BinaryRow, i32>);

impl ScanFilter for OtherBucketCounts<'_> {
    fn only_partitions(&self) -> Option<Vec<&BinaryRow>> {
        Some(self.0.keys().copied().collect())
    }

    fn keep_bucket(&self, id: &BucketId, total_buckets: i32) -> bool {
        total_buckets > 0 && self.0.get(&id.partition).is_some_and(|&count| count != total_buckets)
    }
}

impl Attempt<'_> {
    pub(super) fn overwrites(&self, partition: &BinaryRow) -> Result<bool> {
        let Some(overwrite) = &self.commit.overwrite else { return Ok(false) };
        overwrite.covers(partition, &self.table.schema().partition_fields())
    }

    pub(super) async fn delta(&self, live: &LiveGroups) -> Result<Delta> {
        self.check_bucket_counts().await?;
        let mut delta = Delta { index: self.new_index().await?, ..Delta::default() };
        if let Some(overwrite) = &self.commit.overwrite {
            let covered = overwrite.filter(self.table.schema().partition_fields());
            let doomed = self.table.live_entries(self.parent.as_deref(), &covered).await?;
            let deletes = doomed.into_iter().map(|e| ManifestEntry { kind: FileKind::Delete, ..e });
            delta.entries.extend(deletes);
        }
        let unchanged = self.table.index_of(self.parent.as_deref()).await?;
        let index = delta.index.as_ref().unwrap_or(&unchanged).iter();
        let index = index.filter(|entry| self.changes.contains_key(&entry.id));
        let index = index.map(|entry| (&entry.id, &entry.file)).into_group_map();

        for change in self.changes.values() {
            let before =
                if self.overwrites(&change.id.partition)? { &[] } else { live.of(&change.id) };
            let (after, removed) = self.apply(change, before).await?;
            self.check_index(change, &after, index.get(&change.id).map_or(&[], Vec::as_slice))?;

            let new_groups: HashSet<_> =
                change.added.iter().filter(|f| !f.is_column_file()).map(|f| f.group_id()).collect();
            delta.changes_rows |= !removed.is_empty()
                || change.added.iter().any(|file| !new_groups.contains(&file.group_id()))
                || change.added_index.iter().any(|file| file.deletion_ranges.is_some());
            delta.entries.extend(entries(change, FileKind::Delete, &removed));
            delta.entries.extend(entries(change, FileKind::Add, &change.added));
            delta.changelog.extend(entries(change, FileKind::Add, &change.changelog));
        }
        Ok(delta)
    }

    /// The bucket's groups after the change, and all the files that leave it.
    async fn apply(
        &self,
        change: &BucketChange,
        before: &[FileGroup],
    ) -> Result<(Vec<FileGroup>, Vec<Arc<DataFileMeta>>)> {
        if change.only_appends() {
            return Ok(Default::default());
        }
        let (mut removed, kept) = self.remove(change, before)?;
        let files = kept.into_iter().chain(change.added.iter().cloned());
        let after = match FileGroup::assemble(files, &self.table.schema().key_fields()) {
            Err(_) if self.raced => {
                return ConflictKind::Files.because("a patched file was removed");
            }
            groups => groups?,
        };
        self.check_levels(change, &after)?;
        for group in &after {
            if !group.column_files.is_empty()
                && group.files().any(|file| change.added.contains(file))
            {
                removed.extend(self.superseded(group, change).await?);
            }
        }
        Ok((after, removed))
    }

    /// Divides the bucket's files into those that go and those that stay.
    fn remove(
        &self,
        change: &BucketChange,
        before: &[FileGroup],
    ) -> Result<(DataFiles, DataFiles)> {
        let mut doomed: HashSet<_> =
            change.removed.iter().map(|file| FileIdentity::of(file)).collect();
        let moved: HashSet<_> = change.added.iter().map(|file| &file.file_name).collect();
        let guarded = self.guarded_splits().filter(|split| split.id == change.id);
        let guarded: HashSet<_> = guarded
            .flat_map(|split| &split.groups)
            .map(|group| &group.key_file.file_name)
            .collect();
        let (mut removed, mut kept) = (Vec::new(), Vec::new());
        for group in before {
            let name = &group.key_file.file_name;
            let group_goes =
                doomed.contains(&FileIdentity::of(&group.key_file)) && !moved.contains(name);
            for file in group.files() {
                let named = doomed.remove(&FileIdentity::of(file));
                if group_goes && !named && self.raced && !guarded.contains(name) {
                    return ConflictKind::Files.because(format!("{name} was patched"));
                }
                if named || group_goes { &mut removed } else { &mut kept }.push(Arc::clone(file));
            }
        }
        match change.removed.iter().find(|file| doomed.contains(&FileIdentity::of(file))) {
            Some(file) => ConflictKind::Files.because(format!("{} was removed", file.file_name)),
            None => Ok((removed, kept)),
        }
    }

    /// The older column files of a group that no longer provide any column.
    async fn superseded(&self, group: &FileGroup, change: &BucketChange) -> Result<DataFiles> {
        let provided = self.table.provided_fields(group).await?;
        let exists = |id: &i32| self.latest.schema().field_by_id(*id).is_some();
        let files = group.column_files.iter().zip(provided);
        let idle =
            files.filter(|(file, ids)| !ids.iter().any(exists) && !change.added.contains(file));
        Ok(idle.map(|(file, _)| Arc::clone(file)).collect())
    }

    /// Above level 0, a level is one run of files with disjoint keys.
    fn check_levels(&self, change: &BucketChange, after: &[FileGroup]) -> Result<()> {
        if !self.table.schema().is_keyed() {
            return Ok(());
        }
        let levels: HashSet<_> = change.added.iter().map(|file| file.level).collect();
        let groups =
            after.iter().filter(|group| group.level() > 0 && levels.contains(&group.level()));
        let mut neighbours = groups.sorted_by_key(|&g| (g.level(), &g.min_key)).tuple_windows();
        match neighbours.find(|(a, b): &(&FileGroup, _)| a.level() == b.level() && a.overlaps(b)) {
            Some((a, b)) => ConflictKind::Files.because(format!(
                "{} and {} would overlap in level {}",
                a.key_file.file_name,
                b.key_file.file_name,
                a.level()
            )),
            None => Ok(()),
        }
    }

    /// Under another count the same key hashes to another bucket, and would be there twice.
    async fn check_bucket_counts(&self) -> Result<()> {
        let mut counts = OtherBucketCounts(BTreeMap::new());
        for change in self.changes.values() {
            let partition = &change.id.partition;
            if change.total_buckets > 0
                && !change.added.is_empty()
                && !self.overwrites(partition)?
            {
                counts.0.insert(partition, change.total_buckets);
            }
        }
        if counts.0.is_empty() {
            return Ok(());
        }
        let live = self.table.live_entries(self.parent.as_deref(), &counts).await?;
        let Some(old) = live.iter().find(|e| counts.keep_bucket(&e.id, e.total_buckets)) else {
            return Ok(());
        };
        if self.table.config().counts_buckets_by_partition() {
            return ConflictKind::Index.because("a partition was given another number of buckets");
        }
        let fields = self.table.schema().partition_fields();
        let partition = partition_path(&old.id.partition, &fields, self.table.config())?;
        exec_err!(
            "{} was written with {} buckets, not {}: rewrite it with sys.rescale or INSERT OVERWRITE first",
            format!("{} {partition}", self.table.name()).trim_end(),
            old.total_buckets,
            counts.0[&old.id.partition]
        )
    }
}

type DataFiles = Vec<Arc<DataFileMeta>>;

fn entries(
    change: &BucketChange,
    kind: FileKind,
    files: &[Arc<DataFileMeta>],
) -> Vec<ManifestEntry> {
    let (id, total_buckets) = (&change.id, change.total_buckets);
    let entry = |file| ManifestEntry { kind, id: id.clone(), total_buckets, file };
    files.iter().cloned().map(entry).collect()
}
