//! The retractions that still matter when no older version of their key is left.
//!
//! Java's full compaction drops all retractions, which changes what the key's next version yields.
//! Java's reads skip a retraction in any level, so a file that keeps one still reads the same
//! there.

use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::Int8Type;
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::StreamExt;

use crate::format::options::{ChangelogProducer, MergeEngine, TableConfig};
use crate::format::row_kind::RowKind;

/// Which kinds of retraction are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lingering {
    None,
    /// A `-U` is subtracted from the next version, while a `-D` only removes the row.
    UpdateBefore,
    All,
}

impl Lingering {
    /// The retractions that a compaction keeps.
    pub fn of(config: &TableConfig) -> Self {
        // Java's `FullChangelogMergeFunctionWrapper` would take a retraction for the key's old row,
        // and paimon-rust counts every row that no deletion vector marks. Under sequence groups, a
        // retraction that holds a folded aggregate would be retracted a second time.
        let misleads = config.changelog_producer == ChangelogProducer::FullCompaction
            || config.deletion_vectors
            || !config.sequence_groups.is_empty() && !config.aggregates.is_empty();
        if config.ignore_delete || misleads {
            Self::None
        } else if config.sequence_fields.is_empty() && config.sequence_groups.is_empty() {
            Self::subtracted(config)
        } else {
            Self::All
        }
    }

    /// The retractions that are subtracted from their key's next version.
    pub fn subtracted(config: &TableConfig) -> Self {
        match config.merge_engine {
            MergeEngine::Aggregation if config.remove_record_on_delete => Self::UpdateBefore,
            MergeEngine::Aggregation => Self::All,
            _ => Self::None,
        }
    }

    pub fn keeps(self, kind: i8) -> bool {
        match self {
            Self::None => !RowKind::retracts(kind),
            Self::UpdateBefore => kind != RowKind::Delete.code(),
            Self::All => true,
        }
    }

    /// Drops the other retractions from rows whose last column is their kind.
    pub fn filter(self, rows: SendableRecordBatchStream) -> SendableRecordBatchStream {
        let keeps = move |kind: i8| self.keeps(kind);
        let schema = rows.schema();
        let kept = rows.map(move |batch| {
            let batch = batch?;
            let kinds = batch.column(batch.num_columns() - 1).as_primitive::<Int8Type>();
            Ok(filter_record_batch(&batch, &BooleanArray::from_unary(kinds, keeps))?)
        });
        let has_rows = |batch: &Result<RecordBatch>| {
            std::future::ready(!batch.as_ref().is_ok_and(|batch| batch.num_rows() == 0))
        };
        Box::pin(RecordBatchStreamAdapter::new(schema, kept.filter(has_rows)))
    }
}
