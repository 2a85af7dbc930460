//! Merges some runs ahead of the rest, so that a compaction's memory does not grow with their number.

use datafusion::common::Result;
use itertools::Itertools;

use super::Job;
use crate::datafile::write::NewFiles;
use crate::merge::engine::Merger;
use crate::table::split::FileGroup;

/// Roughly what an open run holds: its dictionaries, and a page and a batch of each column.
const RUN_BYTES: u64 = 2 << 20;
/// With fewer, rows would be written again too often.
const FEWEST_RUNS: usize = 8;

/// Groups that read as `groups` do, in no more runs than the write buffer has room for.
/// The new ones are in `scratch`, and are never committed.
pub async fn narrowed(
    job: &Job,
    groups: &[FileGroup],
    scratch: &NewFiles,
) -> Result<Vec<FileGroup>> {
    let (schema, config) = (job.table.schema(), job.table.config());
    let most = FEWEST_RUNS.max((config.write_buffer_size / RUN_BYTES) as usize);
    // Where versions are folded rather than picked, the order of the merges could show.
    if groups.len() <= most
        || !Merger::new(schema, config, &Merger::required_fields(schema, config, &[]))?
            .picks_one_version()
    {
        return Ok(groups.to_vec());
    }
    let (newer, older): (Vec<_>, Vec<_>) =
        groups.iter().cloned().partition(|group| group.level() == 0);
    let by_age = newer.into_iter().sorted_by_key(|group| group.key_file.max_sequence_number);
    let mut runs = by_age.map(|group| vec![group]).collect_vec();
    loop {
        let all = job.split.with_groups([older.clone(), runs.concat()].concat());
        let widest = all.sections().iter().map(|section| section.runs.len()).max().unwrap_or(0);
        let count = (widest + 1).saturating_sub(most).min(most).min(runs.len());
        if count < 2 {
            return Ok(all.groups);
        }
        let size =
            |runs: &[Vec<FileGroup>]| runs.iter().flatten().map(FileGroup::size).sum::<u64>();
        let start = runs.windows(count).map(size).position_min().unwrap_or(0);
        let smallest = runs.drain(start..start + count).concat();
        runs.insert(start, merged(job, smallest, scratch).await?);
    }
}

async fn merged(job: &Job, groups: Vec<FileGroup>, scratch: &NewFiles) -> Result<Vec<FileGroup>> {
    let mut writer = job.scratch_writer(scratch)?;
    writer.write_all(job.read(groups, job.stored_columns(true)).await?).await?;
    FileGroup::assemble(writer.finish().await?, &job.table.schema().key_fields())
}
