//! Rewrites a source's rows for their target: marks deleted rows, and widens flags to numbers.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, Int8Array};
use datafusion::common::Result;
use itertools::Itertools;

use crate::format::schema::TableSchema;
use crate::format::types::TypeKind;
use crate::source::Op;
use crate::source::change::Changes;

/// `'sync.deletes' = 'mark'`: each row whose key leaves the source is put back, marked.
pub fn with_marks(changes: Changes) -> Result<Changes> {
    let (schema, ops) = (&changes.schema, &changes.ops);
    let (moves, mut rows) = (changes.key_moves()?, Vec::with_capacity(ops.len()));
    for (row, op) in ops.iter().enumerate() {
        rows.push((row, *op));
        let has_moved = || row > 0 && ops[row - 1].is_before() && moves(row - 1);
        match op {
            Op::Delete | Op::DeleteKey => rows.push((row, Op::Mark)),
            Op::After if has_moved() => rows.push((row - 1, Op::Mark)),
            _ => {}
        }
    }
    if rows.len() == ops.len() {
        return Ok(changes);
    }
    let mut marked = changes.pick(&rows)?;
    let has_only_key = |(from, op): &(usize, Op)| {
        *op == Op::Mark && matches!(ops[*from], Op::BeforeKey | Op::DeleteKey)
    };
    let keys_only = rows.iter().positions(has_only_key).collect_vec();
    for (column, described) in marked.columns.iter_mut().zip(&schema.columns) {
        if schema.old_columns.as_ref().is_some_and(|sent| !sent.contains(&described.name)) {
            column.unchanged = column.unchanged.iter().merge(&keys_only).dedup().copied().collect();
        }
    }
    Ok(marked)
}

/// Makes a TINYINT(1) that holds another number than 0 or 1 a TINYINT, which widens its column.
pub fn with_wide_flags(mut changes: Changes, target: &TableSchema) -> Changes {
    for (index, column) in changes.columns.iter_mut().enumerate() {
        let described = &changes.schema.columns[index];
        let is_text =
            target.field(&described.name).is_some_and(|field| field.data_type.kind.is_string());
        let widens = described.is_flag && !column.unfit.is_empty() && !is_text;
        let Some(flags) = column.values.as_boolean_opt().filter(|_| widens) else { continue };
        let mut numbers = flags.iter().map(|flag| flag.map(i8::from)).collect_vec();
        column.unfit.retain(|unfit| {
            numbers[unfit.row] = unfit.value.parse().ok();
            numbers[unfit.row].is_none()
        });
        column.values = Arc::new(Int8Array::from(numbers));
        Arc::make_mut(&mut changes.schema).columns[index].data_type.kind = TypeKind::TinyInt;
    }
    changes
}
