//! Apache Paimon tables in DataFusion.
//!
//! - [`PaimonSession`] runs SQL: DataFusion's, and Paimon's DDL, DML, procedures and syncs.
//! - [`PaimonCatalog`] is all that a plain `SessionContext` needs to query and insert.
//! - [`TableHandle`] writes Arrow batches to a table, and follows its changes.
//!
//! The README and the pages in `docs/`, which come with the crate, are the manual of the SQL and
//! list the Cargo features.

#![warn(missing_docs)]

#[macro_use]
mod macros;

mod cache;
mod catalog;
// Public only for the two programs that hold the shell: the binary and the Python package.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "ballista")]
mod cluster;
mod datafile;
mod embed;
mod environment;
mod exec;
mod format;
mod functions;
mod merge;
mod provider;
mod read;
#[cfg(feature = "service")]
mod service;
mod session;
#[cfg(feature = "sqllogictest")]
pub mod slt;
// What the connectors share is unused without them.
#[cfg_attr(
    not(all(feature = "mysql", feature = "postgres", feature = "mongodb", feature = "kafka")),
    allow(dead_code, unused_imports)
)]
mod source;
mod sql;
mod sync;
mod table;
mod task;
mod walk;
mod write;

#[cfg(feature = "ballista")]
pub use cluster::Scheduler;
pub use embed::{Change, CommitId, Rows, TableHandle};
pub use environment::Environment;
pub use format::variant::variants_as_json;
pub use provider::catalog::PaimonCatalog;
pub use provider::external::PaimonTableFactory;
#[cfg(feature = "service")]
pub use service::{MetricsServer, SqlServer, SqlServerOptions};
pub use session::PaimonSession;
pub use sql::script::{StatementText, split_statements};
pub use sql::{Failure, FailureKind, Jobs, SyncHandle};
pub use sync::SyncProgress;
pub use sync::status::TargetState;
pub use write::activity::Activity;
