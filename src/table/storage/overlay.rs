//! A store that reads another, and keeps what is written to it in a temporary folder.

use std::collections::HashSet;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;
use tempfile::TempDir;

/// Listings show only the files below, and none of those can be deleted.
#[derive(Debug)]
pub(super) struct Overlay {
    below: Arc<dyn ObjectStore>,
    above: LocalFileSystem,
    written: Mutex<HashSet<Path>>,
    _folder: TempDir,
}

impl Overlay {
    pub fn over(below: Arc<dyn ObjectStore>) -> datafusion::common::Result<Self> {
        let folder = tempfile::tempdir()?;
        let above = LocalFileSystem::new_with_prefix(folder.path())?;
        Ok(Self { below, above, written: Mutex::default(), _folder: folder })
    }

    fn holder(&self, path: &Path) -> &dyn ObjectStore {
        if self.written.lock().contains(path) { &self.above } else { self.below.as_ref() }
    }
}

impl fmt::Display for Overlay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.below, f)
    }
}

#[async_trait]
impl ObjectStore for Overlay {
    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        opts: PutOptions,
    ) -> Result<PutResult> {
        self.written.lock().insert(path.clone());
        self.above.put_opts(path, payload, opts).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        opts: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.written.lock().insert(path.clone());
        self.above.put_multipart_opts(path, opts).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.holder(path).get_opts(path, options).await
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.holder(path).get_ranges(path, ranges).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.above.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.below.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.below.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.written.lock().insert(to.clone());
        self.above.copy_opts(from, to, options).await
    }
}
