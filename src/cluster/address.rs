//! Where a scheduler is and whether it answers, and the sockets between a cluster's processes.

use std::error::Error;
use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use ballista_core::utils::create_grpc_client_endpoint;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err, plan_err};
use reqwest::StatusCode;
use reqwest::header::SERVER;
use reqwest::redirect::Policy;
use tokio::net::{TcpListener, TcpSocket};
use tonic::transport::Endpoint;
use url::Url;

use super::secret::{ClusterSecret, VARIABLE};

const DEFAULT_PORT: u16 = 50050;
const WAITING_CONNECTIONS: u32 = 1024;
pub const SERVER_NAME: &str = "paimon-scheduler";
/// Answers as `/readyz` does, but only to those who have the secret.
pub const EXECUTORS_PATH: &str = "/executors";
/// How long another process may take to answer.
pub const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct SchedulerAddress {
    pub host: String,
    pub port: u16,
    pub secret: ClusterSecret,
}

impl SchedulerAddress {
    /// Fails unless a scheduler answers there, and takes the secret.
    pub async fn find(text: &str, secret: ClusterSecret) -> Result<Self> {
        let address = Self::parse(text, secret)?;
        address.has_executors().await?;
        Ok(address)
    }

    /// `host` or `host:port`, perhaps after Ballista's `df://`.
    fn parse(text: &str, secret: ClusterSecret) -> Result<Self> {
        let text = text.strip_prefix("df://").unwrap_or(text);
        let url = Url::parse(&format!("df://{text}")).ok();
        let url = url.filter(|_| !text.contains(['@', '/', '?', '#']));
        match url.as_ref().and_then(|url| Some((url.host_str()?, url.port()))) {
            Some((host, port)) if !host.is_empty() => {
                Ok(Self { host: host.to_owned(), port: port.unwrap_or(DEFAULT_PORT), secret })
            }
            // The text is not shown, since it may be a URL with a password.
            _ => plan_err!("a scheduler's address must be like host:{DEFAULT_PORT}"),
        }
    }

    pub fn endpoint(&self) -> Result<Endpoint> {
        let endpoint = create_grpc_client_endpoint(format!("http://{self}"), None);
        endpoint.and_then(|it| self.secret.sign(it)).map_err(|error| self.unreachable(&error))
    }

    pub async fn has_executors(&self) -> Result<bool> {
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_built_in_root_certs(false)
            .redirect(Policy::none())
            .user_agent(self.secret.user_agent())
            .timeout(PATIENCE);
        let asked =
            async { client.build()?.get(format!("http://{self}{EXECUTORS_PATH}")).send().await };
        let reply = asked.await.map_err(|error| self.unreachable(&error))?;
        if reply.headers().get(SERVER).is_none_or(|server| server != SERVER_NAME) {
            return exec_err!(
                "{self} is not a scheduler of this version: \
                 start one with paimon-cli --serve scheduler"
            );
        }
        if reply.status() == StatusCode::UNAUTHORIZED {
            return exec_err!(
                "the scheduler at {self} has another secret: set {VARIABLE} to the one that it has"
            );
        }
        Ok(reply.status().is_success())
    }

    pub fn unreachable(&self, error: &(dyn Error + 'static)) -> DataFusionError {
        let cause = std::iter::successors(Some(error), |&error| error.source()).last();
        exec_datafusion_err!("cannot reach the scheduler at {self}: {}", cause.unwrap_or(error))
    }
}

impl fmt::Display for SchedulerAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// A machine that is gone closes no connection, so silence has to count as failure.
pub fn with_deadlines(endpoint: Endpoint) -> Endpoint {
    endpoint
        .connect_timeout(PATIENCE)
        .http2_keep_alive_interval(PATIENCE)
        .keep_alive_timeout(2 * PATIENCE)
}

pub fn listen_on(address: SocketAddr) -> Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv6() { TcpSocket::new_v6() } else { TcpSocket::new_v4() }?;
        socket.set_reuseaddr(cfg!(unix))?;
        // Connections inherit this. Without it each small reply waits some 40 ms.
        socket.set_nodelay(true)?;
        socket.bind(address)?;
        socket.listen(WAITING_CONNECTIONS)
    };
    listen().map_err(|error| exec_datafusion_err!("cannot listen on {address}: {error}"))
}
