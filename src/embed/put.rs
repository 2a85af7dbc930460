//! Upserts and deletes batches in one commit.
//!
//! A writer's last commit id is a property of the snapshot, and each commit compares and sets it,
//! so that even two racing retries apply once.

use std::collections::BTreeMap;

use datafusion::arrow::array::{ArrayRef, AsArray, Int8Array, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DataFusionError, Result, ScalarValue, exec_datafusion_err, plan_err};
use itertools::Itertools;

use super::TableHandle;
use crate::format::arrow::{UTC, in_zone};
use crate::format::fit::{default_value, fit_in_zone};
use crate::format::row_kind::RowKind;
use crate::format::snapshot::WRITER_PREFIX;
use crate::format::types::{DataField, TypeKind};
use crate::format::variant;
use crate::table::commit::{Conflict, Guard};
use crate::table::{Table, look_back};
use crate::write::{self, CommitOptions, TableWriter};

/// Rows to write. Columns match by name and may have any type whose values fit. One that is left
/// out takes its default, or NULL. Text for a VARIANT column is read as JSON. Times convert to
/// and from instants in the session's zone.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Rows {
    /// Rows as INSERT writes them: merged by key, or appended to a table without one.
    Upsert(RecordBatch),
    /// The keys to delete. On a table that aggregates, the values to retract.
    Delete(RecordBatch),
}

/// Names one commit of one writer, so that a retry of it is harmless.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommitId {
    writer: String,
    sequence: u64,
}

impl CommitId {
    /// A writer keeps its name across restarts, and gives each commit a higher `sequence` than the
    /// last, such as its offset in a queue.
    pub fn new(writer: impl Into<String>, sequence: u64) -> Self {
        Self { writer: writer.into(), sequence }
    }
}

impl TableHandle {
    /// Writes the rows in order, in one atomic commit.
    pub async fn write(&self, rows: impl IntoIterator<Item = Rows>) -> Result<()> {
        self.write_with_retries(None, rows.into_iter().collect()).await.map(drop)
    }

    /// Like [`write`](Self::write), unless the writer has already committed this sequence number
    /// or a higher one. Returns whether it wrote. It is safe to call again after any error.
    pub async fn write_once(
        &self,
        id: &CommitId,
        rows: impl IntoIterator<Item = Rows>,
    ) -> Result<bool> {
        self.write_with_retries(Some(id), rows.into_iter().collect()).await
    }

    /// The sequence number of a writer's last commit: where to go on from after a restart.
    pub async fn last_commit(&self, writer: &str) -> Result<Option<u64>> {
        let key = property(writer);
        let stored = look_back::latest_property(&self.table, &key).await?;
        let damaged = |_| {
            exec_datafusion_err!("the property '{key}' of {} is not a number", self.table.name())
        };
        stored.map(|number| number.parse().map_err(damaged)).transpose()
    }

    async fn write_with_retries(&self, id: Option<&CommitId>, rows: Vec<Rows>) -> Result<bool> {
        let table = self.table.with_retry_budget(None);
        loop {
            match Box::pin(self.attempt(&table, id, &rows)).await {
                Err(error) if Conflict::of(&error).is_some() && table.retry().pause().await => {}
                outcome => return outcome,
            }
        }
    }

    async fn attempt(&self, table: &Table, id: Option<&CommitId>, rows: &[Rows]) -> Result<bool> {
        let (table, context) = (table.reload().await?, self.context.task_ctx());
        let base = table.latest_snapshot().await?;
        let mut options = CommitOptions::default();
        if let Some(CommitId { writer, sequence }) = id {
            let last = self.last_commit(writer).await?;
            if last >= Some(*sequence) {
                return Ok(false);
            }
            options.guards.push(Guard::Property {
                key: property(writer),
                expected: last.map(|last| last.to_string()),
            });
            options.properties = BTreeMap::from([(property(writer), sequence.to_string())]);
            options.even_if_empty = true;
        }
        table.register_store(&context.runtime_env());
        let mut writer = TableWriter::open(&table, base, context.clone()).await?;
        let zone = context.session_config().options().execution.time_zone.as_deref().unwrap_or(UTC);
        for rows in rows {
            if let Err(error) = write_rows(&mut writer, &table, rows, zone).await {
                writer.abort().await;
                return Err(error);
            }
        }
        write::commit(&table, writer.finish().await?, options, context).await.map(|_| true)
    }
}

fn property(writer: &str) -> String {
    format!("{WRITER_PREFIX}{writer}")
}

async fn write_rows(
    writer: &mut TableWriter,
    table: &Table,
    rows: &Rows,
    zone: &str,
) -> Result<()> {
    match rows {
        Rows::Upsert(batch) => writer.write(with_all_columns(table, batch, zone)?, None).await,
        Rows::Delete(_) if !table.schema().is_keyed() => {
            plan_err!("{} has no primary key to delete by: use DELETE in SQL", table.name())
        }
        Rows::Delete(batch) => {
            let kinds = Int8Array::from_value(RowKind::Delete.code(), batch.num_rows());
            writer.write(with_all_columns(table, batch, zone)?, Some(kinds)).await
        }
    }
}

fn with_all_columns(table: &Table, batch: &RecordBatch, zone: &str) -> Result<RecordBatch> {
    let (schema, given) = (table.schema(), batch.schema());
    let mut names = given.fields().iter().map(|field| field.name());
    if let Some(twice) = names.clone().duplicates().next() {
        return plan_err!("the batch has two columns named {twice}");
    }
    if let Some(unknown) = names.find(|name| schema.field(name).is_none()) {
        return plan_err!(
            "{} has no column {unknown}, only {}",
            table.name(),
            schema.fields.iter().map(|field| &field.name).join(", ")
        );
    }
    let column = |field: &DataField| -> Result<(String, ArrayRef)> {
        let values = match batch.column_by_name(&field.name) {
            Some(values)
                if field.data_type.kind == TypeKind::Variant && values.data_type().is_string() =>
            {
                let texts = cast(values, &DataType::Utf8View)?;
                let refuse = |_, error: DataFusionError| {
                    Err(error.context(format!("a value of the VARIANT column {}", field.name)))
                };
                variant::from_json(texts.as_string_view().iter(), refuse)?
            }
            Some(values) => in_session_zone(values, field, zone)?,
            None => default_value(field)?
                .unwrap_or(ScalarValue::Null)
                .to_array_of_size(batch.num_rows())?,
        };
        Ok((field.name.clone(), values))
    };
    Ok(RecordBatch::try_from_iter(schema.fields.iter().map(column).collect::<Result<Vec<_>>>()?)?)
}

/// The writer would take a time without an offset for UTC, and an instant's time from its own zone.
fn in_session_zone(values: &ArrayRef, column: &DataField, zone: &str) -> Result<ArrayRef> {
    let values = cast(values, &in_zone(values.data_type(), zone))?;
    let stored = column.data_type.to_arrow();
    match in_zone(&stored, zone) == stored {
        true => Ok(values),
        false => fit_in_zone(&values, &column.to_nullable(), zone),
    }
}
