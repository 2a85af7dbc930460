//! `COPY … PARTITIONED BY` puts the rows whose key is NULL into the folder of 0 or of the empty
//! text. DataFusion does not let us name their folder as Hive does, so such a row is refused.

use std::sync::Arc;

use datafusion::common::{Column, Result, exec_err};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::machinery::function::{RepairFunction, map_values};
use super::machinery::plans::{named, project};

pub const FOLDER_KEY: RepairFunction = RepairFunction::keeping_type("folder_key", |call| {
    map_values(&call, |keys| match keys.logical_null_count() {
        0 => Ok(Arc::clone(keys)),
        _ => exec_err!(
            "a column of PARTITIONED BY holds NULL, which has no folder: \
                 replace it by coalesce, or leave those rows out"
        ),
    })
});

pub fn mend(mut plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
    let LogicalPlan::Copy(copy) = &mut plan else { return Ok(plan) };
    // If the key columns are also written to the files, a NULL is not lost.
    let stays = copy.options.get("execution.keep_partition_by_columns");
    let stays = stays.map_or(options.execution.keep_partition_by_columns, |it| it.trim() == "true");
    if stays || copy.partition_by.is_empty() {
        return Ok(plan);
    }
    let columns = copy.input.schema().iter().map(|(table, field)| {
        let name = Column::from((table, field));
        let value = Expr::Column(name.clone());
        match field.is_nullable() && copy.partition_by.contains(field.name()) {
            true => named(FOLDER_KEY.call([value]), name),
            false => value,
        }
    });
    copy.input = Arc::new(project(Arc::clone(&copy.input), columns.collect())?);
    Ok(plan)
}
