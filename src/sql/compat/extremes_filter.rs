//! For `SELECT min(a), min(b)`, DataFusion lets a scan skip the rows that cannot lower either. It
//! leaves out an aggregate that has seen only NULLs so far, whose first values are then skipped.

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use itertools::Itertools;

use crate::exec::Plan;

pub fn mend(plan: Plan, options: &ConfigOptions, rule: &dyn PhysicalOptimizerRule) -> Result<Plan> {
    let reads_several = |aggregate: &AggregateExec| {
        aggregate.group_expr().is_empty()
            && !aggregate.aggr_expr().iter().map(|call| call.expressions()).all_equal()
    };
    if !plan.exists(|node| Ok(node.downcast_ref().is_some_and(reads_several)))? {
        return rule.optimize(plan, options);
    }
    let mut options = options.clone();
    options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    rule.optimize(plan, &options)
}
