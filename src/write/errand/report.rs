//! How a partition of a plan hands its uncommitted files to whoever commits them.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, LargeBinaryArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{Result, exec_err, internal_datafusion_err, internal_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::common::collect;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::future::join_all;
use itertools::Itertools;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Executors;
use crate::datafile::write::NewFiles;
use crate::table::storage::unless_missing;
use crate::task::join;

#[derive(Serialize, Deserialize)]
struct Report<T> {
    outcome: T,
    paths: Vec<String>,
}

pub fn report_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("files", DataType::LargeBinary, false)]))
}

pub fn is_report(plan: &Arc<dyn ExecutionPlan>) -> bool {
    plan.schema() == report_schema()
}

/// Empties `files`: whoever receives the row must commit or delete them.
pub fn report(outcome: impl Serialize, files: &NewFiles) -> Result<RecordBatch> {
    let paths = files.keep().into_iter().map(String::from).collect();
    let json = serde_json::to_vec(&Report { outcome, paths })
        .map_err(|error| internal_datafusion_err!("{error}"))?;
    let column = Arc::new(LargeBinaryArray::from_iter_values([json]));
    Ok(RecordBatch::try_new(report_schema(), vec![column])?)
}

/// The outcome of each partition, whose files go into `files`. It waits for all of them even if
/// one fails, so that no file is left behind.
pub async fn gather<T: DeserializeOwned + Send + 'static>(
    plan: &Arc<dyn ExecutionPlan>,
    files: &NewFiles,
    context: &Arc<TaskContext>,
) -> Result<Vec<T>> {
    let partitions = (0..plan.output_partitioning().partition_count()).map(|partition| {
        let received = receive(Arc::clone(plan), partition, files.clone(), Arc::clone(context));
        join(SpawnedTask::spawn(received))
    });
    join_all(partitions.collect_vec()).await.into_iter().collect()
}

async fn receive<T: DeserializeOwned>(
    plan: Arc<dyn ExecutionPlan>,
    partition: usize,
    files: NewFiles,
    context: Arc<TaskContext>,
) -> Result<T> {
    let batches = collect(plan.execute(partition, Arc::clone(&context))?).await?;
    let columns = batches.iter().filter_map(|batch| batch.columns().first()?.as_binary_opt());
    let rows = columns.flat_map(LargeBinaryArray::iter).flatten().collect_vec();
    let [json] = rows[..] else {
        return internal_err!("a task that writes gave {} reports, not one", rows.len());
    };
    let Report { outcome, paths } =
        serde_json::from_slice(json).map_err(|error| internal_datafusion_err!("{error}"))?;
    let paths: Vec<_> = paths.iter().map(Path::parse).try_collect()?;
    let sample = paths.first().filter(|_| Executors::of(&context).is_some()).cloned();
    files.record(paths);
    // An executor with a folder of its own under the same name must not get its files committed.
    if let Some(path) = sample
        && unless_missing(files.store().head(&path).await.map_err(Into::into))?.is_none()
    {
        return exec_err!(
            "an executor wrote {path}, but this machine does not see it: \
             the warehouse must be in a store or a folder that all machines share"
        );
    }
    Ok(outcome)
}
