//! DataFusion leaves casts out of names, so it refuses `sum(x)` beside `sum(CAST(x AS DOUBLE))` as
//! a duplicate. Each further such call gets one more `coalesce` around its argument, which changes
//! only its name.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::common::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{Expr, Query, VisitorMut};

use super::machinery::syntax::take;
use crate::functions::spellings::{arguments, call};
use crate::walk::walk_expressions_mut;

pub struct AggregateRenamer<'a> {
    state: &'a SessionState,
    /// For each enclosing query, the calls that were seen, by their text without casts.
    seen: Vec<HashMap<String, Vec<String>>>,
}

impl<'a> AggregateRenamer<'a> {
    pub fn new(state: &'a SessionState) -> Self {
        Self { state, seen: Vec::new() }
    }
}

impl VisitorMut for AggregateRenamer<'_> {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Self::Break> {
        self.seen.push(HashMap::new());
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Self::Break> {
        self.seen.pop();
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        let aggregates = self.state.aggregate_functions();
        if matches!(expr, Expr::Function(call) if call.over.is_some() || aggregates.contains_key(&call.name.to_string().to_lowercase()))
            && let Some(seen) = self.seen.last_mut()
        {
            let alike = seen.entry(without_casts(expr)).or_default();
            let own = expr.to_string();
            let earlier = alike.iter().take_while(|other| **other != own).count();
            alike.extend((earlier == alike.len()).then_some(own));
            if let Expr::Function(function) = expr
                && let Some(first) = arguments(function).and_then(|all| all.into_iter().next())
            {
                (0..earlier).for_each(|_| *first = call("coalesce", [take(first)]));
            }
        }
        ControlFlow::Continue(())
    }
}

fn without_casts(call: &Expr) -> String {
    let mut bare = call.clone();
    _ = walk_expressions_mut(&mut bare, |part| {
        if let Expr::Cast { expr, .. } = part {
            *part = take(expr);
        }
        ControlFlow::<()>::Continue(())
    });
    bare.to_string()
}
