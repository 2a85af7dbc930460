//! The first schema of a table.

use std::collections::BTreeMap;

use datafusion::common::{Result, plan_err};
use itertools::Itertools;

use super::NewTable;
use super::validate::{check_columns, find};
use crate::format::options::{self, TableConfig};
use crate::format::schema::TableSchema;
use crate::format::types::{DataField, DataType, TypeKind};

pub fn new_table(table: NewTable) -> Result<TableSchema> {
    let NewTable { mut fields, primary_keys, partition_keys, mut options, comment } = table;
    options::check_new(&options)?;
    if let Some(key) = options.keys().map(|key| options::respelt_key(key)).duplicates().next() {
        return plan_err!("the option '{key}' is given twice");
    }
    options = options::respelt(&options);
    check_columns(&fields)?;
    let primary_keys = key_columns("primary-key", primary_keys, &mut options, &fields)?;
    let partition_keys = key_columns("partition", partition_keys, &mut options, &fields)?;
    // Some Iceberg readers refuse the id 0.
    let mut highest_field_id = if options::asks_for_iceberg(&options) { 0 } else { -1 };
    for field in &mut fields {
        assign_ids(field, &mut highest_field_id);
    }
    let mut schema = TableSchema {
        id: 0,
        fields,
        highest_field_id,
        partition_keys,
        primary_keys: Vec::new(),
        options,
        comment,
        time_millis: 0,
        fenced: false,
    };
    set_primary_key(&mut schema, primary_keys)?;
    super::validate::check_defaults(&schema.fields)?;
    if let Some(fault) = options::faults(&schema)?.first() {
        return plan_err!("{fault}");
    }
    let config = TableConfig::parse(&schema)?;
    if let Some((option, branch)) = config.branches.named().next() {
        return plan_err!(
            "a new table has no branch '{branch}': set '{option}' after sys.create_branch"
        );
    }
    schema.fenced = config.uses_column_files();
    Ok(schema)
}

/// Gives a table without rows the key in its option `primary-key`.
pub(super) fn take_primary_key(schema: &mut TableSchema) -> Result<()> {
    let names = key_columns("primary-key", Vec::new(), &mut schema.options, &schema.fields)?;
    set_primary_key(schema, names)
}

fn set_primary_key(schema: &mut TableSchema, names: Vec<String>) -> Result<()> {
    if !names.is_empty() && names.iter().all(|name| schema.partition_keys.contains(name)) {
        return plan_err!(
            "the primary key ({}) needs a column that is not a partition column",
            names.join(", ")
        );
    }
    for field in &mut schema.fields {
        field.data_type.nullable &= !names.contains(&field.name);
    }
    // A key that can move between partitions needs dynamic buckets.
    let stays = schema.partition_keys.iter().all(|name| names.contains(name));
    if !names.is_empty() && stays && !schema.options.keys().any(|key| options::names_buckets(key)) {
        options::add_default_buckets(&mut schema.options);
    }
    schema.primary_keys = names;
    Ok(())
}

/// The columns of a key, from its clause or its option, spelled as they were declared.
fn key_columns(
    option: &str,
    declared: Vec<String>,
    options: &mut BTreeMap<String, String>,
    fields: &[DataField],
) -> Result<Vec<String>> {
    let role = if option == "partition" { "partition key" } else { "primary key" };
    let names = match options.remove(option) {
        Some(list) if declared.is_empty() => {
            list.split(',').map(|name| name.trim().to_string()).collect()
        }
        Some(_) => return plan_err!("the {role} is given twice: remove the option '{option}'"),
        None => declared,
    };
    let spelled = |name: &String| {
        let Some(field) = find(fields, name).map(|index| &fields[index]) else {
            return plan_err!("the {role} names {name}, which is not a column");
        };
        if field.data_type.kind.is_nested() {
            return plan_err!(
                "the {role} cannot include {name}, which has the nested type {}",
                field.data_type.kind
            );
        }
        Ok(field.name.clone())
    };
    let names: Vec<String> = names.iter().map(spelled).collect::<Result<_>>()?;
    match names.iter().duplicates().next() {
        Some(name) => plan_err!("the {role} names {name} twice"),
        None => Ok(names),
    }
}

/// Numbers a field and then those within it, depth first, as Java does.
pub(super) fn assign_ids(field: &mut DataField, highest: &mut i32) {
    *highest += 1;
    field.id = *highest;
    assign_inner_ids(&mut field.data_type, highest);
}

fn assign_inner_ids(data_type: &mut DataType, highest: &mut i32) {
    match &mut data_type.kind {
        TypeKind::Array(element) | TypeKind::Multiset(element) => {
            assign_inner_ids(element, highest)
        }
        TypeKind::Map(key, value) => {
            assign_inner_ids(key, highest);
            assign_inner_ids(value, highest);
        }
        TypeKind::Row(fields) => fields.iter_mut().for_each(|field| assign_ids(field, highest)),
        _ => {}
    }
}
