//! The SELECT that yields a statement's changes, and the way to read its batches.
//!
//! Its columns are: the clause that takes the row, the row's group and position, the old values
//! that are needed, and then the new values of each clause in turn.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array, new_null_array};
use datafusion::arrow::compute::kernels::cmp::{distinct, eq};
use datafusion::arrow::compute::{FilterBuilder, FilterPredicate};
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::{Column, Result, exec_err};
use datafusion::logical_expr::expr::Case;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, lit};

use super::strategy::UpdateStrategy;
use super::{Action, DmlStatement, Modification};
use crate::format::fit::fit;
use crate::format::schema::TableSchema;

const CLAUSE: &str = "_MERGE_CLAUSE";

/// The rows of a batch that one clause takes. Columns are held by their position in the table.
#[derive(Clone)]
pub(super) struct ClauseRows {
    pub action: Action,
    pub groups: ArrayRef,
    pub rows: ArrayRef,
    pub old: BTreeMap<usize, ArrayRef>,
    /// Already fitted to their columns, except those of an insert.
    pub new: BTreeMap<usize, ArrayRef>,
}

impl ClauseRows {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// The column's new value, else its old one. NULL where neither was selected.
    pub fn value(&self, schema: &TableSchema, column: usize) -> ArrayRef {
        let known = self.new.get(&column).or(self.old.get(&column)).cloned();
        known.unwrap_or_else(|| {
            new_null_array(&schema.fields[column].data_type.to_arrow(), self.len())
        })
    }

    pub fn filter(self, keep: &BooleanArray) -> Result<ClauseRows> {
        if keep.true_count() == self.len() {
            return Ok(self);
        }
        let keep = FilterBuilder::new(keep).optimize().build();
        Ok(ClauseRows {
            action: self.action,
            groups: keep.filter(&self.groups)?,
            rows: keep.filter(&self.rows)?,
            old: filter_all(self.old, &keep)?,
            new: filter_all(self.new, &keep)?,
        })
    }
}

fn filter_all(
    columns: BTreeMap<usize, ArrayRef>,
    keep: &FilterPredicate,
) -> Result<BTreeMap<usize, ArrayRef>> {
    columns.into_iter().map(|(position, column)| Ok((position, keep.filter(&column)?))).collect()
}

/// A batch of nullable columns whose names do not matter.
pub(super) fn batch_of(columns: Vec<ArrayRef>) -> Result<RecordBatch> {
    let field = |(index, column): (usize, &ArrayRef)| {
        Field::new(format!("_{index}"), column.data_type().clone(), true)
    };
    let fields: Vec<_> = columns.iter().enumerate().map(field).collect();
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
}

pub(super) struct Select<'a> {
    modification: &'a Modification,
    old: BTreeSet<usize>,
}

impl<'a> Select<'a> {
    pub fn new(modification: &'a Modification, strategy: UpdateStrategy) -> Self {
        let all = 0..modification.schema().fields.len();
        let always_assigned =
            |column: &usize| modification.updates().all(|clause| clause.columns.contains(column));
        let may_move = modification.moving_column().is_some();
        let mut old: BTreeSet<_> =
            all.clone().filter(|&column| may_move || modification.is_fixed(column)).collect();
        old.extend(modification.assigned().into_iter().filter(|column| !always_assigned(column)));
        if strategy == UpdateStrategy::Upsert && modification.has(Action::Update) {
            old.extend(all.filter(|column| {
                !always_assigned(column) || modification.compares_old_value(*column)
            }));
        }
        if modification.has(Action::Delete)
            && matches!(strategy, UpdateStrategy::Upsert | UpdateStrategy::Patch)
        {
            old.extend(modification.kept_on_delete(strategy));
        }
        Select { modification, old }
    }

    pub fn plan(&self, statement: &DmlStatement) -> Result<LogicalPlan> {
        let DmlStatement { target: pinned, qualifier, clauses, rows, .. } = statement;
        let mut plan = LogicalPlanBuilder::from(rows.clone());
        let mut clause = lit(0_u32);
        let is_conditional = clauses.iter().any(|clause| clause.condition.is_some());
        if is_conditional {
            let arms = clauses.iter().zip(0_u32..).map(|(clause, index)| {
                (Box::new(clause.condition.clone().unwrap_or(lit(true))), Box::new(lit(index)))
            });
            let chosen = Expr::Case(Case::new(None, arms.collect(), None)).alias(CLAUSE);
            clause = Expr::Column(Column::new_unqualified(CLAUSE));
            let columns = rows.schema().columns().into_iter().map(Expr::Column);
            plan = plan.project(columns.chain([chosen]))?.filter(clause.clone().is_not_null())?;
        }
        let mut exprs =
            vec![clause.clone(), pinned.group_column(qualifier), pinned.row_column(qualifier)];
        for &column in &self.old {
            // The statement may see times in the session's zone.
            let stored = self.modification.schema().fields[column].data_type.to_arrow();
            exprs.push(pinned.column(qualifier, column).cast_to(&stored, rows.schema())?);
        }
        for (values, index) in clauses.iter().map(|clause| &clause.values).zip(0_u32..) {
            // A value must not be computed, and perhaps fail, for the rows of another clause.
            let taken = Box::new(clause.clone().eq(lit(index)));
            exprs.extend(values.values().cloned().map(|value| match value {
                _ if clauses.len() == 1 => value,
                Expr::Column(_) | Expr::Literal(..) => value,
                _ => Expr::Case(Case::new(None, vec![(taken.clone(), Box::new(value))], None)),
            }));
        }
        plan.project(
            exprs.into_iter().enumerate().map(|(index, expr)| expr.alias(format!("_{index}"))),
        )?
        .build()
    }

    /// Each clause that inserts, and the column at which its values begin.
    #[cfg(feature = "ballista")]
    pub fn inserts(&self) -> Vec<(u32, usize)> {
        let (mut inserts, mut start) = (Vec::new(), 3 + self.old.len());
        for (clause, index) in self.modification.shape.clauses.iter().zip(0..) {
            inserts.extend((clause.action == Action::Insert).then_some((index, start)));
            start += clause.columns.len();
        }
        inserts
    }

    pub fn decode(&self, batch: &RecordBatch) -> Result<Vec<ClauseRows>> {
        let mut columns = batch.columns().iter().skip(3).cloned();
        let old: BTreeMap<_, _> = self.old.iter().copied().zip(columns.by_ref()).collect();
        let mut decoded = vec![];
        for (clause, index) in self.modification.shape.clauses.iter().zip(0_u32..) {
            let rows = ClauseRows {
                action: clause.action,
                groups: batch.column(1).clone(),
                rows: batch.column(2).clone(),
                old: if clause.action == Action::Insert { BTreeMap::new() } else { old.clone() },
                new: clause.columns.iter().copied().zip(columns.by_ref()).collect(),
            };
            let rows = rows.filter(&eq(batch.column(0), &UInt32Array::new_scalar(index))?)?;
            if rows.len() > 0 {
                decoded.push(if clause.action == Action::Update {
                    self.fitted(rows)?
                } else {
                    rows
                });
            }
        }
        Ok(decoded)
    }

    /// Fits the new values to their columns, and drops those that only repeat the key.
    fn fitted(&self, mut rows: ClauseRows) -> Result<ClauseRows> {
        for (column, values) in std::mem::take(&mut rows.new) {
            let values = fit(&values, &self.modification.schema().fields[column])?;
            if !self.modification.is_fixed(column) {
                rows.new.insert(column, values);
            } else if distinct(&values, &rows.old[&column])?.true_count() > 0 {
                return exec_err!("{}", self.modification.fixed_column_refusal(column));
            }
        }
        Ok(rows)
    }
}
