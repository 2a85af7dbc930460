//! Writing a table and following it, without SQL.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion_paimon::{Change, CommitId, Rows, TableHandle, variants_as_json};
use futures::TryStreamExt;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::capsule::{self, Capsule};
use crate::errors::{exception, raise};
use crate::rows::Batches;
use crate::runtime::wait;

/// A commit with more rows than this comes in parts.
const PART_ROWS: usize = 1 << 20;

#[pyclass(frozen, module = "datafusion_paimon._native")]
pub struct Table(pub TableHandle);

#[pymethods]
impl Table {
    fn write(
        &self,
        py: Python,
        deletes: Option<Capsule>,
        upserts: Option<Capsule>,
        commit_id: Option<(String, u64)>,
    ) -> PyResult<bool> {
        let batches = |frame: Option<Capsule>| -> PyResult<Vec<RecordBatch>> {
            frame.map_or(Ok(Vec::new()), |frame| Ok(capsule::read(&frame)?.1))
        };
        let deletes = batches(deletes)?.into_iter().map(Rows::Delete);
        let rows = deletes.chain(batches(upserts)?.into_iter().map(Rows::Upsert));
        let (table, rows) = (self.0.clone(), rows.collect::<Vec<_>>());
        wait(py, async move {
            match commit_id {
                Some((writer, number)) => {
                    table.write_once(&CommitId::new(writer, number), rows).await
                }
                None => table.write(rows).await.map(|()| true),
            }
        })
    }

    fn last_commit(&self, py: Python, writer: String) -> PyResult<Option<u64>> {
        let table = self.0.clone();
        wait(py, async move { table.last_commit(&writer).await })
    }

    fn follow(&self, after: Option<i64>, poll: Duration) -> PyResult<Changes> {
        let (kind, columns) = (Field::new("rowkind", DataType::Utf8, false), self.0.schema());
        let fields = [&[Arc::new(kind)], &columns.fields()[..]].concat();
        let no_rows = variants_as_json(&RecordBatch::new_empty(Arc::new(Schema::new(fields))));
        let (steps, schema) = (self.0.follow(after, poll), no_rows.map_err(exception)?.schema());
        Ok(Changes(Mutex::new(Some(Follower { steps, schema }))))
    }
}

/// Empty while a thread waits for a change, and after an error.
#[pyclass(frozen, module = "datafusion_paimon._native")]
pub struct Changes(Mutex<Option<Follower>>);

struct Follower {
    steps: BoxStream<'static, Result<Change>>,
    /// That of the last rows, for a commit that has none.
    schema: SchemaRef,
}

/// The rows, whether they replace all earlier ones, and the snapshot if they complete it.
type Part = (Batches, bool, Option<i64>);

#[pymethods]
impl Changes {
    fn next(&self, py: Python) -> PyResult<Part> {
        let message =
            "the follower has stopped: follow again, after the last snapshot that you saw";
        let follower = self.0.lock().take();
        let mut follower = follower.ok_or_else(|| raise("InvalidRequestError", message))?;
        let (part, follower) = wait(py, async move { Ok((follower.next().await?, follower)) })?;
        *self.0.lock() = Some(follower);
        Ok(part)
    }
}

impl Follower {
    async fn next(&mut self) -> Result<Part> {
        let (mut batches, mut count, mut is_reset, mut snapshot) = (Vec::new(), 0, false, None);
        while snapshot.is_none()
            && count < PART_ROWS
            && let Some(step) = self.steps.try_next().await?
        {
            match step {
                Change::Reset => is_reset = true,
                Change::Rows(batch) => {
                    let batch = variants_as_json(&batch)?;
                    (self.schema, count) = (batch.schema(), count + batch.num_rows());
                    batches.push(batch);
                }
                Change::Snapshot(id) => snapshot = Some(id),
                _ => {}
            }
        }
        Ok((Batches { schema: Arc::clone(&self.schema), batches }, is_reset, snapshot))
    }
}
