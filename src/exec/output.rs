//! Turns the tasks of one partition into its stream of record batches.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion::physical_plan::sorts::streaming_merge::StreamingMergeBuilder;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt, stream};

use super::reading::{Batch, Batches, Reading};
use super::scan::ScanOrder;
use super::strategy::ReadStrategy;
use super::tasks::ScanTask;
use super::{masks, pieces, rows};
use crate::format::schema_change::stored_null;

/// A batch below this part of the batch size is joined with its neighbours.
const SMALL_BATCH: usize = 16;
/// The most that small batches hold while they wait, and that a column keeps alive to no purpose.
const MAX_HELD_BYTES: usize = 16 << 20;

pub fn stream(
    reading: &Arc<Reading>,
    streams: Vec<Vec<ScanTask>>,
    schema: &SchemaRef,
    metrics: BaselineMetrics,
) -> Result<SendableRecordBatchStream> {
    let streams = streams.into_iter().map(|tasks| OutputBatcher::stream(reading, tasks, schema));
    let streams: Vec<_> = streams.collect();
    let mut batches = match &reading.scan.order {
        ScanOrder::Sorted(ordering) if streams.len() > 1 => StreamingMergeBuilder::new()
            .with_streams(streams)
            .with_schema(Arc::clone(schema))
            .with_expressions(ordering)
            .with_metrics(BaselineMetrics::new(&ExecutionPlanMetricsSet::new(), 0))
            .with_batch_size(reading.budget.batch_rows)
            .with_fetch(reading.scan.fetch)
            .with_reservation(reading.reservation.new_empty())
            .build()?
            .boxed(),
        _ => stream::iter(streams).flatten().boxed(),
    };
    let measured = stream::poll_fn(move |context| {
        let _timer = metrics.elapsed_compute().timer();
        metrics.record_poll(batches.poll_next_unpin(context))
    });
    Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(Arc::clone(schema), measured))))
}

fn read_tasks(reading: &Arc<Reading>, tasks: Vec<ScanTask>) -> Batches {
    let strategy =
        |task: &ScanTask| ReadStrategy::of(&reading.scan, &reading.scan.sections[task.section]);
    // Plain tasks that follow each other are read as one, so that files are opened ahead.
    let steps = tasks.chunk_by(|a, b| [strategy(a), strategy(b)] == [ReadStrategy::Plain; 2]);
    let steps = steps.map(|tasks| (Arc::clone(reading), strategy(&tasks[0]), tasks.to_vec()));
    let start = |(reading, strategy, tasks): (_, _, Vec<ScanTask>)| async move {
        match strategy {
            ReadStrategy::Plain => Ok(pieces::read_tasks(reading, &tasks)),
            ReadStrategy::Masks | ReadStrategy::CachedMasksOrRows
                if let Some(rows) = masks::read_cached(&reading, &tasks[0]) =>
            {
                Ok(rows)
            }
            ReadStrategy::Masks => masks::read(reading, &tasks[0]).await,
            _ => rows::read(reading, &tasks[0]).await,
        }
    };
    stream::iter(steps.collect::<Vec<_>>()).then(start).try_flatten().boxed()
}

/// Stops at the scan's limit, and evens out the sizes of batches.
struct OutputBatcher {
    /// `None` once it has ended.
    batches: Option<Batches>,
    schema: SchemaRef,
    wanted: usize,
    batch_rows: usize,
    most_bytes: usize,
    small: Vec<RecordBatch>,
    small_rows: usize,
    small_bytes: usize,
    ready: VecDeque<RecordBatch>,
}

impl OutputBatcher {
    fn stream(
        reading: &Arc<Reading>,
        tasks: Vec<ScanTask>,
        schema: &SchemaRef,
    ) -> SendableRecordBatchStream {
        let output = Self {
            batches: Some(read_tasks(reading, tasks)),
            schema: Arc::clone(schema),
            wanted: reading.scan.fetch.unwrap_or(usize::MAX),
            batch_rows: reading.budget.batch_rows,
            most_bytes: MAX_HELD_BYTES.min(reading.budget.bytes / 8),
            small: Vec::new(),
            small_rows: 0,
            small_bytes: 0,
            ready: VecDeque::new(),
        };
        let batches = stream::try_unfold(output, Self::next);
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(schema), batches))
    }

    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        while self.ready.is_empty()
            && let Some(batches) = &mut self.batches
        {
            let batch = if self.wanted == 0 { None } else { batches.try_next().await? };
            match batch {
                Some(batch) => self.push(batch)?,
                None => {
                    self.batches = None;
                    self.flush()?;
                }
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(self.ready.pop_front().map(|batch| (batch, self)))
    }

    fn push(&mut self, mut batch: Batch) -> Result<()> {
        // A merge of many runs yields more than a batch at a step.
        let parts = batch.rows.div_ceil(self.batch_rows);
        for part in (1..=parts).rev() {
            let part = batch.take_front((batch.rows / part).min(self.wanted));
            self.wanted -= part.rows;
            if part.rows > 0 {
                self.push_part(part)?;
            }
        }
        Ok(())
    }

    fn push_part(&mut self, Batch { mut columns, rows }: Batch) -> Result<()> {
        let is_small = rows < self.batch_rows / SMALL_BATCH && !columns.is_empty();
        // A string points into its page, and a few strings must not keep many pages alive.
        let most_pinned = if is_small { 0 } else { self.most_bytes };
        for (column, field) in columns.iter_mut().zip(self.schema.fields()) {
            if !field.is_nullable() && column.null_count() > 0 {
                return Err(stored_null(field.name()));
            }
            if let Some(strings) = column.as_string_view_opt()
                && strings.get_buffer_memory_size() > most_pinned
                && strings.get_buffer_memory_size() > 2 * strings.total_buffer_bytes_used()
            {
                *column = Arc::new(strings.gc());
            }
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let part = RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options)?;
        if !is_small
            || self.small_rows + rows > self.batch_rows
            || self.small_bytes > self.most_bytes
        {
            self.flush()?;
        }
        if is_small {
            self.small_rows += rows;
            self.small_bytes += part.get_array_memory_size();
            self.small.push(part);
        } else {
            self.ready.push_back(part);
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        if !self.small.is_empty() {
            self.ready.push_back(concat_batches(&self.schema, &std::mem::take(&mut self.small))?);
            (self.small_rows, self.small_bytes) = (0, 0);
        }
        Ok(())
    }
}
