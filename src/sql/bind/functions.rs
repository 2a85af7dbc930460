//! Respells the time functions of Flink and Spark as DataFusion's.
//!
//! DataFusion has a `date_format` too, but would return the text `yyyy-MM-dd` for that pattern.

use std::ops::ControlFlow;

use datafusion::common::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Value, ValueWithSpan,
    VisitorMut,
};

use super::flow;
use super::literals::{call, string};
use crate::format::time_pattern::strftime_of;

const PARTS: [&str; 7] = ["year", "quarter", "month", "day", "hour", "minute", "second"];

pub struct Functions<'a>(pub &'a SessionState);

impl VisitorMut for Functions<'_> {
    type Break = DataFusionError;

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        flow(self.respell(expr))
    }
}

impl Functions<'_> {
    /// A function that the application has registered stays its own.
    fn respell(&self, expr: &mut Expr) -> Result<()> {
        use FunctionArg::Unnamed;
        let Expr::Function(Function {
            name, args: FunctionArguments::List(list), over: None, ..
        }) = expr
        else {
            return Ok(());
        };
        let name = name.to_string().to_lowercase();
        let known = self.0.scalar_functions().get(&name).map(|function| function.name());
        match (&mut list.args[..], known) {
            ([Unnamed(FunctionArgExpr::Expr(time))], None) if PARTS.contains(&name.as_str()) => {
                *expr = call("date_part", [string(name), time.clone()]);
            }
            ([_, Unnamed(FunctionArgExpr::Expr(Expr::Value(pattern)))], Some("to_char"))
                if name == "date_format" =>
            {
                translate(pattern)?;
            }
            _ => {}
        }
        Ok(())
    }
}

/// One with a `%` is in DataFusion's spelling already.
fn translate(pattern: &mut ValueWithSpan) -> Result<()> {
    if let Value::SingleQuotedString(pattern) = &mut pattern.value
        && !pattern.contains('%')
    {
        *pattern = strftime_of(pattern)?;
    }
    Ok(())
}
