//! Iceberg's position delete file: rows of a data file's URL and a position in that file.
//!
//! Each of ours is for one data file, and has its checksum in its name.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{
    AsArray, DictionaryArray, Int8Array, Int64Array, RecordBatch, StringArray,
};
use datafusion::arrow::datatypes::{DataType as ArrowType, Field, Int64Type, Schema};
use datafusion::common::Result;
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use datafusion::parquet::arrow::arrow_writer::ArrowWriterOptions;
use datafusion::parquet::arrow::{ArrowWriter, PARQUET_FIELD_ID_META_KEY, ProjectionMask};
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::checksum::{check_against_name, name_suffix};
use crate::format::iceberg::manifest::{DELETED_PATH_ID, DELETED_POSITION_ID};

const EXTENSION: &str = ".parquet";
const BATCH_ROWS: usize = 1 << 16;

/// Returns how the file's name must end, and its bytes.
pub fn encode(data_url: &str, positions: &RoaringBitmap) -> Result<(String, Vec<u8>)> {
    let field = |id: i32, name, kind| {
        Field::new(name, kind, false)
            .with_metadata(HashMap::from([(PARQUET_FIELD_ID_META_KEY.into(), id.to_string())]))
    };
    let repeated_text = ArrowType::Dictionary(ArrowType::Int8.into(), ArrowType::Utf8.into());
    let schema = Arc::new(Schema::new(vec![
        field(DELETED_PATH_ID, "file_path", repeated_text),
        field(DELETED_POSITION_ID, "pos", ArrowType::Int64),
    ]));
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(Default::default()))
        .set_column_dictionary_enabled("pos".into(), false)
        .set_statistics_truncate_length(None);
    let options = ArrowWriterOptions::new()
        .with_properties(properties.build())
        .with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), Arc::clone(&schema), options)?;
    for chunk in &positions.iter().map(i64::from).chunks(BATCH_ROWS) {
        let (positions, url) =
            (Int64Array::from_iter_values(chunk), StringArray::from(vec![data_url]));
        let urls =
            DictionaryArray::try_new(Int8Array::from_value(0, positions.len()), Arc::new(url))?;
        writer.write(&RecordBatch::try_new(
            Arc::clone(&schema),
            vec![Arc::new(urls), Arc::new(positions)],
        )?)?;
    }
    let bytes = writer.into_inner()?;
    Ok((name_suffix(&bytes) + EXTENSION, bytes))
}

pub fn decode(name: &str, bytes: &[u8]) -> Result<RoaringBitmap> {
    check_against_name(name.trim_end_matches(EXTENSION), bytes)?;
    let reader = ParquetRecordBatchReaderBuilder::try_new(Bytes::copy_from_slice(bytes))?;
    let column = ProjectionMask::columns(reader.parquet_schema(), ["pos"]);
    let mut positions = RoaringBitmap::new();
    for batch in reader.with_projection(column).with_batch_size(BATCH_ROWS).build()? {
        let batch = batch?;
        let values =
            batch.columns().iter().filter_map(|column| column.as_primitive_opt::<Int64Type>());
        positions
            .extend(values.flat_map(|column| column.values()).map(|&position| position as u32));
    }
    Ok(positions)
}
