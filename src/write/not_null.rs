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
use crate::format::schema::TableSchema;
use crate::format::schema_change::{forbids_more, has_forbidden_null};
use crate::format::snapshot::Snapshot;
use crate::format::types::DataField;
use crate::read::{self, Column, Request};
use crate::table::split::Split;
use crate::table::{AllFiles, Table};

/// Fails if a row holds such a NULL, and compacts the buckets in which only hidden versions do.
pub async fn rule_out_nulls(
    table: &Table,
    snapshot: &Snapshot,
    next: &TableSchema,
    session: &dyn Session,
) -> Result<()> {
    let stricter = Stricter::between(table.schema(), next);
    if stricter.0.is_empty() {
        return Ok(());
    }
    let context = session.task_ctx();
    let rows = read::query(table, Some(snapshot), stricter.request(), session).await?;
    if let Some(column) = stricter.first_with_null(execute_stream(rows, context.clone())?).await? {
        return plan_err!(
            "cannot make {column} NOT NULL, as rows of {} hold NULL there: update or delete them first",
            table.name()
        );
    }
    let mut buckets = BTreeSet::new();
    for split in table.splits(Some(snapshot), &AllFiles).await? {
        let id = split.id.clone();
        if may_hide_rows(table, &split)
            && stricter.is_stored_with_null(table, split, &context).await?
        {
            buckets.insert(id);
        }
    }
    if !buckets.is_empty() {
        compact_buckets(table, &buckets, Goal::Full, context).await?;
    }
    Ok(())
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

    async fn is_stored_with_null(
        &self,
        table: &Table,
        mut split: Split,
        context: &Arc<TaskContext>,
    ) -> Result<bool> {
        split.groups.iter_mut().for_each(|group| group.deletion = None);
        let request = Request { merge: false, keep_retractions: true, ..self.request() };
        let versions = read::stream(table, split, request, context.clone()).await?;
        Ok(self.first_with_null(versions).await?.is_some())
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
