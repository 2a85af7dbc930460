//! Keeps the place of a first value under a `sequence.field`.
//!
//! Say a key has `a` at sequence 1 and `c` at 3, and folds to the first value `a` at 3. A `b` at 2
//! that comes later would now be the first. So the version at 1 stays too, in level 0, with nothing
//! in its other columns. It changes no fold, in Java either, but comes before `b`.

use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use itertools::Itertools;

use super::versions::VersionReader;
use super::{BucketCompaction, CompactGoal, CompactOutcome, compact_buckets};
use crate::datafile::write::GroupWriter;
use crate::format::options::{AggregateFunction, ChangelogProducer, MergeEngine, TableConfig};
use crate::format::schema_change::{self, SchemaChange, merges_differently};
use crate::format::types::DataField;
use crate::merge::engine::{Merger, neutralize};
use crate::table::split::FileGroup;
use crate::table::{AllFiles, Table};

/// One file for each run of such versions: each file in level 0 counts as a run.
#[derive(Default)]
pub struct FirstVersions(Vec<GroupWriter>);

/// False if the table needs none, or allows a key only one row after a compaction.
fn keeps_first_versions(table: &Table) -> Result<bool> {
    let (schema, config) = (table.schema(), table.config());
    // Java would join even an empty text to the list.
    let has_no_neutral = |field: &DataField| {
        let function = config.aggregates.get(&field.id).map(|aggregate| aggregate.function);
        !field.data_type.nullable && function == Some(AggregateFunction::ListAgg)
    };
    let fields = schema.fields.iter().map(|field| field.id).collect_vec();
    Ok(config.merge_engine == MergeEngine::Aggregation
        && !config.needs_lookup()
        && config.changelog_producer != ChangelogProducer::FullCompaction
        && !schema.fields.iter().any(has_no_neutral)
        && Merger::new(schema, config, &fields)?.relies_on_first_versions())
}

impl FirstVersions {
    pub fn of(job: &BucketCompaction) -> Result<Option<Self>> {
        Ok((job.goal != CompactGoal::Scrub && keeps_first_versions(&job.table)?)
            .then(Self::default))
    }

    /// Keeps the first versions in groups that are being merged. Their keys follow those of the
    /// last call.
    pub async fn keep(&mut self, job: &BucketCompaction, groups: &[FileGroup]) -> Result<()> {
        let fields = job.table.schema().fields.iter().map(|field| field.id).collect_vec();
        let merger = job.merger()?;
        let sections = job.split.with_groups(groups.to_vec()).sections();
        for section in sections.iter().filter(|section| section.runs.len() > 1) {
            let mut reader = VersionReader::open(job, groups, section, &fields).await?;
            while let Some(keys) = reader.next().await? {
                let runs = merger.first_versions(&keys.versions())?;
                for (index, run) in runs.into_iter().enumerate() {
                    if index == self.0.len() {
                        self.0.push(job.writer_at(0)?.without_rolling());
                    }
                    let rows = UInt32Array::from_iter_values(run.iter().map(|at| at.1 as u32));
                    let versions = only_first_values(job, take_record_batch(&keys.batch, &rows)?)?;
                    self.0[index].write(versions).await?;
                }
            }
        }
        Ok(())
    }

    pub async fn finish(self, outcome: &mut CompactOutcome) -> Result<()> {
        for writer in self.0 {
            outcome.change.added.extend(writer.finish().await?);
        }
        Ok(())
    }
}

/// Folds the kept versions away before an ALTER under which they would count as data.
pub async fn fold_first_versions(
    table: &Table,
    changes: &[SchemaChange],
    context: Arc<TaskContext>,
) -> Result<()> {
    if keeps_first_versions(table)? && table.latest_snapshot().await?.is_some() {
        let next = schema_change::apply(table.schema(), changes, true)?;
        if merges_differently(&next, table.config(), &TableConfig::parse(&next)?) {
            compact_buckets(table, &AllFiles, CompactGoal::Scrub, context).await?;
        }
    }
    Ok(())
}

/// The stored columns of these versions, with no value that the folded row would count twice.
fn only_first_values(job: &BucketCompaction, mut versions: RecordBatch) -> Result<RecordBatch> {
    use AggregateFunction::{FirstNonNullValue, FirstValue};
    let (schema, config) = (job.table.schema(), job.table.config());
    versions.remove_column(versions.num_columns() - 1);
    let (arrow_schema, mut columns, rows) = versions.into_parts();
    let all = BooleanArray::from(vec![true; rows]);
    for (values, field) in columns.iter_mut().zip(&schema.fields) {
        let function = config.aggregates.get(&field.id).map(|aggregate| aggregate.function);
        if !matches!(function, Some(FirstValue | FirstNonNullValue)) {
            *values = neutralize(values, &all, field, schema, config)?;
        }
    }
    Ok(RecordBatch::try_new(arrow_schema, columns)?)
}
