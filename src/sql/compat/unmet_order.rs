//! DataFusion may move a sort below a union or a join, and later find that it cannot prove the
//! order that it counted on. Its last check then fails the query. We add a sort wherever an order
//! is not proven, and check again.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlanProperties, replace_children_if_necessary};

use crate::exec::Plan;

pub fn mend(plan: Plan, options: &ConfigOptions, rule: &dyn PhysicalOptimizerRule) -> Result<Plan> {
    let sorted = |_| rule.optimize(Arc::clone(&plan).transform_up(with_sorts)?.data, options);
    rule.optimize(Arc::clone(&plan), options).or_else(sorted)
}

fn with_sorts(node: Plan) -> Result<Transformed<Plan>> {
    let mut inputs = Vec::new();
    for (input, required) in node.children().into_iter().zip(node.required_input_ordering()) {
        let known = input.equivalence_properties();
        inputs.push(match required.map(|required| required.into_single()) {
            Some(order) if !known.ordering_satisfy_requirement(order.clone())? => {
                let sort = SortExec::new(order.into(), Arc::clone(input));
                Arc::new(sort.with_preserve_partitioning(true))
            }
            _ => Arc::clone(input),
        });
    }
    replace_children_if_necessary(node, inputs).map(Transformed::yes)
}
