//! The procedures that rewrite files without changing what the table reads as.

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use itertools::Itertools;

use super::arguments::Arguments;
use super::partitions::chosen;
use super::results::counts;
use crate::format::options::{BRANCH_OPTION, BucketMode, FORCE_REWRITE_OPTION};
use crate::format::schema_change::SchemaChange;
use crate::table::commit::{Commit, CommitKind};
use crate::table::{AllFiles, ScanFilter, Table};
use crate::write::{self, Clustering, CompactRequest, Curve};

async fn with_options(table: &Table, arguments: &Arguments) -> Result<Table> {
    let options = arguments.options()?;
    let branch = options.get(BRANCH_OPTION).map_or(table.branch_name(), String::as_str);
    table.clone().on_chosen_branch(Some(branch)).await?.with_options(&options).await
}

pub async fn compact(
    table: &Table,
    arguments: &Arguments,
    state: &SessionState,
) -> Result<RecordBatch> {
    let table = &with_options(table, arguments).await?;
    let is_full = |text: &str| {
        ["minor", "full"].iter().position(|word| word.eq_ignore_ascii_case(text)).map(|at| at == 1)
    };
    let full = arguments.parsed("compact_strategy", "full or minor", is_full)?.unwrap_or(true);
    let (partitions, clustering) =
        (chosen(table, arguments, state).await?, clustering(table, arguments)?);
    run(table, CompactRequest { partitions, full, clustering }, state).await
}

/// An index is made as its data file is written, so this writes the files again.
pub async fn rewrite_file_index(
    table: &Table,
    arguments: &Arguments,
    state: &SessionState,
) -> Result<RecordBatch> {
    let options = [(FORCE_REWRITE_OPTION.to_owned(), "true".to_owned())].into();
    let (table, partitions) =
        (&table.with_options(&options).await?, chosen(table, arguments, state).await?);
    run(table, CompactRequest { partitions, full: true, clustering: None }, state).await
}

async fn run(table: &Table, request: CompactRequest, state: &SessionState) -> Result<RecordBatch> {
    let report = write::compact(table, request, state.task_ctx()).await?;
    counts([("files_removed", report.files_removed), ("files_added", report.files_added)])
}

fn clustering(table: &Table, arguments: &Arguments) -> Result<Option<Clustering>> {
    let strategy = arguments.text("order_strategy").map(str::to_lowercase);
    let names =
        arguments.text("order_by").map(|names| names.split(',').map(str::trim).collect_vec());
    let (curve, names) = match (strategy.as_deref(), names) {
        (None | Some("none"), None) => return Ok(None),
        (Some("order" | "zorder" | "hilbert"), None) => return arguments.missing("order_by"),
        (Some("order"), Some(names)) => (None, names),
        (Some("zorder"), Some(names)) => (Some(Curve::ZOrder), names),
        (None | Some("hilbert"), Some(names)) => (Some(Curve::Hilbert), names),
        (Some(other), _) => {
            return plan_err!(
                "order_strategy cannot be '{other}' here: expected order, zorder or hilbert"
            );
        }
    };
    let (schema, name) = (table.schema(), table.name());
    if schema.is_keyed() {
        return plan_err!(
            "the files of {name} are in the order of its primary key: only a table without one takes order_by"
        );
    }
    let field = |column| {
        schema.field(column).ok_or_else(|| {
            plan_datafusion_err!("order_by names {column}, which is not a column of {name}")
        })
    };
    Clustering::new(curve, &names.into_iter().map(field).collect::<Result<Vec<_>>>()?).map(Some)
}

pub async fn compact_manifest(table: &Table, arguments: &Arguments) -> Result<RecordBatch> {
    let table = &with_options(table, arguments).await?;
    table.check_writable()?;
    let (mut before, mut after) = (0, 0);
    if let Some(latest) = table.latest_snapshot().await? {
        before = table.manifests(&latest).await?.len();
        let commit =
            Commit { fresh_manifests: true, ..Commit::new(CommitKind::Compact, Some(latest)) };
        after = table.manifests(&*table.commit(&commit).await?).await?.len();
    }
    counts([("manifests_before", before as u64), ("manifests_after", after as u64)])
}

pub async fn rescale(
    table: &Table,
    arguments: &Arguments,
    state: &SessionState,
) -> Result<RecordBatch> {
    table.check_writable()?;
    let count = |text: &str| text.parse().ok().filter(|count| *count > 0);
    let wanted: Option<i32> = arguments.parsed("bucket_num", "a whole number, 1 or more", count)?;
    let (name, partitions) = (table.name(), chosen(table, arguments, state).await?);
    let count = match (table.config().bucket_mode, wanted) {
        (BucketMode::Postpone { .. }, None) => return arguments.missing("bucket_num"),
        (BucketMode::Postpone { .. }, Some(count)) | (BucketMode::Fixed { count, .. }, None) => {
            count
        }
        (BucketMode::Fixed { count, .. }, Some(wanted)) if count == wanted => count,
        (BucketMode::Fixed { .. }, Some(wanted)) if partitions.is_some() => {
            return plan_err!(
                "the partitions of {name} are written with one count: first run ALTER TABLE {name} SET ('bucket' = '{wanted}')"
            );
        }
        (BucketMode::Fixed { .. }, Some(wanted)) => {
            table
                .alter(&[SchemaChange::SetOption {
                    key: "bucket".into(),
                    value: wanted.to_string(),
                }])
                .await?;
            wanted
        }
        _ => {
            return plan_err!(
                "{name} has no fixed number of buckets: to give it one, copy it with CREATE TABLE … AS SELECT"
            );
        }
    };
    let (table, context) = (&table.reload().await?, &state.task_ctx());
    let filter = partitions.as_ref().map_or(&AllFiles as &dyn ScanFilter, |some| some);
    write::postponed::assign_buckets(table, filter, context).await?;
    counts([("partitions_rescaled", write::rescale(table, filter, count, context).await?)])
}
