//! Rewrites a bucket of an append table in an order that keeps like values together, so that the
//! bounds of files and pages rule more of them out.
//!
//! Plain order serves the first column best. A space-filling curve serves all of them alike. Its
//! coordinates are the ranks of the values in a sample, so that no column's range or skew outweighs
//! another's.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType as ArrowType, Field, Schema, SchemaRef};
use datafusion::arrow::row::{OwnedRow, RowConverter, SortField};
use datafusion::common::{Result, plan_err};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use super::BucketCompaction;
use crate::format::types::DataField;
use crate::read::{ReadRequest, ScanColumn};
use crate::write::sort;

const MOST_COLUMNS: usize = 8;
const SORT_BYTES: usize = 1 << 30;
const SAMPLE_ROWS: u64 = 1 << 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Curve {
    ZOrder,
    Hilbert,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clustering {
    /// `None` sorts by one column after another.
    curve: Option<Curve>,
    fields: [Option<i32>; MOST_COLUMNS],
}

impl Clustering {
    pub fn new(curve: Option<Curve>, fields: &[&DataField]) -> Result<Self> {
        if fields.len() > MOST_COLUMNS {
            return plan_err!("order_by takes at most {MOST_COLUMNS} columns");
        } else if let Some(field) = fields.iter().find(|it| it.data_type.to_arrow().is_nested()) {
            return plan_err!(
                "cannot order by {}, which is a {}",
                field.name,
                field.data_type.kind
            );
        }
        let curve = curve.filter(|_| fields.len() > 1);
        Ok(Self { curve, fields: std::array::from_fn(|at| Some(fields.get(at)?.id)) })
    }

    /// All rows of the job's bucket, with the columns of `request`.
    pub(super) async fn sorted(
        self,
        job: &BucketCompaction,
        request: ReadRequest,
    ) -> Result<SendableRecordBatchStream> {
        let columns = self.fields.into_iter().flatten().map(ScanColumn::Field).collect_vec();
        let place = |column| request.columns.iter().position(|other| other == column);
        let Some(places) = columns.iter().map(place).collect::<Option<Vec<_>>>() else {
            return plan_err!("a column of order_by was dropped meanwhile");
        };
        let (width, groups) = (request.columns.len(), job.split.groups.clone());
        let rows = job.read(groups, request).await?;
        let Some(curve) = self.curve else { return sort(job, rows, &places) };
        let samples = Sample::of_each(job, columns).await?;
        let (schema, with_position) = (rows.schema(), with_position(&rows.schema()));
        let to = Arc::clone(&with_position);
        let positioned = rows.map(move |batch| {
            let batch = batch?;
            let ranks =
                samples.iter().zip(&places).map(|(sample, &at)| sample.ranks(batch.column(at)));
            let positions: ArrayRef =
                Arc::new(curve.positions(&ranks.collect::<Result<Vec<_>>>()?));
            Ok(RecordBatch::try_new(Arc::clone(&to), [batch.columns(), &[positions]].concat())?)
        });
        let sorted = sort(
            job,
            Box::pin(RecordBatchStreamAdapter::new(with_position, positioned)),
            &[width],
        )?;
        let bare = sorted.map_ok(move |mut batch| {
            batch.remove_column(width);
            batch
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, bare)))
    }
}

fn with_position(schema: &Schema) -> SchemaRef {
    let position = Arc::new(Field::new("_POSITION", ArrowType::UInt64, false));
    Arc::new(Schema::new([&schema.fields()[..], &[position]].concat()))
}

fn sort(
    job: &BucketCompaction,
    rows: SendableRecordBatchStream,
    places: &[usize],
) -> Result<SendableRecordBatchStream> {
    let order = places.iter().map(|&place| (place, Default::default()));
    sort::sorted(rows, order, sort::limited_to(SORT_BYTES, &job.context)?)
}

/// Evenly spaced values of one column, in order.
struct Sample {
    converter: RowConverter,
    values: Vec<OwnedRow>,
}

impl Sample {
    async fn of_each(job: &BucketCompaction, columns: Vec<ScanColumn>) -> Result<Vec<Self>> {
        let request = ReadRequest { merge: false, ..ReadRequest::new(columns) };
        let mut batches = job.read(job.split.groups.clone(), request).await?;
        let mut samples = Vec::new();
        for field in batches.schema().fields() {
            let converter = RowConverter::new(vec![SortField::new(field.data_type().clone())])?;
            samples.push(Self { converter, values: Vec::new() });
        }
        let (stride, mut seen) = (job.split.row_count().div_ceil(SAMPLE_ROWS).max(1), 0_u64);
        while let Some(batch) = batches.try_next().await? {
            // Rows are picked by a hash, as a fixed stride could meet the same value each time.
            let is_picked = |row: &u64| {
                XxHash64::oneshot(0, &(seen + row).to_le_bytes()).is_multiple_of(stride)
            };
            let picked: UInt64Array = (0..batch.num_rows() as u64).filter(is_picked).collect();
            seen += batch.num_rows() as u64;
            for (sample, column) in samples.iter_mut().zip(batch.columns()) {
                let rows = sample.converter.convert_columns(&[take(column, &picked, None)?])?;
                sample.values.extend(rows.iter().map(|row| row.owned()));
            }
        }
        samples.iter_mut().for_each(|sample| sample.values.sort_unstable());
        Ok(samples)
    }

    /// For each value, the share of the sample that lies below it, in 65,536ths.
    fn ranks(&self, column: &ArrayRef) -> Result<Vec<u16>> {
        let rows = self.converter.convert_columns(std::slice::from_ref(column))?;
        let below = rows.iter().map(|row| self.values.partition_point(|value| value.row() < row));
        Ok(below
            .map(|below| {
                u16::try_from((below << u16::BITS) / self.values.len().max(1)).unwrap_or(u16::MAX)
            })
            .collect())
    }
}

impl Curve {
    /// `ranks` has one list for each column.
    fn positions(self, ranks: &[Vec<u16>]) -> UInt64Array {
        let bits = (u64::BITS / ranks.len() as u32).min(u16::BITS);
        let mut point = vec![0; ranks.len()];
        let position = |row: usize| {
            point
                .iter_mut()
                .zip(ranks)
                .for_each(|(axis, ranks)| *axis = ranks[row] >> (u16::BITS - bits));
            if self == Self::Hilbert {
                to_hilbert(&mut point, bits);
            }
            let digits =
                (0..bits).rev().flat_map(|bit| point.iter().map(move |axis| axis >> bit & 1));
            digits.fold(0, |position, digit| position << 1 | u64::from(digit))
        };
        UInt64Array::from_iter_values((0..ranks[0].len()).map(position))
    }
}

/// Changes a point so that its interleaved bits are its distance along the Hilbert curve, by John
/// Skilling's method ("Programming the Hilbert curve", 2004).
fn to_hilbert(point: &mut [u16], bits: u32) {
    for bit in (1..bits).rev() {
        let lower = (1 << bit) - 1;
        for axis in 0..point.len() {
            if point[axis] >> bit & 1 == 1 {
                point[0] ^= lower;
            } else {
                let exchanged = (point[0] ^ point[axis]) & lower;
                point[0] ^= exchanged;
                point[axis] ^= exchanged;
            }
        }
    }
    (1..point.len()).for_each(|axis| point[axis] ^= point[axis - 1]);
    let last = point[point.len() - 1];
    let flips =
        (1..bits).filter(|bit| last >> bit & 1 == 1).fold(0, |flips, bit| flips ^ ((1 << bit) - 1));
    point.iter_mut().for_each(|axis| *axis ^= flips);
}

#[cfg(test)]
mod tests {
    use itertools::iproduct;

    use super::*;

    #[test]
    fn each_step_of_the_hilbert_curve_goes_to_a_neighbour() {
        let cells = iproduct!(0..8_u16, 0..8_u16, 0..8_u16).map(<[u16; 3]>::from).collect_vec();
        let ranks = [0, 1, 2].map(|axis| cells.iter().map(|cell| cell[axis] << 13).collect());
        let positions = Curve::Hilbert.positions(&ranks);
        for ((_, from), (_, to)) in positions.values().iter().zip(&cells).sorted().tuple_windows() {
            assert_eq!(from.iter().zip(to).map(|(a, b)| a.abs_diff(*b)).sum::<u16>(), 1);
        }
    }
}
