//! Merges the newest runs of a keyed bucket into one level.
//!
//! Where the table needs lookups, a row above level 0 is its key's whole merged value, so level 0
//! is merged with the rows that it finds below the picked runs
//! (`LookupChangelogMergeFunctionWrapper`).

use std::mem::take;
use std::sync::Arc;

use datafusion::arrow::array::UInt32Array;
use datafusion::arrow::compute::take_record_batch;
use datafusion::common::Result;
use datafusion::logical_expr::Expr;

use super::align::KeyAligner;
use super::changelog::write_changes;
use super::firsts::FirstVersions;
use super::lookup::rows_with_keys_of;
use super::narrow::narrowed;
use super::versions::older_runs_interleave;
use super::{BucketCompaction, CompactGoal, CompactOutcome, expired_rows, layout};
use crate::datafile::write::{FileRole, GroupWriter};
use crate::format::manifest::DataFileMeta;
use crate::format::options::{ChangelogProducer, MergeEngine};
use crate::merge::engine::{EarlyFold, Lingering};
use crate::read::{self, ReadRequest};
use crate::table::compaction::{Pick, Urge, pick_runs, top_level};
use crate::table::split::{FileGroup, Split};
use crate::write::activity::count_compacted;
use crate::write::parallel::run_at_most;

/// A range of keys is worth a merge of its own if it fills this part of a file.
const RANGES_PER_FILE: u64 = 4;

pub async fn compact(job: &BucketCompaction, outcome: &mut CompactOutcome) -> Result<()> {
    let Some(pick) = pick(job).await? else { return layout::fold_column_files(job, outcome).await };
    let (picked, below): (Vec<_>, Vec<_>) =
        job.split.groups.iter().cloned().partition(|group| group.level() <= pick.deepest_level);
    let changelog = match job.table.config().changelog_producer {
        _ if job.goal == CompactGoal::Overwrite => None,
        ChangelogProducer::Lookup => Some(job.writer(FileRole::Changelog)?),
        ChangelogProducer::FullCompaction if pick.takes_all => {
            Some(job.writer(FileRole::Changelog)?)
        }
        _ => None,
    };
    let lingering = match job.goal {
        CompactGoal::Scrub => Lingering::None,
        // Older runs may hold the rows that they retract.
        _ if !pick.takes_all && !job.table.config().deletion_vectors => Lingering::All,
        _ => layout::lingering_retractions(&job.table, &picked).await?,
    };
    let firsts = match FirstVersions::of(job)? {
        Some(_) if layout::may_hide_forbidden_nulls(&job.table, &picked).await? => None,
        firsts => firsts,
    };
    let expired = expired_rows::condition(&job.table).filter(|_| pick.takes_all);
    let units =
        units(&job.split.with_groups(picked), job.table.config().compaction.small_file_size);
    if let ([unit], Lingering::All) = (units.as_slice(), lingering)
        && expired.is_none()
    {
        outcome.merged_whole.clone_from(unit);
    }
    let mut merge = Merge { job, pick, below, lingering, expired, firsts, changelog, outcome };
    for unit in units {
        merge.move_up(unit).await?;
    }
    let Merge { firsts, changelog, .. } = merge;
    if let Some(firsts) = firsts {
        firsts.finish(outcome).await?;
    }
    if let Some(changelog) = changelog {
        outcome.change.changelog = changelog.finish().await?;
    }
    Ok(())
}

async fn pick(job: &BucketCompaction) -> Result<Option<Pick>> {
    let config = job.table.config();
    let Some(pick) = pick_runs(&job.table, &job.split, job.goal.urge(&job.table)) else {
        return Ok(None);
    };
    let mut picked = job.split.groups.clone();
    picked.retain(|group| group.level() <= pick.deepest_level);
    let takes_all = layout::may_hide_forbidden_nulls(&job.table, &picked).await?
        || !pick.takes_all
            && !config.needs_lookup()
            && needs_older_runs(job, &picked, pick).await?;
    Ok(if takes_all { pick_runs(&job.table, &job.split, Urge::Everything) } else { Some(pick) })
}

/// Whether folding the picked runs by themselves would change what the table reads as.
async fn needs_older_runs(
    job: &BucketCompaction,
    picked: &[FileGroup],
    pick: Pick,
) -> Result<bool> {
    let merger = job.merger()?;
    let retracts = picked.iter().any(|group| group.key_file.may_hold_retractions());
    Ok(match merger.early_fold() {
        _ if retracts && !merger.folds_retractions_early() => true,
        EarlyFold::Exact => false,
        EarlyFold::UnlessInterleaved => {
            Box::pin(older_runs_interleave(job, pick.deepest_level)).await?
        }
        EarlyFold::Inexact => true,
    })
}

/// Neighbouring sections that are merged together, in key order. A large group that overlaps no
/// other stands alone, so that it can change level without being rewritten.
fn units(picked: &Split, small_file_size: u64) -> Vec<Vec<FileGroup>> {
    let (mut units, mut open) = (Vec::new(), Vec::new());
    for section in picked.sections() {
        let groups: Vec<_> = section.groups().map(|index| picked.groups[index].clone()).collect();
        match groups.as_slice() {
            [alone] if alone.size() >= small_file_size => units.extend([take(&mut open), groups]),
            _ => open.extend(groups),
        }
    }
    units.push(open);
    units.retain(|unit| !unit.is_empty());
    units
}

struct Merge<'a> {
    job: &'a BucketCompaction,
    pick: Pick,
    /// The groups that were not picked.
    below: Vec<FileGroup>,
    /// The retractions that the output keeps.
    lingering: Lingering,
    /// The condition of the rows that the output leaves out.
    expired: Option<Expr>,
    firsts: Option<FirstVersions>,
    changelog: Option<GroupWriter>,
    outcome: &'a mut CompactOutcome,
}

impl Merge<'_> {
    async fn move_up(&mut self, unit: Vec<FileGroup>) -> Result<()> {
        let (job, config) = (self.job, self.job.table.config());
        // Rows at this level or above are in the changelog already.
        let settled_level =
            if config.needs_lookup() { 1 } else { top_level(&job.split, &config.compaction) };
        let (fresh, settled): (Vec<_>, Vec<_>) =
            unit.iter().cloned().partition(|group| group.level() < settled_level);
        let mut found_below = Vec::new();
        if config.needs_lookup() {
            found_below = rows_with_keys_of(job, &fresh, &self.below).await?;
            self.outcome.read.extend(
                self.below.iter().filter(|old| fresh.iter().any(|new| new.overlaps(old))).cloned(),
            );
        }
        if let Some(changelog) = self.changelog.as_mut().filter(|_| !fresh.is_empty()) {
            let before =
                [rows_with_keys_of(job, &fresh, &settled).await?, found_below.clone()].concat();
            write_changes(job, before, fresh, changelog).await?;
        }
        let must_merge = !found_below.is_empty()
            || self.lingering != Lingering::All && unit[0].key_file.may_hold_retractions();
        let drops_rows = match (unit.as_slice(), self.expired.clone()) {
            ([alone], Some(expired)) => expired_rows::are_in(job, alone, expired).await?,
            _ => false,
        };
        match unit.as_slice() {
            [alone] if !must_merge && !drops_rows && !layout::must_rewrite(job, alone).await? => {
                self.change_level(alone)
            }
            _ => self.rewrite(unit, found_below).await?,
        }
        Ok(())
    }

    fn change_level(&mut self, group: &FileGroup) {
        if group.level() != self.pick.output_level {
            let moved = DataFileMeta {
                level: self.pick.output_level,
                ..DataFileMeta::clone(&group.key_file)
            };
            self.outcome.change.removed.push(group.key_file.clone());
            self.outcome.change.added.push(Arc::new(moved));
            self.outcome.read.push(group.clone());
        }
    }

    async fn rewrite(
        &mut self,
        unit: Vec<FileGroup>,
        mut found_below: Vec<FileGroup>,
    ) -> Result<()> {
        let (job, config) = (self.job, self.job.table.config());
        let mut request = job.stored_columns(self.lingering != Lingering::None);
        request.filters.extend(self.expired.clone().map(Expr::is_not_true));
        if config.deletion_vectors {
            for group in &found_below {
                let rows = group.only_rows.iter().flat_map(|rows| rows.iter());
                self.outcome
                    .marks
                    .entry(group.key_file.file_name.clone())
                    .or_default()
                    .extend(rows);
            }
        }
        if let Some(firsts) = &mut self.firsts {
            Box::pin(firsts.keep(job, &unit)).await?;
        }
        let scratch = job.table.new_files();
        let runs = narrowed(job, &unit, &scratch).await?;
        let files = if config.merge_engine == MergeEngine::FirstRow
            && !config.deletion_vectors
            && !found_below.is_empty()
        {
            // Other engines read these levels unmerged, so a key that is stored below must stay
            // out.
            let (stored, merged) = (
                job.read(found_below, request.clone()).await?,
                job.read(runs.clone(), request).await?,
            );
            let mut writer = job.writer_at(self.pick.output_level)?;
            let mut aligned = KeyAligner::new(stored, merged, job.key_positions())?;
            while let Some(step) = aligned.next().await? {
                let new_keys = step
                    .pairs
                    .iter()
                    .filter(|(stored, _)| stored.is_none())
                    .filter_map(|(_, merged)| *merged);
                writer
                    .write(take_record_batch(
                        &step.right,
                        &UInt32Array::from_iter_values(new_keys),
                    )?)
                    .await?;
            }
            job.forget(&runs)?;
            writer.finish().await?
        } else {
            if config.last_version_wins() {
                // Rows that are sure to lose need not be read.
                let fresh = || unit.iter().filter(|group| group.level() == 0);
                found_below
                    .retain(|old| fresh().any(|new| new.overlaps(old) && !new.is_above(old)));
            }
            self.merge([runs, found_below].concat(), request).await?
        };
        scratch.discard().await;
        self.outcome.replace_by(&unit, files);
        Ok(())
    }

    /// Writes the merged rows of `groups`. Many are cut into ranges of keys, which run side by side.
    async fn merge(
        &mut self,
        groups: Vec<FileGroup>,
        request: ReadRequest,
    ) -> Result<Vec<Arc<DataFileMeta>>> {
        let job = self.job;
        let bytes: u64 =
            groups.iter().filter(|it| it.only_rows.is_none()).map(FileGroup::size).sum();
        let least = job.table.config().target_file_size / RANGES_PER_FILE;
        let parts = job.width.min((bytes / least.max(1)) as usize);
        let split = job.split.with_groups(groups);
        let ranges =
            read::key_ranges(&job.table, split.clone(), request, parts, job.reading_context())
                .await?;
        let (count, mut jobs) = (ranges.len(), Vec::new());
        for mut rows in ranges {
            if self.lingering == Lingering::UpdateBefore {
                rows = self.lingering.filter(rows);
            }
            let mut writer =
                job.writer_at(self.pick.output_level)?.within(job.write_buffer_bytes() / count);
            let rows = count_compacted(rows, &job.context);
            jobs.push(async move {
                writer.write_all(rows).await?;
                writer.finish().await
            });
        }
        let files = run_at_most(count, jobs).await?.concat();
        job.forget(&split.groups)?;
        Ok(files)
    }
}
