//! The procedures that move and delete the consumers of other engines.

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{Result, plan_err};

use super::arguments::Arguments;
use super::results::texts;
use crate::table::{Table, tags};

pub async fn reset(table: &Table, arguments: &Arguments) -> Result<RecordBatch> {
    let id = arguments.required("consumer_id")?;
    let Some(next) = arguments.positive("next_snapshot_id")? else {
        if !table.consumers().await?.iter().any(|(other, _)| other == id) {
            return plan_err!("{} has no consumer '{id}'", table.name());
        }
        tags::delete_consumer(table, id).await?;
        return texts("deleted_consumer", vec![id.to_owned()]);
    };
    // A consumer that has read everything waits for the snapshot after the latest.
    if next != table.latest_snapshot().await?.map_or(0, |latest| latest.id) + 1 {
        table.changes_at(next).await?;
    }
    tags::move_consumer(table, id, next).await?;
    texts("moved_consumer", vec![id.to_owned()])
}

pub async fn clear(table: &Table, arguments: &Arguments) -> Result<RecordBatch> {
    let (wanted, spared) =
        (arguments.pattern("including_consumers")?, arguments.pattern("excluding_consumers")?);
    let mut ids: Vec<_> = table.consumers().await?.into_iter().map(|(id, _)| id).collect();
    ids.retain(|id| {
        wanted.as_ref().is_none_or(|it| it.is_match(id))
            && !spared.as_ref().is_some_and(|it| it.is_match(id))
    });
    for id in &ids {
        tags::delete_consumer(table, id).await?;
    }
    texts("deleted_consumer", ids)
}
