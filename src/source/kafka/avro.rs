//! Gives Debezium's Avro the form that its JSON has, so that both are read by the same code.
//!
//! Confluent's converter keeps Kafka Connect's own types in attributes that start with `connect.`.

use std::collections::HashMap;
use std::sync::Arc;

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Avro;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

/// Named types can refer to each other, so a short schema may stand for a vast or endless one.
const MOST_TYPES: usize = 64 << 10;
const MOST_NESTING: usize = 24;

/// Turns the records of one Avro schema into JSON.
pub struct AvroTranslator {
    schema: Schema,
    /// The same schema in the JSON of Kafka Connect.
    pub connect: Arc<str>,
}

impl AvroTranslator {
    /// The error completes "its schema …".
    pub fn new(text: &str) -> Result<Self, String> {
        let mut json: Value =
            serde_json::from_str(text).map_err(|it| format!("is invalid: {it}"))?;
        let connect = AvroTypes::default().connect(&json, 0)?.to_string().into();
        strip(&mut json);
        let schema = Schema::parse(json).map_err(|it| format!("is invalid: {it}"))?;
        Ok(Self { schema, connect })
    }

    pub fn payload(&self, mut datum: &[u8]) -> Result<Vec<u8>, String> {
        let reader = GenericDatumReader::builder(&self.schema).build();
        let value = reader.and_then(|reader| reader.read_value(&mut datum));
        let value = value.map_err(|error| format!("it does not fit its schema: {error}"))?;
        if !datum.is_empty() {
            return Err("it is longer than its schema says".to_owned());
        }
        serde_json::to_vec(&AsJson(&value)).map_err(|error| error.to_string())
    }

    pub fn with_schema(&self, datum: &[u8]) -> Result<Vec<u8>, String> {
        let (schema, payload) = (self.connect.as_bytes(), self.payload(datum)?);
        Ok([br#"{"schema":"#, schema, br#","payload":"#, &payload, b"}"].concat())
    }
}

/// Removes logical types, so that values are decoded as they are stored, and defaults, since
/// Debezium's need not be valid Avro.
fn strip(schema: &mut Value) {
    match schema {
        Value::Object(members) => {
            members.retain(|name, _| name != "logicalType" && name != "default");
            members.values_mut().for_each(strip);
        }
        Value::Array(members) => members.iter_mut().for_each(strip),
        _ => {}
    }
}

/// Turns an Avro schema into a Kafka Connect one, and remembers the named types on the way.
#[derive(Default)]
struct AvroTypes<'a> {
    /// By their names without a namespace, and with it.
    named: HashMap<String, &'a Value>,
    count: usize,
}

impl<'a> AvroTypes<'a> {
    fn connect(&mut self, avro: &'a Value, depth: usize) -> Result<Value, String> {
        self.count += 1;
        if self.count > MOST_TYPES || depth > MOST_NESTING {
            return Err(format!(
                "has more than {MOST_TYPES} types, or nests deeper than {MOST_NESTING}"
            ));
        }
        if let Some(branches) = avro.as_array() {
            return match branches.iter().filter(|branch| **branch != "null").collect::<Vec<_>>()[..]
            {
                [only] => self.connect(only, depth + 1),
                _ => Err("has a union of several types, which Debezium does not send".to_owned()),
            };
        }
        let kind =
            avro.as_str().or_else(|| avro["type"].as_str()).ok_or("has a type without a name")?;
        if let Some(name) = avro["name"].as_str() {
            let namespace = avro["namespace"].as_str().unwrap_or_default();
            self.named.extend([(name.to_owned(), avro), (format!("{namespace}.{name}"), avro)]);
        }
        let mut connect = match kind {
            "boolean" | "float" | "double" | "bytes" | "string" => json!({"type": kind}),
            "int" => json!({"type": avro["connect.type"].as_str().unwrap_or("int32")}),
            "long" => json!({"type": "int64"}),
            "fixed" => json!({"type": "bytes"}),
            "enum" => json!({"type": "string"}),
            "array" => json!({"type": "array", "items": self.connect(&avro["items"], depth + 1)?}),
            "map" => {
                let values = self.connect(&avro["values"], depth + 1)?;
                json!({"type": "map", "keys": {"type": "string"}, "values": values})
            }
            "record" => {
                let fields = avro["fields"].as_array().into_iter().flatten().map(|field| {
                    let mut connect = self.connect(&field["type"], depth + 1)?;
                    connect["field"] = field["name"].clone();
                    Ok(connect)
                });
                json!({"type": "struct", "fields": fields.collect::<Result<Vec<_>, String>>()?})
            }
            name => {
                let named =
                    self.named.get(name).or_else(|| self.named.get(name.rsplit('.').next()?));
                let named =
                    named.ok_or_else(|| format!("refers to the type {name} of another schema"))?;
                return self.connect(named, depth + 1);
            }
        };
        let attributes = avro.as_object().into_iter().flat_map(Map::iter);
        for (attribute, value) in attributes {
            if let Some(name @ ("name" | "parameters" | "default")) =
                attribute.strip_prefix("connect.")
            {
                connect[name] = value.clone();
            }
        }
        Ok(connect)
    }
}

struct AsJson<'a>(&'a Avro);

impl Serialize for AsJson<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Avro::Null => out.serialize_unit(),
            Avro::Boolean(value) => value.serialize(out),
            Avro::Int(value) => value.serialize(out),
            Avro::Long(value) => value.serialize(out),
            Avro::Float(value) if value.is_finite() => value.serialize(out),
            Avro::Double(value) if value.is_finite() => value.serialize(out),
            Avro::Float(value) => out.collect_str(value),
            Avro::Double(value) => out.collect_str(value),
            Avro::Bytes(bytes) | Avro::Fixed(_, bytes) => {
                BASE64_STANDARD.encode(bytes).serialize(out)
            }
            Avro::String(text) | Avro::Enum(_, text) => text.serialize(out),
            Avro::Union(_, value) => AsJson(value).serialize(out),
            Avro::Array(values) => out.collect_seq(values.iter().map(AsJson)),
            Avro::Map(entries) => {
                let mut entries: Vec<_> =
                    entries.iter().map(|(key, it)| (key, AsJson(it))).collect();
                entries.sort_by_key(|(key, _)| *key);
                out.collect_map(entries)
            }
            Avro::Record(fields) => {
                out.collect_map(fields.iter().map(|(name, it)| (name, AsJson(it))))
            }
            _ => Err(serde::ser::Error::custom("it has a value of a logical type")),
        }
    }
}
