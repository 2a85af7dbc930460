//! DataFusion compares a time column with a finer literal by cutting the literal, so that
//! `00:00:00.000` would equal `00:00:00.000001`. We take the column's cast off exactly instead,
//! which also lets a scan prune by a DATE that is compared with `now()`.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, binary_expr, lit,
};
use itertools::Itertools;

use super::machinery::identity::{SHIELD, unshield};
use super::machinery::operands::is_comparison;
use super::machinery::plans::{has_expression, map_parts, schema_below};
use super::machinery::rules::{Rewritten, StockRule};
use super::mixed_times::nanoseconds_in;

pub fn mend(node: LogicalPlan, simplify: StockRule) -> Rewritten {
    let casts_to_time =
        |part: &Expr| matches!(part, Expr::Cast(cast) if tick_of(cast.field.data_type()).is_some());
    if !has_expression(&node, casts_to_time) {
        return simplify(node);
    }
    let schema = schema_below(&node)?;
    let shielded = map_parts(node, |part| match widened(&part, &schema) {
        Some(_) => Ok(Transformed::yes(SHIELD.call([part]))),
        None => Ok(Transformed::no(part)),
    })?;
    map_parts(simplify(shielded.data)?.data, |part| {
        let mut part = unshield(part).data;
        while let Some(direct) = without_cast(&part, &schema) {
            part = direct;
        }
        Ok(Transformed::yes(part))
    })
}

/// The nanoseconds from one value of the type to the next.
fn tick_of(data_type: &DataType) -> Option<i64> {
    match data_type {
        DataType::Date32 => Some(86_400_000_000_000),
        DataType::Timestamp(unit, _) | DataType::Time32(unit) | DataType::Time64(unit) => {
            Some(nanoseconds_in(*unit))
        }
        _ => None,
    }
}

/// A time that is cast to a finer unit, which only multiplies its ticks by `factor`.
struct WideningCast<'a> {
    value: &'a Expr,
    data_type: DataType,
    factor: i64,
}

fn widened<'a>(expr: &'a Expr, schema: &DFSchema) -> Option<WideningCast<'a>> {
    use DataType::{Date32, Time32, Time64, Timestamp};
    let Expr::Cast(cast) = expr else { return None };
    let (from, to) = (cast.expr.get_type(schema).ok()?, cast.field.data_type());
    let keeps_values = match (&from, to) {
        (Timestamp(_, Some(_)), Timestamp(..)) | (Time32(_) | Time64(_), Time64(_)) => true,
        (Date32 | Timestamp(_, None), Timestamp(_, zone)) => {
            zone.as_deref().is_none_or(|zone| matches!(zone, "UTC" | "+00:00"))
        }
        _ => false,
    };
    let factor = tick_of(&from)? / tick_of(to)?;
    (keeps_values && factor > 1).then_some(WideningCast {
        value: &cast.expr,
        data_type: from,
        factor,
    })
}

impl WideningCast<'_> {
    /// The greatest value of the narrow type that is not above the literal, and whether it is
    /// equal.
    fn floor(&self, literal: &Expr) -> Option<(Expr, bool)> {
        let ScalarValue::Int64(ticks) = literal.as_literal()?.cast_to(&DataType::Int64).ok()?
        else {
            return None;
        };
        let floor = ScalarValue::Int64(ticks.map(|ticks| ticks.div_euclid(self.factor)));
        let floor = match self.data_type.primitive_width()? {
            4 => floor.cast_to(&DataType::Int32).ok()?,
            _ => floor,
        };
        let is_equal = ticks.is_none_or(|ticks| ticks % self.factor == 0);
        Some((lit(floor.cast_to(&self.data_type).ok()?), is_equal))
    }

    fn compared(&self, op: Operator, literal: &Expr) -> Option<Expr> {
        let (floor, is_equal) = self.floor(literal)?;
        let test = |op| binary_expr(self.value.clone(), op, floor.clone());
        Some(match op {
            _ if is_equal => test(op),
            Operator::Gt | Operator::GtEq => test(Operator::Gt),
            Operator::Lt | Operator::LtEq => test(Operator::LtEq),
            // These two are not folded to false and true, since they must stay unknown for a NULL.
            Operator::Eq => test(Operator::Gt).and(test(Operator::LtEq)),
            Operator::NotEq => test(Operator::Gt).or(test(Operator::LtEq)),
            _ => lit(op == Operator::IsDistinctFrom),
        })
    }
}

fn without_cast(test: &Expr, schema: &DFSchema) -> Option<Expr> {
    match test {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_comparison(*op) => {
            let in_order = || widened(left, schema)?.compared(*op, right);
            in_order().or_else(|| widened(right, schema)?.compared(op.swap()?, left))
        }
        // A scan's pruning would take the casts off the items.
        Expr::InList(test)
            if test.expr.as_literal().is_some()
                && test.list.iter().any(|item| widened(item, schema).is_some()) =>
        {
            let (op, joint) = match test.negated {
                true => (Operator::NotEq, Operator::And),
                false => (Operator::Eq, Operator::Or),
            };
            let each =
                test.list.iter().map(|item| binary_expr(item.clone(), op, (*test.expr).clone()));
            let each = each.map(|one| without_cast(&one, schema).unwrap_or(one));
            each.tree_reduce(|left, right| binary_expr(left, joint, right))
        }
        Expr::InList(test) => {
            let subject = widened(&test.expr, schema)?;
            let items = test.list.iter().map(|item| subject.floor(item));
            let mut items = items.collect::<Option<Vec<_>>>()?;
            items.retain(|(_, is_equal)| *is_equal);
            if items.is_empty() {
                let op = if test.negated { Operator::NotEq } else { Operator::Eq };
                return subject.compared(op, test.list.first()?);
            }
            let items = items.into_iter().map(|(item, _)| item).collect();
            Some(subject.value.clone().in_list(items, test.negated))
        }
        _ => None,
    }
}
