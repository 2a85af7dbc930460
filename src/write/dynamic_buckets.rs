//! The hash index of one partition, which remembers the bucket of each key (`PartitionIndex`).
//!
//! The stored hashes stay as they were read, in a sorted list for each bucket, which a few keys
//! search by halves. Only a write of many keys pays for putting them all in one map.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use datafusion::common::{HashMap, Result, exec_err, resources_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use object_store::ObjectStoreExt;

use super::files::{memory_limit, write_index_file};
use crate::datafile::hash_index;
use crate::datafile::write::NewFiles;
use crate::format::binary_row::BinaryRow;
use crate::format::manifest::{BucketId, HASH_INDEX, IndexFileMeta, IndexManifestEntry};
use crate::format::options::DynamicBucket;
use crate::table::Table;
use crate::table::commit::BucketChange;

/// Searching a list takes about as long as putting this many hashes in a map.
const HASHES_PER_SEARCH: usize = 4;

pub struct HashIndex {
    options: DynamicBucket,
    /// The stored hashes of each bucket, until they move to `bucket_of`.
    listed: BTreeMap<i32, Vec<i32>>,
    /// How many more searches of a list cost less than that move.
    searches_left: usize,
    bucket_of: HashMap<i32, i32>,
    sizes: HashMap<i32, u64>,
    /// No bucket below this one has room.
    filling: i32,
    stored: BTreeMap<i32, IndexFileMeta>,
    grown: BTreeSet<i32>,
    memory: MemoryReservation,
    memory_limit: usize,
}

impl HashIndex {
    pub async fn load(
        table: &Table,
        partition: &BinaryRow,
        entries: &[IndexManifestEntry],
        context: &TaskContext,
    ) -> Result<Self> {
        let mut index = Self {
            options: table.config().dynamic_bucket,
            listed: BTreeMap::new(),
            searches_left: 0,
            bucket_of: HashMap::default(),
            sizes: HashMap::default(),
            filling: 0,
            stored: BTreeMap::new(),
            grown: BTreeSet::new(),
            memory: MemoryConsumer::new("Paimon hash index").register(context.memory_pool()),
            memory_limit: memory_limit(context),
        };
        for entry in entries
            .iter()
            .filter(|entry| entry.id.partition == *partition && entry.file.index_type == HASH_INDEX)
        {
            let path = table.index_path(&entry.id, &entry.file.file_name)?;
            let bytes = table.store().get(&path).await?.bytes().await?;
            if bytes.len() as i64 != entry.file.file_size {
                return exec_err!(
                    "{path} is damaged: it has {} bytes, but {} were written",
                    bytes.len(),
                    entry.file.file_size
                );
            }
            let mut hashes = hash_index::decode(&entry.file.file_name, &bytes)
                .map_err(|error| error.context(format!("cannot read the hash index {path}")))?;
            // Ours are sorted already, which this finds out in one pass.
            hashes.sort_unstable();
            index.searches_left += hashes.len() / HASHES_PER_SEARCH;
            index.sizes.insert(entry.id.bucket, hashes.len() as u64);
            index.listed.insert(entry.id.bucket, hashes);
            index.make_room(table, 0)?;
            index.stored.insert(entry.id.bucket, entry.file.clone());
        }
        Ok(index)
    }

    /// The index cannot spill, so it takes its memory even from a full pool, up to the limit.
    pub fn make_room(&mut self, table: &Table, keys: usize) -> Result<()> {
        let listed = |index: &Self| index.listed.values().map(Vec::len).sum::<usize>();
        match self.searches_left.checked_sub(keys * self.listed.len()) {
            Some(left) => self.searches_left = left,
            None => {
                self.bucket_of.reserve(listed(self));
                for (bucket, hashes) in take(&mut self.listed) {
                    self.bucket_of.extend(hashes.into_iter().map(|hash| (hash, bucket)));
                }
            }
        }
        self.bucket_of.reserve(keys);
        self.memory.resize(self.bucket_of.allocation_size() + listed(self) * size_of::<i32>());
        if self.memory.size() > self.memory_limit {
            return resources_err!(
                "the hash index of a partition of {} is larger than the memory limit: raise that, or use a table with a fixed 'bucket'",
                table.name()
            );
        }
        Ok(())
    }

    pub fn assign(&mut self, hash: i32) -> i32 {
        let listed =
            || self.listed.iter().rev().find(|(_, hashes)| hashes.binary_search(&hash).is_ok());
        if let Some(&bucket) = self.bucket_of.get(&hash).or_else(|| Some(listed()?.0)) {
            return bucket;
        }
        while self.sizes.get(&self.filling).is_some_and(|&size| size >= self.options.target_rows) {
            self.filling += 1;
        }
        let bucket = match self.options.max_buckets {
            Some(most) if self.filling >= most => hash.rem_euclid(most),
            _ => self.filling,
        };
        self.bucket_of.insert(hash, bucket);
        *self.sizes.entry(bucket).or_default() += 1;
        self.grown.insert(bucket);
        bucket
    }

    /// Rewrites the index file of each bucket that gained a key.
    pub async fn save(
        mut self,
        table: &Table,
        partition: &BinaryRow,
        files: &NewFiles,
    ) -> Result<Vec<BucketChange>> {
        let mut grown: BTreeMap<i32, Vec<i32>> = self
            .grown
            .iter()
            .map(|&bucket| (bucket, self.listed.remove(&bucket).unwrap_or_default()))
            .collect();
        for (hash, bucket) in self.bucket_of {
            grown.entry(bucket).and_modify(|hashes| hashes.push(hash));
        }
        let mut changes = Vec::new();
        for (bucket, mut hashes) in grown {
            // The same keys then give the same file, whatever the order of the map.
            hashes.sort();
            let id = BucketId { partition: partition.clone(), bucket };
            changes
                .push(replace_index(table, id, self.stored.remove(&bucket), &hashes, files).await?);
        }
        Ok(changes)
    }
}

/// Gives a bucket an index of these hashes in place of `old`.
pub async fn replace_index(
    table: &Table,
    id: BucketId,
    old: Option<IndexFileMeta>,
    hashes: &[i32],
    files: &NewFiles,
) -> Result<BucketChange> {
    let mut change = BucketChange::new(id, -1);
    change.removed_index.extend(old);
    if !hashes.is_empty() {
        let content = (hash_index::encode(hashes), hashes.len());
        let file = write_index_file(table, &change.id, HASH_INDEX, content, files).await?;
        change.added_index.push(file);
    }
    Ok(change)
}
