//! What a long-running process shows to the outside: [`metrics`] over HTTP, and SQL over
//! PostgreSQL's protocol.
//!
//! Say psycopg runs `SELECT v FROM t WHERE id = %s`.
//!
//! 1. The [`server`] accepts the socket, on threads and a memory pool that no sync uses.
//! 2. [`login`] sets up TLS, and checks the password by SCRAM.
//! 3. The [`connection`] reads Parse, Bind and Execute. [`parameters`] puts the value into the
//!    statement's text.
//! 4. The [`backend`] answers a [`command`] or one of PostgreSQL's [`settings`] itself, and has the
//!    [`dictionary`] answer a query of `pg_catalog`. Our query is neither, and goes to the
//!    connection's own session, which may do only what `sql::access` lists.
//! 5. [`encode`] writes each row in the [`types`] of PostgreSQL, as the batches come.
//!
//! `pgwire` gives us the messages, TLS and SCRAM. Its own loop is not used, since that holds a
//! whole result in memory, and cannot cancel a statement once its rows are flowing.

mod backend;
mod command;
mod connection;
mod dictionary;
mod encode;
mod failure;
mod literals;
mod login;
mod metrics;
mod parameters;
mod portal;
mod server;
mod settings;
mod types;
mod wire;

pub use metrics::MetricsServer;
pub use server::{SqlServer, SqlServerOptions};

/// The only user that can log in.
const USER: &str = "paimon";
