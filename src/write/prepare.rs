//! Turns a user's batch into rows that the table can store, or refuses it.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int8Array, RecordBatch, Scalar,
};
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::{FilterBuilder, and, cast, is_null};
use datafusion::arrow::datatypes::{DataType as ArrowType, Int8Type};
use datafusion::common::{Result, exec_datafusion_err, exec_err};

use crate::format::fit::fit;
use crate::format::options::BucketMode;
use crate::format::row_kind::RowKind;
use crate::format::types::DataField;
use crate::merge::engine::{Merger, zero_of};
use crate::merge::keys::with_one_nan;
use crate::table::Table;

/// The table's columns in their Arrow types, then on a keyed table the kind of each row.
pub fn prepare(
    table: &Table,
    merger: Option<&Merger>,
    batch: &RecordBatch,
    kinds: Option<Int8Array>,
) -> Result<Vec<ArrayRef>> {
    let schema = table.schema();
    if batch.num_columns() != schema.fields.len() {
        return exec_err!(
            "{} has {} columns, but the rows have {}",
            table.name(),
            schema.fields.len(),
            batch.num_columns()
        );
    }
    let kinds = match kinds {
        Some(kinds) => kinds,
        None => stated_kinds(table, batch)?,
    };
    let retracts = BooleanArray::from_unary(&kinds, RowKind::retracts);
    let column = |(values, field): (&ArrayRef, &DataField)| {
        if let Some(lacking) =
            field.data_type.kind.lacking().filter(|_| values.logical_null_count() < values.len())
        {
            return exec_err!(
                "column {} holds the type {lacking}, which is not supported: it can only be left NULL",
                field.name
            );
        }
        // Where keys cross partitions, the key alone finds the partition.
        let finds_row = match table.config().bucket_mode {
            BucketMode::CrossPartition => schema.primary_keys.contains(&field.name),
            _ => schema.places_rows(&field.name),
        };
        let values =
            if finds_row { fit(values, field)? } else { fit_value(values, field, &retracts)? };
        let values = if schema.places_rows(&field.name) { with_one_nan(&values) } else { values };
        Ok(without_unused_bytes(values))
    };
    let mut columns: Vec<_> =
        batch.columns().iter().zip(&schema.fields).map(column).collect::<Result<_>>()?;
    let Some(merger) = merger else {
        if retracts.true_count() > 0 {
            return exec_err!("{} has no primary key, so it takes inserts only", table.name());
        }
        return Ok(columns);
    };
    columns.push(Arc::new(kinds));
    let columns = without_ignored_rows(table, columns)?;
    merger.check_kinds(columns[schema.fields.len()].as_primitive())?;
    Ok(columns)
}

/// The kinds that `rowkind.field` gives. Without it every row is an insert.
fn stated_kinds(table: &Table, batch: &RecordBatch) -> Result<Int8Array> {
    let Some(position) = table.config().rowkind_field.and_then(|id| table.schema().position_of(id))
    else {
        return Ok(Int8Array::from_value(RowKind::Insert.code(), batch.num_rows()));
    };
    let kind = |symbol: Option<&str>| {
        symbol.and_then(RowKind::from_symbol).map(RowKind::code).ok_or_else(|| {
            let (column, symbol) = (&table.schema().fields[position].name, symbol.unwrap_or("NULL"));
            exec_datafusion_err!("{column} is the table's 'rowkind.field', so it must be +I, -U, +U or -D, not {symbol}")
        })
    };
    let symbols = cast(batch.column(position), &ArrowType::Utf8View)?;
    Ok(symbols.as_string_view().iter().map(kind).collect::<Result<Vec<_>>>()?.into())
}

/// A retraction may know only its key. Its NOT NULL columns then store zero, which no read shows.
fn fit_value(values: &ArrayRef, field: &DataField, retracts: &BooleanArray) -> Result<ArrayRef> {
    if field.data_type.nullable || values.logical_null_count() == 0 || retracts.true_count() == 0 {
        return fit(values, field);
    }
    let values = fit(values, &field.to_nullable())?;
    let zero = Scalar::new(zero_of(values.data_type())?);
    fit(&zip(&and(retracts, &is_null(&values)?)?, &zero, &values)?, field)
}

/// A few views can pin whole pages of strings, which the buffer would hold without counting.
fn without_unused_bytes(values: ArrayRef) -> ArrayRef {
    let Some(strings) = values.as_string_view_opt() else { return values };
    let held: usize = strings.data_buffers().iter().map(|buffer| buffer.capacity()).sum();
    if held > 2 * strings.total_buffer_bytes_used() { Arc::new(strings.gc()) } else { values }
}

fn without_ignored_rows(table: &Table, columns: Vec<ArrayRef>) -> Result<Vec<ArrayRef>> {
    let config = table.config();
    let is_kept = |kind: i8| {
        !(config.ignore_delete && RowKind::retracts(kind)
            || config.ignore_update_before && kind == RowKind::UpdateBefore.code())
    };
    let kept =
        BooleanArray::from_unary(columns[columns.len() - 1].as_primitive::<Int8Type>(), is_kept);
    if kept.true_count() == kept.len() {
        return Ok(columns);
    }
    let filter = FilterBuilder::new(&kept).optimize().build();
    columns.iter().map(|column| Ok(filter.filter(column)?)).collect()
}
