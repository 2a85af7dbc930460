//! Each procedure: from its arguments to the table's own operation, and on to a result.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use datafusion::catalog::Session;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::execution::TaskContext;
use itertools::Itertools;

use super::arguments::Arguments;
use crate::format::fit::fit;
use crate::format::options::{BRANCH_OPTION, PartitionExpiryStrategy, TimeTravel};
use crate::provider::system::partition_name;
use crate::table::{Table, cleanup, tags};
use crate::write::{self, CompactRequest};

pub(super) fn counts<const N: usize>(counts: [(&str, u64); N]) -> Result<RecordBatch> {
    let column = |(name, count)| (name, Arc::new(Int64Array::from(vec![count as i64])) as ArrayRef);
    Ok(RecordBatch::try_from_iter(counts.map(column))?)
}

pub(super) fn texts(name: &str, values: Vec<String>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter([(name, Arc::new(StringArray::from(values)) as ArrayRef)])?)
}

/// Reads `a=1,b=2`.
fn pairs(text: &str) -> Option<Vec<(String, String)>> {
    let pair = |pair: &str| {
        pair.split_once('=').map(|(key, value)| (key.trim().to_string(), value.trim().to_string()))
    };
    text.split(',').map(pair).collect()
}

pub async fn compact(
    table: &Table,
    arguments: &Arguments,
    context: Arc<TaskContext>,
) -> Result<RecordBatch> {
    let options = arguments.parsed("options", "key=value,key=value", pairs)?;
    let options = BTreeMap::from_iter(options.unwrap_or_default());
    let branch = options.get(BRANCH_OPTION).map_or(table.branch_name(), String::as_str);
    let table = table.clone().on_chosen_branch(Some(branch)).await?.with_options(&options).await?;
    let alternatives = |text: &str| text.split(';').map(pairs).collect::<Option<Vec<_>>>();
    let partitions =
        arguments.parsed("partitions", "a form such as dt=1,hh=2;dt=3", alternatives)?;
    let partitions =
        partitions.map(|all| all.iter().map(|one| partition_values(&table, one)).collect());
    let is_full = |text: &str| {
        ["minor", "full"].iter().position(|word| word.eq_ignore_ascii_case(text)).map(|at| at == 1)
    };
    let full = arguments.parsed("compact_strategy", "full or minor", is_full)?.unwrap_or(true);
    let request = CompactRequest { partitions: partitions.transpose()?, full };
    let report = write::compact(&table, request, context).await?;
    counts([("files_removed", report.files_removed), ("files_added", report.files_added)])
}

fn partition_values(
    table: &Table,
    pairs: &[(String, String)],
) -> Result<Vec<(usize, ScalarValue)>> {
    let fields = table.schema().partition_fields();
    let value = |(name, text): &(String, String)| {
        let by_case = || fields.iter().position(|field| field.name.eq_ignore_ascii_case(name));
        let Some(place) = fields.iter().position(|field| field.name == *name).or_else(by_case)
        else {
            return plan_err!("{name} is not a partition column of {}", table.name());
        };
        let text =
            Some(text.as_str()).filter(|text| *text != table.config().partition_default_name);
        let values: ArrayRef = Arc::new(StringArray::from(vec![text]));
        Ok((place, ScalarValue::try_from_array(&fit(&values, &fields[place])?, 0)?))
    };
    pairs.iter().map(value).collect()
}

pub async fn expire_snapshots(table: &Table, arguments: &Arguments) -> Result<RecordBatch> {
    let count = |name| arguments.positive(name).map(|count| count.map(|count| count as u64));
    let (min, max) = (count("retain_min")?, count("retain_max")?);
    let mut retention = table.config().snapshot_expiry;
    // If the call gives only one bound, the table's other bound is moved so as not to contradict
    // it.
    retention.retain_min = min.unwrap_or(retention.retain_min.min(max.unwrap_or(u64::MAX)));
    retention.retain_max = max.or(retention.retain_max.map(|max| max.max(retention.retain_min)));
    retention.limit = count("max_deletes")?.unwrap_or(retention.limit);
    if let Some(millis) = arguments.time("older_than")? {
        let age = table.environment().now_millis().saturating_sub(millis);
        retention.time_retained = Duration::from_millis(age.max(0) as u64);
    }
    counts([("snapshots_expired", cleanup::expire_snapshots(table, &retention).await?)])
}

pub async fn expire_partitions(table: &Table, arguments: &Arguments) -> Result<RecordBatch> {
    let strategy = |text: &str| {
        let strategies = [PartitionExpiryStrategy::ValuesTime, PartitionExpiryStrategy::UpdateTime];
        strategies.into_iter().find(|strategy| strategy.to_string() == text)
    };
    let text = |name| arguments.text(name).map(str::to_string);
    let mut expiry = table.config().partition_expiry.clone();
    expiry.time = arguments.duration("expiration_time")?.or(expiry.time);
    expiry.timestamp_formatter = text("timestamp_formatter").or(expiry.timestamp_formatter);
    expiry.timestamp_pattern = text("timestamp_pattern").or(expiry.timestamp_pattern);
    expiry.strategy = arguments
        .parsed("expire_strategy", "values-time or update-time", strategy)?
        .unwrap_or(expiry.strategy);
    expiry.max_num = arguments.positive("max_expires")?.map_or(expiry.max_num, |max| max as usize);
    if expiry.time.is_none() {
        return arguments.missing("expiration_time");
    }
    let expired = cleanup::expire_partitions(table, &expiry).await?;
    texts("partition", expired.iter().map(|row| partition_name(row, table)).try_collect()?)
}

pub async fn create_tag(table: &Table, arguments: &Arguments) -> Result<RecordBatch> {
    let (snapshot_id, lifetime) =
        (arguments.positive("snapshot_id")?, arguments.duration("time_retained")?);
    let tag = tags::create_tag(table, arguments.required("tag")?, snapshot_id, lifetime).await?;
    counts([("snapshot_id", tag.snapshot.id as u64)])
}

pub async fn delete_tag(table: &Table, arguments: &Arguments) -> Result<RecordBatch> {
    let name = arguments.required("tag")?;
    cleanup::delete_tag(table, name).await?;
    texts("deleted_tag", vec![name.to_string()])
}

pub async fn rollback_to(
    table: &Table,
    arguments: &Arguments,
    session: &dyn Session,
) -> Result<RecordBatch> {
    let version = match (arguments.text("tag"), arguments.positive("snapshot_id")?) {
        // As in Flink 1.18, the second argument may be a snapshot's id.
        (Some(version), None) => tag_or_snapshot(table, version).await?,
        (None, Some(id)) => TimeTravel::Snapshot(id),
        _ => return plan_err!("sys.rollback_to needs either tag or snapshot_id"),
    };
    write::check_nulls_before_rollback(table, &version, session).await?;
    let previous = table.latest_snapshot().await?.map_or(0, |snapshot| snapshot.id);
    let current = cleanup::rollback(table, &version).await?.id;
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

pub async fn remove_orphan_files(table: &Table, arguments: &Arguments) -> Result<RecordBatch> {
    let (older_than, dry_run) = (arguments.time("older_than")?, arguments.flag("dry_run")?);
    let orphans = cleanup::remove_orphan_files(table, older_than, dry_run).await?;
    texts("orphan_file", orphans.removed.iter().map(|path| format!("/{path}")).collect())
}

pub async fn scrub(
    table: &Table,
    arguments: &Arguments,
    context: Arc<TaskContext>,
) -> Result<RecordBatch> {
    let (drop_tags, older_than) = (arguments.flag("drop_tags")?, arguments.time("older_than")?);
    let report = write::scrub(table, drop_tags, older_than, context).await?;
    counts([
        ("groups_rewritten", report.groups_rewritten),
        ("snapshots_expired", report.snapshots_expired),
        ("files_deleted", report.files_deleted),
        ("orphans_left", report.orphans_left),
    ])
}

pub async fn join_column_files(
    table: &Table,
    arguments: &Arguments,
    context: Arc<TaskContext>,
) -> Result<RecordBatch> {
    let joined = write::join_column_files(table, arguments.flag("drop_tags")?, context).await?;
    counts([("groups_joined", joined)])
}
