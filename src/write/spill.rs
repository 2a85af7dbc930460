//! Holds rows that cannot be stored yet: in memory, then on disk.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SpillFile, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::TryStreamExt;
use parking_lot::Mutex;

use super::files::memory_limit;

/// The most that a store keeps in memory, and never more than an eighth of the memory limit.
const MOST_IN_MEMORY: usize = 512 << 20;

pub struct SpillStore {
    context: Arc<TaskContext>,
    quota: usize,
    memory: Arc<MemoryReservation>,
    file: Mutex<Option<BatchFile>>,
}

/// A batch that can be read any number of times.
pub enum HeldBatch {
    Memory { batch: RecordBatch, size: usize, memory: Arc<MemoryReservation> },
    Disk { file: Arc<SpillReader>, offset: u64, length: usize },
}

/// Batches one after the other, each as an IPC stream of its own.
pub struct BatchFile {
    writer: Box<dyn Write + Send>,
    reader: Arc<SpillReader>,
    length: u64,
}

pub struct SpillReader {
    file: Mutex<File>,
    /// DataFusion counts the file towards its limit until this is dropped.
    _counted: Option<Arc<dyn SpillFile>>,
}

impl BatchFile {
    /// A file that even a crash does not leave behind.
    pub fn unnamed() -> Result<Self> {
        let (reader, name) = tempfile::NamedTempFile::new()?.into_parts();
        let writer = Box::new(File::options().append(true).open(&name)?);
        Ok(Self {
            writer,
            reader: Arc::new(SpillReader { file: Mutex::new(reader), _counted: None }),
            length: 0,
        })
    }

    fn counted(context: &TaskContext) -> Result<Self> {
        let file = context.runtime_env().disk_manager.create_tmp_file("holding changed rows")?;
        let writer = Box::new(file.open_writer()?);
        let path = file
            .path()
            .ok_or_else(|| exec_datafusion_err!("changed rows can spill only to local files"))?;
        let reader = SpillReader { file: Mutex::new(File::open(path)?), _counted: Some(file) };
        Ok(Self { writer, reader: Arc::new(reader), length: 0 })
    }

    pub fn append(&mut self, batch: &RecordBatch) -> Result<HeldBatch> {
        let mut encoder = StreamWriter::try_new(vec![], batch.schema_ref())?;
        encoder.write(batch)?;
        let bytes = encoder.into_inner()?;
        self.writer.write_all(&bytes)?;
        self.writer.flush()?;
        let offset = self.length;
        self.length += bytes.len() as u64;
        Ok(HeldBatch::Disk { file: Arc::clone(&self.reader), offset, length: bytes.len() })
    }
}

impl SpillStore {
    pub fn new(context: &Arc<TaskContext>) -> SpillStore {
        SpillStore {
            context: context.clone(),
            quota: MOST_IN_MEMORY.min(memory_limit(context) / 8),
            memory: Arc::new(MemoryConsumer::new("row changes").register(context.memory_pool())),
            file: Mutex::default(),
        }
    }

    pub fn hold(&self, batch: &RecordBatch) -> Result<HeldBatch> {
        let batch = without_unused_bytes(batch)?;
        let size = batch.get_array_memory_size();
        if self.memory.size() + size <= self.quota && self.memory.try_grow(size).is_ok() {
            return Ok(HeldBatch::Memory { batch, size, memory: self.memory.clone() });
        }
        match &mut *self.file.lock() {
            Some(file) => file.append(&batch),
            none => none.insert(BatchFile::counted(&self.context)?).append(&batch),
        }
    }

    /// Sorts by the first `width` columns, as Paimon orders keys.
    pub async fn sort(&self, chunks: Vec<HeldBatch>, width: usize) -> Result<Vec<HeldBatch>> {
        let Some(first) = chunks.first() else { return Ok(chunks) };
        let schema = first.read()?.schema();
        // Each chunk is given up as the sort takes it.
        let unsorted = futures::stream::iter(chunks.into_iter().map(|chunk| chunk.read()));
        let order = (0..width).map(|place| (place, Default::default()));
        let unsorted = Box::pin(RecordBatchStreamAdapter::new(schema, unsorted));
        let sorted = super::sort::sorted(unsorted, order, self.sort_context())?;
        sorted.and_then(|batch| std::future::ready(self.hold(&batch))).try_collect().await
    }

    /// A sort sets memory aside for merging its spills, by default more than a small limit has.
    fn sort_context(&self) -> Arc<TaskContext> {
        let config = self.context.session_config().clone();
        let reserved = config.options().execution.sort_spill_reservation_bytes.min(self.quota);
        let config = config.with_sort_spill_reservation_bytes(reserved);
        Arc::new(
            TaskContext::default()
                .with_session_config(config)
                .with_runtime(self.context.runtime_env()),
        )
    }
}

/// A few strings would otherwise keep all the pages that they point into.
pub fn without_unused_bytes(batch: &RecordBatch) -> Result<RecordBatch> {
    if batch.num_columns() == 0 {
        return Ok(batch.clone());
    }
    let compact = |column: &ArrayRef| -> ArrayRef {
        match (column.as_string_view_opt(), column.as_binary_view_opt()) {
            (Some(strings), _) => Arc::new(strings.gc()),
            (_, Some(bytes)) => Arc::new(bytes.gc()),
            _ => Arc::clone(column),
        }
    };
    Ok(RecordBatch::try_new(batch.schema(), batch.columns().iter().map(compact).collect())?)
}

impl HeldBatch {
    pub fn read(&self) -> Result<RecordBatch> {
        let (file, offset, mut bytes) = match self {
            HeldBatch::Memory { batch, .. } => return Ok(batch.clone()),
            HeldBatch::Disk { file, offset, length } => (file, *offset, vec![0; *length]),
        };
        {
            let mut file = file.file.lock();
            file.seek(SeekFrom::Start(offset))?;
            file.read_exact(&mut bytes)?;
        }
        let batch = StreamReader::try_new(bytes.as_slice(), None)?.next();
        Ok(batch.ok_or_else(|| exec_datafusion_err!("a spill file is damaged"))??)
    }
}

impl Drop for HeldBatch {
    fn drop(&mut self) {
        if let HeldBatch::Memory { size, memory, .. } = self {
            memory.shrink(*size);
        }
    }
}
