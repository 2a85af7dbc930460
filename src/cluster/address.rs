//! Where a scheduler is, and whether it answers.

use std::error::Error;
use std::fmt;
use std::time::Duration;

use ballista_core::utils::create_grpc_client_endpoint;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err, plan_err};
use reqwest::header::SERVER;
use reqwest::redirect::Policy;
use tonic::transport::Endpoint;
use url::Url;

const DEFAULT_PORT: u16 = 50050;
/// How long another process may take to answer.
pub const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    /// `host` or `host:port`, perhaps after Ballista's `df://`.
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.strip_prefix("df://").unwrap_or(text);
        let url = Url::parse(&format!("df://{text}")).ok();
        let url = url.filter(|_| !text.contains(['@', '/', '?', '#']));
        match url.as_ref().and_then(|url| Some((url.host_str()?, url.port()))) {
            Some((host, port)) if !host.is_empty() => {
                Ok(Self { host: host.to_owned(), port: port.unwrap_or(DEFAULT_PORT) })
            }
            // The text is not shown, since it may be a URL with a password.
            _ => plan_err!("a scheduler's address must be like host:{DEFAULT_PORT}"),
        }
    }

    pub fn endpoint(&self) -> Result<Endpoint> {
        let endpoint = create_grpc_client_endpoint(format!("http://{self}"), None);
        Ok(with_deadlines(endpoint.map_err(|error| self.unreachable(&error))?))
    }

    /// Fails unless a Ballista scheduler answers.
    pub async fn has_executors(&self) -> Result<bool> {
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_built_in_root_certs(false)
            .redirect(Policy::none())
            .timeout(PATIENCE);
        let asked = async { client.build()?.get(format!("http://{self}/readyz")).send().await };
        let reply = asked.await.map_err(|error| self.unreachable(&error))?;
        match reply.headers().get(SERVER) {
            Some(server) if server.as_bytes().starts_with(b"ballista/") => {
                Ok(reply.status().is_success())
            }
            _ => {
                exec_err!("{self} is not a scheduler: start one with paimon-cli --serve scheduler")
            }
        }
    }

    pub fn unreachable(&self, error: &(dyn Error + 'static)) -> DataFusionError {
        let cause = std::iter::successors(Some(error), |&error| error.source()).last();
        exec_datafusion_err!("cannot reach the scheduler at {self}: {}", cause.unwrap_or(error))
    }
}

impl fmt::Display for Address {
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
