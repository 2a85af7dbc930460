//! TRUNCATE in the source: empties the target, or takes one shard's rows out of it.

use datafusion::arrow::array::{AsArray, BooleanArray, Int8Array, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use futures::TryStreamExt;

use super::{Replaces, Target};
use crate::format::options::MergeEngine;
use crate::format::row_kind::RowKind;
use crate::source::SourceName;
use crate::sync::origin::{SHARD_DATABASE, SHARD_TABLE};

impl Target {
    /// Nothing may be pending but earlier rows of the same transaction.
    pub(super) async fn truncate(&mut self, tables: &[&SourceName]) -> Result<()> {
        if !self.plan.merges_shards() {
            if let Some(writer) = self.pending.writer.take() {
                writer.abort().await;
            }
            (self.pending.held, self.pending.removals) = Default::default();
            self.pending.replaces = Replaces::Everything;
            return Ok(());
        }
        if self.pending.has_rows() {
            return exec_err!(
                "cannot follow a TRUNCATE of {} late in a very large transaction, as {} has other shards too",
                tables[0],
                self.table.name()
            );
        }
        let Some(snapshot) = self.table.latest_snapshot().await? else { return Ok(()) };
        // Where a -D does not simply remove its row, the other shards' rows are written anew. Under
        // `sequence.field`, a -D would also hide the rows that the shard gets next.
        let config = self.table.config();
        let deletes = self.table.schema().is_keyed()
            && config.merge_engine == MergeEngine::Deduplicate
            && !config.ignore_delete
            && config.rowkind_field.is_none()
            && config.sequence_fields.is_empty();
        let mut stored = self.scan_stored(Some(&snapshot), Vec::new()).await?;
        if !deletes {
            self.pending.replaces = Replaces::Snapshot(snapshot);
        }
        while let Some(batch) = stored.try_next().await? {
            let batch = filter_record_batch(&batch, &of_shards(&batch, tables, deletes)?)?;
            let kinds =
                deletes.then(|| Int8Array::from_value(RowKind::Delete.code(), batch.num_rows()));
            self.write(batch, kinds).await?;
        }
        Ok(())
    }
}

/// A mask of the rows from `shards`, or with `wanted` false of all other rows.
fn of_shards(batch: &RecordBatch, shards: &[&SourceName], wanted: bool) -> Result<BooleanArray> {
    let names = |column| {
        let names = batch.column_by_name(column).and_then(|names| names.as_string_view_opt());
        names.ok_or_else(|| {
            exec_datafusion_err!(
                "cannot truncate a shard: its target has no string column {column}"
            )
        })
    };
    let is_of = |(database, table): (Option<&str>, Option<&str>)| {
        shards.iter().any(|shard| database == Some(&shard.database) && table == Some(&shard.table))
    };
    Ok(names(SHARD_DATABASE)?
        .iter()
        .zip(names(SHARD_TABLE)?)
        .map(|row| Some(is_of(row) == wanted))
        .collect())
}
