//! Which nodes give the same rows when each partition runs in a process of its own.
//!
//! A node is portable only if it is listed here: many share state between their partitions.

use std::sync::{Arc, LazyLock};

use datafusion::common::JoinType;
use datafusion::common::config::ConfigOptions;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::physical_plan::{FileScanConfig, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::Partitioning;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode, SortMergeJoinExec,
};
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::memory::LazyMemoryExec;
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec, WindowExpr};
use regex::Regex;

use super::remote_task::RemoteTaskExec;
use super::{Plan, partitions};
use crate::exec::Scan;
use crate::sql::compat::PassThroughExec;
use crate::table::Table;

/// Rows in the session's memory travel in the plan, to every task that reads them.
const MAX_MEMORY_MB: usize = 64;

/// Plans are made for a cluster with these values.
pub const SETTINGS: [(&str, bool); 6] = [
    // These pass bounds between partitions in memory, and a join waits for them.
    ("datafusion.optimizer.enable_dynamic_filter_pushdown", false),
    ("datafusion.optimizer.enable_join_dynamic_filter_pushdown", false),
    ("datafusion.optimizer.enable_topk_dynamic_filter_pushdown", false),
    ("datafusion.optimizer.enable_aggregate_dynamic_filter_pushdown", false),
    // Ballista shuffles only by hash.
    ("datafusion.optimizer.enable_round_robin_repartition", false),
    ("datafusion.optimizer.prefer_existing_union", true),
];

pub fn obstacle_in_settings(options: &ConfigOptions) -> Option<String> {
    options.entries().into_iter().find_map(|entry| {
        let (key, needed) = SETTINGS.iter().find(|(key, _)| *key == entry.key)?;
        (entry.value? != needed.to_string()).then(|| format!("{key} is not {needed}"))
    })
}

/// The tables that a plan reads or writes.
pub fn tables(plan: &Plan) -> Vec<&Table> {
    match (Scan::of(plan.as_ref()), plan.downcast_ref::<RemoteTaskExec>()) {
        (Some(scan), _) => vec![&scan.table],
        (_, task) => {
            let below = plan.children().into_iter().flat_map(tables);
            below.chain(task.map(|task| &task.table)).collect()
        }
    }
}

/// Why executors cannot run this plan.
pub fn obstacle(plan: &Plan) -> Option<String> {
    let tables = tables(plan);
    let shares_folders = tables.iter().all(|table| is_folder(table.catalog_location()));
    tables.into_iter().find_map(obstacle_in_table).or_else(|| first_obstacle(plan, shares_folders))
}

pub fn is_folder(location: &str) -> bool {
    location.starts_with("file:")
}

pub fn obstacle_in_table(table: &Table) -> Option<String> {
    static ADDRESS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("^[a-z][a-z0-9]*:").expect("the pattern is valid"));
    if table.config().joins_by_row_id
        || table.schema().options.contains_key("data-file.external-paths")
    {
        return Some(format!("executors cannot read the files of {} where they lie", table.name()));
    }
    (table.storage().is_private || !ADDRESS.is_match(table.catalog_location()))
        .then(|| format!("{} is in a store that only this program has", table.name()))
}

fn first_obstacle(node: &Plan, shares_folders: bool) -> Option<String> {
    if Scan::of(node.as_ref()).is_some() {
        return None;
    }
    if let Some(source) = node.downcast_ref::<DataSourceExec>() {
        return obstacle_in_source(source, shares_folders);
    }
    let mut inputs = node.children().into_iter();
    inputs
        .find_map(|input| first_obstacle(input, shares_folders))
        .or_else(|| obstacle_in_node(node))
}

fn obstacle_in_node(node: &Plan) -> Option<String> {
    let shared_side = match (node.downcast_ref::<HashJoinExec>(), node.downcast_ref()) {
        (Some(join), _) if *join.partition_mode() == PartitionMode::Partitioned => None,
        (Some(join), _) => Some(*join.join_type()),
        (_, join) => join.map(|join: &NestedLoopJoinExec| *join.join_type()),
    };
    if let Some(kind) = shared_side.filter(|kind| !can_broadcast(*kind) && partitions(node) > 1) {
        return Some(format!("this {kind} join must see all its matches in one process"));
    }
    if !window_functions(node).iter().all(is_encoded_whole) {
        return Some(
            "a window's FILTER, IGNORE NULLS or reversed order does not travel".to_owned(),
        );
    }
    let shuffles =
        |exchange: &RepartitionExec| matches!(exchange.partitioning(), Partitioning::Hash(..));
    let is_portable = node.downcast_ref().is_some_and(shuffles)
        || node.is::<AggregateExec>()
        || node.is::<BoundedWindowAggExec>()
        || node.is::<CoalescePartitionsExec>()
        || node.is::<CooperativeExec>()
        || node.is::<CrossJoinExec>()
        || node.is::<EmptyExec>()
        || node.is::<RemoteTaskExec>()
        || node.is::<FilterExec>()
        || node.is::<GlobalLimitExec>()
        || node.is::<HashJoinExec>()
        || node.is::<LazyMemoryExec>()
        || node.is::<LocalLimitExec>()
        || node.is::<NestedLoopJoinExec>()
        || node.is::<PassThroughExec>()
        || node.is::<PlaceholderRowExec>()
        || node.is::<ProjectionExec>()
        || node.is::<SortExec>()
        || node.is::<SortMergeJoinExec>()
        || node.is::<SortPreservingMergeExec>()
        || node.is::<UnionExec>()
        || node.is::<UnnestExec>()
        || node.is::<WindowAggExec>();
    (!is_portable).then(|| format!("{} cannot run on an executor", node.name()))
}

fn window_functions(node: &Plan) -> &[Arc<dyn WindowExpr>] {
    let bounded = node.downcast_ref().map(BoundedWindowAggExec::window_expr);
    bounded.or_else(|| node.downcast_ref().map(WindowAggExec::window_expr)).unwrap_or_default()
}

/// DataFusion's encoding silently drops these fields, which it shows in no other way.
fn is_encoded_whole(function: &Arc<dyn WindowExpr>) -> bool {
    let fields = format!("{function:?}");
    !["filter: Some(", "ignore_nulls: true", "is_reversed: true"]
        .iter()
        .any(|it| fields.contains(it))
}

/// Whether each task may join its own rows to a copy of the whole left side.
pub fn can_broadcast(kind: JoinType) -> bool {
    use JoinType::{Inner, Right, RightAnti, RightMark, RightSemi};
    matches!(kind, Inner | Right | RightSemi | RightAnti | RightMark)
}

fn obstacle_in_source(node: &DataSourceExec, shares_folders: bool) -> Option<String> {
    if let Some(memory) = node.data_source().downcast_ref::<MemorySourceConfig>() {
        let batches = memory.partitions().iter().flatten();
        let bytes: usize = batches.map(|batch| batch.get_array_memory_size()).sum();
        return (bytes > MAX_MEMORY_MB << 20)
            .then(|| format!("it reads more than {MAX_MEMORY_MB} MB from this program's memory"));
    }
    let obstacle = match node.downcast_to_file_source::<ParquetSource>() {
        None => "of the files outside a table, executors read only Parquet",
        Some((scan, source)) if !is_plain(scan, source) => {
            "its Parquet files need keys or filters that do not travel in a plan"
        }
        Some((scan, _)) if is_folder(scan.object_store_url.as_str()) && !shares_folders => {
            "executors may not see this machine's files"
        }
        Some(_) => return None,
    };
    Some(obstacle.to_owned())
}

fn is_plain(scan: &FileScanConfig, source: &ParquetSource) -> bool {
    let mut files = scan.file_groups.iter().flat_map(|group| group.iter());
    scan.expr_adapter_factory.is_none()
        && files.all(|file| file.extensions.is_empty())
        && source.table_parquet_options().crypto == Default::default()
        && !scan.object_store_url.as_str().contains('@')
}
