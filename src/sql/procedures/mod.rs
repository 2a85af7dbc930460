//! `CALL sys.…`: upkeep on demand, under the names and arguments of Paimon's procedures. Arguments
//! have Flink's order, and the names of both Flink and Spark.
//!
//! [`arguments`] binds a call to its signature, and [`targets`] finds its tables. The other modules
//! each turn the arguments of some procedures into an operation of the table.

mod arguments;
mod branches;
mod compaction;
mod consumers;
mod lacking;
mod partitions;
mod results;
mod rollback;
mod tags;
mod targets;
mod upkeep;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::common::{Result, exec_err, not_impl_err, plan_datafusion_err};
use datafusion::sql::sqlparser::ast::Function;
use itertools::Itertools;

use super::Engine;
use super::statement::Name;
use crate::format::options::{TimeTravel, nearest};
use crate::table::Table;
use crate::write::iceberg;
use arguments::{Arguments, Signature};
use datafusion::execution::SessionState;

/// Declares the enum `Procedure`, and `PROCEDURES` with the signature of each.
macro_rules! procedures {
    ($($procedure:ident: $name:ident($($($parameter:ident)|+),*) $(without $($unsupported:tt),*)?;)*) => {
        #[derive(Clone, Copy)]
        enum Procedure {
            $($procedure),*
        }

        static PROCEDURES: &[(Procedure, Signature)] = &[$((
            Procedure::$procedure,
            Signature {
                name: stringify!($name),
                parameters: &[$(&[$(stringify!($parameter)),+]),*],
                unsupported: &[$($(stringify!($unsupported)),*)?],
            },
        )),*];
    };
}

// `parallelism` and `mode` only say how a cluster of Flink's does the work, and are ignored.
procedures! {
    Compact: compact(table, partitions, order_strategy, order_by, options, where, partition_idle_time, compact_strategy, buckets)
        without buckets;
    CompactDatabase: compact_database(
        including_databases | includingDatabases, mode, including_tables | includingTables, excluding_tables | excludingTables, options | table_options, partition_idle_time, compact_strategy
    );
    CompactManifest: compact_manifest(table, options, dry_run, manifest_sort_enabled, manifest_sort_partition_field, manifest_sort_max_rewrite_size)
        without dry_run, manifest_sort_enabled, manifest_sort_partition_field, manifest_sort_max_rewrite_size;
        RewriteFileIndex: rewrite_file_index(table, partitions, where);
    Rescale: rescale(table, bucket_num, partitions | partition, scan_parallelism, sink_parallelism, where);
    ExpireSnapshots: expire_snapshots(table, retain_max, retain_min, older_than, max_deletes, options);
    ExpireChangelogs: expire_changelogs(table, retain_max, retain_min, older_than, max_deletes, delete_all);
    ExpirePartitions: expire_partitions(
        table, expiration_time, timestamp_formatter, timestamp_pattern, expire_strategy, max_expires, options
    );
    CreateTag: create_tag(table, tag, snapshot_id | snapshot, time_retained);
    TagAtTime: create_tag_from_timestamp(table, tag, timestamp, time_retained);
    TagAtWatermark: create_tag_from_watermark(table, tag, watermark, time_retained);
    ReplaceTag: replace_tag(table, tag, snapshot_id | snapshot, time_retained);
    RenameTag: rename_tag(table, tag | tagName, target_tag | targetTagName);
    DeleteTag: delete_tag(table, tag);
    ExpireTags: expire_tags(table, older_than);
    CreateDueTags: trigger_tag_automatic_creation(table);
    RollbackTo: rollback_to(table, tag, snapshot_id);
    Rollback: rollback(table, tag | version, snapshot_id | snapshot);
    RollbackToTime: rollback_to_timestamp(table, timestamp);
    RollbackToWatermark: rollback_to_watermark(table, watermark);
    CreateBranch: create_branch(table, branch, tag, ignoreIfExists);
    DeleteBranch: delete_branch(table, branch);
    FastForward: fast_forward(table, branch);
    ResetConsumer: reset_consumer(table, consumer_id | consumerId, next_snapshot_id | nextSnapshotId);
    ClearConsumers: clear_consumers(table, including_consumers | includingConsumers, excluding_consumers | excludingConsumers);
    RemoveOrphanFiles: remove_orphan_files(table, older_than, dry_run, parallelism, mode, database);
    Scrub: scrub(table, drop_tags, older_than, database);
    JoinColumnFiles: join_column_files(table, drop_tags);
}

pub fn names() -> Vec<String> {
    PROCEDURES.iter().map(|(_, signature)| signature.name.to_owned()).collect()
}

/// `CALL [catalog.]sys.procedure(…)`
pub async fn call(engine: &Engine, mut call: Function) -> Result<RecordBatch> {
    let catalog = (call.name.0.len() == 3).then(|| call.name.0.remove(0));
    let (procedure, signature) = look_up(&call)?;
    let arguments = &Arguments::bind(signature, &call)?;
    let catalog = catalog.as_ref().and_then(|part| part.as_ident());
    let several = match procedure {
        Procedure::CompactDatabase => Some(targets::matching(engine, catalog, arguments).await?),
        Procedure::RemoveOrphanFiles | Procedure::Scrub => {
            targets::of_database(engine, catalog, arguments).await?
        }
        _ => None,
    };
    match several {
        Some(names) => run_on_each(engine, *procedure, names, arguments).await,
        None => {
            run(engine, *procedure, &targets::table(engine, catalog, arguments)?, arguments).await
        }
    }
}

/// A table that fails holds up no other.
async fn run_on_each(
    engine: &Engine,
    procedure: Procedure,
    names: Vec<Name>,
    arguments: &Arguments,
) -> Result<RecordBatch> {
    let (mut results, mut failures) = (Vec::new(), Vec::new());
    for name in &names {
        let label = name[1..].iter().map(|part| &part.value).join(".");
        match Box::pin(run(engine, procedure, name, arguments)).await {
            Ok(rows) => results.push(results::of_table(&label, &rows)?),
            Err(error) => failures.push(format!("{label}: {}", error.message())),
        }
    }
    match results.first() {
        _ if !failures.is_empty() => exec_err!(
            "{} of {} tables are done, and these are not:\n{}",
            results.len(),
            names.len(),
            failures.join("\n")
        ),
        Some(first) => Ok(concat_batches(first.schema_ref(), &results)?),
        None => results::texts("table_name", Vec::new()),
    }
}

async fn run(
    engine: &Engine,
    procedure: Procedure,
    name: &Name,
    arguments: &Arguments,
) -> Result<RecordBatch> {
    let (table, state) = (&engine.table(name).await?, &engine.context.state());
    let result = Box::pin(run_on(table, procedure, arguments, state)).await;
    // Even a procedure that fails may have made a commit.
    if !matches!(procedure, Procedure::FastForward) {
        iceberg::refresh_or_warn(table, &state.task_ctx()).await;
    }
    result
}

async fn run_on(
    table: &Table,
    procedure: Procedure,
    arguments: &Arguments,
    state: &SessionState,
) -> Result<RecordBatch> {
    let context = state.task_ctx();
    match procedure {
        Procedure::Compact | Procedure::CompactDatabase => {
            compaction::compact(table, arguments, state).await
        }
        Procedure::CompactManifest => compaction::compact_manifest(table, arguments).await,
        Procedure::RewriteFileIndex => {
            compaction::rewrite_file_index(table, arguments, state).await
        }
        Procedure::Rescale => compaction::rescale(table, arguments, state).await,
        Procedure::ExpireSnapshots => upkeep::expire_snapshots(table, arguments).await,
        Procedure::ExpireChangelogs => upkeep::expire_changelogs(table, arguments).await,
        Procedure::ExpirePartitions => upkeep::expire_partitions(table, arguments).await,
        Procedure::CreateTag => tags::create(table, arguments).await,
        Procedure::TagAtTime => {
            let start = arguments.required_instant("timestamp")?;
            tags::create_from(table, arguments, start, |snapshot| Some(snapshot.time_millis)).await
        }
        Procedure::TagAtWatermark => {
            let start = arguments.required_number("watermark")?;
            tags::create_from(table, arguments, start, |snapshot| snapshot.watermark).await
        }
        Procedure::ReplaceTag => tags::replace(table, arguments).await,
        Procedure::RenameTag => tags::rename(table, arguments).await,
        Procedure::DeleteTag => tags::delete(table, arguments).await,
        Procedure::ExpireTags => tags::expire(table, arguments).await,
        Procedure::CreateDueTags => tags::create_due(table).await,
        Procedure::RollbackTo | Procedure::Rollback => {
            rollback::to(table, rollback::named_version(table, arguments).await?, state).await
        }
        Procedure::RollbackToTime => {
            rollback::to(
                table,
                TimeTravel::Timestamp(arguments.required_instant("timestamp")?),
                state,
            )
            .await
        }
        Procedure::RollbackToWatermark => {
            let version =
                rollback::at_watermark(table, arguments.required_number("watermark")?).await?;
            rollback::to(table, version, state).await
        }
        Procedure::CreateBranch => branches::create(table, arguments).await,
        Procedure::DeleteBranch => branches::delete(table, arguments).await,
        Procedure::FastForward => branches::fast_forward(table, arguments, &context).await,
        Procedure::ResetConsumer => consumers::reset(table, arguments).await,
        Procedure::ClearConsumers => consumers::clear(table, arguments).await,
        Procedure::RemoveOrphanFiles => upkeep::remove_orphan_files(table, arguments).await,
        Procedure::Scrub => upkeep::scrub(table, arguments, context).await,
        Procedure::JoinColumnFiles => upkeep::join_column_files(table, arguments, context).await,
    }
}

fn look_up(call: &Function) -> Result<&'static (Procedure, Signature)> {
    let parts =
        call.name.0.iter().filter_map(|part| part.as_ident()).map(|part| part.value.to_lowercase());
    let name = parts.collect_vec().join(".");
    let name = name.strip_prefix("sys.").unwrap_or(&name);
    if let Some(advice) = lacking::advice(name) {
        return not_impl_err!("sys.{name} is not supported: {advice}");
    }
    let names = PROCEDURES.iter().map(|(_, signature)| signature.name);
    PROCEDURES.iter().find(|(_, signature)| signature.name == name).ok_or_else(|| {
        let advice = match nearest(name, names.clone()) {
            Some(near) => format!("did you mean sys.{near}?"),
            None => format!("there are {}", names.map(|name| format!("sys.{name}")).join(", ")),
        };
        plan_datafusion_err!("there is no procedure {}: {advice}", call.name)
    })
}
