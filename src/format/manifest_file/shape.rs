//! An Avro schema, reduced to what decides the bytes of a value.

use std::collections::HashMap;
use std::rc::Rc;

use datafusion::common::{Result, exec_datafusion_err, exec_err};
use itertools::Itertools;
use serde_json::Value;

/// Bounds how deep a schema can nest through references. A manifest has 4 named types.
const MAX_NAMED_TYPES: usize = 32;

#[derive(Clone, Debug)]
pub enum AvroShape<'a> {
    Null,
    /// An int, long or enum.
    Varint,
    Fixed(usize),
    /// Bytes or a string.
    Bytes,
    Array(Box<AvroShape<'a>>),
    Map(Box<AvroShape<'a>>),
    Union(Vec<AvroShape<'a>>),
    Record(Rc<[Field<'a>]>),
}

#[derive(Debug)]
pub struct Field<'a> {
    pub name: &'a str,
    pub shape: AvroShape<'a>,
    pub avro_type: &'a Value,
}

type NamedTypes<'a> = HashMap<&'a str, AvroShape<'a>>;

impl<'a> AvroShape<'a> {
    pub fn parse(schema: &'a Value) -> Result<Self> {
        Self::of(schema, &mut NamedTypes::new())
    }

    fn of(json: &'a Value, named: &mut NamedTypes<'a>) -> Result<Self> {
        if let Some(branches) = json.as_array() {
            let shapes = branches.iter().map(|branch| Self::of(branch, named));
            return Ok(Self::Union(shapes.collect::<Result<_>>()?));
        }
        let invalid = || exec_datafusion_err!("its Avro schema has the invalid type {json}");
        let shape = match json.as_str().or(json["type"].as_str()).ok_or_else(invalid)? {
            "null" => Self::Null,
            "int" | "long" | "enum" => Self::Varint,
            "boolean" => Self::Fixed(1),
            "float" => Self::Fixed(4),
            "double" => Self::Fixed(8),
            "fixed" => Self::Fixed(json["size"].as_u64().ok_or_else(invalid)? as usize),
            "bytes" | "string" => Self::Bytes,
            "array" => Self::Array(Box::new(Self::of(&json["items"], named)?)),
            "map" => Self::Map(Box::new(Self::of(&json["values"], named)?)),
            "record" => {
                let fields = json["fields"].as_array().ok_or_else(invalid)?.iter().map(|field| {
                    let name = field["name"].as_str().ok_or_else(invalid)?;
                    let avro_type = &field["type"];
                    Ok(Field { name, shape: Self::of(avro_type, named)?, avro_type })
                });
                let fields: Rc<[Field]> = fields.collect::<Result<_>>()?;
                if let Some(name) = fields.iter().map(|field| field.name).duplicates().next() {
                    return exec_err!("its Avro schema has the field {name} twice");
                }
                Self::Record(fields)
            }
            name => named.get(without_namespace(name)).cloned().ok_or_else(invalid)?,
        };
        if let Some(name) = json["name"].as_str() {
            named.insert(without_namespace(name), shape.clone());
        }
        if named.len() > MAX_NAMED_TYPES {
            return exec_err!("its Avro schema has more than {MAX_NAMED_TYPES} named types");
        }
        Ok(shape)
    }
}

fn without_namespace(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}
