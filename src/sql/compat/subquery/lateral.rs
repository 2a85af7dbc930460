//! Ties a LATERAL subquery to the tables before it in a way that DataFusion can join.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{LogicalPlan, Subquery};

use super::Names;
use super::correlation::tied_by_equality;
use super::references::is_correlated;
use super::shape::{Tie, is_joinable, is_joinable_aggregate};

pub fn tie(mut node: LogicalPlan, names: &Names) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Join(join) = &mut node else { return Ok(Transformed::no(node)) };
    let Some(lateral) = subquery_in(&mut join.right) else { return Ok(Transformed::no(node)) };
    let rows = &lateral.subquery;
    if !is_correlated(rows) || is_joinable(rows, Tie::Any) || is_joinable_aggregate(rows) {
        return Ok(Transformed::no(node));
    }
    let tied = tied_by_equality(rows, &join.left, names)?;
    lateral.outer_ref_columns = tied.all_out_ref_exprs();
    lateral.subquery = Arc::new(tied);
    Ok(Transformed::yes(node))
}

fn subquery_in(table: &mut Arc<LogicalPlan>) -> Option<&mut Subquery> {
    if !matches!(**table, LogicalPlan::SubqueryAlias(_) | LogicalPlan::Subquery(_)) {
        return None;
    }
    match Arc::make_mut(table) {
        LogicalPlan::SubqueryAlias(alias) => subquery_in(&mut alias.input),
        LogicalPlan::Subquery(lateral) => Some(lateral),
        _ => None,
    }
}
