//! Reads an ORC data file, a stripe at a time. Tables from before Paimon 0.9 hold these by default.
//!
//! orc-rust decodes the values, but of a timestamp only its seconds. [`stripe`] takes the fractions
//! aside with [`rle`], [`zone`] finds where the writer was, and [`times`] joins the three.

mod padding;
mod rle;
mod stripe;
mod times;
mod zone;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, NullArray, RecordBatch};
use datafusion::common::Result;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt, TryFutureExt, TryStreamExt};
use itertools::Itertools;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use orc_rust::array_decoder::NaiveStripeDecoder;
use orc_rust::projection::ProjectionMask;
use orc_rust::reader::AsyncChunkReader;
use orc_rust::reader::metadata::{FileMetadata, read_metadata_async};
use orc_rust::schema::{ArrowSchemaOptions, NamedColumn, RootDataType, TimestampPrecision};

use self::padding::unpad;
use self::times::Times;
use super::read::{DataFile, in_column};
use super::undecodable;
use crate::format::types::DataField;

/// Every row of the file, in order. `columns` are named and typed as in its schema, and come in a
/// form that [`conform`](crate::format::cast::conform) takes.
pub fn read(
    store: Arc<dyn ObjectStore>,
    file: &DataFile,
    columns: &[DataField],
    batch_size: usize,
) -> BoxStream<'static, Result<Vec<ArrayRef>>> {
    let stored = StoredFile { store, path: file.path.clone(), size: file.size };
    let opened = OrcFile::new(stored, file.clone(), columns.to_vec(), batch_size);
    opened.map_ok(OrcFile::batches).try_flatten_stream().boxed()
}

struct OrcFile {
    stored: StoredFile,
    file: DataFile,
    metadata: FileMetadata,
    decoded: RootDataType,
    /// Each wanted column, and where it is among the decoded ones.
    columns: Vec<(DataField, Option<usize>)>,
    batch_size: usize,
}

impl OrcFile {
    async fn new(
        mut stored: StoredFile,
        file: DataFile,
        columns: Vec<DataField>,
        batch_size: usize,
    ) -> Result<Self> {
        let metadata = read_metadata_async(&mut stored).await.map_err(undecodable)?;
        let root = metadata.root_data_type();
        let names = root.children().iter().map(|column| column.name()).collect_vec();
        let places: Vec<_> =
            columns.iter().map(|field| file.locate(&names, field)).try_collect()?;
        let wanted = places.iter().flatten().map(|&at| names[at]).collect_vec();
        let decoded = root.project(&ProjectionMask::named_roots(root, &wanted));
        let among_decoded =
            |at: usize| decoded.children().iter().position(|column| column.name() == names[at]);
        let places = places.into_iter().map(|place| place.and_then(among_decoded));
        let columns = columns.into_iter().zip(places).collect();
        Ok(Self { stored, file, metadata, decoded, columns, batch_size })
    }

    fn batches(self) -> impl Stream<Item = Result<Vec<ArrayRef>>> {
        let (stripes, file) = (self.metadata.stripe_metadatas().len(), Arc::new(self));
        stream::iter(0..stripes).then(move |at| Arc::clone(&file).stripe(at)).try_flatten()
    }

    async fn stripe(
        self: Arc<Self>,
        at: usize,
    ) -> Result<BoxStream<'static, Result<Vec<ArrayRef>>>> {
        let kinds = self.decoded.children().iter().map(|column| column.data_type());
        let time_columns = kinds.flat_map(times::columns).collect_vec();
        let (mut stored, place) = (self.stored.clone(), &self.metadata.stripe_metadatas()[at]);
        let fetched =
            stripe::fetch(&mut stored, &self.metadata, place, &self.decoded, &time_columns).await?;
        let mut times =
            Times::new(&self.file, &self.metadata, fetched.zone.as_deref(), fetched.fractions);
        let options =
            ArrowSchemaOptions::new().with_timestamp_precision(TimestampPrecision::Microsecond);
        let schema = self.decoded.create_arrow_schema_with_options(&HashMap::new(), options);
        let batches = NaiveStripeDecoder::new(fetched.stripe, Arc::new(schema), self.batch_size)
            .map_err(undecodable)?
            .map(move |batch| self.arrange(&batch.map_err(undecodable)?, &mut times));
        Ok(stream::iter(batches).boxed())
    }

    fn arrange(&self, batch: &RecordBatch, times: &mut Times) -> Result<Vec<ArrayRef>> {
        let restore = |(array, column): (&ArrayRef, &NamedColumn)| {
            times
                .restore(array, column.data_type())
                .map_err(|error| in_column(column.name(), error))
        };
        let decoded: Vec<_> =
            batch.columns().iter().zip(self.decoded.children()).map(restore).try_collect()?;
        let column = |(field, place): &(DataField, Option<usize>)| match place {
            Some(at) => unpad(&decoded[*at], &field.data_type.kind),
            None => Ok(Arc::new(NullArray::new(batch.num_rows())) as ArrayRef),
        };
        self.columns.iter().map(column).collect()
    }
}

#[derive(Clone)]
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
