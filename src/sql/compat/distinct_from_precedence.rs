//! The parser lets `IS DISTINCT FROM` take all that follows it, so that `a IS DISTINCT FROM b AND
//! c` compares `a` with `b AND c`.
//!
//! Brackets are nodes of their own, so an AND or OR without brackets to the right of a tighter
//! operator can only have come about this way. We lift it above that operator.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, UnaryOperator};

use super::machinery::syntax::take;

/// `a ∘ (b AND c)` becomes `(a ∘ b) AND c`.
pub fn regroup(expr: &mut Expr) {
    let Some((operand, precedence)) = last_operand(expr) else { return };
    let Expr::BinaryOp { left, op, right } = operand else { return };
    if precedence_of(op) < precedence {
        let (op, right) = (op.clone(), Box::new(take(right)));
        *operand = take(left);
        regroup(expr);
        *expr = Expr::BinaryOp { left: Box::new(take(expr)), op, right };
    }
}

const HIGHEST_PRECEDENCE: u8 = 2;

fn precedence_of(op: &BinaryOperator) -> u8 {
    match op {
        BinaryOperator::Or => 0,
        BinaryOperator::And => 1,
        _ => HIGHEST_PRECEDENCE,
    }
}

fn last_operand(expr: &mut Expr) -> Option<(&mut Expr, u8)> {
    match expr {
        Expr::IsDistinctFrom(_, last)
        | Expr::IsNotDistinctFrom(_, last)
        | Expr::UnaryOp { op: UnaryOperator::Not, expr: last } => Some((last, HIGHEST_PRECEDENCE)),
        Expr::BinaryOp { op: op @ BinaryOperator::And, right, .. } => {
            Some((right, precedence_of(op)))
        }
        _ => None,
    }
}
