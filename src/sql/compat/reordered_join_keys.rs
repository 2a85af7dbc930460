//! DataFusion takes a chain of inner joins apart and joins the tables again in another order. A key
//! such as `a.x + b.y = c.z` is then dropped if its sides no longer meet in one join, and so is
//! one with a side that has been folded to a constant.

use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, Join, LogicalPlan};
use itertools::Itertools;

use super::machinery::plans::{columns_of, project, retain_keys};
use super::machinery::rules::{Rewritten, StockRule};

pub fn mend(plan: LogicalPlan, reorder: StockRule) -> Rewritten {
    let is_of_no_one_table = |key: &Expr| {
        let columns = key.column_refs();
        let mut tables = columns.iter().map(|column| column.relation.as_ref());
        columns.len() != 1 && !tables.all_equal_value().is_ok_and(|table| table.is_some())
    };
    let has_such_key = |join: &Join| {
        join.on.iter().any(|(left, right)| is_of_no_one_table(left) || is_of_no_one_table(right))
    };
    plan.transform_up_with_subqueries(|node| Ok(without_constant_keys(node)))?
        .transform_data(|plan| keep_in_place(plan, has_such_key))?
        .transform_data(reorder)
}

fn without_constant_keys(mut node: LogicalPlan) -> Transformed<LogicalPlan> {
    let is_changed = match &mut node {
        LogicalPlan::Join(join) if join.join_type == JoinType::Inner => {
            retain_keys(join, |(left, right), _| left.any_column_refs() && right.any_column_refs())
        }
        _ => false,
    };
    Transformed::new_transformed(node, is_changed)
}

/// Keeps the inner joins that pass `is_kept` from being reordered, by putting projections above and
/// below them. A later rule removes those projections.
pub fn keep_in_place(plan: LogicalPlan, is_kept: impl Fn(&Join) -> bool) -> Rewritten {
    let must_stay = |node: &LogicalPlan| matches!(node, LogicalPlan::Join(join) if join.join_type == JoinType::Inner && is_kept(join));
    let fenced = |node: LogicalPlan| {
        let columns = columns_of(&node);
        project(node, columns).map(Transformed::yes)
    };
    plan.transform_up_with_subqueries(|node| match must_stay(&node) {
        true => node.map_children(fenced)?.transform_data(fenced),
        false => Ok(Transformed::no(node)),
    })
}
