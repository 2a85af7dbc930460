//! Respells the calls of Flink's and Spark's functions throughout a statement.

use std::ops::ControlFlow;

use datafusion::common::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{Expr, VisitorMut};

use crate::functions::spellings::respell;

pub struct Functions<'a>(pub &'a SessionState);

impl VisitorMut for Functions<'_> {
    type Break = DataFusionError;

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        respell(expr, self.0);
        ControlFlow::Continue(())
    }
}
