//! DataFusion intersects and subtracts two lists on one value as if they held neither NULLs nor
//! columns, and as if the value were never NULL: `a NOT IN (1, 2) OR a NOT IN (3, 4)` becomes true.
//!
//! It also builds such lists from equalities. So while an expression is simplified, the tests that
//! share a column are wrapped in `SHIELD`, which hides them from each other.

use std::collections::HashMap;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};

use super::machinery::identity::{SHIELD, unshield};
use super::machinery::plans::{has_expression, map_expressions, map_parts};
use super::machinery::rules::{Rewritten, StockRule};
use super::subquery::subquery_of;

pub fn mend(node: LogicalPlan, simplify: StockRule) -> Rewritten {
    let may_combine = |part: &Expr| {
        matches!(part, Expr::InList(_) | Expr::Not(_) | Expr::Case(_))
            || matches!(part, Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }))
    };
    if !has_expression(&node, may_combine) {
        return simplify(node);
    }
    let shielded = map_expressions(node, |expr| {
        let mut uses = HashMap::new();
        count_uses(&expr, false, &mut uses)?;
        match uses.values().all(|&count| count < 2) {
            true => Ok(Transformed::no(expr)),
            false => shield(expr, false, &uses),
        }
    })?;
    if !shielded.transformed {
        return simplify(shielded.data);
    }
    let simplified = simplify(shielded.data)?.data;
    map_parts(simplified, |part| Ok(Transformed::yes(without_not(unshield(part).data))))
}

/// Whether DataFusion may treat the expression as a list. An OR of equalities counts as one test,
/// since DataFusion merges those rightly, and the merged list is faster.
fn is_test(expr: &Expr) -> bool {
    matches!(expr, Expr::InList(_) | Expr::BinaryExpr(BinaryExpr { op: Operator::NotEq, .. }))
        || is_membership(expr)
}

fn is_membership(expr: &Expr) -> bool {
    match expr {
        Expr::InList(test) => !test.negated,
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            is_membership(right) && is_membership(left)
        }
        Expr::BinaryExpr(BinaryExpr { op, .. }) => *op == Operator::Eq,
        _ => false,
    }
}

fn has_alternatives(expr: &Expr, is_alternative: bool) -> bool {
    matches!(expr, Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }))
        && (is_alternative || is_membership(expr))
}

/// The columns that a test reads. Other values, such as subqueries, count as one unnamed column.
fn columns(expr: &Expr) -> Result<Vec<Column>> {
    let mut found = Vec::new();
    expr.apply(|part| {
        let column = match part {
            Expr::Column(column) | Expr::OuterReferenceColumn(_, column) => Some(column.clone()),
            Expr::InList(test) if !test.expr.any_column_refs() => Some(Column::from_name("")),
            other => subquery_of(other).map(|_| Column::from_name("")),
        };
        found.extend(column.filter(|column| !found.contains(column)));
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}

/// Counts the tests on each column. A branch of an OR of equalities is not counted by itself, but
/// its operands may hold further tests.
fn count_uses(expr: &Expr, is_alternative: bool, uses: &mut HashMap<Column, usize>) -> Result<()> {
    if !is_alternative && is_test(expr) {
        columns(expr)?.into_iter().for_each(|column| *uses.entry(column).or_default() += 1);
    }
    let has_alternatives = has_alternatives(expr, is_alternative);
    expr.apply_children(|part| {
        count_uses(part, has_alternatives, uses).map(|()| TreeNodeRecursion::Continue)
    })
    .map(drop)
}

fn shield(
    expr: Expr,
    is_alternative: bool,
    uses: &HashMap<Column, usize>,
) -> Result<Transformed<Expr>> {
    let is_shared = |column: &Column| uses.get(column) > Some(&1);
    let is_hidden = !is_alternative && is_test(&expr) && columns(&expr)?.iter().any(is_shared);
    let has_alternatives = has_alternatives(&expr, is_alternative);
    let inner = expr.map_children(|part| shield(part, has_alternatives, uses))?;
    Ok(if is_hidden { Transformed::yes(SHIELD.call([inner.data])) } else { inner })
}

/// Moves a NOT into its test. The shield kept DataFusion from that, and scans cannot prune by a
/// NOT.
fn without_not(expr: Expr) -> Expr {
    let Expr::Not(test) = expr else { return expr };
    match *test {
        Expr::InList(test) => test.expr.in_list(test.list, !test.negated),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => left.not_eq(*right),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::NotEq, right }) => (*left).eq(*right),
        other => !other,
    }
}
