//! DataFusion plans `EXCEPT ALL` and `INTERSECT ALL` as an anti or semi join on all columns, which
//! drops or keeps every copy of a row at once. We number the copies on each side, and join on that
//! number too.

use std::sync::Arc;

use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{
    Distinct, Expr, ExprFunctionExt, Join, LogicalPlan, LogicalPlanBuilder, ident,
};
use datafusion::physical_plan::windows::BoundedWindowAggExec;

use super::machinery::plans::{columns_of, project, rebuild_join};

const COPY: &str = "_copy";
const OTHER_COPY: &str = "_other_copy";

pub fn mend(node: LogicalPlan) -> Result<LogicalPlan> {
    let LogicalPlan::Join(join) = &node else { return Ok(node) };
    let is_set_operation = matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti)
        && join.null_equality == NullEquality::NullEqualsNull
        && join.filter.is_none()
        && join.on.len() == join.left.schema().fields().len();
    let has_copies =
        !is_distinct(&join.left) && !join.left.schema().has_column_with_unqualified_name(COPY);
    if !is_set_operation || !has_copies {
        return Ok(node);
    }
    let (left, right) = join.on.iter().cloned().unzip();
    let left = numbered(&join.left, left, COPY)?;
    let right = numbered(&join.right, right, OTHER_COPY)?;
    let on = [&join.on[..], &[(ident(COPY), ident(OTHER_COPY))]].concat();
    let joined = rebuild_join(Join { left, right, on, null_aware: false, ..join.clone() })?;
    project(joined, columns_of(&node))
}

pub fn numbers_copies(window: &BoundedWindowAggExec) -> bool {
    window.window_expr().iter().any(|call| [COPY, OTHER_COPY].contains(&call.name()))
}

fn is_distinct(rows: &LogicalPlan) -> bool {
    matches!(rows, LogicalPlan::Distinct(Distinct::All(_)))
}

fn numbered(rows: &Arc<LogicalPlan>, keys: Vec<Expr>, name: &str) -> Result<Arc<LogicalPlan>> {
    let number = row_number().partition_by(keys).build()?.alias(name);
    LogicalPlanBuilder::from(Arc::clone(rows)).window([number])?.build().map(Arc::new)
}
