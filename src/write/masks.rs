//! Gives new data files their mask files, so that no query has to merge their keys again.
//!
//! A mask file only saves work. So none is made where looking the keys up would cost much more
//! than writing them did, and a failure to make one does not fail the write.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::commit::split_of;
use super::parallel::usual_width;
use super::upkeep::grown_buckets;
use crate::datafile::mask_file::MaskFile;
use crate::datafile::write::NewFiles;
use crate::format::manifest::DataFileMeta;
use crate::format::paths::child;
use crate::format::snapshot::Snapshot;
use crate::read::{self, FEW_KEYS};
use crate::table::Table;
use crate::table::commit::BucketChange;
use crate::table::compaction::{Urge, pick_runs};
use crate::table::promotion::promoted;
use crate::table::split::{FileGroup, Split};

/// On a disk, a lookup may decode this many keys, and this many more for each new row.
const DISK_KEYS: u64 = 1 << 23;
const DISK_KEYS_PER_ROW: u64 = 128;
/// A remote store sends whole columns of keys, since the pages that are wanted lie close together.
const REMOTE_KEYS_PER_ROW: u64 = 32;

/// Serves the new files of a write that comes after `base`. Under `write-only` masks are left to
/// compactions, unless each commit needs them for Iceberg readers anyway.
pub async fn add_to_write(
    table: &Table,
    base: Option<&Snapshot>,
    changes: &mut [BucketChange],
    files: &NewFiles,
    context: &TaskContext,
) {
    let config = table.config();
    let Some(masks) =
        MaskWriter::new(table, files, context).filter(|_| !config.write_only || config.iceberg)
    else {
        return;
    };
    let added = async {
        let urge = if config.needs_lookup() { Urge::LiftLevelZero } else { Urge::WhenDue };
        let buckets: BTreeSet<_> = grown_buckets(changes).collect();
        let stored = table.splits(base, &buckets).await?;
        let mut stored: BTreeMap<_, _> = stored.into_iter().map(|it| (it.id.clone(), it)).collect();
        let mut jobs = Vec::new();
        for change in changes.iter_mut().filter(|change| buckets.contains(&change.id)) {
            let stored =
                stored.remove(&change.id).map_or_else(|| split_of(table, change, &[]), Ok)?;
            // A compaction that is due will replace these files, and make the masks of its own.
            let bucket = promoted(table, &masks.changed(&stored, change)?);
            if config.write_only || pick_runs(table, &bucket, urge).is_none() {
                jobs.push(async move { masks.add_to(change, &stored, &[]).await }.boxed());
            }
        }
        stream::iter(jobs).buffer_unordered(usual_width(context)).try_collect::<()>().await
    };
    if let Err(error) = Box::pin(added).await {
        log::info!("the new files of {} get no mask files: {error}", table.name());
    }
}

#[derive(Clone, Copy)]
pub struct MaskWriter<'a> {
    table: &'a Table,
    files: &'a NewFiles,
    context: &'a TaskContext,
}

impl<'a> MaskWriter<'a> {
    /// `None` if the table has no use for masks.
    pub fn new(table: &'a Table, files: &'a NewFiles, context: &'a TaskContext) -> Option<Self> {
        let config = table.config();
        let has_use =
            table.schema().is_keyed() && config.last_version_wins() && !config.deletion_vectors;
        has_use.then_some(Self { table, files, context })
    }

    /// The bucket as `change` leaves it.
    fn changed(&self, stored: &Split, change: &BucketChange) -> Result<Split> {
        let kept = stored.groups.iter().filter(|group| !change.removed.contains(&group.key_file));
        let added = change.added.iter().filter(|file| !file.is_column_file());
        let keys = self.table.schema().key_fields();
        let added = added.map(|file| FileGroup::new(Arc::clone(file), &keys));
        Ok(stored.with_groups(kept.cloned().map(Ok).chain(added).try_collect()?))
    }

    /// Serves each key file that `change` adds to `stored`. If just one is new, and has every
    /// key of the groups `merged` and no other, their masks are joined.
    pub async fn add_to(
        &self,
        change: &mut BucketChange,
        stored: &Split,
        merged: &[FileGroup],
    ) -> Result<()> {
        let bucket = self.changed(stored, change)?;
        let is_new = |file: &DataFileMeta| {
            stored.groups.iter().all(|group| group.key_file.file_name != file.file_name)
        };
        let new = change.added.iter().filter(|file| !file.is_column_file() && is_new(file));
        let is_alone = new.count() == 1;
        for file in change.added.iter_mut().filter(|file| MaskFile::name_of(file).is_none()) {
            let Some(group) = bucket.groups.iter().find(|group| group.key_file == *file) else {
                continue;
            };
            let mut older = bucket.groups.clone();
            older.retain(|other| group.is_above(other));
            let sources = match is_alone && is_new(file) && !merged.is_empty() {
                true => merged.to_vec(),
                false => vec![group.clone()],
            };
            let unknown = sources.iter().filter(|it| !read::is_masked(it, stored.groups.iter()));
            if !self.pays(unknown.collect(), &older) {
                continue;
            }
            match self.write(bucket.with_groups(sources), bucket.with_groups(older)).await {
                Ok(name) => Arc::make_mut(file).extra_files.push(name),
                Err(error) => log::info!("{} gets no mask file: {error}", file.file_name),
            }
        }
        Ok(())
    }

    /// `looked_up` are the groups whose keys would have to be found in `older`.
    fn pays(&self, looked_up: Vec<&FileGroup>, older: &[FileGroup]) -> bool {
        let stored: u64 = older.iter().map(FileGroup::row_count).sum();
        let rows: u64 = looked_up.iter().map(|group| group.row_count()).sum();
        let is_affordable = match self.table.is_on_disk() {
            true => {
                let cost: u64 =
                    looked_up.iter().map(|it| read::lookup_cost(it, older.iter())).sum();
                cost <= DISK_KEYS + rows * DISK_KEYS_PER_ROW
            }
            false => stored * looked_up.len() as u64 <= rows * REMOTE_KEYS_PER_ROW,
        };
        stored > FEW_KEYS && is_affordable
    }

    async fn write(&self, newer: Split, older: Split) -> Result<String> {
        let Self { table, files, context } = *self;
        let newer = read::stored_keys(table, newer, context).await?;
        let searched = read::stored_keys(table, older.clone(), context).await?;
        let replaced = searched.rows_replaced_by(&newer, context).await?;
        let names = older.groups.iter().map(|group| group.key_file.file_name.as_str());
        let (name, bytes) =
            MaskFile::encode(&names.zip(replaced).collect_vec(), table.environment().uuid())?;
        files.put(child(&older.directory, &name)?, bytes).await?;
        Ok(name)
    }
}
