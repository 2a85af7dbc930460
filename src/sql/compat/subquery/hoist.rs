//! Moves subqueries out of joins, aggregates, windows and sorts, where DataFusion runs none, and
//! out of the value that another subquery is tested for.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, Result, not_impl_err};
use datafusion::logical_expr::expr::{InSubquery, SetComparison};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Filter, Join, LogicalPlan, LogicalPlanBuilder, ident};
use itertools::Itertools;

use super::references::{is_correlated, read_from_inside, subquery_of};
use super::{FreshNames, columns_of, has_subquery};
use crate::sql::compat::machinery::plans::map_expressions;

/// An equivalent plan in which only filters and projections hold the node's subqueries.
pub fn out_of(node: LogicalPlan, names: &FreshNames) -> Result<LogicalPlan> {
    let node = match node {
        LogicalPlan::Join(join) if join.join_type == JoinType::Inner => into_filter(join),
        LogicalPlan::Join(_)
        | LogicalPlan::Aggregate(_)
        | LogicalPlan::Window(_)
        | LogicalPlan::Sort(_) => into_inputs(node, names),
        other => Ok(other),
    }?;
    Ok(out_of_operands(node, names)?.data)
}

/// The `(SELECT …)` of `(SELECT …) IN (SELECT …)` becomes a column of the input.
fn out_of_operands(node: LogicalPlan, names: &FreshNames) -> Result<Transformed<LogicalPlan>> {
    if !matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Projection(_)) {
        return Ok(Transformed::no(node));
    }
    let (columns, mut added) = (columns_of(&node), Vec::new());
    let moved = map_expressions(node, |expr| {
        expr.transform_down(|mut part| {
            if let Expr::InSubquery(InSubquery { expr, .. })
            | Expr::SetComparison(SetComparison { expr, .. }) = &mut part
                && has_subquery(expr)
            {
                let name = names.next("operand");
                added.push(std::mem::replace(&mut **expr, ident(&name)).alias(name));
                return Ok(Transformed::yes(part));
            }
            Ok(Transformed::no(part))
        })
    })?;
    moved.transform_data(|node| match added.is_empty() {
        true => Ok(Transformed::no(node)),
        false => with_columns(node, vec![added], columns).map(Transformed::yes),
    })
}

fn into_filter(mut join: Join) -> Result<LogicalPlan> {
    let conditions = join.filter.take().into_iter().flat_map(split_conjunction_owned);
    let (moved, kept): (Vec<_>, Vec<_>) = conditions.partition(has_subquery);
    let join = LogicalPlan::Join(Join { filter: conjunction(kept), ..join });
    match conjunction(moved) {
        Some(condition) => Filter::try_new(condition, Arc::new(join)).map(LogicalPlan::Filter),
        None => Ok(join),
    }
}

/// Makes each of the node's subqueries a column of the input whose rows it reads.
fn into_inputs(node: LogicalPlan, names: &FreshNames) -> Result<LogicalPlan> {
    let (columns, preserver) = (columns_of(&node), NamePreserver::new(&node));
    let inputs = node.inputs().into_iter().map(|input| input.schema().clone()).collect_vec();
    let (is_sort, mut added) =
        (matches!(node, LogicalPlan::Sort(_)), vec![Vec::new(); inputs.len()]);
    let node = node.map_expressions(|expr| {
        let name = preserver.save(&expr);
        let moved = expr.transform_down(|part| {
            if !needs_a_join(&part) {
                return Ok(Transformed::no(part));
            }
            let read = part.column_refs().into_iter().cloned().chain(read_from_inside(&part)).collect_vec();
            let Some(side) =
                inputs.iter().position(|input| read.iter().all(|column| input.has_column(column)))
            else {
                return not_impl_err!(
                    "a subquery in this ON may read the columns of only one side: compute it in the source"
                );
            };
            let name = names.next("subquery");
            added[side].push(part.alias(&name));
            Ok(Transformed::yes(ident(name)))
        });
        Ok(moved?.update_data(|expr| if is_sort { expr } else { name.restore(expr) }))
    })?;
    if !node.transformed {
        return Ok(node.data);
    }
    with_columns(node.data, added, columns)
}

/// Adds columns to each of the node's inputs, and keeps only the `outputs` of the node.
fn with_columns(
    node: LogicalPlan,
    added: Vec<Vec<Expr>>,
    outputs: Vec<Expr>,
) -> Result<LogicalPlan> {
    let mut added = added.into_iter();
    let node = node.map_children(|input| {
        let columns = [columns_of(&input), added.next().unwrap_or_default()].concat();
        LogicalPlanBuilder::from(input).project(columns)?.build().map(Transformed::yes)
    })?;
    LogicalPlanBuilder::from(node.data.recompute_schema()?).project(outputs)?.build()
}

/// Whether the expression is a subquery that becomes a join. An uncorrelated scalar subquery is
/// computed once beforehand, so it may stand anywhere.
fn needs_a_join(expr: &Expr) -> bool {
    match expr {
        Expr::ScalarSubquery(subquery) => is_correlated(&subquery.subquery),
        other => subquery_of(other).is_some(),
    }
}
