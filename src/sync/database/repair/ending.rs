//! What becomes of a stage that equals the source: the target's first rows, a repair, or a report.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Int8Array, RecordBatch, TimestampMillisecondArray, new_null_array};
use datafusion::arrow::compute::{filter_record_batch, interleave_record_batch, is_null, not};
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::Expr;
use futures::TryStreamExt;
use itertools::Itertools;

use super::adopt::{adopt, can_adopt};
use super::compare::{CompareStep, Comparison, Criteria, SortedBatches};
use super::findings::Findings;
use super::reshape::RepairShape;
use super::sides::ComparedSide;
use crate::format::arrow::UTC;
use crate::format::cast::is_widening;
use crate::format::options::{ChangelogProducer, MergeEngine, TableConfig};
use crate::format::row_kind::RowKind;
use crate::format::types::DataField;
use crate::source::{SourceName, SourceSchema};
use crate::sync::database::rules::{MirrorRules, TargetContent, is_idempotent};
use crate::sync::hints::reset_of;
use crate::sync::origin::{DELETED_AT, shard_filter};
use crate::sync::plan::TargetPlan;
use crate::sync::shape::{compared_columns, place_of, time_columns};
use crate::sync::status::now_millis;
use crate::sync::targets::Target;
use crate::table::split::Split;
use crate::table::{AllFiles, Table, rekey};
use crate::write::TableWriter;

/// Why tables are read whole. Of the goals that a target needs, the first declared runs first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RepairGoal {
    /// A repair that may also change the target's types and key.
    Reset,
    Repair,
    /// Deletes nothing, since rows that the target already has were put there on purpose.
    FirstCopy,
    /// Counts the differences, and leaves them.
    Report,
}

/// The last step of a repair, which brings the target to the stage's rows or counts the
/// differences.
pub struct Ending<'a> {
    goal: RepairGoal,
    plan: Arc<TargetPlan>,
    stage: &'a Table,
    shape: RepairShape,
    config: TableConfig,
    rules: MirrorRules,
    scopes: Vec<AlikeTables>,
    /// The value of `_deleted_at` for the rows that are marked as deleted.
    time: i64,
}

/// Source tables that have the same columns.
struct AlikeTables {
    tables: Vec<SourceName>,
    criteria: Criteria,
    /// The indices of the target's columns that these tables lack, whose values stay as they are.
    kept: Vec<usize>,
}

impl<'a> Ending<'a> {
    pub fn new(
        goal: RepairGoal,
        plan: &Arc<TargetPlan>,
        stage: &'a Table,
        shape: RepairShape,
        sources: &[Arc<SourceSchema>],
    ) -> Result<Self> {
        let (schema, config) = (&shape.schema, TableConfig::parse(&shape.schema)?);
        let rules = MirrorRules::of(plan, schema, &config, sources.first());
        let times = time_columns(plan, schema)?;
        let mut alike = HashMap::<_, Vec<_>>::new();
        for source in sources {
            let compared = compared_columns(plan, schema, source)?;
            alike.entry(compared).or_default().push(source.name.clone());
        }
        let scope = |(compared, tables): (Vec<usize>, _)| {
            let key = if schema.is_keyed() { places(&shape, &rules.key) } else { compared.clone() };
            let is_value = |place: &usize| {
                !key.contains(place) && config.merge_engine != MergeEngine::FirstRow
            };
            let kept = (0..schema.fields.len()).filter(|place| {
                !compared.contains(place) && !times.contains(&schema.fields[*place].name)
            });
            let values = compared.iter().copied().filter(is_value).collect();
            let ignores_nulls = config.merge_engine == MergeEngine::PartialUpdate;
            AlikeTables {
                tables,
                kept: kept.collect(),
                criteria: Criteria { key, values, ignores_nulls },
            }
        };
        let scopes = alike.into_iter().map(scope).collect();
        let (plan, time) = (Arc::clone(plan), now_millis());
        Ok(Self { goal, plan, stage, config, rules, scopes, shape, time })
    }

    /// Refuses what the stage could not be used for, before it is read.
    pub fn check_possible(
        goal: RepairGoal,
        plan: &TargetPlan,
        rules: &MirrorRules,
        config: &TableConfig,
    ) -> Result<()> {
        let reset = reset_of(&plan.name);
        match (goal, rules.content) {
            (RepairGoal::Report, TargetContent::Totals) => {
                exec_err!(
                    "it aggregates, and so cannot be compared row by row: 'sync.verify' = 'repair' computes it again"
                )
            }
            (RepairGoal::Report | RepairGoal::Repair, TargetContent::History) => exec_err!(
                "its rows depend on past changes, and so can be neither compared nor repaired: rebuild it with {reset}"
            ),
            (RepairGoal::Reset, TargetContent::History)
                if rules.keeps_extras && !config.aggregates.values().all(is_idempotent) =>
            {
                exec_err!(
                    "it keeps rows that its source has lost, and would count the others twice: to start afresh, DROP TABLE it"
                )
            }
            _ => Ok(()),
        }
    }

    /// Commits the target, unless the goal is a report. `rows` is how many the stage has read.
    pub async fn run(&self, target: &mut Target, rows: u64) -> Result<Findings> {
        target.await_compaction().await;
        let old = rekey::before_rekeying(&target.table).await?;
        let Some(changes) = self.shape.changes.as_ref().filter(|_| old.is_none()) else {
            return self.replace(target, old, true).await;
        };
        let (staged, stored) = (self.staged().await?, self.stored(target).await?);
        if self.goal == RepairGoal::Report {
            return self.compare(&stored, &staged, None).await;
        }
        target.alter(changes).await?;
        let mut findings = Findings::default();
        match (self.goal, self.rules.content) {
            _ if stored.has_no_files() => {
                target.count(rows, 0);
                return self.fill(target, &staged).await.map(|()| findings);
            }
            (RepairGoal::Reset, TargetContent::History) if self.rules.keeps_extras => {
                self.insert_all(&staged, target).await?
            }
            (RepairGoal::Reset, _)
                if self.plan.merges_shards() || self.rules.content != TargetContent::Rows =>
            {
                return self.replace(target, None, false).await;
            }
            (_, TargetContent::Rows) => {
                findings = self.compare(&stored, &staged, Some(target)).await?
            }
            (_, TargetContent::Totals) => {
                self.retract_all(&stored, target).await?;
                self.insert_all(&staged, target).await?;
            }
            (_, TargetContent::History) => self.insert_all(&staged, target).await?,
        }
        // Under `sequence.field`, a stored row or a delete may outrank the row that replaces it.
        if findings.rows() > 0
            && !self.config.sequence_fields.is_empty()
            && self.compare(&self.stored(target).await?, &staged, None).await?.rows() > 0
        {
            target.discard_rows().await;
            return self.replace(target, None, false).await;
        }
        target.count(
            if self.rules.content == TargetContent::Rows { findings.rows() } else { rows },
            0,
        );
        target.commit_earlier().await.map(|()| findings)
    }

    async fn staged(&self) -> Result<ComparedSide> {
        let splits =
            self.stage.splits(self.stage.latest_snapshot().await?.as_deref(), &AllFiles).await?;
        let place = |wanted: &DataField| place_of(self.stage.schema(), &wanted.name);
        Ok(ComparedSide::new(&self.plan, self.stage, splits, &self.shape.schema, place))
    }

    async fn stored(&self, target: &mut Target) -> Result<ComparedSide> {
        let splits = target.splits(&AllFiles).await?;
        Ok(self.stored_side(&target.table, splits))
    }

    fn stored_side(&self, table: &Table, splits: Vec<Split>) -> ComparedSide {
        let place = |wanted: &DataField| self.place_in(table, wanted);
        ComparedSide::new(&self.plan, table, splits, &self.shape.schema, place)
    }

    /// The index of a wanted column in `table`. It is found by id, since a column may have been
    /// replaced by one of the same name.
    fn place_in(&self, table: &Table, wanted: &DataField) -> Option<usize> {
        let old_name =
            self.shape.renamed.iter().find(|(_, new)| *new == wanted.name).map(|(old, _)| old);
        let renamed = old_name.and_then(|name| table.schema().field(name));
        let renamed =
            renamed.filter(|old| is_widening(&old.data_type.kind, &wanted.data_type.kind));
        table.schema().position_of(renamed.map_or(wanted.id, |old| old.id))
    }

    fn filter(&self, scope: &AlikeTables) -> Option<Expr> {
        shard_filter(&self.plan, &scope.tables)
    }

    async fn fill(&self, target: &mut Target, staged: &ComparedSide) -> Result<()> {
        let splits =
            self.stage.splits(self.stage.latest_snapshot().await?.as_deref(), &AllFiles).await?;
        if can_adopt(&target.table, self.stage, &splits) {
            let written = adopt(&target.table, splits).await?;
            return target.commit_files(written).await;
        }
        self.insert_all(staged, target).await?;
        target.commit().await
    }

    async fn insert_all(&self, staged: &ComparedSide, target: &mut Target) -> Result<()> {
        let mut batches = staged.rows(None).await?;
        while let Some(batch) = batches.try_next().await? {
            target.write(batch, None).await?;
        }
        Ok(())
    }

    /// Retracts each stored total with a -U, so that a changelog stays right.
    async fn retract_all(&self, stored: &ComparedSide, target: &mut Target) -> Result<()> {
        for scope in &self.scopes {
            let mut batches = stored.rows(self.filter(scope)).await?;
            while let Some(batch) = batches.try_next().await? {
                if self.goal == RepairGoal::FirstCopy && batch.num_rows() > 0 {
                    return exec_err!(
                        "it has rows already: to replace them, give {}",
                        reset_of(&self.plan.name)
                    );
                }
                let mut columns = batch.columns().to_vec();
                scope.kept.iter().for_each(|place| {
                    columns[*place] = new_null_array(columns[*place].data_type(), batch.num_rows())
                });
                let totals = RecordBatch::try_new(batch.schema(), columns)?;
                write_as(target, totals, RowKind::UpdateBefore).await?;
            }
        }
        Ok(())
    }

    async fn comparisons(
        &self,
        stored: &ComparedSide,
        staged: &ComparedSide,
        scope: &AlikeTables,
    ) -> Result<Vec<Comparison>> {
        let versions = places(&self.shape, &self.rules.versions);
        let filter = self.filter(scope);
        let pairs = stored.in_order(staged, filter, &scope.criteria.key, &versions).await?;
        let compare =
            |(old, new)| Comparison::new(old, new, &stored.schema(), scope.criteria.clone());
        pairs.into_iter().map(compare).collect()
    }

    /// Writes the differences to `target`, if that is given.
    async fn compare(
        &self,
        stored: &ComparedSide,
        staged: &ComparedSide,
        mut target: Option<&mut Target>,
    ) -> Result<Findings> {
        let mut findings = Findings::default();
        for scope in &self.scopes {
            for mut comparison in self.comparisons(stored, staged, scope).await? {
                while let Some(step) = comparison.next().await? {
                    let ((old, new), (extra, _)) = (step.different()?, self.split_extras(&step)?);
                    findings.missing.add(&step.missing, &scope.criteria.key)?;
                    findings.extra.add(&extra, &scope.criteria.key)?;
                    findings.different.add(&new, &scope.criteria.key)?;
                    if self.goal == RepairGoal::FirstCopy && findings.extra.rows > 0 {
                        return exec_err!(
                            "it has rows that its source lacks{}: keep them with 'ignore-delete' = 'true', or delete them with {}",
                            findings.extra,
                            reset_of(&self.plan.name)
                        );
                    }
                    if let Some(target) = &mut target {
                        target.write(step.missing, None).await?;
                        self.update(target, &old, &with_kept(&new, &old, scope)?).await?;
                        self.delete(target, extra, scope).await?;
                    }
                }
            }
        }
        Ok(findings)
    }

    /// Splits the rows that the source lacks into those to delete or mark, and those to keep.
    fn split_extras(
        &self,
        CompareStep { extra, .. }: &CompareStep,
    ) -> Result<(RecordBatch, RecordBatch)> {
        match extra.column_by_name(DELETED_AT).filter(|_| self.plan.marks_deletes) {
            _ if self.rules.keeps_extras => Ok((extra.slice(0, 0), extra.clone())),
            None => Ok((extra.clone(), extra.slice(0, 0))),
            Some(times) => {
                let is_unmarked = is_null(times)?;
                Ok((
                    filter_record_batch(extra, &is_unmarked)?,
                    filter_record_batch(extra, &not(&is_unmarked)?)?,
                ))
            }
        }
    }

    async fn update(
        &self,
        target: &mut Target,
        old: &RecordBatch,
        new: &RecordBatch,
    ) -> Result<()> {
        let announces = self.config.changelog_producer == ChangelogProducer::Input
            && self.config.merge_engine == MergeEngine::Deduplicate;
        if !announces || !self.rules.versions.is_empty() || new.num_rows() == 0 {
            return write_as(target, new.clone(), RowKind::UpdateAfter).await;
        }
        let rows = (0..new.num_rows()).flat_map(|row| [(0, row), (1, row)]).collect_vec();
        let kinds = rows
            .iter()
            .map(|(side, _)| [RowKind::UpdateBefore, RowKind::UpdateAfter][*side].code());
        target.write(interleave_record_batch(&[old, new], &rows)?, Some(kinds.collect())).await
    }

    async fn delete(
        &self,
        target: &mut Target,
        rows: RecordBatch,
        scope: &AlikeTables,
    ) -> Result<()> {
        match self.shape.schema.is_keyed() {
            true => write_as(target, rows.clone(), RowKind::Delete).await?,
            false => target.remove(&rows, &scope.criteria.key).await?,
        }
        target.write(self.marked(rows)?, None).await
    }

    /// The rows with their time of deletion set. Empty unless the target marks deletes.
    fn marked(&self, rows: RecordBatch) -> Result<RecordBatch> {
        let Some((place, _)) =
            rows.schema_ref().column_with_name(DELETED_AT).filter(|_| self.plan.marks_deletes)
        else {
            return Ok(rows.slice(0, 0));
        };
        let mut columns = rows.columns().to_vec();
        columns[place] = Arc::new(
            TimestampMillisecondArray::from_value(self.time, rows.num_rows()).with_timezone(UTC),
        );
        Ok(RecordBatch::try_new(rows.schema(), columns)?)
    }

    /// Overwrites the target with all the rows that it is to hold. `old` is the table under the
    /// schema of its files, if an interrupted change of key has left a newer schema.
    async fn replace(
        &self,
        target: &mut Target,
        old: Option<Table>,
        rekeys: bool,
    ) -> Result<Findings> {
        let old = old.unwrap_or_else(|| target.table.clone());
        let table = if rekeys {
            rekey::rekeyed(&target.table, self.shape.schema.clone())?
        } else {
            target.table.clone()
        };
        let base = old.latest_snapshot().await?;
        let splits = old.splits(base.as_deref(), &AllFiles).await?;
        let stored = self.stored_side(&old, splits);
        let mut writer =
            TableWriter::open_for_overwrite(&table, base, self.plan.state.task_ctx()).await?;
        let staged = self.staged().await?;
        for scope in &self.scopes {
            let keeps_any =
                !scope.kept.is_empty() || self.rules.keeps_extras || self.plan.marks_deletes;
            if self.rules.content != TargetContent::Rows || !keeps_any {
                write_all(staged.rows(self.filter(scope)).await?, &mut writer).await?;
                continue;
            }
            for mut comparison in self.comparisons(&stored, &staged, scope).await? {
                while let Some(step) = comparison.next().await? {
                    let ((old, new), (extra, kept)) =
                        (step.different()?, self.split_extras(&step)?);
                    let new = with_kept(&new, &old, scope)?;
                    let versions =
                        if self.rules.versions.is_empty() { old.slice(0, 0) } else { old };
                    for rows in
                        [step.equal()?, versions, new, step.missing, kept, self.marked(extra)?]
                    {
                        self.check_has_key(&rows)?;
                        writer.write(rows, None).await?;
                    }
                }
            }
        }
        if let Some(others) = self.other_shards(target) {
            write_all(stored.rows(Some(others)).await?, &mut writer).await?;
        }
        let written = writer.finish().await?;
        target.count(written.rows, 0);
        target.commit_replacement(table, written, rekeys).await.map(|()| Findings::default())
    }

    fn check_has_key(&self, rows: &RecordBatch) -> Result<()> {
        let has_nulls =
            |name: &&String| rows.column_by_name(name).is_some_and(|it| it.null_count() > 0);
        match self.shape.schema.primary_keys.iter().find(has_nulls) {
            None => Ok(()),
            Some(name) => exec_err!(
                "it keeps rows that have no value for its new key column {name}: rename it to keep \
                 them, or DROP TABLE it, and run the sync again"
            ),
        }
    }

    /// A filter for the rows of shards that were not read. A reset keeps only those of shards that
    /// the checkpoint still names.
    fn other_shards(&self, target: &Target) -> Option<Expr> {
        let read = self.scopes.iter().flat_map(|scope| &scope.tables).collect_vec();
        if self.goal != RepairGoal::Reset {
            return shard_filter(&self.plan, read).map(|read| !read);
        }
        let known = target.reached.tables.iter().map(|table| &table.name);
        shard_filter(&self.plan, known.filter(|name| !read.contains(name)))
    }
}

fn places(shape: &RepairShape, names: &[String]) -> Vec<usize> {
    names.iter().filter_map(|name| place_of(&shape.schema, name)).collect()
}

fn with_kept(new: &RecordBatch, old: &RecordBatch, scope: &AlikeTables) -> Result<RecordBatch> {
    let mut columns = new.columns().to_vec();
    scope.kept.iter().for_each(|place| columns[*place] = Arc::clone(old.column(*place)));
    Ok(RecordBatch::try_new(new.schema(), columns)?)
}

async fn write_as(target: &mut Target, rows: RecordBatch, kind: RowKind) -> Result<()> {
    let kinds = Int8Array::from_value(kind.code(), rows.num_rows());
    target.write(rows, Some(kinds)).await
}

async fn write_all(mut batches: SortedBatches, writer: &mut TableWriter) -> Result<()> {
    while let Some(batch) = batches.try_next().await? {
        writer.write(batch, None).await?;
    }
    Ok(())
}
