//! Corrects schema files in which release 0.1.0 stored `bucket` or `bucket-key` with spaces.
//!
//! Java parses those two in every schema that a data file was written under, so a new schema is not
//! enough. A file is read as if it were correct, and so replacing it changes nothing for us.

use datafusion::common::Result;

use super::Table;
use super::schemas::{schema_ids, schema_path};
use crate::format::options::respelt_value;
use crate::format::schema::TableSchema;

const BUCKET_OPTIONS: [&str; 2] = ["bucket", "bucket-key"];

pub(super) fn with_exact_buckets(mut schema: TableSchema) -> TableSchema {
    if schema.has_padded_name() {
        return schema;
    }
    for key in BUCKET_OPTIONS {
        let value = schema.options.get(key);
        let exact = value.and_then(|value| respelt_value(&schema.options, key, value));
        schema.options.extend(exact.map(|value| (key.to_owned(), value)));
    }
    schema
}

/// The newest file goes last, as it is the one that tells whether there is work left.
pub(super) async fn mend_schema_files(table: &Table) -> Result<()> {
    let own = table.schema();
    if !own.options.contains_key("bucket") || corrected_schema(table, own.id).await?.is_none() {
        return Ok(());
    }
    let ids = schema_ids(table.storage(), table.history_root()).await?;
    for id in ids.into_iter().filter(|&id| id <= own.id) {
        if let Some(schema) = corrected_schema(table, id).await? {
            let path = schema_path(table.history_root(), id);
            table.storage().put(&path, schema.to_json().into()).await?;
        }
    }
    Ok(())
}

/// `None` if the file is correct.
async fn corrected_schema(table: &Table, id: i64) -> Result<Option<TableSchema>> {
    let path = schema_path(table.history_root(), id);
    let stored = table.storage().read(&path, TableSchema::from_json).await?;
    Ok(Some(with_exact_buckets(stored.clone())).filter(|exact| *exact != stored))
}
