//! Functions that return their argument, and so hide it from the optimizer.

use std::sync::Arc;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarFunctionArgs};

use super::function::RepairFunction;

pub const OPAQUE: RepairFunction = RepairFunction::keeping_type("opaque", first);
/// Also declares that the value may be NULL.
pub const OR_NULL: RepairFunction =
    RepairFunction { name: "or_null", result: nullable, kernel: first };
/// Like [`OR_NULL`], but only for the time of a simplification. [`unshield`] then removes it.
pub const SHIELD: RepairFunction = RepairFunction { name: "shield", ..OR_NULL };

fn nullable(arguments: &[FieldRef]) -> Result<FieldRef> {
    Ok(Arc::new(arguments[0].as_ref().clone().with_nullable(true)))
}

fn first(mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    Ok(call.args.swap_remove(0))
}

pub fn unshield(expr: Expr) -> Transformed<Expr> {
    match expr {
        Expr::ScalarFunction(mut call) if call.name() == SHIELD.name => {
            Transformed::yes(call.args.swap_remove(0))
        }
        other => Transformed::no(other),
    }
}

/// Drops the second wrapper that a second pass over a plan has added.
pub fn collapse(function: RepairFunction, expr: &mut Expr) {
    if let Some(inner) = function.argument_of(expr)
        && function.argument_of(inner).is_some()
    {
        *expr = inner.clone();
    }
}
