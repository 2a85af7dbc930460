//! The bytes of one of our nodes: JSON, which refers by number to DataFusion's own messages.

use std::fmt::Display;
use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::{DataFusionError, Result, ScalarValue, exec_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::{PhysicalExpr, PhysicalSortExpr};
use datafusion_proto::physical_plan::PhysicalExtensionCodec;
use datafusion_proto::physical_plan::from_proto::parse_physical_expr;
use datafusion_proto::physical_plan::to_proto::serialize_physical_expr;
use datafusion_proto::protobuf;
use prost::Message;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Message)]
struct Packet {
    #[prost(bytes = "vec", tag = "1")]
    json: Vec<u8>,
    #[prost(message, repeated, tag = "2")]
    expressions: Vec<protobuf::PhysicalExprNode>,
    #[prost(message, repeated, tag = "3")]
    values: Vec<protobuf::ScalarValue>,
    #[prost(message, repeated, tag = "4")]
    schemas: Vec<protobuf::Schema>,
}

#[derive(Serialize, Deserialize)]
pub struct SortForm {
    expression: usize,
    descending: bool,
    nulls_first: bool,
}

pub fn malformed(cause: impl Display) -> DataFusionError {
    exec_datafusion_err!("a plan cannot pass between processes: {cause}")
}

pub struct Packer<'a> {
    packet: Packet,
    codec: &'a dyn PhysicalExtensionCodec,
}

impl<'a> Packer<'a> {
    pub fn new(codec: &'a dyn PhysicalExtensionCodec) -> Self {
        Self { packet: Packet::default(), codec }
    }

    pub fn expression(&mut self, expression: &Arc<dyn PhysicalExpr>) -> Result<usize> {
        Ok(push(&mut self.packet.expressions, serialize_physical_expr(expression, self.codec)?))
    }

    pub fn expressions<'e>(
        &mut self,
        expressions: impl IntoIterator<Item = &'e Arc<dyn PhysicalExpr>>,
    ) -> Result<Vec<usize>> {
        expressions.into_iter().map(|expression| self.expression(expression)).collect()
    }

    pub fn ordering(&mut self, ordering: &[PhysicalSortExpr]) -> Result<Vec<SortForm>> {
        let sort = |sort: &PhysicalSortExpr| {
            let SortOptions { descending, nulls_first } = sort.options;
            Ok(SortForm { expression: self.expression(&sort.expr)?, descending, nulls_first })
        };
        ordering.iter().map(sort).collect()
    }

    pub fn value(&mut self, value: &ScalarValue) -> Result<usize> {
        Ok(push(&mut self.packet.values, value.try_into().map_err(malformed)?))
    }

    pub fn schema(&mut self, schema: &Schema) -> Result<usize> {
        Ok(push(&mut self.packet.schemas, schema.try_into().map_err(malformed)?))
    }

    pub fn finish(mut self, form: &impl Serialize, bytes: &mut Vec<u8>) -> Result<()> {
        self.packet.json = serde_json::to_vec(form).map_err(malformed)?;
        self.packet.encode(bytes).map_err(malformed)
    }
}

fn push<T>(list: &mut Vec<T>, item: T) -> usize {
    list.push(item);
    list.len() - 1
}

pub struct Unpacker<'a> {
    packet: Packet,
    codec: &'a dyn PhysicalExtensionCodec,
    context: &'a TaskContext,
}

impl<'a> Unpacker<'a> {
    pub fn new(
        bytes: &[u8],
        codec: &'a dyn PhysicalExtensionCodec,
        context: &'a TaskContext,
    ) -> Result<Self> {
        Ok(Self { packet: Packet::decode(bytes).map_err(malformed)?, codec, context })
    }

    pub fn form<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.packet.json).map_err(malformed)
    }

    pub fn expression(&self, index: usize, schema: &Schema) -> Result<Arc<dyn PhysicalExpr>> {
        parse_physical_expr(
            item(&self.packet.expressions, index)?,
            self.context,
            schema,
            self.codec,
        )
    }

    pub fn expressions(
        &self,
        all: &[usize],
        schema: &Schema,
    ) -> Result<Vec<Arc<dyn PhysicalExpr>>> {
        all.iter().map(|&index| self.expression(index, schema)).collect()
    }

    pub fn ordering(
        &self,
        ordering: &[SortForm],
        schema: &Schema,
    ) -> Result<Vec<PhysicalSortExpr>> {
        let sort = |&SortForm { expression, descending, nulls_first }: &SortForm| {
            let options = SortOptions { descending, nulls_first };
            Ok(PhysicalSortExpr::new(self.expression(expression, schema)?, options))
        };
        ordering.iter().map(sort).collect()
    }

    pub fn value(&self, index: usize) -> Result<ScalarValue> {
        item(&self.packet.values, index)?.try_into().map_err(malformed)
    }

    pub fn schema(&self, index: usize) -> Result<Schema> {
        item(&self.packet.schemas, index)?.try_into().map_err(malformed)
    }
}

pub fn item<T>(list: &[T], index: usize) -> Result<&T> {
    list.get(index).ok_or_else(|| malformed(format!("it lacks its part {index}")))
}
