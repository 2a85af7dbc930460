//! Finds a common type for each column of a union's inputs, as for the branches of a CASE.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, Union};
use itertools::Itertools;

use super::operands::Operand;
use super::plans::{columns_of, named, project};
use super::precision::with_marks;

pub fn unify(union: &mut Union, mend: fn(&mut [Operand])) -> Result<()> {
    let mut inputs = union.inputs.iter().map(outputs).collect_vec();
    let schemas = inputs.iter().map(|(rows, _)| with_marks(rows.schema(), &[rows]));
    let schemas = schemas.collect_vec();
    for place in 0..union.schema.fields().len() {
        let operands = inputs.iter_mut().zip(&schemas);
        let operands =
            operands.map(|((_, columns), schema)| Operand::new(&mut columns[place], schema));
        mend(&mut operands.collect::<Result<Vec<_>>>()?);
    }
    let rebuilt = |(input, (rows, columns)): (&Arc<LogicalPlan>, (_, Vec<Expr>))| {
        if columns == outputs(input).1 {
            return Ok(Arc::clone(input));
        }
        let columns = columns.into_iter().zip(input.schema().columns());
        project(rows, columns.map(|(value, name)| named(value, name)).collect()).map(Arc::new)
    };
    let inputs = union.inputs.iter().zip(inputs).map(rebuilt).collect::<Result<_>>()?;
    // The old schema has the types from before any repair, and would widen the new ones again.
    let renewed = Union::try_new_with_loose_types(inputs)?;
    *union = match renewed.schema.field_names() == union.schema.field_names() {
        true => renewed,
        false => Union { inputs: renewed.inputs, schema: Arc::clone(&union.schema) },
    };
    Ok(())
}

/// An input's rows and its expressions over them. A projection is taken apart, since repairs treat
/// a constant differently from a column.
fn outputs(input: &Arc<LogicalPlan>) -> (Arc<LogicalPlan>, Vec<Expr>) {
    match input.as_ref() {
        LogicalPlan::Projection(top) => {
            (Arc::clone(&top.input), top.expr.iter().cloned().map(Expr::unalias).collect())
        }
        other => (Arc::clone(input), columns_of(other)),
    }
}
