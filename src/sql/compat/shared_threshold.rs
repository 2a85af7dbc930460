//! A top-k leaves out a sort key that is constant in each partition, as in a union, and yet shares
//! one threshold among all partitions. The best rows of one input then rule out those of another,
//! which the constant would have put first. So we hide such constants from the top-k.

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::physical_expr::AcrossPartitions;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlanProperties, replace_children_if_necessary};

use super::machinery::pass_through::{PassThroughExec, Withheld};
use crate::exec::Plan;

pub fn mend(node: Plan) -> Result<Transformed<Plan>> {
    match node.downcast_ref::<SortExec>() {
        Some(sort) if sort.fetch().is_some() && has_mixed_constants(sort.input()) => {
            let input = PassThroughExec::over(sort.input().clone(), Withheld::Properties);
            replace_children_if_necessary(node, vec![input]).map(Transformed::yes)
        }
        _ => Ok(Transformed::no(node)),
    }
}

fn has_mixed_constants(rows: &Plan) -> bool {
    let constants = rows.equivalence_properties().constants();
    constants.iter().any(|it| it.across_partitions == AcrossPartitions::Heterogeneous)
}
