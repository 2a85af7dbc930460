//! The flags of a process that runs until it is told to end, and its listeners.

use std::net::{IpAddr, SocketAddr};
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use futures::FutureExt;
use futures::future::try_join_all;

use super::args::{Args, size};
use super::cluster::{ServerRole, listen_address};
use super::failure::{ShellResult, Stop};
use super::shell::Shell;
use crate::service::{MetricsServer, SqlServer, SqlServerOptions};

const PASSWORD: &str = "PAIMON_PASSWORD";
const SQL_PORT: u16 = 5433;
const METRICS_PORT: u16 = 9464;

#[derive(clap::Args)]
#[command(next_help_heading = "Serving")]
pub struct Service {
    /// Keep running, and serve /metrics and /health here [default port: 9464]
    #[arg(long, value_name = "IP[:PORT]", value_parser = listen_address)]
    pub metrics: Option<(IpAddr, Option<u16>)>,

    /// The certificate chain for SQL clients, in PEM. Any address but loopback needs one
    #[arg(long, value_name = "FILE", requires_all = ["serve", "tls_key"])]
    tls_cert: Option<PathBuf>,

    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// Let SQL clients change tables and views
    #[arg(long, requires = "serve")]
    allow_writes: bool,

    /// The most SQL clients at once [default: 100]
    #[arg(long, value_name = "COUNT", requires = "serve")]
    max_connections: Option<NonZeroUsize>,

    /// How long a client's statement may take [default: 300]
    #[arg(long, value_name = "SECONDS", requires = "serve")]
    statement_timeout: Option<NonZeroU64>,

    /// Memory for the statements of all clients, apart from --memory-limit [default: 1g]
    #[arg(long, value_name = "SIZE", requires = "serve", value_parser = size)]
    query_memory: Option<usize>,
}

impl Service {
    fn has_sql_flags(&self) -> bool {
        self.tls_cert.is_some()
            || self.allow_writes
            || self.max_connections.is_some()
            || self.statement_timeout.is_some()
            || self.query_memory.is_some()
    }

    fn options(&self) -> Result<SqlServerOptions, Stop> {
        let password = std::env::var(PASSWORD).ok().filter(|password| !password.is_empty());
        let missing = || {
            Stop::Failed(format!(
                "--serve sql needs a password for its user paimon: set {PASSWORD}"
            ))
        };
        let mut options = SqlServerOptions::new(password.ok_or_else(missing)?);
        options.tls = self.tls_cert.clone().zip(self.tls_key.clone());
        options.allow_writes = self.allow_writes;
        options.max_connections =
            self.max_connections.map_or(options.max_connections, NonZeroUsize::get);
        let timeout = self.statement_timeout.map(|seconds| Duration::from_secs(seconds.get()));
        options.statement_timeout = timeout.unwrap_or(options.statement_timeout);
        options.query_memory = self.query_memory.unwrap_or(options.query_memory);
        Ok(options)
    }
}

/// The servers that the flags ask for. They bind their addresses before the script runs, so that a
/// mistake in a flag starts no sync.
pub struct Listeners {
    sql: Option<SqlServer>,
    metrics: Option<MetricsServer>,
}

impl Listeners {
    pub async fn bind(args: &Args) -> Result<Self, Stop> {
        let mut listeners = Self { sql: None, metrics: None };
        if args.cluster.serve == Some(ServerRole::Sql) {
            let (address, options) = (args.cluster.address(SQL_PORT), args.service.options()?);
            if options.tls.is_none() && !address.ip().is_loopback() {
                return Err(Stop::Failed(format!(
                    "--serve sql needs TLS to listen on {}: give --tls-cert and --tls-key",
                    address.ip()
                )));
            }
            listeners.sql = Some(SqlServer::bind(address, options).await?);
        } else if args.service.has_sql_flags() {
            return Err(Stop::Failed(
                "TLS and the limits of clients are only for --serve sql".to_owned(),
            ));
        }
        if let Some((ip, port)) = args.service.metrics {
            listeners.metrics =
                Some(MetricsServer::bind(SocketAddr::new(ip, port.unwrap_or(METRICS_PORT))).await?);
        }
        Ok(listeners)
    }

    /// Returns at the first interrupt.
    pub fn serve(self, shell: &Shell) -> ShellResult {
        let mut servers = Vec::new();
        if let Some(server) = self.sql {
            println!("SQL is served on {}", server.address());
            servers.push(server.serve(shell.session.clone()).boxed());
        }
        if let Some(server) = self.metrics {
            println!("Metrics are served on http://{}/metrics", server.address());
            servers.push(server.serve(shell.session.clone()).boxed());
        }
        let served = shell.interrupts.during(|interrupt| {
            shell.runtime.block_on(interrupt.run_until_cancelled(try_join_all(servers)))
        });
        Ok(served.transpose().map(drop)?)
    }
}
