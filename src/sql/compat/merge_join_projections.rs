//! DataFusion pushes a projection below a sort-merge join and leaves the join's filter with the old
//! column numbers, so that it reads other columns or panics.

use datafusion::physical_plan::joins::SortMergeJoinExec;

use crate::exec::Plan;

pub fn is_filtered_merge_join(node: &Plan) -> bool {
    node.downcast_ref::<SortMergeJoinExec>().is_some_and(|join| join.filter().is_some())
}
