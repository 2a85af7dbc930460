//! Holds rows that cannot be stored yet: in memory, then on disk.

use std::fmt;
use std::fs::File;
use std::io::{BufReader, Seek, SeekFrom, Write};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, SpillFile, SpillWriter, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::TryStreamExt;
use parking_lot::Mutex;

use super::files::memory_limit;

/// The most that a stage keeps in memory, and never more than an eighth of the memory limit.
const MOST_IN_MEMORY: usize = 512 << 20;

pub struct Stage {
    context: Arc<TaskContext>,
    quota: usize,
    memory: Arc<MemoryReservation>,
    spill: Mutex<Option<Spill>>,
}

struct Spill {
    file: Arc<dyn SpillFile>,
    writer: Box<dyn SpillWriter>,
    length: u64,
}

/// A batch that can be read any number of times.
pub enum Chunk {
    Memory { batch: RecordBatch, size: usize, memory: Arc<MemoryReservation> },
    Disk { file: Arc<dyn SpillFile>, offset: u64 },
}

impl Stage {
    pub fn new(context: &Arc<TaskContext>) -> Stage {
        Stage {
            context: context.clone(),
            quota: MOST_IN_MEMORY.min(memory_limit(context) / 8),
            memory: Arc::new(MemoryConsumer::new("row changes").register(context.memory_pool())),
            spill: Mutex::default(),
        }
    }

    pub fn hold(&self, batch: &RecordBatch) -> Result<Chunk> {
        let batch = without_unused_bytes(batch)?;
        let size = batch.get_array_memory_size();
        if self.memory.size() + size <= self.quota && self.memory.try_grow(size).is_ok() {
            return Ok(Chunk::Memory { batch, size, memory: self.memory.clone() });
        }
        let mut encoder = StreamWriter::try_new(vec![], batch.schema_ref())?;
        encoder.write(&batch)?;
        let bytes = encoder.into_inner()?;
        let mut spill = self.spill.lock();
        let spill = match &mut *spill {
            Some(spill) => spill,
            none => {
                let file = self
                    .context
                    .runtime_env()
                    .disk_manager
                    .create_tmp_file("holding changed rows")?;
                none.insert(Spill { writer: file.open_writer()?, file, length: 0 })
            }
        };
        spill.writer.write_all(&bytes)?;
        spill.writer.flush()?;
        let offset = spill.length;
        spill.length += bytes.len() as u64;
        Ok(Chunk::Disk { file: spill.file.clone(), offset })
    }

    /// Sorts by the first `width` columns, as Paimon orders keys.
    pub async fn sort(&self, chunks: Vec<Chunk>, width: usize) -> Result<Vec<Chunk>> {
        let Some(first) = chunks.first() else { return Ok(chunks) };
        let schema = first.read()?.schema();
        let columns = schema.fields().iter().take(width).enumerate();
        let columns = columns.map(|(index, field)| Arc::new(Column::new(field.name(), index)));
        let Some(order) =
            LexOrdering::new(columns.map(|column| PhysicalSortExpr::new_default(column)))
        else {
            return Ok(chunks);
        };
        let unsorted = Arc::new(Unsorted { schema: schema.clone(), chunks: Mutex::new(chunks) });
        let unsorted =
            StreamingTableExec::try_new(schema.clone(), vec![unsorted], None, [], false, None)?;
        let sorted = SortExec::new(order, Arc::new(unsorted)).execute(0, self.sort_context())?;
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

/// A few rows of a string column would otherwise keep all the bytes of the batch they came from.
fn without_unused_bytes(batch: &RecordBatch) -> Result<RecordBatch> {
    let compact = |column: &ArrayRef| match column.as_string_view_opt() {
        Some(strings) => Arc::new(strings.gc()) as ArrayRef,
        None => column.clone(),
    };
    Ok(RecordBatch::try_new(batch.schema(), batch.columns().iter().map(compact).collect())?)
}

impl Chunk {
    pub fn read(&self) -> Result<RecordBatch> {
        let (file, offset) = match self {
            Chunk::Memory { batch, .. } => return Ok(batch.clone()),
            Chunk::Disk { file, offset } => (file, *offset),
        };
        let path = file
            .path()
            .ok_or_else(|| exec_datafusion_err!("changed rows can spill only to local files"))?;
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(offset))?;
        let batch = StreamReader::try_new(BufReader::new(file), None)?.next();
        Ok(batch.ok_or_else(|| {
            exec_datafusion_err!("the spill file {} is cut short", path.display())
        })??)
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        if let Chunk::Memory { size, memory, .. } = self {
            memory.shrink(*size);
        }
    }
}

/// Gives up each chunk as the sort takes it.
struct Unsorted {
    schema: SchemaRef,
    chunks: Mutex<Vec<Chunk>>,
}

impl fmt::Debug for Unsorted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Unsorted")
    }
}

impl PartitionStream for Unsorted {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches =
            std::mem::take(&mut *self.chunks.lock()).into_iter().map(|chunk| chunk.read());
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), futures::stream::iter(batches)))
    }
}
