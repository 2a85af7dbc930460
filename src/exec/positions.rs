//! What writers ask of a scan without running it: where some of its stored rows are.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::group::OpenGroup;
use super::lookup::{self, Searched};
use super::metrics::ScanMetrics;
use super::reading::{Batch, Reading};
use super::scan::Scan;
use super::stored_masks;

impl Scan {
    /// For each group, the rows that hold one of `keys`, which are sorted and distinct.
    pub async fn rows_with_keys(
        self,
        keys: SendableRecordBatchStream,
        context: &TaskContext,
    ) -> Result<Vec<RoaringBitmap>> {
        let (reading, searched, width) = self.open(context)?;
        let keys = keys.map_ok(|it| Batch { rows: it.num_rows(), columns: it.columns().to_vec() });
        lookup::positions(&reading, keys.boxed(), &searched, width).await
    }

    /// For each group, the rows that hold a key of one of the groups of `newer`.
    pub async fn rows_replaced_by(
        self,
        newer: &Self,
        context: &TaskContext,
    ) -> Result<Vec<RoaringBitmap>> {
        let (reading, searched, width) = self.open(context)?;
        stored_masks::replaced(&reading, &newer.groups().cloned().collect_vec(), &searched, width)
            .await
    }

    /// The rows that the scan leaves out, by the index of their group. `None` if only a merge can
    /// tell.
    pub async fn hidden_rows(
        self,
        context: &TaskContext,
    ) -> Result<Option<Vec<(u32, RoaringBitmap)>>> {
        if self.merged_sections().next().is_some() {
            return Ok(None);
        }
        let ((reading, searched, _), mut hidden) = (self.open(context)?, Vec::new());
        for (group, rows) in searched {
            let counted =
                stored_masks::counted(&OpenGroup::new(&reading, &group, false), rows).await?;
            hidden.push((group.index, counted.left_out().to_bitmap()));
        }
        Ok(Some(hidden))
    }

    /// Also returns how many jobs may run at once.
    fn open(self, context: &TaskContext) -> Result<(Arc<Reading>, Vec<Searched>, usize)> {
        let whole = self.groups().map(|group| (Arc::clone(group), 0..group.rows())).collect();
        let width = context.session_config().target_partitions() + 1;
        let metrics = ScanMetrics::new(&Default::default(), 0);
        let consumer = MemoryConsumer::new("Paimon key lookup");
        let reading = Reading::new(Arc::new(self), context, consumer, metrics, width)?;
        Ok((Arc::new(reading), whole, width))
    }
}
