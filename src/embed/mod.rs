//! One table, for an application that writes and follows it in Arrow batches rather than in SQL.
//!
//! [`put`] writes batches in one commit, and [`follow`] streams the changes of each snapshot.

mod follow;
mod put;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::prelude::SessionContext;

pub use follow::Change;
pub use put::{CommitId, Rows};

use crate::table::Table;

/// A Paimon table, from [`PaimonSession::table`](crate::PaimonSession::table).
///
/// ```
/// use datafusion::arrow::array::record_batch;
/// use datafusion_paimon::{CommitId, PaimonSession, Rows};
///
/// # #[tokio::main] async fn main() -> datafusion::error::Result<()> {
/// # use datafusion::arrow::datatypes as arrow_schema;
/// # let folder = tempfile::tempdir()?;
/// # let session = PaimonSession::open(folder.path().to_str().unwrap())?;
/// session.sql("CREATE TABLE stock (item STRING PRIMARY KEY, units INT)").await?;
/// let stock = session.table("stock").await?;
/// let rows = [
///     Rows::Upsert(record_batch!(("item", Utf8, ["nut", "bolt"]), ("units", Int32, [1, 2]))?),
///     Rows::Delete(record_batch!(("item", Utf8, ["bolt"]))?),
/// ];
/// let id = CommitId::new("loader", 1);
/// assert!(stock.write_once(&id, rows.clone()).await?);
/// assert!(!stock.write_once(&id, rows).await?, "a retry does nothing");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct TableHandle {
    table: Table,
    context: SessionContext,
}

impl TableHandle {
    pub(crate) fn new(table: Table, context: SessionContext) -> Self {
        Self { table, context }
    }

    /// The columns as they were when the handle was made. Writes use the latest ones.
    pub fn schema(&self) -> SchemaRef {
        self.table.schema().arrow_schema()
    }
}

impl std::fmt::Debug for TableHandle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "TableHandle({})", self.table.name())
    }
}
