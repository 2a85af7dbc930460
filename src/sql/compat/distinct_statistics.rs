//! DataFusion answers `count(DISTINCT x)` from statistics, which give a constant one distinct value
//! even if it is NULL. So a plan with such a count reads its rows.

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;

use crate::exec::Plan;

pub fn mend(plan: Plan, options: &ConfigOptions, rule: &dyn PhysicalOptimizerRule) -> Result<Plan> {
    let counts_distinct = |aggregate: &AggregateExec| {
        aggregate.group_expr().is_empty()
            && aggregate.aggr_expr().iter().any(|call| call.is_distinct())
    };
    match plan.exists(|node| Ok(node.downcast_ref().is_some_and(counts_distinct)))? {
        true => Ok(plan),
        false => rule.optimize(plan, options),
    }
}
