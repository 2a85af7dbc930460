//! Rewrites the subqueries that DataFusion refuses or gets wrong as ones that it runs.
//!
//! DataFusion runs subqueries only in a WHERE or a select list, so [`hoist`] moves them there. It
//! runs only some kinds, so [`forms`] restates the others. And it can join a subquery to the outer
//! row only if the conditions that tie the two are in a filter near the subquery's top. [`shape`]
//! tests for that, and [`correlation`] and [`domain`] rewrite a subquery that fails the test.
//! [`lateral`] makes a join of a LATERAL subquery by the same means.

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

/// Rewrites outer subqueries first, after which an inner one reads only the row directly around it.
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
