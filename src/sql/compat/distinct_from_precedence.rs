//! The parser lets `IS DISTINCT FROM` take all that follows it, so that `a IS DISTINCT FROM b AND c`
//! compares `a` with `b AND c`.
//!
//! Brackets are nodes of their own, so an AND or OR that lies bare to the right of a tighter operator
//! can only have come about this way. We lift it above that operator.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, UnaryOperator};

use super::machinery::syntax::take;

/// `a ∘ (b AND c)` becomes `(a ∘ b) AND c`.
pub fn regroup(expr: &mut Expr) {
    let Some((operand, tightness)) = last_operand(expr) else { return };
    let Expr::BinaryOp { left, op, right } = operand else { return };
    if tightness_of(op) < tightness {
        let (op, right) = (op.clone(), Box::new(take(right)));
        *operand = take(left);
        regroup(expr);
        *expr = Expr::BinaryOp { left: Box::new(take(expr)), op, right };
    }
}

const TIGHTEST: u8 = 2;

fn tightness_of(op: &BinaryOperator) -> u8 {
    match op {
        BinaryOperator::Or => 0,
        BinaryOperator::And => 1,
        _ => TIGHTEST,
    }
}

fn last_operand(expr: &mut Expr) -> Option<(&mut Expr, u8)> {
    match expr {
        Expr::IsDistinctFrom(_, last)
        | Expr::IsNotDistinctFrom(_, last)
        | Expr::UnaryOp { op: UnaryOperator::Not, expr: last } => Some((last, TIGHTEST)),
        Expr::BinaryOp { op: op @ BinaryOperator::And, right, .. } => {
            Some((right, tightness_of(op)))
        }
        _ => None,
    }
}
