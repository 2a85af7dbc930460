//! The hidden table in which a source's rows are gathered. It has the target's columns, and a key
//! under which replaying a change twice does no harm.

use std::sync::Arc;

use datafusion::common::Result;
use itertools::Itertools;
use twox_hash::XxHash64;

use crate::format::options::{BucketMode, MergeEngine, TableConfig, respelt};
use crate::format::schema::TableSchema;
use crate::source::{Mark, SourceName, SourceSchema};
use crate::sync::checkpoint::{Checkpoint, PROPERTY, TableState};
use crate::sync::database::mirror::Mirror;
use crate::sync::database::rules::{MirrorRules, TargetContent};
use crate::sync::origin::with_shard_columns;
use crate::sync::plan::TargetPlan;
use crate::sync::targets::{Target, TargetRole};
use crate::table::{look_back, stages};

/// The options that decide what a value becomes and how a file is written.
#[rustfmt::skip]
const KEPT_OPTIONS: [&str; 15] = [
    "file.", "file-index.", "parquet.", "orc.", "avro.", "metadata.stats", "target-file", "write-buffer", "data-file.prefix",
    "partition.default-name", "type-mapping", "enableTypeNormalization", "sync.unfit-values", "sync.deletes", "commit.max-retries",
];

/// Each reader of each table holds a row group in memory.
const ROW_GROUP_SIZE: &str = "8 mb";

/// The stage's schema. It has the target's partitions and buckets if it has the target's key.
pub fn schema_for(
    plan: &TargetPlan,
    target: &TableSchema,
    config: &TableConfig,
    rules: MirrorRules,
    sources: &[Arc<SourceSchema>],
) -> TableSchema {
    let key = match sources.iter().map(|source| source.key()).all_equal_value() {
        _ if rules.content == TargetContent::Rows => rules.key,
        Ok(key) if !key.is_empty() => with_shard_columns(plan, key),
        _ => Vec::new(),
    };
    let is_alike = key == target.primary_keys
        && matches!(config.bucket_mode, BucketMode::Fixed { .. } | BucketMode::Unaware);
    let is_ordered =
        rules.content == TargetContent::Rows && config.merge_engine == MergeEngine::Deduplicate;
    let mut options = respelt(&target.options);
    options.retain(|name, _| {
        KEPT_OPTIONS.iter().any(|kept| name.starts_with(kept))
            || name.ends_with(".stats-mode")
            || is_alike && name.starts_with("bucket")
            || is_ordered && name.starts_with("sequence.field")
    });
    options.insert("write-only".into(), "true".into());
    if !["file.block-size", "parquet.block.size"].iter().any(|name| options.contains_key(*name)) {
        options.insert("file.block-size".into(), ROW_GROUP_SIZE.into());
    }
    if !key.is_empty() {
        options.entry("bucket".into()).or_insert_with(|| "1".into());
    }
    let partition_keys = if is_alike { target.partition_keys.clone() } else { Vec::new() };
    let mut schema = TableSchema {
        primary_keys: key,
        partition_keys,
        options,
        comment: None,
        fenced: false,
        ..target.clone()
    };
    for field in &mut schema.fields {
        field.data_type.nullable &= !schema.primary_keys.contains(&field.name);
    }
    schema
}

/// Opens the stage that an earlier run began from this same place, unless it is to be `fresh`.
pub async fn open(
    mirror: &Mirror,
    tables: &[SourceName],
    schema: TableSchema,
    fresh: bool,
) -> Result<Mirror> {
    let (plan, target) = (Arc::clone(&mirror.target.plan), &mirror.target.table);
    let mut checkpoint = mirror.target.reached.clone();
    checkpoint.tables.retain(|table| tables.contains(&table.name));
    let start = checkpoint
        .tables
        .iter()
        .map(|table| (&table.name, table.mark.offset, &table.definition))
        .collect_vec();
    let start = serde_json::json!([
        start,
        checkpoint.identity,
        plan.digest(),
        schema.fields,
        schema.primary_keys,
        schema.options
    ]);
    let name = format!("{:016x}", XxHash64::oneshot(0, start.to_string().as_bytes()));
    let saved = match stages::find_stage(target, &name).await?.filter(|_| !fresh) {
        Some(stage) => {
            look_back::latest_property(&stage, PROPERTY).await?.map(|stored| (stage, stored))
        }
        None => None,
    };
    for table in &mut checkpoint.tables {
        (table.mark, table.state) = (Mark::default(), TableState::Current);
    }
    let mut stage = match saved {
        Some((stage, stored)) => {
            checkpoint.read = Checkpoint::parse(&stored, stage.name())?.read;
            Target::new(plan, stage, Some(stored), checkpoint)
        }
        None => {
            stages::drop_stages(target).await?;
            Target::new(plan, stages::create_stage(target, &name, schema).await?, None, checkpoint)
        }
    };
    stage.role = TargetRole::Stage;
    Ok(Mirror { schemas: mirror.schemas.clone(), ..Mirror::new(stage) })
}
