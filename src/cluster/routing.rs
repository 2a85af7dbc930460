//! Shuffles rows so that one task writes each bucket, and sees its rows in their order.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array, UInt64Array};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::compute::kernels::cmp::eq;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt32Type, UInt64Type};
use datafusion::common::hash_utils::create_hashes;
use datafusion::common::{Result, ScalarValue, internal_datafusion_err, internal_err};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::repartition::{REPARTITION_RANDOM_STATE, RepartitionExec};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning};
use futures::StreamExt;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Plan;
use super::remote_task::{RemoteTask, RemoteTaskExec};
use crate::format::binary_row::hash_rows;
use crate::format::bucket::bucket_of;
use crate::format::fit::fit;
use crate::format::manifest::BucketId;
use crate::format::options::BucketMode;
use crate::format::types::DataField;
use crate::merge::keys::with_one_nan;
use crate::table::Table;

const TASK: &str = "_TASK";
const PLACE: &str = "_PLACE";
/// A place is an input partition, and in this many low bits a row of it.
const ROW_BITS: u32 = 44;

/// What one writer must have to itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Spread {
    Nothing,
    Bucket,
    /// Its hash index assigns the buckets.
    Partition,
    Table,
}

impl Spread {
    pub fn of(table: &Table) -> Self {
        match table.config().bucket_mode {
            BucketMode::Unaware => Self::Nothing,
            BucketMode::Fixed { .. } => Self::Bucket,
            BucketMode::Dynamic => Self::Partition,
            _ => Self::Table,
        }
    }

    pub fn useful_tasks(self, table: &Table, at_most: usize) -> usize {
        let is_partitioned = !table.schema().partition_keys.is_empty();
        let units = match (self, table.config().bucket_mode) {
            (Self::Table, _) => 1,
            (Self::Nothing, _) => at_most,
            _ if is_partitioned => at_most,
            (_, BucketMode::Fixed { count, .. }) => count as usize,
            _ => 1,
        };
        units.min(at_most).max(1)
    }

    /// The task that [`Routing`] gives the new rows of this bucket.
    pub fn task_of(self, table: &Table, id: &BucketId, tasks: usize) -> Result<usize> {
        let fields = table.schema().partition_fields();
        let values: Vec<_> =
            id.partition.values(&fields)?.iter().map(ScalarValue::to_array).try_collect()?;
        let bucket = if self == Self::Bucket { id.bucket } else { 0 };
        Ok(task(partition_hashes(&values, &fields, 1)?[0], bucket, tasks))
    }
}

/// Neighbouring buckets go to neighbouring tasks, so that even a few are shared out evenly.
fn task(partition_hash: i32, bucket: i32, tasks: usize) -> usize {
    (i64::from(partition_hash) + i64::from(bucket)).rem_euclid(tasks as i64) as usize
}

fn partition_hashes(columns: &[ArrayRef], fields: &[DataField], rows: usize) -> Result<Vec<i32>> {
    if fields.is_empty() { Ok(vec![0; rows]) } else { hash_rows(columns, fields, rows) }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Routing {
    spread: Spread,
    /// For each task, a value that the shuffle hashes to it.
    tokens: Vec<u32>,
    /// `None` where the input is simply the table's columns.
    changes: Option<ChangeRouting>,
}

/// The rows of an UPDATE, DELETE or MERGE, which begin with their clause and their file group.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChangeRouting {
    pub task_of_group: Vec<usize>,
    /// Each clause that inserts, and where the table's columns begin in its rows.
    pub inserts: Vec<(u32, usize)>,
}

impl Routing {
    /// The same rows, in one partition for each task.
    pub fn shuffle(
        table: &Table,
        rows: Plan,
        (spread, tasks): (Spread, usize),
        changes: Option<ChangeRouting>,
    ) -> Result<Plan> {
        if tasks == 1 {
            let is_single = rows.output_partitioning().partition_count() == 1;
            return Ok(if is_single { rows } else { Arc::new(CoalescePartitionsExec::new(rows)) });
        }
        let rows = uncoalesced(rows);
        let token = Arc::new(Column::new(TASK, rows.schema().fields().len()));
        let routing = Self { spread, tokens: tokens(tasks)?, changes };
        let marked = RemoteTaskExec::over(table, RemoteTask::Route(routing), rows);
        let shuffled = RepartitionExec::try_new(marked, Partitioning::Hash(vec![token], tasks))?;
        Ok(RemoteTaskExec::over(table, RemoteTask::Receive, Arc::new(shuffled)))
    }

    pub(super) fn mark(
        &self,
        table: &Table,
        partition: usize,
        rows: SendableRecordBatchStream,
    ) -> SendableRecordBatchStream {
        let (routing, table, schema) = (self.clone(), table.clone(), with_marks(&rows.schema()));
        let (marked_schema, mut place) = (Arc::clone(&schema), (partition as u64) << ROW_BITS);
        let marked = rows.map(move |batch| {
            let batch = batch?;
            let tasks = routing.tasks(&table, &batch, partition)?;
            let tokens = UInt32Array::from_iter_values(tasks.iter().map(|&at| routing.tokens[at]));
            let places = UInt64Array::from_iter_values(place..place + tasks.len() as u64);
            place += tasks.len() as u64;
            let marks: [ArrayRef; 2] = [Arc::new(tokens), Arc::new(places)];
            let columns = batch.columns().iter().cloned().chain(marks).collect();
            Ok(RecordBatch::try_new(Arc::clone(&marked_schema), columns)?)
        });
        Box::pin(RecordBatchStreamAdapter::new(schema, marked))
    }

    fn tasks(&self, table: &Table, batch: &RecordBatch, partition: usize) -> Result<Vec<usize>> {
        let Some(changes) = &self.changes else {
            return self.tasks_of_new_rows(table, batch.columns(), partition);
        };
        let stored = |group: Option<u32>| changes.task_of_group.get(group? as usize).copied();
        let groups = batch.column(1).as_primitive::<UInt32Type>();
        let mut tasks = groups.iter().map(|group| stored(group).unwrap_or(0)).collect_vec();
        for &(clause, start) in &changes.inserts {
            let taken = eq(batch.column(0), &UInt32Array::new_scalar(clause))?;
            let rows = filter_record_batch(batch, &taken)?;
            let found = self.tasks_of_new_rows(table, &rows.columns()[start..], partition)?;
            taken.values().set_indices().zip(found).for_each(|(row, task)| tasks[row] = task);
        }
        Ok(tasks)
    }

    /// `columns` begins with the table's, in any types that fit.
    fn tasks_of_new_rows(
        &self,
        table: &Table,
        columns: &[ArrayRef],
        input_partition: usize,
    ) -> Result<Vec<usize>> {
        let (schema, tasks) = (table.schema(), self.tokens.len());
        let rows = columns.first().map_or(0, |column| column.len());
        if self.spread == Spread::Nothing || rows == 0 {
            return Ok(vec![input_partition % tasks; rows]);
        }
        let stored = |fields: &[DataField]| -> Result<Vec<_>> {
            let column = |field: &DataField| {
                let values = schema.position_of(field.id).and_then(|at| columns.get(at));
                let values = values.ok_or_else(|| internal_datafusion_err!("no {}", field.name))?;
                let values = fit(values, field)?;
                Ok(if schema.places_rows(&field.name) { with_one_nan(&values) } else { values })
            };
            fields.iter().map(column).collect()
        };
        let buckets = match table.config().bucket_mode {
            BucketMode::Fixed { count, function } => {
                let key = table.config().bucket_key.iter();
                let key = key.filter_map(|&id| schema.field_by_id(id).cloned()).collect_vec();
                bucket_of(function, count, &stored(&key)?, &key, rows)?
            }
            _ => vec![0; rows],
        };
        let fields = schema.partition_fields();
        let hashes = partition_hashes(&stored(&fields)?, &fields, rows)?;
        Ok(hashes
            .into_iter()
            .zip(buckets)
            .map(|(hash, bucket)| task(hash, bucket, tasks))
            .collect())
    }
}

impl fmt::Display for Routing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.spread {
            Spread::Nothing => "file",
            Spread::Bucket => "bucket",
            Spread::Partition => "partition",
            Spread::Table => "table",
        })
    }
}

/// The partitions of a query, before any node that only joins them.
pub fn uncoalesced(rows: Plan) -> Plan {
    match rows.downcast_ref::<CoalescePartitionsExec>() {
        Some(all) if all.fetch().is_none() => Arc::clone(all.input()),
        _ => rows,
    }
}

/// Hashing the tasks' own numbers would leave a third of them idle. Only the balance depends on
/// the shuffle hashing as DataFusion does.
fn tokens(tasks: usize) -> Result<Vec<u32>> {
    const CANDIDATES_PER_TASK: usize = 32;
    let mut hashes = vec![0; tasks * CANDIDATES_PER_TASK];
    let candidates: ArrayRef = Arc::new(UInt32Array::from_iter_values(0..hashes.len() as u32));
    create_hashes(&[candidates], REPARTITION_RANDOM_STATE.random_state(), &mut hashes)?;
    let mut tokens = vec![0; tasks];
    for (hash, candidate) in hashes.into_iter().zip(0..) {
        tokens[(hash % tasks as u64) as usize] = candidate;
    }
    Ok(tokens)
}

pub(super) fn with_marks(schema: &Schema) -> SchemaRef {
    let marks = [(TASK, DataType::UInt32), (PLACE, DataType::UInt64)];
    let marks = marks.map(|(name, kind)| Arc::new(Field::new(name, kind, false)));
    // A query's rows may hold NULLs that its schema denies. The writer names their column.
    let fields = schema.fields().iter().map(|field| Field::clone(field).with_nullable(true).into());
    Arc::new(Schema::new(fields.chain(marks).collect_vec()))
}

pub(super) fn without_marks(schema: &Schema) -> SchemaRef {
    Arc::new(Schema::new(schema.fields().iter().dropping_back(2).cloned().collect_vec()))
}

/// The later row of a key wins. A shuffle keeps the order of each input partition without
/// promising to, so that is checked.
pub(super) fn unmark(rows: SendableRecordBatchStream) -> SendableRecordBatchStream {
    let schema = without_marks(&rows.schema());
    let (width, mut latest) = (schema.fields().len(), HashMap::new());
    let unmarked = rows.map(move |batch| {
        let batch = batch?;
        let places = batch.column(width + 1).as_primitive::<UInt64Type>().values();
        for run in places.chunk_by(|one, next| one < next && one >> ROW_BITS == next >> ROW_BITS) {
            let before = latest.insert(run[0] >> ROW_BITS, run[run.len() - 1]);
            if before >= Some(run[0]) {
                return internal_err!("a shuffle repeated rows or changed their order");
            }
        }
        Ok(batch.project(&(0..width).collect_vec())?)
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, unmarked))
}
