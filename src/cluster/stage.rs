//! The one node of ours that Ballista sees: a stage's encoded plan, over its inputs.
//!
//! Ballista gives a task its share of a stage by narrowing the leaves that it knows, and would run
//! any other leaf whole in every task. So a stage's first input is a table in memory whose
//! partitions hold their own numbers, and what is left of it tells a task which one to run.

use std::fmt;
use std::sync::Arc;

use ballista_core::serde::BallistaPhysicalExtensionCodec;
use bytes::Bytes;
use datafusion::arrow::array::{AsArray, RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use datafusion::common::{Result, exec_err, internal_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::common::collect;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, InputDistributionRequirements,
    PlanProperties,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use datafusion_proto::protobuf;
use itertools::Itertools;
use prost::Message;

use super::executor::Worker;
use super::packet::{item, malformed};
use super::stage_input::{ReceivedRows, properties};
use super::{Plan, codec, partitions};
use crate::table::Table;
use crate::table::description::Description;

/// Sets our bytes apart from those of Ballista's own nodes.
const MAGIC: &[u8] = b"\0paimon";
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone, Message)]
struct StageForm {
    #[prost(string, tag = "1")]
    version: String,
    #[prost(message, required, tag = "2")]
    schema: protobuf::Schema,
    /// For each input after the first, whether every task reads all of it.
    #[prost(bool, repeated, tag = "3")]
    whole: Vec<bool>,
    #[prost(bytes = "bytes", tag = "4")]
    tables: Bytes,
    #[prost(bytes = "bytes", tag = "5")]
    plan: Bytes,
}

#[derive(Clone)]
pub struct StageExec {
    form: StageForm,
    inputs: Vec<Plan>,
    /// Only on an executor.
    worker: Option<Arc<Worker>>,
    properties: Arc<PlanProperties>,
}

impl StageExec {
    /// The stage that yields the rows of `original`.
    pub fn plan(
        original: &Plan,
        encoded: Vec<u8>,
        tables: &[Table],
        inputs: Vec<(Plan, bool)>,
    ) -> Result<Plan> {
        let (mut inputs, whole): (Vec<_>, _) = inputs.into_iter().unzip();
        inputs.insert(0, numbers(partitions(original))?);
        let tables = tables.iter().map(Table::describe).collect_vec();
        let form = StageForm {
            version: VERSION.to_owned(),
            schema: original.schema().as_ref().try_into().map_err(malformed)?,
            whole,
            tables: serde_json::to_vec(&tables).map_err(malformed)?.into(),
            plan: encoded.into(),
        };
        Self::over(form, original.schema(), inputs, None)
    }

    fn over(
        form: StageForm,
        schema: SchemaRef,
        inputs: Vec<Plan>,
        worker: Option<Arc<Worker>>,
    ) -> Result<Plan> {
        let properties =
            properties(EquivalenceProperties::new(schema), partitions(item(&inputs, 0)?));
        Ok(Arc::new(Self { form, inputs, worker, properties }))
    }

    /// Starts the task's `share`th partition.
    pub async fn start(
        &self,
        share: usize,
        worker: &Worker,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        if self.form.version != VERSION {
            let session = &self.form.version;
            return exec_err!(
                "an executor runs version {VERSION} and the session {session}: use one"
            );
        }
        let numbers = collect(self.inputs[0].execute(share, Arc::clone(&context))?).await?;
        let numbers = numbers
            .iter()
            .filter_map(|batch| batch.columns().first()?.as_primitive_opt::<UInt64Type>());
        let numbers = numbers.flat_map(|column| column.values()).map(|&n| n as usize).collect_vec();
        let [partition] = numbers[..] else { return internal_err!("a task has no partition") };
        let mut tables = Vec::new();
        for table in
            serde_json::from_slice::<Vec<Description>>(&self.form.tables).map_err(malformed)?
        {
            tables.push(worker.open(table).await?);
        }
        let plan = codec::decode(&self.form.plan, tables, self.sources(share)?, &context)?;
        log::info!("running part {} of {}: {}", partition + 1, partitions(&plan), outline(&plan));
        plan.execute(partition, context)
    }

    fn sources(&self, share: usize) -> Result<Vec<ReceivedRows>> {
        let source = |(rows, &is_whole): (&Plan, &bool)| {
            if is_whole {
                let gathered = rows.downcast_ref().map_or(rows, CoalescePartitionsExec::input);
                return Ok(ReceivedRows { rows: Arc::clone(gathered), only: None });
            }
            if partitions(rows) != partitions(&self.inputs[0]) {
                return internal_err!("a task got the input of other tasks");
            }
            Ok(ReceivedRows { rows: Arc::clone(rows), only: Some(share) })
        };
        self.inputs[1..].iter().zip(&self.form.whole).map(source).collect()
    }
}

fn numbers(partitions: usize) -> Result<Plan> {
    let schema = Arc::new(Schema::new(vec![Field::new("partition", DataType::UInt64, false)]));
    let partition = |number| {
        let column = Arc::new(UInt64Array::from(vec![number]));
        RecordBatch::try_new(Arc::clone(&schema), vec![column]).map(|batch| vec![batch])
    };
    let numbers: Vec<_> = (0..partitions as u64).map(partition).try_collect()?;
    Ok(MemorySourceConfig::try_new_exec(&numbers, schema, None)?)
}

/// The names of the nodes, which unlike EXPLAIN show no value.
fn outline(plan: &Plan) -> String {
    let below = plan.children().into_iter().map(outline);
    std::iter::once(plan.name().to_owned()).chain(below).join(" < ")
}

impl fmt::Debug for StageExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for StageExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: bytes={}", self.name(), self.form.plan.len())
    }
}

impl ExecutionPlan for StageExec {
    fn name(&self) -> &'static str {
        "PaimonStageExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    /// Ballista does not narrow an input that has to be a single partition.
    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        let distribution = |is_whole: &bool| match is_whole {
            true => Distribution::SinglePartition,
            false => Distribution::UnspecifiedDistribution,
        };
        InputDistributionRequirements::new(
            [false].iter().chain(&self.form.whole).map(distribution).collect(),
        )
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.inputs.len()]
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        Self::over(self.form.clone(), self.schema(), inputs, self.worker.clone())
    }

    holds_no_expressions!();

    fn execute(
        &self,
        share: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        match &self.worker {
            Some(worker) => Ok(Arc::clone(worker).run(self.clone(), share, &context)),
            None => internal_err!("a stage runs only on an executor"),
        }
    }
}

/// What the session, the scheduler and the executors give Ballista as its codec.
#[derive(Debug, Default)]
pub struct StageCodec {
    worker: Option<Arc<Worker>>,
    ballista: BallistaPhysicalExtensionCodec,
}

impl StageCodec {
    pub fn for_executor(worker: Worker) -> Self {
        Self { worker: Some(Arc::new(worker)), ..Self::default() }
    }
}

impl PhysicalExtensionCodec for StageCodec {
    fn try_encode(
        &self,
        node: Plan,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let Some(stage) = node.downcast_ref::<StageExec>() else {
            return self.ballista.try_encode(node, bytes, converter);
        };
        bytes.extend(MAGIC);
        stage.form.encode(bytes).map_err(malformed)
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        let Some(bytes) = bytes.strip_prefix(MAGIC) else {
            return self.ballista.try_decode(bytes, inputs, context, converter);
        };
        let form = StageForm::decode(bytes).map_err(malformed)?;
        let schema = Schema::try_from(&form.schema).map_err(malformed)?;
        StageExec::over(form, Arc::new(schema), inputs.to_vec(), self.worker.clone())
    }
}
