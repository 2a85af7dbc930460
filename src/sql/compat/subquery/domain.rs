//! Evaluates a correlated plan for all distinct values of the outer columns that it reads.
//!
//! Those values are the domain. Each rewritten node yields its own columns, followed by the
//! domain's columns, which say what value a row belongs to.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, JoinType, Result, ScalarValue, not_impl_err};
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, ExprFunctionExt, ExprSchemable, FetchType, Join, JoinConstraint,
    Limit, LogicalPlan, LogicalPlanBuilder, Projection, SkipType, Window, ident, lit,
};
use itertools::Itertools;

use super::references::{Binding, is_correlated, substitute};
use super::{FreshNames, columns_of};
use crate::sql::compat::float_order::canonicalized;
use crate::sql::compat::machinery::plans::{named, rebuild_join};

/// The distinct values of `columns` among the `outer` rows.
pub struct Domain<'a> {
    pub outer: LogicalPlan,
    pub columns: Vec<Column>,
    pub names: &'a FreshNames,
}

impl Domain<'_> {
    /// The plan of the domain's values, under fresh column names.
    fn values(&self) -> Result<LogicalPlanBuilder> {
        let renamed = |column: &Column| {
            let value = canonicalized(Expr::Column(column.clone()), self.outer.schema())?;
            Ok(value.alias(self.names.next("outer")))
        };
        let columns = self.columns.iter().map(renamed).collect::<Result<Vec<_>>>()?;
        LogicalPlanBuilder::from(self.outer.clone()).project(columns)?.distinct()
    }

    /// A rewritten plan's own columns, and its domain's.
    pub fn split(&self, plan: &LogicalPlan) -> (Vec<Expr>, Vec<Expr>) {
        let mut own = columns_of(plan);
        let domain = own.split_off(own.len() - self.columns.len());
        (own, domain)
    }

    fn bindings(&self, plan: &LogicalPlan) -> Vec<Binding> {
        let fields = plan.schema().iter().skip(plan.schema().fields().len() - self.columns.len());
        let binding = |(outer, (qualifier, field)): (&Column, _)| Binding {
            outer: outer.clone(),
            column: Column::from((qualifier, field)),
            field: Arc::clone(field),
        };
        self.columns.iter().zip(fields).map(binding).collect()
    }

    /// The condition that two rewritten plans' rows are for the same value.
    fn same(&self, left: &LogicalPlan, right: &LogicalPlan) -> Result<Vec<Expr>> {
        let mut conditions = Vec::new();
        for (ours, theirs) in self.split(left).1.into_iter().zip(self.split(right).1) {
            let pairs = keys(ours, left.schema())?.into_iter().zip(keys(theirs, right.schema())?);
            conditions.extend(pairs.map(|(ours, theirs)| ours.eq(theirs)));
        }
        Ok(conditions)
    }

    /// Rewrites a correlated plan so that it yields its rows for every value of the domain.
    pub fn push(&self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        match plan {
            _ if !is_correlated(plan) => {
                LogicalPlanBuilder::from(plan.clone()).cross_join(self.values()?.build()?)?.build()
            }
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => self.push(&sort.input),
            LogicalPlan::Limit(limit) => self.limit(limit),
            LogicalPlan::Join(join) => self.join(join),
            LogicalPlan::Union(union) => {
                let mut inputs = union.inputs.iter().map(|input| self.push(input));
                let Some(first) = inputs.next() else { return refuse(plan) };
                let first = LogicalPlanBuilder::from(first?);
                let all = inputs.try_fold(first, |all, input| all.union(input?))?.build()?;
                let (own, domain) = self.split(&all);
                project(all, own, plan.schema(), domain)
            }
            _ => {
                let [input] = plan.inputs()[..] else { return refuse(plan) };
                let input = self.push(input)?;
                self.over(substitute(plan.clone(), &self.bindings(&input))?, input)
            }
        }
    }

    /// Puts a node, which no longer reads the outer row, on its rewritten input.
    fn over(&self, node: LogicalPlan, input: LogicalPlan) -> Result<LogicalPlan> {
        let domain = self.split(&input).1;
        match node {
            LogicalPlan::Projection(top) => project(input, top.expr, &top.schema, domain),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate, input),
            LogicalPlan::Window(window) => self.window(window, input),
            LogicalPlan::Filter(_)
            | LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Unnest(_)
            | LogicalPlan::Distinct(Distinct::All(_)) => {
                node.map_children(|_| Ok(Transformed::yes(input.clone())))?.data.recompute_schema()
            }
            other => refuse(&other),
        }
    }

    fn aggregate(&self, aggregate: Aggregate, input: LogicalPlan) -> Result<LogicalPlan> {
        if aggregate.group_expr.iter().any(|expr| matches!(expr, Expr::GroupingSet(_))) {
            return refuse(&LogicalPlan::Aggregate(aggregate));
        }
        let Aggregate { group_expr, aggr_expr, schema, .. } = aggregate;
        let (domain, is_global) = (self.split(&input).1, group_expr.is_empty());
        let groups = [domain.clone(), group_expr].concat();
        let grouped =
            LogicalPlanBuilder::from(input).aggregate(groups, aggr_expr.clone())?.build()?;
        let own = columns_of(&grouped).split_off(domain.len());
        let grouped = project(grouped, own, &schema, domain)?;
        if !is_global {
            return Ok(grouped);
        }
        // With no GROUP BY, a value that has no rows still has its aggregates.
        let values = self.values()?.build()?;
        let mut own = self.split(&grouped).0;
        for (column, aggregate) in own.iter_mut().zip(aggr_expr) {
            if let Expr::AggregateFunction(call) = aggregate.unalias() {
                let of_none = call.func.default_value(&column.get_type(grouped.schema())?)?;
                if !of_none.is_null() {
                    *column = coalesce(vec![column.clone(), lit(of_none)]);
                }
            }
        }
        let (same, domain) = (self.same(&values, &grouped)?, columns_of(&values));
        let all =
            LogicalPlanBuilder::from(values).join_on(grouped, JoinType::Left, same)?.build()?;
        project(all, own, &schema, domain)
    }

    fn window(&self, window: Window, input: LogicalPlan) -> Result<LogicalPlan> {
        let (mut own, domain) = self.split(&input);
        let mut calls = Vec::new();
        for call in window.window_expr {
            let Expr::WindowFunction(mut call) = call.unalias() else {
                return refuse(&window.input);
            };
            call.params.partition_by.splice(0..0, domain.clone());
            let name = self.names.next("window");
            calls.push(Expr::WindowFunction(call).alias(&name));
            own.push(ident(name));
        }
        let rows = LogicalPlanBuilder::from(input).window(calls)?.build()?;
        project(rows, own, &window.schema, domain)
    }

    fn limit(&self, limit: &Limit) -> Result<LogicalPlan> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
            (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            return refuse(&LogicalPlan::Limit(limit.clone()));
        };
        let (input, order) = match limit.input.as_ref() {
            // Such a projection drops the columns that only the sort needs, so it goes above the
            // limit.
            LogicalPlan::Projection(top) if matches!(*top.input, LogicalPlan::Sort(_)) => {
                let limit = LogicalPlan::Limit(Limit { input: top.input.clone(), ..limit.clone() });
                let top = Projection::try_new(top.expr.clone(), Arc::new(limit))?;
                return self.push(&LogicalPlan::Projection(top));
            }
            sorted @ LogicalPlan::Sort(sort) => {
                let input = self.push(&sort.input)?;
                let exprs = substitute(sorted.clone(), &self.bindings(&input))?.expressions();
                let order =
                    sort.expr.iter().zip(exprs).map(|(by, expr)| by.with_expr(expr.unalias()));
                (input, order.collect_vec())
            }
            unsorted => (self.push(unsorted)?, Vec::new()),
        };
        let mut rank = row_number().partition_by(self.split(&input).1);
        if !order.is_empty() {
            rank = rank.order_by(order);
        }
        let (name, columns) = (self.names.next("rank"), columns_of(&input));
        let last = fetch.map_or(u64::MAX, |fetch| skip.saturating_add(fetch) as u64);
        LogicalPlanBuilder::from(input)
            .window([rank.build()?.alias(&name)])?
            .filter(ident(&name).gt(lit(skip as u64)).and(ident(&name).lt_eq(lit(last))))?
            .project(columns)?
            .build()
    }

    /// Joins the domain to each side that reads the outer row, or whose rows are kept without a
    /// match.
    fn join(&self, join: &Join) -> Result<LogicalPlan> {
        use JoinType::*;
        let keeps_right = matches!(join.join_type, Right | RightSemi | RightAnti);
        let in_right = keeps_right || join.join_type == Full || is_correlated(&join.right);
        let in_left =
            !in_right || is_correlated(&join.left) || !keeps_right && join.join_type != Inner;
        let side =
            |plan: &LogicalPlan, wanted| if wanted { self.push(plan) } else { Ok(plan.clone()) };
        let (left, right) = (side(&join.left, in_left)?, side(&join.right, in_right)?);
        let kept = if keeps_right || !in_left { &right } else { &left };
        let mut domain = self.split(kept).1;
        if join.join_type == Full {
            let either =
                |(left, right)| coalesce(vec![left, right]).alias(self.names.next("outer"));
            domain = domain.into_iter().zip(self.split(&right).1).map(either).collect();
        }
        let node = substitute(LogicalPlan::Join(join.clone()), &self.bindings(kept))?;
        let mut conditions = node.expressions().split_off(2 * join.on.len());
        if in_left && in_right {
            conditions.extend(self.same(&left, &right)?);
        }
        let (left, right, filter) = (Arc::new(left), Arc::new(right), conjunction(conditions));
        let joined =
            Join { left, right, filter, join_constraint: JoinConstraint::On, ..join.clone() };
        project(rebuild_join(joined)?, columns_of(&node), &join.schema, domain)
    }
}

/// Two join keys under which NULL matches NULL: whether the value is NULL, and the value with a
/// default in place of NULL.
pub fn keys(value: Expr, schema: &DFSchema) -> Result<[Expr; 2]> {
    let stand_in = lit(ScalarValue::new_default(&value.get_type(schema)?)?);
    Ok([value.clone().is_null(), canonicalized(coalesce(vec![value, stand_in]), schema)?])
}

/// `own` under the names of `schema`, and then the domain.
pub fn project(
    input: LogicalPlan,
    own: Vec<Expr>,
    schema: &DFSchema,
    domain: Vec<Expr>,
) -> Result<LogicalPlan> {
    let named = own.into_iter().zip(schema.columns()).map(|(expr, name)| named(expr, name));
    Projection::try_new(named.chain(domain).collect(), Arc::new(input)).map(LogicalPlan::Projection)
}

fn refuse<T>(node: &LogicalPlan) -> Result<T> {
    not_impl_err!(
        "a subquery cannot read its outer row within [{}]: write it as a join",
        node.display()
    )
}
