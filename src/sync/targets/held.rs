//! A target's newest rows, which wait in memory before they go to its writer.
//!
//! Opening a writer reads the store, and must wait for the last commit. Holding rows back keeps
//! both delays away from the log, and lets a row that changes often be looked up without writing a
//! file.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, Int8Array, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, stream};

use super::Target;
use crate::datafile::write::memory_size;
use crate::format::options::MergeEngine;
use crate::format::row_kind::RowKind;
use crate::sync::rows::RowBuilder;
use crate::sync::unchanged::Gaps;
use crate::sync::uncommitted::keys_of;

/// An estimate of the memory that an array takes apart from its values.
const ARRAY_BYTES: usize = 256;

#[derive(Default)]
pub struct HeldChanges {
    pub batches: Vec<(RecordBatch, Option<Int8Array>)>,
    pub bytes: usize,
}

impl HeldChanges {
    pub fn push(&mut self, batch: RecordBatch, kinds: Option<Int8Array>) {
        self.bytes += batch.columns().iter().map(|it| memory_size(it) + ARRAY_BYTES).sum::<usize>();
        self.batches.push((batch, kinds));
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    fn has_deletes(&self) -> bool {
        let mut kinds = self.batches.iter().filter_map(|(_, kinds)| kinds.as_ref());
        kinds.any(|kinds| kinds.values().contains(&RowKind::Delete.code()))
    }

    fn has_any(&self, keys: &HashSet<&[u8]>, identity: &[String]) -> Result<bool> {
        for (batch, _) in &self.batches {
            if keys_of(batch, identity)?.iter().any(|key| keys.contains(key.data())) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn new_rows(&self) -> Result<Vec<RecordBatch>> {
        let new_rows = |(batch, kinds): &(RecordBatch, Option<Int8Array>)| {
            let Some(kinds) = kinds else { return Ok(batch.clone()) };
            let is_new = BooleanArray::from_unary(kinds, |kind| !RowKind::retracts(kind));
            Ok(filter_record_batch(batch, &is_new)?)
        };
        self.batches.iter().map(new_rows).collect()
    }
}

impl Target {
    /// Stored and pending rows, of which the last with each wanted key is that key's current row.
    /// `None` if no key is wanted.
    pub(super) async fn look_up(
        &mut self,
        gaps: &Gaps,
        rows: &RowBuilder,
    ) -> Result<Option<SendableRecordBatchStream>> {
        self.looks_up = true;
        let mut wanted: HashSet<_> = gaps.wanted_keys().collect();
        if wanted.is_empty() {
            return Ok(None);
        }
        let config = self.table.config();
        let last_row_wins = config.merge_engine == MergeEngine::Deduplicate
            && config.sequence_fields.is_empty()
            && config.rowkind_field.is_none();
        let needs_merge = !last_row_wins || self.pending.held.has_deletes();
        if needs_merge && self.pending.held.has_any(&wanted, &gaps.identity)? {
            self.writer().await?;
        }
        let held = self.pending.held.new_rows()?;
        for batch in &held {
            keys_of(batch, &gaps.identity)?.iter().for_each(|key| _ = wanted.remove(key.data()));
        }
        let may_be_written = match gaps.identity == self.table.schema().primary_keys {
            true => self.pending.keys.may_hold(wanted.iter().copied()),
            false => self.pending.writer.is_some(),
        };
        let older = if wanted.is_empty() {
            None
        } else if self.pending.overwrites() || may_be_written {
            return self.scan(gaps.filters(rows)?).await.map(Some);
        } else {
            self.settle().await?;
            let latest = self.table.latest_snapshot().await?;
            Some(self.scan_stored(latest.as_deref(), gaps.filters(rows)?).await?)
        };
        let all = stream::iter(older).flatten().chain(stream::iter(held).map(Ok));
        let schema = Arc::clone(&self.table.schema().arrow_schema());
        Ok(Some(Box::pin(RecordBatchStreamAdapter::new(schema, all))))
    }
}
