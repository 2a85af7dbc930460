//! Whether Iceberg readers can be shown the table from its own data files.

use super::config::Family;
use super::honoured::*;
use super::reader::OptionReader;
use super::value::IcebergStorage;
use crate::format::iceberg::schema::unfit_type;
use crate::format::schema::TableSchema;

const LOCATION: &str = "metadata.iceberg.storage-location";

pub(super) fn parse(reader: &mut OptionReader, schema: &TableSchema, families: &[Family]) -> bool {
    if reader.get(&ICEBERG) == IcebergStorage::Disabled {
        return false;
    }
    let mut problems = Vec::new();
    for field in &schema.fields {
        problems.extend(unfit_type(field).map(|kind| {
            format!("cannot show the {kind} in {}, as Iceberg has no such type or stores it otherwise: use another type, such as STRING or TIMESTAMP(6), or leave the option out", field.name)
        }));
    }
    if !families.is_empty() || reader.get(&DATA_EVOLUTION) || schema.fenced {
        problems.push("cannot be combined with column families or 'data-evolution.enabled', as Iceberg readers do not join column files: sys.join_column_files does".to_owned());
    }
    if schema
        .options
        .get(LOCATION)
        .is_some_and(|place| !place.eq_ignore_ascii_case("table-location"))
    {
        problems.push(format!("is written only into the table's folder: reset '{LOCATION}'"));
    }
    problems.iter().for_each(|problem| reader.object_to(&ICEBERG, problem));
    problems.is_empty()
}

/// Whether these options ask for Iceberg metadata.
pub fn asks_for_iceberg(options: &std::collections::BTreeMap<String, String>) -> bool {
    OptionReader::new(options).get(&ICEBERG) != IcebergStorage::Disabled
}
