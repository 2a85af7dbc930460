//! The rows that procedures return.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use datafusion::common::Result;

pub fn counts<const N: usize>(counts: [(&str, u64); N]) -> Result<RecordBatch> {
    let column = |(name, count)| (name, Arc::new(Int64Array::from(vec![count as i64])) as ArrayRef);
    Ok(RecordBatch::try_from_iter(counts.map(column))?)
}

pub fn texts(name: &str, values: Vec<String>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter([(name, Arc::new(StringArray::from(values)) as ArrayRef)])?)
}

/// Puts a column before the others that names the table which they are about.
pub fn of_table(table: &str, rows: &RecordBatch) -> Result<RecordBatch> {
    let names = Arc::new(StringArray::from(vec![table; rows.num_rows()])) as ArrayRef;
    let columns = rows.schema_ref().fields().iter().zip(rows.columns());
    let columns = columns.map(|(field, values)| (field.name().as_str(), Arc::clone(values)));
    Ok(RecordBatch::try_from_iter(std::iter::once(("table_name", names)).chain(columns))?)
}
