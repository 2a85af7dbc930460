//! Sorts a stream with DataFusion's own sort, which spills under a memory limit.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::memory_pool::{FairSpillPool, MemoryLimit};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{EmptyRecordBatchStream, ExecutionPlan};
use parking_lot::Mutex;

/// `order` has the place of each column to sort by.
pub fn sorted(
    rows: SendableRecordBatchStream,
    order: impl IntoIterator<Item = (usize, SortOptions)>,
    context: Arc<TaskContext>,
) -> Result<SendableRecordBatchStream> {
    let schema = rows.schema();
    let order = order.into_iter().map(|(place, options)| {
        PhysicalSortExpr::new(Arc::new(Column::new(schema.field(place).name(), place)), options)
    });
    let Some(order) = LexOrdering::new(order) else { return Ok(rows) };
    let input =
        Arc::new(OneShotStream { schema: Arc::clone(&schema), rows: Mutex::new(Some(rows)) });
    let input = StreamingTableExec::try_new(schema, vec![input], None, [], false, None)?;
    SortExec::new(order, Arc::new(input)).execute(0, context)
}

/// A context in which a sort spills beyond `bytes`, unless there is a memory limit already.
pub fn limited_to(bytes: usize, context: &TaskContext) -> Result<Arc<TaskContext>> {
    let (mut runtime, mut config) = (
        RuntimeEnvBuilder::from_runtime_env(&context.runtime_env()),
        context.session_config().clone(),
    );
    match context.memory_pool().memory_limit() {
        // A sort sets memory aside for merging its spills, by default more than a small limit has.
        MemoryLimit::Finite(limit) => {
            let reserved = &mut config.options_mut().execution.sort_spill_reservation_bytes;
            *reserved = (limit / 8).min(*reserved);
        }
        _ => runtime = runtime.with_memory_pool(Arc::new(FairSpillPool::new(bytes))),
    }
    let limited = TaskContext::default().with_session_config(config);
    Ok(Arc::new(limited.with_runtime(runtime.build_arc()?)))
}

/// A stream as the input of a plan that runs once.
struct OneShotStream {
    schema: SchemaRef,
    rows: Mutex<Option<SendableRecordBatchStream>>,
}

impl fmt::Debug for OneShotStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the rows to sort")
    }
}

impl PartitionStream for OneShotStream {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let nothing = || Box::pin(EmptyRecordBatchStream::new(Arc::clone(&self.schema))) as _;
        self.rows.lock().take().unwrap_or_else(nothing)
    }
}
