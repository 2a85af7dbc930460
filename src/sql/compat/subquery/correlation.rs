//! Ties any subquery to its outer row by equality, which DataFusion turns into a join.
//!
//! The subquery is evaluated at once for all distinct values of the outer columns that it reads,
//! its domain, and the outer row then picks its own rows (Neumann and Kemper, "Unnesting
//! Arbitrary Queries").

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, ExprSchema, Result, not_impl_err};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, LogicalPlanBuilder, ident, lit};

use super::FreshNames;
use super::domain::{Domain, keys};
use super::references::outer_columns;
use crate::write::dml::PinnedTable;

/// A subquery with the same rows that reads its outer row only in equalities at its top. `outer`
/// gives the rows that it is evaluated for.
pub fn correlated_by_equality(
    rows: &LogicalPlan,
    outer: &LogicalPlan,
    names: &FreshNames,
) -> Result<LogicalPlan> {
    let columns = outer_columns(rows);
    if !columns.iter().all(|column| outer.schema().has_column(column)) {
        return Ok(rows.clone());
    }
    check_repeatable(outer, &columns)?;
    let domain = Domain { outer: read_again(outer)?, columns, names };
    let all = domain.push(rows)?;
    let (mut outputs, values) = domain.split(&all);
    let (own, mut ties) = (outputs.clone(), Vec::new());
    for (value, column) in values.into_iter().zip(&domain.columns) {
        let field = Arc::clone(outer.schema().field_from_column(column)?);
        let sought = keys(Expr::OuterReferenceColumn(field, column.clone()), all.schema())?;
        for (key, sought) in keys(value, all.schema())?.into_iter().zip(sought) {
            let name = names.next("key");
            outputs.push(key.alias(&name));
            ties.push(ident(name).eq(sought));
        }
    }
    let keyed = LogicalPlanBuilder::from(all).project(outputs)?;
    keyed.filter(conjunction(ties).unwrap_or(lit(true)))?.project(own)?.build()
}

/// Refuses outer rows that could differ on a second read, since the domain reads them again.
pub fn check_repeatable(outer: &LogicalPlan, columns: &[Column]) -> Result<()> {
    let is_float =
        |column: &Column| outer.schema().data_type(column).is_ok_and(|kind| kind.is_floating());
    let may_differ = |node: &LogicalPlan| {
        Ok(match node {
            LogicalPlan::Limit(_)
            | LogicalPlan::Window(_)
            | LogicalPlan::Distinct(Distinct::On(_)) => true,
            // A sum of floats depends on the order of its rows.
            LogicalPlan::Aggregate(_) if columns.iter().any(is_float) => true,
            _ => node.expressions().iter().any(|expr| expr.is_volatile() || expr.contains_outer()),
        })
    };
    if outer.exists(may_differ)? {
        return not_impl_err!(
            "this subquery must be tied to the outer row by equality, in its WHERE, as the outer \
             rows could differ when they are read again: store them first, or write it as a join"
        );
    }
    Ok(())
}

/// A copy of the plan for that second read, in which the target of a DML statement is an ordinary
/// mention of its table.
pub fn read_again(rows: &LogicalPlan) -> Result<LogicalPlan> {
    let copy = rows.clone().transform_up(|node| {
        let LogicalPlan::TableScan(mut scan) = node else { return Ok(Transformed::no(node)) };
        if let Some(pinned) = PinnedTable::of(&scan) {
            scan.source = provider_as_source(Arc::new(pinned.as_other_mention()));
        }
        Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
    });
    Ok(copy?.data)
}
