//! Submits a job, waits for it, and opens its results.
//!
//! Ballista's own client is of no use here. After an executor is lost, the scheduler lists a
//! partition's result once for each attempt, and that client would read them all.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ballista_core::client::BallistaClient;
use ballista_core::config::{
    BALLISTA_CLIENT_GRPC_MAX_MESSAGE_SIZE, BALLISTA_CLIENT_IO_RETRY_WAIT_TIME_MS,
    BALLISTA_SCHEDULER_MAX_PARTITIONS_PER_TASK,
};
use ballista_core::serde::protobuf::execute_query_params::Query;
use ballista_core::serde::protobuf::job_status::Status;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::serde::protobuf::{
    CancelJobParams, CleanJobDataParams, ExecuteQueryParams, GetJobStatusParams, KeyValuePair,
    PartitionLocation, execute_query_result,
};
use ballista_core::version::insert_version_header;
use bytes::Bytes;
use datafusion::common::config::ConfigOptions;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::TryStreamExt;
use futures::future::try_join_all;
use itertools::Itertools;
use tonic::transport::Channel;
use uuid::Uuid;

use super::address::{PATIENCE, SchedulerAddress};
use super::{MAX_MESSAGE_BYTES, failure};

/// How often a job is run, if an executor is lost each time.
const ATTEMPTS: usize = 3;
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const TIME_BETWEEN_CHECKS: Duration = Duration::from_secs(1);

/// Encoded stages, and how many partitions the last of them has.
#[derive(Clone)]
pub struct ClusterJob {
    pub scheduler: SchedulerAddress,
    pub plan: Bytes,
    pub partitions: usize,
}

impl ClusterJob {
    /// One stream for each partition. No row has been read until all of them are open.
    pub async fn run(self, settings: Vec<KeyValuePair>) -> Result<Vec<SendableRecordBatchStream>> {
        let mut attempt = 1;
        loop {
            let mut submitted = self.submit(settings.clone()).await?;
            let results = match submitted.wait().await? {
                Ok(locations) => {
                    let submitted = Arc::new(submitted);
                    let open = |partition| open(&locations, partition, &submitted);
                    try_join_all((0..self.partitions).map(open)).await
                }
                Err(description) if failure::may_pass(&description) => {
                    Err(failure::of_job(&description))
                }
                Err(description) => return Err(failure::of_job(&description)),
            };
            match results {
                Err(error) if attempt < ATTEMPTS => {
                    log::warn!("running a job again: {}", error.message())
                }
                outcome => return outcome,
            }
            attempt += 1;
        }
    }

    async fn submit(&self, settings: Vec<KeyValuePair>) -> Result<Submitted> {
        let scheduler = self.scheduler.clone();
        let channel = scheduler.endpoint()?.timeout(3 * PATIENCE).connect().await;
        let mut client =
            SchedulerGrpcClient::new(channel.map_err(|error| scheduler.unreachable(&error))?)
                .max_encoding_message_size(MAX_MESSAGE_BYTES)
                .max_decoding_message_size(MAX_MESSAGE_BYTES);
        let mut request = tonic::Request::new(ExecuteQueryParams {
            query: Some(Query::PhysicalPlan(self.plan.to_vec())),
            settings,
            session_id: Uuid::new_v4().to_string(),
            operation_id: Uuid::new_v4().to_string(),
        });
        insert_version_header(request.metadata_mut());
        let reply = client.execute_query(request).await;
        match reply.map_err(|status| scheduler.unreachable(&status))?.into_inner().result {
            Some(execute_query_result::Result::Success(accepted)) => {
                Ok(Submitted { scheduler, client, id: accepted.job_id, has_ended: false })
            }
            refusal => exec_err!(
                "the scheduler at {scheduler} refused the plan: start it with \
                 paimon-cli --serve scheduler, of this version ({refusal:?})"
            ),
        }
    }
}

/// What a job's tasks run with. Other sections of the configuration may hold keys, and stay here.
pub fn settings(options: &ConfigOptions) -> Vec<KeyValuePair> {
    let entries =
        options.entries().into_iter().filter(|entry| entry.key.starts_with("datafusion."));
    let for_ballista = [
        (BALLISTA_SCHEDULER_MAX_PARTITIONS_PER_TASK, "1".to_owned()),
        (BALLISTA_CLIENT_GRPC_MAX_MESSAGE_SIZE, MAX_MESSAGE_BYTES.to_string()),
        (BALLISTA_CLIENT_IO_RETRY_WAIT_TIME_MS, "500".to_owned()),
        // The scheduler optimizes each stage again, and must leave its partitions as they are.
        ("datafusion.optimizer.repartition_file_scans", "false".to_owned()),
    ];
    entries
        .map(|entry| KeyValuePair { key: entry.key, value: entry.value })
        .chain(
            for_ballista.map(|(key, value)| KeyValuePair { key: key.into(), value: Some(value) }),
        )
        .collect()
}

/// Dropping this cancels the job, or frees its results.
struct Submitted {
    scheduler: SchedulerAddress,
    client: SchedulerGrpcClient<Channel>,
    id: String,
    has_ended: bool,
}

impl Submitted {
    /// Where the job's results are, or Ballista's description of its failure.
    async fn wait(&mut self) -> Result<Result<Vec<PartitionLocation>, String>> {
        let (scheduler, start) = (self.scheduler.clone(), Instant::now());
        let (mut checked, mut staffed, mut known) = (start, start, start);
        loop {
            let reply =
                self.client.get_job_status(GetJobStatusParams { job_id: self.id.clone() }).await;
            let status =
                reply.map_err(|status| scheduler.unreachable(&status))?.into_inner().status;
            match status.and_then(|status| status.status) {
                Some(Status::Successful(job)) => {
                    self.has_ended = true;
                    return Ok(Ok(job.partition_location));
                }
                Some(Status::Failed(job)) => {
                    self.has_ended = true;
                    return Ok(Err(job.error));
                }
                Some(Status::Queued(_) | Status::Running(_)) => known = Instant::now(),
                None if known.elapsed() > PATIENCE => {
                    return exec_err!(
                        "the scheduler at {scheduler} lost the job: was it restarted?"
                    );
                }
                None => {}
            }
            // Ballista would let the job wait for ever.
            if checked.elapsed() > TIME_BETWEEN_CHECKS {
                checked = Instant::now();
                if scheduler.has_executors().await? {
                    staffed = checked;
                } else if staffed.elapsed() > PATIENCE {
                    return exec_err!(
                        "the scheduler at {scheduler} has no executor: start one with \
                         paimon-cli --serve executor --scheduler {scheduler}"
                    );
                }
            }
            tokio::time::sleep((start.elapsed() / 16).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        }
    }
}

impl Drop for Submitted {
    /// If these calls are lost, the scheduler frees the job after some minutes.
    fn drop(&mut self) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let (mut client, job_id, has_ended) =
            (self.client.clone(), self.id.clone(), self.has_ended);
        runtime.spawn(async move {
            if has_ended {
                _ = client
                    .clean_job_data(CleanJobDataParams { job_id, remove_stage_ids: Vec::new() })
                    .await;
            } else {
                _ = client.cancel_job(CancelJobParams { job_id }).await;
            }
        });
    }
}

async fn open(
    locations: &[PartitionLocation],
    partition: usize,
    job: &Arc<Submitted>,
) -> Result<SendableRecordBatchStream> {
    let attempts = locations.iter().filter_map(|location| {
        let id =
            location.partition_id.as_ref().filter(|id| id.partition_id as usize == partition)?;
        Some((location, id.clone(), location.executor_meta.as_ref()?))
    });
    let Some((location, id, executor)) = attempts.collect_vec().pop() else {
        return exec_err!("the scheduler at {} lists no result for a task", job.scheduler);
    };
    let place = format!("{}:{}", executor.host, executor.port);
    let lost = move |error: &dyn std::fmt::Display| -> DataFusionError {
        exec_datafusion_err!("cannot fetch rows from the executor at {place}: {error}")
    };
    let (host, port) = (&executor.host, executor.port as u16);
    let signer = Some(job.scheduler.secret.signer());
    let client = BallistaClient::try_new(host, port, MAX_MESSAGE_BYTES, false, signer, 1, 0, 0, 0);
    let mut client = client.await.map_err(|error| lost(&error))?;
    let id = id.into();
    let rows =
        client.fetch_partition(&executor.id, &id, location.file_id, location.layout(), false);
    let rows = rows.await.map_err(|error| lost(&error))?;
    let (schema, job) = (rows.schema(), Arc::clone(job));
    let rows = rows.map_err(move |error| {
        let _kept_until_the_rows_are_read = &job;
        lost(&error)
    });
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema, rows)))
}
