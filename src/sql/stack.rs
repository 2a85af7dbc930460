//! Runs a deep statement on threads with large stacks.
//!
//! Parsing, planning, evaluating and even dropping an expression all recurse over it, and we do
//! not choose the stack size of the application's threads.

use std::cell::Cell;
use std::sync::LazyLock;

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use futures::StreamExt;
use tokio::runtime::{Builder, Handle, Runtime};

use super::RowStream;
use crate::task::join;

/// Only the pages that are touched take memory.
const STACK_BYTES: usize = 256 << 20;

thread_local!(static IS_LARGE: Cell<bool> = const { Cell::new(false) });

static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| runtime("paimon-deep-sql"));

/// The error that asks for a statement, which has done nothing yet, to be run on a large stack.
#[derive(Debug)]
struct TooDeep;

impl std::fmt::Display for TooDeep {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the view is too deep to be planned here: query it with SQL")
    }
}

impl std::error::Error for TooDeep {}

/// A runtime whose threads have large stacks.
pub fn runtime(name: &str) -> std::io::Result<Runtime> {
    Builder::new_multi_thread()
        .thread_name(name)
        .thread_stack_size(STACK_BYTES)
        .on_thread_start(|| IS_LARGE.set(true))
        .enable_all()
        .build()
}

pub fn is_large() -> bool {
    IS_LARGE.get()
}

/// Fails unless this thread has a large stack. [`Engine::run`](super::Engine::run) then starts the
/// statement again on one.
pub fn require_large() -> Result<()> {
    if is_large() { Ok(()) } else { Err(DataFusionError::External(Box::new(TooDeep))) }
}

pub fn is_too_small(error: &DataFusionError) -> bool {
    matches!(error.find_root(), DataFusionError::External(cause) if cause.is::<TooDeep>())
}

pub async fn spawn<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let runtime =
        RUNTIME.as_ref().map_err(|error| exec_datafusion_err!("cannot start threads: {error}"))?;
    let task = {
        let _entered = runtime.enter();
        SpawnedTask::spawn(work)
    };
    join(task).await
}

pub async fn on_large_stack(
    work: impl Future<Output = Result<RowStream>> + Send + 'static,
) -> Result<RowStream> {
    spawn(async { work.await.map(relay) }).await
}

/// Polls, and in the end drops, the stream on the threads of the present runtime.
fn relay(mut rows: RowStream) -> RowStream {
    let mut builder = RecordBatchReceiverStreamBuilder::new(rows.schema(), 2);
    let sender = builder.tx();
    let forward = async move {
        while let Some(batch) = rows.next().await {
            let failed = batch.is_err();
            if sender.send(batch).await.is_err() || failed {
                break;
            }
        }
        Ok(())
    };
    builder.spawn_on(forward, &Handle::current());
    builder.build()
}
