//! DataFusion goes on taking a column for constant, or for equal to an expression, after an outer
//! join or a ROLLUP has padded it with NULLs. It then leaves out a sort by it, or takes groups for
//! finished. So what it knows of such an input is withheld.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{JoinType, Result};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::{ExecutionPlanProperties, replace_children_if_necessary};

use super::machinery::pass_through::{PassThroughExec, Withheld};
use super::set_operation_copies::numbers_copies;
use crate::exec::Plan;

pub fn mend(node: Plan) -> Result<Transformed<Plan>> {
    let rolls_up = |aggregate: &AggregateExec| aggregate.group_expr().has_grouping_set();
    let pads = match join_type(&node) {
        Some(JoinType::Left) => [false, true],
        Some(JoinType::Right) => [true, false],
        Some(JoinType::Full) => [true, true],
        None if node.downcast_ref().is_some_and(rolls_up) => [true, false],
        // Such a window fails if a constant that it has counted on is lost on the way to it.
        None if node.downcast_ref().is_some_and(numbers_copies) => [true, false],
        _ => return Ok(Transformed::no(node)),
    };
    let is_join = node.children().len() == 2;
    let inputs = node.children().into_iter().zip(pads).map(|(input, is_padded)| {
        match is_padded && !input.is::<PassThroughExec>() && (!is_join || is_misleading(input)) {
            true => PassThroughExec::over(input.clone(), Withheld::Properties),
            false => input.clone(),
        }
    });
    let inputs = inputs.collect();
    replace_children_if_necessary(node, inputs).map(Transformed::yes)
}

fn join_type(node: &Plan) -> Option<JoinType> {
    let by_hash = node.downcast_ref().map(|join: &HashJoinExec| *join.join_type());
    by_hash
        .or_else(|| node.downcast_ref().map(|join: &NestedLoopJoinExec| *join.join_type()))
        .or_else(|| node.downcast_ref().map(SortMergeJoinExec::join_type))
}

/// Columns that are equal stay so when all are NULL.
fn is_misleading(input: &Plan) -> bool {
    let known = input.equivalence_properties();
    known.eq_group().iter().any(|class| class.iter().any(|member| !member.is::<Column>()))
        || !known.constants().is_empty()
}
