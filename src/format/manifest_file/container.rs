//! Avro's container file: a header with the schema, then compressed blocks of records.

use std::collections::HashMap;

use apache_avro::{Codec, ZstandardSettings};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err};
use itertools::Itertools;
use serde_json::{Value, json};
use uuid::Uuid;

use super::avro::{Avro, Input, Output};
use super::shape::Shape;
use crate::format::manifest::UnknownField;

const MAGIC: &[u8] = b"Obj\x01";
const SCHEMA_KEY: &str = "avro.schema";
const CODEC_KEY: &str = "avro.codec";
/// Our own header entry. A file cut between two blocks is valid Avro, and nothing else records
/// the length of an index manifest.
const COUNT_KEY: &str = "paimon.record-count";
const RECORDS_PER_BLOCK: usize = 1024;

/// Reads records of type `R` and converts each to a `T`.
pub fn decode<R, T>(bytes: &[u8]) -> Result<Vec<T>>
where
    R: Avro + TryInto<T, Error = DataFusionError>,
{
    let mut file = Input(bytes.strip_prefix(MAGIC).ok_or_else(|| damaged("it is not Avro"))?);
    let mut header = HashMap::new();
    file.items(|input| {
        let key = String::from_utf8_lossy(input.bytes()?);
        header.insert(key, String::from_utf8_lossy(input.bytes()?));
        Ok(())
    })?;
    let marker = file.take(16)?;
    let schema = header.get(SCHEMA_KEY).ok_or_else(|| damaged("it has no Avro schema"))?;
    let schema: Value = schema.parse().map_err(damaged)?;
    let shape = Shape::parse(&schema)?;
    let codec = header.get(CODEC_KEY).map_or("null", |name| name);
    let codec: Codec =
        codec.parse().map_err(|_| damaged(format!("the Avro codec {codec} is not supported")))?;

    let mut records = Vec::new();
    while !file.0.is_empty() {
        let count = file.long()?;
        let mut block = file.bytes()?.to_vec();
        if file.take(16)? != marker {
            return exec_err!("a block does not end with the file's marker");
        }
        codec.decompress(&mut block).map_err(damaged)?;
        let mut input = Input(&block);
        for _ in 0..count {
            records.push(input.value::<R>(&shape)?.try_into()?);
        }
        if !input.0.is_empty() {
            return exec_err!("a block holds more than its {count} records");
        }
    }
    match header.get(COUNT_KEY).filter(|count| count.parse() != Ok(records.len())) {
        Some(count) => exec_err!("it is cut short, at {} of {count} records", records.len()),
        None => Ok(records),
    }
}

/// `unknown` yields the unknown fields of all the records.
pub fn encode<'a, R: Avro>(
    records: impl ExactSizeIterator<Item = R>,
    unknown: impl Iterator<Item = &'a UnknownField>,
) -> Result<Vec<u8>> {
    let unknown = declare(unknown, records.len())?;
    let mut schema = R::avro_type("record", &unknown);
    schema["namespace"] = json!("org.apache.paimon.avro.generated");
    let header = [
        (SCHEMA_KEY, schema.to_string()),
        (CODEC_KEY, "zstandard".to_owned()),
        (COUNT_KEY, records.len().to_string()),
    ];
    let marker = Uuid::new_v4().into_bytes();

    let mut file = Output { buffer: MAGIC.to_vec(), ..Output::default() };
    file.long(header.len() as i64);
    for (key, value) in header {
        file.bytes(key.as_bytes());
        file.bytes(value.as_bytes());
    }
    file.long(0);
    file.buffer.extend(marker);
    for chunk in &records.chunks(RECORDS_PER_BLOCK) {
        let mut block = Output { buffer: Vec::new(), unknown: &unknown };
        file.long(chunk.map(|record| record.write(&mut block)).count() as i64);
        Codec::Zstandard(ZstandardSettings::new(1)).compress(&mut block.buffer).map_err(damaged)?;
        file.bytes(&block.buffer);
        file.buffer.extend(marker);
    }
    Ok(file.buffer)
}

/// One example of each unknown field, provided that a single schema can hold them all.
fn declare<'a>(
    fields: impl Iterator<Item = &'a UnknownField>,
    records: usize,
) -> Result<Vec<&'a UnknownField>> {
    let mut declared = indexmap::IndexMap::new();
    for field in fields {
        let (example, count) = declared.entry(&field.name).or_insert((field, 0));
        *count += 1;
        if example.avro_type != field.avro_type {
            return exec_err!("another engine wrote the manifest field {} in two ways", field.name);
        }
    }
    let checked = declared.into_values().map(|(field, count)| {
        if count < records && !field.avro_type.starts_with(r#"["null""#) {
            return exec_err!("another engine requires the unknown manifest field {}", field.name);
        }
        Ok(field)
    });
    checked.collect()
}

fn damaged(reason: impl std::fmt::Display) -> DataFusionError {
    exec_datafusion_err!("{reason}")
}
