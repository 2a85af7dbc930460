//! Turns a LATERAL subquery into a plain join with its rows for all values that it reads.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, JoinConstraint, Result};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, Join, LogicalPlan};

use super::correlation::{check_repeatable, read_again};
use super::domain::{Domain, keys, project};
use super::references::{is_correlated, lateral_rows, outer_columns, subquery_of};
use super::shape::{CorrelationKind, is_joinable, is_joinable_aggregate};
use super::{FreshNames, columns_of};
use crate::sql::compat::machinery::plans::{has_expression, rebuild_join, schema_below};
use crate::sql::compat::machinery::rules::{Rewritten, StockRule};

/// `outer` has the rows of the enclosing queries.
pub fn into_joins(
    plan: LogicalPlan,
    outer: &[&DFSchema],
    names: &FreshNames,
) -> Result<Transformed<LogicalPlan>> {
    plan.transform_up(|mut node| {
        let mut has_changed = false;
        if has_expression(&node, |part| subquery_of(part).is_some()) {
            let schema = schema_below(&node)?;
            let scopes = [outer, &[&schema]].concat();
            let within = node.map_subqueries(|rows| into_joins(rows, &scopes, names))?;
            (node, has_changed) = (within.data, within.transformed);
        }
        match &mut node {
            LogicalPlan::Join(join) => {
                if let Some(rows) = lateral_rows(&join.right).or_else(|| unmarked(join, outer)) {
                    return into_join(join, &rows, names).map(Transformed::yes);
                }
            }
            LogicalPlan::Subquery(subquery) => {
                subquery.outer_ref_columns = subquery.subquery.all_out_ref_exprs();
            }
            _ => {}
        }
        Ok(Transformed::new_transformed(node, has_changed))
    })
}

/// DataFusion forgets that a subquery is lateral if only a subquery within it reads the left side.
fn unmarked(join: &Join, outer: &[&DFSchema]) -> Option<Arc<LogicalPlan>> {
    let is_of_left = |column: &Column| {
        join.left.schema().has_column(column) && !outer.iter().any(|rows| rows.has_column(column))
    };
    outer_columns(&join.right).iter().any(is_of_left).then(|| Arc::clone(&join.right))
}

/// Unwraps a LATERAL subquery that no longer reads the left side after constants were folded, since
/// DataFusion cannot run such a one.
pub fn unwrap_uncorrelated(mut node: LogicalPlan, decorrelate: StockRule) -> Rewritten {
    if let LogicalPlan::Join(join) = &mut node
        && let Some(rows) = lateral_rows(&join.right).filter(|rows| !is_correlated(rows))
    {
        let own = columns_of(&rows);
        join.right =
            Arc::new(project(Arc::unwrap_or_clone(rows), own, join.right.schema(), Vec::new())?);
        return Ok(Transformed::yes(node));
    }
    decorrelate(node)
}

fn into_join(join: &Join, rows: &LogicalPlan, names: &FreshNames) -> Result<LogicalPlan> {
    let mut columns = outer_columns(rows);
    columns.retain(|column| join.left.schema().has_column(column));
    let (mut right, mut conditions) = (rows.clone(), Vec::from_iter(join.filter.clone()));
    let (mut own, mut values) = (columns_of(rows), Vec::new());
    if !columns.is_empty() {
        if let Err(refusal) = check_repeatable(&join.left, &columns) {
            // DataFusion's own way reads the left side only once.
            let is_simple = is_joinable(rows, CorrelationKind::Any) || is_joinable_aggregate(rows);
            return if is_simple { Ok(LogicalPlan::Join(join.clone())) } else { Err(refusal) };
        }
        let domain = Domain { outer: read_again(&join.left)?, columns, names };
        right = domain.push(rows)?;
        (own, values) = domain.split(&right);
        for (column, value) in domain.columns.into_iter().zip(&values) {
            let sought = keys(Expr::Column(column), join.left.schema())?;
            let pairs = sought.into_iter().zip(keys(value.clone(), right.schema())?);
            conditions.extend(pairs.map(|(sought, key)| sought.eq(key)));
        }
    }
    let right = Arc::new(project(right, own, join.right.schema(), values)?);
    let filter = conjunction(conditions);
    let joined = Join { right, filter, join_constraint: JoinConstraint::On, ..join.clone() };
    let outputs = join.schema.columns().into_iter().map(Expr::Column).collect();
    project(rebuild_join(joined)?, outputs, &join.schema, Vec::new())
}
