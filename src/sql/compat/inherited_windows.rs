//! DataFusion ignores the name in `OVER (w ORDER BY x)`, and so the partitions of `w`.

use std::ops::ControlFlow;

use datafusion::common::{DataFusionError, Result, plan_err};
use datafusion::sql::sqlparser::ast::{
    Expr, Function, Ident, NamedWindowDefinition, NamedWindowExpr, Query, Select, SetExpr,
    VisitMut, VisitorMut, WindowSpec, WindowType,
};

use crate::sql::bind::flow;
use crate::sql::names::same_letters;
use crate::walk::walk_expressions_mut;

/// Copies a named window into each window that builds on it. Inner queries go first, so that an
/// outer query never resolves their names.
pub struct WindowInliner;

impl VisitorMut for WindowInliner {
    type Break = DataFusionError;

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Self::Break> {
        for place in 0..select.named_window.len() {
            let (earlier, rest) = select.named_window.split_at_mut(place);
            if let NamedWindowExpr::WindowSpec(window) = &mut rest[0].1 {
                flow(inherit(window, earlier))?;
            }
        }
        expand(&mut select.projection, &select.named_window)?;
        expand(&mut select.qualify, &select.named_window)
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        match &*query.body {
            SetExpr::Select(select) => expand(&mut query.order_by, &select.named_window),
            _ => expand(&mut query.order_by, &[]),
        }
    }
}

fn expand(
    node: &mut impl VisitMut,
    named: &[NamedWindowDefinition],
) -> ControlFlow<DataFusionError> {
    walk_expressions_mut(node, |expr| match expr {
        Expr::Function(Function { over: Some(WindowType::WindowSpec(window)), .. }) => {
            flow(inherit(window, named))
        }
        _ => ControlFlow::Continue(()),
    })
}

fn inherit(window: &mut WindowSpec, named: &[NamedWindowDefinition]) -> Result<()> {
    let Some(name) = window.window_name.take() else { return Ok(()) };
    let Some(base) = find(&name, named) else {
        return plan_err!("the window {name} is not defined");
    };
    if !window.partition_by.is_empty() || !window.order_by.is_empty() && !base.order_by.is_empty() {
        return plan_err!(
            "a window may add to {name}, but not replace its PARTITION BY or ORDER BY"
        );
    }
    window.partition_by.clone_from(&base.partition_by);
    window.order_by.extend_from_slice(&base.order_by);
    window.window_frame = window.window_frame.take().or_else(|| base.window_frame.clone());
    Ok(())
}

fn find<'a>(name: &Ident, named: &'a [NamedWindowDefinition]) -> Option<&'a WindowSpec> {
    let place = named.iter().position(|window| same_letters(&window.0.value, &name.value))?;
    match &named[place].1 {
        NamedWindowExpr::WindowSpec(window) => Some(window),
        NamedWindowExpr::NamedWindow(other) => find(other, &named[..place]),
    }
}
