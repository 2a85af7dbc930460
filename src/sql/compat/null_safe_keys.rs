//! A join of DataFusion's says once for all its keys whether NULL equals NULL. Two of its rules put
//! the keys of `=` and of `<=>` into one join all the same, and so change the meaning of either.

use datafusion::common::NullEquality;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Join, LogicalPlan};

use super::machinery::rules::{Rewritten, StockRule};
use super::reordered_join_keys::keep_in_place;

fn is_null_safe(join: &Join) -> bool {
    join.null_equality == NullEquality::NullEqualsNull
}

pub fn take_no_plain_keys(node: LogicalPlan, extract_keys: StockRule) -> Rewritten {
    match &node {
        LogicalPlan::Join(join) if is_null_safe(join) => Ok(Transformed::no(node)),
        _ => extract_keys(node),
    }
}

pub fn keep_apart(plan: LogicalPlan, reorder: StockRule) -> Rewritten {
    keep_in_place(plan, is_null_safe)?.transform_data(reorder)
}
