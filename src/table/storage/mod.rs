//! A catalog's object store, with the few operations that metadata needs.

mod creator;
mod disk;
mod overlay;
mod staged;

use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use datafusion::execution::object_store::ObjectStoreUrl;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, PutOptions};
use uuid::Uuid;

use super::failure::CommitFailure;

use crate::cache::Cache;
use crate::environment::{Environment, SystemEnvironment};
pub use creator::Creator;
pub use disk::{Disk, is_staged};

const CONCURRENT_CALLS: usize = 16;
/// How often a call is made before its outcome counts as unknown.
pub(super) const CONFIRM_ATTEMPTS: usize = 3;

/// Opens the stores of `data-file.external-paths`, with the catalog's options.
pub trait OtherStores: Send + Sync {
    /// The store of a file's URL, and its path there.
    fn locate(&self, url: &str) -> Result<(Storage, Path)>;
}

#[derive(Clone)]
pub struct Storage {
    store: Arc<dyn ObjectStore>,
    url: ObjectStoreUrl,
    /// The store itself, if it is one with real folders.
    disk: Option<Disk>,
    cache: Arc<Cache>,
    /// `None` if the store is known to honour `PutMode::Create`.
    creator: Option<Arc<Creator>>,
    catalog_location: Arc<str>,
    pub environment: Arc<dyn Environment>,
    /// `None` if the table can have no files in another store.
    pub other_stores: Option<Arc<dyn OtherStores>>,
    /// Whether writes go to a temporary folder that only this value and its copies know.
    pub is_private: bool,
    /// The scheme and the bucket, as other engines name them. Empty for the disk, and for a store
    /// that an application gave.
    pub bucket_url: String,
}

impl Storage {
    pub fn on_disk() -> Self {
        let disk = Disk::default();
        Self { disk: Some(disk.clone()), ..Self::over(Arc::new(disk)) }
    }

    /// Each gets a URL of its own, so that registering it never replaces another store.
    pub fn over(store: Arc<dyn ObjectStore>) -> Self {
        let url = ObjectStoreUrl::parse(format!("paimon://{}", Uuid::new_v4().simple()))
            .expect("hex digits are a valid host");
        Self {
            store,
            url,
            disk: None,
            cache: Arc::default(),
            creator: None,
            catalog_location: Arc::default(),
            environment: Arc::new(SystemEnvironment),
            other_stores: None,
            is_private: false,
            bucket_url: String::new(),
        }
    }

    pub fn with_private_writes(&self) -> Result<Self> {
        let store = Arc::new(overlay::Overlay::over(Arc::clone(&self.store))?);
        Ok(Self { store, disk: None, creator: None, is_private: true, ..self.clone() })
    }

    pub fn creating_with(self, creator: Creator) -> Self {
        Self { creator: Some(Arc::new(creator)), ..self }
    }

    pub fn in_catalog(self, location: &str) -> Self {
        Self { catalog_location: location.into(), ..self }
    }

    /// In the catalog of `other`, and with its cache.
    pub fn beside(self, other: &Self) -> Self {
        Self { cache: Arc::clone(&other.cache), ..self.in_catalog(other.catalog_location()) }
    }

    pub fn catalog_location(&self) -> &str {
        &self.catalog_location
    }

    pub fn store(&self) -> &Arc<dyn ObjectStore> {
        &self.store
    }

    pub fn url(&self) -> &ObjectStoreUrl {
        &self.url
    }

    /// How other engines name a file. Nothing in it is escaped.
    pub fn url_of(&self, path: &Path) -> String {
        format!("{}/{path}", self.bucket_url)
    }

    pub fn disk(&self) -> Option<&Disk> {
        self.disk.as_ref()
    }

    pub fn cache(&self) -> &Arc<Cache> {
        &self.cache
    }

    /// Reads and parses a whole file. Errors name it.
    pub async fn read<T>(&self, path: &Path, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        let bytes = self.store.get(path).await?.bytes().await?;
        parse(&bytes).map_err(|error| match error {
            DataFusionError::Execution(reason) => {
                exec_datafusion_err!("cannot read {path}: {reason}")
            }
            other => other.context(format!("cannot read {path}")),
        })
    }

    pub async fn exists(&self, path: &Path) -> Result<bool> {
        Ok(unless_missing(self.store.head(path).await.map_err(Into::into))?.is_some())
    }

    /// What follows `prefix` in the names of the files directly in `folder`, sorted.
    pub async fn files(&self, folder: &Path, prefix: &str) -> Result<Vec<String>> {
        let listing = self.store.list_with_delimiter(Some(folder)).await?;
        Ok(names(listing.objects.iter().map(|file| &file.location), prefix))
    }

    /// What follows `prefix` in the names of the folders directly in `folder`, sorted.
    pub async fn folders(&self, folder: &Path, prefix: &str) -> Result<Vec<String>> {
        let listing = self.store.list_with_delimiter(Some(folder)).await?;
        Ok(names(listing.common_prefixes.iter(), prefix))
    }

    /// Replaces a file atomically.
    pub async fn put(&self, path: &Path, bytes: Bytes) -> Result<()> {
        self.store.put(path, bytes.into()).await?;
        Ok(())
    }

    /// Like [`Storage::put`], for a file that a power cut may lose.
    pub async fn put_hint(&self, path: &Path, bytes: Bytes) -> Result<()> {
        let mut options = PutOptions::default();
        options.extensions.insert(disk::Unsynced);
        self.store.put_opts(path, bytes.into(), options).await?;
        Ok(())
    }

    /// Creates a file only if it is absent, and tells whether it now holds these bytes.
    ///
    /// A failed request may have been carried out, or may still be. So the file is read back,
    /// and the request repeated until there is a file to compare.
    pub async fn create(&self, path: &Path, bytes: Bytes) -> Result<bool> {
        self.check_creates_once(path).await?;
        let mut cause = String::new();
        for round in 0..CONFIRM_ATTEMPTS {
            let put = match &self.creator {
                Some(creator) => creator.put(path, bytes.clone().into()).await,
                None => {
                    self.store.put_opts(path, bytes.clone().into(), PutMode::Create.into()).await
                }
            };
            let error = match put {
                Ok(_) => return Ok(true),
                Err(Error::AlreadyExists { .. }) if self.disk.is_some() && round == 0 => {
                    return Ok(false);
                }
                Err(error) if is_refusal(&error) && round == 0 => return Err(error.into()),
                Err(error) => error,
            };
            match unless_missing(self.read(path, |found| Ok(found == bytes)).await) {
                Ok(Some(is_ours)) => return Ok(is_ours),
                Ok(None) if self.disk.is_some() => return Err(error.into()),
                _ => cause = error.to_string(),
            }
        }
        let unknown = DataFusionError::from(CommitFailure::UnknownOutcome);
        Err(unknown.context(format!("cannot tell whether {path} was written: {cause}")))
    }

    /// Refuses a store that would overwrite `path` although it is asked not to.
    pub async fn check_creates_once(&self, path: &Path) -> Result<()> {
        match &self.creator {
            Some(creator) => Box::pin(creator.check(self.store.as_ref(), path)).await,
            None => Ok(()),
        }
    }

    /// Deletes files in no particular order, and counts those that were there.
    pub async fn delete(&self, paths: Vec<Path>) -> Result<u64> {
        if paths.is_empty() {
            return Ok(0);
        }
        let results = self.store.delete_stream(stream::iter(paths).map(Ok).boxed());
        let results: Vec<_> = results.collect().await;
        results.into_iter().try_fold(0, |count, result| {
            Ok(count + u64::from(unless_missing(result.map_err(Into::into))?.is_some()))
        })
    }

    /// Removes each folder if it is empty, and then its emptied parents below `root`.
    pub async fn prune_folders(&self, folders: Vec<Path>, root: &Path) -> Result<()> {
        match &self.disk {
            Some(disk) if !folders.is_empty() => Ok(disk.prune(folders, root).await?),
            _ => Ok(()),
        }
    }
}

fn names<'a>(paths: impl Iterator<Item = &'a Path>, prefix: &str) -> Vec<String> {
    let mut names: Vec<_> =
        paths.filter_map(|path| Some(path.filename()?.strip_prefix(prefix)?.to_owned())).collect();
    names.sort();
    names
}

/// Whether the store said that it would not carry the request out.
fn is_refusal(error: &Error) -> bool {
    matches!(
        error,
        Error::PermissionDenied { .. }
            | Error::Unauthenticated { .. }
            | Error::NotSupported { .. }
            | Error::NotImplemented { .. }
    )
}

pub fn is_missing(error: &DataFusionError) -> bool {
    matches!(error.find_root(), DataFusionError::ObjectStore(cause) if matches!(**cause, Error::NotFound { .. }))
}

/// Turns the error of a missing file into `None`.
pub fn unless_missing<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if is_missing(&error) => Ok(None),
        other => other.map(Some),
    }
}

/// Runs a few calls at a time, and keeps their results in order.
pub fn concurrently<'a, T: Send + 'a>(
    calls: impl IntoIterator<Item = impl Future<Output = Result<T>> + Send + 'a>,
) -> BoxFuture<'a, Result<Vec<T>>> {
    let calls: Vec<_> = calls.into_iter().collect();
    stream::iter(calls).buffered(CONCURRENT_CALLS).try_collect().boxed()
}
