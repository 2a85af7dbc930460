//! The options that ask for an index beside each data file (`FileIndexOptions`).

use itertools::Itertools;

use super::columns::file_indexes;
use super::config::{IndexKind, IndexOptions};
use super::honoured::*;
use super::objection::Blocks;
use super::reader::OptionReader;
use crate::format::schema::TableSchema;
use crate::format::types::TypeKind;

pub const BLOOM_FILTER: &str = "bloom-filter";
pub const BITMAP: &str = "bitmap";

/// Whether a Bloom filter or a bitmap can be on a column of this type.
pub(super) fn suits(index: &str, kind: &TypeKind) -> bool {
    use TypeKind::*;
    match kind {
        Date | Time(_) | Timestamp(_) | TimestampLtz(_) => true,
        Boolean => index == BITMAP,
        _ if kind.is_binary() => index == BLOOM_FILTER,
        _ => kind.is_integer() || kind.is_float() || kind.is_string(),
    }
}

/// Whether the options of `schema` ask for an index of this field.
pub fn is_indexed(schema: &TableSchema, field: i32) -> bool {
    let name = schema.field_by_id(field).map(|field| field.name.as_str());
    file_indexes(&schema.options).any(|(_, _, column, _)| Some(column) == name)
}

pub(super) fn parse(reader: &mut OptionReader, schema: &TableSchema) -> IndexOptions {
    let mut written = Vec::new();
    for (key, index, name, is_on_map_key) in file_indexes(&schema.options) {
        if name.is_empty() || ![BLOOM_FILTER, BITMAP].contains(&index) {
            continue;
        } else if is_on_map_key {
            reader.object(Blocks::Nothing, key, format!("cannot index one key of the map {name}"));
            continue;
        }
        let kind = match index {
            BITMAP => IndexKind::Bitmap,
            _ => IndexKind::BloomFilter {
                items: reader.given_for(&BLOOM_ITEMS, name).map(|items| items.0 as u32),
                false_positives: reader.get_for(&BLOOM_ERRORS, name).0,
            },
        };
        let field = reader.resolve(Blocks::Nothing, key, &[name.to_owned()], &schema.fields).pop();
        let field = field.filter(|field| suits(index, &field.data_type.kind));
        written.extend(field.map(|field| (field.id, kind)));
    }
    // Java cannot write to a table with a setting for an index that it lacks.
    for key in schema.options.keys() {
        if let Some(("file-index", index, column, _)) = key.split('.').collect_tuple()
            && !file_indexes(&schema.options).any(|(_, other, name, _)| {
                (other, name) == (index, column.split('[').next().unwrap_or(column))
            })
        {
            reader.object(
                Blocks::Nothing,
                key,
                format!("needs {column} in 'file-index.{index}.columns'"),
            );
        }
    }
    IndexOptions {
        written,
        embedded_bytes: reader.get(&EMBEDDED_INDEX_SIZE).0,
        are_read: reader.get(&READ_INDEXES),
    }
}
