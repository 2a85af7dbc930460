//! The procedures that make an earlier version the latest.

use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::Session;
use datafusion::common::{Result, plan_err};

use super::arguments::Arguments;
use super::results::counts;
use crate::format::options::TimeTravel;
use crate::table::{Table, cleanup};
use crate::write;

pub async fn named_version(table: &Table, arguments: &Arguments) -> Result<TimeTravel> {
    match (arguments.text("tag"), arguments.positive("snapshot_id")?) {
        // As in Flink 1.18, the second argument may be a snapshot's id.
        (Some(version), None) => tag_or_snapshot(table, version).await,
        (None, Some(id)) => Ok(TimeTravel::Snapshot(id)),
        _ => plan_err!("a rollback needs either tag or snapshot_id"),
    }
}

/// The last snapshot whose watermark has not passed this one.
pub async fn at_watermark(table: &Table, watermark: i64) -> Result<TimeTravel> {
    let snapshots = table.snapshots().await?;
    match snapshots.iter().rfind(|snapshot| snapshot.watermark.is_some_and(|it| it <= watermark)) {
        Some(snapshot) => Ok(TimeTravel::Snapshot(snapshot.id)),
        None => plan_err!(
            "{} has no snapshot with the watermark {watermark} or an earlier one",
            table.name()
        ),
    }
}

pub async fn to(table: &Table, version: TimeTravel, session: &dyn Session) -> Result<RecordBatch> {
    write::check_nulls_before_rollback(table, &version, session).await?;
    let previous = table.latest_snapshot().await?.map_or(0, |snapshot| snapshot.id);
    write::iceberg::before_rollback(table, &version, &session.task_ctx()).await?;
    let current = cleanup::rollback(table, &version).await?.id;
    write::growth::follow_rollback(table).await?;
    write::iceberg::after_rewind(table, &session.task_ctx()).await?;
    counts([("previous_snapshot_id", previous as u64), ("current_snapshot_id", current as u64)])
}

/// A rollback cannot be undone, so a name that could mean either is refused.
async fn tag_or_snapshot(table: &Table, version: &str) -> Result<TimeTravel> {
    let tags = table.tags().await?;
    if let Some(tag) = tags.iter().find(|tag| tag.name == version)
        && let Some(id) = version.parse::<i64>().ok().filter(|&id| id != tag.snapshot.id)
        && table.snapshot_at(id).await.is_ok()
    {
        return plan_err!(
            "{version} is both a snapshot and a tag of snapshot {}: pass snapshot_id => the one to keep",
            tag.snapshot.id
        );
    }
    Ok(TimeTravel::Version(version.to_owned()))
}
