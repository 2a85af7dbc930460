//! Counts the rows that a session writes, while its statements still run.
//!
//! The counters travel in the session's configuration, which every task has.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionConfig;
use futures::TryStreamExt;

/// What a session has done so far in this process, from
/// [`PaimonSession::activity`](crate::PaimonSession::activity).
///
/// The counts only grow. They include work that is not committed, or that had to be redone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Activity {
    /// Rows taken in by inserts, syncs and other writes of new rows.
    pub rows_written: u64,
    /// Rows that compactions have put into new files.
    pub rows_compacted: u64,
}

#[derive(Default)]
struct Counters {
    written: AtomicU64,
    compacted: AtomicU64,
}

pub fn start_counting(config: &mut SessionConfig) {
    if config.get_extension::<Counters>().is_none() {
        config.set_extension(Arc::new(Counters::default()));
    }
}

pub fn so_far(config: &SessionConfig) -> Activity {
    let counters = config.get_extension::<Counters>().unwrap_or_default();
    Activity {
        rows_written: counters.written.load(Ordering::Relaxed),
        rows_compacted: counters.compacted.load(Ordering::Relaxed),
    }
}

pub(super) fn count_written(rows: usize, context: &TaskContext) {
    if let Some(counters) = context.session_config().get_extension::<Counters>() {
        counters.written.fetch_add(rows as u64, Ordering::Relaxed);
    }
}

pub(super) fn count_compacted(
    rows: SendableRecordBatchStream,
    context: &TaskContext,
) -> SendableRecordBatchStream {
    let Some(counters) = context.session_config().get_extension::<Counters>() else { return rows };
    let schema = rows.schema();
    let counted = rows.inspect_ok(move |batch| {
        counters.compacted.fetch_add(batch.num_rows() as u64, Ordering::Relaxed);
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, counted))
}
