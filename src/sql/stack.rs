//! Runs a deep statement on threads with large stacks.
//!
//! Parsing, planning, evaluating and even dropping an expression all recurse over it, and we do
//! not choose the stack size of the application's threads.

use std::sync::LazyLock;

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use futures::StreamExt;
use tokio::runtime::{Builder, Runtime};

use super::Rows;
use crate::task::join;

/// Only the pages that are touched take memory.
const STACK_BYTES: usize = 256 << 20;

static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .thread_name("paimon-deep-sql")
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()
});

pub async fn on_large_stack(
    work: impl Future<Output = Result<Rows>> + Send + 'static,
) -> Result<Rows> {
    let runtime =
        RUNTIME.as_ref().map_err(|error| exec_datafusion_err!("cannot start threads: {error}"))?;
    let task = {
        let _entered = runtime.enter();
        SpawnedTask::spawn(async { work.await.map(|rows| relay(rows, runtime)) })
    };
    join(task).await
}

/// Polls, and in the end drops, the stream on the runtime's threads.
fn relay(mut rows: Rows, runtime: &Runtime) -> Rows {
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
    builder.spawn_on(forward, runtime.handle());
    builder.build()
}
