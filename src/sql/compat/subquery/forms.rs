//! Restates `EXISTS`, `IN`, `ANY`, `ALL` and lookups as aggregates, where DataFusion needs that.
//!
//! DataFusion runs those tests only in a WHERE, and a correlated scalar subquery only if that
//! aggregates. And apart from a plain `NOT IN`, it takes an `IN` that is unknown for false, so that
//! `DELETE … WHERE a OR k NOT IN (SELECT NULL)` would delete every row.

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{ExprSchema, Result, ScalarValue, exec_err, plan_err};
use datafusion::functions_aggregate::count::count;
use datafusion::functions_aggregate::first_last::first_value;
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Distinct, Expr, ExprSchemable, FetchType, Limit, LogicalPlan,
    LogicalPlanBuilder, Operator, SortExpr, Volatility, binary_expr, create_udf, exists, ident,
    in_subquery, lit, not_exists, not_in_subquery, scalar_subquery, when,
};

use super::FreshNames;
use super::correlation::correlated_by_equality;
use super::references::is_correlated;
use super::shape::{CorrelationKind, is_joinable, is_joinable_aggregate, is_local};

/// Rewrites the subqueries in the expressions of one filter or projection.
pub struct SubqueryRewriter<'a> {
    /// The rows that the expressions are evaluated on.
    pub outer: &'a LogicalPlan,
    pub names: &'a FreshNames,
}

impl SubqueryRewriter<'_> {
    /// Rewrites a filter's condition. Unknown counts as false there, so most tests can be left to
    /// DataFusion's joins, which are faster than aggregates.
    pub fn predicate(&self, expr: Expr, is_conjunct: bool) -> Result<Expr> {
        match expr {
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: op @ (Operator::And | Operator::Or),
                right,
            }) => {
                let side =
                    |side: Box<Expr>| self.predicate(*side, is_conjunct && op == Operator::And);
                Ok(binary_expr(side(left)?, op, side(right)?))
            }
            Expr::InSubquery(test) => self.in_filter(test, is_conjunct),
            Expr::Not(inner) => match *inner {
                Expr::InSubquery(test) => {
                    let test = InSubquery { negated: !test.negated, ..test };
                    self.predicate(Expr::InSubquery(test), is_conjunct)
                }
                other => self.value(!other, true),
            },
            other => self.value(other, true),
        }
    }

    fn in_filter(&self, test: InSubquery, is_conjunct: bool) -> Result<Expr> {
        let rows = &test.subquery.subquery;
        match (is_correlated(rows), test.negated) {
            (true, false) => self.joined(test),
            (true, true) => {
                let (members, member) = self.members(rows)?;
                let may_match = self.as_outer(&test.expr)?.eq(member).is_not_false();
                Ok(not_exists(
                    self.tied(&members.filter(may_match)?.build()?, CorrelationKind::Any)?,
                ))
            }
            // DataFusion minds the NULLs only of a join key, which a constant does not become.
            (false, true) if !is_conjunct || !is_column(&test.expr) => {
                self.value(Expr::InSubquery(test), true)
            }
            (false, _) => self.joined(test),
        }
    }

    /// Leaves an `IN` to DataFusion's join. The subquery's column gets a fresh name, since under an
    /// OR DataFusion would otherwise select an unqualified column twice.
    fn joined(&self, test: InSubquery) -> Result<Expr> {
        let (members, _) =
            self.members(self.tied(&test.subquery.subquery, CorrelationKind::Any)?.as_ref())?;
        let restate = if test.negated { not_in_subquery } else { in_subquery };
        Ok(restate(*test.expr, Arc::new(members.build()?)))
    }

    pub fn value(&self, expr: Expr, in_predicate: bool) -> Result<Expr> {
        let negated_if = |negated: bool, test: Expr| if negated { !test } else { test };
        let rewritten = expr.transform_up(|expr| {
            Ok(Transformed::yes(match expr {
                Expr::Exists(Exists { subquery, negated }) if !in_predicate => {
                    negated_if(negated, self.has_rows(existence(&subquery.subquery)?.into())?)
                }
                Expr::Exists(Exists { subquery, negated }) if is_correlated(&subquery.subquery) => {
                    let rows = self.tied(&existence(&subquery.subquery)?, CorrelationKind::Any)?;
                    if negated { not_exists(rows) } else { exists(rows) }
                }
                Expr::InSubquery(test) if !in_predicate || !self.is_plain(&test)? => {
                    let found = self.any(*test.expr, Operator::Eq, &test.subquery.subquery)?;
                    negated_if(test.negated, found)
                }
                Expr::InSubquery(test) => self.joined(test)?,
                Expr::SetComparison(test)
                    if !in_predicate || is_correlated(&test.subquery.subquery) =>
                {
                    self.quantified(test)?
                }
                Expr::ScalarSubquery(subquery) if is_correlated(&subquery.subquery) => {
                    self.looked_up(&subquery.subquery)?
                }
                other => other,
            }))
        });
        Ok(rewritten?.data)
    }

    /// Whether DataFusion can make a join of the test, and its answer is never unknown.
    fn is_plain(&self, test: &InSubquery) -> Result<bool> {
        let rows = &test.subquery.subquery;
        Ok(is_joinable(rows, CorrelationKind::Any)
            && !test.expr.nullable(self.outer.schema())?
            && rows.schema().fields().iter().all(|field| !field.is_nullable()))
    }

    fn tied(&self, rows: &LogicalPlan, tie: CorrelationKind) -> Result<Arc<LogicalPlan>> {
        Ok(Arc::new(match is_joinable(rows, tie) {
            true => rows.clone(),
            false => correlated_by_equality(rows, self.outer, self.names)?,
        }))
    }

    fn aggregated(&self, rows: LogicalPlanBuilder, aggregate: Expr) -> Result<Expr> {
        let rows = LogicalPlanBuilder::from(self.tied(rows.plan(), CorrelationKind::Equality)?);
        Ok(scalar_subquery(Arc::new(rows.aggregate(Vec::<Expr>::new(), [aggregate])?.build()?)))
    }

    fn has_rows(&self, rows: LogicalPlanBuilder) -> Result<Expr> {
        Ok(self.aggregated(rows, count(lit(1)))?.gt(lit(0_i64)).is_true())
    }

    /// The subquery's rows, and their only column under a name that no other has.
    fn members(&self, rows: &LogicalPlan) -> Result<(LogicalPlanBuilder, Expr)> {
        let name = self.names.next("member");
        let members =
            LogicalPlanBuilder::from(rows.clone()).project([only_column(rows)?.alias(&name)])?;
        Ok((members, ident(name)))
    }

    /// An expression on the outer row, as a subquery reads it.
    fn as_outer(&self, expr: &Expr) -> Result<Expr> {
        let from_inside = expr.clone().transform_up(|expr| match expr {
            Expr::Column(column) => {
                let field = Arc::clone(self.outer.schema().field_from_column(&column)?);
                Ok(Transformed::yes(Expr::OuterReferenceColumn(field, column)))
            }
            other => Ok(Transformed::no(other)),
        });
        Ok(from_inside?.data)
    }

    fn quantified(&self, test: SetComparison) -> Result<Expr> {
        let rows = &test.subquery.subquery;
        match (test.quantifier, test.op.negate()) {
            (SetQuantifier::Any, _) => self.any(*test.expr, test.op, rows),
            (SetQuantifier::All, Some(opposite)) => Ok(!self.any(*test.expr, opposite, rows)?),
            (SetQuantifier::All, None) => plan_err!("ALL takes a comparison, not {}", test.op),
        }
    }

    /// `value op ANY (rows)`. As in SQL, it is unknown where a NULL might have been the match.
    fn any(&self, value: Expr, op: Operator, rows: &LogicalPlan) -> Result<Expr> {
        let (members, member) = self.members(rows)?;
        let matches = binary_expr(self.as_outer(&value)?, op, member.clone());
        let found = self.has_rows(members.clone().filter(matches)?)?;
        let unknown = self
            .has_rows(members.clone().filter(member.is_null())?)?
            .or(value.is_null().and(self.has_rows(members)?));
        when(found, lit(true)).when(unknown, lit(ScalarValue::Boolean(None))).otherwise(lit(false))
    }

    /// The value of a correlated subquery: of its only row, or of its first under `LIMIT 1`.
    fn looked_up(&self, rows: &Arc<LogicalPlan>) -> Result<Expr> {
        if is_joinable_aggregate(rows) {
            return Ok(scalar_subquery(Arc::clone(rows)));
        }
        let column = only_column(rows)?;
        if let LogicalPlan::Limit(limit) = rows.as_ref()
            && unskipped_rows(limit)? == Some(1)
            && let Some((rows, column, order)) = without_sort(&limit.input, column.clone())
        {
            return self.aggregated(rows.into(), first_value(column, order));
        }
        let data_type = column.get_type(rows.schema())?;
        let first = self.aggregated(Arc::clone(rows).into(), first_value(column, vec![]))?;
        if is_one_aggregate(rows) {
            return Ok(first);
        }
        let found = self.aggregated(Arc::clone(rows).into(), count(lit(1)))?;
        let types = vec![data_type.clone(), DataType::Int64];
        Ok(create_udf("only_row", types, data_type, Volatility::Immutable, Arc::new(only_row))
            .call(vec![first, found]))
    }
}

fn is_column(value: &Expr) -> bool {
    match value {
        Expr::Cast(cast) => is_column(&cast.expr),
        other => matches!(other, Expr::Column(_)),
    }
}

/// A plan that has rows just when this one does.
fn existence(rows: &LogicalPlan) -> Result<LogicalPlan> {
    match rows {
        LogicalPlan::Projection(top) => existence(&top.input),
        LogicalPlan::Sort(sort) if sort.fetch.is_none() => existence(&sort.input),
        LogicalPlan::Distinct(Distinct::All(input)) => existence(input),
        LogicalPlan::Limit(limit) if unskipped_rows(limit)? > Some(0) => existence(&limit.input),
        _ => LogicalPlanBuilder::from(rows.clone()).project([lit(true)])?.build(),
    }
}

/// How many rows a LIMIT takes, if it has no OFFSET.
fn unskipped_rows(limit: &Limit) -> Result<Option<usize>> {
    Ok(match limit.get_fetch_type()? {
        FetchType::Literal(rows) if limit.skip.is_none() => rows,
        _ => None,
    })
}

fn is_one_aggregate(rows: &LogicalPlan) -> bool {
    match rows {
        LogicalPlan::Projection(top) => is_one_aggregate(&top.input),
        LogicalPlan::Filter(filter) => is_one_aggregate(&filter.input),
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
        _ => false,
    }
}

fn only_column(rows: &LogicalPlan) -> Result<Expr> {
    match &rows.schema().columns()[..] {
        [column] => Ok(Expr::Column(column.clone())),
        columns => plan_err!("this subquery must have one column, not {}", columns.len()),
    }
}

/// The rows below an ORDER BY, `column` as an expression over them, and the order. `None` if
/// those read more than the rows.
fn without_sort(
    rows: &Arc<LogicalPlan>,
    column: Expr,
) -> Option<(Arc<LogicalPlan>, Expr, Vec<SortExpr>)> {
    match rows.as_ref() {
        LogicalPlan::Sort(sort) => {
            is_local(rows).then(|| (sort.input.clone(), column, sort.expr.clone()))
        }
        LogicalPlan::Projection(top) if matches!(*top.input, LogicalPlan::Sort(_)) => {
            without_sort(&top.input, top.expr[0].clone().unalias()).filter(|_| is_local(rows))
        }
        _ => Some((rows.clone(), column, vec![])),
    }
}

/// Takes a subquery's first value and its number of rows.
fn only_row(arguments: &[ColumnarValue]) -> Result<ColumnarValue> {
    if arguments[1].to_array(1)?.as_primitive::<Int64Type>().iter().any(|rows| rows > Some(1)) {
        return exec_err!(
            "a subquery that gives a value returned more than one row: aggregate it, or add ORDER BY and LIMIT 1"
        );
    }
    Ok(arguments[0].clone())
}
