//! The manifests and lists of one attempt: encoded first, then written together.

use std::collections::HashMap;

use bytes::Bytes;
use datafusion::common::Result;
use futures::{StreamExt, stream};
use itertools::Itertools;
use object_store::path::Path;
use uuid::Uuid;

use crate::format::binary_row::BinaryRow;
use crate::format::manifest::{FileKind, IndexManifestEntry, ManifestEntry, ManifestFileMeta};
use crate::format::manifest_file::{encode_index_manifest, encode_list, encode_manifest};
use crate::format::schema::FENCE_MARKER;
use crate::format::stats::SimpleStats;
use crate::table::Table;
use crate::table::manifests::{Manifest, ManifestContents};

/// Far fewer than fit Paimon's target size, so that a lookup can skip most of a large table.
pub(super) const ENTRIES_PER_MANIFEST: usize = 1024;
/// Keeps the list short when very many entries are written at once.
const MANIFESTS_AT_ONCE: usize = 128;
/// Every commit rewrites the list, so it holds no key of more bytes than this.
const LONGEST_SPAN_KEY: usize = 256;
const CONCURRENT_WRITES: usize = 16;

pub(super) struct Staging<'a> {
    table: &'a Table,
    uuid: Uuid,
    files: Vec<(Path, Bytes)>,
}

impl<'a> Staging<'a> {
    pub fn new(table: &'a Table) -> Self {
        Self { table, uuid: table.environment().uuid(), files: Vec::new() }
    }

    /// Sorts the entries by partition and bucket, so that each manifest covers a narrow range.
    pub fn manifests(&mut self, mut entries: Vec<ManifestEntry>) -> Result<Vec<ManifestFileMeta>> {
        let fields = self.table.schema().partition_fields();
        let partitions = entries.iter().map(|entry| &entry.id.partition).unique();
        let order = partitions.map(|row| Ok((row.clone(), row.sort_key(&fields)?)));
        let order: HashMap<_, _> = order.collect::<Result<_>>()?;
        entries.sort_by_cached_key(|entry| (order[&entry.id.partition].clone(), entry.id.bucket));

        let size = ENTRIES_PER_MANIFEST.max(entries.len().div_ceil(MANIFESTS_AT_ONCE));
        let mut pending: Vec<_> = entries.chunks(size).rev().collect();
        let mut manifests = Vec::new();
        while let Some(chunk) = pending.pop() {
            let bytes = encode_manifest(chunk)?;
            if bytes.len() as u64 > self.table.config().manifest.target_file_size && chunk.len() > 1
            {
                let (first, second) = chunk.split_at(chunk.len() / 2);
                pending.extend([second, first]);
            } else {
                manifests.push(self.manifest(chunk, bytes)?);
            }
        }
        Ok(manifests)
    }

    fn manifest(&mut self, entries: &[ManifestEntry], bytes: Vec<u8>) -> Result<ManifestFileMeta> {
        let partitions = entries.iter().map(|entry| &entry.id.partition);
        let added = entries.iter().filter(|entry| entry.kind == FileKind::Add).count();
        let (min_bucket, max_bucket) =
            entries.iter().map(|e| e.id.bucket).minmax().into_option().unzip();
        let (min_level, max_level) =
            entries.iter().map(|e| e.file.level).minmax().into_option().unzip();
        let total_buckets = entries.iter().map(|entry| entry.total_buckets).all_equal_value();
        let (lowest_key, highest_key) = self.key_span(entries).unzip();
        Ok(ManifestFileMeta {
            file_size: bytes.len() as i64,
            file_name: self.add("manifest", "", bytes, Manifest::new(entries.to_vec()))?,
            num_added_files: added as i64,
            num_deleted_files: (entries.len() - added) as i64,
            partition_stats: SimpleStats::of_rows(
                partitions,
                &self.table.schema().partition_fields(),
            )?,
            schema_id: entries.iter().map(|entry| entry.file.schema_id).max().unwrap_or(0),
            min_bucket,
            max_bucket,
            min_level,
            max_level,
            min_row_id: None,
            max_row_id: None,
            total_buckets: total_buckets.ok().filter(|&count| count > 0),
            extra_files: None,
            lowest_key,
            highest_key,
            unknown: Vec::new(),
        })
    }

    /// Lets a lookup pass over the manifest without reading it.
    fn key_span(&self, entries: &[ManifestEntry]) -> Option<(BinaryRow, BinaryRow)> {
        let fields = self.table.schema().key_fields();
        if fields.is_empty() || entries.iter().any(|entry| entry.file.is_column_file()) {
            return None;
        }
        let keys = entries.iter().flat_map(|entry| [&entry.file.min_key, &entry.file.max_key]);
        let keys: Vec<_> =
            keys.map(|key| Some((key.sort_key(&fields).ok()?, key))).collect::<Option<_>>()?;
        let ((_, lowest), (_, highest)) =
            keys.into_iter().minmax_by(|a, b| a.0.cmp(&b.0)).into_option()?;
        let is_short = lowest.as_bytes().len().max(highest.as_bytes().len()) <= LONGEST_SPAN_KEY;
        is_short.then(|| (lowest.clone(), highest.clone()))
    }

    /// Returns the list's name and size.
    pub fn list(
        &mut self,
        manifests: Vec<ManifestFileMeta>,
        fenced: bool,
    ) -> Result<(String, i64)> {
        let bytes = encode_list(&manifests, fenced)?;
        let suffix = if fenced { format!(".{FENCE_MARKER}") } else { String::new() };
        let size = bytes.len() as i64;
        Ok((self.add("manifest-list", &suffix, bytes, manifests)?, size))
    }

    pub fn index_manifest(&mut self, entries: Vec<IndexManifestEntry>) -> Result<String> {
        self.add("index-manifest", "", encode_index_manifest(&entries)?, entries)
    }

    /// The next statement will read these files, so their parsed form goes into the cache.
    fn add(
        &mut self,
        kind: &str,
        suffix: &str,
        bytes: Vec<u8>,
        parsed: impl ManifestContents,
    ) -> Result<String> {
        let name = format!("{kind}-{}-{}{suffix}", self.uuid, self.files.len());
        let path = self.table.manifest_path(&name)?;
        self.table.remember(path.clone(), parsed);
        self.files.push((path, bytes.into()));
        Ok(name)
    }

    /// Waits for every write even if one fails, so that none lands after [`Staging::discard`].
    pub async fn write(&self) -> Result<()> {
        let storage = self.table.storage();
        let writes: Vec<_> =
            self.files.iter().map(|(path, bytes)| storage.put(path, bytes.clone())).collect();
        let results: Vec<_> =
            stream::iter(writes).buffer_unordered(CONCURRENT_WRITES).collect().await;
        results.into_iter().collect()
    }

    pub async fn discard(self) {
        let paths = self.files.into_iter().map(|(path, _)| path).collect();
        if let Err(error) = self.table.storage().delete(paths).await {
            log::warn!("unused manifests of {} are left as orphans: {error}", self.table.name());
        }
    }
}
