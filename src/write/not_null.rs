//! Makes sure that no stored row holds a NULL that the next schema forbids.
//!
//! Replaced and deleted versions count too: merges, updates in place and changelogs read them.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::{Result, plan_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execute_stream;
use futures::TryStreamExt;

use super::compact::{CompactGoal, compact_buckets};
use crate::format::manifest::BucketId;
use crate::format::options::{MergeEngine, TimeTravel};
use crate::format::schema::TableSchema;
use crate::format::schema_change::{self, SchemaChange, forbids_more, has_forbidden_null};
use crate::format::snapshot::Snapshot;
use crate::format::types::DataField;
use crate::merge::engine::Lingering;
use crate::read::{self, ReadRequest, ScanColumn};
use crate::table::commit::{Conflict, ConflictKind, has_history};
use crate::table::split::Split;
use crate::table::storage::unless_missing;
use crate::table::{AllFiles, Table, commit};

/// A snapshot, or the table before its first.
type CheckedSnapshot = Option<Arc<Snapshot>>;

/// Alters the table. If that forbids a NULL which a row holds, it fails, and if only hidden
/// versions do, it compacts their buckets first.
pub async fn alter_without_nulls(
    table: &Table,
    changes: &[SchemaChange],
    session: &dyn Session,
) -> Result<()> {
    let may_forbid = |change: &SchemaChange| {
        matches!(
            change,
            SchemaChange::SetNullable { nullable: false, .. } | SchemaChange::SetType { .. }
        )
    };
    let mut table = table.with_retry_budget(None);
    while changes.iter().any(may_forbid) {
        let has_history = has_history(table.latest_snapshot().await?.as_deref());
        let next = schema_change::apply(table.schema(), changes, has_history)?;
        let stricter = Stricter::between(table.schema(), &next);
        if stricter.0.is_empty() {
            break;
        }
        if stricter.try_alter(&table, changes, session).await? {
            return Ok(());
        }
        table.retry().pause_or_give_up(table.name()).await?;
        table = table.reload().await?;
    }
    table.alter(changes).await.map(drop)
}

/// A rollback keeps the schema, which may have come to forbid a NULL that the old rows hold.
pub async fn check_nulls_before_rollback(
    table: &Table,
    version: &TimeTravel,
    session: &dyn Session,
) -> Result<()> {
    let snapshot = table.snapshot_for(version).await?;
    let past = table.at(Arc::clone(&snapshot)).await?;
    let stricter = Stricter::between(past.schema(), table.schema());
    if stricter.0.is_empty() {
        return Ok(());
    }
    let rows = read::query(&past, Some(&snapshot), stricter.request(), session).await?;
    match stricter.first_with_null(execute_stream(rows, session.task_ctx())?).await? {
        Some(column) => plan_err!(
            "cannot roll {0} back to snapshot {1}, whose rows hold NULL in {column}: \
             run ALTER TABLE {0} ALTER COLUMN {column} DROP NOT NULL first",
            table.name(),
            snapshot.id
        ),
        None => Ok(()),
    }
}

fn may_hide_rows(table: &Table, split: &Split) -> bool {
    split.groups.iter().any(|group| group.deletion.is_some())
        || table.schema().is_keyed()
            && (split.groups.iter().any(|group| group.key_file.may_hold_retractions())
                || split.sections().iter().any(|section| section.runs.len() > 1))
}

/// The columns that are to forbid NULL in more places, as they are and as they will be.
struct Stricter<'a>(Vec<(&'a DataField, &'a DataField)>);

impl<'a> Stricter<'a> {
    fn between(now: &'a TableSchema, next: &'a TableSchema) -> Self {
        let kept = now.fields.iter().filter_map(|old| Some((old, next.field_by_id(old.id)?)));
        Self(kept.filter(|(old, new)| forbids_more(&old.data_type, &new.data_type)).collect())
    }

    fn request(&self) -> ReadRequest {
        ReadRequest::new(self.0.iter().map(|(old, _)| ScanColumn::Field(old.id)).collect())
    }

    /// Returns false if a rival has changed the schema, or may have written a NULL.
    async fn try_alter(
        &self,
        table: &Table,
        changes: &[SchemaChange],
        session: &dyn Session,
    ) -> Result<bool> {
        let mut checked = self.rule_out_nulls(table, session).await?;
        loop {
            let error = match commit::alter_as_checked(table, changes, checked.clone()).await {
                Ok(altered) => return Ok(altered.is_some()),
                Err(error) => error,
            };
            match Conflict::of(&error).map(|conflict| conflict.kind) {
                Some(ConflictKind::Statement) => {}
                Some(_) => return Ok(false),
                None => return Err(error),
            }
            table.retry().pause_or_give_up(table.name()).await?;
            // Reading only what is new lets the ALTER catch up with a busy writer.
            let (latest, context) = (table.latest_snapshot().await?, session.task_ctx());
            let gained = self.may_have_gained_null(table, &checked, &latest, &context).await;
            if unless_missing(gained)? != Some(false) {
                return Ok(false);
            }
            checked = latest;
        }
    }

    /// Returns the snapshot that it has found free of NULLs.
    async fn rule_out_nulls(
        &self,
        table: &Table,
        session: &dyn Session,
    ) -> Result<CheckedSnapshot> {
        let checked = self.check_rows(table, session).await?;
        let buckets = self.buckets_with_null(table, &checked, &session.task_ctx()).await?;
        if buckets.is_empty() {
            return Ok(checked);
        }
        // The same ALTER may be what mends the table, or another engine may be the one to compact
        // it.
        if let Err(error) =
            compact_buckets(table, &buckets, CompactGoal::Scrub, session.task_ctx()).await
        {
            log::warn!(
                "replaced or deleted rows of {} still hold NULL, and statements that read those fail \
                 until it is compacted, which did not work: {}",
                table.name(),
                error.strip_backtrace()
            );
        }
        // Other writers may have committed during the compaction, so the rows are checked again.
        self.check_rows(table, session).await
    }

    async fn check_rows(&self, table: &Table, session: &dyn Session) -> Result<CheckedSnapshot> {
        let snapshot = table.latest_snapshot().await?;
        if snapshot.is_none() {
            return Ok(None);
        }
        let rows = read::query(table, snapshot.as_deref(), self.request(), session).await?;
        match self.first_with_null(execute_stream(rows, session.task_ctx())?).await? {
            Some(column) => plan_err!(
                "cannot make {column} NOT NULL, as rows of {} hold NULL there: update or delete them first",
                table.name()
            ),
            None => Ok(snapshot),
        }
    }

    /// Looks at the files that `latest` has and `checked` lacks.
    async fn may_have_gained_null(
        &self,
        table: &Table,
        checked: &CheckedSnapshot,
        latest: &CheckedSnapshot,
        context: &Arc<TaskContext>,
    ) -> Result<bool> {
        let known = table.live_entries(checked.as_deref(), &AllFiles).await?;
        let known: HashSet<_> = known.iter().map(|entry| &entry.file.file_name).collect();
        // Under the other engines, a retraction can turn a stored value into NULL.
        let deletes_only = table.config().merge_engine == MergeEngine::Deduplicate;
        for mut split in table.splits(latest.as_deref(), &AllFiles).await? {
            split.groups.retain(|group| group.files().any(|f| !known.contains(&f.file_name)));
            let retracts = table.schema().is_keyed()
                && split.groups.iter().any(|group| group.key_file.may_hold_retractions());
            if retracts && !deletes_only {
                return Ok(true);
            }
            let mut request =
                ReadRequest { merge: false, keep_retractions: true, ..self.request() };
            request.columns.extend(retracts.then_some(ScanColumn::ValueKind));
            let mut rows = read::stream(table, split, request, context.clone()).await?;
            if retracts {
                rows = Lingering::None.filter(rows);
            }
            if self.first_with_null(rows).await?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The buckets that have a NULL in a version that no query shows.
    async fn buckets_with_null(
        &self,
        table: &Table,
        snapshot: &CheckedSnapshot,
        context: &Arc<TaskContext>,
    ) -> Result<BTreeSet<BucketId>> {
        let mut splits = table.splits(snapshot.as_deref(), &AllFiles).await?;
        splits.retain(|split| may_hide_rows(table, split));
        let mut buckets = BTreeSet::new();
        for mut split in splits {
            split.groups.iter_mut().for_each(|group| group.deletion = None);
            let id = split.id.clone();
            let request = ReadRequest { merge: false, keep_retractions: true, ..self.request() };
            let versions = read::stream(table, split, request, context.clone()).await?;
            buckets.extend(self.first_with_null(versions).await?.map(|_| id));
        }
        Ok(buckets)
    }

    async fn first_with_null(&self, mut rows: SendableRecordBatchStream) -> Result<Option<&str>> {
        while let Some(batch) = rows.try_next().await? {
            for (values, (old, new)) in batch.columns().iter().zip(&self.0) {
                if has_forbidden_null(values, &old.data_type, &new.data_type)? {
                    return Ok(Some(&new.name));
                }
            }
        }
        Ok(None)
    }
}
