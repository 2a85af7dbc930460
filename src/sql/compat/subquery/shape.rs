//! Recognizes the correlated subqueries that DataFusion turns into a join correctly.
//!
//! DataFusion lifts a subquery's filters out through whatever lies above them. That gives wrong
//! rows through an aggregate, a window or an outer join, and through columns that share a name.

use std::iter::successors;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    BinaryExpr, Distinct, Expr, ExprSchemable, Filter, LogicalPlan, Operator,
};

use super::has_subquery;
use super::references::{is_correlated, read_by_subqueries};

/// The conditions that may tie a subquery to its outer row.
#[derive(Clone, Copy, PartialEq)]
pub enum CorrelationKind {
    Any,
    /// Only equalities, as below an aggregate, which DataFusion then groups by the inner columns.
    Equality,
}

pub fn is_joinable(rows: &LogicalPlan, tie: CorrelationKind) -> bool {
    let mut tied = Vec::new();
    if !has_only_filters(rows, tie, &mut tied) {
        return false;
    }
    let mut others = tied.clone();
    others.extend(rows.schema().columns());
    let chain = successors(Some(rows), |node| node.inputs().into_iter().next());
    for node in chain.take_while(|node| is_correlated(node)) {
        let LogicalPlan::Projection(list) = node else { continue };
        // A computed value is another column, even under the very name of a tied one.
        for (value, name) in list.expr.iter().zip(list.schema.columns()) {
            let is_column = matches!(value, Expr::Column(_));
            others.push(if is_column { name } else { Column::from_name(name.name) });
        }
    }
    // A cast is named after its operand, with the qualifier.
    let clashes = |tied: &Column, other: &Column| {
        other != tied && (other.name == tied.name || other.name == tied.flat_name())
    };
    !tied.iter().any(|tied| others.iter().any(|other| clashes(tied, other)))
}

/// Whether the subquery is one aggregate of joinable rows, so that it yields exactly one row.
pub fn is_joinable_aggregate(rows: &LogicalPlan) -> bool {
    match rows {
        _ if !is_local(rows) => false,
        LogicalPlan::Projection(top) => is_joinable_aggregate(&top.input),
        LogicalPlan::Aggregate(aggregate) => {
            aggregate.group_expr.is_empty()
                && is_joinable(&aggregate.input, CorrelationKind::Equality)
        }
        _ => false,
    }
}

/// Whether a node's own expressions read nothing but its input.
pub fn is_local(node: &LogicalPlan) -> bool {
    !node.expressions().iter().any(|expr| expr.contains_outer() || has_subquery(expr))
}

/// Whether the outer row is read only in filters that can be lifted. It adds the inner columns of
/// those filters to `tied`.
fn has_only_filters(rows: &LogicalPlan, tie: CorrelationKind, tied: &mut Vec<Column>) -> bool {
    match rows {
        _ if !is_correlated(rows) => true,
        LogicalPlan::Filter(filter) => {
            let nests = has_subquery(&filter.predicate);
            (!nests || read_by_subqueries(rows).is_empty() && !is_correlated(&filter.input))
                && has_fit_conditions(filter, tie, tied)
                && has_only_filters(&filter.input, tie, tied)
        }
        LogicalPlan::Projection(top) => is_local(rows) && has_only_filters(&top.input, tie, tied),
        LogicalPlan::Distinct(Distinct::All(input)) => {
            tie == CorrelationKind::Any && has_only_filters(input, tie, tied)
        }
        _ => false,
    }
}

fn has_fit_conditions(filter: &Filter, tie: CorrelationKind, tied: &mut Vec<Column>) -> bool {
    let conditions = split_conjunction(&filter.predicate).into_iter();
    conditions.filter(|condition| condition.contains_outer()).all(|condition| {
        tied.extend(condition.column_refs().into_iter().cloned());
        !has_subquery(condition)
            && (tie == CorrelationKind::Any || is_key(condition, filter.input.schema()))
    })
}

fn are_alike(one: &DataType, other: &DataType) -> bool {
    one == other || one.is_string() && other.is_string() || one.is_integer() && other.is_integer()
}

/// A cast that made two inner values equal would give the outer row two groups.
fn is_key(condition: &Expr, schema: &DFSchema) -> bool {
    let is_key = |inner: &Expr, outer: &Expr| {
        let (Ok(own), Ok(other)) = (inner.get_type(schema), outer.get_type(schema)) else {
            return false;
        };
        let is_column = match inner {
            Expr::Cast(cast) if matches!(*cast.expr, Expr::Column(_)) => {
                cast.expr.get_type(schema).is_ok_and(|stored| are_alike(&stored, &own))
            }
            other => matches!(other, Expr::Column(_)),
        };
        is_column && !outer.any_column_refs() && are_alike(&own, &other)
    };
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
            is_key(left, right) || is_key(right, left)
        }
        _ => false,
    }
}
