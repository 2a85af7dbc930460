//! DataFusion intersects and subtracts two lists on one value as if they held neither NULLs nor
//! columns, and as if the value were never NULL: `a NOT IN (1, 2) OR a NOT IN (3, 4)` becomes true.
//!
//! It makes lists of equalities too. So tests that share a column are hidden from each other while
//! an expression is simplified.

use std::collections::HashMap;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};

use super::machinery::identity::{SHIELD, unshield};
use super::machinery::plans::{has_expression, map_expressions};
use super::machinery::rules::{Rewritten, Stock};
use super::subquery::subquery_of;

pub fn mend(node: LogicalPlan, simplify: Stock) -> Rewritten {
    let may_combine = |part: &Expr| {
        matches!(part, Expr::InList(_) | Expr::Not(_) | Expr::Case(_))
            || matches!(part, Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }))
    };
    if !has_expression(&node, may_combine) {
        return simplify(node);
    }
    let shielded = map_expressions(node, |expr| {
        let mut uses = HashMap::new();
        count_uses(&expr, &mut uses)?;
        shield(expr, &uses)
    })?;
    if !shielded.transformed {
        return simplify(shielded.data);
    }
    map_expressions(simplify(shielded.data)?.data, |expr| {
        expr.transform_up(|part| Ok(Transformed::yes(without_not(unshield(part).data))))
    })
}

/// Alternatives count as one test, since their union is right and worth having.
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

fn is_alternatives(expr: &Expr) -> bool {
    matches!(expr, Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. })) && is_membership(expr)
}

/// The values that are no column, such as subqueries, count as one column without a name.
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

fn count_uses(expr: &Expr, uses: &mut HashMap<Column, usize>) -> Result<()> {
    expr.apply(|part| {
        if is_test(part) {
            columns(part)?.into_iter().for_each(|column| *uses.entry(column).or_default() += 1);
        }
        Ok(match is_alternatives(part) {
            true => TreeNodeRecursion::Jump,
            false => TreeNodeRecursion::Continue,
        })
    })
    .map(drop)
}

fn shield(expr: Expr, uses: &HashMap<Column, usize>) -> Result<Transformed<Expr>> {
    if uses.values().all(|&count| count < 2) {
        return Ok(Transformed::no(expr));
    }
    expr.transform_down_up(
        |part| {
            let next = match is_alternatives(&part) {
                true => TreeNodeRecursion::Jump,
                false => TreeNodeRecursion::Continue,
            };
            Ok(Transformed::new(part, false, next))
        },
        |part| {
            let is_shared = |column: &Column| uses.get(column) > Some(&1);
            Ok(match is_test(&part) && columns(&part)?.iter().any(is_shared) {
                true => Transformed::yes(SHIELD.call([part])),
                false => Transformed::no(part),
            })
        },
    )
}

/// A NOT could not enter the shield, and scans do not prune by one.
fn without_not(expr: Expr) -> Expr {
    let Expr::Not(test) = expr else { return expr };
    match *test {
        Expr::InList(test) => test.expr.in_list(test.list, !test.negated),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => left.not_eq(*right),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::NotEq, right }) => (*left).eq(*right),
        other => !other,
    }
}
