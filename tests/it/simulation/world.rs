//! A clock that moves only when every task waits for it, and a store whose calls take that time.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use datafusion_paimon::Environment;
use futures::channel::oneshot;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;
use rand::prelude::*;
use tokio::runtime::{Builder, Runtime};

pub struct World {
    files: InMemory,
    began: Instant,
    state: Mutex<State>,
}

struct State {
    random: StdRng,
    elapsed: Duration,
    /// By when they end, and then in the order in which they began.
    sleepers: BTreeMap<Duration, Vec<oneshot::Sender<()>>>,
    calls: Vec<String>,
}

impl World {
    pub fn new(seed: u64) -> Arc<Self> {
        let (elapsed, sleepers, calls) = Default::default();
        let state = State { random: StdRng::seed_from_u64(!seed), elapsed, sleepers, calls };
        Arc::new(Self { files: InMemory::new(), began: Instant::now(), state: Mutex::new(state) })
    }

    /// It has no timers and no I/O, so a wait on anything but this clock panics or hangs.
    pub fn runtime(self: &Arc<Self>) -> Runtime {
        let world = Arc::clone(self);
        Builder::new_current_thread().on_thread_park(move || world.advance()).build().unwrap()
    }

    fn advance(&self) {
        let mut state = self.state.lock();
        while let Some((time, sleepers)) = state.sleepers.pop_first() {
            state.elapsed = time;
            if sleepers.into_iter().filter_map(|sleeper| sleeper.send(()).ok()).count() > 0 {
                return;
            }
        }
    }

    pub fn sleep(&self, time: Duration) -> BoxFuture<'static, ()> {
        let (mut state, (sleeper, woken)) = (self.state.lock(), oneshot::channel());
        let end = state.elapsed + time;
        state.sleepers.entry(end).or_default().push(sleeper);
        woken.map(drop).boxed()
    }

    pub fn elapsed(&self) -> Duration {
        self.state.lock().elapsed
    }

    pub fn calls(&self) -> Vec<String> {
        self.state.lock().calls.clone()
    }

    pub fn process(self: &Arc<Self>, has_faults: bool) -> Process {
        let skew = Duration::from_millis(self.state.lock().random.random_range(0..500));
        Process { world: Arc::clone(self), has_faults, skew, crashed: Arc::default() }
    }
}

/// The world as one run of one writer sees it.
#[derive(Clone)]
pub struct Process {
    world: Arc<World>,
    has_faults: bool,
    /// How far its clock is ahead.
    skew: Duration,
    crashed: Arc<AtomicBool>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Refuse,
    LoseReply,
    /// The call fails, and is carried out some time afterwards.
    Late,
    /// The call is carried out, and then it and all later ones fail.
    Crash,
}

impl Process {
    pub fn has_crashed(&self) -> bool {
        self.crashed.load(Ordering::Relaxed)
    }

    /// Mostly milliseconds, but now and then long enough for the others to commit several times.
    fn delay(&self) -> BoxFuture<'static, ()> {
        let micros = {
            let random = &mut self.world.state.lock().random;
            let most = if random.random_ratio(1, 100) { 3_000_000 } else { 10_000 };
            random.random_range(1..most)
        };
        self.world.sleep(Duration::from_micros(micros))
    }

    fn draw_fault(&self, verb: &str, path: &Path) -> Option<Fault> {
        let mut state = self.world.state.lock();
        // The write of a snapshot is where a fault leaves the most doubt.
        let odds = match verb {
            "put" if path.as_ref().contains("/snapshot-") => 4,
            "put" | "delete" => 40,
            _ => 300,
        };
        let faults = [Fault::Refuse, Fault::LoseReply, Fault::Late, Fault::Crash];
        let strikes = self.has_faults && state.random.random_ratio(1, odds);
        let fault = faults.choose(&mut state.random).copied().filter(|_| strikes);
        let call = format!("{:?} {verb} {path} {fault:?}", state.elapsed);
        state.calls.push(call);
        fault
    }

    async fn call<T: Send + 'static>(
        &self,
        verb: &str,
        path: &Path,
        work: impl FnOnce(Arc<World>, Path) -> BoxFuture<'static, Result<T>>,
    ) -> Result<T> {
        self.delay().await;
        let fault =
            if self.has_crashed() { Some(Fault::Refuse) } else { self.draw_fault(verb, path) };
        let work = work(Arc::clone(&self.world), path.clone());
        match fault {
            None => {
                let reply = work.await;
                self.delay().await;
                return reply;
            }
            Some(Fault::Refuse) => {}
            Some(Fault::Late) => _ = tokio::spawn(self.delay().then(|()| work)),
            Some(Fault::LoseReply | Fault::Crash) => _ = work.await,
        }
        self.crashed.fetch_or(fault == Some(Fault::Crash), Ordering::Relaxed);
        Err(Error::Generic { store: "simulated", source: "injected fault".into() })
    }
}

impl Environment for Process {
    fn now(&self) -> DateTime<Utc> {
        DateTime::from_timestamp(1_800_000_000, 0).unwrap() + self.world.elapsed() + self.skew
    }

    fn instant(&self) -> Instant {
        self.world.began + self.world.elapsed()
    }

    fn sleep(&self, time: Duration) -> BoxFuture<'static, ()> {
        self.world.sleep(time)
    }

    fn random(&self) -> u128 {
        self.world.state.lock().random.random()
    }
}

#[async_trait]
impl ObjectStore for Process {
    async fn put_opts(
        &self,
        path: &Path,
        bytes: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        let options = PutOptions::from(options.mode);
        self.call("put", path, |it, path| {
            async move { it.files.put_opts(&path, bytes, options).await }.boxed()
        })
        .await
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        unreachable!("these files are small")
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.call("get", path, |it, path| {
            async move { it.files.get_opts(&path, options).await }.boxed()
        })
        .await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let process = self.clone();
        let delete = move |path: Path| {
            let process = process.clone();
            async move {
                process
                    .call("delete", &path, |it, path| {
                        async move { it.files.delete(&path).await }.boxed()
                    })
                    .await?;
                Ok(path)
            }
        };
        paths.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (process, prefix) = (self.clone(), prefix.cloned().unwrap_or_default());
        let listing = async move {
            process
                .call("list", &prefix, |it, path| {
                    async move { Ok(it.files.list(Some(&path))) }.boxed()
                })
                .await
        };
        stream::once(listing).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let prefix = prefix.cloned().unwrap_or_default();
        self.call("list", &prefix, |it, path| {
            async move { it.files.list_with_delimiter(Some(&path)).await }.boxed()
        })
        .await
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        unreachable!("a commit copies nothing")
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Process")
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
