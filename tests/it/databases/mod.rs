//! Syncs from real servers. Each test starts its own on loopback; `scripts/test` installs them.

#![cfg(all(unix, feature = "cli", feature = "mysql", feature = "postgres"))]

/// Runs each named function of the enclosing module as a test on each of the given servers.
macro_rules! on_servers {
    ($($server:ident),+: $scenarios:tt) => { $(on_servers!(@one $server $scenarios);)+ };
    (@one $server:ident [$($scenario:ident),+ $(,)?]) => {
        mod $server {
            $(
                #[test]
                #[ignore = "needs a database server: run scripts/test"]
                fn $scenario() {
                    super::$scenario(crate::databases::server::Flavor::named(stringify!($server)));
                }
            )+
        }
    };
}

mod binlog;
mod cascades;
mod copying;
#[cfg(feature = "kafka")]
mod debezium;
mod failover;
mod following;
mod mirror;
#[cfg(feature = "mongodb")]
pub mod mongodb;
mod pgoutput;
mod random;
mod refusals;
mod released;
mod repairs;
mod screening;
pub mod server;
mod streaming;
mod tls;
mod types;
mod verifying;
