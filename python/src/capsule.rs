//! Arrow's PyCapsule interface, by which batches cross to and from other libraries without a copy.

use std::ffi::CStr;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchReader};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::arrow::ffi::FFI_ArrowSchema;
use datafusion::arrow::ffi_stream::{ArrowArrayStreamReader, FFI_ArrowArrayStream};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::errors::exception;

const STREAM: &CStr = c"arrow_array_stream";

pub type Capsule<'py> = Bound<'py, PyCapsule>;

pub fn of_schema<'py>(py: Python<'py>, schema: &Schema) -> PyResult<Capsule<'py>> {
    let schema = FFI_ArrowSchema::try_from(schema).map_err(exception)?;
    PyCapsule::new_with_value(py, schema, c"arrow_schema")
}

pub fn of_stream(
    py: Python<'_>,
    batches: impl RecordBatchReader + Send + 'static,
) -> PyResult<Capsule<'_>> {
    PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(batches)), STREAM)
}

/// Reads a stream to its end. The schema loses its metadata, in which pandas describes an index
/// that the rows of a query no longer have.
pub fn read(capsule: &Capsule) -> PyResult<(SchemaRef, Vec<RecordBatch>)> {
    let (py, pointer) = (capsule.py(), capsule.pointer_checked(Some(STREAM))?);
    // SAFETY: A capsule of this name holds a stream, which its consumer may move out.
    let stream = unsafe { FFI_ArrowArrayStream::from_raw(pointer.cast().as_ptr()) };
    // The producer may need the GIL on threads of its own.
    let mut reader = py.detach(|| ArrowArrayStreamReader::try_new(stream)).map_err(exception)?;
    let (schema, mut batches) = (Arc::new(Schema::new(reader.schema().fields().clone())), vec![]);
    while let Some(batch) = py.detach(|| reader.next()) {
        py.check_signals()?;
        let mut batch = batch.map_err(exception)?;
        batch.schema_metadata_mut().clear();
        batches.push(batch);
    }
    Ok((schema, batches))
}
