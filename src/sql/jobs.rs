//! Streaming statements that run in the background, side by side.

use std::mem::take;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{Result, exec_err};
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::SyncHandle;
use crate::sync::{SyncProgress, explain};

/// How long a statement waits for its job to create its targets, which the next statement may read.
const START: std::time::Duration = std::time::Duration::from_secs(10);

/// Runs streaming syncs in the background. Clones share their jobs.
///
/// A streaming statement that is given [`handle`](Self::handle) returns once its job has started.
#[derive(Clone, Debug, Default)]
pub struct Jobs {
    pub(super) stop: CancellationToken,
    pub(super) persevere: bool,
    state: Arc<watch::Sender<JobsState>>,
}

#[derive(Debug, Default)]
struct JobsState {
    running: usize,
    progress: Vec<watch::Receiver<SyncProgress>>,
    ended: Vec<Result<RecordBatch>>,
    is_awaited: bool,
}

impl Jobs {
    /// Jobs that end at the first error that waiting cannot cure.
    pub fn new() -> Self {
        Self::default()
    }

    /// Jobs that show as `stopped` in `sys.syncs` after such an error, and keep trying again.
    pub fn persevering() -> Self {
        Self { persevere: true, ..Self::default() }
    }

    /// For one call of [`PaimonSession::stream_with`](crate::PaimonSession::stream_with).
    pub fn handle(&self) -> SyncHandle {
        SyncHandle::starting(self.clone())
    }

    /// Asks every job to commit the whole source transactions that it has, and to end.
    pub fn stop(&self) {
        self.stop.cancel();
    }

    /// The combined progress of the jobs, or `None` if none is running.
    pub fn progress(&self) -> Option<SyncProgress> {
        let state = self.state.borrow();
        let all = state.progress.iter().map(|progress| progress.borrow().clone());
        all.filter(|_| state.running > 0).reduce(|sum, one| SyncProgress {
            changes: sum.changes + one.changes,
            committed: sum.committed + one.committed,
            lag: sum.lag.max(one.lag),
            copying: sum.copying.or(one.copying),
        })
    }

    /// Waits until no job is running, and gives the result of each that has ended since the last
    /// call.
    pub async fn wait(&self) -> Vec<Result<RecordBatch>> {
        self.state.send_modify(|state| state.is_awaited = true);
        _ = self.state.subscribe().wait_for(|state| state.running == 0).await;
        let mut ended = Vec::new();
        self.state.send_modify(|state| (ended, state.is_awaited) = (take(&mut state.ended), false));
        ended
    }

    /// Spawns a job, and returns its error if it fails before it signals `started`.
    pub(super) async fn start(
        &self,
        job: impl Future<Output = Result<RecordBatch>> + Send + 'static,
        started: CancellationToken,
        progress: watch::Receiver<SyncProgress>,
    ) -> Result<()> {
        self.state.send_modify(|state| {
            state.running += 1;
            state.progress.push(progress);
        });
        let (state, (early, failed_early)) = (Arc::clone(&self.state), oneshot::channel());
        tokio::spawn(async move {
            let outcome = tokio::spawn(job)
                .await
                .unwrap_or_else(|error| exec_err!("a sync has crashed: {error}"));
            let outcome = match outcome {
                Err(error) => early.send(error).err().map(Err),
                done => Some(done),
            };
            state.send_modify(|state| {
                state.running -= 1;
                if let Some(Err(error)) =
                    outcome.as_ref().filter(|_| state.running > 0 || !state.is_awaited)
                {
                    log::warn!("a sync has ended, while the rest goes on: {}", explain(error));
                }
                state.ended.extend(outcome);
            });
        });
        let mut failed_early = failed_early;
        tokio::select! {
            failed = &mut failed_early => return failed.map_or(Ok(()), Err),
            _ = tokio::time::timeout(START, started.cancelled()) => failed_early.close(),
        }
        failed_early.try_recv().map_or(Ok(()), Err)
    }
}
