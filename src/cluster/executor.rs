//! A Ballista executor that runs our stages, with the catalogs and the memory of a session.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use futures::TryStreamExt;
use tokio::runtime::{Builder, Handle, Runtime};
use tonic::transport::Endpoint;

use super::address::{SchedulerAddress, listen_on};
use super::attempts::DistinctFiles;
use super::connections::Connections;
use super::gate::{self, AdmittedJobs};
use super::portable::is_folder;
use super::secret::ClusterSecret;
use super::stage::{StageCodec, StageExec};
use super::stage_input::conformed;
use super::{MAX_MESSAGE_BYTES, failure, functions};
use crate::sql::Engine;
use crate::table::Table;
use crate::table::description::Description;
use crate::table::storage::Storage;
use crate::write::spill::without_unused_bytes;

/// As much as a main thread has. Ballista's own threads have a quarter of it.
const STACK_BYTES: usize = 8 << 20;
const BATCHES_AHEAD: usize = 2;

pub async fn serve_as_executor(
    engine: Arc<Engine>,
    scheduler: &str,
    listen: SocketAddr,
) -> Result<()> {
    let secret = ClusterSecret::of(&engine.context)?;
    let scheduler = SchedulerAddress::find(scheduler, secret.clone()).await?;
    let failed = |error: &dyn fmt::Display| {
        exec_datafusion_err!("the executor of {scheduler} failed: {error}")
    };
    let cores = engine.context.copied_config().target_partitions();
    let threads = StageThreads::start(cores)?;
    let runtime = engine.context.runtime_env();
    let worker = Worker {
        engine,
        folders: Storage::on_disk(),
        runtime: Arc::clone(&runtime),
        threads: threads.handle.clone(),
        cores,
    };
    let (shuffled, endpoint) = (tempfile::tempdir()?, scheduler.endpoint()?);
    let host =
        if listen.is_ipv6() { format!("[{}]", listen.ip()) } else { listen.ip().to_string() };
    let folder = shuffled.path().to_string_lossy().into_owned();
    let (listener, jobs) = (listen_on(listen)?, AdmittedJobs::default());
    // Ballista binds this port itself.
    let inner = listen_on((Ipv4Addr::LOCALHOST, 0).into())?.local_addr()?;
    let tasks = Endpoint::from_shared(format!("http://{inner}")).map_err(|it| failed(&it))?;
    let routes = gate::routes(&secret, folder.clone(), tasks.connect_lazy(), jobs.clone());
    let engine = DistinctFiles::new(Connections::new(secret), jobs);
    let config = ExecutorProcessConfig {
        // Without one, the scheduler takes the address that the executor calls from.
        external_host: (!listen.ip().is_unspecified()).then_some(host),
        bind_host: inner.ip().to_string(),
        port: listener.local_addr()?.port(),
        grpc_port: inner.port(),
        scheduler_host: scheduler.host.clone(),
        scheduler_port: scheduler.port,
        vcores: cores,
        work_dir: Some(folder),
        executor_heartbeat_interval_seconds: 1,
        grpc_max_decoding_message_size: MAX_MESSAGE_BYTES as u32,
        grpc_max_encoding_message_size: MAX_MESSAGE_BYTES as u32,
        // The session's pool applies, in place of one of Ballista's.
        memory_pool_size: Some(0),
        override_runtime_producer: Some(Arc::new(move |_| Ok(Arc::clone(&runtime)))),
        override_execution_engine: Some(Arc::new(engine)),
        // The gate serves the rows.
        override_arrow_flight_service: Some(Arc::new(|_, _, mut shutdown, _| {
            tokio::spawn(async move {
                shutdown.recv().await;
                Ok(())
            })
        })),
        override_physical_codec: Some(Arc::new(StageCodec::for_executor(worker))),
        // Tasks name a scheduler to report to, which need not know under what name it is reached.
        override_create_grpc_client_endpoint: Some(Arc::new(move |_| Ok(endpoint.clone()))),
        ..ExecutorProcessConfig::default()
    };
    tokio::select! {
        served = start_executor_process(Arc::new(config)) => served.map_err(|it| failed(&it)),
        served = axum::serve(listener, routes) => served.map_err(|it| failed(&it)),
    }
}

/// Threads for stages alone, so that a busy executor still sends its heartbeats.
struct StageThreads {
    handle: Handle,
    runtime: Option<Runtime>,
}

impl StageThreads {
    fn start(count: usize) -> Result<Self> {
        let mut builder = Builder::new_multi_thread();
        let runtime =
            builder.worker_threads(count).thread_stack_size(STACK_BYTES).enable_all().build()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }
}

impl Drop for StageThreads {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

pub struct Worker {
    engine: Arc<Engine>,
    /// A folder needs no catalog, since it has no credentials.
    folders: Storage,
    runtime: Arc<RuntimeEnv>,
    threads: Handle,
    cores: usize,
}

impl Worker {
    pub async fn open(&self, description: Description) -> Result<Table> {
        let Description { catalog: location, name, .. } = &description;
        let catalogs = self.engine.paimon_catalogs();
        let home = match catalogs.iter().find(|own| own.stored().location() == location) {
            Some(catalog) => catalog.stored().home_of(name).await?,
            None if is_folder(location) => self.folders.clone().into(),
            None => {
                return exec_err!(
                    "an executor has no catalog for {location}, where {name} is: \
                     start it with that --warehouse, or with a CREATE CATALOG in its --rc file"
                );
            }
        };
        let table = description.open(home)?;
        table.register_store(&self.runtime);
        Ok(table)
    }

    pub fn run(
        self: Arc<Self>,
        stage: StageExec,
        share: usize,
        job: &TaskContext,
    ) -> SendableRecordBatchStream {
        let mut config = job.session_config().clone().with_target_partitions(self.cores);
        // A partition would read the files of all those that run elsewhere.
        config.options_mut().execution.enable_file_stream_work_stealing = false;
        let context = Arc::new(functions::context(config, Arc::clone(&self.runtime)));
        let mut output = RecordBatchReceiverStreamBuilder::new(stage.schema(), BATCHES_AHEAD);
        let (sender, threads) = (output.tx(), self.threads.clone());
        let work = async move {
            let mut rows = conformed(stage.start(share, &self, context).await?, stage.schema());
            while let Some(batch) = rows.try_next().await? {
                if sender.send(without_unused_bytes(&batch)).await.is_err() {
                    break;
                }
            }
            Ok(())
        };
        output.spawn_on(async move { work.await.map_err(failure::marked) }, &threads);
        output.build()
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Worker")
    }
}
