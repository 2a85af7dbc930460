//! `COPY … PARTITIONED BY` puts the rows whose key is NULL into the folder of 0 or of the empty text.
//! We name their folder as Hive does.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Column, Result};
use datafusion::config::ConfigOptions;
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::logical_expr::{Expr, LogicalPlan, cast, lit};

use super::machinery::plans::{named, project};
use crate::sql::files::NULL_PARTITION;

pub fn mend(mut plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
    let LogicalPlan::Copy(copy) = &mut plan else { return Ok(plan) };
    // A key that stays in the files must keep its type, and is right there.
    let stays = copy.options.get("execution.keep_partition_by_columns");
    let stays = stays.map_or(options.execution.keep_partition_by_columns, |it| it.trim() == "true");
    if stays || copy.partition_by.is_empty() {
        return Ok(plan);
    }
    let columns = copy.input.schema().iter().map(|(table, field)| {
        let name = Column::from((table, field));
        let value = Expr::Column(name.clone());
        match field.is_nullable() && copy.partition_by.contains(field.name()) {
            true => named(coalesce(vec![cast(value, DataType::Utf8), lit(NULL_PARTITION)]), name),
            false => value,
        }
    });
    copy.input = Arc::new(project(Arc::clone(&copy.input), columns.collect())?);
    Ok(plan)
}
