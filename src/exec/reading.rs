//! The state that one partition of a scan shares among its readers.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int8Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use futures::stream::BoxStream;
use itertools::Itertools;

use super::metrics::ScanMetrics;
use super::scan::{Scan, ScanColumn};

use crate::datafile::read::{Budget, FileAccess, Predicate, filter_columns};
use crate::format::row_kind::RowKind;
use crate::merge::keys::pack;

/// The most that the readers of one partition hold, however many runs they merge.
const MAX_BYTES: usize = 512 << 20;
/// The part of a limited pool that a scan takes. The rest is for the operators above it.
const POOL_SHARE: usize = 4;

/// Columns of equal length. There may be none.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub columns: Vec<ArrayRef>,
    pub rows: usize,
}

pub type Batches = BoxStream<'static, Result<Batch>>;

impl Batch {
    /// Removes and returns the first rows.
    pub fn take_front(&mut self, rows: usize) -> Self {
        if rows == self.rows {
            return std::mem::take(self);
        }
        let slice = |start, rows| Self {
            columns: self.columns.iter().map(|column| column.slice(start, rows)).collect(),
            rows,
        };
        let front = slice(0, rows);
        *self = slice(rows, self.rows - rows);
        front
    }

    pub fn project(&self, positions: &[usize]) -> Self {
        let columns = positions.iter().map(|&position| Arc::clone(&self.columns[position]));
        Self { columns: columns.collect(), rows: self.rows }
    }

    pub fn filter(&self, mask: &BooleanBuffer) -> Result<Self> {
        Ok(Self { columns: filter_columns(&self.columns, mask)?, rows: mask.count_set_bits() })
    }
}

/// What one partition of a scan reads with.
pub struct Reading {
    pub scan: Arc<Scan>,
    pub storage: FileAccess,
    pub budget: Budget,
    pub metrics: ScanMetrics,
    /// Empty. Each reader accounts for itself under the same name.
    pub reservation: MemoryReservation,
    pub filter: Option<Predicate>,
    /// The scan's columns, then those that only the filter needs.
    pub columns: Vec<ScanColumn>,
    /// Where the filter's fields are among `columns`.
    filter_inputs: Vec<usize>,
}

impl Reading {
    /// `streams` is how many streams of tasks will be open at once.
    pub fn new(
        scan: Arc<Scan>,
        context: &TaskContext,
        consumer: MemoryConsumer,
        metrics: ScanMetrics,
        streams: usize,
    ) -> Result<Self> {
        let storage = scan.file_access(context, metrics.bytes_read.clone())?;
        let bytes = match context.memory_pool().memory_limit() {
            MemoryLimit::Finite(limit) => MAX_BYTES.min(limit / POOL_SHARE / scan.partitions),
            MemoryLimit::Infinite | MemoryLimit::Unknown => MAX_BYTES,
        };
        let batch_rows = context.session_config().batch_size().max(1);
        let budget = Budget {
            batch_rows: match scan.fetch {
                Some(fetch) if scan.filters.is_empty() => batch_rows.min(fetch.max(1024)),
                _ => batch_rows,
            },
            bytes: bytes / streams.max(1),
            may_stop_early: scan.fetch.is_some(),
        };
        let filter = Predicate::all(scan.filters.iter().cloned(), &scan.schema.fields)?;
        let mut columns = scan.columns.clone();
        let inputs = filter.as_ref().map(|filter| ScanColumn::of_fields(&filter.fields));
        let filter_inputs = place(&mut columns, inputs.unwrap_or_default());
        let reservation = consumer.register(context.memory_pool());
        Ok(Self { scan, storage, budget, metrics, reservation, filter, columns, filter_inputs })
    }

    /// From a batch of [`Reading::columns`] to the rows and columns that the scan yields.
    pub fn finish(&self, mut batch: Batch) -> Result<Batch> {
        let Some(filter) = &self.filter else { return Ok(batch) };
        let mask = filter.evaluate(batch.project(&self.filter_inputs).columns, batch.rows)?;
        batch.columns.truncate(self.scan.columns.len());
        batch.filter(&mask)
    }
}

/// The positions of `wanted` among `columns`, to which the missing ones are added.
pub fn place(
    columns: &mut Vec<ScanColumn>,
    wanted: impl IntoIterator<Item = ScanColumn>,
) -> Vec<usize> {
    let position = |wanted| {
        columns.iter().position(|&column| column == wanted).unwrap_or_else(|| {
            columns.push(wanted);
            columns.len() - 1
        })
    };
    wanted.into_iter().map(position).collect()
}

/// The rows that are not retractions.
pub fn additions(kinds: &Int8Array) -> BooleanBuffer {
    pack(&kinds.values().iter().map(|&kind| !RowKind::retracts(kind)).collect_vec())
}
