//! Merges some runs ahead of the rest, so that a compaction's memory does not grow with their
//! number.

use datafusion::common::Result;
use itertools::Itertools;

use super::BucketCompaction;
use super::layout::may_hide_forbidden_nulls;
use crate::datafile::write::NewFiles;
use crate::table::split::FileGroup;
use crate::write::flush::LEVEL_ZERO;

/// Roughly what an open run holds: its dictionaries, and a page and a batch of each column.
const RUN_BYTES: u64 = 2 << 20;
/// A merge of fewer runs than this would write rows again too often.
const FEWEST_RUNS: usize = 4;

/// Groups that read as `groups` do, in no more runs than the write buffer has room for.
/// The new ones are in `scratch`, and are never committed.
pub async fn narrowed(
    job: &BucketCompaction,
    groups: &[FileGroup],
    scratch: &NewFiles,
) -> Result<Vec<FileGroup>> {
    let config = job.table.config();
    let most = FEWEST_RUNS.max((config.write_buffer_size / RUN_BYTES) as usize);
    // Where versions are folded rather than picked, the order of the merges could show.
    if groups.len() <= most
        || !job.merger()?.picks_one_version()
        || may_hide_forbidden_nulls(&job.table, groups).await?
    {
        return Ok(groups.to_vec());
    }
    let mut narrow = Vec::new();
    for section in job.split.with_groups(groups.to_vec()).sections() {
        let members = section.groups().map(|index| groups[index].clone());
        if section.runs.len() <= most {
            narrow.extend(members);
            continue;
        }
        let (newer, older): (Vec<_>, Vec<_>) = members.partition(|group| group.level() == 0);
        let room = most.saturating_sub(older.iter().map(FileGroup::level).unique().count()).max(1);
        let mut runs = runs_by_age(newer);
        while runs.len() > room {
            let count = most.min(runs.len() + 1 - room);
            let size =
                |runs: &[Vec<FileGroup>]| runs.iter().flatten().map(FileGroup::size).sum::<u64>();
            let start = runs.windows(count).map(size).position_min().unwrap_or(0);
            let smallest = runs.drain(start..start + count).concat();
            runs.insert(start, merged(job, smallest, scratch).await?);
        }
        narrow.extend(older.into_iter().chain(runs.concat()));
    }
    Ok(narrow)
}

/// Files that follow each other in both age and key, as those of one load do, are one run.
fn runs_by_age(mut groups: Vec<FileGroup>) -> Vec<Vec<FileGroup>> {
    groups.sort_by_key(|group| group.key_file.max_sequence_number);
    groups.chunk_by(|earlier, later| earlier.max_key < later.min_key).map(<[_]>::to_vec).collect()
}

async fn merged(
    job: &BucketCompaction,
    groups: Vec<FileGroup>,
    scratch: &NewFiles,
) -> Result<Vec<FileGroup>> {
    let mut writer = job.writer_of(LEVEL_ZERO, scratch)?;
    writer.write_all(job.read(groups.clone(), job.stored_columns(true)).await?).await?;
    job.forget(&groups)?;
    FileGroup::assemble(writer.finish().await?, &job.table.schema().key_fields())
}
