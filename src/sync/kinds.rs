//! What each of a source's row images becomes in the target.
//!
//! An update is -U, +U; or -D, +I if the target's key changed. A -U that does nothing is dropped.

use datafusion::arrow::array::{ArrayRef, Int8Array};
use datafusion::common::{Result, exec_err};
use itertools::Itertools;

use crate::format::options::{AggregateFunction, ChangelogProducer, MergeEngine};
use crate::format::row_kind::RowKind;
use crate::merge::engine::{Merger, RowOrder};
use crate::source::Op;
use crate::table::Table;

/// A kind for each row that is written, or `None` if every row is an insert.
pub fn row_kinds(
    table: &Table,
    ops: &[Op],
    key: &[ArrayRef],
    sequence: &[ArrayRef],
    has_whole_old_rows: bool,
) -> Result<Option<Vec<Option<RowKind>>>> {
    if ops.iter().all(|op| *op == Op::Insert) {
        return Ok(None);
    }
    if key.is_empty() && has_whole_old_rows {
        let kind = |op: &Op| Some(if op.is_new() { RowKind::Insert } else { RowKind::Delete });
        return Ok(Some(ops.iter().map(kind).collect()));
    }
    if key.is_empty() {
        return exec_err!(
            "{} has no primary key, so it cannot take an update or a delete: sync into a new table, \
             and declare its key with (PRIMARY KEY (…) NOT ENFORCED)",
            table.name()
        );
    }
    let ids = table.schema().fields.iter().map(|field| field.id).collect_vec();
    let merger = Merger::new(table.schema(), table.config(), &ids)?;
    let check = |kind: RowKind| merger.check_kinds(&Int8Array::from(vec![kind.code()]));
    let retracts = wants_old_rows(table, check(RowKind::UpdateBefore).is_ok());
    let key = RowOrder::new(key, false)?;
    let moves = |before: usize| before + 1 < ops.len() && key.compare(before, before + 1).is_ne();
    let sequence = RowOrder::new(sequence, table.config().sequence_descending)?;
    // A -U with a greater sequence value would win the merge against its own +U, and remove the
    // row.
    let outranks = |before: usize| {
        table.config().merge_engine == MergeEngine::Deduplicate
            && before + 1 < ops.len()
            && sequence.compare(before, before + 1).is_gt()
    };
    let mut kinds = Vec::with_capacity(ops.len());
    let mut moved = false;
    for (row, op) in ops.iter().enumerate() {
        let follows_move = std::mem::replace(&mut moved, op.is_before() && moves(row));
        kinds.push(match op {
            Op::Before | Op::BeforeKey if moved => Some(RowKind::Delete),
            Op::Before if retracts && !outranks(row) => Some(RowKind::UpdateBefore),
            Op::Before | Op::BeforeKey => None,
            Op::After if !follows_move => Some(RowKind::UpdateAfter),
            Op::After | Op::Insert | Op::Mark => Some(RowKind::Insert),
            Op::Delete | Op::DeleteKey | Op::Leave => Some(RowKind::Delete),
        });
    }
    let mut retractions = [RowKind::UpdateBefore, RowKind::Delete]
        .into_iter()
        .filter(|kind| kinds.contains(&Some(*kind)));
    retractions
        .try_for_each(check)
        .map_err(|error| error.context(format!("cannot sync {}", table.name())))?;
    Ok(Some(kinds))
}

fn wants_old_rows(table: &Table, engine_takes_them: bool) -> bool {
    use AggregateFunction::{Product, Sum};
    let config = table.config();
    if config.merge_engine == MergeEngine::Deduplicate {
        return config.changelog_producer == ChangelogProducer::Input;
    }
    // Without its -U, a total would count an updated row twice, so an engine that takes no -U must
    // refuse the update.
    let mut folds = config.aggregates.values();
    engine_takes_them
        || folds.any(|fold| matches!(fold.function, Sum | Product) && !fold.ignore_retract)
}
