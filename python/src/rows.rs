//! A statement's rows: all of them in memory, or computed as they are read.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchIterator};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::arrow::util::pretty::pretty_format_batches_with_options;
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_paimon::variants_as_json;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::capsule::{self, Capsule};
use crate::errors::{exception, raise};
use crate::runtime::wait;

const SPELLING: FormatOptions = FormatOptions::new().with_null("NULL");

/// No library in Python reads a VARIANT's binary form, so it goes out as JSON text.
pub fn for_python(rows: SendableRecordBatchStream) -> Result<SendableRecordBatchStream> {
    let schema = variants_as_json(&RecordBatch::new_empty(rows.schema()))?.schema();
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema, rows.map(|it| variants_as_json(&it?)))))
}

#[pyclass(frozen, module = "datafusion_paimon._native")]
pub struct Batches {
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
}

impl Batches {
    pub async fn collect(rows: SendableRecordBatchStream) -> Result<Self> {
        Ok(Self { schema: rows.schema(), batches: rows.try_collect().await? })
    }

    /// There is at least one batch, which carries the names of the columns.
    fn head(&self, mut count: usize) -> Vec<RecordBatch> {
        let mut head = vec![RecordBatch::new_empty(Arc::clone(&self.schema))];
        for batch in &self.batches {
            let taken = batch.num_rows().min(count);
            head.extend((taken > 0).then(|| batch.slice(0, taken)));
            count -= taken;
        }
        head
    }
}

#[pymethods]
impl Batches {
    fn __len__(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    fn columns(&self) -> Vec<String> {
        self.schema.fields().iter().map(|field| field.name().clone()).collect()
    }

    fn schema_capsule<'py>(&self, py: Python<'py>) -> PyResult<Capsule<'py>> {
        capsule::of_schema(py, &self.schema)
    }

    fn stream_capsule<'py>(&self, py: Python<'py>) -> PyResult<Capsule<'py>> {
        let batches = self.batches.clone().into_iter().map(Ok);
        capsule::of_stream(py, RecordBatchIterator::new(batches, Arc::clone(&self.schema)))
    }

    /// The first rows as the shell prints them.
    fn text(&self, count: usize) -> PyResult<String> {
        let table = pretty_format_batches_with_options(&self.head(count), &SPELLING);
        Ok(table.map_err(exception)?.to_string())
    }

    /// The text of each value in the first rows.
    fn cells(&self, count: usize) -> PyResult<Vec<Vec<String>>> {
        let mut rows = Vec::new();
        for batch in self.head(count) {
            let columns = batch.columns().iter().map(|it| ArrayFormatter::try_new(it, &SPELLING));
            let columns = columns.collect::<Result<Vec<_>, _>>().map_err(exception)?;
            let row = |row| columns.iter().map(|column| column.value(row).to_string()).collect();
            rows.extend((0..batch.num_rows()).map(row));
        }
        Ok(rows)
    }
}

#[derive(Clone)]
#[pyclass(frozen, module = "datafusion_paimon._native")]
pub struct Stream {
    schema: SchemaRef,
    /// The first reader to ask for a batch takes the rows. DuckDB opens readers that it never asks.
    unread: Arc<Mutex<Option<SendableRecordBatchStream>>>,
}

impl Stream {
    pub fn new(rows: SendableRecordBatchStream) -> Self {
        Self { schema: rows.schema(), unread: Arc::new(Mutex::new(Some(rows))) }
    }

    /// After an error the rows stay taken, so that a reader cannot go on past a gap.
    fn next_batch(&self, py: Python) -> PyResult<Option<RecordBatch>> {
        let mut rows = self.take()?;
        let (batch, rows) = wait(py, async move { Ok((rows.try_next().await?, rows)) })?;
        let ended = || RecordBatchStreamAdapter::new(rows.schema(), futures::stream::empty());
        *self.unread.lock() = Some(if batch.is_some() { rows } else { Box::pin(ended()) });
        Ok(batch)
    }

    fn take(&self) -> PyResult<SendableRecordBatchStream> {
        let message = "the stream has been read: run its query again, or keep the rows with sql()";
        let rows = self.unread.lock().take();
        rows.ok_or_else(|| raise("InvalidRequestError", message))
    }
}

#[pymethods]
impl Stream {
    fn schema_capsule<'py>(&self, py: Python<'py>) -> PyResult<Capsule<'py>> {
        capsule::of_schema(py, &self.schema)
    }

    fn stream_capsule<'py>(&self, py: Python<'py>) -> PyResult<Capsule<'py>> {
        let (shared, mut own) = (self.clone(), None);
        let mut next = move |py: Python| match &own {
            Some(stream) => Self::next_batch(stream, py),
            None => own.insert(shared.claim()?).next_batch(py),
        };
        // A C stream passes on only the text of an error, which must have no NUL.
        let text =
            |error: PyErr| ArrowError::ExternalError(error.to_string().replace('\0', "\\0").into());
        let batches =
            std::iter::from_fn(move || Python::attach(&mut next).map_err(text).transpose());
        capsule::of_stream(py, RecordBatchIterator::new(batches, Arc::clone(&self.schema)))
    }

    /// Moves the rows to a stream that no other reader has.
    fn claim(&self) -> PyResult<Self> {
        self.take().map(Self::new)
    }

    fn next(&self, py: Python) -> PyResult<Option<Batches>> {
        let schema = Arc::clone(&self.schema);
        Ok(self.next_batch(py)?.map(|batch| Batches { schema, batches: vec![batch] }))
    }
}
