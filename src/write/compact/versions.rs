//! Reads every version of each key, unfolded, for the few decisions that depend on their order.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::UInt32Type;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr, expressions};
use datafusion::physical_plan::EmptyRecordBatchStream;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion::physical_plan::sorts::streaming_merge::StreamingMergeBuilder;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use super::BucketCompaction;
use super::lookup::rows_with_keys_of;
use crate::merge::engine::{Merger, VersionRows, Versions};
use crate::merge::sort::sort_by_key;
use crate::read::{ReadRequest, ScanColumn};
use crate::table::split::{FileGroup, Section};

/// The versions of one section, by key and then by sequence number.
pub struct VersionReader {
    merged: SendableRecordBatchStream,
    key_positions: Vec<usize>,
    width: usize,
    /// The versions of the last key so far, of which more may follow.
    rest: Option<RecordBatch>,
}

/// Whole keys. The columns are the fields that were asked for, the sequence number, the kind, and
/// the level of the version's file.
pub struct KeyVersions {
    pub batch: RecordBatch,
    sources: [VersionRows; 1],
    rows: Vec<(usize, usize)>,
    key_ends: Vec<usize>,
}

impl KeyVersions {
    pub fn versions(&self) -> Versions<'_> {
        Versions { sources: &self.sources, rows: &self.rows, key_ends: &self.key_ends }
    }
}

impl VersionReader {
    /// `fields` include the key.
    pub async fn open(
        job: &BucketCompaction,
        groups: &[FileGroup],
        section: &Section,
        fields: &[i32],
    ) -> Result<Self> {
        let mut streams = Vec::new();
        for run in &section.runs {
            let run = run.iter().map(|&index| groups[index].clone()).collect();
            streams.push(with_levels(job, run, fields).await?);
        }
        let keys = job.table.schema().key_fields();
        let key_positions =
            keys.iter().filter_map(|key| fields.iter().position(|id| *id == key.id)).collect_vec();
        let (schema, width) = (streams[0].schema(), fields.len());
        let order = key_positions.iter().chain([&width]).map(|&position| {
            let column = expressions::Column::new(schema.field(position).name(), position);
            PhysicalSortExpr::new_default(Arc::new(column))
        });
        let order = LexOrdering::new(order).ok_or_else(|| internal_datafusion_err!("no order"))?;
        let in_section = section.runs.iter().flatten().map(|&index| groups[index].clone());
        let split = job.split.with_groups(in_section.collect());
        let request = job.stored_columns(true);
        let batch_rows = crate::read::batch_rows(&job.table, split, request, &job.context).await?;
        let merged = StreamingMergeBuilder::new()
            .with_streams(streams)
            .with_schema(schema)
            .with_expressions(&order)
            .with_metrics(BaselineMetrics::new(&ExecutionPlanMetricsSet::new(), 0))
            .with_batch_size(batch_rows)
            .with_reservation(MemoryConsumer::new("versions").register(job.context.memory_pool()))
            .build()?;
        Ok(Self { merged, key_positions, width, rest: None })
    }

    pub async fn next(&mut self) -> Result<Option<KeyVersions>> {
        let (batch, is_last) = match (self.rest.take(), self.merged.try_next().await?) {
            (Some(rest), Some(next)) => (concat_batches(next.schema_ref(), [&rest, &next])?, false),
            (None, Some(next)) => (next, false),
            (Some(rest), None) => (rest, true),
            (None, None) => return Ok(None),
        };
        let keys = self.key_positions.iter().map(|&key| batch.column(key).clone()).collect_vec();
        let sorted = sort_by_key(&keys, (0..batch.num_rows() as u32).collect())?;
        let mut key_ends = sorted.key_ends.unwrap_or_else(|| (1..=batch.num_rows()).collect());
        if is_last {
            self.merged = Box::pin(EmptyRecordBatchStream::new(batch.schema()));
        } else {
            key_ends.pop();
            let whole = key_ends.last().copied().unwrap_or(0);
            self.rest = Some(batch.slice(whole, batch.num_rows() - whole));
        }
        let rows = (0..key_ends.last().copied().unwrap_or(0)).map(|row| (0, row)).collect();
        let kinds = Some(batch.column(self.width + 1).as_primitive().clone());
        let sources = [VersionRows { columns: batch.columns()[..self.width].to_vec(), kinds }];
        Ok(Some(KeyVersions { batch, sources, rows, key_ends }))
    }
}

/// The rows of one run, with each group's index replaced by its level.
async fn with_levels(
    job: &BucketCompaction,
    run: Vec<FileGroup>,
    fields: &[i32],
) -> Result<SendableRecordBatchStream> {
    let levels = run.iter().map(|group| group.level() as u32).collect_vec();
    let columns = fields.iter().map(|&id| ScanColumn::Field(id));
    let columns =
        columns.chain([ScanColumn::SequenceNumber, ScanColumn::ValueKind, ScanColumn::Group]);
    let request =
        ReadRequest { merge: false, keep_retractions: true, ..ReadRequest::new(columns.collect()) };
    let rows = job.read(run, request).await?;
    let schema = rows.schema();
    let rows = rows.map(move |batch| {
        let (schema, mut columns, _) = batch?.into_parts();
        let last = columns.len() - 1;
        let groups = columns[last].as_primitive::<UInt32Type>();
        columns[last] =
            Arc::new(groups.unary::<_, UInt32Type>(|group| levels[group as usize])) as ArrayRef;
        Ok(RecordBatch::try_new(schema, columns)?)
    });
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema, rows)))
}

/// Whether a version that lies below `deepest_level` is ordered between two that do not.
pub async fn older_runs_interleave(job: &BucketCompaction, deepest_level: i32) -> Result<bool> {
    let (schema, config) = (job.table.schema(), job.table.config());
    let (mut groups, below): (Vec<_>, Vec<_>) =
        job.split.groups.iter().cloned().partition(|group| group.level() <= deepest_level);
    let older = rows_with_keys_of(job, &groups, &below).await?;
    groups.extend(older);
    let keys = schema.key_fields().iter().map(|key| key.id).collect_vec();
    let fields = Merger::required_fields(config, &keys);
    let merger = Merger::new(schema, config, &fields)?;
    for section in job.split.with_groups(groups.clone()).sections() {
        if section.runs.len() < 3 || section.groups().all(|g| groups[g].level() <= deepest_level) {
            continue;
        }
        let mut reader = VersionReader::open(job, &groups, &section, &fields).await?;
        while let Some(keys) = reader.next().await? {
            let levels = keys.batch.column(fields.len() + 2).as_primitive::<UInt32Type>();
            let is_older = |(_, row): (usize, usize)| levels.value(row) as i32 > deepest_level;
            if merger.interleaves(&keys.versions(), is_older)? {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
