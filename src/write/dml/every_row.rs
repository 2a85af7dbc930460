//! An UPDATE of every row that skips the merge: each group is mapped on its own.
//!
//! That also updates versions that a newer one hides, which is harmless. An error from the
//! values of such a version is not, so the task then asks for the merged rows to be patched
//! instead.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;

use datafusion::common::{DFSchema, DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExpr;
use futures::TryStreamExt;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::unit::single_groups;
use super::work::Work;
use super::{DmlStatement, StatementShape, UpdateStrategy, patch};
use crate::format::fit::fit;
use crate::read::{self, ReadRequest, ScanColumn};
use crate::table::is_outage;
use crate::table::split::{FileGroup, Split};
use crate::write::draft::Draft;
use crate::write::task::{Share, WriteContext};

/// Gives every row of some splits new values.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EveryRowTask {
    shape: StatementShape,
    /// The positions of the columns that `values` read.
    pub inputs: Vec<usize>,
    /// One for each assigned column, in order. They travel apart, as DataFusion encodes them.
    #[serde(skip)]
    pub values: Vec<Arc<dyn PhysicalExpr>>,
    pub splits: Vec<Split>,
}

impl EveryRowTask {
    /// `None` unless the statement takes every row, its new values read only their own row, and no
    /// versions have to be folded first.
    pub(super) async fn of(statement: &DmlStatement, state: &SessionState) -> Result<Option<Self>> {
        let Some(task) = Self::without_splits(statement, state) else { return Ok(None) };
        let splits = statement.target.splits(&[], state).await?;
        let picks = statement.target.table().config().merge_engine.picks_one_version();
        Ok((picks || splits.iter().all(holds_each_key_once)).then_some(Self { splits, ..task }))
    }

    fn without_splits(statement: &DmlStatement, state: &SessionState) -> Option<Self> {
        let modification = statement.modification();
        let values = &statement.clauses.first().filter(|_| statement.every_row)?.values;
        if !values.values().all(read::reads_only_its_row) || modification.moving_column().is_some()
        {
            return None;
        }
        let fields = &modification.schema().fields;
        let columns = values.values().flat_map(Expr::column_refs).unique();
        let inputs: Vec<_> = columns
            .map(|column| fields.iter().position(|field| field.name == column.name))
            .collect::<Option<_>>()?;
        let schema = modification.schema().arrow_schema().project(&inputs).ok()?;
        let schema = Arc::new(
            DFSchema::try_from_qualified_schema(statement.qualifier.clone(), &schema).ok()?,
        );
        let values = values
            .values()
            .map(|value| compile(value, &schema, state).ok())
            .collect::<Option<_>>()?;
        Some(Self { shape: modification.shape, inputs, values, splits: Vec::new() })
    }

    pub(in crate::write) async fn run(mut self, to: WriteContext, share: Share) -> Result<Draft> {
        let (work, splits) = (Work::new(self.shape.clone(), to), std::mem::take(&mut self.splits));
        let (task, groups) = (Arc::new(self), splits.iter().flat_map(single_groups).collect_vec());
        let patches =
            share.take(groups).map(|group| task.clone().map_group(work.clone(), group)).collect();
        let mut draft = match work.run_all(patches).await {
            Err(error) if may_come_from_a_value(&error) && !splits.iter().all(hides_no_row) => {
                log::debug!(
                    "{} is merged first, as a hidden row may be why: {error}",
                    work.table().name()
                );
                return Ok(Draft::needing(UpdateStrategy::Patch));
            }
            patched => patched?,
        };
        let counts = share.take(splits).map(|split| count_rows(work.clone(), split)).collect();
        draft.absorb(work.run_all(counts).await?);
        Ok(draft)
    }

    async fn map_group(self: Arc<Self>, work: Work, group: Split) -> Result<Draft> {
        let mut inputs = work.modification.stored_columns(&self.inputs);
        if inputs.is_empty() {
            inputs.push(ScanColumn::RowIndex);
        }
        let (fields, assigned) = (&work.table().schema().fields, work.modification.assigned());
        let compute = |stored: &RecordBatch| {
            let value = |(value, &column): (&Arc<dyn PhysicalExpr>, &usize)| {
                fit(&value.evaluate(stored)?.into_array(stored.num_rows())?, &fields[column])
            };
            self.values.iter().zip(&assigned).map(value).collect()
        };
        patch::map_group(&work, group, inputs, compute).await
    }
}

/// Some functions, such as `now` and `coalesce`, run only once they are simplified.
pub fn compile(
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

fn hides_no_row(split: &Split) -> bool {
    let is_live =
        |group: &FileGroup| group.deletion.is_none() && !group.key_file.may_hold_retractions();
    split.groups.iter().all(is_live) && holds_each_key_once(split)
}

/// False for a failure of the store or of memory, which merging first would not avoid.
fn may_come_from_a_value(error: &DataFusionError) -> bool {
    use DataFusionError::{IoError, ObjectStore, ResourcesExhausted};
    !is_outage(error)
        && !matches!(error.find_root(), IoError(_) | ObjectStore(_) | ResourcesExhausted(_))
}

async fn count_rows(work: Work, split: Split) -> Result<Draft> {
    let (mut draft, bucket) = (Draft::default(), split.id.clone());
    if hides_no_row(&split) {
        draft.count_changed(&bucket, split.groups.iter().map(|group| group.row_count()).sum());
        return Ok(draft);
    }
    let mut batches =
        read::stream(work.table(), split, ReadRequest::new(vec![]), work.context.clone()).await?;
    while let Some(batch) = batches.try_next().await? {
        draft.count_changed(&bucket, batch.num_rows() as u64);
    }
    Ok(draft)
}
