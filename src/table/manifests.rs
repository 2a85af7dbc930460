//! Reads manifests, their lists and index manifests through the catalog's cache.

use std::any::Any;
use std::sync::Arc;

use datafusion::common::{Result, exec_err};
use indexmap::IndexMap;
use object_store::path::Path;

use super::Table;
use super::storage::concurrently;
use crate::cache::Cached;
use crate::format::manifest::{
    BucketId, DataFileMeta, FileKind, IndexManifestEntry, ManifestEntry, ManifestFileMeta,
};
use crate::format::manifest_file::{decode_index_manifest, decode_list, decode_manifest};
use crate::format::paths::child;
use crate::format::snapshot::Snapshot;

/// A rough size in memory of any record, apart from its statistics.
const RECORD_BYTES: usize = 700;

/// A manifest's entries by bucket, so that a scan of one bucket passes over the others at once.
pub(super) struct Manifest {
    pub buckets: IndexMap<BucketId, BucketEntries>,
}

#[derive(Default)]
pub(super) struct BucketEntries {
    pub entries: Vec<ManifestEntry>,
    /// The distinct `total_buckets` of its ADD entries.
    pub bucket_counts: Vec<i32>,
}

impl Manifest {
    pub fn new(entries: Vec<ManifestEntry>) -> Self {
        let mut buckets = IndexMap::<_, BucketEntries>::new();
        for entry in entries {
            let bucket = buckets.entry(entry.id.clone()).or_default();
            if entry.kind == FileKind::Add && !bucket.bucket_counts.contains(&entry.total_buckets) {
                bucket.bucket_counts.push(entry.total_buckets);
            }
            bucket.entries.push(entry);
        }
        Self { buckets }
    }

    pub fn entries(&self) -> impl Iterator<Item = &ManifestEntry> {
        self.buckets.values().flat_map(|bucket| &bucket.entries)
    }
}

/// What makes two entries of a bucket speak of the same file (`FileEntry.Identifier`).
#[derive(PartialEq, Eq, Hash)]
pub(super) struct FileIdentity<'a>(&'a str, i32, &'a [String], Option<&'a [u8]>, Option<&'a str>);

impl<'a> FileIdentity<'a> {
    pub fn of(file: &'a DataFileMeta) -> Self {
        let (index, path) = (file.embedded_index.as_deref(), file.external_path.as_deref());
        Self(&file.file_name, file.level, &file.extra_files, index, path)
    }
}

/// The parsed form of a file in the manifest folder.
pub(super) trait ManifestContents: Send + Sync + Sized + 'static {
    fn parse(bytes: &[u8]) -> Result<Self>;

    /// Roughly its bytes in memory.
    fn weight(&self) -> usize;
}

impl ManifestContents for Manifest {
    fn parse(bytes: &[u8]) -> Result<Self> {
        decode_manifest(bytes).map(Self::new)
    }

    fn weight(&self) -> usize {
        let weight = |file: &DataFileMeta| {
            let index = file.embedded_index.as_ref().map_or(0, Vec::len);
            RECORD_BYTES + index + 4 * file.value_stats.min_values.as_bytes().len()
        };
        RECORD_BYTES + self.entries().map(|entry| weight(&entry.file)).sum::<usize>()
    }
}

impl ManifestContents for Vec<ManifestFileMeta> {
    fn parse(bytes: &[u8]) -> Result<Self> {
        decode_list(bytes)
    }

    fn weight(&self) -> usize {
        (1 + self.len()) * RECORD_BYTES
    }
}

impl ManifestContents for Vec<IndexManifestEntry> {
    fn parse(bytes: &[u8]) -> Result<Self> {
        let mut entries = decode_index_manifest(bytes)?;
        entries.retain(|entry| entry.kind == FileKind::Add);
        Ok(entries)
    }

    fn weight(&self) -> usize {
        let vectors = self.iter().flat_map(|entry| entry.file.deletion_ranges.iter().flatten());
        (1 + self.len() + vectors.count() / 4) * RECORD_BYTES
    }
}

type List = Arc<Vec<ManifestFileMeta>>;

/// A manifest, a list or an index manifest. These never change, and their names are unique.
/// Snapshots and schemas are not cached, since DROP and rollback free their names for reuse.
struct ParsedFile(Arc<dyn Any + Send + Sync>);

impl Cached for ParsedFile {
    type Key = Path;
    const MAX_BYTES: usize = 64 << 20;
}

impl Table {
    /// The manifests of the base list, then those of the delta list.
    pub async fn manifests(&self, snapshot: &Snapshot) -> Result<Vec<ManifestFileMeta>> {
        let (base, delta) =
            futures::try_join!(self.base_list(snapshot), self.delta_list(snapshot))?;
        Ok([base.as_slice(), delta.as_slice()].concat())
    }

    /// The files that the snapshot added and deleted.
    pub async fn delta_entries(&self, snapshot: &Snapshot) -> Result<Vec<ManifestEntry>> {
        self.entries_of(&self.delta_list(snapshot).await?).await
    }

    pub async fn changelog_entries(&self, snapshot: &Snapshot) -> Result<Vec<ManifestEntry>> {
        self.entries_of(&self.changelog_list(snapshot).await?).await
    }

    /// The live index files, of every type.
    pub async fn index_entries(
        &self,
        snapshot: Option<&Snapshot>,
    ) -> Result<Vec<IndexManifestEntry>> {
        Ok(Arc::unwrap_or_clone(self.index_of(snapshot).await?))
    }

    pub(super) async fn index_of(
        &self,
        snapshot: Option<&Snapshot>,
    ) -> Result<Arc<Vec<IndexManifestEntry>>> {
        match snapshot.and_then(|snapshot| snapshot.index_manifest.as_ref()) {
            Some(name) => self.load(name, None).await,
            None => Ok(Arc::default()),
        }
    }

    pub(super) async fn base_list(&self, snapshot: &Snapshot) -> Result<List> {
        let rows = snapshot.total_record_count.zip(snapshot.delta_record_count);
        let rows = rows.map(|(total, delta)| total.saturating_sub(delta));
        self.list(&snapshot.base_manifest_list, snapshot.base_manifest_list_size, rows).await
    }

    pub(super) async fn delta_list(&self, snapshot: &Snapshot) -> Result<List> {
        let (size, rows) = (snapshot.delta_manifest_list_size, snapshot.delta_record_count);
        self.list(&snapshot.delta_manifest_list, size, rows).await
    }

    pub(super) async fn changelog_list(&self, snapshot: &Snapshot) -> Result<List> {
        let Some(name) = &snapshot.changelog_manifest_list else { return Ok(Arc::default()) };
        self.list(name, snapshot.changelog_manifest_list_size, snapshot.changelog_record_count)
            .await
    }

    /// Where an older engine recorded no size, the row count still tells a list that was cut.
    async fn list(&self, name: &str, size: Option<i64>, rows: Option<i64>) -> Result<List> {
        let list: List = self.load(name, size).await?;
        if let (true, None, Some(rows @ 1..)) = (list.is_empty(), size, rows) {
            let path = self.manifest_path(name)?;
            return exec_err!("cannot read {path}: it is empty, but should list {rows} rows");
        }
        Ok(list)
    }

    pub(super) async fn manifest(&self, meta: &ManifestFileMeta) -> Result<Arc<Manifest>> {
        self.load(&meta.file_name, Some(meta.file_size)).await
    }

    pub(super) async fn entries_of(
        &self,
        metas: &[ManifestFileMeta],
    ) -> Result<Vec<ManifestEntry>> {
        let manifests = concurrently(metas.iter().map(|meta| self.manifest(meta))).await?;
        Ok(manifests.iter().flat_map(|manifest| manifest.entries()).cloned().collect())
    }

    pub(super) fn manifest_path(&self, name: &str) -> Result<Path> {
        child(&self.folder("manifest"), name)
    }

    /// Avro that is cut between blocks still parses, so the length is compared with its record.
    async fn load<T: ManifestContents>(&self, name: &str, size: Option<i64>) -> Result<Arc<T>> {
        let path = self.manifest_path(name)?;
        if let Some(parsed) = self.storage().cache().get::<ParsedFile>(&path)
            && let Ok(parsed) = Arc::clone(&parsed.0).downcast()
        {
            return Ok(parsed);
        }
        let parse = |bytes: &[u8]| match size.filter(|&size| size != bytes.len() as i64) {
            Some(size) => exec_err!("it has {} bytes, but was written with {size}", bytes.len()),
            None => T::parse(bytes),
        };
        let parsed = self.storage().read(&path, parse).await?;
        Ok(self.remember(path, parsed))
    }

    pub(super) fn remember<T: ManifestContents>(&self, path: Path, parsed: T) -> Arc<T> {
        let parsed = Arc::new(parsed);
        self.storage().cache().put(path, Arc::new(ParsedFile(parsed.clone())), parsed.weight());
        parsed
    }
}
