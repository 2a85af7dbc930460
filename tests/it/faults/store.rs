//! An object store that misbehaves at one chosen call.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::support::Lake;

#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    /// The call fails, and does nothing.
    Refuse,
    /// The call is carried out, and then fails.
    LoseReply,
    /// The call is carried out, and it and all later ones fail, as if the process had died.
    Crash,
    /// The call waits while another session runs this SQL.
    Stall(&'static str),
    /// The call waits for [`FaultyStore::release`].
    Hold,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub verb: &'static str,
    pub path: Path,
}

impl Call {
    pub fn writes(&self) -> bool {
        matches!(self.verb, "put" | "delete" | "copy")
    }
}

/// Given a call's position and the call, says whether it is the one.
type Trigger = Box<dyn Fn(usize, &Call) -> bool + Send>;

#[derive(Default)]
struct State {
    calls: Vec<Call>,
    armed: Option<(Trigger, Fault)>,
    fired: Option<Call>,
    crashed: bool,
    put_with_extensions: Vec<Path>,
}

#[derive(Clone)]
pub struct FaultyStore {
    inner: Arc<InMemory>,
    state: Arc<Mutex<State>>,
    released: Arc<Notify>,
}

impl FaultyStore {
    /// Works on a copy of `files`.
    pub fn over(files: &InMemory) -> Self {
        Self { inner: Arc::new(files.fork()), state: Arc::default(), released: Arc::default() }
    }

    pub fn arm(&self, fault: Fault, trigger: impl Fn(usize, &Call) -> bool + Send + 'static) {
        self.state.lock().armed = Some((Box::new(trigger), fault));
    }

    pub fn release(&self) {
        self.released.notify_one();
    }

    /// A session that meets the fault.
    pub fn victim(&self) -> Lake {
        Lake::over(Arc::new(self.clone()))
    }

    /// A session on the same files that meets no fault.
    pub fn witness(&self) -> Lake {
        Lake::over(self.inner.clone())
    }

    pub fn files(&self) -> &InMemory {
        &self.inner
    }

    pub fn calls(&self) -> Vec<Call> {
        self.state.lock().calls.clone()
    }

    pub fn put_with_extensions(&self) -> Vec<Path> {
        self.state.lock().put_with_extensions.clone()
    }

    pub fn fired(&self) -> Option<Call> {
        self.state.lock().fired.clone()
    }

    pub fn has_crashed(&self) -> bool {
        self.state.lock().crashed
    }

    fn fault_for(&self, call: Call) -> Option<Fault> {
        let mut state = self.state.lock();
        if state.crashed {
            return Some(Fault::Refuse);
        }
        let position = state.calls.len();
        state.calls.push(call.clone());
        let (_, fault) = state.armed.take_if(|(trigger, _)| trigger(position, &call))?;
        (state.fired, state.crashed) = (Some(call), fault == Fault::Crash);
        Some(fault)
    }

    async fn call<T>(
        &self,
        verb: &'static str,
        path: &Path,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let injected = || Error::Generic { store: "faulty", source: "injected fault".into() };
        match self.fault_for(Call { verb, path: path.clone() }) {
            None => work.await,
            Some(Fault::Refuse) => Err(injected()),
            Some(Fault::LoseReply | Fault::Crash) => {
                let _ = work.await;
                Err(injected())
            }
            Some(Fault::Stall(sql)) => {
                let rival = self.witness();
                tokio::task::spawn_blocking(move || rival.run(sql)).await.unwrap();
                work.await
            }
            Some(Fault::Hold) => {
                self.released.notified().await;
                work.await
            }
        }
    }
}

#[async_trait]
impl ObjectStore for FaultyStore {
    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        if !options.extensions.is_empty() {
            self.state.lock().put_with_extensions.push(path.clone());
        }
        self.call("put", path, self.inner.put_opts(path, payload, options)).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.call("put", path, self.inner.put_multipart_opts(path, options)).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.call("get", path, self.inner.get_opts(path, options)).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let store = self.clone();
        let delete = move |path: Path| {
            let store = store.clone();
            async move {
                store.call("delete", &path, store.inner.delete(&path)).await?;
                Ok(path)
            }
        };
        paths.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (store, prefix) = (self.clone(), prefix.cloned().unwrap_or_default());
        let listing = async move {
            store.call("list", &prefix, async { Ok(store.inner.list(Some(&prefix))) }).await
        };
        stream::once(listing).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let path = prefix.cloned().unwrap_or_default();
        self.call("list", &path, self.inner.list_with_delimiter(prefix)).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.call("copy", to, self.inner.copy_opts(from, to, options)).await
    }
}

impl fmt::Debug for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("FaultyStore")
    }
}

impl fmt::Display for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
