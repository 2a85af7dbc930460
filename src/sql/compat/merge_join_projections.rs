//! DataFusion pushes a projection below a sort-merge join and leaves the join's filter with the old
//! column numbers, so that it reads other columns or panics.

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::SortMergeJoinExec;

use crate::exec::Plan;

pub fn mend(plan: Plan, options: &ConfigOptions, rule: &dyn PhysicalOptimizerRule) -> Result<Plan> {
    let has_filter = |join: &SortMergeJoinExec| join.filter().is_some();
    if plan.exists(|node| Ok(node.downcast_ref().is_some_and(has_filter)))? {
        return Ok(plan);
    }
    rule.optimize(plan, options)
}
