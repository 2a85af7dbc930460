//! DataFusion answers `count(DISTINCT x)` from statistics, which give a constant one distinct value
//! even if it is NULL. So a plan with such a count reads its rows.

use datafusion::physical_plan::aggregates::AggregateExec;

use crate::exec::Plan;

pub fn counts_distinct(node: &Plan) -> bool {
    let Some(aggregate) = node.downcast_ref::<AggregateExec>() else { return false };
    aggregate.group_expr().is_empty() && aggregate.aggr_expr().iter().any(|call| call.is_distinct())
}
