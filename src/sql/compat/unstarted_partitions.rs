//! A join that hands a filter to its probe side waits until each of its partitions has started. But
//! a join above it never starts a partition in which its own other side is empty, and the query
//! then hangs. So the lower join hands on no filter there.

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode, SortMergeJoinExec};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlanProperties, replace_children_if_necessary};
use itertools::Itertools;

use crate::exec::Plan;

pub fn mend(plan: Plan, options: &ConfigOptions, rule: &dyn PhysicalOptimizerRule) -> Result<Plan> {
    without_waits(rule.optimize(plan, options)?, false)
}

fn without_waits(node: Plan, may_be_skipped: bool) -> Result<Plan> {
    // An exchange starts all partitions of its input together.
    let may_be_skipped = may_be_skipped
        && node.output_partitioning().partition_count() > 1
        && !node.is::<RepartitionExec>();
    let mode = node.downcast_ref().map(|join: &HashJoinExec| *join.partition_mode());
    let skips = |input: usize| {
        node.is::<SortMergeJoinExec>() || mode == Some(PartitionMode::Partitioned) && input == 1
    };
    let inputs = node.children().into_iter().enumerate();
    let inputs =
        inputs.map(|(at, input)| without_waits(input.clone(), may_be_skipped || skips(at)));
    let inputs = inputs.try_collect()?;
    let node = replace_children_if_necessary(node, inputs)?;
    // A partitioned join stops waiting for a partition that is dropped.
    match may_be_skipped && mode == Some(PartitionMode::CollectLeft) {
        true => node.reset_state(),
        false => Ok(node),
    }
}
