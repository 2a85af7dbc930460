//! The threads that do the work, and how a Python thread waits for them.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use datafusion::common::Result;
use pyo3::prelude::*;
use tokio::runtime::{Builder, Runtime};
use tokio::task::{JoinError, JoinHandle};
use tokio::time::timeout;

use crate::errors::{exception, raise};
use crate::logging;

/// As much as the shell's threads have.
const STACK_BYTES: usize = 8 << 20;
/// How often a wait looks for signals.
const TICK: Duration = Duration::from_millis(50);
/// The wait is limited, since an idle connection to a store is a task too.
const CLEANUP: Duration = Duration::from_secs(1);

/// Fails in a forked process, which has the runtime but none of its threads.
pub fn runtime() -> PyResult<&'static Runtime> {
    static STARTED: OnceLock<(u32, std::io::Result<Runtime>)> = OnceLock::new();
    let (process, runtime) = STARTED.get_or_init(|| {
        logging::install();
        let mut builder = Builder::new_multi_thread();
        builder.thread_name("paimon").thread_stack_size(STACK_BYTES).enable_all();
        (std::process::id(), builder.build())
    });
    if *process != std::process::id() {
        let message = "this process was forked from one that had connected: connect only after \
            the fork, or use multiprocessing.get_context('spawn')";
        return Err(raise("UnsupportedError", message));
    }
    runtime.as_ref().map_err(|error| raise("ResourceError", &format!("no threads: {error}")))
}

/// Runs work without the GIL. An exception from a signal handler cancels it.
pub fn wait<T: Send + 'static>(
    py: Python,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> PyResult<T> {
    wait_or_stop(py, work, || false)
}

/// Like [`wait`], but if `stop` returns true, the work gets to end by itself until a second signal.
pub fn wait_or_stop<T: Send + 'static>(
    py: Python,
    work: impl Future<Output = Result<T>> + Send + 'static,
    stop: impl FnOnce() -> bool,
) -> PyResult<T> {
    let runtime = runtime()?;
    let tasks_before = runtime.metrics().num_alive_tasks();
    let mut task = runtime.spawn(work);
    let interrupt = match join(py, runtime, &mut task) {
        Ok(outcome) => {
            logging::forward(py)?;
            let crashed = |error| raise("Error", &format!("a bug in datafusion-paimon: {error}"));
            return outcome.map_err(crashed)?.map_err(exception);
        }
        Err(interrupt) => interrupt,
    };
    if !(stop() && join(py, runtime, &mut task).is_ok()) {
        task.abort();
        _ = join(py, runtime, &mut task)?;
    }
    // A write that is dropped removes its files in the background, which an exit would cut short.
    let start = Instant::now();
    py.detach(|| {
        while runtime.metrics().num_alive_tasks() > tasks_before && start.elapsed() < CLEANUP {
            std::thread::sleep(Duration::from_millis(2));
        }
    });
    Err(interrupt)
}

/// Fails only while the task is still to be joined.
fn join<T: Send>(
    py: Python,
    runtime: &Runtime,
    task: &mut JoinHandle<T>,
) -> PyResult<Result<T, JoinError>> {
    loop {
        match py.detach(|| runtime.block_on(async { timeout(TICK, &mut *task).await })) {
            Ok(outcome) => return Ok(outcome),
            Err(_) => py.check_signals().and_then(|()| logging::forward(py))?,
        }
    }
}
