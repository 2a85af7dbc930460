//! What every statement that writes yields: one row, with the number of rows that it changed.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{Partitioning, PlanProperties};

pub fn count_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("count", DataType::UInt64, false)]))
}

pub fn count_properties() -> Arc<PlanProperties> {
    let (known, one) =
        (EquivalenceProperties::new(count_schema()), Partitioning::UnknownPartitioning(1));
    Arc::new(PlanProperties::new(known, one, EmissionType::Final, Boundedness::Bounded))
}

pub fn count_stream(
    rows: impl Future<Output = Result<u64>> + Send + 'static,
) -> SendableRecordBatchStream {
    let batch = async {
        let count = Arc::new(UInt64Array::from(vec![rows.await?]));
        Ok(RecordBatch::try_new(count_schema(), vec![count])?)
    };
    Box::pin(RecordBatchStreamAdapter::new(count_schema(), futures::stream::once(batch)))
}
