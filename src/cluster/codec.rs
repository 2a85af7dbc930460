//! Encodes the plan of one stage, with our nodes in it.

use std::sync::Arc;

use datafusion::common::{Result, internal_err, not_impl_err};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{AggregateUDF, HigherOrderUDF, ScalarUDF, WindowUDF};
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::packet::{Packer, Unpacker, item, malformed};
use super::remote_task::{RemoteTask, RemoteTaskExec};
use super::scan::ScanForm;
use super::stage_input::{InputForm, ReceivedRows, StageInput, StageInputExec};
use super::{Plan, functions, partitions};
use crate::exec::Scan;
use crate::sql::compat::{PassThroughExec, Withheld};
use crate::table::Table;
use crate::write::task::WriteTask;

/// Descriptions of files repeat themselves, so even the fastest level gains tenfold.
const COMPRESSION_LEVEL: i32 = 1;

/// Tables go by number. They are described apart from the plan, since opening one may have to wait.
#[derive(Serialize, Deserialize)]
enum NodeForm {
    Scan { table: usize, scan: ScanForm },
    Input(InputForm),
    PassThrough,
    RemoteTask { table: usize, task: RemoteTask, values: Vec<usize>, shares: usize },
}

#[derive(Debug, Default)]
struct NodeCodec {
    tables: Mutex<Vec<Table>>,
    sources: Vec<ReceivedRows>,
    unknown_function: Mutex<Option<String>>,
}

/// The bytes, and the tables that they refer to.
pub fn encode(plan: Plan) -> Result<(Vec<u8>, Vec<Table>)> {
    let codec = NodeCodec::default();
    let encoded = physical_plan_to_bytes_with_extension_codec(plan, &codec);
    if let Some(name) = codec.unknown_function.into_inner() {
        return not_impl_err!("executors do not have the function {name}");
    }
    Ok((zstd::encode_all(&*encoded?, COMPRESSION_LEVEL)?, codec.tables.into_inner()))
}

/// Without `sources` the plan can be checked, but not run.
pub fn decode(
    bytes: &[u8],
    tables: Vec<Table>,
    sources: Vec<ReceivedRows>,
    context: &TaskContext,
) -> Result<Plan> {
    let codec = NodeCodec { tables: Mutex::new(tables), sources, ..NodeCodec::default() };
    let bytes = zstd::decode_all(bytes).map_err(malformed)?;
    physical_plan_from_bytes_with_extension_codec(&bytes, context, &codec)
}

impl NodeCodec {
    fn number(&self, table: &Table) -> usize {
        let mut tables = self.tables.lock();
        tables.push(table.clone());
        tables.len() - 1
    }

    fn table(&self, number: usize) -> Result<Table> {
        item(&self.tables.lock(), number).cloned()
    }

    fn form(&self, node: &Plan, packer: &mut Packer) -> Result<NodeForm> {
        if let Some(RemoteTaskExec { table, task, .. }) = node.downcast_ref() {
            let values = match task {
                RemoteTask::Write(task) if let WriteTask::EveryRow(patch) = &**task => {
                    packer.expressions(&patch.values)?
                }
                _ => Vec::new(),
            };
            let table = self.number(table);
            return Ok(NodeForm::RemoteTask {
                table,
                task: task.clone(),
                values,
                shares: partitions(node),
            });
        }
        if node.is::<PassThroughExec>() {
            return Ok(NodeForm::PassThrough);
        }
        if let Some(scan) = Scan::of(node.as_ref()) {
            return Ok(NodeForm::Scan {
                table: self.number(&scan.table),
                scan: ScanForm::of(scan, packer)?,
            });
        }
        match node.downcast_ref() {
            Some(StageInputExec { content: StageInput::Input(index), properties }) => {
                Ok(NodeForm::Input(InputForm::of(*index, properties, packer)?))
            }
            _ => internal_err!("{} cannot be encoded", node.name()),
        }
    }

    fn check_function(&self, is_known: bool, name: &str) -> Result<()> {
        if !is_known {
            *self.unknown_function.lock() = Some(name.to_owned());
        }
        Ok(())
    }
}

impl PhysicalExtensionCodec for NodeCodec {
    fn try_encode(
        &self,
        node: Plan,
        bytes: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let mut packer = Packer::new(self);
        let form = self.form(&node, &mut packer)?;
        packer.finish(&form, bytes)
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        context: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        let unpacker = Unpacker::new(bytes, self, context)?;
        match unpacker.form()? {
            NodeForm::Scan { table, scan } => {
                scan.into_scan(self.table(table)?, &unpacker)?.into_plan()
            }
            NodeForm::PassThrough => {
                Ok(PassThroughExec::over(Arc::clone(item(inputs, 0)?), Withheld::Properties))
            }
            NodeForm::Input(input) => {
                let source = self.sources.get(input.index).cloned();
                let content = source.map_or(StageInput::Input(input.index), StageInput::Received);
                Ok(Arc::new(StageInputExec { content, properties: input.properties(&unpacker)? }))
            }
            NodeForm::RemoteTask { table, mut task, values, shares } => {
                let table = self.table(table)?;
                if let RemoteTask::Write(task) = &mut task
                    && let WriteTask::EveryRow(patch) = Arc::make_mut(task)
                {
                    let schema = table.schema().arrow_schema().project(&patch.inputs)?;
                    patch.values = unpacker.expressions(&values, &schema)?;
                }
                Ok(RemoteTaskExec::plan(&table, task, inputs.first().cloned(), shares))
            }
        }
    }

    fn try_encode_udf(&self, function: &ScalarUDF, _: &mut Vec<u8>) -> Result<()> {
        self.check_function(functions::has_scalar(function), function.name())
    }

    fn try_encode_higher_order_function(
        &self,
        function: &HigherOrderUDF,
        _: &mut Vec<u8>,
    ) -> Result<()> {
        self.check_function(functions::has_higher_order(function), function.name())
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, _: &mut Vec<u8>) -> Result<()> {
        self.check_function(functions::has_aggregate(function), function.name())
    }

    fn try_encode_udwf(&self, function: &WindowUDF, _: &mut Vec<u8>) -> Result<()> {
        self.check_function(functions::has_window(function), function.name())
    }
}
