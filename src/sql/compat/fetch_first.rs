//! DataFusion refuses `FETCH FIRST n ROWS ONLY`, the standard's spelling of LIMIT.

use std::ops::ControlFlow;

use datafusion::common::{DataFusionError, Result, not_impl_err, plan_err};
use datafusion::sql::sqlparser::ast::{Expr, LimitClause, Query, Value, VisitorMut};

use crate::sql::bind::flow;

pub struct FetchRewriter;

impl VisitorMut for FetchRewriter {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        flow(restate(query))
    }
}

fn restate(query: &mut Query) -> Result<()> {
    let Some(fetch) = query.fetch.take() else { return Ok(()) };
    if fetch.with_ties || fetch.percent {
        return not_impl_err!(
            "FETCH with PERCENT or WITH TIES is not supported: filter by rank() in QUALIFY"
        );
    }
    let none = LimitClause::LimitOffset { limit: None, offset: None, limit_by: Vec::new() };
    let LimitClause::LimitOffset { limit: limit @ None, .. } =
        query.limit_clause.get_or_insert(none)
    else {
        return plan_err!("a query takes LIMIT or FETCH, not both");
    };
    *limit = fetch.quantity.or_else(|| Some(Expr::value(Value::Number("1".to_owned(), false))));
    Ok(())
}
