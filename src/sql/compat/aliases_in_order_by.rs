//! DataFusion cannot sort by a column whose name the select list gives to something else. In
//! `SELECT sum(b) AS b … ORDER BY sum(b)` it sums the alias, and `ORDER BY t.b` is ambiguous to it.
//!
//! Such keys are computed in the select list, where the name means the column, and an outer query
//! sorts by them.

use std::ops::ControlFlow;

use datafusion::common::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, OrderBy, OrderByKind, Query, SelectItem, SetExpr, Value, VisitorMut,
};
use itertools::Itertools;

use super::machinery::syntax::select_from;
use crate::sql::ast::{expr_of, is_aggregate, is_subquery};
use crate::sql::bind::flow;
use crate::walk::WalkMut;

pub struct SortKeyRewriter<'a>(pub &'a SessionState);

impl VisitorMut for SortKeyRewriter<'_> {
    type Break = DataFusionError;

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        flow(self.hoist(query))
    }
}

impl SortKeyRewriter<'_> {
    fn hoist(&self, query: &mut Query) -> Result<()> {
        let (SetExpr::Select(select), Some(OrderBy { kind: OrderByKind::Expressions(keys), .. })) =
            (&mut *query.body, &mut query.order_by)
        else {
            return Ok(());
        };
        let (state, items) = (self.0, &select.projection[..]);
        let mut names = AliasReplacer { state, items, depth: 0, has_clash: false };
        let mut values = Vec::new();
        for key in keys.iter_mut().map(|key| &mut key.expr) {
            let is_output = matches!(key, Expr::Value(_))
                || matches!(key, Expr::Identifier(name) if names.value_of(name).is_some());
            let mut value = key.clone();
            if !is_output {
                _ = value.walk_mut(&mut names);
                values.push((key, value));
            }
        }
        if !names.has_clash {
            return Ok(());
        }
        let mut hidden = Vec::new();
        for (key, value) in values {
            let mut listed = select.projection.iter().map_while(expr_of);
            if let Some(place) = listed.position(|item| *item == value) {
                *key = Expr::value(Value::Number((place + 1).to_string(), false));
            } else if select.distinct.is_none() {
                let alias = Ident::new(format!("_order_{}", hidden.len()));
                *key = Expr::Identifier(alias.clone());
                hidden.push((alias, value));
            }
        }
        if !hidden.is_empty() {
            let outputs = format!("* EXCEPT ({})", hidden.iter().map(|(name, _)| name).join(", "));
            let items = hidden.into_iter();
            select
                .projection
                .extend(items.map(|(alias, expr)| SelectItem::ExprWithAlias { expr, alias }));
            *query.body = select_from(&outputs, "", (*query.body).clone())?;
        }
        Ok(())
    }
}

/// Replaces the aliases in a sort key by their values, and notes a column that has an alias's name.
struct AliasReplacer<'a> {
    state: &'a SessionState,
    items: &'a [SelectItem],
    /// How many aggregates and subqueries the visit is within.
    depth: usize,
    has_clash: bool,
}

impl<'a> AliasReplacer<'a> {
    fn value_of(&self, name: &Ident) -> Option<&'a Expr> {
        self.items.iter().find_map(|item| match item {
            SelectItem::ExprWithAlias { expr, alias } if alias.value == name.value => Some(expr),
            _ => None,
        })
    }

    fn hides_aliases(&self, expr: &Expr) -> bool {
        is_subquery(expr) || is_aggregate(self.state, expr)
    }
}

impl VisitorMut for AliasReplacer<'_> {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        self.depth += usize::from(self.hides_aliases(expr));
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        self.depth -= usize::from(self.hides_aliases(expr));
        match &*expr {
            Expr::Identifier(name) => match self.value_of(name) {
                Some(value) if self.depth == 0 => *expr = Expr::Nested(Box::new(value.clone())),
                value => self.has_clash |= value.is_some(),
            },
            Expr::CompoundIdentifier(path) => {
                let value = path.last().and_then(|name| self.value_of(name));
                self.has_clash |= value.is_some_and(|value| value != expr);
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
