//! DataFusion parses `WITH ROLLUP`, `WITH CUBE`, a bare `FROM t` and `ORDER BY ALL` after a UNION,
//! and then plans the query without them. We restate each in the form that it honours.

use std::ops::ControlFlow;

use datafusion::common::{DataFusionError, Result, not_impl_err};
use datafusion::sql::sqlparser::ast::{
    Expr, GroupByExpr, GroupByWithModifier, OrderByExpr, OrderByKind, Query, Select, SelectFlavor,
    SelectItem, SetExpr, Value, VisitorMut,
};

use super::machinery::syntax::select_from;
use crate::sql::ast::expr_of;
use crate::sql::bind::flow;

pub struct ClauseRewriter;

impl VisitorMut for ClauseRewriter {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        flow(order_by_all(query))
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Self::Break> {
        if select.flavor == SelectFlavor::FromFirstNoSelect {
            select.flavor = SelectFlavor::Standard;
            select.projection = vec![SelectItem::Wildcard(Default::default())];
        }
        flow(grouping_sets(select))
    }
}

fn order_by_all(query: &mut Query) -> Result<()> {
    let Some(order) = &mut query.order_by else { return Ok(()) };
    let OrderByKind::All(options) = order.kind else { return Ok(()) };
    match width(&query.body) {
        Some(columns) => {
            let by_place = |place: usize| OrderByExpr {
                expr: Expr::value(Value::Number(place.to_string(), false)),
                options,
                with_fill: None,
            };
            order.kind = OrderByKind::Expressions((1..=columns).map(by_place).collect());
        }
        None if matches!(*query.body, SetExpr::Select(_)) => {}
        None => *query.body = select_from("*", "", (*query.body).clone())?,
    }
    Ok(())
}

/// The number of columns, if it can be told without opening a table.
fn width(body: &SetExpr) -> Option<usize> {
    let SetExpr::Select(select) = body else { return None };
    let items = &select.projection;
    (!items.is_empty() && items.iter().all(|item| expr_of(item).is_some())).then_some(items.len())
}

fn grouping_sets(select: &mut Select) -> Result<()> {
    let (keys, modifiers) = match &mut select.group_by {
        GroupByExpr::All(modifiers) if !modifiers.is_empty() => {
            return not_impl_err!("GROUP BY ALL takes no {}: list the columns", modifiers[0]);
        }
        GroupByExpr::All(_) => return Ok(()),
        GroupByExpr::Expressions(keys, modifiers) => (keys, std::mem::take(modifiers)),
    };
    // DataFusion looks a place up in the select list only outside a grouping set.
    let each_key = || -> Vec<Vec<Expr>> {
        keys.iter().map(|key| vec![at_place(key, &select.projection).clone()]).collect()
    };
    *keys = vec![match &modifiers[..] {
        [] => return Ok(()),
        [GroupByWithModifier::Rollup] => Expr::Rollup(each_key()),
        [GroupByWithModifier::Cube] => Expr::Cube(each_key()),
        [GroupByWithModifier::GroupingSets(sets)] => sets.clone(),
        [.., last] => return not_impl_err!("{last} is not supported here: use GROUPING SETS"),
    }];
    Ok(())
}

fn at_place<'a>(key: &'a Expr, items: &'a [SelectItem]) -> &'a Expr {
    let Expr::Value(place) = key else { return key };
    let place = place.to_string().parse::<usize>().ok();
    place.and_then(|place| expr_of(items.get(place.checked_sub(1)?)?)).unwrap_or(key)
}
