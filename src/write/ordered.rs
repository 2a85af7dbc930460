//! Writes rows that come in key order as they come, into files that stay open between flushes.
//!
//! Such input, as a database's first copy or any for an append table, needs no sort and so no
//! large buffer, and each bucket ends with one run however long the input is.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array};
use datafusion::arrow::compute::concat;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use itertools::Itertools;

use super::files::file_writer;
use super::flush::{Buffer, Flusher, LEVEL_ZERO, numbered};
use super::parallel::run_all;
use super::route::BucketRows;
use crate::datafile::write::{FileRole, GroupWriter};
use crate::format::manifest::BucketId;
use crate::format::options::BucketMode;
use crate::merge::sort::sort_by_key;
use crate::table::commit::BucketChange;

/// Each open file holds a row group in memory. Input for more buckets is buffered like any other.
pub const MOST_OPEN_BUCKETS: usize = 16;
/// This many rows are checked first, so that a large unordered batch is found out cheaply.
const GLANCE_ROWS: usize = 64;

/// Whether each key so far was above the one before.
pub enum InputOrder {
    Ascending { last_key: Vec<ArrayRef> },
    Broken,
}

impl InputOrder {
    pub fn new() -> Self {
        Self::Ascending { last_key: Vec::new() }
    }

    pub fn ascends(&self) -> bool {
        matches!(self, Self::Ascending { .. })
    }

    /// Takes the key columns of the next rows. An append table has none.
    pub fn note(&mut self, keys: &[ArrayRef]) -> Result<()> {
        let (Self::Ascending { last_key }, Some(first)) = (&mut *self, keys.first()) else {
            return Ok(());
        };
        let rows = first.len();
        let mut start = keys.iter().map(|key| key.slice(0, rows.min(GLANCE_ROWS))).collect_vec();
        for (start, last) in start.iter_mut().zip(&*last_key) {
            *start = concat(&[last, start])?;
        }
        if is_ascending(&start)? && is_ascending(keys)? {
            *last_key = keys.iter().map(|key| key.slice(rows - 1, 1)).collect();
        } else {
            *self = Self::Broken;
        }
        Ok(())
    }
}

fn is_ascending(keys: &[ArrayRef]) -> Result<bool> {
    let sorted = sort_by_key(keys, (0..keys[0].len() as u32).collect())?;
    Ok(sorted.key_ends.is_none() && sorted.rows.is_sorted())
}

#[derive(Default)]
pub struct OpenRuns(BTreeMap<BucketId, UnfinishedRun>);

struct UnfinishedRun {
    change: BucketChange,
    data: GroupWriter,
    changelog: Option<GroupWriter>,
}

impl OpenRuns {
    pub fn has_room_for(&self, buckets: &[BucketRows]) -> bool {
        let new = buckets.iter().filter(|bucket| !self.0.contains_key(&bucket.id));
        self.0.len() + new.count() <= MOST_OPEN_BUCKETS
    }

    pub fn held_bytes(&self) -> usize {
        let writers = self.0.values().flat_map(|run| run.changelog.iter().chain([&run.data]));
        writers.map(GroupWriter::held_bytes).sum()
    }

    /// Appends rows whose keys ascend from those written so far. The files share `memory`.
    pub async fn extend(
        mut self,
        buffer: Arc<Buffer>,
        buckets: Vec<BucketRows>,
        memory: usize,
    ) -> Result<Self> {
        let mut jobs = Vec::new();
        for bucket in buckets {
            let run = match self.0.remove(&bucket.id) {
                Some(run) => run,
                None => UnfinishedRun::new(&buffer.flusher, &bucket, memory)?,
            };
            jobs.push(run.extend(buffer.clone(), bucket));
        }
        let runs = run_all(jobs, &buffer.flusher.context).await?;
        self.0.extend(runs.into_iter().map(|run| (run.change.id.clone(), run)));
        Ok(self)
    }

    pub async fn finish(&mut self, context: &TaskContext) -> Result<Vec<BucketChange>> {
        run_all(take(&mut self.0).into_values().map(UnfinishedRun::finish).collect(), context).await
    }
}

impl UnfinishedRun {
    fn new(flusher: &Flusher, bucket: &BucketRows, memory: usize) -> Result<Self> {
        let Flusher { table, files, context, .. } = flusher;
        let sharers = match table.config().bucket_mode {
            _ if !table.schema().partition_keys.is_empty() => MOST_OPEN_BUCKETS,
            BucketMode::Fixed { count, .. } => MOST_OPEN_BUCKETS.min(count as usize),
            BucketMode::Unaware => 1,
            _ => MOST_OPEN_BUCKETS,
        };
        let writer = |role| -> Result<_> {
            Ok(file_writer(table, &bucket.id, role, files, context)?.within(memory / sharers))
        };
        Ok(Self {
            change: BucketChange::new(bucket.id.clone(), bucket.total_buckets),
            data: writer(LEVEL_ZERO)?.numbered_from(bucket.first_number),
            changelog: flusher.logs_input().then(|| writer(FileRole::Changelog)).transpose()?,
        })
    }

    async fn extend(mut self, buffer: Arc<Buffer>, bucket: BucketRows) -> Result<Self> {
        let (numbers, count) = (bucket.numbers(), bucket.rows.len());
        if let Some(changelog) = &mut self.changelog {
            let each_its_own = Int64Array::from_iter_values(numbers.clone());
            changelog
                .write_columns(numbered(buffer.logged(bucket.rows.clone()), each_its_own))
                .await?;
            changelog.encode_pending().await?;
        }
        let mut columns = buffer.gathered(bucket.rows);
        if buffer.flusher.merger.is_some() {
            columns = numbered(columns, Int64Array::from_value(numbers.end - 1, count));
        }
        self.data.write_columns(columns).await?;
        // Rows that waited for more would keep the whole buffer alive.
        self.data.encode_pending().await?;
        Ok(self)
    }

    async fn finish(mut self) -> Result<BucketChange> {
        if let Some(changelog) = self.changelog {
            self.change.changelog = changelog.finish().await?;
        }
        self.change.added = self.data.finish().await?;
        Ok(self.change)
    }
}
