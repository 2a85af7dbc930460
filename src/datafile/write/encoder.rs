//! Encodes the columns of one Parquet file side by side, and uploads it a row group at a time.

use std::mem::take;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::parquet::arrow::arrow_writer::ArrowRowGroupWriterFactory;
use datafusion::parquet::basic::Type;
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::parquet::file::writer::SerializedFileWriter;
use futures::future::try_join_all;
use itertools::Itertools;

use super::arrow_pages::SharedStores;
use super::blocks::BlockWriter;
use super::chunk_writer::{ChunkWriter, ClosedChunk};
use super::column::FileColumn;
use super::encoding::{ColumnEncoding, choose};
use super::int96;
use super::pages::KEY_PAGE_ROWS;
use super::parquet_type::parquet_schema;
use super::upload::Upload;
use crate::datafile::checksum::seal_tail;
use crate::datafile::packed_key;
use crate::format::arrow::arrow_schema;
use crate::format::options::{Compression, FileOptions};
use crate::format::types::DataField;
use crate::task::join;

const ROW_GROUP_ROWS: usize = 1 << 20;
/// Below this, a task for each column costs more than it saves.
const PARALLEL_ROWS: usize = 4096;

pub struct ParquetEncoder {
    schema: SchemaRef,
    file: SerializedFileWriter<BlockWriter>,
    factory: ArrowRowGroupWriterFactory,
    /// For the packed key, since only a factory can be told how many rows a page has.
    packed_factory: Option<ArrowRowGroupWriterFactory>,
    stores: Arc<SharedStores>,
    encodings: Vec<ColumnEncoding>,
    /// A writer for each column of the open row group. Empty between row groups.
    open: Vec<ChunkWriter>,
    open_rows: usize,
    row_group_bytes: usize,
    upload: Upload,
    memory: MemoryReservation,
}

/// Where an encoder sends its row groups, and how much it may hold until then.
pub struct Destination {
    pub upload: Upload,
    pub row_group_bytes: usize,
    pub memory: MemoryReservation,
}

impl ParquetEncoder {
    /// `sample` has some first rows of each field, and decides which get a dictionary.
    pub fn new(
        fields: &[DataField],
        keys: &[DataField],
        sample: &[&FileColumn],
        options: &FileOptions,
        compression: Compression,
        to: Destination,
    ) -> Result<Self> {
        let (properties, encodings) = choose(fields, keys, sample, options, compression)?;
        let properties = Arc::new(properties);
        let writer = |nanos| {
            SerializedFileWriter::new(
                BlockWriter::default(),
                parquet_schema(fields, nanos)?,
                properties.clone(),
            )
        };
        let mut schema = arrow_schema(fields);
        let (file, factory);
        if encodings.iter().any(|encoding| matches!(encoding, ColumnEncoding::Int96)) {
            let stand_ins: Fields = schema.fields().iter().map(int96::stand_in).collect();
            schema = Arc::new(Schema::new(stand_ins));
            file = writer(Type::INT96)?;
            factory = ArrowRowGroupWriterFactory::new(
                &writer(Type::FIXED_LEN_BYTE_ARRAY)?,
                schema.clone(),
            );
        } else {
            file = writer(Type::INT64)?;
            factory = ArrowRowGroupWriterFactory::new(&file, schema.clone());
        }
        let stores = Arc::new(SharedStores::default());
        let packed = fields.last().filter(|field| packed_key::is_copy(field));
        let packed = packed.map(|key| key_factory(key, &properties)).transpose()?;
        Ok(Self {
            packed_factory: packed.map(|it| it.with_page_store_factory(stores.clone())),
            factory: factory.with_page_store_factory(stores.clone()),
            stores,
            schema,
            file,
            encodings,
            open: Vec::new(),
            open_rows: 0,
            row_group_bytes: to.row_group_bytes,
            upload: to.upload,
            memory: to.memory,
        })
    }

    /// Appends rows: for each field, its pieces in order.
    pub async fn write(&mut self, columns: Vec<Vec<FileColumn>>) -> Result<()> {
        if self.open.is_empty() {
            self.open_row_group()?;
        }
        let rows = columns.first().map_or(0, |pieces| pieces.iter().map(FileColumn::rows).sum());
        let mut jobs = Vec::new();
        for (column, (writer, pieces)) in take(&mut self.open).into_iter().zip(columns).enumerate()
        {
            let field = &self.schema.fields()[column];
            jobs.extend(writer.split(pieces).into_iter().map(|part| (column, field.clone(), part)));
        }
        let written = run_each(jobs, rows, |(column, field, (writer, pieces))| {
            Ok((column, writer.write(&field, &pieces)?))
        });
        for (column, part) in written.await? {
            match self.open.get_mut(column) {
                Some(writer) => writer.append(part)?,
                None => self.open.push(part),
            }
        }
        self.open_rows += rows;
        let held = self.open.iter().map(ChunkWriter::memory_size).sum();
        let is_full = self.open_rows >= ROW_GROUP_ROWS || self.open_size() >= self.row_group_bytes;
        // Finishing the row group frees its memory, so a full pool is no reason to fail.
        if is_full || self.memory.try_resize(held).is_err() {
            self.close_row_group().await?;
        }
        Ok(())
    }

    /// An estimate of the file's size if it ended now.
    pub fn size(&self) -> usize {
        self.file.bytes_written() + self.open_size()
    }

    /// Returns the footer and the file's size.
    pub async fn finish(&mut self) -> Result<(ParquetMetaData, usize)> {
        self.close_row_group().await?;
        self.file.flush()?;
        self.send().await?;
        let pages_end = self.file.bytes_written();
        let footer = self.file.finish()?;
        let chunks = footer.row_groups().iter().flat_map(|group| group.columns());
        let offsets_start = chunks.filter_map(|chunk| chunk.offset_index_offset()).min();
        let offsets_start = offsets_start.map_or(0, |start| start as usize - pages_end);
        let tail = Vec::from(self.file.inner_mut().take().0).concat();
        let tail = seal_tail(&tail, offsets_start)?;
        let size = pages_end + tail.len();
        self.upload.append(tail.into()).await?;
        self.upload.finish().await?;
        Ok((footer, size))
    }

    pub fn open_size(&self) -> usize {
        (0..self.open.len()).map(|column| self.open[self.encoded_as(column)].size()).sum()
    }

    /// The column whose chunk this one stores.
    fn encoded_as(&self, column: usize) -> usize {
        if let ColumnEncoding::CopyOf(original) = self.encodings[column] {
            original
        } else {
            column
        }
    }

    fn open_row_group(&mut self) -> Result<()> {
        let row_group = self.file.flushed_row_groups().len();
        let mut leaves = self.stores.attach(self.factory.create_column_writers(row_group)?);
        if let Some(factory) = &self.packed_factory {
            leaves.pop();
            leaves.extend(self.stores.attach(factory.create_column_writers(row_group)?));
        }
        self.open = self.encodings.iter().map(ChunkWriter::new).collect();
        for (leaf, writer) in leaves.into_iter().enumerate() {
            if let ChunkWriter::Arrow(writers, _) =
                &mut self.open[self.file.schema_descr().get_column_root_idx(leaf)]
            {
                writers.push(writer);
            }
        }
        Ok(())
    }

    async fn close_row_group(&mut self) -> Result<()> {
        if self.open.is_empty() {
            return Ok(());
        }
        let mut chunks =
            run_each(take(&mut self.open), take(&mut self.open_rows), ChunkWriter::close).await?;
        for column in 0..chunks.len() {
            if let ColumnEncoding::CopyOf(original) = self.encodings[column]
                && let ClosedChunk::Pages(chunk) = &chunks[original]
            {
                chunks[column] = ClosedChunk::Pages(chunk.clone());
            }
        }
        let schema = self.file.schema_descr();
        let leaves = (0..schema.num_columns())
            .map(|leaf| (schema.get_column_root_idx(leaf), schema.column(leaf)))
            .collect_vec();
        let mut row_group = self.file.next_row_group()?;
        for (column, leaf) in leaves {
            chunks[column].append_leaf(&mut row_group, leaf)?;
        }
        row_group.close()?;
        self.send().await?;
        self.memory.free();
        Ok(())
    }

    async fn send(&mut self) -> Result<()> {
        for block in self.file.inner_mut().take().0 {
            self.upload.append(block).await?;
        }
        Ok(())
    }
}

fn key_factory(
    key: &DataField,
    properties: &WriterProperties,
) -> Result<ArrowRowGroupWriterFactory> {
    let (fields, properties) = (std::slice::from_ref(key), properties.clone().into_builder());
    let properties = Arc::new(properties.set_data_page_row_count_limit(KEY_PAGE_ROWS).build());
    let file =
        SerializedFileWriter::new(Vec::new(), parquet_schema(fields, Type::INT64)?, properties)?;
    Ok(ArrowRowGroupWriterFactory::new(&file, arrow_schema(fields)))
}

async fn run_each<Job: Send + 'static, Done: Send + 'static>(
    jobs: Vec<Job>,
    rows: usize,
    run: fn(Job) -> Result<Done>,
) -> Result<Vec<Done>> {
    if rows < PARALLEL_ROWS {
        return jobs.into_iter().map(run).collect();
    }
    try_join_all(jobs.into_iter().map(|job| join(SpawnedTask::spawn(async move { run(job) }))))
        .await
}
