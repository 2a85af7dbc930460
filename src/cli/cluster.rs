//! The flags that join a cluster, or start one of its processes.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use clap::{Args, ValueEnum};
use datafusion::config::ConfigOptions;

use super::failure::{ShellResult, Stop};

/// The default number of partitions on a cluster. The shell's own cores say nothing of the
/// cluster's.
const TASKS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ServerRole {
    /// Answer PostgreSQL clients
    Sql,
    /// Hand out the tasks of a cluster
    Scheduler,
    /// Run the tasks of a cluster
    Executor,
}

#[derive(Args)]
#[command(next_help_heading = "Serving")]
pub struct Cluster {
    /// Run statements on this scheduler's executors, or with --serve executor become one of them
    #[arg(long, value_name = "HOST:PORT", required_if_eq("serve", "executor"))]
    scheduler: Option<String>,

    /// Keep running, and serve. All but a scheduler first run --rc, -f and -c, which give them
    /// catalogs
    #[arg(long, value_name = "ROLE")]
    pub serve: Option<ServerRole>,

    /// Where to serve [default: 127.0.0.1, on port 5433 for sql, 50050 for a scheduler and any for
    /// an executor]
    #[arg(long, value_name = "IP[:PORT]", requires = "serve", value_parser = listen_address)]
    listen: Option<(IpAddr, Option<u16>)>,

    /// How long a scheduler waits for a silent executor, before others get its tasks [default: 30]
    #[arg(long, value_name = "SECONDS", requires = "serve", conflicts_with = "scheduler")]
    executor_timeout: Option<u64>,
}

pub fn listen_address(text: &str) -> Result<(IpAddr, Option<u16>), &'static str> {
    let with_port = text.parse().map(|address: SocketAddr| (address.ip(), Some(address.port())));
    with_port
        .or_else(|_| text.parse().map(|ip| (ip, None)))
        .map_err(|_| "it must be an IP address, perhaps with a port, such as 10.0.0.5:50050")
}

impl Cluster {
    pub fn check(&self) -> ShellResult {
        let refusal = match (self.serve, &self.scheduler) {
            (None | Some(ServerRole::Sql), None) => return Ok(()),
            (Some(ServerRole::Sql), _) => {
                "--serve sql runs its queries itself, and takes no --scheduler"
            }
            _ if cfg!(not(feature = "ballista")) => {
                "this paimon-cli was built without clusters: build it with --features ballista"
            }
            (Some(ServerRole::Scheduler), Some(_)) => {
                "a scheduler takes its own address from --listen"
            }
            _ => return Ok(()),
        };
        Err(Stop::Failed(refusal.to_owned()))
    }

    pub fn address(&self, default_port: u16) -> SocketAddr {
        let (ip, port) = self.listen.unwrap_or((Ipv4Addr::LOCALHOST.into(), None));
        SocketAddr::new(ip, port.unwrap_or(default_port))
    }

    pub fn set_defaults(&self, options: &mut ConfigOptions) {
        let is_set = std::env::var_os("DATAFUSION_EXECUTION_TARGET_PARTITIONS").is_some();
        if self.scheduler.is_some() && self.serve.is_none() && !is_set {
            options.execution.target_partitions = TASKS;
        }
    }
}

#[cfg(feature = "ballista")]
mod serving {
    use std::time::Duration;

    use crate::cluster::Scheduler;
    use crate::session::PaimonSession;

    use super::{Cluster, ShellResult};

    const SCHEDULER_PORT: u16 = 50050;

    impl Cluster {
        pub async fn connect(&self, session: &PaimonSession) -> ShellResult {
            match (&self.scheduler, self.serve) {
                (Some(scheduler), None) => Ok(session.connect(scheduler).await?),
                _ => Ok(()),
            }
        }

        pub async fn serve_as_scheduler(&self) -> ShellResult {
            let secret = std::env::var("PAIMON_CLUSTER_SECRET").unwrap_or_default();
            let scheduler = Scheduler::bind(self.address(SCHEDULER_PORT)).await?;
            let mut scheduler = scheduler.with_secret(&secret)?;
            if let Some(seconds) = self.executor_timeout {
                scheduler = scheduler.with_executor_timeout(Duration::from_secs(seconds))?;
            }
            println!("The scheduler listens on {}", scheduler.address());
            Ok(scheduler.serve().await?)
        }

        pub async fn serve_as_executor(&self, session: &PaimonSession) -> ShellResult {
            let scheduler = self.scheduler.as_deref().unwrap_or_default();
            Ok(session.serve_as_executor(scheduler, self.address(0)).await?)
        }
    }
}
