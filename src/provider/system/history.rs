//! `$snapshots`, `$schemas`, `$options`, `$tags`, `$branches` and `$consumers`.

use std::sync::Arc;
use std::time::Duration;

use datafusion::catalog::TableProvider;
use datafusion::common::Result;
use itertools::Itertools;
use serde_json::json;

use super::listing::SystemRows;
use crate::table::Table;

pub async fn snapshots(table: &Table) -> Result<Arc<dyn TableProvider>> {
    SystemRows::of(&table.snapshots().await?)
        .long("snapshot_id", |snapshot| snapshot.id)
        .long("schema_id", |snapshot| snapshot.schema_id)
        .text("commit_user", |snapshot| Some(&snapshot.commit_user))
        .long("commit_identifier", |snapshot| snapshot.commit_identifier)
        .text("commit_kind", |snapshot| Some(snapshot.commit_kind.to_string()))
        .time("commit_time", |snapshot| snapshot.time_millis)
        .text("base_manifest_list", |snapshot| Some(&snapshot.base_manifest_list))
        .text("delta_manifest_list", |snapshot| Some(&snapshot.delta_manifest_list))
        .text("changelog_manifest_list", |snapshot| snapshot.changelog_manifest_list.as_ref())
        .long("total_record_count", |snapshot| snapshot.total_record_count)
        .long("delta_record_count", |snapshot| snapshot.delta_record_count)
        .long("changelog_record_count", |snapshot| snapshot.changelog_record_count)
        .long("watermark", |snapshot| snapshot.watermark)
        .long("next_row_id", |snapshot| snapshot.next_row_id)
        .blank("operation")
        .text("writer_version", |snapshot| snapshot.writer_version.as_ref())
        .finish()
}

pub async fn schemas(table: &Table) -> Result<Arc<dyn TableProvider>> {
    SystemRows::of(&table.schemas().await?)
        .long("schema_id", |schema| schema.id)
        .text("fields", |schema| Some(json!(schema.fields).to_string()))
        .text("partition_keys", |schema| Some(json!(schema.partition_keys).to_string()))
        .text("primary_keys", |schema| Some(json!(schema.primary_keys).to_string()))
        .text("options", |schema| Some(json!(schema.options).to_string()))
        .text("comment", |schema| schema.comment.as_ref())
        .time("update_time", |schema| schema.time_millis)
        .finish()
}

pub fn options(table: &Table) -> Result<Arc<dyn TableProvider>> {
    SystemRows::of(&table.schema().options.iter().collect_vec())
        .text("key", |(key, _)| Some(key))
        .text("value", |(_, value)| Some(value))
        .finish()
}

pub async fn tags(table: &Table) -> Result<Arc<dyn TableProvider>> {
    SystemRows::of(&table.tags().await?)
        .text("tag_name", |tag| Some(&tag.name))
        .long("snapshot_id", |tag| tag.snapshot.id)
        .long("schema_id", |tag| tag.snapshot.schema_id)
        .time("commit_time", |tag| tag.snapshot.time_millis)
        .long("record_count", |tag| tag.snapshot.total_record_count)
        .time("create_time", |tag| tag.create_time.map(|time| time.and_utc().timestamp_millis()))
        .text("time_retained", |tag| tag.time_retained.map(iso_duration))
        .finish()
}

pub async fn branches(table: &Table) -> Result<Arc<dyn TableProvider>> {
    SystemRows::of(&table.branches().await?)
        .text("branch_name", |(name, _)| Some(name))
        .time("create_time", |(_, millis)| *millis)
        .finish()
}

pub async fn consumers(table: &Table) -> Result<Arc<dyn TableProvider>> {
    SystemRows::of(&table.consumers().await?)
        .text("consumer_id", |(id, _)| Some(id))
        .long("next_snapshot_id", |(_, next)| *next)
        .finish()
}

/// As Java prints a `Duration`, such as `PT36H30M`.
fn iso_duration(duration: Duration) -> String {
    let minutes = duration.as_secs() / 60;
    let seconds = (duration - Duration::from_secs(minutes * 60)).as_secs_f64();
    let parts = [((minutes / 60) as f64, 'H'), ((minutes % 60) as f64, 'M'), (seconds, 'S')];
    let is_shown = |(count, unit): &&(f64, char)| *count > 0.0 || *unit == 'S' && minutes == 0;
    format!(
        "PT{}",
        parts.iter().filter(is_shown).map(|(count, unit)| format!("{count}{unit}")).join("")
    )
}
