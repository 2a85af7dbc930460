//! What a statement has written and not yet committed, kept by bucket so that some can be redone.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use serde::{Deserialize, Serialize};

use super::Modification;
use crate::datafile::write::NewFiles;
use crate::format::manifest::{BucketId, DataFileMeta};
use crate::table::Table;
use crate::table::commit::{BucketChange, Guard};
use crate::table::split::Split;
use crate::write::files::memory_limit;
use crate::write::tasks::run_all;

/// Under a memory limit, one file is worked on at a time for each this many bytes.
const MEMORY_PER_TASK: usize = 256 << 20;

/// What the tasks of one statement share.
#[derive(Clone)]
pub(super) struct Work {
    pub modification: Arc<Modification>,
    pub files: NewFiles,
    pub context: Arc<TaskContext>,
}

impl Work {
    pub fn table(&self) -> &Table {
        self.modification.table()
    }

    /// Runs the tasks side by side, as far as the memory limit allows.
    pub async fn run_all<F>(&self, mut tasks: Vec<F>) -> Result<Draft>
    where
        F: Future<Output = Result<Draft>> + Send + 'static,
    {
        let width = (memory_limit(&self.context) / MEMORY_PER_TASK).max(1);
        let mut all = Draft::default();
        while !tasks.is_empty() {
            let wave = tasks.split_off(tasks.len().saturating_sub(width));
            run_all(wave, &self.context).await?.into_iter().for_each(|draft| all.absorb(draft));
        }
        Ok(all)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Draft {
    #[serde(with = "as_pairs")]
    pub changes: BTreeMap<BucketId, BucketChange>,
    /// The groups that were patched or rewritten.
    pub groups: Vec<Split>,
    pub guards: Vec<Guard>,
    /// Rows updated or deleted.
    #[serde(with = "as_pairs")]
    pub changed_rows: BTreeMap<BucketId, u64>,
    pub inserted_rows: u64,
}

/// The keys of a JSON object can only be text.
mod as_pairs {
    use std::collections::BTreeMap;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::format::manifest::BucketId;

    pub fn serialize<S: Serializer>(
        map: &BTreeMap<BucketId, impl Serialize>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.collect_seq(map)
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
        from: D,
    ) -> Result<BTreeMap<BucketId, T>, D::Error> {
        Ok(BTreeMap::from_iter(Vec::<(BucketId, T)>::deserialize(from)?))
    }
}

impl Draft {
    pub fn of_all(parts: impl IntoIterator<Item = Draft>) -> Draft {
        let mut all = Draft::default();
        parts.into_iter().for_each(|part| all.absorb(part));
        all
    }

    /// New column files for the groups of `split`.
    pub fn patched(split: Split, added: Vec<Arc<DataFileMeta>>) -> Draft {
        let change =
            BucketChange { added, ..BucketChange::new(split.id.clone(), split.total_buckets) };
        Draft {
            changes: BTreeMap::from([(split.id.clone(), change)]),
            groups: vec![split],
            ..Draft::default()
        }
    }

    /// New groups in place of those of `split`.
    pub fn replaced(split: Split, added: Vec<Arc<DataFileMeta>>) -> Draft {
        let removed = split.groups.iter().flat_map(|group| group.files().cloned()).collect();
        let change = BucketChange {
            added,
            removed,
            ..BucketChange::new(split.id.clone(), split.total_buckets)
        };
        Draft {
            changes: BTreeMap::from([(split.id.clone(), change)]),
            groups: vec![split],
            ..Draft::default()
        }
    }

    pub fn add_change(&mut self, change: BucketChange) {
        match self.changes.get_mut(&change.id) {
            Some(held) => held.absorb(change),
            None => _ = self.changes.insert(change.id.clone(), change),
        }
    }

    pub fn count_changed(&mut self, bucket: &BucketId, rows: u64) {
        *self.changed_rows.entry(bucket.clone()).or_default() += rows;
    }

    pub fn absorb(&mut self, other: Draft) {
        other.changes.into_values().for_each(|change| self.add_change(change));
        other.changed_rows.iter().for_each(|(bucket, &rows)| self.count_changed(bucket, rows));
        self.groups.extend(other.groups);
        self.guards.extend(other.guards);
        self.inserted_rows += other.inserted_rows;
    }

    /// Forgets what was done to these buckets, and returns the names of the files written for them.
    pub fn forget(&mut self, buckets: &BTreeSet<BucketId>) -> HashSet<String> {
        self.groups.retain(|split| !buckets.contains(&split.id));
        self.changed_rows.retain(|bucket, _| !buckets.contains(bucket));
        let mut names = HashSet::new();
        for change in buckets.iter().filter_map(|bucket| self.changes.remove(bucket)) {
            names.extend(
                change.added.iter().chain(&change.changelog).map(|file| file.file_name.clone()),
            );
            names.extend(change.added_index.into_iter().map(|file| file.file_name));
        }
        names
    }

    pub fn rows(&self) -> u64 {
        self.inserted_rows + self.changed_rows.values().sum::<u64>()
    }
}
