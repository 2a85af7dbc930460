//! Has the parquet crate hand out INT96 timestamps as their 12 bytes.
//!
//! Its own conversion wraps a time that nanoseconds cannot hold, such as the usual 9999-12-31.
//! Pages of both types are the same to the byte, so only the file's schema is changed, and
//! [`conform`](crate::format::cast::conform) makes times of the bytes.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::parquet::basic::Type as PhysicalType;
use datafusion::parquet::file::metadata::{FileMetaData, ParquetMetaData};
use datafusion::parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use crate::format::cast::INT96_BYTES;

pub fn as_bytes(metadata: ParquetMetaData) -> Result<ParquetMetaData> {
    let old = metadata.file_metadata();
    let schema = old.schema_descr();
    if schema.columns().iter().all(|leaf| leaf.physical_type() != PhysicalType::INT96) {
        return Ok(metadata);
    }
    let file = FileMetaData::new(
        old.version(),
        old.num_rows(),
        old.created_by().map(str::to_owned),
        old.key_value_metadata().cloned(),
        Arc::new(SchemaDescriptor::new(relabel(&schema.root_schema_ptr())?)),
        old.column_orders().cloned(),
    );
    Ok(ParquetMetaData::new(file, metadata.into_builder().take_row_groups()))
}

fn relabel(node: &TypePtr) -> Result<TypePtr> {
    Ok(match node.as_ref() {
        Type::GroupType { basic_info, fields } => Arc::new(Type::GroupType {
            basic_info: basic_info.clone(),
            fields: fields.iter().map(relabel).collect::<Result<_>>()?,
        }),
        Type::PrimitiveType { basic_info, physical_type: PhysicalType::INT96, .. } => Arc::new(
            Type::primitive_type_builder(node.name(), PhysicalType::FIXED_LEN_BYTE_ARRAY)
                .with_repetition(basic_info.repetition())
                .with_length(INT96_BYTES)
                .build()?,
        ),
        Type::PrimitiveType { .. } => Arc::clone(node),
    })
}
