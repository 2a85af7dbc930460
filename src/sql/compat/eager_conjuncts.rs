//! DataFusion evaluates both sides of an AND for most rows, so `WHERE b <> 0 AND a / b > 1` divides
//! by zero. We divide only where the earlier conditions on the divisor's columns hold.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Case, Expr, ExprSchemable, LogicalPlan, Operator, lit};

use super::decimal_division::DIVIDE;
use super::subquery::has_subquery;

pub fn mend(mut node: LogicalPlan) -> Result<LogicalPlan> {
    let LogicalPlan::Filter(filter) = &mut node else { return Ok(node) };
    let conditions = split_conjunction(&filter.predicate);
    let (mut guarded, mut is_changed) = (Vec::new(), false);
    for (place, &condition) in conditions.iter().enumerate() {
        let guard = guard_of(condition, &conditions[..place], filter.input.schema())?;
        is_changed |= guard.is_some();
        guarded.push(match guard {
            // DataFusion does not turn a CASE with an operand back into an AND.
            Some(guard) => {
                let branch = (guard.into(), condition.clone().into());
                Expr::Case(Case::new(Some(lit(true).into()), vec![branch], None))
            }
            None => condition.clone(),
        });
    }
    if is_changed {
        filter.predicate = conjunction(guarded).unwrap_or_default();
    }
    Ok(node)
}

fn guard_of(condition: &Expr, earlier: &[&Expr], schema: &DFSchema) -> Result<Option<Expr>> {
    let mut divisors = Vec::new();
    condition.apply(|part| {
        match part {
            Expr::Case(_) => return Ok(TreeNodeRecursion::Jump),
            Expr::BinaryExpr(BinaryExpr {
                op: Operator::Divide | Operator::Modulo, right, ..
            }) if !right.get_type(schema)?.is_floating() => {
                divisors.extend(right.column_refs());
            }
            Expr::ScalarFunction(call) if call.name() == DIVIDE.name => {
                divisors.extend(call.args[1].column_refs());
            }
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    let is_plain =
        |test: &Expr| !test.is_volatile() && !test.contains_outer() && !has_subquery(test);
    if divisors.is_empty() || !is_plain(condition) {
        return Ok(None);
    }
    let guards = |test: &&&Expr| {
        test.any_column_refs()
            && is_plain(test)
            && test.column_refs().iter().all(|it| divisors.contains(it))
    };
    Ok(conjunction(earlier.iter().filter(guards).map(|&test| test.clone())))
}
