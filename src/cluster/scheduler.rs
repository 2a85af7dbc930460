//! Ballista's scheduler, with the codec for our stages.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_LENGTH, SERVER};
use axum::middleware::{map_request, map_response};
use axum::response::Response;
use axum::routing::get;
use ballista_core::error::BallistaError;
use ballista_core::serde::protobuf::executor_status::Status;
use ballista_core::serde::protobuf::scheduler_grpc_server::SchedulerGrpcServer;
use ballista_core::serde::protobuf::{
    ExecutorRegistration, HeartBeatParams, RegisterExecutorParams,
};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::{SchedulerConfig, TaskDistributionPolicy};
use ballista_scheduler::scheduler_process::create_scheduler;
use ballista_scheduler::scheduler_server::SchedulerServer;
use datafusion::common::{Result, exec_datafusion_err, plan_err};
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use tokio::net::TcpListener;

use super::address::{EXECUTORS_PATH, SERVER_NAME, listen_on};
use super::secret::ClusterSecret;
use super::stage::StageCodec;
use super::{MAX_MESSAGE_BYTES, cores, gate};

/// Executors send a heartbeat each second.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(3);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);
/// A job's state holds its plan, and its session asks for the outcome at once.
const JOB_STATE_SECONDS: u64 = 300;

/// A Ballista scheduler for [sessions](crate::PaimonSession::connect) and their
/// [executors](crate::PaimonSession::serve_as_executor). It opens no table, so it needs no
/// credentials.
///
/// It admits those who have its secret, which is `PAIMON_CLUSTER_SECRET` unless one is
/// [given](Self::with_secret). It does not encrypt.
#[derive(Debug)]
pub struct Scheduler {
    listener: TcpListener,
    address: SocketAddr,
    executor_timeout: Duration,
    secret: Option<ClusterSecret>,
}

impl Scheduler {
    /// Takes the address. With the port 0, the system picks one.
    pub async fn bind(address: SocketAddr) -> Result<Self> {
        let listener = listen_on(address)?;
        Ok(Self {
            address: listener.local_addr()?,
            listener,
            executor_timeout: Duration::from_secs(30),
            secret: None,
        })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// How long an executor may be silent before its tasks go to others: 30 seconds unless set.
    pub fn with_executor_timeout(self, executor_timeout: Duration) -> Result<Self> {
        if !(SHORTEST_TIMEOUT..=LONGEST_TIMEOUT).contains(&executor_timeout) {
            return plan_err!("the executor timeout must be from 3 seconds to a day");
        }
        Ok(Self { executor_timeout, ..self })
    }

    /// The secret that executors and sessions must have. It must not be empty.
    pub fn with_secret(self, secret: &str) -> Result<Self> {
        Ok(Self { secret: Some(ClusterSecret::new(secret)?), ..self })
    }

    /// Serves until the future is dropped.
    pub async fn serve(self) -> Result<()> {
        let secret = self.secret.map_or_else(ClusterSecret::from_environment, Ok)?;
        let signer = secret.clone();
        let timeout = self.executor_timeout.as_secs();
        let config = SchedulerConfig {
            bind_host: self.address.ip().to_string(),
            bind_port: self.address.port(),
            task_distribution: TaskDistributionPolicy::RoundRobin,
            executor_timeout_seconds: timeout,
            no_executors_grace_period_seconds: timeout,
            expire_dead_executor_interval_seconds: 1,
            finished_job_state_clean_up_interval_seconds: JOB_STATE_SECONDS,
            grpc_server_max_decoding_message_size: MAX_MESSAGE_BYTES as u32,
            grpc_server_max_encoding_message_size: MAX_MESSAGE_BYTES as u32,
            grpc_client_max_message_size: MAX_MESSAGE_BYTES as u32,
            override_physical_codec: Some(Arc::new(StageCodec::default())),
            override_create_grpc_client_endpoint: Some(Arc::new(move |it| Ok(signer.sign(it)?))),
            ..SchedulerConfig::default()
        };
        let served = serve(self.listener, config, secret).await;
        served.map_err(|error| {
            exec_datafusion_err!("the scheduler on {} failed: {error}", self.address)
        })
    }
}

type BallistaServer = SchedulerServer<LogicalPlanNode, PhysicalPlanNode>;

async fn serve(
    listener: TcpListener,
    config: SchedulerConfig,
    secret: ClusterSecret,
) -> Result<(), BallistaError> {
    let cluster = cores::recounted(&BallistaCluster::new_from_config(&config).await?);
    let server: BallistaServer = create_scheduler(cluster, Arc::new(config)).await?;
    let calls = SchedulerGrpcServer::new(server.clone())
        .max_encoding_message_size(MAX_MESSAGE_BYTES)
        .max_decoding_message_size(MAX_MESSAGE_BYTES);
    let readiness = get(readiness).with_state(Arc::new(server));
    let guarded = Router::new()
        .route_service("/ballista.protobuf.SchedulerGrpc/{*call}", calls)
        .route_layer(map_request(through_the_gate))
        .route(EXECUTORS_PATH, readiness.clone());
    let routes = (secret.guard(guarded).route("/readyz", readiness))
        .layer(map_response(async |reply: Response| ([(SERVER, SERVER_NAME)], reply)));
    Ok(axum::serve(listener, routes.into_make_service_with_connect_info::<SocketAddr>()).await?)
}

async fn readiness(State(server): State<Arc<BallistaServer>>) -> (StatusCode, String) {
    let executors = &server.state.executor_manager;
    let known = executors.get_executors_state().await.unwrap_or_default();
    let beats =
        known.iter().filter_map(|(executor, ..)| executors.get_executor_hearbeat(&executor.id));
    let statuses = beats.filter_map(|beat| beat.status?.status);
    match statuses.filter(|status| matches!(status, Status::Active(_))).count() {
        0 => (StatusCode::SERVICE_UNAVAILABLE, "not ready: 0 executors registered\n".to_owned()),
        count => (StatusCode::OK, format!("ready: {count} executors registered\n")),
    }
}

/// An executor names the port of Ballista's server for its tasks, which only its own gate reaches.
async fn through_the_gate(request: Request) -> Result<Request, StatusCode> {
    let redirect = |executor: &mut Option<ExecutorRegistration>| {
        executor.iter_mut().for_each(|executor| executor.grpc_port = executor.port)
    };
    let (mut head, body) = request.into_parts();
    let body = match head.uri.path().rsplit('/').next() {
        Some("RegisterExecutor") => {
            let mut message: RegisterExecutorParams = gate::decode(&gate::whole(body).await?)?;
            redirect(&mut message.metadata);
            gate::encode(&message)
        }
        Some("HeartBeatFromExecutor") => {
            let mut message: HeartBeatParams = gate::decode(&gate::whole(body).await?)?;
            redirect(&mut message.metadata);
            gate::encode(&message)
        }
        _ => body,
    };
    head.headers.remove(CONTENT_LENGTH);
    Ok(Request::from_parts(head, body))
}
