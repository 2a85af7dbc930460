//! Makes sure that no stored row holds a NULL that the next schema forbids.
//!
//! Replaced and deleted versions count too: merges, updates in place and changelogs read them.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::{Result, plan_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execute_stream;
use futures::TryStreamExt;

use super::compact::{Goal, compact_buckets};
use crate::format::manifest::BucketId;
use crate::format::schema::TableSchema;
use crate::format::schema_change::{forbids_more, has_forbidden_null};
use crate::format::types::DataField;
use crate::read::{self, Column, Request};
use crate::table::split::Split;
use crate::table::{AllFiles, ScanFilter, Table};

/// Fails if a row holds such a NULL, and compacts the buckets in which only hidden versions do.
pub async fn rule_out_nulls(
    table: &Table,
    next: &TableSchema,
    session: &dyn Session,
) -> Result<()> {
    let stricter = Stricter::between(table.schema(), next);
    if stricter.0.is_empty() {
        return Ok(());
    }
    stricter.check_rows(table, session).await?;
    let buckets = stricter.buckets_with_null(table, &session.task_ctx()).await?;
    if buckets.is_empty() {
        return Ok(());
    }
    // A full compaction restarts the count of commits until the next, for every bucket.
    let is_counted = table.config().compaction.full_delta_commits.is_some();
    let filter: &dyn ScanFilter = if is_counted { &AllFiles } else { &buckets };
    // The same ALTER may be what mends the table, or another engine may be the one to compact it.
    if let Err(error) = compact_buckets(table, filter, Goal::Full, session.task_ctx()).await {
        log::warn!(
            "replaced or deleted rows of {} still hold NULL, and statements that read those fail \
             until it is compacted, which did not work: {}",
            table.name(),
            error.strip_backtrace()
        );
    }
    // Others have had time to write.
    stricter.check_rows(table, session).await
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

    fn request(&self) -> Request {
        Request::new(self.0.iter().map(|(old, _)| Column::Field(old.id)).collect())
    }

    async fn check_rows(&self, table: &Table, session: &dyn Session) -> Result<()> {
        let snapshot = table.latest_snapshot().await?;
        let rows = read::query(table, snapshot.as_deref(), self.request(), session).await?;
        match self.first_with_null(execute_stream(rows, session.task_ctx())?).await? {
            Some(column) => plan_err!(
                "cannot make {column} NOT NULL, as rows of {} hold NULL there: update or delete them first",
                table.name()
            ),
            None => Ok(()),
        }
    }

    /// Those with a NULL in a version that no query shows.
    async fn buckets_with_null(
        &self,
        table: &Table,
        context: &Arc<TaskContext>,
    ) -> Result<BTreeSet<BucketId>> {
        let mut splits = table.splits(table.latest_snapshot().await?.as_deref(), &AllFiles).await?;
        splits.retain(|split| may_hide_rows(table, split));
        let mut buckets = BTreeSet::new();
        for mut split in splits {
            split.groups.iter_mut().for_each(|group| group.deletion = None);
            let id = split.id.clone();
            let request = Request { merge: false, keep_retractions: true, ..self.request() };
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
