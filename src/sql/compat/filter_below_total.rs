//! DataFusion moves a condition that reads no column below an aggregate, even one that yields a row
//! for no input. `LEFT JOIN (SELECT count(*) …) ON false` would then match a count of 0.

use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::machinery::rules::{Rewritten, StockRule};

pub fn mend(node: LogicalPlan, push_down: StockRule) -> Rewritten {
    match matches!(node, LogicalPlan::Filter(_)) && is_global_aggregate(&node) {
        true => Ok(Transformed::no(node)),
        false => push_down(node),
    }
}

fn is_global_aggregate(rows: &LogicalPlan) -> bool {
    match rows {
        LogicalPlan::Filter(filter) => is_global_aggregate(&filter.input),
        LogicalPlan::Aggregate(aggregate) => {
            matches!(aggregate.group_expr[..], [] | [Expr::GroupingSet(_)])
        }
        _ => false,
    }
}
