//! When DataFusion drops an empty input of a union, or merges two unions, it finds the columns of
//! the other inputs by the union's names. Where an input has those names in another order, its
//! columns are swapped. So every input gets the union's names.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::LogicalPlan;

use super::machinery::plans::{columns_of, named, project};

pub fn mend(plan: LogicalPlan) -> Result<LogicalPlan> {
    let renamed = plan.transform_up_with_subqueries(|mut node| {
        let LogicalPlan::Union(union) = &mut node else { return Ok(Transformed::no(node)) };
        let names = union.schema.columns();
        for input in union.inputs.iter_mut().filter(|input| input.schema().columns() != names) {
            let columns = columns_of(input).into_iter().zip(names.clone());
            let columns = columns.map(|(value, name)| named(value, name)).collect();
            *input = Arc::new(project(Arc::clone(input), columns)?);
        }
        Ok(Transformed::yes(node))
    });
    Ok(renamed?.data)
}
