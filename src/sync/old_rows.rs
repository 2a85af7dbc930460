//! Completes old rows that are missing or hold only a key, where a target needs their values.
//!
//! Say a target is partitioned by `region`, and Debezium sends an update without an old row.
//! [`Recall`] inserts an old row that has the source's key, and every other column marked as
//! unchanged. [`unchanged`](super::unchanged) then finds the stored row by that key, and fills
//! those columns. A target that folds several source rows into one has no such stored row. There
//! [`trusted`] accepts the deletes that have enough values, and other incomplete old rows are
//! errors.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, BooleanArray, new_null_array};
use datafusion::arrow::compute::nullif;
use datafusion::common::{Result, exec_err};
use itertools::Itertools;

use super::origin::{Origin, with_shard_columns};
use super::plan::TargetPlan;
use super::screen::names_in;
use crate::format::options::{AggregateFunction, ChangelogProducer, MergeEngine};
use crate::format::types::TypeKind;
use crate::source::change::{Changes, ColumnValues};
use crate::source::schema::Omits;
use crate::source::{Op, SourceColumn, SourceSchema};
use crate::table::Table;

const SEND_WHOLE: &str = "have the source send whole old rows (REPLICA IDENTITY FULL in PostgreSQL, \
    binlog_row_image=FULL in MySQL), and if it does already, add the hint 'old-rows' = 'whole'";
const NAME_KEY: &str = "name the source's key with the hint 'key.fields' = '…', or ";

/// Adds the `known` columns that messages have left out: as NULL in an insert, and otherwise as
/// unchanged. Each known name comes with whether the column's values may be large.
pub fn with_omitted<'a>(
    mut changes: Changes,
    known: impl Iterator<Item = (&'a str, bool)>,
) -> Result<Changes> {
    let has_only_keys = changes.ops.iter().all(|op| *op == Op::DeleteKey);
    if changes.ops.is_empty() || changes.schema.omits == Omits::Nothing && !has_only_keys {
        return Ok(changes);
    }
    let omitted =
        known.filter(|(name, _)| changes.schema.position_of(name).is_none()).collect_vec();
    if omitted.is_empty() {
        return Ok(changes);
    }
    let (ops, moves) = (&changes.ops, changes.key_moves()?);
    let is_whole_update = |row: usize| {
        let old = if ops[row] == Op::After { row.saturating_sub(1) } else { row };
        changes.schema.omits == Omits::UnchangedOrNull && ops[old] == Op::Before && !moves(old)
    };
    let if_large = ops.iter().positions(|op| *op != Op::Insert).collect_vec();
    let if_small = if_large.iter().copied().filter(|row| !is_whole_update(*row)).collect_vec();
    let text = TypeKind::STRING.nullable();
    let nulls = ColumnValues::from(new_null_array(&text.to_arrow(), changes.ops.len()));
    let schema = Arc::make_mut(&mut changes.schema);
    for (name, is_large) in omitted {
        schema.columns.push(SourceColumn { typed: false, ..SourceColumn::new(name, text.clone()) });
        let unchanged = if is_large { &if_large } else { &if_small }.clone();
        changes.columns.push(ColumnValues { unchanged, ..nulls.clone() });
    }
    changes.ops.iter_mut().filter(|op| **op == Op::Delete).for_each(|op| *op = Op::DeleteKey);
    Ok(changes)
}

/// Treats a key-only delete as a whole old row where the target cannot look the row up, and the
/// delete has the values that the target needs.
pub fn trusted(mut changes: Changes, plan: &TargetPlan, table: &Table) -> Changes {
    if !table.schema().is_keyed() || !changes.ops.contains(&Op::DeleteKey) {
        return changes;
    }
    let needs = OldRowNeeds::of(plan, table, &changes.schema);
    for row in 0..changes.ops.len() {
        let shows = |column: &usize| !is_marked(&changes.columns[*column], row);
        if changes.ops[row] == Op::DeleteKey
            && needs.folds
            && !needs.can_find(&changes, row)
            && needs.placing.iter().all(shows)
            && (needs.subtracted.is_empty() || needs.subtracted.iter().any(shows))
        {
            changes.ops[row] = Op::Delete;
            changes.columns.iter_mut().for_each(|column| unmark(column, row));
        }
    }
    changes
}

/// Marks the old rows of one batch whose values must be looked up in the target.
#[derive(Default)]
pub struct Recall {
    /// The columns by which stored rows are found, if any must be.
    pub identity: Option<Vec<String>>,
}

impl Recall {
    pub fn prepare(
        &mut self,
        changes: Changes,
        plan: &TargetPlan,
        table: &Table,
    ) -> Result<Changes> {
        let source = Arc::clone(&changes.schema);
        // A database with fixed columns declares what its old rows hold, and
        // `SchemaDraft::check_old_rows` checks that.
        let is_checked = source.is_described && !source.is_inferred;
        if is_checked
            || !table.schema().is_keyed()
            || changes.ops.iter().all(|op| *op == Op::Insert)
        {
            return Ok(changes);
        }
        let needs = OldRowNeeds::of(plan, table, &source);
        let (mut rows, mut recalled) = (Vec::with_capacity(changes.ops.len()), Vec::new());
        for (row, op) in changes.ops.iter().copied().enumerate() {
            let is_bare = op == Op::After && (row == 0 || !changes.ops[row - 1].is_before());
            let lacks_place =
                || needs.placing.iter().any(|at| is_marked(&changes.columns[*at], row));
            let old = match op {
                Op::After if is_bare && needs.for_updates => Some(Op::BeforeKey),
                Op::BeforeKey if needs.for_updates => Some(op),
                Op::Before if needs.for_updates && lacks_place() => Some(Op::BeforeKey),
                Op::DeleteKey | Op::Leave if needs.wants_delete(&changes, row, table)? => Some(op),
                _ => None,
            };
            if old.is_some() && !needs.can_find(&changes, row) {
                return needs.refuse(&source, table, op);
            }
            recalled.extend(old.map(|_| rows.len()));
            rows.extend(old.map(|old| (row, old)));
            rows.extend((old.is_none() || is_bare).then_some((row, op)));
        }
        let mut changes = if recalled.is_empty() { changes } else { changes.pick(&rows)? };
        for (column, described) in changes.columns.iter_mut().zip(&source.columns) {
            column.unchanged.retain(|row| !changes.ops[*row].is_only_key());
            if !recalled.is_empty() && !needs.identity.contains(&described.name) {
                mark(column, &recalled)?;
            }
        }
        // The caller halves a batch that fails, which separates the messages from before and after
        // a change of key.
        if !recalled.is_empty()
            && *self.identity.get_or_insert(needs.identity.clone()) != needs.identity
        {
            return exec_err!("the key of {} changes within one transaction", source.name);
        }
        Ok(changes)
    }
}

/// What a target needs of the old rows of one source table. Indices are of the source's columns.
struct OldRowNeeds {
    /// The columns that the target's key depends on.
    placing: Vec<usize>,
    /// The columns whose old values are taken out of an aggregate.
    subtracted: Vec<usize>,
    /// Whether the target merges rows in another way than by keeping the last.
    folds: bool,
    for_updates: bool,
    for_deletes: bool,
    /// The columns by which a stored row is found: the source's key, or else the target's. Empty if
    /// the target cannot be searched by them.
    identity: Vec<String>,
}

impl OldRowNeeds {
    fn of(plan: &TargetPlan, table: &Table, source: &SourceSchema) -> Self {
        use AggregateFunction::{Collect, MergeMap, NestedUpdate, Product, Sum};
        let (schema, config, key) = (table.schema(), table.config(), &source.primary_key);
        let inputs = |names: Vec<&String>| {
            let computed = plan.computed.iter().chain(&plan.screen.masks);
            let read =
                computed.filter(|computed| names.contains(&&computed.name)).flat_map(names_in);
            read.chain(names.iter().map(|name| name.to_string())).collect_vec()
        };
        let is_among =
            |name: &str, names: &[String]| names.iter().any(|it| it.eq_ignore_ascii_case(name));
        let columns = |names: &[String]| {
            source.columns.iter().positions(|column| is_among(&column.name, names)).collect_vec()
        };
        let folds = config.merge_engine != MergeEngine::Deduplicate;
        let subtracted = config.aggregates.iter().filter(|(_, fold)| {
            folds
                && !config.ignore_delete
                && !fold.ignore_retract
                && matches!(fold.function, Sum | Product | Collect | MergeMap | NestedUpdate)
        });
        let subtracted =
            subtracted.filter_map(|(id, _)| Some(&schema.field_by_id(*id)?.name)).collect_vec();
        let key_inputs = inputs(schema.primary_keys.iter().collect());
        let placing = columns(&key_inputs);
        let moves =
            !key.is_empty() && placing.iter().any(|at| !key.contains(&source.columns[*at].name));
        // With the time or the offset in its key, each change is a row of its own.
        let mut origins = Origin::all(plan, source).into_iter();
        let keeps_history = origins.any(|it| !it.names_shard() && is_among(it.name(), &key_inputs));
        let for_updates = !keeps_history && (moves || !subtracted.is_empty());
        let wants_values = folds
            || !config.sequence_fields.is_empty()
            || config.changelog_producer == ChangelogProducer::Input
            || !plan.screen.filters.is_empty();
        let identity = match key.is_empty() {
            true => schema.primary_keys.clone(),
            false => with_shard_columns(plan, key),
        };
        let is_stored = |name: &String| match folds {
            true => schema.primary_keys.contains(name),
            false => schema.field(name).is_some(),
        };
        Self {
            placing,
            subtracted: columns(&inputs(subtracted)),
            folds,
            for_updates,
            for_deletes: !keeps_history && !config.ignore_delete && (for_updates || wants_values),
            identity: if identity.iter().all(is_stored) { identity } else { Vec::new() },
        }
    }

    /// Whether the stored row for this change can be found. If the source names no key, a target
    /// that folds may sum several source rows into one. Then only a delete is safe that has no
    /// value outside the target's key.
    fn can_find(&self, changes: &Changes, row: usize) -> bool {
        let is_known = !self.folds || !changes.schema.primary_key.is_empty();
        !self.identity.is_empty()
            && (is_known || changes.ops[row] == Op::DeleteKey && !self.shows_more(changes, row))
    }

    fn shows_more(&self, changes: &Changes, row: usize) -> bool {
        let mut others = (0..changes.columns.len()).filter(|at| !self.placing.contains(at));
        others.any(|at| !is_marked(&changes.columns[at], row))
    }

    /// Whether a delete's old row is to be looked up. Refuses a delete that may lack part of the
    /// target's key, if the source names no key either.
    fn wants_delete(&self, changes: &Changes, row: usize, table: &Table) -> Result<bool> {
        let source = &changes.schema;
        let is_missing = |at: &&usize| {
            let (column, name) = (&changes.columns[**at], &source.columns[**at].name);
            let is_empty = column.values.is_null(row)
                || column.values.as_string_view_opt().is_some_and(|it| it.value(row).is_empty());
            let is_declared = table.schema().primary_keys.contains(name)
                && !table.schema().partition_keys.contains(name);
            is_marked(column, row) && (!is_declared || is_empty && self.shows_more(changes, row))
        };
        match self.placing.iter().find(is_missing) {
            Some(at) if source.primary_key.is_empty() && !table.config().ignore_delete => {
                exec_err!(
                    "a delete of {} may lack its value of {}, which {} needs to find the row: {NAME_KEY}{SEND_WHOLE}",
                    source.name,
                    source.columns[*at].name,
                    table.name()
                )
            }
            _ => Ok(self.for_deletes),
        }
    }

    fn refuse<T>(&self, source: &SourceSchema, table: &Table, op: Op) -> Result<T> {
        let change = if op == Op::DeleteKey { "a delete" } else { "an update" };
        let name_key = if source.primary_key.is_empty() { NAME_KEY } else { "" };
        exec_err!(
            "{change} of {} lacks the old values that {} needs, and its aggregates do not hold that \
             row alone: {name_key}{SEND_WHOLE}",
            source.name,
            table.name()
        )
    }
}

fn is_marked(column: &ColumnValues, row: usize) -> bool {
    column.unchanged.binary_search(&row).is_ok()
}

fn unmark(column: &mut ColumnValues, row: usize) {
    if let Ok(at) = column.unchanged.binary_search(&row) {
        column.unchanged.remove(at);
    }
}

/// Sets these rows, which are ascending, to NULL and marks them as unchanged.
fn mark(column: &mut ColumnValues, rows: &[usize]) -> Result<()> {
    let mut mask = vec![false; column.values.len()];
    rows.iter().for_each(|row| mask[*row] = true);
    column.unfit.retain(|unfit| !mask[unfit.row]);
    column.values = nullif(&column.values, &BooleanArray::from(mask))?;
    column.unchanged = column.unchanged.iter().merge(rows).dedup().copied().collect();
    Ok(())
}
