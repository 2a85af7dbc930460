//! Avro's container file: a header with the schema, then compressed blocks of records.

use std::collections::HashMap;
use std::io::Write;
use std::ops::Range;

use apache_avro::Codec;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err};
use itertools::Itertools;
use serde_json::{Value, json};
use uuid::Uuid;

use super::avro::{Avro, AvroInput, AvroOutput};
use super::shape::AvroShape;
use crate::format::FAILS_CHECKSUM;
use crate::format::manifest::UnknownField;

const MAGIC: &[u8] = b"Obj\x01";
const SCHEMA_KEY: &str = "avro.schema";
const CODEC_KEY: &str = "avro.codec";
/// Our own header entry. A file cut between two blocks is valid Avro, and nothing else records
/// the length of an index manifest.
const COUNT_KEY: &str = "paimon.record-count";
/// Our own too: the CRC-32 of all other bytes of the file, in hex. It is the first entry, so that
/// damage to another cannot hide it.
const CHECKSUM_KEY: &str = "paimon.crc32";
const CHECKSUM_DIGITS: usize = 8;
const RECORDS_PER_BLOCK: usize = 1024;

/// Reads records of type `R` and converts each to a `T`.
pub fn decode<R, T>(bytes: &[u8]) -> Result<Vec<T>>
where
    R: Avro + TryInto<T, Error = DataFusionError>,
{
    let mut file = AvroInput(bytes.strip_prefix(MAGIC).ok_or_else(|| damaged("it is not Avro"))?);
    let mut header = HashMap::new();
    file.items(|input| {
        let key = String::from_utf8_lossy(input.bytes()?);
        let value = input.bytes()?;
        let end = bytes.len() - input.0.len();
        if key == CHECKSUM_KEY && value != checksum(bytes, end - value.len()..end).as_bytes() {
            return exec_err!("it {FAILS_CHECKSUM}");
        }
        header.insert(key, String::from_utf8_lossy(value));
        Ok(())
    })?;
    let marker = file.take(16)?;
    let schema = header.get(SCHEMA_KEY).ok_or_else(|| damaged("it has no Avro schema"))?;
    let schema: Value = schema.parse().map_err(damaged)?;
    let shape = AvroShape::parse(&schema)?;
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
        let mut input = AvroInput(&block);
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

    let mut file = AvroOutput { buffer: MAGIC.to_vec(), ..AvroOutput::default() };
    file.long(1 + header.len() as i64);
    file.bytes(CHECKSUM_KEY.as_bytes());
    file.bytes(&[0; CHECKSUM_DIGITS]);
    let place = file.buffer.len() - CHECKSUM_DIGITS..file.buffer.len();
    for (key, value) in header {
        file.bytes(key.as_bytes());
        file.bytes(value.as_bytes());
    }
    file.long(0);
    file.buffer.extend(marker);
    for chunk in &records.chunks(RECORDS_PER_BLOCK) {
        let mut block = AvroOutput { buffer: Vec::new(), unknown: &unknown };
        file.long(chunk.map(|record| record.write(&mut block)).count() as i64);
        file.bytes(&compress(&block.buffer)?);
        file.buffer.extend(marker);
    }
    let digits = checksum(&file.buffer, place.clone());
    file.buffer[place].copy_from_slice(digits.as_bytes());
    Ok(file.buffer)
}

/// The checksum that belongs at `place`.
fn checksum(file: &[u8], place: Range<usize>) -> String {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&file[..place.start]);
    hasher.update(&file[place.end..]);
    format!("{:0CHECKSUM_DIGITS$x}", hasher.finalize())
}

/// With zstd's own checksum, which other engines verify too.
fn compress(block: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1)?;
    encoder.include_checksum(true)?;
    encoder.write_all(block)?;
    Ok(encoder.finish()?)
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
