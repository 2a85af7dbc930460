//! From a snapshot to its live files, bucket by bucket (`AbstractFileStoreScan`).

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use datafusion::common::{Result, exec_err, not_impl_err};
use itertools::Itertools;

use super::manifests::{FileIdentity, Manifest};
use super::rekey::check_keys_of;
use super::split::{DeletionFile, FileGroup, Split};
use super::storage::{concurrently, is_missing};
use super::tags::is_expiring;
use super::{Table, row_ranges};
use crate::format::binary_row::BinaryRow;
use crate::format::manifest::{
    BucketId, DELETION_VECTORS_INDEX, DataFileMeta, FileKind, ManifestEntry, ManifestFileMeta,
};
use crate::format::options::BucketMode;
use crate::format::paths::POSTPONE_BUCKET;
use crate::format::snapshot::Snapshot;
use crate::format::stats::SimpleStats;
use crate::format::types::DataField;

/// Narrows a scan, from coarse to fine. Each method may keep more than it must.
pub trait ScanFilter: Send + Sync {
    /// The partitions, if they are known by value. Manifests that hold none of them are not read.
    fn only_partitions(&self) -> Option<Vec<&BinaryRow>> {
        None
    }

    /// A manifest may be skipped only if none of its buckets is wanted.
    fn keep_manifests(&self, manifests: &[ManifestFileMeta]) -> Result<Vec<bool>> {
        Ok(vec![true; manifests.len()])
    }

    fn keep_partitions(&self, partitions: &[BinaryRow]) -> Result<Vec<bool>> {
        Ok(vec![true; partitions.len()])
    }

    fn keep_bucket(&self, _id: &BucketId, _total_buckets: i32) -> bool {
        true
    }

    /// Asked of `files` key files at once, whose column files go or stay with them.
    fn keep_keys(&self, _lowest: &BinaryRow, _highest: &BinaryRow, _files: usize) -> bool {
        true
    }
}

pub struct AllFiles;

impl ScanFilter for AllFiles {}

impl ScanFilter for BTreeSet<BinaryRow> {
    fn only_partitions(&self) -> Option<Vec<&BinaryRow>> {
        Some(self.iter().collect())
    }

    fn keep_bucket(&self, id: &BucketId, _: i32) -> bool {
        self.contains(&id.partition)
    }
}

impl ScanFilter for BTreeSet<BucketId> {
    fn only_partitions(&self) -> Option<Vec<&BinaryRow>> {
        Some(self.iter().map(|id| &id.partition).dedup().collect())
    }

    fn keep_manifests(&self, manifests: &[ManifestFileMeta]) -> Result<Vec<bool>> {
        let buckets: BTreeSet<i32> = self.iter().map(|id| id.bucket).collect();
        let keep = |manifest: &ManifestFileMeta| match manifest.min_bucket.zip(manifest.max_bucket)
        {
            Some((min, max)) if min <= max => buckets.range(min..=max).next().is_some(),
            _ => true,
        };
        Ok(manifests.iter().map(keep).collect())
    }

    fn keep_bucket(&self, id: &BucketId, _: i32) -> bool {
        self.contains(id)
    }
}

/// The postponed files of the partitions that another filter keeps. Their keys have no bounds.
struct Postponed<'a>(&'a dyn ScanFilter);

impl ScanFilter for Postponed<'_> {
    fn only_partitions(&self) -> Option<Vec<&BinaryRow>> {
        self.0.only_partitions()
    }

    fn keep_manifests(&self, manifests: &[ManifestFileMeta]) -> Result<Vec<bool>> {
        Ok(manifests
            .iter()
            .map(|meta| meta.min_bucket.is_none_or(|min| min <= POSTPONE_BUCKET))
            .collect())
    }

    fn keep_partitions(&self, partitions: &[BinaryRow]) -> Result<Vec<bool>> {
        let named = self.0.only_partitions().map(BTreeSet::from_iter);
        let kept = self.0.keep_partitions(partitions)?.into_iter().zip(partitions);
        Ok(kept
            .map(|(keep, row)| keep && named.as_ref().is_none_or(|named| named.contains(row)))
            .collect())
    }

    fn keep_bucket(&self, id: &BucketId, _: i32) -> bool {
        id.bucket == POSTPONE_BUCKET
    }
}

impl Table {
    /// The live groups of each bucket that has any, in the order of partition values and buckets.
    pub async fn splits(
        &self,
        snapshot: Option<&Snapshot>,
        filter: &dyn ScanFilter,
    ) -> Result<Vec<Split>> {
        let entries = self.bucketed_entries(snapshot, filter).await?;
        if !self.mixed_partitions(&entries).is_empty() {
            let name = self.name();
            return exec_err!(
                "another engine has written to {name} with an outdated number of buckets, so a key may be stored twice: restart that writer, and run CALL sys.rescale('{name}')"
            );
        }
        self.splits_of(snapshot, &entries).await
    }

    /// As [`Self::splits`], even if rows are in the wrong buckets. Also names the partitions where
    /// they are.
    pub async fn splits_as_stored(
        &self,
        snapshot: Option<&Snapshot>,
        filter: &dyn ScanFilter,
    ) -> Result<(Vec<Split>, BTreeSet<BinaryRow>)> {
        let entries = self.bucketed_entries(snapshot, filter).await?;
        Ok((self.splits_of(snapshot, &entries).await?, self.mixed_partitions(&entries)))
    }

    /// Reads see postponed rows only once they have been given a bucket.
    async fn bucketed_entries(
        &self,
        snapshot: Option<&Snapshot>,
        filter: &dyn ScanFilter,
    ) -> Result<Vec<ManifestEntry>> {
        let mut entries = self.live_entries(snapshot, filter).await?;
        entries.retain(|entry| entry.id.bucket != POSTPONE_BUCKET);
        Ok(entries)
    }

    /// The partitions whose keys were hashed by more than one count. pypaimon does not check that.
    fn mixed_partitions(&self, entries: &[ManifestEntry]) -> BTreeSet<BinaryRow> {
        let is_fixed = matches!(self.config().bucket_mode, BucketMode::Fixed { .. });
        if !is_fixed || !self.schema().is_keyed() {
            return BTreeSet::new();
        }
        let mixed = entries.iter().tuple_windows().filter(|(a, b)| {
            a.total_buckets != b.total_buckets && a.id.partition == b.id.partition
        });
        mixed.map(|(entry, _)| entry.id.partition.clone()).collect()
    }

    /// The rows of each partition that have no bucket yet. Their files are not sorted, and come in
    /// the order in which they were written.
    pub async fn postponed_splits(
        &self,
        snapshot: Option<&Snapshot>,
        filter: &dyn ScanFilter,
    ) -> Result<Vec<Split>> {
        if !self.config().postpones_buckets() {
            return Ok(Vec::new());
        }
        let entries = self.live_entries(snapshot, &Postponed(filter)).await?;
        let mut splits = self.splits_of(None, &entries).await?;
        splits
            .iter_mut()
            .for_each(|split| split.groups.sort_by_key(|group| group.key_file.creation_time));
        Ok(splits)
    }

    async fn splits_of(
        &self,
        snapshot: Option<&Snapshot>,
        entries: &[ManifestEntry],
    ) -> Result<Vec<Split>> {
        check_keys_of(self, entries).await?;
        let key_fields = self.schema().key_fields();
        let buckets = entries.chunk_by(|a, b| a.id == b.id);
        let mut splits: Vec<_> =
            buckets.map(|bucket| self.split_of(bucket, &key_fields)).try_collect()?;
        self.attach_vectors(snapshot, &mut splits).await?;
        for split in &splits {
            for group in &split.groups {
                if group.column_files.len() > 1 {
                    self.provided_fields(group).await?;
                }
            }
        }
        Ok(splits)
    }

    /// `entries` are those of one bucket, and not empty.
    fn split_of(&self, entries: &[ManifestEntry], key_fields: &[DataField]) -> Result<Split> {
        let files = entries.iter().map(|entry| Arc::clone(&entry.file));
        let newest = &entries[entries.len() - 1];
        Ok(Split {
            id: newest.id.clone(),
            total_buckets: newest.total_buckets,
            directory: self.bucket_directory(&newest.id)?,
            groups: match self.config().joins_by_row_id {
                true => row_ranges::assemble(files)?,
                false => FileGroup::assemble(files, key_fields)?,
            },
        })
    }

    async fn attach_vectors(
        &self,
        snapshot: Option<&Snapshot>,
        splits: &mut [Split],
    ) -> Result<()> {
        let index = self.index_of(snapshot).await?;
        let vector_files = index.iter().filter(|e| e.file.index_type == DELETION_VECTORS_INDEX);
        let by_bucket = vector_files.map(|entry| (&entry.id, &entry.file)).into_group_map();
        for split in splits {
            let mut vectors = HashMap::new();
            for file in by_bucket.get(&split.id).into_iter().flatten() {
                if let Some(path) = &file.external_path {
                    return not_impl_err!(
                        "{} has deletion vectors outside its folder, in {path}, which is not supported",
                        self.name()
                    );
                }
                let path = self.index_path(&split.id, &file.file_name)?;
                for range in file.deletion_ranges.iter().flatten() {
                    let vector = DeletionFile {
                        path: path.clone(),
                        offset: u64::from(range.offset.cast_unsigned()),
                        length: u64::from(range.length.cast_unsigned()),
                        cardinality: range.cardinality.and_then(|count| count.try_into().ok()),
                    };
                    if vectors.insert(&range.data_file, vector).is_some() {
                        return exec_err!("{path} has a second vector for {}", range.data_file);
                    }
                }
            }
            for group in &mut split.groups {
                let vector = group.files().find_map(|file| vectors.get(&file.file_name)).cloned();
                group.deletion = vector;
            }
        }
        Ok(())
    }

    /// For each column file of the group, the fields of which it has the newest values.
    pub(super) async fn provided_fields(&self, group: &FileGroup) -> Result<Vec<Vec<i32>>> {
        let mut providers: HashMap<i32, usize> = HashMap::new();
        let files = &group.column_files;
        for (index, file) in files.iter().enumerate() {
            for field in self.written_fields(file).await? {
                if let Some(older) = providers.insert(field, index)
                    && files[older].max_sequence_number == file.max_sequence_number
                {
                    return exec_err!(
                        "the column files {} and {} both claim the newest values of a column: roll {} back to an earlier snapshot",
                        files[older].file_name,
                        file.file_name,
                        self.name()
                    );
                }
            }
        }
        let mut provided = vec![Vec::new(); files.len()];
        providers.into_iter().for_each(|(field, index)| provided[index].push(field));
        Ok(provided)
    }

    /// The ids of the columns in a column file.
    pub(super) async fn written_fields(&self, file: &DataFileMeta) -> Result<Vec<i32>> {
        let schema = self.schema_at(file.schema_id).await?;
        let names = file.write_cols.iter().flatten();
        Ok(names.filter_map(|name| schema.field(name)).map(|field| field.id).collect())
    }

    /// The ADD entry of each live file, in the order of partition values and buckets.
    pub async fn live_entries(
        &self,
        snapshot: Option<&Snapshot>,
        filter: &dyn ScanFilter,
    ) -> Result<Vec<ManifestEntry>> {
        let Some(snapshot) = snapshot else { return Ok(Vec::new()) };
        match self.wanted_manifests(snapshot, filter).await {
            Ok(manifests) => live_in(&manifests, filter, &self.schema().partition_fields()),
            Err(error) if is_missing(&error) && is_expiring(self, snapshot).await? => {
                Err(error.context(format!(
                    "the snapshot {} of {} has expired: raise snapshot.time-retained if it was being read",
                    snapshot.id,
                    self.name()
                )))
            }
            Err(error) => Err(error),
        }
    }

    async fn wanted_manifests(
        &self,
        snapshot: &Snapshot,
        filter: &dyn ScanFilter,
    ) -> Result<Vec<Arc<Manifest>>> {
        let metas = self.manifests(snapshot).await?;
        let fields = self.schema().partition_fields();
        let bounds = filter.only_partitions().map(|rows| SimpleStats::of_rows(rows, &fields));
        let bounds = bounds.transpose()?;
        // A column file has no keys, and is told from a stray one only by its key file's entry.
        let may_have_column_files = snapshot.is_fenced();
        let mut wanted = Vec::new();
        for (meta, keep) in metas.iter().zip(filter.keep_manifests(&metas)?) {
            let keep = keep && (may_have_column_files || has_wanted_keys(meta, filter));
            let stats = &meta.partition_stats;
            if keep && bounds.as_ref().map_or(Ok(true), |ours| may_meet(ours, stats, &fields))? {
                wanted.push(self.manifest(meta));
            }
        }
        concurrently(wanted).await
    }
}

fn has_wanted_keys(manifest: &ManifestFileMeta, filter: &dyn ScanFilter) -> bool {
    let files = manifest.num_added_files.saturating_sub(manifest.num_deleted_files);
    let span = manifest.lowest_key.as_ref().zip(manifest.highest_key.as_ref());
    span.is_none_or(|(low, high)| filter.keep_keys(low, high, files.try_into().unwrap_or(0)))
}

/// Whether two sets of partitions may have one in common. `exact` has no unknown bounds.
fn may_meet(exact: &SimpleStats, other: &SimpleStats, fields: &[DataField]) -> Result<bool> {
    for (index, field) in fields.iter().enumerate() {
        let (a, b) = (exact.column(index, field)?, other.column(index, field)?);
        let nulls_meet = a.null_count != Some(0) && b.null_count != Some(0);
        // Engines disagree on where NaN sorts.
        let unknown = b.min.is_null() || b.max.is_null() || field.data_type.kind.is_float();
        if !nulls_meet && !unknown && (a.min.is_null() || a.max < b.min || b.max < a.min) {
            return Ok(false);
        }
    }
    Ok(true)
}

fn live_in(
    manifests: &[Arc<Manifest>],
    filter: &dyn ScanFilter,
    partition_fields: &[DataField],
) -> Result<Vec<ManifestEntry>> {
    let buckets = manifests.iter().flat_map(|manifest| &manifest.buckets);
    let wanted = buckets
        .filter(|(id, bucket)| bucket.bucket_counts.iter().any(|&n| filter.keep_bucket(id, n)));
    let by_partition = wanted.map(|(id, _)| (&id.partition, id)).into_group_map();
    let partitions: Vec<BinaryRow> = by_partition.keys().copied().cloned().collect();

    let mut ordered = BTreeMap::new();
    for (partition, keep) in partitions.iter().zip(filter.keep_partitions(&partitions)?) {
        if keep {
            let key = partition.sort_key(partition_fields)?;
            let ids = by_partition[partition].iter();
            ordered.extend(ids.map(|&id| ((key.clone(), id), Vec::new())));
        }
    }
    let mut slots: HashMap<_, _> = ordered.iter_mut().map(|((_, id), slot)| (*id, slot)).collect();
    for manifest in manifests {
        // Walk whichever side is smaller, so that a lookup does not pay for the whole table.
        if slots.len() < manifest.buckets.len() {
            for (id, slot) in &mut slots {
                slot.extend(manifest.buckets.get(*id).into_iter().flat_map(|b| &b.entries));
            }
        } else {
            for (id, bucket) in &manifest.buckets {
                slots.get_mut(id).into_iter().for_each(|slot| slot.extend(&bucket.entries));
            }
        }
    }
    Ok(ordered.into_values().flat_map(|entries| live_of_bucket(entries, filter)).cloned().collect())
}

/// The ADDs whose identity has no DELETE, whatever their order.
fn live_of_bucket<'a>(
    entries: Vec<&'a ManifestEntry>,
    filter: &dyn ScanFilter,
) -> Vec<&'a ManifestEntry> {
    let (mut live, deletes): (Vec<_>, Vec<_>) =
        entries.into_iter().partition(|entry| entry.kind == FileKind::Add);
    let deleted: HashSet<_> = deletes.iter().map(|entry| FileIdentity::of(&entry.file)).collect();
    live.retain(|entry| !deleted.contains(&FileIdentity::of(&entry.file)));

    let unwanted = |file: &DataFileMeta| {
        !file.is_column_file() && !filter.keep_keys(&file.min_key, &file.max_key, 1)
    };
    if live.iter().any(|entry| entry.file.is_column_file()) {
        let skipped = live.iter().filter(|entry| unwanted(&entry.file));
        let skipped: HashSet<i64> = skipped.map(|entry| entry.file.group_id()).collect();
        live.retain(|entry| !skipped.contains(&entry.file.group_id()));
    } else {
        live.retain(|entry| !unwanted(&entry.file));
    }
    live
}
