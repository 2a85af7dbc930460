//! An UPDATE of every row that skips the merge: each group is mapped on its own.
//!
//! That also updates versions that a newer one hides, which is harmless. An error from such a
//! version is not, so the caller falls back to the merged rows on any error.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;

use datafusion::common::{DFSchema, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExpr;
use futures::TryStreamExt;
use itertools::Itertools;

use super::draft::{Draft, Work};
use super::unit::single_groups;
use super::{Modification, Patch, PinnedTable, patch};
use crate::format::fit::fit;
use crate::format::options::MergeEngine;
use crate::read::{self, Column, Request};
use crate::table::AllFiles;
use crate::table::split::Split;
use crate::write::errand::{Executors, Share};

#[derive(Debug)]
pub(super) struct RowMap {
    /// The positions of the columns that `values` read.
    pub inputs: Vec<usize>,
    /// One for each assigned column, with its position.
    pub values: Vec<(usize, Arc<dyn PhysicalExpr>)>,
}

impl RowMap {
    /// `None` unless the statement takes every row, and its new values read only their own row.
    pub fn new(modification: &Modification, state: &SessionState) -> Option<RowMap> {
        let clause = modification.updates().next().filter(|_| modification.every_row)?;
        if !clause.values.values().all(read::reads_only_its_row) {
            return None;
        }
        if modification.moving_column().is_some() {
            return None;
        }
        let fields = &modification.schema().fields;
        let columns = clause.values.values().flat_map(Expr::column_refs).unique();
        let inputs: Vec<_> = columns
            .map(|column| fields.iter().position(|field| field.name == column.name))
            .collect::<Option<_>>()?;
        let schema =
            Schema::new(inputs.iter().map(|&column| fields[column].to_arrow()).collect_vec());
        let schema = Arc::new(
            DFSchema::try_from_qualified_schema(modification.qualifier.clone(), &schema).ok()?,
        );
        let values = clause
            .values
            .iter()
            .map(|(&column, value)| Some((column, compile(value, &schema, state).ok()?)));
        Some(RowMap { values: values.collect::<Option<_>>()?, inputs })
    }

    /// `None` if some group's rows must be merged first.
    pub async fn store(
        self: &Arc<Self>,
        work: &Work,
        pinned: &PinnedTable,
    ) -> Result<Option<Draft>> {
        let snapshot = pinned.snapshot.as_deref();
        let splits = match &pinned.only_buckets {
            Some(buckets) => work.table().splits(snapshot, buckets).await?,
            None => work.table().splits(snapshot, &AllFiles).await?,
        };
        let picks = matches!(
            work.table().config().merge_engine,
            MergeEngine::Deduplicate | MergeEngine::FirstRow
        );
        if !picks && !splits.iter().all(holds_each_key_once) {
            return Ok(None);
        }
        pinned
            .reads
            .lock()
            .fields
            .extend(self.inputs.iter().map(|&column| work.modification.field_id(column)));
        Ok(Some(match Executors::of(&work.context) {
            Some(executors) => Patch::run_on(&executors, work, pinned, self, splits).await?,
            None => self.patch(work, splits, Share::WHOLE).await?,
        }))
    }

    pub async fn patch(
        self: &Arc<Self>,
        work: &Work,
        splits: Vec<Split>,
        share: Share,
    ) -> Result<Draft> {
        let groups = share.take(splits.iter().flat_map(single_groups).collect_vec());
        let patches = groups.map(|group| self.clone().map_group(work.clone(), group)).collect();
        let mut draft = work.run_all(patches).await?;
        let counts = share.take(splits).map(|split| count_rows(work.clone(), split)).collect();
        draft.absorb(work.run_all(counts).await?);
        Ok(draft)
    }

    async fn map_group(self: Arc<Self>, work: Work, group: Split) -> Result<Draft> {
        let mut inputs = work.modification.stored_columns(&self.inputs);
        if inputs.is_empty() {
            inputs.push(Column::RowIndex);
        }
        let fields = &work.table().schema().fields;
        let compute = |stored: &RecordBatch| {
            let value = |(column, value): &(usize, Arc<dyn PhysicalExpr>)| {
                fit(&value.evaluate(stored)?.into_array(stored.num_rows())?, &fields[*column])
            };
            self.values.iter().map(value).collect()
        };
        patch::map_group(&work, group, inputs, compute).await
    }
}

/// Some functions, such as `now` and `coalesce`, run only once they are simplified.
fn compile(
    value: &Expr,
    schema: &Arc<DFSchema>,
    state: &SessionState,
) -> Result<Arc<dyn PhysicalExpr>> {
    let context = SimplifyContext::builder()
        .with_schema(schema.clone())
        .with_config_options(state.config_options().clone())
        .with_query_execution_start_time(state.execution_props().query_execution_start_time);
    let simplifier = ExprSimplifier::new(context.build());
    state.create_physical_expr(
        simplifier.simplify(simplifier.coerce(value.clone(), schema)?)?,
        schema,
    )
}

fn holds_each_key_once(split: &Split) -> bool {
    split.sections().iter().all(|section| section.runs.len() == 1)
}

async fn count_rows(work: Work, split: Split) -> Result<Draft> {
    let (mut draft, bucket) = (Draft::default(), split.id.clone());
    let all_live = split
        .groups
        .iter()
        .all(|group| group.deletion.is_none() && !group.key_file.may_hold_retractions());
    if all_live && holds_each_key_once(&split) {
        draft.count_changed(&bucket, split.groups.iter().map(|group| group.row_count()).sum());
        return Ok(draft);
    }
    let mut batches =
        read::stream(work.table(), split, Request::new(vec![]), work.context.clone()).await?;
    while let Some(batch) = batches.try_next().await? {
        draft.count_changed(&bucket, batch.num_rows() as u64);
    }
    Ok(draft)
}
