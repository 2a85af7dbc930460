//! Keeps the place of a first value under a `sequence.field`.
//!
//! Say a key has `a` at sequence 1 and `c` at 3, and folds to the first value `a` at 3. A `b` at 2
//! that comes later would now be the first. So the version at 1 stays too, in level 0, with nothing
//! in its other columns. It changes no fold, in Java either, but comes before `b`.

use datafusion::arrow::array::{BooleanArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::common::Result;
use itertools::Itertools;

use super::versions::VersionReader;
use super::{Goal, Job, Outcome};
use crate::datafile::write::GroupWriter;
use crate::format::options::{AggregateFunction, ChangelogProducer, MergeEngine};
use crate::merge::engine::neutralize;
use crate::table::split::FileGroup;

/// One file for each run of such versions: each file in level 0 counts as a run.
#[derive(Default)]
pub struct FirstVersions(Vec<GroupWriter>);

impl FirstVersions {
    /// `None` if the table needs none, or allows a key only one row after a compaction.
    pub fn of(job: &Job) -> Result<Option<Self>> {
        let config = job.table.config();
        let is_possible = config.merge_engine == MergeEngine::Aggregation
            && job.goal != Goal::Scrub
            && !config.needs_lookup()
            && config.changelog_producer != ChangelogProducer::FullCompaction;
        Ok((is_possible && job.merger()?.relies_on_first_versions()).then(Self::default))
    }

    /// Takes those of groups that are being merged. Their keys follow those of the last call.
    pub async fn keep(&mut self, job: &Job, groups: &[FileGroup]) -> Result<()> {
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

    pub async fn finish(self, outcome: &mut Outcome) -> Result<()> {
        for writer in self.0 {
            outcome.change.added.extend(writer.finish().await?);
        }
        Ok(())
    }
}

/// The stored columns of these versions, with no value that the folded row would count twice.
fn only_first_values(job: &Job, mut versions: RecordBatch) -> Result<RecordBatch> {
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
