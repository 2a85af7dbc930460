//! Finds and replaces what a subquery reads of the rows around it, at any depth.

use std::sync::Arc;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, Subquery};
use itertools::Itertools;

use crate::sql::compat::machinery::plans::map_parts;

/// An outer column, and the column that is to stand for it.
#[derive(Clone)]
pub struct Binding {
    pub outer: Column,
    pub column: Column,
    pub field: FieldRef,
}

pub fn subquery_of(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::ScalarSubquery(subquery) => Some(subquery),
        Expr::Exists(test) => Some(&test.subquery),
        Expr::InSubquery(test) => Some(&test.subquery),
        Expr::SetComparison(test) => Some(&test.subquery),
        _ => None,
    }
}

pub fn subquery_mut(expr: &mut Expr) -> Option<&mut Subquery> {
    match expr {
        Expr::ScalarSubquery(subquery) => Some(subquery),
        Expr::Exists(test) => Some(&mut test.subquery),
        Expr::InSubquery(test) => Some(&mut test.subquery),
        Expr::SetComparison(test) => Some(&mut test.subquery),
        _ => None,
    }
}

/// The outer columns that a plan reads.
pub fn outer_columns(plan: &LogicalPlan) -> Vec<Column> {
    let mut columns = read_by_subqueries(plan);
    for expr in plan.expressions() {
        each_part(&expr, |part| {
            if let Expr::OuterReferenceColumn(_, column) = part {
                columns.push(column.clone());
            }
        });
    }
    match plan {
        // The right side of a lateral join reads the left.
        LogicalPlan::Join(join) if lateral_rows(&join.right).is_some() => {
            let right = outer_columns(&join.right).into_iter();
            columns.extend(right.filter(|column| !join.left.schema().has_column(column)));
            columns.extend(outer_columns(&join.left));
        }
        _ => columns.extend(plan.inputs().into_iter().flat_map(outer_columns)),
    }
    columns.into_iter().unique().collect()
}

pub fn is_correlated(plan: &LogicalPlan) -> bool {
    !outer_columns(plan).is_empty()
}

/// The columns that a node's subqueries read from beyond the node's own input.
pub fn read_by_subqueries(node: &LogicalPlan) -> Vec<Column> {
    let read = node.expressions().iter().flat_map(read_from_inside).collect_vec();
    read.into_iter().filter(|column| !is_input_of(node, column)).collect()
}

/// The columns that an expression's subqueries read from outside themselves.
pub fn read_from_inside(expr: &Expr) -> Vec<Column> {
    let mut columns = Vec::new();
    each_part(expr, |part| {
        columns.extend(subquery_of(part).into_iter().flat_map(|it| outer_columns(&it.subquery)));
    });
    columns
}

fn each_part(expr: &Expr, mut visit: impl FnMut(&Expr)) {
    let _: Result<_> = expr.apply(|part| {
        visit(part);
        Ok(TreeNodeRecursion::Continue)
    });
}

fn is_input_of(node: &LogicalPlan, column: &Column) -> bool {
    node.inputs().iter().any(|input| input.schema().has_column(column))
}

/// The query of a LATERAL table, or `None` for any other table.
pub fn lateral_rows(table: &LogicalPlan) -> Option<Arc<LogicalPlan>> {
    match table {
        LogicalPlan::SubqueryAlias(alias) => lateral_rows(&alias.input),
        LogicalPlan::Subquery(lateral) => Some(Arc::clone(&lateral.subquery)),
        _ => None,
    }
}

/// Has one node's expressions read the columns that stand for outer ones. They keep their names.
pub fn substitute(node: LogicalPlan, bindings: &[Binding]) -> Result<LogicalPlan> {
    replace(node, bindings, |binding| Expr::Column(binding.column.clone()))
}

fn replace(
    node: LogicalPlan,
    bindings: &[Binding],
    replacement: fn(&Binding) -> Expr,
) -> Result<LogicalPlan> {
    let unshadowed = bindings.iter().filter(|binding| !is_input_of(&node, &binding.outer));
    let unshadowed = unshadowed.cloned().collect_vec();
    let replaced = map_parts(node, |mut part| {
        if let Expr::OuterReferenceColumn(_, column) = &part {
            let binding = bindings.iter().find(|binding| binding.outer == *column);
            part = binding.map_or(part, replacement);
        } else if let Some(subquery) = subquery_mut(&mut part) {
            replace_within(subquery, &unshadowed)?;
        }
        Ok(Transformed::yes(part))
    });
    Ok(replaced?.data)
}

fn replace_within(subquery: &mut Subquery, bindings: &[Binding]) -> Result<()> {
    let from_inside = |binding: &Binding| {
        Expr::OuterReferenceColumn(Arc::clone(&binding.field), binding.column.clone())
    };
    let rows = subquery.subquery.as_ref().clone();
    let rows =
        rows.transform_up(|node| replace(node, bindings, from_inside).map(Transformed::yes))?;
    subquery.outer_ref_columns = rows.data.all_out_ref_exprs();
    subquery.subquery = Arc::new(rows.data);
    Ok(())
}
