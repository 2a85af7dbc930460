//! Tables whose schema and history belong to a REST catalog service (`RESTApi`).
//!
//! As in Java, the service names the latest schema and snapshot, and makes the next ones. It also
//! writes them as files, which is where earlier ones are read.

mod alter;
mod branches;
mod changes;
mod client;
mod commit;
mod entry;
mod failure;
mod history;
mod transport;

use std::sync::Arc;

pub use client::{Client, Repeat};
pub use entry::Entry;
pub use transport::Call;

/// What ties a table to its service.
pub struct Service {
    client: Arc<Client>,
    /// With `path`, tells the table from a later one of the same name.
    id: Option<String>,
    path: String,
    /// The service keeps only the schema of such a table, and commits go straight to its folder.
    is_external: bool,
}
