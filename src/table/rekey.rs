//! Gives a table another primary key, along with all its rows. Only a sync's rebuild does that.
//!
//! The new files are written first. Then come the schema, and right after it the overwrite. In
//! between, which a crash can prolong, a read would misread the old keys, and is refused instead.

use std::sync::Arc;

use datafusion::common::{Result, exec_err, plan_err};
use itertools::Itertools;

use super::{AllFiles, Table, now_millis};
use crate::format::manifest::ManifestEntry;
use crate::format::schema::TableSchema;

impl Table {
    pub fn can_be_rekeyed(&self) -> bool {
        self.schema_service().is_none()
    }

    /// A handle for writing the new files, under a schema that is not published yet.
    pub fn rekeyed(&self, schema: TableSchema) -> Result<Self> {
        if !self.can_be_rekeyed() {
            return plan_err!(
                "{} needs another key, which a REST catalog cannot give a table: DROP TABLE, and \
                 run the sync again",
                self.name()
            );
        }
        let schema = TableSchema { id: self.schema().id + 1, time_millis: now_millis(), ..schema };
        self.view(Arc::new(schema), self.0.hints.clone(), None)
    }

    /// Publishes the schema of a handle that [`Self::rekeyed`] gave.
    pub async fn publish_key(&self) -> Result<()> {
        match self.publish_schema(self.schema()).await? {
            true => Ok(()),
            false => exec_err!("{} was altered while it was rebuilt", self.name()),
        }
    }

    /// The table under the latest schema that its files fit, if an unfinished rebuild has
    /// published a later one.
    pub async fn before_rekeying(&self) -> Result<Option<Self>> {
        let snapshot = self.latest_snapshot().await?;
        let entries = self.live_entries(snapshot.as_deref(), &AllFiles).await?;
        let Some(written) = self.other_key_among(&entries).await? else { return Ok(None) };
        let mut schemas = self.schemas().await?.into_iter().rev();
        let schema = schemas.find(|schema| schema.has_same_key(&written)).unwrap_or(written);
        self.view(schema, self.0.hints.clone(), None).map(Some)
    }

    pub(super) async fn check_keys_of(&self, entries: &[ManifestEntry]) -> Result<()> {
        match self.other_key_among(entries).await? {
            None => Ok(()),
            Some(_) => exec_err!(
                "a sync has given {} another key than these files have: try again, or if that sync \
                 was interrupted, run it again first",
                self.name()
            ),
        }
    }

    async fn other_key_among(&self, entries: &[ManifestEntry]) -> Result<Option<Arc<TableSchema>>> {
        let own = self.schema();
        let ids = entries.iter().map(|entry| entry.file.schema_id).filter(|id| *id != own.id);
        for id in ids.filter(|_| self.config().sync.source.is_some()).unique().collect_vec() {
            let written = self.schema_at(id).await?;
            if !written.has_same_key(own) {
                return Ok(Some(written));
            }
        }
        Ok(None)
    }
}
