//! Walks through the target's rows and the stage's side by side, in the order of their keys.

use std::cmp::Ordering;

use datafusion::arrow::array::{
    Array, ArrayRef, BooleanArray, RecordBatch, UInt32Array, make_comparator,
};
use datafusion::arrow::compute::kernels::cmp::distinct;
use datafusion::arrow::compute::{
    SortOptions, and, filter_record_batch, is_not_null, not, or, take_record_batch,
};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::Result;
use futures::TryStreamExt;
use futures::stream::BoxStream;

pub type SortedBatches = BoxStream<'static, Result<RecordBatch>>;

/// How rows are compared. Columns are given by index.
#[derive(Clone)]
pub struct Criteria {
    /// Rows with equal keys are paired off, so without a primary key this is all that is compared.
    pub key: Vec<usize>,
    pub values: Vec<usize>,
    /// Whether a NULL in the source leaves the target's value as it is.
    pub ignores_nulls: bool,
}

/// The outcome for some of the keys.
pub struct CompareStep {
    pub missing: RecordBatch,
    pub extra: RecordBatch,
    /// Pairs of rows with one key, and which of them differ.
    pub stored: RecordBatch,
    pub wanted: RecordBatch,
    pub differs: BooleanArray,
}

impl CompareStep {
    /// The stored rows that differ, and what they should be.
    pub fn different(&self) -> Result<(RecordBatch, RecordBatch)> {
        Ok((
            filter_record_batch(&self.stored, &self.differs)?,
            filter_record_batch(&self.wanted, &self.differs)?,
        ))
    }

    pub fn equal(&self) -> Result<RecordBatch> {
        Ok(filter_record_batch(&self.stored, &not(&self.differs)?)?)
    }
}

/// A merge of the target's rows (`stored`) with the stage's (`wanted`), both sorted by key.
pub struct Comparison {
    criteria: Criteria,
    converter: RowConverter,
    stored: SideCursor,
    wanted: SideCursor,
}

struct SideCursor {
    /// `None` once the stream has ended.
    batches: Option<SortedBatches>,
    batch: RecordBatch,
    keys: Rows,
    next: usize,
}

impl Comparison {
    /// Both streams must have `schema`.
    pub fn new(
        stored: SortedBatches,
        wanted: SortedBatches,
        schema: &SchemaRef,
        criteria: Criteria,
    ) -> Result<Self> {
        let fields = criteria
            .key
            .iter()
            .map(|place| SortField::new(schema.field(*place).data_type().clone()));
        let converter = RowConverter::new(fields.collect())?;
        let side = |batches| SideCursor {
            batches: Some(batches),
            batch: RecordBatch::new_empty(schema.clone()),
            keys: converter.empty_rows(0, 0),
            next: 0,
        };
        Ok(Self { stored: side(stored), wanted: side(wanted), criteria, converter })
    }

    pub async fn next(&mut self) -> Result<Option<CompareStep>> {
        let (stored, wanted) = (&mut self.stored, &mut self.wanted);
        stored.fill(&self.converter, &self.criteria.key).await?;
        wanted.fill(&self.converter, &self.criteria.key).await?;
        let [mut missing, mut extra, mut left, mut right] = [const { Vec::new() }; 4];
        loop {
            let order = match (stored.is_used_up(), wanted.is_used_up()) {
                (false, false) => stored.keys.row(stored.next).cmp(&wanted.keys.row(wanted.next)),
                (false, true) if wanted.batches.is_none() => Ordering::Less,
                (true, false) if stored.batches.is_none() => Ordering::Greater,
                _ => break,
            };
            match order {
                Ordering::Less => extra.push(stored.step()),
                Ordering::Greater => missing.push(wanted.step()),
                Ordering::Equal => {
                    left.push(stored.step());
                    right.push(wanted.step());
                }
            }
        }
        if missing.is_empty() && extra.is_empty() && left.is_empty() {
            return Ok(None);
        }
        let (missing, extra, stored, wanted) =
            (wanted.rows(missing)?, stored.rows(extra)?, stored.rows(left)?, wanted.rows(right)?);
        let mut differs = BooleanArray::from(vec![false; stored.num_rows()]);
        for place in &self.criteria.values {
            let mut is_unequal = unequal(stored.column(*place), wanted.column(*place))?;
            if self.criteria.ignores_nulls {
                is_unequal = and(&is_unequal, &is_not_null(wanted.column(*place))?)?;
            }
            differs = or(&differs, &is_unequal)?;
        }
        Ok(Some(CompareStep { missing, extra, stored, wanted, differs }))
    }
}

impl SideCursor {
    fn is_used_up(&self) -> bool {
        self.next == self.batch.num_rows()
    }

    fn step(&mut self) -> u32 {
        self.next += 1;
        self.next as u32 - 1
    }

    async fn fill(&mut self, converter: &RowConverter, key: &[usize]) -> Result<()> {
        while self.is_used_up()
            && let Some(batches) = &mut self.batches
        {
            let Some(batch) = batches.try_next().await? else {
                self.batches = None;
                break;
            };
            self.keys = converter.convert_columns(batch.project(key)?.columns())?;
            (self.batch, self.next) = (batch, 0);
        }
        Ok(())
    }

    fn rows(&self, rows: Vec<u32>) -> Result<RecordBatch> {
        let first = rows.first().map_or(0, |row| *row as usize);
        let last = rows.last().map_or(0, |row| *row as usize + 1);
        match last - first == rows.len() {
            true => Ok(self.batch.slice(first, rows.len())),
            false => Ok(take_record_batch(&self.batch, &UInt32Array::from(rows))?),
        }
    }
}

fn unequal(old: &ArrayRef, new: &ArrayRef) -> Result<BooleanArray> {
    if !old.data_type().is_nested() {
        return Ok(distinct(old, new)?);
    }
    let compare = make_comparator(old, new, SortOptions::default())?;
    Ok((0..old.len()).map(|row| Some(compare(row, row).is_ne())).collect())
}
