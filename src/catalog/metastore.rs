//! The names of a catalog: its databases, tables and views.

use async_trait::async_trait;
use datafusion::common::Result;
use object_store::path::Path;

use crate::format::schema::TableSchema;
use crate::format::view::ViewSchema;
use crate::table::storage::Storage;
use crate::table::{Table, TableName};

/// Names are valid by the time that they come here, and the database of a new object exists.
/// A method that creates returns false or `None` if the name is taken, and one that drops returns
/// false if there was nothing to drop.
#[async_trait]
pub trait Metastore: Send + Sync {
    /// Names the catalog the same way in every process, and holds no secret.
    fn location(&self) -> &str;

    async fn list_databases(&self) -> Result<Vec<String>>;

    async fn has_database(&self, name: &str) -> Result<bool>;

    async fn create_database(&self, name: &str) -> Result<bool>;

    /// Drops it with its `tables`. Those are `None` if it does not exist, though a crash may have
    /// left files of it.
    async fn drop_database(&self, name: &str, tables: Option<Vec<String>>) -> Result<()>;

    /// Sorted.
    async fn list_tables(&self, database: &str) -> Result<Vec<String>>;

    async fn table(&self, name: &TableName) -> Result<Option<Table>>;

    /// The table whose folder is the warehouse itself.
    async fn table_at_root(&self, name: TableName) -> Result<Option<Table>>;

    /// What [`Self::table`] would open the table with.
    #[cfg(feature = "ballista")]
    async fn home_of(&self, name: &TableName) -> Result<crate::table::history::TableHome>;

    async fn create_table(&self, name: &TableName, schema: TableSchema) -> Result<Option<Table>>;

    async fn rename_table(&self, from: &TableName, to: &TableName) -> Result<()>;

    async fn drop_table(&self, name: &TableName) -> Result<bool>;

    /// Sorted.
    async fn list_views(&self, database: &str) -> Result<Vec<String>>;

    async fn view(&self, name: &TableName) -> Result<Option<ViewSchema>>;

    async fn create_view(
        &self,
        name: &TableName,
        view: &ViewSchema,
        replaces: bool,
    ) -> Result<bool>;

    async fn drop_view(&self, name: &TableName) -> Result<bool>;

    /// The database's own folder. `None` if only the folders of tables can be reached.
    fn database_folder(&self, _database: &str) -> Result<Option<(&Storage, Path)>> {
        Ok(None)
    }
}
