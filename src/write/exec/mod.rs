//! INSERT as plan nodes: `WriteExec` turns rows into files, and `CommitExec` publishes them.

mod commit;
mod write;

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, ScalarValue};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::{ExecutionPlan, Partitioning, PlanProperties};

use self::commit::CommitExec;
pub(super) use self::commit::count_schema;
pub(super) use self::write::WriteExec;
use crate::format::snapshot::Snapshot;
use crate::table::Table;
use crate::table::commit::Overwrite;

#[derive(Clone, Debug, PartialEq)]
pub enum InsertMode {
    Append,
    /// Replaces partitions, as `dynamic-partition-overwrite` says. A `PARTITION` clause gives
    /// values for some partition columns, by their place among those columns.
    Overwrite {
        static_partition: Vec<(usize, ScalarValue)>,
    },
    /// Replaces every row of the table.
    ReplaceAll,
}

impl InsertMode {
    /// The partitions that an overwrite replaces, unless its rows decide that.
    fn fixed_partitions(&self, table: &Table) -> Option<Overwrite> {
        let Self::Overwrite { static_partition } = self else { return Some(Overwrite::All) };
        let has_dynamic_part = static_partition.len() < table.schema().partition_keys.len();
        if has_dynamic_part && table.config().dynamic_partition_overwrite {
            None
        } else if static_partition.is_empty() {
            Some(Overwrite::All)
        } else {
            Some(Overwrite::Matching(vec![static_partition.clone()]))
        }
    }
}

/// `input` has the table's columns in order, in any types that fit. The plan yields a `count`.
pub fn plan_insert(
    table: &Table,
    input: Arc<dyn ExecutionPlan>,
    mode: InsertMode,
) -> Result<Arc<dyn ExecutionPlan>> {
    Ok(Arc::new(commit_node(table, input, mode)?))
}

/// For an `input` that reads the table itself, at `read` or later. It conflicts with any change
/// to the table since then, which it would otherwise miss or overwrite.
pub fn plan_insert_from_itself(
    table: &Table,
    input: Arc<dyn ExecutionPlan>,
    mode: InsertMode,
    read: Option<Arc<Snapshot>>,
) -> Result<Arc<dyn ExecutionPlan>> {
    Ok(Arc::new(commit_node(table, input, mode)?.depending_on(read)))
}

fn commit_node(
    table: &Table,
    input: Arc<dyn ExecutionPlan>,
    mode: InsertMode,
) -> Result<CommitExec> {
    table.check_writable()?;
    let write = WriteExec::new(table.clone(), input, mode.clone());
    Ok(CommitExec::new(table.clone(), Arc::new(write), mode))
}

pub(super) fn properties(schema: SchemaRef, partitions: usize) -> Arc<PlanProperties> {
    let partitioning = Partitioning::UnknownPartitioning(partitions);
    Arc::new(PlanProperties::new(
        EquivalenceProperties::new(schema),
        partitioning,
        EmissionType::Final,
        Boundedness::Bounded,
    ))
}
