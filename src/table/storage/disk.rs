//! The local file system as an object store whose writes survive a power cut.
//!
//! `LocalFileSystem` never calls fsync, and hides the files that a killed writer left staged.
//! Here a write is durable when it returns, and staged files are listed, so that orphan removal
//! finds them.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path as FsPath, PathBuf};
use std::sync::Arc;
use std::{fmt, mem};

use async_trait::async_trait;
use bytes::Bytes;
use futures::FutureExt;
use futures::stream::BoxStream;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
    UploadPart,
};
use parking_lot::Mutex;

use super::staged::Staged;

/// An upload is synced as it goes, so that its end has little to wait for.
const SYNC_EVERY_BYTES: u64 = 8 << 20;
const WRITTEN: PutResult = PutResult { e_tag: None, version: None };

#[derive(Clone, Debug, Default)]
pub struct Disk(LocalFileSystem);

/// Among a put's extensions, says that the file need not survive a power cut.
#[derive(Clone)]
pub struct Unsynced;

/// Whether the name is that of an unfinished write. Java stages files under such names too.
pub fn is_staged(name: &str) -> bool {
    name.starts_with('.') && name.ends_with(".tmp")
}

impl Disk {
    /// Returns false if the folder was there already.
    pub async fn create_folder(&self, folder: &Path) -> Result<bool> {
        blocking(self.folder(folder)?, create_folder).await
    }

    /// Atomic. Fails if `to` is a folder that holds anything.
    pub async fn rename_folder(&self, from: &Path, to: &Path) -> Result<()> {
        let to = self.folder(to)?;
        blocking(self.folder(from)?, move |from| {
            create_folder(parent(&to))?;
            fs::rename(from, &to)?;
            sync_folder(parent(&to))?;
            sync_folder(parent(from))
        })
        .await
    }

    /// Removes a folder with all that it holds, and follows no link out of it.
    pub async fn remove_folder(&self, folder: &Path) -> Result<()> {
        blocking(self.folder(folder)?, |folder| match fs::remove_dir_all(folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            other => other,
        })
        .await
    }

    pub(super) async fn prune(&self, folders: Vec<Path>, root: &Path) -> Result<()> {
        let folders = folders.iter().map(|path| self.folder(path)).collect::<Result<Vec<_>>>()?;
        blocking(self.folder(root)?, move |root| {
            for folder in &folders {
                let below_root = |path: &&FsPath| path.starts_with(root) && *path != root;
                // Only an empty folder can be removed, so a failure is the usual end.
                let _ = folder.ancestors().take_while(below_root).try_for_each(fs::remove_dir);
            }
            Ok(())
        })
        .await
    }

    /// Removes every folder below `root` that holds no file.
    pub async fn prune_all(&self, root: &Path) -> Result<()> {
        blocking(self.folder(root)?, prune_below).await
    }

    /// `path_to_filesystem` refuses some last names that only a file cannot have.
    fn folder(&self, folder: &Path) -> Result<PathBuf> {
        Ok(parent(&self.0.path_to_filesystem(&folder.clone().join("file"))?).to_owned())
    }
}

#[derive(Debug)]
struct DiskUpload {
    staged: Arc<Mutex<Staged>>,
    target: PathBuf,
    length: u64,
}

#[async_trait]
impl MultipartUpload for DiskUpload {
    fn put_part(&mut self, payload: PutPayload) -> UploadPart {
        let end = self.length + payload.content_length() as u64;
        let (offset, staged) = (mem::replace(&mut self.length, end), Arc::clone(&self.staged));
        let write = move |_: &FsPath| {
            let mut staged = staged.lock();
            staged.write_at(offset, &payload)?;
            drop(payload);
            let is_due = offset / SYNC_EVERY_BYTES < end / SYNC_EVERY_BYTES;
            if is_due { staged.file.sync_data() } else { Ok(()) }
        };
        blocking(self.target.clone(), write).boxed()
    }

    async fn complete(&mut self) -> Result<PutResult> {
        let staged = Arc::clone(&self.staged);
        blocking(self.target.clone(), move |_| staged.lock().replace().map(|()| WRITTEN)).await
    }

    async fn abort(&mut self) -> Result<()> {
        let staged = Arc::clone(&self.staged);
        blocking(self.target.clone(), move |_| fs::remove_file(&staged.lock().path)).await
    }
}

#[async_trait]
impl ObjectStore for Disk {
    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        opts: PutOptions,
    ) -> Result<PutResult> {
        blocking(self.0.path_to_filesystem(path)?, move |target| {
            let mut staged = Staged::beside(target, opts.extensions)?;
            let synced = staged.extensions.get::<Unsynced>().is_none();
            staged.write_at(0, &payload)?;
            match opts.mode {
                PutMode::Create => staged.create()?,
                PutMode::Overwrite if synced => staged.replace()?,
                PutMode::Overwrite => fs::rename(&staged.path, target)?,
                PutMode::Update(_) => return Err(ErrorKind::Unsupported.into()),
            }
            Ok(WRITTEN)
        })
        .await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        opts: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        let target = self.0.path_to_filesystem(path)?;
        let staged = blocking(target.clone(), |to| Staged::beside(to, opts.extensions)).await?;
        Ok(Box::new(DiskUpload { staged: Arc::new(Mutex::new(staged)), target, length: 0 }))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.0.get_opts(path, options).await
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.0.get_ranges(path, ranges).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.0.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.0.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.0.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.0.copy_opts(from, to, options).await?;
        blocking(self.0.path_to_filesystem(to)?, |to| sync_folder(parent(to))).await
    }
}

impl fmt::Display for Disk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the local disk")
    }
}

/// Runs file system calls off the async threads. Errors name `path`.
async fn blocking<T: Send + 'static>(
    path: PathBuf,
    work: impl FnOnce(&FsPath) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let named = move || {
        work(&path).map_err(|error| {
            let path = path.display().to_string();
            match error.kind() {
                ErrorKind::AlreadyExists => Error::AlreadyExists { path, source: error.into() },
                _ => Error::Generic {
                    store: "disk",
                    source: format!("cannot write {path}: {error}").into(),
                },
            }
        })
    };
    tokio::task::spawn_blocking(named).await?
}

pub(super) fn parent(path: &FsPath) -> &FsPath {
    path.parent().unwrap_or(path)
}

/// Like `create_dir_all`, and syncs each new name. Returns false if the folder was there.
pub(super) fn create_folder(folder: &FsPath) -> io::Result<bool> {
    let created = fs::create_dir(folder).or_else(|error| match error.kind() {
        ErrorKind::NotFound if parent(folder) != folder => {
            create_folder(parent(folder)).and_then(|_| fs::create_dir(folder))
        }
        _ => Err(error),
    });
    match created {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        other => other.and_then(|()| sync_folder(parent(folder))).map(|()| true),
    }
}

pub(super) fn sync_folder(folder: &FsPath) -> io::Result<()> {
    // Other systems cannot open a folder as a file.
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

fn prune_below(folder: &FsPath) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() && prune_below(&entry.path()).is_ok() {
            let _ = fs::remove_dir(entry.path());
        }
    }
    Ok(())
}
