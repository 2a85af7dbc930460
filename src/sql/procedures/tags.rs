//! The procedures that make, move and delete tags.

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{Result, exec_err};
use itertools::Itertools;

use super::arguments::Arguments;
use super::results::{counts, texts};
use crate::format::snapshot::Snapshot;
use crate::table::{Table, cleanup, tags};

pub async fn create(table: &Table, arguments: &Arguments) -> Result<RecordBatch> {
    create_at(table, arguments, arguments.positive("snapshot_id")?).await
}

async fn create_at(
    table: &Table,
    arguments: &Arguments,
    snapshot_id: Option<i64>,
) -> Result<RecordBatch> {
    let (name, lifetime) = (arguments.required("tag")?, arguments.duration("time_retained")?);
    let tag = tags::create_tag(table, name, snapshot_id, lifetime).await?;
    counts([("snapshot_id", tag.snapshot.id as u64)])
}

/// Tags the first snapshot whose `clock` has reached `start`.
pub async fn create_from(
    table: &Table,
    arguments: &Arguments,
    start: i64,
    clock: fn(&Snapshot) -> Option<i64>,
) -> Result<RecordBatch> {
    match table.first_snapshot_that(|snapshot| clock(snapshot) >= Some(start)).await? {
        Some(snapshot) => create_at(table, arguments, Some(snapshot.id)).await,
        None => exec_err!("no snapshot of {} has reached {start}", table.name()),
    }
}

pub async fn replace(table: &Table, arguments: &Arguments) -> Result<RecordBatch> {
    let (id, lifetime) = (arguments.positive("snapshot_id")?, arguments.duration("time_retained")?);
    let tag = cleanup::replace_tag(table, arguments.required("tag")?, id, lifetime).await?;
    counts([("snapshot_id", tag.snapshot.id as u64)])
}

pub async fn rename(table: &Table, arguments: &Arguments) -> Result<RecordBatch> {
    let name = arguments.required("target_tag")?;
    cleanup::rename_tag(table, arguments.required("tag")?, name).await?;
    texts("created_tag", vec![name.to_owned()])
}

pub async fn delete(table: &Table, arguments: &Arguments) -> Result<RecordBatch> {
    let text = arguments.required("tag")?;
    let names = match table.has_tag(text).await? {
        true => vec![text],
        false => text.split(',').map(str::trim).unique().collect(),
    };
    for name in &names {
        table.tag(name).await?;
    }
    for name in &names {
        cleanup::delete_tag(table, name).await?;
    }
    texts("deleted_tag", names.into_iter().map(str::to_owned).collect())
}

pub async fn expire(table: &Table, arguments: &Arguments) -> Result<RecordBatch> {
    texts("deleted_tag", cleanup::expire_tags(table, arguments.time("older_than")?).await?)
}

pub async fn create_due(table: &Table) -> Result<RecordBatch> {
    texts("created_tag", cleanup::create_due_tags(table).await?)
}
