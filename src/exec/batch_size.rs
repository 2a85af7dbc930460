//! Runs a plan with batches that hold fewer rows where its tables' rows are large.
//!
//! DataFusion's operators gather rows until they have the session's batch size, whatever those
//! weigh. A scan that keeps to its budget is therefore not enough.

use std::cmp::Reverse;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType as ArrowType;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::metrics::Count;
use futures::future::{join_all, try_join_all};
use itertools::Itertools;

use super::Plan;
use super::scan::{GroupMember, Scan};
use crate::table::is_outage;

const MAX_BATCH_BYTES: usize = 64 << 20;
/// A limited pool has room for this many batches, since each operator of each partition holds some.
const BATCHES_IN_POOL: usize = 64;
/// How many files of a scan are asked for the size of their rows.
const SAMPLED_FILES: usize = 8;

/// In place of DataFusion's `execute_stream`.
pub async fn execute(plan: Plan, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
    let rows = batch_rows(&plan, &context).await?;
    if rows >= context.session_config().batch_size() {
        return execute_stream(plan, context);
    }
    // A filter takes its batch size when it is planned.
    let plan = plan.transform_up(|node| {
        Ok(match node.downcast_ref::<FilterExec>() {
            Some(filter) => Transformed::yes(Arc::new(filter.with_batch_size(rows)?) as _),
            None => Transformed::no(node),
        })
    })?;
    let smaller = TaskContext::new(
        context.task_id(),
        context.session_id(),
        context.session_config().clone().with_batch_size(rows),
        context.scalar_functions().clone(),
        context.higher_order_functions().clone(),
        context.aggregate_functions().clone(),
        context.window_functions().clone(),
        context.runtime_env(),
    );
    execute_stream(plan.data, Arc::new(smaller))
}

/// How many rows a batch of this plan can afford. It is at most the session's batch size.
pub async fn batch_rows(plan: &Plan, context: &TaskContext) -> Result<usize> {
    let batch_bytes = match context.memory_pool().memory_limit() {
        MemoryLimit::Finite(limit) => MAX_BATCH_BYTES.min(limit / BATCHES_IN_POOL),
        MemoryLimit::Infinite | MemoryLimit::Unknown => MAX_BATCH_BYTES,
    };
    let sizes = scans(plan).into_iter().map(|scan| row_bytes(scan, batch_bytes, context));
    let row_bytes = try_join_all(sizes.collect_vec()).await?.into_iter().max().unwrap_or(0);
    let affordable = batch_bytes.checked_div(row_bytes).unwrap_or(usize::MAX);
    Ok(affordable.min(context.session_config().batch_size()).max(1))
}

fn scans(plan: &Plan) -> Vec<&Arc<Scan>> {
    match Scan::of(plan.as_ref()) {
        Some(scan) => vec![scan],
        None => plan.children().into_iter().flat_map(scans).collect(),
    }
}

/// The bytes of a row's columns that have no fixed width, in the file where they are largest.
async fn row_bytes(scan: &Scan, batch_bytes: usize, context: &TaskContext) -> Result<usize> {
    let varies = |kind: ArrowType| kind.primitive_width().is_none() && kind != ArrowType::Boolean;
    let fields = scan.field_ids().filter_map(|id| scan.schema.field_by_id(id));
    let fields = fields.filter(|field| varies(field.data_type.to_arrow())).cloned().collect_vec();
    let holds_one = |member: &&GroupMember| fields.iter().any(|field| member.holds(field.id));
    let members = scan.groups().flat_map(|group| &group.members).filter(holds_one);
    let sample = members.k_smallest_by_key(SAMPLED_FILES, |it| Reverse(it.file.stored_row_bytes()));
    let storage = scan.file_access(context, Count::new())?;
    // The scan finds these footers in the cache, so they cost no further request.
    let opened = sample.map(|member| member.file.open(&storage, scan.prunes_pages()));
    let mut largest = 0;
    for file in join_all(opened.collect_vec()).await {
        match file {
            Ok(file) => largest = largest.max(file.row_bytes(&fields, batch_bytes)),
            Err(error) if is_outage(&error) => return Err(error),
            // A damaged file is an error only if the scan comes to need it.
            Err(_) => {}
        }
    }
    Ok(largest)
}
