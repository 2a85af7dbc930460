//! Runs the parts of a write side by side.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::TaskContext;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};

use crate::task::join;

/// Gives the results in order. After a failure no job starts, but none is cut short either:
/// a file still being written would appear after the caller had cleaned up.
pub fn run_all<T, Job>(jobs: Vec<Job>, context: &TaskContext) -> BoxFuture<'static, Result<Vec<T>>>
where
    T: Send + 'static,
    Job: Future<Output = Result<T>> + Send + 'static,
{
    run_at_most(usual_width(context), jobs)
}

/// More than the cores, since some jobs wait for the disk.
pub fn usual_width(context: &TaskContext) -> usize {
    context.session_config().target_partitions() + 2
}

pub fn run_at_most<T, Job>(width: usize, jobs: Vec<Job>) -> BoxFuture<'static, Result<Vec<T>>>
where
    T: Send + 'static,
    Job: Future<Output = Result<T>> + Send + 'static,
{
    let failed = Arc::new(AtomicBool::new(false));
    let start = move |job: Job| {
        let failed = failed.clone();
        async move {
            if failed.load(Ordering::Relaxed) {
                return None;
            }
            let result = join(SpawnedTask::spawn(job)).await;
            failed.fetch_or(result.is_err(), Ordering::Relaxed);
            Some(result)
        }
    };
    let results = stream::iter(jobs).map(start).buffered(width).collect::<Vec<_>>();
    results.map(|results| results.into_iter().flatten().collect()).boxed()
}
