//! The procedures that delete what is old or unused.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{Result, plan_err};
use datafusion::execution::TaskContext;
use itertools::Itertools;

use super::arguments::Arguments;
use super::results::{counts, texts};
use crate::format::options::{PartitionExpiryStrategy, Retention, TableConfig, check_option};
use crate::format::schema::TableSchema;
use crate::provider::system::partition_name;
use crate::table::{Table, cleanup};
use crate::write;

/// The table's options with those of the call, which may be any that start with one of `prefixes`.
fn config_of(table: &Table, arguments: &Arguments, prefixes: &[&str]) -> Result<TableConfig> {
    let mut schema = TableSchema::clone(table.schema());
    for (key, value) in arguments.options()? {
        check_option(&key, &value)?;
        if !prefixes.iter().any(|prefix| key.starts_with(prefix)) {
            return plan_err!(
                "the option '{key}' would do nothing here: only {}* can be given",
                prefixes.join("* and ")
            );
        }
        schema.options.insert(key, value);
    }
    let config = TableConfig::parse(&schema)?;
    config.check_writable().map(|()| config)
}

pub async fn expire_snapshots(table: &Table, arguments: &Arguments) -> Result<RecordBatch> {
    let retention =
        overridden(config_of(table, arguments, &["snapshot."])?.snapshot_expiry, table, arguments)?;
    counts([("snapshots_expired", cleanup::expire_snapshots(table, &retention).await?)])
}

pub async fn expire_changelogs(table: &Table, arguments: &Arguments) -> Result<RecordBatch> {
    let own = table.config().changelog_expiry.unwrap_or(table.config().snapshot_expiry);
    let expired = match arguments.flag("delete_all")? {
        true => cleanup::delete_changelogs(table).await?,
        false => cleanup::expire_changelogs(table, &overridden(own, table, arguments)?).await?,
    };
    counts([("changelogs_expired", expired)])
}

fn overridden(mut retention: Retention, table: &Table, arguments: &Arguments) -> Result<Retention> {
    let count = |name| arguments.positive(name).map(|count| count.map(|count| count as u64));
    let (min, max) = (count("retain_min")?, count("retain_max")?);

    // If the call gives only one bound, the table's other bound is moved so as not to contradict
    // it.
    retention.retain_min = min.unwrap_or(retention.retain_min.min(max.unwrap_or(u64::MAX)));
    retention.retain_max = max.or(retention.retain_max.map(|max| max.max(retention.retain_min)));
    retention.limit = count("max_deletes")?.unwrap_or(retention.limit);
    if let Some(millis) = arguments.time("older_than")? {
        let age = table.environment().now_millis().saturating_sub(millis);
        retention.time_retained = Duration::from_millis(age.max(0) as u64);
    }
    Ok(retention)
}

pub async fn expire_partitions(table: &Table, arguments: &Arguments) -> Result<RecordBatch> {
    let strategy = |text: &str| {
        let strategies = [PartitionExpiryStrategy::ValuesTime, PartitionExpiryStrategy::UpdateTime];
        strategies.into_iter().find(|strategy| strategy.to_string() == text)
    };
    let text = |name| arguments.text(name).map(str::to_string);
    let mut expiry = config_of(table, arguments, &["partition."])?.partition_expiry;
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
