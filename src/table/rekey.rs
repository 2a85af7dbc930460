//! Gives a table another primary key, along with all its rows. Only a sync's rebuild does that.
//!
//! The new files are written first. Then come the schema, and right after it the overwrite. In
//! between, which a crash can prolong, a read would misread the old keys, and is refused instead.

use std::sync::Arc;

use datafusion::common::{Result, exec_err, plan_err};
use itertools::Itertools;

use super::{AllFiles, Table};
use crate::format::manifest::ManifestEntry;
use crate::format::schema::TableSchema;

pub fn can_be_rekeyed(table: &Table) -> bool {
    table.schema_history().keeper(table).is_none()
}

/// A handle for writing the new files, under a schema that is not published yet.
pub fn rekeyed(table: &Table, schema: TableSchema) -> Result<Table> {
    if let Some(keeper) = table.schema_history().keeper(table) {
        return plan_err!(
            "{} needs another key, which a {keeper} cannot give a table: DROP TABLE, and \
                 run the sync again",
            table.name()
        );
    }
    let schema = TableSchema {
        id: table.schema().id + 1,
        time_millis: table.environment().now_millis(),
        ..schema
    };
    table.view(Arc::new(schema), table.0.hints.clone(), None)
}

/// Publishes the schema of a handle that [`Table::rekeyed`] gave.
pub async fn publish_key(table: &Table) -> Result<()> {
    match table.publish_schema(table.schema()).await? {
        true => Ok(()),
        false => exec_err!("{} was altered while it was rebuilt", table.name()),
    }
}

/// The table under the latest schema that its files fit, if an unfinished rebuild has
/// published a later one.
pub async fn before_rekeying(table: &Table) -> Result<Option<Table>> {
    let snapshot = table.latest_snapshot().await?;
    let entries = table.live_entries(snapshot.as_deref(), &AllFiles).await?;
    let Some(written) = other_key_among(table, &entries).await? else { return Ok(None) };
    let mut schemas = table.schemas().await?.into_iter().rev();
    let schema = schemas.find(|schema| schema.has_same_key(&written)).unwrap_or(written);
    table.view(schema, table.0.hints.clone(), None).map(Some)
}

pub(super) async fn check_keys_of(table: &Table, entries: &[ManifestEntry]) -> Result<()> {
    match other_key_among(table, entries).await? {
        None => Ok(()),
        Some(_) => exec_err!(
            "a sync has given {} another key than these files have: try again, or if that sync \
                 was interrupted, run it again first",
            table.name()
        ),
    }
}

async fn other_key_among(
    table: &Table,
    entries: &[ManifestEntry],
) -> Result<Option<Arc<TableSchema>>> {
    let own = table.schema();
    let ids = entries.iter().map(|entry| entry.file.schema_id).filter(|id| *id != own.id);
    for id in ids.filter(|_| table.config().sync.source.is_some()).unique().collect_vec() {
        let written = table.schema_at(id).await?;
        if !written.has_same_key(own) {
            return Ok(Some(written));
        }
    }
    Ok(None)
}
