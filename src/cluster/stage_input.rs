//! The leaf of a stage that yields the rows of another stage.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{AcrossPartitions, ConstExpr, EquivalenceProperties};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::packet::{Packer, SortForm, Unpacker};
use super::{Plan, failure};

pub struct StageInputExec {
    pub content: StageInput,
    pub properties: Arc<PlanProperties>,
}

pub enum StageInput {
    /// One of the stage's inputs, by number.
    Input(usize),
    /// The same, in a task.
    Received(ReceivedRows),
}

#[derive(Clone, Debug)]
pub struct ReceivedRows {
    pub rows: Plan,
    /// The one partition that is this task's, unless the task reads them all.
    pub only: Option<usize>,
}

/// What is known of an input's rows. Windows and aggregations are built from that again.
#[derive(Serialize, Deserialize)]
pub struct InputForm {
    pub index: usize,
    schema: usize,
    partitions: usize,
    orderings: Vec<Vec<SortForm>>,
    equal: Vec<Vec<usize>>,
    /// Each with whether all partitions have the same value.
    constants: Vec<(usize, bool)>,
}

impl InputForm {
    pub fn of(index: usize, properties: &PlanProperties, packer: &mut Packer) -> Result<Self> {
        let known = properties.equivalence_properties();
        let mut constants = Vec::new();
        for ConstExpr { expr, across_partitions } in known.constants() {
            let is_uniform = across_partitions != AcrossPartitions::Heterogeneous;
            constants.push((packer.expression(&expr)?, is_uniform));
        }
        Ok(Self {
            index,
            schema: packer.schema(known.schema())?,
            partitions: properties.partitioning.partition_count(),
            orderings: known.oeq_class().iter().map(|one| packer.ordering(one)).try_collect()?,
            equal: known
                .eq_group()
                .iter()
                .map(|one| packer.expressions(one.iter()))
                .try_collect()?,
            constants,
        })
    }

    pub fn properties(&self, unpacker: &Unpacker) -> Result<Arc<PlanProperties>> {
        let schema = Arc::new(unpacker.schema(self.schema)?);
        let mut known = EquivalenceProperties::new(Arc::clone(&schema));
        for class in &self.equal {
            for (left, right) in unpacker.expressions(class, &schema)?.into_iter().tuple_windows() {
                known.add_equal_conditions(left, right)?;
            }
        }
        for &(constant, is_uniform) in &self.constants {
            let across = match is_uniform {
                true => AcrossPartitions::Uniform(None),
                false => AcrossPartitions::Heterogeneous,
            };
            known
                .add_constants([ConstExpr::new(unpacker.expression(constant, &schema)?, across)])?;
        }
        for ordering in &self.orderings {
            known.add_ordering(unpacker.ordering(ordering, &schema)?);
        }
        Ok(properties(known, self.partitions))
    }
}

pub fn properties(known: EquivalenceProperties, partitions: usize) -> Arc<PlanProperties> {
    let partitioning = Partitioning::UnknownPartitioning(partitions);
    let (emission, boundedness) = (EmissionType::Incremental, Boundedness::Bounded);
    Arc::new(PlanProperties::new(known, partitioning, emission, boundedness))
}

/// The first columns of each batch, under exactly this schema.
pub fn conformed(rows: SendableRecordBatchStream, schema: SchemaRef) -> SendableRecordBatchStream {
    let wanted = Arc::clone(&schema);
    let batches = rows.map(move |batch| {
        let batch = batch?;
        let columns = batch.columns().iter().take(wanted.fields().len()).cloned().collect();
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(Arc::clone(&wanted), columns, &options)?)
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, batches))
}

impl fmt::Debug for StageInputExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for StageInputExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for StageInputExec {
    fn name(&self) -> &'static str {
        "StageInputExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    holds_no_expressions!();

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let StageInput::Received(ReceivedRows { rows, only }) = &self.content else {
            return internal_err!("the input of a stage is read outside a task");
        };
        let rows = rows.execute(only.unwrap_or(partition), context)?;
        let rows = RecordBatchStreamAdapter::new(rows.schema(), rows.map_err(failure::of_input));
        Ok(conformed(Box::pin(rows), self.schema()))
    }
}
