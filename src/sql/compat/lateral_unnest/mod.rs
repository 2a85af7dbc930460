//! DataFusion cannot run an UNNEST in FROM that reads the tables before it. It plans a lateral
//! join, which it then cannot execute. Nor does its UNNEST take a map or WITH ORDINALITY.
//!
//! Its planner shows us one table of FROM at a time. So [`UnnestGrouper`] first turns `FROM t,
//! UNNEST(t.a)` into the single table `(t CROSS JOIN UNNEST(t.a))`, and [`UnnestPlanner`] makes
//! that an unnesting of the rows of `t`, with no join. [`layout`] says which columns it adds.

pub mod layout;
mod planner;

use std::ops::ControlFlow;

use datafusion::common::DataFusionError;
use datafusion::sql::sqlparser::ast::{
    Expr, Join, JoinConstraint, JoinOperator, Query, Select, TableFactor, TableWithJoins, Visitor,
    VisitorMut,
};

use crate::walk::Walk;

pub use planner::UnnestPlanner;

/// Puts each lateral UNNEST of a statement in brackets with the tables before it.
pub struct UnnestGrouper;

impl VisitorMut for UnnestGrouper {
    type Break = DataFusionError;

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Self::Break> {
        let mut nested = Vec::new();
        for tables in std::mem::take(&mut select.from) {
            nest(&mut nested, tables);
        }
        select.from = nested;
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Self::Break> {
        if let TableFactor::NestedJoin { table_with_joins, .. } = factor {
            let mut nested = Vec::new();
            nest(&mut nested, (**table_with_joins).clone());
            **table_with_joins = nested.remove(0);
        }
        ControlFlow::Continue(())
    }
}

/// Appends an item of FROM to `before`. An item with a lateral UNNEST absorbs all the earlier ones.
fn nest(before: &mut Vec<TableWithJoins>, tables: TableWithJoins) {
    let TableWithJoins { relation, joins } = tables;
    let mut left = alone(relation);
    if reads_columns(&left.relation) {
        // An UNNEST that comes first in FROM reads an outer row. Brackets keep DataFusion from
        // planning it as lateral.
        let table_with_joins = Box::new(cross_join(before, left));
        left = alone(TableFactor::NestedJoin { table_with_joins, alias: None });
    }
    for join in joins {
        let is_lateral = reads_columns(&join.relation);
        if is_lateral {
            left = cross_join(before, left);
        }
        left.joins.push(join);
        if is_lateral {
            left = alone(bracketed(left));
        }
    }
    before.push(left);
}

fn cross_join(before: &mut Vec<TableWithJoins>, last: TableWithJoins) -> TableWithJoins {
    before.push(last);
    let mut first = before.remove(0);
    first.joins.extend(before.drain(..).map(|tables| Join {
        relation: bracketed(tables),
        global: false,
        join_operator: JoinOperator::CrossJoin(JoinConstraint::None),
    }));
    first
}

fn alone(relation: TableFactor) -> TableWithJoins {
    TableWithJoins { relation, joins: Vec::new() }
}

fn bracketed(tables: TableWithJoins) -> TableFactor {
    match tables.joins.is_empty() {
        true => tables.relation,
        false => TableFactor::NestedJoin { table_with_joins: Box::new(tables), alias: None },
    }
}

/// Whether this is an UNNEST that names a column, other than in a subquery.
fn reads_columns(factor: &TableFactor) -> bool {
    matches!(factor, TableFactor::UNNEST { array_exprs, with_offset: false, .. }
        if array_exprs.walk(&mut ColumnFinder { subqueries: 0 }).is_break())
}

/// Stops a visit at the first column outside any subquery.
struct ColumnFinder {
    subqueries: usize,
}

impl Visitor for ColumnFinder {
    type Break = ();

    fn pre_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        self.subqueries += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        self.subqueries -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        match (expr, self.subqueries) {
            (Expr::Identifier(_) | Expr::CompoundIdentifier(_), 0) => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        }
    }
}
