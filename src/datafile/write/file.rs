//! One data file, from its name to its manifest entry.

use std::mem::take;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType as ArrowType, Int64Type};
use datafusion::common::{DataFusionError, Result, exec_err, internal_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool};
use datafusion::parquet::file::metadata::ParquetMetaData;
use object_store::path::Path;

use super::column::FileColumn;
use super::encoder::{Destination, ParquetEncoder};
use super::indexes::FileIndexes;
use super::new_files::NewFiles;
use super::stats::file_stats;
use super::upload::Upload;
use crate::datafile::packed_key;
use crate::environment::Environment;
use crate::format::binary_row::BinaryRow;
use crate::format::manifest::{DataFileMeta, FileSource};
use crate::format::options::TableConfig;
use crate::format::schema::TableSchema;
use crate::format::stats::SimpleStats;
use crate::format::types::DataField;

/// Rows are handed to the encoder in steps of at most this many, so that tasks are worth spawning.
const STEP_ROWS: usize = 1 << 17;
/// Java also looks at a file's size only every thousand rows.
const LEAST_STEP_ROWS: usize = 1000;
/// A file gets a packed key if it starts with this many rows, whose keys average at most this gap.
pub const PACKED_KEY_ROWS: usize = 16_384;
const PACKED_KEY_GAP: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileRole {
    Data { level: i32, source: FileSource },
    Changelog,
}

/// What the files of one writer have in common.
#[derive(Clone)]
pub struct FileSpec {
    pub schema: Arc<TableSchema>,
    pub config: Arc<TableConfig>,
    pub directory: Path,
    pub environment: Arc<dyn Environment>,
    pub is_on_disk: bool,
    pub role: FileRole,
    pub files: NewFiles,
    pub pool: Arc<dyn MemoryPool>,
    /// The most that a file should hold in memory.
    pub memory_budget: usize,
}

impl FileSpec {
    fn row_group_bytes(&self) -> usize {
        self.memory_budget.min(self.config.files.block_size as usize)
    }

    /// How many rows like these to encode between two looks at the size.
    pub(super) fn step_rows(&self, columns: &[FileColumn]) -> usize {
        let bytes = self.row_group_bytes().min(self.config.target_file_size as usize) / 2;
        let bytes_per_row = columns.iter().map(FileColumn::bytes_per_row).sum::<usize>().max(1);
        let least = LEAST_STEP_ROWS.min(self.memory_budget / bytes_per_row).max(1);
        (bytes / bytes_per_row).clamp(least, STEP_ROWS)
    }
}

pub(super) struct UnfinishedFile {
    spec: FileSpec,
    name: String,
    fields: Vec<DataField>,
    /// Created when the first rows are encoded, since a sample of them decides the encodings.
    encoder: Option<ParquetEncoder>,
    pending: Vec<Vec<FileColumn>>,
    pending_rows: usize,
    /// The position of the column that is written a second time, as the packed key.
    packed: Option<usize>,
    indexes: FileIndexes,
}

impl UnfinishedFile {
    pub fn new(spec: &FileSpec, fields: Vec<DataField>) -> Self {
        let options = &spec.config.files;
        let prefix = match spec.role {
            FileRole::Data { .. } => &options.data_prefix,
            FileRole::Changelog => &options.changelog_prefix,
        };
        let name = format!("{prefix}{}-0.parquet", spec.environment.uuid());
        Self {
            indexes: FileIndexes::new(spec, &fields),
            spec: spec.clone(),
            name,
            pending: vec![Vec::new(); fields.len()],
            pending_rows: 0,
            fields,
            encoder: None,
            packed: None,
        }
    }

    /// Takes one column for each field, and holds them until `encode`.
    pub fn push(&mut self, columns: impl IntoIterator<Item = FileColumn>) {
        self.pending.iter_mut().zip(columns).for_each(|(pieces, column)| pieces.push(column));
        self.pending_rows += self.pending[0].last().map_or(0, FileColumn::rows);
    }

    pub fn pending_rows(&self) -> usize {
        self.pending_rows
    }

    /// The size of what was encoded so far.
    pub fn size(&self) -> usize {
        self.encoder.as_ref().map_or(0, ParquetEncoder::size)
    }

    pub fn held_bytes(&self) -> usize {
        self.encoder.as_ref().map_or(0, ParquetEncoder::open_size)
    }

    pub async fn encode(&mut self) -> Result<()> {
        if take(&mut self.pending_rows) == 0 {
            return Ok(());
        }
        let mut columns: Vec<_> = self.pending.iter_mut().map(take).collect();
        self.indexes.push(&columns)?;
        if self.encoder.is_none() {
            self.add_packed_key(&columns)?;
        }
        columns.extend(self.packed.map(|position| columns[position].clone()));
        let encoder = match self.encoder.take() {
            Some(encoder) => encoder,
            None => self.start(&columns)?,
        };
        let written = self.encoder.insert(encoder).write(columns).await;
        written.map_err(|error| self.named(error))
    }

    /// Adds the [`packed_key`] column, unless the file is too small to gain by it, or its keys lie
    /// too far apart to pack.
    fn add_packed_key(&mut self, columns: &[Vec<FileColumn>]) -> Result<()> {
        let Some((key, copy)) = packed_key::fields(&self.spec.schema) else { return Ok(()) };
        let position = self.fields.iter().position(|field| field.id == key.id);
        let is_wanted = self.spec.role != FileRole::Changelog && !self.spec.config.files.parquet_v2;
        let Some(position) = position.filter(|_| is_wanted) else {
            return Ok(());
        };
        let pieces = &columns[position];
        let rows: usize = pieces.iter().map(FileColumn::rows).sum();
        let filled = pieces.iter().filter(|piece| piece.rows() > 0);
        let ends = filled.clone().next().zip(filled.clone().next_back());
        let Some((first, last)) = ends.filter(|_| PACKED_KEY_ROWS <= rows) else { return Ok(()) };
        let value = |piece: &FileColumn, row| -> Result<i64> {
            let value = cast(&piece.slice(row, 1).to_array()?, &ArrowType::Int64)?;
            Ok(value.as_primitive::<Int64Type>().value(0))
        };
        if value(first, 0)?.abs_diff(value(last, last.rows() - 1)?) / rows as u64 <= PACKED_KEY_GAP
        {
            self.fields.push(copy);
            self.packed = Some(position);
        }
        Ok(())
    }

    fn start(&self, columns: &[Vec<FileColumn>]) -> Result<ParquetEncoder> {
        let spec = &self.spec;
        let path = Path::parse(format!("{}/{}", spec.directory, self.name))?;
        let compression = match spec.role {
            FileRole::Data { level, .. } => spec.config.files.compression_at(level),
            FileRole::Changelog => spec.config.files.changelog_compression,
        };
        let sample: Vec<_> = columns
            .iter()
            .filter_map(|pieces| pieces.iter().max_by_key(|piece| piece.rows()))
            .collect();
        let memory =
            MemoryConsumer::new("Paimon data file").with_can_spill(true).register(&spec.pool);
        let to = Destination {
            upload: Upload::new(spec.files.clone(), path, spec.row_group_bytes(), spec.is_on_disk),
            row_group_bytes: spec.row_group_bytes(),
            memory,
        };
        let keys = spec.schema.key_fields();
        ParquetEncoder::new(&self.fields, &keys, &sample, &spec.config.files, compression, to)
    }

    /// The entry of a file without keys that holds the table columns `described`.
    pub async fn finish(
        mut self,
        described: &[DataField],
    ) -> Result<(DataFileMeta, ParquetMetaData)> {
        self.encode().await?;
        let Some(encoder) = &mut self.encoder else {
            return internal_err!("a data file has no rows");
        };
        let (footer, size) = encoder.finish().await.map_err(|error| self.named(error))?;
        let (embedded_index, extra_files) = self.indexes.store(&self.spec, &self.name).await?;
        let (level, source) = match self.spec.role {
            FileRole::Data { level, source } => (level, source),
            FileRole::Changelog => (0, FileSource::Append),
        };
        let is_changelog = self.spec.role == FileRole::Changelog;
        let is_whole = described.len() == self.spec.schema.fields.len();
        let names = (!is_whole)
            .then(|| described.iter().map(|field| field.name.clone()).collect::<Vec<_>>());
        let meta = DataFileMeta {
            file_name: self.name,
            file_size: size as i64,
            row_count: footer.file_metadata().num_rows(),
            min_key: BinaryRow::empty(),
            max_key: BinaryRow::empty(),
            key_stats: SimpleStats::empty(),
            value_stats: file_stats(&footer, described, |field| {
                self.spec.config.stats.mode(field.id, level, is_changelog)
            })?,
            min_sequence_number: 0,
            max_sequence_number: 0,
            schema_id: self.spec.schema.id,
            level,
            extra_files,
            creation_time: Some(self.spec.environment.wall_time().and_utc().timestamp_millis()),
            delete_row_count: Some(0),
            embedded_index,
            file_source: Some(source),
            value_stats_cols: names.clone(),
            external_path: None,
            first_row_id: None,
            write_cols: names,
            write_cols_sequences: None,
            unknown: Vec::new(),
        };
        Ok((meta, footer))
    }

    /// The entry of a column file that joins `group` and supersedes all its members.
    pub async fn finish_in_group(self, group: GroupIdentity) -> Result<DataFileMeta> {
        let fields = self.fields.clone();
        let (meta, _) = self.finish(&fields).await?;
        if meta.row_count != group.rows {
            return exec_err!(
                "a new column file has {} rows, but its group has {}: nothing was changed",
                meta.row_count,
                group.rows
            );
        }
        Ok(DataFileMeta {
            first_row_id: Some(group.id),
            level: 0,
            min_sequence_number: group.next_sequence_number,
            max_sequence_number: group.next_sequence_number,
            ..meta
        })
    }

    fn named(&self, error: DataFusionError) -> DataFusionError {
        error.context(format!("cannot write {}/{}", self.spec.directory, self.name))
    }
}

/// What a new column file needs to know of the file group that it joins.
#[derive(Clone, Copy)]
pub(super) struct GroupIdentity {
    id: i64,
    rows: i64,
    next_sequence_number: i64,
}

impl GroupIdentity {
    pub fn of(key_file: &DataFileMeta, column_files: &[Arc<DataFileMeta>]) -> Self {
        let numbers = column_files.iter().map(|file| file.max_sequence_number);
        let newest = numbers.fold(key_file.max_sequence_number, i64::max);
        Self { id: key_file.group_id(), rows: key_file.row_count, next_sequence_number: newest + 1 }
    }
}

/// Writes new values of some columns for every row of an existing group.
pub struct ColumnFileWriter {
    file: UnfinishedFile,
    group: GroupIdentity,
}

impl ColumnFileWriter {
    pub fn new(
        spec: &FileSpec,
        fields: Vec<DataField>,
        key_file: &DataFileMeta,
        column_files: &[Arc<DataFileMeta>],
    ) -> Self {
        Self {
            file: UnfinishedFile::new(spec, fields),
            group: GroupIdentity::of(key_file, column_files),
        }
    }

    /// The batch has the writer's fields, in order and in their Arrow types.
    pub async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let columns: Vec<_> = batch.columns().iter().cloned().map(FileColumn::whole).collect();
        let step = self.file.spec.step_rows(&columns);
        self.file.push(columns);
        if self.file.pending_rows() >= step { self.file.encode().await } else { Ok(()) }
    }

    pub async fn finish(self) -> Result<Arc<DataFileMeta>> {
        self.file.finish_in_group(self.group).await.map(Arc::new)
    }
}
