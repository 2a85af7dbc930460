//! Ballista's scheduler, with the codec for our stages.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ballista_core::error::BallistaError;
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::{SchedulerConfig, TaskDistributionPolicy};
use ballista_scheduler::scheduler_process::{create_scheduler, start_grpc_service_with_listener};
use datafusion::common::{Result, exec_datafusion_err, plan_err};
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use tokio::net::{TcpListener, TcpSocket};

use super::stage::StageCodec;
use super::{MAX_MESSAGE_BYTES, cores};

/// Executors send a heartbeat each second.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(3);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);
const WAITING_CONNECTIONS: u32 = 1024;
/// A job's state holds its plan, and its session asks for the outcome at once.
const JOB_STATE_SECONDS: u64 = 300;

/// A Ballista scheduler for [sessions](crate::PaimonSession::connect) and their
/// [executors](crate::PaimonSession::serve_as_executor). It opens no table, so it needs no
/// credentials.
///
/// It does not authenticate or encrypt: whoever reaches it can use its executors' files and keys.
#[derive(Debug)]
pub struct Scheduler {
    listener: TcpListener,
    address: SocketAddr,
    executor_timeout: Duration,
}

impl Scheduler {
    /// Takes the address. With the port 0, the system picks one.
    pub async fn bind(address: SocketAddr) -> Result<Self> {
        let listener = listen(address)
            .map_err(|error| exec_datafusion_err!("cannot listen on {address}: {error}"))?;
        Ok(Self {
            address: listener.local_addr()?,
            listener,
            executor_timeout: Duration::from_secs(30),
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

    /// Serves until the future is dropped.
    pub async fn serve(self) -> Result<()> {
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
            ..SchedulerConfig::default()
        };
        let served = serve(self.listener, config).await;
        served.map_err(|error| {
            exec_datafusion_err!("the scheduler on {} failed: {error}", self.address)
        })
    }
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv6() { TcpSocket::new_v6() } else { TcpSocket::new_v4() }?;
    socket.set_reuseaddr(cfg!(unix))?;
    // Connections inherit this. Without it each small reply waits some 40 ms.
    socket.set_nodelay(true)?;
    socket.bind(address)?;
    socket.listen(WAITING_CONNECTIONS)
}

async fn serve(listener: TcpListener, config: SchedulerConfig) -> Result<(), BallistaError> {
    let cluster = cores::recounted(&BallistaCluster::new_from_config(&config).await?);
    let scheduler =
        create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(cluster, Arc::new(config)).await?;
    start_grpc_service_with_listener(listener, scheduler).await
}
