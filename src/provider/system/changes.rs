//! `$audit_log`, `$ro` and `incremental-between`, as views over stored rows
//! (`IncrementalDeltaStartingScanner`, `IncrementalDiffStartingScanner`).

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{Column, JoinType, Result, not_impl_err, plan_err};
use datafusion::datasource::ViewTable;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, case, ident, lit};
use itertools::Itertools;

use super::stored_rows::{self, RowView};
use crate::format::manifest::{BucketId, DataFileMeta, FileKind, ManifestEntry};
use crate::format::options::{ChangelogProducer, Incremental, IncrementalMode, TimeTravel};
use crate::format::row_kind::RowKind;
use crate::format::schema::VALUE_KIND;
use crate::format::snapshot::{CommitKind, Snapshot};
use crate::table::split::{FileGroup, Split};
use crate::table::{Table, row_ranges};

pub async fn audit_log(table: &Table) -> Result<Arc<dyn TableProvider>> {
    let mut rowkind = case(ident(VALUE_KIND));
    for kind in (1..=3).filter_map(RowKind::from_code) {
        rowkind = rowkind.when(lit(kind.code()), lit(kind.symbol()));
    }
    let insert = lit(RowKind::Insert.symbol());
    let rowkind = if table.schema().is_keyed() { rowkind.otherwise(insert)? } else { insert };
    view(
        changes(table)
            .await?
            .project(std::iter::once(rowkind.alias("rowkind")).chain(columns(table)))?,
    )
}

pub async fn new_rows(table: &Table) -> Result<Arc<dyn TableProvider>> {
    view(without_retractions(table, changes(table).await?)?)
}

pub async fn read_optimized(table: &Table) -> Result<Arc<dyn TableProvider>> {
    let snapshot = table.snapshot().await?;
    let rows = if table.schema().is_keyed() {
        RowView::TopLevel(snapshot)
    } else {
        RowView::Merged(snapshot)
    };
    view(without_retractions(table, stored_rows::plan(table, "compacted", rows)?)?)
}

fn view(plan: LogicalPlanBuilder) -> Result<Arc<dyn TableProvider>> {
    Ok(Arc::new(ViewTable::new(plan.build()?, None)))
}

fn columns(table: &Table) -> impl Iterator<Item = Expr> {
    table.schema().fields.iter().map(|field| ident(&field.name))
}

fn without_retractions(table: &Table, rows: LogicalPlanBuilder) -> Result<LogicalPlanBuilder> {
    if !table.schema().is_keyed() {
        return Ok(rows);
    }
    let additions = [RowKind::Insert, RowKind::UpdateAfter].map(|kind| lit(kind.code()));
    rows.filter(ident(VALUE_KIND).in_list(additions.to_vec(), false))?.project(columns(table))
}

async fn changes(table: &Table) -> Result<LogicalPlanBuilder> {
    let Some(range) = &table.config().scan.incremental else {
        return stored_rows::plan(table, "changes", RowView::Merged(table.snapshot().await?));
    };
    let tags = table.tags().await?;
    let tagged = |version: &TimeTravel| match version {
        TimeTravel::Version(name) => {
            tags.iter().find(|tag| tag.name == *name).map(|tag| Arc::new(tag.snapshot.clone()))
        }
        _ => None,
    };
    let (start, end) = (tagged(&range.start), tagged(&range.end));
    let (first, last) = (
        snapshot_id(table, &range.start, &start).await?,
        snapshot_id(table, &range.end, &end).await?,
    );
    if first > last {
        return plan_err!(
            "the start of 'incremental-between', snapshot {first}, comes after its end, {last}"
        );
    }
    match (start, end) {
        (Some(start), Some(end))
            if range.mode == IncrementalMode::Auto && table.schema().is_keyed() =>
        {
            difference(table, start, end)
        }
        _ => stored_rows::plan(
            table,
            "changes",
            RowView::Unmerged(written(table, range, first, last).await?),
        ),
    }
}

async fn snapshot_id(
    table: &Table,
    version: &TimeTravel,
    tagged: &Option<Arc<Snapshot>>,
) -> Result<i64> {
    match (tagged, version) {
        (Some(snapshot), _) => Ok(snapshot.id),
        (None, TimeTravel::Snapshot(id)) => Ok(*id),
        (None, TimeTravel::Version(name) | TimeTravel::Tag(name)) => match name.parse::<u32>() {
            Ok(id) => Ok(id.into()),
            Err(_) => plan_err!("{} has no tag or snapshot '{name}'", table.name()),
        },
        // If no snapshot is that old, the id 0 asks for every snapshot, which fails if some have
        // expired.
        (None, TimeTravel::Timestamp(millis)) => {
            Ok(table.snapshot_as_of(*millis).await?.map_or(0, |snapshot| snapshot.id))
        }
    }
}

/// The files that the snapshots after `start` wrote, in commit order within each bucket.
async fn written(table: &Table, range: &Incremental, start: i64, end: i64) -> Result<Vec<Split>> {
    let has_changelog = table.config().changelog_producer != ChangelogProducer::None;
    if range.mode == IncrementalMode::Changelog && !has_changelog {
        return plan_err!(
            "{} has no 'changelog-producer', so it has no changelog to read",
            table.name()
        );
    }
    let reads_changelog = has_changelog && range.mode != IncrementalMode::Delta;
    let mut buckets: BTreeMap<BucketId, Vec<ManifestEntry>> = BTreeMap::new();
    for id in start + 1..=end {
        let snapshot = table.changes_at(id).await?;
        let entries = match snapshot.commit_kind {
            CommitKind::Overwrite if !snapshot.replaces_rows() => continue,
            // A changelog is defined, as in Java, to have nothing of an overwrite.
            CommitKind::Overwrite if range.mode == IncrementalMode::Auto && !reads_changelog => {
                return plan_err!(
                    "snapshot {id} of {} replaced files without recording which rows changed: compare \
                    two versions with VERSION AS OF and EXCEPT ALL, or skip such snapshots with the hint \
                    'incremental-between-scan-mode' = 'delta'",
                    table.name()
                );
            }
            CommitKind::Overwrite => {
                log::warn!(
                    "snapshot {id} of {} is an overwrite, which 'incremental-between' skips",
                    table.name()
                );
                continue;
            }
            _ if reads_changelog => table.changelog_entries(&snapshot).await?,
            CommitKind::Append => table.delta_entries(&snapshot).await?,
            CommitKind::Compact | CommitKind::Analyze => continue,
        };
        for entry in entries.into_iter().filter(|entry| entry.kind == FileKind::Add) {
            buckets.entry(entry.id.clone()).or_default().push(entry);
        }
    }
    let key_fields = table.schema().key_fields();
    let split = |(id, entries): (BucketId, Vec<ManifestEntry>)| {
        let total_buckets = entries[0].total_buckets;
        let files = entries.into_iter().map(|entry| entry.file);
        let groups = match table.config().joins_by_row_id {
            true => whole_rows(table, files)?,
            false => FileGroup::assemble(files, &key_fields)?,
        };
        Ok(Split { directory: table.bucket_directory(&id)?, id, total_buckets, groups })
    };
    buckets.into_iter().map(split).collect()
}

/// In an append table with data evolution, a commit may write only some columns of earlier rows.
fn whole_rows(
    table: &Table,
    files: impl Iterator<Item = Arc<DataFileMeta>>,
) -> Result<Vec<FileGroup>> {
    let has_every_column = |group: &FileGroup| {
        let written = |name: &String| {
            group
                .files()
                .any(|file| file.write_cols.as_ref().is_none_or(|names| names.contains(name)))
        };
        table.schema().fields.iter().all(|field| written(&field.name))
    };
    match row_ranges::assemble(files) {
        Ok(groups) if groups.iter().all(has_every_column) => Ok(groups),
        _ => not_impl_err!(
            "some of these commits wrote only some columns of {}, so their changes cannot be read: compare the two versions, or filter $row_tracking by _SEQUENCE_NUMBER",
            table.name()
        ),
    }
}

/// The rows that are new or changed as +I, and those whose key has gone as -D. Tags outlive the
/// snapshots between them, so only the two ends are read.
fn difference(
    table: &Table,
    start: Arc<Snapshot>,
    end: Arc<Snapshot>,
) -> Result<LogicalPlanBuilder> {
    let state = |name, snapshot: &Arc<Snapshot>| {
        without_retractions(
            table,
            stored_rows::plan(table, name, RowView::Merged(Some(snapshot.clone())))?,
        )
    };
    let (before, after) = (state("before", &start)?, state("after", &end)?);
    let key = |side: &str| {
        table.schema().primary_keys.iter().map(|name| Column::new(Some(side), name)).collect_vec()
    };
    let gone = before.clone().join(
        after.clone().build()?,
        JoinType::LeftAnti,
        (key("before"), key("after")),
        None,
    )?;
    let new = LogicalPlanBuilder::from(LogicalPlanBuilder::except(
        after.build()?,
        before.build()?,
        true,
    )?);
    let of_kind = |rows: LogicalPlanBuilder, kind: RowKind| {
        rows.project(columns(table).chain([lit(kind.code()).alias(VALUE_KIND)]))
    };
    of_kind(new, RowKind::Insert)?.union(of_kind(gone, RowKind::Delete)?.build()?)
}
