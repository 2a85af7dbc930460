//! DataFusion compares `(a, b)` as a struct, in which NULL is a value like any other. So
//! `(1, 2) NOT IN ((1, NULL))` is true to it, where SQL leaves that unknown. We compare the fields.

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CaseWhen, Expr, UnaryOperator, Value, helpers::attached_token::AttachedToken,
};
use itertools::Itertools;

use super::machinery::syntax;

/// A longer list of literals is looked up by hash for the rows that hold no NULL.
const SHORT_LIST: usize = 32;

pub fn mend(expr: &mut Expr) {
    let restated = match &*expr {
        Expr::BinaryOp { left, op, right } => compared(left, op, right),
        Expr::InList { expr: row, list, negated } => {
            listed(row, list, *negated).map(|test| hashed_unless_null(row, list, expr, test))
        }
        _ => None,
    };
    if let Some(restated) = restated {
        *expr = nested(restated);
    }
}

fn compared(left: &Expr, op: &BinaryOperator, right: &Expr) -> Option<Expr> {
    use BinaryOperator::{And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};
    let (Expr::Tuple(left), Expr::Tuple(right)) = (left, right) else { return None };
    if left.len() != right.len() {
        return None;
    }
    let test = |place: usize, op: &BinaryOperator| {
        let (left, right) = (&left[place], &right[place]);
        compared(left, op, right).unwrap_or_else(|| binary(operand(left), op, operand(right)))
    };
    let last = left.len().checked_sub(1)?;
    let strict = match op {
        Eq => return joined((0..=last).map(|place| test(place, op)).collect(), &And),
        NotEq => return joined((0..=last).map(|place| test(place, op)).collect(), &Or),
        Lt | LtEq => Lt,
        Gt | GtEq => Gt,
        _ => return None,
    };
    Some((0..last).rfold(test(last, op), |later, place| {
        binary(test(place, &strict), &Or, binary(test(place, &Eq), &And, later))
    }))
}

fn listed(row: &Expr, list: &[Expr], negated: bool) -> Option<Expr> {
    let tests = list.iter().map(|item| compared(row, &BinaryOperator::Eq, item));
    let found = joined(tests.collect::<Option<_>>()?, &BinaryOperator::Or)?;
    Some(match negated {
        true => Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(found) },
        false => found,
    })
}

fn hashed_unless_null(row: &Expr, list: &[Expr], by_hash: &Expr, by_field: Expr) -> Expr {
    let Expr::Tuple(fields) = row else { return by_field };
    let tests = fields.iter().map(|field| Expr::IsNotNull(Box::new(operand(field))));
    match joined(tests.collect(), &BinaryOperator::And) {
        Some(condition) if list.len() > SHORT_LIST && list.iter().all(is_known) => Expr::Case {
            case_token: AttachedToken::empty(),
            end_token: AttachedToken::empty(),
            // With an operand, DataFusion evaluates a branch only for its own rows.
            operand: Some(Box::new(Expr::value(Value::Boolean(true)))),
            conditions: vec![CaseWhen { condition, result: by_hash.clone() }],
            else_result: Some(Box::new(by_field)),
        },
        _ => by_field,
    }
}

fn is_known(value: &Expr) -> bool {
    match value {
        Expr::Tuple(fields) => fields.iter().all(is_known),
        Expr::UnaryOp { expr, .. } => is_known(expr),
        Expr::Value(literal) => !matches!(literal.value, Value::Null | Value::Placeholder(_)),
        other => matches!(other, Expr::TypedString(_)),
    }
}

/// Combines the tests in pairs, so that a long list makes a shallow tree.
fn joined(tests: Vec<Expr>, op: &BinaryOperator) -> Option<Expr> {
    tests.into_iter().tree_reduce(|left, right| binary(left, op, right))
}

fn binary(left: Expr, op: &BinaryOperator, right: Expr) -> Expr {
    nested(syntax::binary(left, op.clone(), right))
}

/// A column or a literal stays bare, since only then is the literal fitted to the column's type.
fn operand(value: &Expr) -> Expr {
    match value {
        Expr::BinaryOp { .. } => nested(value.clone()),
        _ => value.clone(),
    }
}

fn nested(expr: Expr) -> Expr {
    match expr {
        Expr::Nested(_) => expr,
        _ => Expr::Nested(Box::new(expr)),
    }
}
