//! The procedures that make, delete and fast-forward branches.

use crate::write::iceberg;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::{Result, plan_err};
use datafusion::execution::TaskContext;
use itertools::Itertools;
use std::sync::Arc;

use super::arguments::Arguments;
use super::results::{counts, texts};
use crate::table::{Table, branches};

pub async fn create(table: &Table, arguments: &Arguments) -> Result<RecordBatch> {
    let (name, may_exist) = (arguments.required("branch")?, arguments.flag("ignoreIfExists")?);
    let is_new = branches::create_branch(table, name, arguments.text("tag")).await?;
    if !is_new && !may_exist {
        return plan_err!("{} already has a branch '{name}'", table.main_name());
    }
    texts("created_branch", Vec::from_iter(is_new.then(|| name.to_owned())))
}

pub async fn delete(table: &Table, arguments: &Arguments) -> Result<RecordBatch> {
    let names = arguments.required("branch")?.split(',').map(str::trim).unique().collect_vec();
    for name in &names {
        branches::check_branch_deletable(table, name).await?;
    }
    for name in &names {
        branches::delete_branch(table, name).await?;
    }
    texts("deleted_branch", names.into_iter().map(str::to_owned).collect())
}

pub async fn fast_forward(
    table: &Table,
    arguments: &Arguments,
    context: &Arc<TaskContext>,
) -> Result<RecordBatch> {
    let latest = branches::fast_forward(table, arguments.required("branch")?).await?;

    iceberg::after_rewind(table, context).await?;
    counts([("snapshot_id", latest.id as u64)])
}
