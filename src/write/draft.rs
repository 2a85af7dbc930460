//! What a write has stored and not yet committed, kept by bucket so that some can be redone.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::dml::UpdateStrategy;
use crate::format::binary_row::BinaryRow;
use crate::format::manifest::{BucketId, DataFileMeta};
use crate::format::snapshot::Snapshot;
use crate::table::commit::{BucketChange, Guard};
use crate::table::split::Split;

#[derive(Default, Serialize, Deserialize)]
pub struct Draft {
    #[serde(with = "as_pairs")]
    pub changes: BTreeMap<BucketId, BucketChange>,
    /// The stored groups that the changes are made from.
    pub groups: Vec<Split>,
    pub guards: Vec<Guard>,
    /// Rows updated or deleted.
    #[serde(with = "as_pairs")]
    pub changed_rows: BTreeMap<BucketId, u64>,
    pub inserted_rows: u64,
    /// The snapshot on which each part of an insert numbered its rows.
    pub bases: Vec<Option<Arc<Snapshot>>>,
    /// The partitions that inserted rows named.
    pub named_partitions: Vec<BinaryRow>,
    /// Set if a row was met that only this strategy can store. The draft is then of no use.
    pub needs: Option<UpdateStrategy>,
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

impl FromIterator<Draft> for Draft {
    fn from_iter<I: IntoIterator<Item = Draft>>(parts: I) -> Self {
        let mut all = Draft::default();
        parts.into_iter().for_each(|part| all.absorb(part));
        all
    }
}

impl Draft {
    pub fn needing(strategy: UpdateStrategy) -> Draft {
        Draft { needs: Some(strategy), ..Draft::default() }
    }

    /// A change to one bucket, made from the groups of `read`.
    pub fn of(change: BucketChange, read: Split) -> Draft {
        Draft {
            changes: BTreeMap::from([(read.id.clone(), change)]),
            groups: vec![read],
            ..Draft::default()
        }
    }

    /// New column files for the groups of `split`.
    pub fn patched(split: Split, added: Vec<Arc<DataFileMeta>>) -> Draft {
        let change =
            BucketChange { added, ..BucketChange::new(split.id.clone(), split.total_buckets) };
        Draft::of(change, split)
    }

    /// New groups in place of those of `split`.
    pub fn replaced(split: Split, added: Vec<Arc<DataFileMeta>>) -> Draft {
        let removed = split.groups.iter().flat_map(|group| group.files().cloned()).collect();
        let change = BucketChange {
            added,
            removed,
            ..BucketChange::new(split.id.clone(), split.total_buckets)
        };
        Draft::of(change, split)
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
        self.bases.extend(other.bases);
        self.named_partitions.extend(other.named_partitions);
        self.needs = self.needs.or(other.needs);
    }

    /// Forgets what was done to these buckets, and returns the names of the files written for them.
    pub fn forget(&mut self, buckets: &BTreeSet<BucketId>) -> HashSet<String> {
        self.groups.retain(|split| !buckets.contains(&split.id));
        self.changed_rows.retain(|bucket, _| !buckets.contains(bucket));
        let mut names = HashSet::new();
        for change in buckets.iter().filter_map(|bucket| self.changes.remove(bucket)) {
            names.extend(
                change.added.iter().chain(&change.changelog).flat_map(|file| file.names().cloned()),
            );
            names.extend(change.added_index.into_iter().map(|file| file.file_name));
        }
        names
    }

    pub fn rows(&self) -> u64 {
        self.inserted_rows + self.changed_rows.values().sum::<u64>()
    }
}
