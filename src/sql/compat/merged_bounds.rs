//! DataFusion merges the conditions on one column as if each had a value on its right that is not
//! NULL. A condition that has come from a join or through a select list need not: `1 = a AND a = 1`
//! would be false. So each is put in that form first.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, binary_expr, lit};

use super::machinery::operands::is_comparison;
use super::machinery::rules::{Rewritten, StockRule};

pub fn mend(mut node: LogicalPlan, push_down: StockRule) -> Rewritten {
    normalize_filters(&mut node)?;
    push_down(node)
}

/// Also normalizes the filters directly below, since DataFusion's rule merges them with this one.
fn normalize_filters(node: &mut LogicalPlan) -> Result<()> {
    let LogicalPlan::Filter(filter) = node else { return Ok(()) };
    let predicate = std::mem::take(&mut filter.predicate);
    filter.predicate = predicate.transform_up(|part| Ok(normalized(part)))?.data;
    match *filter.input {
        LogicalPlan::Filter(_) => normalize_filters(Arc::make_mut(&mut filter.input)),
        _ => Ok(()),
    }
}

fn normalized(test: Expr) -> Transformed<Expr> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = &test else {
        return Transformed::no(test);
    };
    let is_null = |side: &Expr| side.as_literal().is_some_and(ScalarValue::is_null);
    match (&**left, &**right, op.swap().filter(|_| is_comparison(*op))) {
        (_, _, Some(_)) if op.returns_null_on_null() && (is_null(left) || is_null(right)) => {
            Transformed::yes(lit(ScalarValue::Boolean(None)))
        }
        (value @ Expr::Literal(..), column @ Expr::Column(_), Some(swapped)) => {
            Transformed::yes(binary_expr(column.clone(), swapped, value.clone()))
        }
        _ => Transformed::no(test),
    }
}
