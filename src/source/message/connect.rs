//! Kafka Connect's schemas, in which Debezium describes its rows.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::decoder::ValueDecoder;
use super::key::TABLE_FIELD;
use super::layout::MessageColumn;
use crate::format::types::{DataField, TypeKind};
use crate::source::json::Json;
use crate::source::{SourceColumn, TypeMapping, mysql_types};

const MAX_NESTING: usize = 16;
const MAX_BITS: u32 = 1 << 16;

/// A Kafka Connect schema, as it is written in JSON.
#[derive(Deserialize)]
struct Schema {
    r#type: String,
    #[serde(default)]
    field: String,
    /// The logical type.
    name: Option<String>,
    parameters: Option<BTreeMap<String, Value>>,
    default: Option<Value>,
    fields: Option<Vec<Schema>>,
    items: Option<Box<Schema>>,
    keys: Option<Box<Schema>>,
    values: Option<Box<Schema>>,
}

/// The columns of the envelope's `after`, or else of its `before`.
pub fn columns(envelope: Json, mapping: &TypeMapping) -> Result<Vec<MessageColumn>, String> {
    let envelope = Schema::parse(envelope)?;
    let image = |name| envelope.children().iter().find(|child| child.field == name);
    let row = image("after")
        .or_else(|| image("before"))
        .ok_or("its schema has neither `after` nor `before`")?;
    row.children().iter().map(|column| column.declare(mapping)).collect()
}

pub fn key_columns(key: Json, mapping: &TypeMapping) -> Result<Vec<MessageColumn>, String> {
    let key = Schema::parse(key)?;
    let columns = key.children().iter().filter(|column| column.field != TABLE_FIELD);
    columns.map(|column| column.declare(mapping)).collect()
}

impl Schema {
    fn parse(schema: Json) -> Result<Self, String> {
        serde_json::from_str(schema.raw())
            .map_err(|error| format!("its schema is invalid: {error}"))
    }

    fn declare(&self, mapping: &TypeMapping) -> Result<MessageColumn, String> {
        let (kind, decoder) =
            self.read(0).map_err(|problem| format!("the column {} {problem}", self.field))?;
        let kind = if mapping.to_string { TypeKind::STRING } else { kind };
        let column = SourceColumn {
            comment: self.parameter("__debezium.source.column.comment"),
            has_default: self.default.is_some(),
            // MySQL's BOOLEAN is `int16` in a snapshot, and `boolean` once the log has its DDL.
            is_flag: matches!(kind, TypeKind::Boolean | TypeKind::SmallInt),
            is_json: self.name.as_deref() == Some("io.debezium.data.Json"),
            ..SourceColumn::new(&self.field, kind.nullable())
        };
        Ok(MessageColumn { column, decoder, default: self.default.as_ref().map(Value::to_string) })
    }

    fn children(&self) -> &[Schema] {
        self.fields.as_deref().unwrap_or_default()
    }

    fn parameter(&self, name: &str) -> Option<String> {
        match self.parameters.as_ref()?.get(name)? {
            Value::String(text) => Some(text.clone()),
            other => Some(other.to_string()),
        }
    }

    fn number(&self, name: &str) -> Result<Option<u32>, String> {
        let parse = |text: String| text.parse().map_err(|_| format!("has the {name} {text}"));
        self.parameter(name).map(parse).transpose()
    }

    fn read(&self, depth: usize) -> Result<(TypeKind, ValueDecoder), String> {
        use TypeKind::*;
        let logical = self.name.as_deref().unwrap_or_default();
        let logical = ["io.debezium.", "org.apache.kafka.connect."]
            .iter()
            .find_map(|prefix| logical.strip_prefix(prefix));
        Ok(match logical.unwrap_or_default() {
            "data.Decimal" => {
                let scale = self.number("scale")?.unwrap_or(0);
                let precision = self
                    .number("connect.decimal.precision")?
                    .unwrap_or(if scale == 0 { 20 } else { 38 });
                (
                    mysql_types::decimal(Some(precision), Some(scale)),
                    ValueDecoder::Decimal(scale as usize),
                )
            }
            "data.VariableScaleDecimal" => {
                (mysql_types::decimal(None, None), ValueDecoder::VariableDecimal)
            }
            "time.Date" | "data.Date" => (Date, ValueDecoder::Days),
            "time.Timestamp" | "data.Timestamp" => (Timestamp(3), ValueDecoder::Timestamp(1_000)),
            "time.MicroTimestamp" => (Timestamp(6), ValueDecoder::Timestamp(1_000_000)),
            "time.NanoTimestamp" => (Timestamp(9), ValueDecoder::Timestamp(1_000_000_000)),
            "time.ZonedTimestamp" => (Timestamp(6), ValueDecoder::Plain),
            "time.Time" | "data.Time" => (Time(3), ValueDecoder::Time(1_000)),
            "time.MicroTime" => (Time(3), ValueDecoder::Time(1_000_000)),
            "time.NanoTime" => (Time(3), ValueDecoder::Time(1_000_000_000)),
            "data.Bits" => {
                let width = self
                    .number("length")?
                    .filter(|bits| (1..=MAX_BITS).contains(bits))
                    .map(|bits| bits.div_ceil(8));
                (
                    width.map_or(TypeKind::BYTES, Binary),
                    ValueDecoder::Bits(width.map(|width| width as usize)),
                )
            }
            shape if shape.starts_with("data.geometry.") => {
                (TypeKind::STRING, ValueDecoder::Geometry)
            }
            _ => return self.read_base(depth),
        })
    }

    fn read_base(&self, depth: usize) -> Result<(TypeKind, ValueDecoder), String> {
        use TypeKind::*;
        if depth > MAX_NESTING {
            return Err(format!("nests deeper than {MAX_NESTING} levels"));
        }
        let child = |schema: &Option<Box<Schema>>| {
            let (kind, decoder) =
                schema.as_ref().ok_or("has a type without its elements")?.read(depth + 1)?;
            Ok::<_, String>((Box::new(kind.nullable()), Box::new(decoder)))
        };
        Ok(match self.r#type.as_str() {
            "int8" => (TinyInt, ValueDecoder::Plain),
            "int16" => (SmallInt, ValueDecoder::Plain),
            "int32" => (Int, ValueDecoder::Plain),
            "int64" => (BigInt, ValueDecoder::Plain),
            "float" | "float32" => (Float, ValueDecoder::Plain),
            "double" | "float64" => (Double, ValueDecoder::Plain),
            "boolean" => (Boolean, ValueDecoder::Plain),
            "string" => (TypeKind::STRING, ValueDecoder::Plain),
            "bytes" => (TypeKind::BYTES, ValueDecoder::Base64),
            "array" => child(&self.items)
                .map(|(element, decoder)| (Array(element), ValueDecoder::Array(decoder)))?,
            "map" => {
                let (key, value) = (child(&self.keys)?, child(&self.values)?);
                (Map(key.0, value.0), ValueDecoder::Map(key.1, value.1))
            }
            "struct" if self.children().is_empty() => (TypeKind::STRING, ValueDecoder::Plain),
            "struct" => {
                let field = |schema: &Schema| {
                    let (kind, decoder) = schema.read(depth + 1)?;
                    Ok((
                        DataField::new(0, &schema.field, kind.nullable()),
                        (schema.field.clone(), decoder),
                    ))
                };
                let (fields, decoders) =
                    self.children().iter().map(field).collect::<Result<_, String>>()?;
                (Row(fields), ValueDecoder::Struct(decoders))
            }
            other => return Err(format!("has the unknown type {other}")),
        })
    }
}
