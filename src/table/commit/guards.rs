//! Checks that what a writer relied on is still true of the table.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use datafusion::common::{DataFusionError, Result};

use super::attempt::Attempt;
use super::{BucketChange, CommitFailure, ConflictKind, Guard};
use crate::format::manifest::{BucketId, DataFileMeta};
use crate::format::paths::POSTPONE_BUCKET;

use crate::table::split::{DeletionFile, FileGroup, Split};

/// The parent's groups in the buckets that a commit must look at.
#[derive(Default)]
pub(super) struct LiveGroups(BTreeMap<BucketId, Vec<FileGroup>>);

impl LiveGroups {
    pub fn of(&self, id: &BucketId) -> &[FileGroup] {
        self.0.get(id).map_or(&[], Vec::as_slice)
    }

    /// The first group of `read` that is gone or no longer `is_same`.
    pub fn first_changed<'a>(
        &self,
        read: &'a Split,
        is_same: fn(&FileGroup, &FileGroup) -> bool,
    ) -> Option<&'a FileGroup> {
        let live: HashMap<_, _> =
            self.of(&read.id).iter().map(|group| (&group.key_file.file_name, group)).collect();
        read.groups.iter().find(|group| {
            live.get(&group.key_file.file_name).is_none_or(|now| !is_same(group, now))
        })
    }
}

/// A bucket's vectors are rewritten together, and only ever grow. So one that has moved is still
/// the same if it has as many marks.
pub(super) fn has_same_vector(read: &FileGroup, now: &FileGroup) -> bool {
    let marks = |vector: &Option<DeletionFile>| vector.as_ref()?.cardinality;
    read.deletion == now.deletion
        || marks(&read.deletion).is_some_and(|count| marks(&now.deletion) == Some(count))
}

pub(super) fn is_untouched(read: &FileGroup, now: &FileGroup) -> bool {
    fn names(group: &FileGroup) -> HashSet<&String> {
        group.column_files.iter().map(|file| &file.file_name).collect()
    }
    read.level() == now.level() && names(read) == names(now) && has_same_vector(read, now)
}

impl BucketChange {
    /// The added files, less those that only change their level.
    pub(super) fn new_files(&self) -> impl Iterator<Item = &Arc<DataFileMeta>> {
        let removed: HashSet<_> = self.removed.iter().map(|file| &file.file_name).collect();
        self.added.iter().filter(move |file| !removed.contains(&file.file_name))
    }

    /// Whether the change only adds rows, and so is valid whatever files the bucket holds.
    pub(super) fn only_appends(&self) -> bool {
        self.removed.is_empty()
            && self.added.iter().all(|file| file.level == 0 && !file.is_column_file())
            && self.added_index.iter().all(|file| file.deletion_ranges.is_none())
    }
}

impl Attempt<'_> {
    /// The groups that guards say were read.
    pub(super) fn guarded_splits(&self) -> impl Iterator<Item = &Split> {
        self.commit.guards.iter().flat_map(|guard| match guard {
            Guard::GroupsUnchanged(splits) => splits.as_slice(),
            Guard::Statement(reads) => reads.groups.as_slice(),
            _ => &[],
        })
    }

    /// An append that nobody raced needs no files, so its cost does not grow with the table.
    pub(super) async fn live_groups(&self) -> Result<LiveGroups> {
        let is_checked = self.raced && self.table.schema().is_keyed();
        let changed = self.changes.values().filter(|c| is_checked || !c.only_appends());
        let mut buckets: BTreeSet<_> = changed.map(|change| change.id.clone()).collect();
        if self.raced {
            buckets.extend(self.guarded_splits().map(|split| split.id.clone()));
        }
        if buckets.is_empty() || self.commit.rekeys {
            return Ok(LiveGroups::default());
        }
        let mut splits = self.table.splits(self.parent.as_deref(), &buckets).await?;
        if buckets.iter().any(|id| id.bucket == POSTPONE_BUCKET) {
            splits.extend(self.table.postponed_splits(self.parent.as_deref(), &buckets).await?);
        }
        Ok(LiveGroups(splits.into_iter().map(|split| (split.id, split.groups)).collect()))
    }

    /// A new file that is live already was committed by an earlier call.
    /// The outcome is reported as unknown, since any other error would make the caller delete it.
    pub(super) fn check_not_committed(&self, live: &LiveGroups) -> Result<()> {
        for change in self.changes.values() {
            let files = live.of(&change.id).iter().flat_map(FileGroup::files);
            let names: HashSet<_> = files.map(|file| &file.file_name).collect();
            if let Some(file) = change.new_files().find(|file| names.contains(&file.file_name)) {
                let unknown = DataFusionError::from(CommitFailure::UnknownOutcome);
                return Err(unknown.context(format!("{} is in the table already", file.file_name)));
            }
        }
        Ok(())
    }

    pub(super) async fn check_guard(&self, guard: &Guard, live: &LiveGroups) -> Result<()> {
        match guard {
            Guard::Property { key, expected } => self.check_property(key, expected),
            _ if !self.raced => Ok(()),
            Guard::NewestVersions if self.outnumbered_buckets(live)?.is_empty() => Ok(()),
            Guard::NewestVersions => {
                ConflictKind::StaleSequence.because("newer rows with such keys were committed")
            }
            Guard::IndexUnchanged(partitions) => self.check_index_unchanged(partitions).await,
            Guard::KeysUnchanged(files) => self.check_keys_unchanged(files).await,
            Guard::GroupsUnchanged(splits) => {
                match splits.iter().find_map(|split| live.first_changed(split, is_untouched)) {
                    Some(group) => ConflictKind::Files
                        .because(format!("{} was changed or removed", group.key_file.file_name)),
                    None => Ok(()),
                }
            }
            Guard::Statement(reads) => self.check_statement(reads, live).await,
        }
    }

    fn check_property(&self, key: &str, expected: &Option<String>) -> Result<()> {
        if self.inherited.get(key) != expected.as_ref() {
            return ConflictKind::Property.because(format!("{key} was changed"));
        }
        Ok(())
    }

    /// The buckets in which a new row could lose to one that was committed before it.
    pub(super) fn outnumbered_buckets(&self, live: &LiveGroups) -> Result<Vec<BucketId>> {
        let key_fields = self.table.schema().key_fields();
        let mut buckets = Vec::new();
        for change in self.changes.values().filter(|_| !key_fields.is_empty()) {
            if self.overwrites(&change.id.partition)? {
                continue;
            }
            for file in change.new_files().filter(|file| file.level == 0 && !file.is_column_file())
            {
                let new = FileGroup::new(file.clone(), &key_fields)?;
                let outnumbers = |old: &FileGroup| {
                    old.key_file.max_sequence_number >= file.min_sequence_number
                        && old.overlaps(&new)
                        && !change.removed.contains(&old.key_file)
                };
                if live.of(&change.id).iter().any(outnumbers) {
                    buckets.push(change.id.clone());
                    break;
                }
            }
        }
        Ok(buckets)
    }
}
