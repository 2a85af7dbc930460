//! Reads an ORC data file, a stripe at a time. Tables from before Paimon 0.9 hold these by default.

use std::fmt::Display;
use std::io;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringArray};
use datafusion::arrow::datatypes::{Fields, Schema};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err};
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use orc_rust::projection::ProjectionMask;
use orc_rust::reader::AsyncChunkReader;
use orc_rust::schema::TimestampPrecision;
use orc_rust::{ArrowReaderBuilder, ArrowStreamReader};

use crate::format::arrow::arrow_schema;
use crate::format::cast::{conform, nested};
use crate::format::types::{DataField, TypeKind};

/// Every row of the file, in order. `columns` are named and typed as in the file.
pub async fn read(
    store: Arc<dyn ObjectStore>,
    path: Path,
    size: u64,
    columns: &[DataField],
    batch_size: usize,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    // The decoder panics on some damaged input.
    const DAMAGED: &str = "it is damaged";
    let file = StoredFile { store, path: path.clone(), size };
    let opened = AssertUnwindSafe(open(file, columns, batch_size)).catch_unwind().await;
    let batches = opened
        .map_err(|_| unreadable(&path, DAMAGED))?
        .map_err(|error| unreadable(&path, error))?;
    let columns = columns.to_vec();
    let batches = AssertUnwindSafe(batches).catch_unwind().map(move |batch| {
        let batch = batch
            .map_err(|_| unreadable(&path, DAMAGED))?
            .map_err(|error| unreadable(&path, error))?;
        arrange(&batch, &columns).map_err(|error| unreadable(&path, error.message()))
    });
    Ok(batches.boxed())
}

fn unreadable(path: &Path, problem: impl Display) -> DataFusionError {
    exec_datafusion_err!("cannot read the ORC file {path}: {problem}")
}

async fn open(
    file: StoredFile,
    columns: &[DataField],
    batch_size: usize,
) -> orc_rust::error::Result<ArrowStreamReader<StoredFile>> {
    let builder = ArrowReaderBuilder::try_new_async(file).await?;
    let names: Vec<&str> = columns.iter().map(|column| column.name.as_str()).collect();
    let projection = ProjectionMask::named_roots(builder.file_metadata().root_data_type(), &names);
    let builder = builder.with_projection(projection).with_batch_size(batch_size);
    // Nanoseconds reach only to the year 2262, so only the columns that need them get them.
    let in_nanos = builder.schema();
    let builder = builder.with_timestamp_precision(TimestampPrecision::Microsecond);
    let in_micros = builder.schema();
    let is_fine =
        |kind: &TypeKind| matches!(kind, TypeKind::Timestamp(7..) | TypeKind::TimestampLtz(7..));
    let needs_nanos = |name: &str| {
        columns.iter().any(|column| column.name == name && holds(&column.data_type.kind, is_fine))
    };
    let pairs = in_nanos.fields().iter().zip(in_micros.fields());
    let fields: Fields = pairs
        .map(|(nanos, micros)| if needs_nanos(nanos.name()) { nanos } else { micros }.clone())
        .collect();
    Ok(builder.with_schema(Arc::new(Schema::new(fields))).build_async())
}

fn holds(kind: &TypeKind, is_wanted: fn(&TypeKind) -> bool) -> bool {
    match kind {
        TypeKind::Array(element) | TypeKind::Multiset(element) => holds(&element.kind, is_wanted),
        TypeKind::Map(key, value) => holds(&key.kind, is_wanted) || holds(&value.kind, is_wanted),
        TypeKind::Row(fields) => fields.iter().any(|field| holds(&field.data_type.kind, is_wanted)),
        _ => is_wanted(kind),
    }
}

fn arrange(batch: &RecordBatch, columns: &[DataField]) -> Result<RecordBatch> {
    let column = |column: &DataField| match batch.column_by_name(&column.name) {
        Some(array) => conform(&unpad(array, &column.data_type.kind)?, &column.data_type),
        None => exec_err!("it lacks the column {}", column.name),
    };
    let arrays = columns.iter().map(column).collect::<Result<_>>()?;
    let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(arrow_schema(columns), arrays, &rows)?)
}

/// ORC pads a CHAR with spaces, which Java's reader removes.
fn unpad(array: &ArrayRef, kind: &TypeKind) -> Result<ArrayRef> {
    let same = array.data_type();
    if !holds(kind, |kind| matches!(kind, TypeKind::Char(_))) {
        return Ok(array.clone());
    }
    match (kind, array.as_string_opt::<i32>(), array.as_struct_opt()) {
        (_, Some(strings), _) => Ok(Arc::new(
            strings
                .iter()
                .map(|text| text.map(|text| text.trim_end_matches(' ')))
                .collect::<StringArray>(),
        )),
        (TypeKind::Row(fields), _, Some(row)) if fields.len() == row.num_columns() => {
            nested::build_row(row, same, |index, _| {
                unpad(row.column(index), &fields[index].data_type.kind)
            })
        }
        (TypeKind::Array(element), ..) => {
            nested::map_list(array, same, |values, _| unpad(values, &element.kind))
        }
        (TypeKind::Multiset(key), ..) => nested::map_entries(
            array,
            same,
            |keys, _| unpad(keys, &key.kind),
            |counts, _| Ok(counts.clone()),
        ),
        (TypeKind::Map(key, value), ..) => nested::map_entries(
            array,
            same,
            |keys, _| unpad(keys, &key.kind),
            |values, _| unpad(values, &value.kind),
        ),
        _ => exec_err!("found {same} where {kind} was expected"),
    }
}

struct StoredFile {
    store: Arc<dyn ObjectStore>,
    path: Path,
    size: u64,
}

impl AsyncChunkReader for StoredFile {
    fn len(&mut self) -> BoxFuture<'_, io::Result<u64>> {
        futures::future::ok(self.size).boxed()
    }

    fn get_bytes(&mut self, offset: u64, length: u64) -> BoxFuture<'_, io::Result<Bytes>> {
        async move {
            if length == 0 {
                return Ok(Bytes::new());
            }
            let bytes =
                self.store.get_range(&self.path, offset..offset.saturating_add(length)).await?;
            if (bytes.len() as u64) < length {
                return Err(io::Error::other("it is cut short"));
            }
            Ok(bytes)
        }
        .boxed()
    }
}
