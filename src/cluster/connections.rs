//! The connections over which an executor fetches rows from others. Ballista gives its own pool
//! only to its own engine.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use ballista_core::client::BallistaClient;
use ballista_core::client_pool::{BallistaClientPool, PooledClient};
use ballista_core::error::Result;
use ballista_core::extension::BallistaConfigGrpcEndpoint;
use ballista_core::utils::GrpcClientConfig;

use super::secret::ClusterSecret;

const LONGEST_IDLE: Duration = Duration::from_secs(30);

type Idle = HashMap<(String, u16), Vec<(BallistaClient, Instant)>>;

#[derive(Clone)]
pub struct Connections {
    idle: Arc<Mutex<Idle>>,
    secret: ClusterSecret,
}

impl Connections {
    pub fn new(secret: ClusterSecret) -> Self {
        Self { idle: Arc::default(), secret }
    }

    fn with_idle<T>(&self, work: impl FnOnce(&mut Idle) -> T) -> T {
        work(&mut self.idle.lock().unwrap_or_else(std::sync::PoisonError::into_inner))
    }
}

#[async_trait]
impl BallistaClientPool for Connections {
    async fn acquire(
        &self,
        host: &str,
        port: u16,
        config: &GrpcClientConfig,
        _endpoint: Option<Arc<BallistaConfigGrpcEndpoint>>,
    ) -> Result<PooledClient> {
        self.evict_idle().await;
        let (pool, address) = (self.clone(), (host.to_owned(), port));
        let client = match self.with_idle(|idle| idle.get_mut(&address)?.pop()) {
            Some((client, _)) => client,
            None => {
                let client = BallistaClient::try_new(
                    host,
                    port,
                    config.max_message_size,
                    config.use_tls,
                    Some(self.secret.signer()),
                    config.io_retries_times,
                    config.io_retry_wait_time_ms,
                    config.initial_connection_window_size,
                    config.initial_stream_window_size,
                );
                client.await?
            }
        };
        let give_back = move |client| {
            pool.with_idle(|idle| idle.entry(address).or_default().push((client, Instant::now())))
        };
        Ok(PooledClient::new(client, Box::new(give_back)))
    }

    async fn evict_idle(&self) {
        self.with_idle(|idle| {
            idle.retain(|_, clients| {
                clients.retain(|(_, since)| since.elapsed() < LONGEST_IDLE);
                !clients.is_empty()
            })
        })
    }
}

impl fmt::Debug for Connections {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Connections")
    }
}
