//! Ctrl-C and SIGTERM. The first signal stops the running statement and the jobs in good order, and
//! a second ends the process at once. A signal between statements ends the process after the jobs
//! have committed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use parking_lot::Mutex;
use tokio::runtime::{Handle, Runtime};
use tokio_util::sync::CancellationToken;

use super::failure::{INTERRUPTED, Stop};
use crate::sql::Jobs;

/// Passes signals on to the statement that is running, if there is one.
pub struct Interrupts {
    running: Arc<Mutex<Option<CancellationToken>>>,
}

impl Interrupts {
    pub fn listen(runtime: &Handle, jobs: &Jobs) -> std::io::Result<Self> {
        let running = Arc::new(Mutex::new(None::<CancellationToken>));
        let is_stopping = Arc::new(AtomicBool::new(false));
        let _entered = runtime.enter();
        for mut signal in signals()? {
            let (running, is_stopping, jobs) =
                (Arc::clone(&running), Arc::clone(&is_stopping), jobs.clone());
            runtime.spawn(async move {
                while signal.recv().await.is_some() {
                    let has_jobs = jobs.progress().is_some();
                    let is_second = has_jobs && is_stopping.swap(true, Ordering::Relaxed);
                    match running.lock().take().filter(|_| !is_second) {
                        Some(statement) => statement.cancel(),
                        None if has_jobs && !is_second => {
                            _ = tokio::spawn(exit_after(jobs.clone()))
                        }
                        None => std::process::exit(INTERRUPTED.into()),
                    }
                }
            });
        }
        Ok(Self { running })
    }

    /// Runs one statement, with the token that an interrupt cancels.
    pub fn during<T>(&self, statement: impl FnOnce(&CancellationToken) -> T) -> T {
        let token = CancellationToken::new();
        *self.running.lock() = Some(token.clone());
        let outcome = statement(&token);
        *self.running.lock() = None;
        outcome
    }
}

pub async fn stop_jobs(jobs: &Jobs) -> Vec<Result<RecordBatch>> {
    if jobs.progress().is_some() {
        log::warn!("stopping the sync: run the statement again to go on from here");
    }
    jobs.stop();
    jobs.wait().await
}

/// Stops the jobs and exits from this task, because the main thread is blocked reading its script.
async fn exit_after(jobs: Jobs) {
    let errors = stop_jobs(&jobs).await.into_iter().filter_map(Result::err);
    let reported: Vec<_> = errors.map(|error| Stop::from(error).report()).collect();
    std::process::exit(i32::from(!reported.is_empty()));
}

#[cfg(unix)]
fn signals() -> std::io::Result<[tokio::signal::unix::Signal; SIGNALS]> {
    use tokio::signal::unix::{SignalKind, signal};
    Ok([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?])
}

#[cfg(windows)]
fn signals() -> std::io::Result<[tokio::signal::windows::CtrlC; SIGNALS]> {
    Ok([tokio::signal::windows::ctrl_c()?])
}

const SIGNALS: usize = if cfg!(unix) { 2 } else { 1 };

/// A write that is dropped removes its files in the background, which an exit would cut short.
/// The wait is limited, since an idle connection to a store is a task too.
pub fn let_cleanup_finish(runtime: &Runtime, stop: &Stop) {
    let limit = match stop {
        Stop::Cancelled => Duration::from_secs(10),
        Stop::Failed(_) => Duration::from_secs(3),
        _ => return,
    };
    let start = Instant::now();
    while runtime.metrics().num_alive_tasks() > SIGNALS && start.elapsed() < limit {
        std::thread::sleep(Duration::from_millis(2));
    }
}
