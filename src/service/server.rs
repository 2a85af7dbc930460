//! Listens for PostgreSQL clients, and holds what their connections share.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::runtime::JoinSet;
use datafusion::common::{Result, exec_datafusion_err, plan_err};
use datafusion::execution::memory_pool::GreedyMemoryPool;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;

use super::connection::ClientConnection;
use super::dictionary::PgCatalog;
use super::login::Login;
use crate::session::PaimonSession;
use crate::sql::{Engine, stack};

/// Sockets beyond `max_connections`, for clients that are logging in or that only cancel a
/// statement.
const SPARE_SOCKETS: usize = 64;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// What a [`SqlServer`] lets its clients do. It has no `Debug`, because it holds the password.
#[derive(Clone)]
#[non_exhaustive]
pub struct SqlServerOptions {
    /// The password of the user `paimon`.
    pub password: String,
    /// The PEM files of a certificate chain and of its key. With them, every client must use TLS.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// Whether clients may change tables and views. The default is false.
    pub allow_writes: bool,
    /// The default is 100.
    pub max_connections: usize,
    /// The default is five minutes. A client can lower it for itself.
    pub statement_timeout: Duration,
    /// The bytes that the statements of all clients may take between them. The default is 1 GiB.
    pub query_memory: usize,
}

impl SqlServerOptions {
    /// The defaults.
    pub fn new(password: impl Into<String>) -> Self {
        Self {
            password: password.into(),
            tls: None,
            allow_writes: false,
            max_connections: 100,
            statement_timeout: Duration::from_secs(5 * 60),
            query_memory: 1 << 30,
        }
    }
}

/// Lets PostgreSQL clients query the Paimon tables and stored views of a session.
pub struct SqlServer {
    listener: TcpListener,
    address: SocketAddr,
    login: Login,
    options: SqlServerOptions,
}

/// What all connections of a server share.
pub struct ServerState {
    /// Each connection's session is made from this one.
    pub engine: Engine,
    pub dictionary: PgCatalog,
    pub runtime: Arc<RuntimeEnv>,
    pub login: Login,
    pub options: SqlServerOptions,
    pub places: Arc<Semaphore>,
}

impl SqlServer {
    /// Takes the address, which needs TLS unless it is a loopback address. With the port 0, the
    /// system picks one.
    pub async fn bind(address: SocketAddr, options: SqlServerOptions) -> Result<Self> {
        if options.password.is_empty() {
            return plan_err!("a SQL server needs a password");
        }
        if options.tls.is_none() && !address.ip().is_loopback() {
            return plan_err!(
                "to listen on {} a SQL server needs TLS: give it a certificate and its key",
                address.ip()
            );
        }
        let (login, listener) = (Login::new(&options)?, TcpListener::bind(address).await);
        let listener = listener
            .map_err(|error| exec_datafusion_err!("cannot listen on {address}: {error}"))?;
        Ok(Self { address: listener.local_addr()?, listener, login, options })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves the Paimon catalogs that the session has now, until the future is dropped.
    pub async fn serve(self, session: PaimonSession) -> Result<()> {
        let Self { listener, login, options, .. } = self;
        let pool = Arc::new(GreedyMemoryPool::new(options.query_memory));
        let runtime = RuntimeEnvBuilder::new().with_memory_pool(pool).build_arc()?;
        let engine = session.engine.for_client(Arc::clone(&runtime), options.allow_writes);
        engine.reconnect_catalogs()?;
        let most = options.max_connections.min(Semaphore::MAX_PERMITS - SPARE_SOCKETS);
        let (places, sockets) =
            (Semaphore::new(most).into(), Arc::new(Semaphore::new(most + SPARE_SOCKETS)));
        let dictionary = PgCatalog::new(Arc::clone(&runtime));
        let shared = Arc::new(ServerState { engine, dictionary, runtime, login, options, places });
        let (threads, mut connections) =
            (ClientThreads(Some(stack::runtime("paimon-client")?)), JoinSet::new());
        loop {
            let accepted = listener.accept().await.and_then(|(socket, _)| socket.into_std());
            while connections.try_join_next().is_some() {}
            match (accepted, Arc::clone(&sockets).try_acquire_owned(), &threads.0) {
                (Ok(socket), Ok(place), Some(threads)) => {
                    let shared = Arc::clone(&shared);
                    let served = async move {
                        let _place = place;
                        if let Err(error) = ClientConnection::serve(socket, shared).await {
                            log::debug!("a client has gone: {error}");
                        }
                    };
                    connections.spawn_on(served, threads.handle());
                }
                (Err(error), ..) => {
                    log::warn!("cannot accept a client: {error}");
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                }
                _ => {}
            }
        }
    }
}

impl std::fmt::Debug for SqlServer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SqlServer").field("address", &self.address).finish_non_exhaustive()
    }
}

/// Clients have threads of their own, so that no query keeps a sync from running.
struct ClientThreads(Option<Runtime>);

impl Drop for ClientThreads {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
