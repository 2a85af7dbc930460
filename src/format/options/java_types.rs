//! The columns that file indexes and Java's Avro files cannot hold. Only Java makes a table of Avro
//! files, but our ALTER can then add, rename and widen its columns.

use super::columns::file_indexes;
use super::indexes::{BITMAP, BLOOM_FILTER, suits};
use super::objection::Blocks;
use super::reader::OptionReader;
use crate::format::schema::TableSchema;
use crate::format::types::{DataField, TypeKind};

pub(super) fn check(reader: &mut OptionReader, schema: &TableSchema) {
    for (key, index, name, is_on_map_key) in file_indexes(&schema.options) {
        let Some(field) = schema.field(name) else { continue };
        let is_fit = match &field.data_type.kind {
            TypeKind::Map(_, value) if is_on_map_key => may_index(index, &value.kind),
            kind => !is_on_map_key && may_index(index, kind),
        };
        if !is_fit {
            let problem = format!(
                "cannot index {name} as {}: take the column out of it",
                field.data_type.kind
            );
            reader.object(Blocks::Nothing, key, problem);
        }
    }
    for key in ["file.format", "file.format.per.level"] {
        if schema.options.get(key).is_some_and(|formats| formats.to_lowercase().contains("avro")) {
            for what in unfit_for_avro(&schema.fields) {
                let problem = format!("asks for Avro, which cannot hold {what}: reset it first");
                reader.object(Blocks::Nothing, key, problem);
            }
        }
    }
}

/// Of the indexes that only Java writes, knows the types that an indexed column can be widened to.
fn may_index(index: &str, kind: &TypeKind) -> bool {
    match (index, kind) {
        (BLOOM_FILTER | BITMAP, _) => suits(index, kind),
        ("range-bitmap", TypeKind::Decimal { precision, .. }) => *precision <= 18,
        ("range-bitmap", TypeKind::Timestamp(7..) | TypeKind::TimestampLtz(7..)) => false,
        ("bsi", _) => !kind.is_float() && !kind.is_string(),
        _ => true,
    }
}

fn unfit_for_avro(fields: &[DataField]) -> Vec<String> {
    let mut unfit = Vec::new();
    for DataField { name, data_type, .. } in fields {
        if name.starts_with(char::is_numeric)
            || name.contains(|c: char| !c.is_alphanumeric() && c != '_')
        {
            unfit.push(format!("a column named '{name}'"));
        }
        unfit.extend(unfit_within(name, &data_type.kind));
    }
    unfit
}

fn unfit_within(name: &str, kind: &TypeKind) -> Vec<String> {
    match kind {
        TypeKind::Row(fields) => unfit_for_avro(fields),
        TypeKind::Array(inner) | TypeKind::Multiset(inner) => unfit_within(name, &inner.kind),
        TypeKind::Map(key, value) => {
            [unfit_within(name, &key.kind), unfit_within(name, &value.kind)].concat()
        }
        TypeKind::Time(4..) | TypeKind::Timestamp(7..) | TypeKind::TimestampLtz(7..) => {
            vec![format!("the {kind} in {name}")]
        }
        _ => Vec::new(),
    }
}
