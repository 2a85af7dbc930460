//! Lets a query that groups by a table's primary key use the table's other columns, as SQL does.
//!
//! Those columns are added to the GROUP BY, which changes no group. We do not declare the key to
//! DataFusion instead, since its optimizer goes on trusting a key after an UNNEST or a wider
//! GROUP BY has repeated it, and then drops a DISTINCT or part of an ORDER BY.

use std::ops::ControlFlow;

use datafusion::common::DataFusionError;
use datafusion::sql::sqlparser::ast::{
    Expr, GroupByExpr, Ident, JoinConstraint, ObjectNamePart, OrderBy, Query, Select, SelectItem,
    SetExpr, TableFactor, Visitor, VisitorMut,
};
use itertools::Itertools;

use super::BoundSession;
use super::columns::constraint;
use crate::sql::ast::{expr_of, is_aggregate};
use crate::sql::names::{exactly, same_letters};
use crate::table::Table;
use crate::walk::Walk;

/// Adds to a GROUP BY the columns that its key determines. Names must already be resolved.
pub struct GroupByExtender<'a> {
    bound: &'a BoundSession,
    /// The names of the WITH queries met so far, which may hide tables.
    hidden: Vec<Ident>,
}

/// A table in FROM, with the name that its columns are qualified by.
struct KeyedTable {
    table: Table,
    qualifier: Vec<Ident>,
}

/// A column's name, and the name before it if there is one.
type ColumnMention = (Option<String>, String);

impl<'a> GroupByExtender<'a> {
    pub fn new(bound: &'a BoundSession) -> Self {
        Self { bound, hidden: Vec::new() }
    }

    fn widen(&self, select: &mut Select, order_by: Option<&OrderBy>) {
        let grouped = grouped_columns(select);
        if grouped.is_empty() {
            return;
        }
        let bare_names_are_plain = !shares_columns(select);
        let used = self.used_outside_aggregates(select, order_by);
        let mut added = Vec::new();
        for keyed in self.keyed_tables(select) {
            let is_grouped = |column: &String| {
                let mut certain =
                    grouped.iter().filter(|it| it.0.is_some() || bare_names_are_plain);
                certain.any(|mention| keyed.may_be(mention, column))
            };
            let schema = keyed.table.schema();
            if !schema.primary_keys.iter().all(is_grouped) {
                continue;
            }
            for column in schema.fields.iter().map(|field| &field.name) {
                let is_used =
                    |it: &ColumnMention| keyed.may_be(it, column) || keyed.may_be(it, "*");
                if !is_grouped(column) && used.iter().any(is_used) {
                    let path = keyed.qualifier.iter().cloned().chain([exactly(column.clone())]);
                    added.push(Expr::CompoundIdentifier(path.collect()));
                }
            }
        }
        if let GroupByExpr::Expressions(keys, _) = &mut select.group_by {
            keys.extend(added);
        }
    }

    /// Leaves out tables that share a name, since a mention could be of either.
    fn keyed_tables(&self, select: &Select) -> Vec<KeyedTable> {
        let factors = select.from.iter().flat_map(|from| {
            std::iter::once(&from.relation).chain(from.joins.iter().map(|join| &join.relation))
        });
        let tables = factors.filter_map(|factor| {
            let TableFactor::Table { name, alias, args: None, .. } = factor else { return None };
            let parts = name.0.iter().filter_map(ObjectNamePart::as_ident).cloned().collect_vec();
            let is_hidden = matches!(&parts[..], [only]
                if self.hidden.iter().any(|query| same_letters(&query.value, &only.value)));
            let renames = alias.as_ref().is_some_and(|alias| !alias.columns.is_empty());
            let table = self.bound.paimon_table(name).filter(|_| !is_hidden && !renames);
            Some((table, alias.as_ref().map_or(parts, |alias| vec![alias.name.clone()])))
        });
        let tables = tables.collect_vec();
        let own_name = |qualifier: &[Ident]| qualifier.last().map(|it| it.value.to_lowercase());
        let counts = tables.iter().map(|(_, qualifier)| own_name(qualifier)).counts();
        let keyed = tables.into_iter().filter_map(|(table, qualifier)| {
            // Rows from another branch may repeat a key.
            let table = table
                .filter(|it| it.schema().is_keyed() && it.config().branches.fallback.is_none())?;
            (counts[&own_name(&qualifier)] == 1).then_some(KeyedTable { table, qualifier })
        });
        keyed.collect()
    }

    /// The columns that a query uses outside aggregates. Listing too many costs only time. A
    /// wildcard counts as a column named `*`.
    fn used_outside_aggregates(
        &self,
        select: &Select,
        order_by: Option<&OrderBy>,
    ) -> Vec<ColumnMention> {
        let mut uses = ColumnCollector { bound: self.bound, aggregates: 0, found: Vec::new() };
        _ = select.having.walk(&mut uses);
        _ = select.qualify.walk(&mut uses);
        order_by.inspect(|order_by| _ = order_by.walk(&mut uses));
        for item in &select.projection {
            if let SelectItem::ExprWithAlias { alias, .. } = item {
                uses.found.retain(|(table, column)| table.is_some() || *column != alias.value);
            }
        }
        _ = select.named_window.walk(&mut uses);
        _ = select.projection.walk(&mut uses);
        for item in &select.projection {
            if matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..)) {
                uses.found.push((None, "*".to_owned()));
            }
        }
        uses.found
    }
}

impl VisitorMut for GroupByExtender<'_> {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        let named = query.with.iter().flat_map(|with| &with.cte_tables);
        self.hidden.extend(named.map(|named| named.alias.name.clone()));
        if let (SetExpr::Select(select), Some(order_by)) = (&mut *query.body, &query.order_by) {
            self.widen(select, Some(order_by));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Self::Break> {
        self.widen(select, None);
        ControlFlow::Continue(())
    }
}

impl KeyedTable {
    fn may_be(&self, (table, name): &ColumnMention, column: &str) -> bool {
        let is_own = |table: &String| self.qualifier.last().is_some_and(|own| own.value == *table);
        name == column && table.as_ref().is_none_or(is_own)
    }
}

/// The plain columns of a plain GROUP BY, named there or by their place in the SELECT list.
fn grouped_columns(select: &Select) -> Vec<ColumnMention> {
    let GroupByExpr::Expressions(keys, modifiers) = &select.group_by else { return Vec::new() };
    let selected = select.projection.iter().map_while(expr_of);
    let columns = keys.iter().filter(|_| modifiers.is_empty()).filter_map(|key| match key {
        Expr::Value(place) => {
            mention(selected.clone().nth(place.to_string().parse::<usize>().ok()?.checked_sub(1)?)?)
        }
        _ => mention(key),
    });
    columns.collect()
}

fn mention(expr: &Expr) -> Option<ColumnMention> {
    match expr {
        Expr::Identifier(column) => Some((None, column.value.clone())),
        Expr::CompoundIdentifier(parts) => match &parts[..] {
            [.., table, column] => Some((Some(table.value.clone()), column.value.clone())),
            _ => None,
        },
        _ => None,
    }
}

/// Under USING or NATURAL, a bare name may stand for the column of either side.
fn shares_columns(select: &mut Select) -> bool {
    select.from.iter_mut().flat_map(|from| &mut from.joins).any(|join| {
        let shared = constraint(&mut join.join_operator);
        matches!(shared, Some(JoinConstraint::Using(_) | JoinConstraint::Natural))
    })
}

/// Collects the columns that expressions name outside aggregate calls.
struct ColumnCollector<'a> {
    bound: &'a BoundSession,
    /// How many aggregate calls enclose the expression being visited.
    aggregates: usize,
    found: Vec<ColumnMention>,
}

impl Visitor for ColumnCollector<'_> {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        self.aggregates += usize::from(is_aggregate(&self.bound.state, expr));
        match expr {
            _ if self.aggregates > 0 => {}
            // Any part may be the column, with a table before it or fields after it.
            Expr::CompoundIdentifier(parts) => {
                self.found.extend(parts.first().map(|first| (None, first.value.clone())));
                let pairs = parts.iter().map(|part| part.value.clone()).tuple_windows();
                self.found.extend(pairs.map(|(table, column)| (Some(table), column)));
            }
            _ => self.found.extend(mention(expr)),
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        self.aggregates -= usize::from(is_aggregate(&self.bound.state, expr));
        ControlFlow::Continue(())
    }
}
