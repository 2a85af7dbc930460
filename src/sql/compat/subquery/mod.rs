//! Rewrites the subqueries that DataFusion refuses or gets wrong as ones that it runs.
//!
//! It runs them only in a WHERE or a select list (`hoist`), and only in some forms (`forms`). And
//! it can tie one to the outer row only by a filter near its top (`shape`, `correlation`, `domain`).
//! A LATERAL subquery becomes a join by the same means (`lateral`).

mod correlation;
mod domain;
mod forms;
mod hoist;
mod lateral;
mod references;
mod shape;

use std::cell::Cell;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, LogicalPlan};

use self::forms::SubqueryRewriter;
pub use self::lateral::unwrap_uncorrelated;
pub use self::references::{is_correlated, lateral_rows, subquery_mut, subquery_of};
use super::machinery::plans::{columns_of, has_expression, map_expressions};

/// Outer subqueries go first, which leaves each inner one tied to nothing but its own outer row.
pub fn rewrite(plan: LogicalPlan) -> Result<LogicalPlan> {
    let names = FreshNames::default();
    let rewritten =
        lateral::into_joins(plan, &[], &names)?.data.transform_down_with_subqueries(|node| {
            if !has_expression(&node, |part| subquery_of(part).is_some()) {
                return Ok(Transformed::no(node));
            }
            rewrite_expressions(hoist::out_of(node, &names)?, &names).map(Transformed::yes)
        });
    Ok(rewritten?.data)
}

fn rewrite_expressions(node: LogicalPlan, names: &FreshNames) -> Result<LogicalPlan> {
    let (outer, is_predicate) = match &node {
        LogicalPlan::Filter(filter) => (filter.input.clone(), true),
        LogicalPlan::Projection(projection) => (projection.input.clone(), false),
        _ => return Ok(node),
    };
    let forms = SubqueryRewriter { outer: &outer, names };
    let rewritten = map_expressions(node, |expr| match is_predicate {
        true => forms.predicate(expr, true).map(Transformed::yes),
        false => forms.value(expr, false).map(Transformed::yes),
    });
    Ok(rewritten?.data)
}

pub fn has_subquery(expr: &Expr) -> bool {
    expr.exists(|part| Ok(subquery_of(part).is_some())).unwrap_or(true)
}

/// Names for the columns that a rewrite adds, no two alike.
#[derive(Default)]
struct FreshNames(Cell<usize>);

impl FreshNames {
    fn next(&self, role: &str) -> String {
        format!("_{role}_{}", self.0.replace(self.0.get() + 1))
    }
}
