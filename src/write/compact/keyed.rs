//! Merges the newest runs of a keyed bucket into one level.
//!
//! Where the table needs lookups, a row above level 0 is its key's whole merged value, so level 0
//! is merged with the rows that it finds below the picked runs (`LookupChangelogMergeFunctionWrapper`).

use std::mem::take;
use std::sync::Arc;

use datafusion::arrow::array::UInt32Array;
use datafusion::arrow::compute::take_record_batch;
use datafusion::common::Result;

use super::align::Aligned;
use super::changelog::write_changes;
use super::lookup::rows_with_keys_of;
use super::narrow::narrowed;
use super::{Job, Outcome, layout};
use crate::datafile::write::{FileRole, GroupWriter};
use crate::format::manifest::DataFileMeta;
use crate::format::options::{ChangelogProducer, MergeEngine};
use crate::table::compaction::{Pick, Urge, pick_runs, top_level};
use crate::table::split::{FileGroup, Split};

pub async fn compact(job: &Job, outcome: &mut Outcome) -> Result<()> {
    let Some(pick) = pick(job).await? else { return layout::fold_column_files(job, outcome).await };
    let (picked, below): (Vec<_>, Vec<_>) =
        job.split.groups.iter().cloned().partition(|group| group.level() <= pick.deepest_level);
    let changelog = match job.table.config().changelog_producer {
        ChangelogProducer::Lookup => Some(job.writer(FileRole::Changelog)?),
        ChangelogProducer::FullCompaction if pick.takes_all => {
            Some(job.writer(FileRole::Changelog)?)
        }
        _ => None,
    };
    let mut merge = Merge { job, pick, below, changelog, outcome };
    for unit in units(&job.split.with_groups(picked), job.table.config().compaction.small_file_size)
    {
        merge.move_up(unit).await?;
    }
    if let Some(changelog) = merge.changelog {
        outcome.change.changelog = changelog.finish().await?;
    }
    Ok(())
}

async fn pick(job: &Job) -> Result<Option<Pick>> {
    let config = job.table.config();
    let Some(pick) = pick_runs(&job.split, &config.compaction, job.urge()) else { return Ok(None) };
    let mut picked = job.split.groups.clone();
    picked.retain(|group| group.level() <= pick.deepest_level);
    let needs_oldest_run = !config.needs_lookup()
        && picked.iter().any(|group| group.key_file.may_hold_retractions())
        && !job.merger()?.folds_retractions_early();
    Ok(if needs_oldest_run || layout::may_hide_forbidden_nulls(job, &picked).await? {
        pick_runs(&job.split, &config.compaction, Urge::Everything)
    } else {
        Some(pick)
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
    job: &'a Job,
    pick: Pick,
    /// The groups that were not picked.
    below: Vec<FileGroup>,
    changelog: Option<GroupWriter>,
    outcome: &'a mut Outcome,
}

impl Merge<'_> {
    async fn move_up(&mut self, unit: Vec<FileGroup>) -> Result<()> {
        let (job, config) = (self.job, self.job.table.config());
        // The level from which a row's change has been announced.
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
            || self.drops_retractions() && unit[0].key_file.may_hold_retractions();
        match unit.as_slice() {
            [alone] if !must_merge && !layout::must_rewrite(job, alone).await? => {
                self.change_level(alone)
            }
            _ => self.rewrite(unit, found_below).await?,
        }
        Ok(())
    }

    fn drops_retractions(&self) -> bool {
        self.pick.takes_all || self.job.table.config().deletion_vectors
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

    async fn rewrite(&mut self, unit: Vec<FileGroup>, found_below: Vec<FileGroup>) -> Result<()> {
        let (job, config) = (self.job, self.job.table.config());
        let (request, mut writer) =
            (job.stored_columns(!self.drops_retractions()), job.writer_at(self.pick.output_level)?);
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
        let scratch = job.table.new_files();
        let runs = narrowed(job, &unit, &scratch).await?;
        if config.merge_engine == MergeEngine::FirstRow
            && !config.deletion_vectors
            && !found_below.is_empty()
        {
            // Other engines read these levels unmerged, so a key that is stored below must stay out.
            let (stored, merged) = (
                job.read(found_below, request.clone()).await?,
                job.read(runs.clone(), request).await?,
            );
            let mut aligned = Aligned::new(stored, merged, job.key_positions())?;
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
        } else {
            job.copy([runs, found_below].concat(), request, &mut writer).await?;
        }
        scratch.discard().await;
        self.outcome.replace(&unit, writer).await
    }
}
