//! Reads the target and the stage in the same columns and the same order, for a comparison.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, new_null_array};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::stream::{
    RecordBatchReceiverStreamBuilder, RecordBatchStreamAdapter,
};
use futures::{StreamExt, TryStreamExt, stream};

use super::compare::SortedBatches;
use crate::exec::execute;
use crate::format::arrow::arrow_schema;
use crate::format::cast;
use crate::format::manifest::BucketId;
use crate::format::options::BucketMode;
use crate::format::schema::TableSchema;
use crate::format::types::DataField;
use crate::read::{self, ReadRequest};
use crate::sync::plan::TargetPlan;
use crate::sync::shape::names_of;
use crate::table::Table;
use crate::table::split::Split;
use crate::write::sort;

/// A sort spills beyond this size, unless the session has a memory limit of its own.
const SORT_BYTES: usize = 256 << 20;
const BATCHES_AHEAD: usize = 2;

/// Some buckets of a table, seen in the columns that the target is to have.
#[derive(Clone)]
pub struct ComparedSide {
    plan: Arc<TargetPlan>,
    table: Table,
    splits: Arc<[Split]>,
    fields: Arc<[DataField]>,
    /// For each of `fields`, its place in the table.
    places: Vec<Option<usize>>,
}

impl ComparedSide {
    /// `place` finds a wanted column in the table's schema.
    pub fn new(
        plan: &Arc<TargetPlan>,
        table: &Table,
        splits: Vec<Split>,
        wanted: &TableSchema,
        place: impl Fn(&DataField) -> Option<usize>,
    ) -> Self {
        let fields: Arc<[_]> = wanted.fields.iter().map(DataField::to_nullable).collect();
        let places = fields.iter().map(place).collect();
        Self { plan: Arc::clone(plan), table: table.clone(), splits: splits.into(), fields, places }
    }

    pub fn schema(&self) -> SchemaRef {
        arrow_schema(self.fields.iter())
    }

    pub fn has_no_files(&self) -> bool {
        self.splits.is_empty()
    }

    /// The rows that pass the filter, in any order.
    pub async fn rows(&self, filter: Option<Expr>) -> Result<SortedBatches> {
        let request = ReadRequest {
            filters: Vec::from_iter(filter),
            ..ReadRequest::all_fields(self.table.schema())
        };
        let plan = read::plan(&self.table, self.splits.to_vec(), request, &self.plan.state).await?;
        Ok(self.conformed(execute(plan, self.plan.state.task_ctx()).await?))
    }

    /// Both sides in the order of the `key` columns, and among equal keys the latest of `versions`
    /// first. Where their buckets agree, that is a pair for each bucket, and takes no sort.
    pub async fn in_order(
        &self,
        other: &Self,
        filter: Option<Expr>,
        key: &[usize],
        versions: &[usize],
    ) -> Result<Vec<(SortedBatches, SortedBatches)>> {
        if !(self.has_same_buckets(other) && self.is_sorted_by(key) && other.is_sorted_by(key)) {
            let (own, others) = (self.rows(filter.clone()).await?, other.rows(filter).await?);
            return Ok(vec![(
                self.sorted(own, key, versions)?,
                other.sorted(others, key, versions)?,
            )]);
        }
        let mut buckets = BTreeMap::<&BucketId, [Option<&Split>; 2]>::new();
        for (index, side) in [self, other].into_iter().enumerate() {
            side.splits
                .iter()
                .for_each(|split| buckets.entry(&split.id).or_default()[index] = Some(split));
        }
        Ok(buckets
            .into_values()
            .map(|[own, others]| (self.bucket(own, &filter), other.bucket(others, &filter)))
            .collect())
    }

    fn has_same_buckets(&self, other: &Self) -> bool {
        let layout = |side: &Self| {
            let (schema, config) = (side.table.schema(), side.table.config());
            let key = names_of(schema, &config.bucket_key);
            (config.bucket_mode, key, schema.partition_keys.clone())
        };
        let BucketMode::Fixed { count, .. } = self.table.config().bucket_mode else { return false };
        layout(self) == layout(other)
            && self
                .splits
                .iter()
                .chain(other.splits.iter())
                .all(|split| split.total_buckets == count)
    }

    fn is_sorted_by(&self, key: &[usize]) -> bool {
        let typed = |field: &DataField| (field.name.clone(), field.data_type.kind.clone());
        let own = self.table.schema().primary_key_fields();
        !own.is_empty()
            && own.iter().map(typed).eq(key.iter().map(|place| typed(&self.fields[*place])))
    }

    /// One bucket's rows in key order. Reading starts at the first poll, and runs ahead on its own
    /// task.
    fn bucket(&self, split: Option<&Split>, filter: &Option<Expr>) -> SortedBatches {
        let Some(split) = split.cloned() else { return stream::empty().boxed() };
        let request = ReadRequest {
            filters: Vec::from_iter(filter.clone()),
            ordered: true,
            ..ReadRequest::all_fields(self.table.schema())
        };
        let side = self.clone();
        let open = async move {
            let mut batches = side.conformed(
                read::stream(&side.table, split, request, side.plan.state.task_ctx()).await?,
            );
            let mut ahead = RecordBatchReceiverStreamBuilder::new(side.schema(), BATCHES_AHEAD);
            let sender = ahead.tx();
            ahead.spawn(async move {
                while let Some(batch) = batches.next().await
                    && sender.send(batch).await.is_ok()
                {}
                Ok(())
            });
            Result::<_>::Ok(ahead.build())
        };
        stream::once(open).try_flatten().boxed()
    }

    fn conformed(&self, batches: SendableRecordBatchStream) -> SortedBatches {
        let (own, schema) = (Arc::clone(self.table.schema()), self.schema());
        let (fields, places) = (Arc::clone(&self.fields), self.places.clone());
        let conform = move |batch: RecordBatch| {
            let columns = fields.iter().zip(&places).map(|(field, place)| match place {
                Some(place) => cast::evolve(
                    batch.column(*place),
                    &own.fields[*place].data_type,
                    &field.data_type,
                ),
                None => Ok(new_null_array(&field.data_type.to_arrow(), batch.num_rows())),
            });
            Ok(RecordBatch::try_new(Arc::clone(&schema), columns.collect::<Result<_>>()?)?)
        };
        batches.map(move |batch| conform(batch?)).boxed()
    }

    fn sorted(
        &self,
        batches: SortedBatches,
        key: &[usize],
        versions: &[usize],
    ) -> Result<SortedBatches> {
        let (schema, session) = (self.schema(), self.plan.state.task_ctx());
        let by = |descending| {
            move |place: &usize| (*place, SortOptions { descending, nulls_first: true })
        };
        let order = key.iter().map(by(false)).chain(versions.iter().map(by(true)));
        let rows = Box::pin(RecordBatchStreamAdapter::new(schema, batches));
        Ok(sort::sorted(rows, order, sort::limited_to(SORT_BYTES, &session)?)?.boxed())
    }
}
