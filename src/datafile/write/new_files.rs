//! The files that a statement has written and not yet committed.

use std::mem::take;
use std::sync::Arc;

use datafusion::common::Result;
use object_store::path::Path;
use object_store::{Extensions, ObjectStore, ObjectStoreExt, PutOptions, PutPayload};
use parking_lot::Mutex;
use tokio::sync::watch;

/// A shared list of uncommitted files. Those still listed when the last handle drops, as on a
/// cancelled statement, are deleted in the background. So empty the list before a commit begins.
#[derive(Clone, Debug)]
pub struct NewFiles(Arc<Ledger>);

#[derive(Debug)]
struct Ledger {
    store: Arc<dyn ObjectStore>,
    paths: Mutex<Vec<Path>>,
    /// Held until the last file is kept or deleted, so that the sender can wait for the cleanup to
    /// end.
    busy: watch::Receiver<()>,
}

impl NewFiles {
    pub fn new(store: Arc<dyn ObjectStore>, busy: watch::Receiver<()>) -> Self {
        Self(Arc::new(Ledger { store, paths: Mutex::default(), busy }))
    }

    /// Goes into the options of each write, and keeps the ledger alive. A write to a disk goes on
    /// after its future is dropped, and its file could otherwise appear after the cleanup.
    pub(super) fn hold(&self) -> Extensions {
        let mut extensions = Extensions::new();
        extensions.insert(self.clone());
        extensions
    }

    pub fn store(&self) -> &Arc<dyn ObjectStore> {
        &self.0.store
    }

    /// Call it before a file is written, since a write that fails may still have happened.
    pub fn record(&self, paths: impl IntoIterator<Item = Path>) {
        self.0.paths.lock().extend(paths);
    }

    pub async fn put(&self, path: Path, content: impl Into<PutPayload>) -> Result<()> {
        self.record([path.clone()]);
        let options = PutOptions { extensions: self.hold(), ..PutOptions::default() };
        self.0.store.put_opts(&path, content.into(), options).await?;
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.0.paths.lock().len()
    }

    /// Empties the ledger and leaves the files where they are.
    pub fn keep(&self) -> Vec<Path> {
        take(&mut self.0.paths.lock())
    }

    pub async fn discard(&self) {
        // In a ledger of their own, the files are deleted even if this is cancelled.
        let doomed = Self::new(self.0.store.clone(), self.0.busy.clone());
        let paths = self.keep();
        doomed.record(paths.clone());
        delete(self.0.store.clone(), paths).await;
        doomed.keep();
    }

    /// Passes a result on, after deleting the files if it is an error.
    pub async fn or_discard<T>(&self, result: Result<T>) -> Result<T> {
        if result.is_err() {
            self.discard().await;
        }
        result
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        let paths = take(self.paths.get_mut());
        if let Ok(runtime) = tokio::runtime::Handle::try_current()
            && !paths.is_empty()
        {
            let (store, busy) = (self.store.clone(), self.busy.clone());
            runtime.spawn(async move {
                delete(store, paths).await;
                drop(busy);
            });
        }
    }
}

async fn delete(store: Arc<dyn ObjectStore>, paths: Vec<Path>) {
    for path in paths {
        match store.delete(&path).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
            Err(error) => log::warn!(
                "the unused file {path} stays until sys.remove_orphan_files is called: {error}"
            ),
        }
    }
}
