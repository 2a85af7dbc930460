//! How a cloud store creates a file only if it is absent, and the proof that it does.
//!
//! A store that ignores the condition says nothing, and racing commits then overwrite each other.

use std::sync::Arc;

use datafusion::common::{Result, exec_err};
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, PutPayload, PutResult};
use tokio::sync::OnceCell;
use uuid::Uuid;

pub struct Creator {
    store: Arc<dyn ObjectStore>,
    mode: PutMode,
    /// Why the store might overwrite a file all the same.
    suspicion: &'static str,
    is_exclusive: OnceCell<bool>,
}

impl Creator {
    /// A put to `store` in `mode` should fail if the file exists.
    pub fn new(store: Arc<dyn ObjectStore>, mode: PutMode, suspicion: &'static str) -> Self {
        Self { store, mode, suspicion, is_exclusive: OnceCell::new() }
    }

    pub(super) async fn put(&self, path: &Path, bytes: PutPayload) -> Result<PutResult, Error> {
        self.store.put_opts(path, bytes, self.mode.clone().into()).await
    }

    /// Tries it out once, on a file beside `path`, which `plain` deletes again.
    pub(super) async fn check(&self, plain: &dyn ObjectStore, path: &Path) -> Result<()> {
        if *self.is_exclusive.get_or_try_init(|| self.probe(plain, path)).await? {
            return Ok(());
        }
        exec_err!(
            "cannot write {path}: the store cannot create a file only if it is absent ({}), so racing writers would lose commits; only read from it, or write through a REST catalog",
            self.suspicion
        )
    }

    async fn probe(&self, plain: &dyn ObjectStore, beside: &Path) -> Result<bool> {
        // Orphan removal knows such a name.
        let path = beside.parent().unwrap_or_default().join(format!(".{}.tmp", Uuid::new_v4()));
        let is_refused = || async {
            match self.put(&path, PutPayload::from_static(b"probe")).await {
                Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => Ok(true),
                put => put.map(|_| false),
            }
        };
        // Even the first put may be refused, if the client had to send it twice.
        is_refused().await?;
        let second = is_refused().await;
        if let Err(error) = plain.delete(&path).await {
            log::debug!("{path} is left as an orphan: {error}");
        }
        Ok(second?)
    }
}
