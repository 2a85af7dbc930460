//! Manifests and manifest lists. Readers find their fields by the ids in the Avro schema.

use apache_avro::{Codec, DeflateSettings};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use super::schema::{FIRST_PARTITION_ID, columns, partition_fields};
use crate::format::binary_row::BinaryRow;
use crate::format::manifest_file::AvroOutput;
use crate::format::schema::TableSchema;
use crate::format::stats::{ColumnStats, SimpleStats};
use crate::format::types::{DataField, TypeKind};

/// The ids of the two columns of a position delete file.
pub const DELETED_PATH_ID: i32 = i32::MAX - 101;
pub const DELETED_POSITION_ID: i32 = i32::MAX - 102;

const ADDED: i64 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    Data = 0,
    Deletes = 1,
}

/// A data file, or a file of positions to delete from one.
pub struct Entry<'a> {
    pub url: String,
    pub partition: &'a BinaryRow,
    pub rows: i64,
    pub size: i64,
    /// By field id, in the columns' current types.
    pub stats: Vec<(i32, ColumnStats)>,
}

/// A manifest, as its list describes it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ManifestFile {
    pub name: String,
    pub length: i64,
    pub content: Content,
    pub snapshot_id: i64,
    /// That of all its entries too. A delete applies to files whose number is not above its own.
    pub sequence_number: i64,
    pub files: i64,
    pub rows: i64,
    pub partitions: SimpleStats,
}

/// A value in Iceberg's terms.
enum Datum {
    Boolean(bool),
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    Decimal(i128, u8),
    Bytes(Vec<u8>),
}

impl Datum {
    fn of(value: &ScalarValue) -> Option<Self> {
        use ScalarValue::*;
        Some(match value {
            Boolean(value) => Self::Boolean((*value)?),
            Int8(value) => Self::Int((*value)?.into()),
            Int16(value) => Self::Int((*value)?.into()),
            Int32(value) | Date32(value) => Self::Int((*value)?),
            Int64(value) | TimestampMicrosecond(value, _) => Self::Long((*value)?),
            TimestampMillisecond(value, _) => Self::Long((*value)?.checked_mul(1000)?),
            TimestampSecond(value, _) => Self::Long((*value)?.checked_mul(1_000_000)?),
            Float32(value) => Self::Float((*value)?),
            Float64(value) => Self::Double((*value)?),
            Decimal128(value, precision, _) => Self::Decimal((*value)?, *precision),
            Binary(value) => Self::Bytes(value.clone()?),
            _ => Self::Bytes(value.try_as_str()??.into()),
        })
    }

    /// Floats have none: engines disagree on where NaN and -0 sort.
    fn into_bound(self) -> Option<Vec<u8>> {
        Some(match self {
            Self::Boolean(value) => vec![value.into()],
            Self::Int(value) => value.to_le_bytes().into(),
            Self::Long(value) => value.to_le_bytes().into(),
            Self::Float(_) | Self::Double(_) => return None,
            Self::Decimal(value, _) => {
                let sign_bits =
                    if value < 0 { value.leading_ones() } else { value.leading_zeros() };
                value.to_be_bytes()[(sign_bits as usize - 1) / 8..].into()
            }
            Self::Bytes(bytes) => bytes,
        })
    }

    fn write(self, output: &mut AvroOutput) {
        match self {
            Self::Boolean(value) => output.buffer.push(value.into()),
            Self::Int(value) => output.long(value.into()),
            Self::Long(value) => output.long(value),
            Self::Float(value) => output.buffer.extend(value.to_le_bytes()),
            Self::Double(value) => output.buffer.extend(value.to_le_bytes()),
            Self::Decimal(value, precision) => {
                output.buffer.extend(&value.to_be_bytes()[16 - decimal_bytes(precision)..]);
            }
            Self::Bytes(bytes) => output.bytes(&bytes),
        }
    }
}

fn bound(value: &ScalarValue) -> Option<Vec<u8>> {
    Datum::of(value)?.into_bound()
}

fn decimal_bytes(precision: u8) -> usize {
    (10_u128.pow(precision.into()).ilog2() + 2).div_ceil(8) as usize
}

fn required(id: i32, name: &str, kind: impl Serialize) -> Value {
    json!({"name": name, "type": kind, "field-id": id})
}

fn optional(id: i32, name: &str, kind: impl Serialize) -> Value {
    json!({"name": name, "type": ["null", kind], "default": null, "field-id": id})
}

fn record(name: &str, fields: &[Value]) -> Value {
    json!({"type": "record", "name": name, "fields": fields})
}

/// A map from field ids, whose values have the id after `key_id`.
fn map(key_id: i32, kind: &str) -> Value {
    let pair = [required(key_id, "key", "int"), required(key_id + 1, "value", kind)];
    json!({"type": "array", "logicalType": "map", "items": record(&format!("k{key_id}_v{}", key_id + 1), &pair)})
}

fn partition_field(field: &DataField, id: i32) -> Value {
    use TypeKind::*;
    let instant = |in_utc: bool| json!({"type": "long", "logicalType": "timestamp-micros", "adjust-to-utc": in_utc});
    let kind = match &field.data_type.kind {
        Date => json!({"type": "int", "logicalType": "date"}),
        Timestamp(_) => instant(false),
        TimestampLtz(_) => instant(true),
        Decimal { precision, scale } => json!({
            "type": "fixed", "name": format!("decimal_{id}"), "size": decimal_bytes(*precision),
            "logicalType": "decimal", "precision": precision, "scale": scale,
        }),
        kind if kind.is_binary() => json!("bytes"),
        kind => json!(super::schema::primitive(kind)),
    };
    let is_avro_name = field.name.starts_with(|c: char| c.is_ascii_alphabetic())
        && field.name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    optional(id, &if is_avro_name { field.name.clone() } else { format!("_{id}") }, kind)
}

fn entry_schema(partition_fields: &[DataField]) -> Value {
    let partition = partition_fields
        .iter()
        .zip(FIRST_PARTITION_ID..)
        .map(|(field, id)| partition_field(field, id));
    let file = [
        required(134, "content", "int"),
        required(100, "file_path", "string"),
        required(101, "file_format", "string"),
        required(102, "partition", record("r102", &partition.collect_vec())),
        required(103, "record_count", "long"),
        required(104, "file_size_in_bytes", "long"),
        optional(109, "value_counts", map(119, "long")),
        optional(110, "null_value_counts", map(121, "long")),
        optional(125, "lower_bounds", map(126, "bytes")),
        optional(128, "upper_bounds", map(129, "bytes")),
    ];
    let entry = [
        required(0, "status", "int"),
        optional(1, "snapshot_id", "long"),
        optional(3, "sequence_number", "long"),
        optional(4, "file_sequence_number", "long"),
        required(2, "data_file", record("r2", &file)),
    ];
    record("manifest_entry", &entry)
}

fn list_schema() -> Value {
    let summary = [
        required(509, "contains_null", "boolean"),
        optional(518, "contains_nan", "boolean"),
        optional(510, "lower_bound", "bytes"),
        optional(511, "upper_bound", "bytes"),
    ];
    let manifest = [
        required(500, "manifest_path", "string"),
        required(501, "manifest_length", "long"),
        required(502, "partition_spec_id", "int"),
        required(517, "content", "int"),
        required(515, "sequence_number", "long"),
        required(516, "min_sequence_number", "long"),
        required(503, "added_snapshot_id", "long"),
        required(504, "added_files_count", "int"),
        required(505, "existing_files_count", "int"),
        required(506, "deleted_files_count", "int"),
        required(512, "added_rows_count", "long"),
        required(513, "existing_rows_count", "long"),
        required(514, "deleted_rows_count", "long"),
        optional(
            507,
            "partitions",
            json!({"type": "array", "element-id": 508, "items": record("r508", &summary)}),
        ),
    ];
    record("manifest_file", &manifest)
}

fn write_optional(output: &mut AvroOutput, value: Option<Datum>) {
    output.long(value.is_some().into());
    value.into_iter().for_each(|value| value.write(output));
}

/// An optional array that is there.
fn write_array<T>(output: &mut AvroOutput, items: Vec<T>, write: impl Fn(&mut AvroOutput, T)) {
    output.long(1);
    if !items.is_empty() {
        output.long(items.len() as i64);
        items.into_iter().for_each(|item| write(output, item));
    }
    output.long(0);
}

impl Entry<'_> {
    fn write(
        &self,
        output: &mut AvroOutput,
        manifest: &ManifestFile,
        partition_fields: &[DataField],
    ) -> Result<()> {
        output.long(ADDED);
        for number in [manifest.snapshot_id, manifest.sequence_number, manifest.sequence_number] {
            write_optional(output, Some(Datum::Long(number)));
        }
        output.long(manifest.content as i64);
        output.bytes(self.url.as_bytes());
        output.bytes(b"PARQUET");
        for value in self.partition.values(partition_fields)? {
            write_optional(output, Datum::of(&value));
        }
        output.long(self.rows);
        output.long(self.size);
        let maps: [fn(&ColumnStats, i64) -> Option<Datum>; 4] = [
            |stats, rows| stats.null_count.map(|_| Datum::Long(rows)),
            |stats, _| stats.null_count.map(Datum::Long),
            |stats, _| bound(&stats.max).and(bound(&stats.min)).map(Datum::Bytes),
            |stats, _| bound(&stats.min).and(bound(&stats.max)).map(Datum::Bytes),
        ];
        for value_of in maps {
            let pairs = self
                .stats
                .iter()
                .filter_map(|(id, stats)| Some((*id, value_of(stats, self.rows)?)));
            write_array(output, pairs.collect(), |output, (id, value)| {
                output.long(id.into());
                value.write(output);
            });
        }
        Ok(())
    }
}

impl ManifestFile {
    /// Returns the description and the bytes of a new manifest.
    pub fn encode(
        name: String,
        content: Content,
        (snapshot_id, sequence_number): (i64, i64),
        entries: &[Entry],
        schema: &TableSchema,
    ) -> Result<(Self, Vec<u8>)> {
        let fields = schema.partition_fields();
        let manifest = Self {
            name,
            length: 0,
            content,
            snapshot_id,
            sequence_number,
            files: entries.len() as i64,
            rows: entries.iter().map(|entry| entry.rows).sum(),
            partitions: SimpleStats::of_rows(
                entries.iter().map(|entry| entry.partition).dedup(),
                &fields,
            )?,
        };
        let mut records = AvroOutput::default();
        entries.iter().try_for_each(|entry| entry.write(&mut records, &manifest, &fields))?;
        let header = [
            ("avro.schema", entry_schema(&fields).to_string()),
            ("schema", columns(schema).to_string()),
            ("schema-id", schema.id.to_string()),
            ("partition-spec", partition_fields(schema).to_string()),
            ("partition-spec-id", "0".to_owned()),
            ("content", if content == Content::Data { "data" } else { "deletes" }.to_owned()),
        ];
        let bytes = container(&header, entries.len(), records.buffer)?;
        Ok((Self { length: bytes.len() as i64, ..manifest }, bytes))
    }

    fn write(&self, output: &mut AvroOutput, folder_url: &str, fields: &[DataField]) -> Result<()> {
        output.bytes(format!("{folder_url}/{}", self.name).as_bytes());
        let Self { length, sequence_number: sequence, snapshot_id, files, rows, .. } = *self;
        for number in [
            length,
            0,
            self.content as i64,
            sequence,
            sequence,
            snapshot_id,
            files,
            0,
            0,
            rows,
            0,
            0,
        ] {
            output.long(number);
        }
        // A summary without bounds would claim that every value is NULL.
        if fields.iter().any(|field| field.data_type.kind.is_float()) {
            write_optional(output, None);
            return Ok(());
        }
        let stats = fields.iter().enumerate().map(|(at, field)| self.partitions.column(at, field));
        write_array(output, stats.try_collect()?, |output, stats: ColumnStats| {
            Datum::Boolean(stats.null_count != Some(0)).write(output);
            write_optional(output, Some(Datum::Boolean(false)));
            for value in [stats.min, stats.max] {
                write_optional(output, bound(&value).map(Datum::Bytes));
            }
        });
        Ok(())
    }
}

pub fn encode_list(
    manifests: &[ManifestFile],
    folder_url: &str,
    schema: &TableSchema,
) -> Result<Vec<u8>> {
    let (mut records, fields) = (AvroOutput::default(), schema.partition_fields());
    manifests.iter().try_for_each(|manifest| manifest.write(&mut records, folder_url, &fields))?;
    container(&[("avro.schema", list_schema().to_string())], manifests.len(), records.buffer)
}

/// Deflate is the one codec that every reader has.
fn container(header: &[(&str, String)], count: usize, mut records: Vec<u8>) -> Result<Vec<u8>> {
    let (mut file, marker) = (AvroOutput::default(), Uuid::new_v4().into_bytes());
    let common = [("avro.codec", "deflate".to_owned()), ("format-version", "2".to_owned())];
    file.buffer.extend(b"Obj\x01");
    file.long((header.len() + common.len()) as i64);
    for (key, value) in header.iter().chain(&common) {
        file.bytes(key.as_bytes());
        file.bytes(value.as_bytes());
    }
    file.long(0);
    file.buffer.extend(marker);
    if count > 0 {
        let codec = Codec::Deflate(DeflateSettings::default());
        codec.compress(&mut records).map_err(|error| exec_datafusion_err!("{error}"))?;
        file.long(count as i64);
        file.bytes(&records);
        file.buffer.extend(marker);
    }
    Ok(file.buffer)
}
