//! DataFusion takes a running `min`, `max` or `count` for sorted, and leaves out a sort by it. But
//! it expects the NULLs at the wrong end, and the values of a sliding frame may go either way. So
//! we hide the order of such a window's rows from the optimizer.

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::SetMonotonicity;
use datafusion::physical_expr::window::{PlainAggregateWindowExpr, SlidingAggregateWindowExpr};
use datafusion::physical_plan::WindowExpr;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};

use super::machinery::pass_through::{PassThroughExec, Withheld};
use crate::exec::Plan;

pub fn mend(node: Plan) -> Result<Transformed<Plan>> {
    let calls = node.downcast_ref().map(BoundedWindowAggExec::window_expr);
    let calls = calls.or_else(|| node.downcast_ref().map(WindowAggExec::window_expr));
    Ok(match calls.unwrap_or_default().iter().any(|call| is_taken_for_sorted(&**call)) {
        true => Transformed::yes(PassThroughExec::over(node, Withheld::Properties)),
        false => Transformed::no(node),
    })
}

fn is_taken_for_sorted(call: &dyn WindowExpr) -> bool {
    let (frame, call) = (call.get_window_frame(), call.as_any());
    let aggregate = call.downcast_ref().map(PlainAggregateWindowExpr::get_aggregate_expr);
    let aggregate = aggregate
        .or_else(|| call.downcast_ref().map(SlidingAggregateWindowExpr::get_aggregate_expr));
    let is_whole = frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded();
    !is_whole && aggregate.is_some_and(|it| it.set_monotonicity() != SetMonotonicity::NotMonotonic)
}
