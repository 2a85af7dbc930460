//! Statements that name partitions: TRUNCATE, DROP PARTITION and SHOW PARTITIONS.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt64Array};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Operator, binary_expr, ident, lit};
use datafusion::sql::sqlparser::ast::{Expr, Ident};
use itertools::Itertools;

use super::names::pick;
use super::statement::{Name, PartitionSpec};
use super::{Engine, values};
use crate::format::binary_row::BinaryRow;
use crate::format::snapshot::CommitKind;
use crate::format::types::{DataField, TypeKind};
use crate::provider::table::PaimonTable;
use crate::table::commit::{Commit, Overwrite};
use crate::table::{AllFiles, Table};
use crate::write;

/// Values of some partition columns, by their position among the partition keys.
pub type PartialPartition = Vec<(usize, ScalarValue)>;

pub fn evaluate(engine: &Engine, table: &Table, spec: PartitionSpec) -> Result<PartialPartition> {
    let (fields, state) = (table.schema().partition_fields(), engine.context.state());
    let mut partition = PartialPartition::new();
    for (column, value) in spec {
        let index = position(table, &column)?;
        if partition.iter().any(|(other, _)| *other == index) {
            return plan_err!("PARTITION names {} twice", column.value);
        }
        partition.push((index, exact_value(&state, value, &fields[index])?));
    }
    Ok(partition)
}

/// Evaluates a partition's value, and refuses one that the column would round, since the rounded
/// value names another partition.
fn exact_value(state: &SessionState, expr: Expr, field: &DataField) -> Result<ScalarValue> {
    let expr = &super::bind::with_our_casts(state, expr.clone())?;
    let value = values::constant_for(state, expr.clone(), field)?;
    let finest = match field.data_type.kind {
        TypeKind::Decimal { precision, scale } => {
            TypeKind::Decimal { precision: 38, scale: 38 - (precision - scale) }
        }
        TypeKind::Time(_) => TypeKind::Time(3),
        TypeKind::Timestamp(_) => TypeKind::Timestamp(9),
        TypeKind::TimestampLtz(_) => TypeKind::TimestampLtz(9),
        _ => return Ok(value),
    };
    let finest = DataField::new(field.id, &field.name, finest.nullable());
    // Nanoseconds do not reach every year, and a time out there is taken as it is.
    match values::constant_for(state, expr.clone(), &finest) {
        Ok(exact) if value.cast_to(&exact.data_type())? != exact => {
            plan_err!(
                "no partition can have {} = {expr}: the column is {}",
                field.name,
                field.data_type.kind
            )
        }
        _ => Ok(value),
    }
}

pub fn position(table: &Table, column: &Ident) -> Result<usize> {
    let keys = &table.schema().partition_keys;
    let name = pick(column, keys.iter().map(String::as_str));
    match keys.iter().position(|key| Some(key.as_str()) == name) {
        Some(index) => Ok(index),
        None if keys.is_empty() => plan_err!("{} is not partitioned", table.name()),
        None => plan_err!(
            "{} is partitioned by {}, not by {}",
            table.name(),
            keys.join(", "),
            column.value
        ),
    }
}

/// The partitions that have files and that agree with `wanted`, in order.
pub async fn list(table: &Table, wanted: &PartialPartition) -> Result<Vec<BinaryRow>> {
    let fields = table.schema().partition_fields();
    let files = table.live_entries(table.snapshot().await?.as_deref(), &AllFiles).await?;
    let rows: BTreeSet<_> = files.into_iter().map(|entry| entry.id.partition).collect();
    let mut found = Vec::new();
    for row in rows {
        let values = row.values(&fields)?;
        if wanted.iter().all(|(index, value)| values[*index] == *value) {
            found.push((row.sort_key(&fields)?, row));
        }
    }
    Ok(found.into_iter().sorted().map(|(_, row)| row).collect())
}

pub async fn drop(
    engine: &Engine,
    table: &Table,
    specs: Vec<PartitionSpec>,
    if_exists: bool,
) -> Result<()> {
    let mut dropped = Vec::new();
    for spec in specs {
        let text =
            spec.iter().map(|(column, value)| format!("{} = {value}", column.value)).join(", ");
        let partition = evaluate(engine, table, spec)?;
        if !list(table, &partition).await?.is_empty() {
            dropped.push(partition);
        } else if !if_exists {
            return plan_err!(
                "{} has no partition ({text}): DROP IF EXISTS PARTITION skips it",
                table.name()
            );
        }
    }
    if dropped.is_empty() {
        Ok(())
    } else {
        empty(engine, table, Overwrite::Matching(dropped)).await
    }
}

/// Returns the number of rows that there were just before the commit.
pub async fn truncate(engine: &Engine, name: Name, spec: PartitionSpec) -> Result<RecordBatch> {
    let table = engine.table(&name).await?;
    let partition = evaluate(engine, &table, spec)?;
    let no_fallback = table.fallback().map(|other| (other.option().to_owned(), String::new()));
    let own_rows = PaimonTable::new(table.with_options(&no_fallback.into_iter().collect()).await?);
    let mut rows = engine.context.read_table(Arc::new(own_rows))?;
    for (index, value) in &partition {
        let column = ident(&table.schema().partition_keys[*index]);
        rows = rows.filter(binary_expr(column, Operator::IsNotDistinctFrom, lit(value.clone())))?;
    }
    let count = UInt64Array::from(vec![rows.count().await? as u64]);
    let overwrite =
        if partition.is_empty() { Overwrite::All } else { Overwrite::Matching(vec![partition]) };
    empty(engine, &table, overwrite).await?;
    Ok(RecordBatch::try_from_iter([("count", Arc::new(count) as _)])?)
}

async fn empty(engine: &Engine, table: &Table, overwrite: Overwrite) -> Result<()> {
    table.check_writable()?;
    let mut commit = Commit::new(CommitKind::Append, table.latest_snapshot().await?);
    commit.overwrite = Some(overwrite);
    let no_files = table.new_files();
    write::publish(table, &commit, no_files, engine.context.task_ctx()).await.map(|_| ())
}
