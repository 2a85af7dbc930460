//! Turns a LATERAL subquery into a plain join with its rows for all values that it reads.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{JoinConstraint, Result};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, Join, LogicalPlan};

use super::correlation::{check_repeatable, read_again};
use super::domain::{Domain, keys, project};
use super::references::outer_columns;
use super::shape::{Tie, is_joinable, is_joinable_aggregate};
use super::{Names, columns_of};

pub fn into_joins(plan: LogicalPlan, names: &Names) -> Result<LogicalPlan> {
    let mut has_changed = false;
    let joined = plan.transform_up_with_subqueries(|mut node| {
        match &mut node {
            LogicalPlan::Join(join) => {
                if let Some(rows) = lateral_rows(&join.right) {
                    node = into_join(join, &rows, names)?;
                    has_changed = true;
                }
            }
            LogicalPlan::Subquery(subquery) if has_changed => {
                subquery.outer_ref_columns = subquery.subquery.all_out_ref_exprs();
            }
            _ => {}
        }
        Ok(Transformed::new_transformed(node, has_changed))
    });
    Ok(joined?.data)
}

fn lateral_rows(table: &LogicalPlan) -> Option<Arc<LogicalPlan>> {
    match table {
        LogicalPlan::SubqueryAlias(alias) => lateral_rows(&alias.input),
        LogicalPlan::Subquery(lateral) => Some(Arc::clone(&lateral.subquery)),
        _ => None,
    }
}

fn into_join(join: &Join, rows: &LogicalPlan, names: &Names) -> Result<LogicalPlan> {
    let mut columns = outer_columns(rows);
    columns.retain(|column| join.left.schema().has_column(column));
    let (mut right, mut conditions) = (rows.clone(), Vec::from_iter(join.filter.clone()));
    let (mut own, mut values) = (columns_of(rows), Vec::new());
    if !columns.is_empty() {
        if let Err(refusal) = check_repeatable(&join.left, &columns) {
            // DataFusion's own way reads the left side only once.
            let is_simple = is_joinable(rows, Tie::Any) || is_joinable_aggregate(rows);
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
    let joined = Join::try_new(
        Arc::clone(&join.left),
        Arc::new(project(right, own, join.right.schema(), values)?),
        join.on.clone(),
        conjunction(conditions),
        join.join_type,
        JoinConstraint::On,
        join.null_equality,
        join.null_aware,
    )?;
    let outputs = join.schema.columns().into_iter().map(Expr::Column).collect();
    project(LogicalPlan::Join(joined), outputs, &join.schema, Vec::new())
}
