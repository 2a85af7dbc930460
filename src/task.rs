//! Waits for work on other tasks and threads. A panic there goes on in the caller.

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result};

pub async fn join<T: 'static>(task: SpawnedTask<Result<T>>) -> Result<T> {
    task.join_unwind().await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
}

/// Makes a call that may block, on a thread that is meant for that.
pub async fn blocking<T: Send + 'static>(
    call: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    join(SpawnedTask::spawn_blocking(call)).await
}
