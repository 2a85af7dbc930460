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
use super::scan::ScanForm;
use super::standin::{Content, InputForm, Source, Standin};
use super::{Plan, functions, partitions};
use crate::sql::compat::{PassThroughExec, Withheld};
use crate::table::Table;
use crate::write::errand::{Errand, ErrandExec};

/// Descriptions of files repeat themselves, so even the fastest level gains tenfold.
const COMPRESSION_LEVEL: i32 = 1;

/// Tables go by number. They are described apart from the plan, since opening one may have to wait.
#[derive(Serialize, Deserialize)]
enum Form {
    Scan { table: usize, scan: ScanForm },
    Input(InputForm),
    PassThrough,
    Errand { table: usize, errand: Arc<Errand>, values: Vec<usize>, shares: usize },
}

#[derive(Debug, Default)]
struct Codec {
    tables: Mutex<Vec<Table>>,
    sources: Vec<Source>,
    unknown_function: Mutex<Option<String>>,
}

/// The bytes, and the tables that they refer to.
pub fn encode(plan: Plan) -> Result<(Vec<u8>, Vec<Table>)> {
    let codec = Codec::default();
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
    sources: Vec<Source>,
    context: &TaskContext,
) -> Result<Plan> {
    let codec = Codec { tables: Mutex::new(tables), sources, ..Codec::default() };
    let bytes = zstd::decode_all(bytes).map_err(malformed)?;
    physical_plan_from_bytes_with_extension_codec(&bytes, context, &codec)
}

impl Codec {
    fn number(&self, table: &Table) -> usize {
        let mut tables = self.tables.lock();
        tables.push(table.clone());
        tables.len() - 1
    }

    fn table(&self, number: usize) -> Result<Table> {
        item(&self.tables.lock(), number).cloned()
    }

    fn form(&self, node: &Plan, packer: &mut Packer) -> Result<Form> {
        if let Some(ErrandExec { table, errand, values, .. }) = node.downcast_ref() {
            let (table, values) = (self.number(table), packer.expressions(values)?);
            return Ok(Form::Errand {
                table,
                errand: errand.clone(),
                values,
                shares: partitions(node),
            });
        }
        if node.is::<PassThroughExec>() {
            return Ok(Form::PassThrough);
        }
        match node.downcast_ref() {
            Some(Standin { content: Content::Scan(scan), .. }) => Ok(Form::Scan {
                table: self.number(&scan.table),
                scan: ScanForm::of(scan, packer)?,
            }),
            Some(Standin { content: Content::Input(index), properties }) => {
                Ok(Form::Input(InputForm::of(*index, properties, packer)?))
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

impl PhysicalExtensionCodec for Codec {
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
            Form::Scan { table, scan } => {
                scan.into_scan(self.table(table)?, &unpacker)?.into_plan()
            }
            Form::PassThrough => {
                Ok(PassThroughExec::over(Arc::clone(item(inputs, 0)?), Withheld::Properties))
            }
            Form::Input(input) => {
                let source = self.sources.get(input.index).cloned();
                let content = source.map_or(Content::Input(input.index), Content::Received);
                Ok(Arc::new(Standin { content, properties: input.properties(&unpacker)? }))
            }
            Form::Errand { table, errand, values, shares } => {
                let table = self.table(table)?;
                let values = match &*errand {
                    Errand::Patch(patch) => {
                        unpacker.expressions(&values, &patch.input_schema(&table)?)?
                    }
                    _ => Vec::new(),
                };
                Ok(match inputs.first() {
                    Some(input) => ErrandExec::over(&table, errand, Arc::clone(input)),
                    None => ErrandExec::in_shares(&table, errand, values, shares),
                })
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
