//! Beside a DISTINCT aggregate, DataFusion computes a sum as a sum of sums. That widens a decimal
//! a second time, and whatever reads the result still expects the first type.

use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::LogicalPlan;

use super::machinery::rules::{Rewritten, StockRule};

pub fn mend(node: LogicalPlan, regroup: StockRule) -> Rewritten {
    let LogicalPlan::Aggregate(aggregate) = &node else { return regroup(node) };
    let mut results = aggregate.schema.fields().iter().rev().take(aggregate.aggr_expr.len());
    match aggregate.aggr_expr.len() > 1 && results.any(|field| field.data_type().is_decimal()) {
        true => Ok(Transformed::no(node)),
        false => regroup(node),
    }
}
