//! Compaction: rewrites the files that `table::compaction` picks, reading them as a query does.
//! It never changes what the table reads as.

mod align;
mod append;
mod changelog;
mod keyed;
mod layout;
mod lookup;
mod narrow;
mod remote;

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::{Result, ScalarValue};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

pub use self::remote::Compaction;
use super::activity::count_compacted;
use super::commit::try_commit;
use super::errand::Executors;
use super::files::{file_writer, memory_limit};
use super::tasks::{run_at_most, usual_width};
use crate::datafile::read::forget_footer;
use crate::datafile::write::{FileRole, GroupWriter, NewFiles};
use crate::format::manifest::FileSource;
use crate::format::paths::child;
use crate::format::snapshot::{CommitKind, Snapshot};
use crate::merge::engine::Merger;
use crate::read;
use crate::table::commit::{BucketChange, Commit, Conflict, Guard, Overwrite};
use crate::table::compaction::Urge;
use crate::table::split::{FileGroup, Split};
use crate::table::{AllFiles, Retry, ScanFilter, Table};

/// The snapshot property by which `full-compaction.delta-commits` counts.
pub(super) const FULL_COMPACTION: &str = "compaction.full";
/// Under a memory limit, one more bucket is compacted at a time for each so many bytes.
const BYTES_PER_MERGE: usize = 512 << 20;
/// Compacted files are read for long, so even a tiny write buffer does not shrink their row groups.
const LEAST_BUFFER_BYTES: usize = 4 << 20;
/// The least buffer then has batches of 1,024 rows, which merge about as fast as larger ones.
const BUFFER_BYTES_PER_BATCH_ROW: usize = 4 << 10;

#[derive(Clone, Debug)]
pub struct CompactRequest {
    /// Alternatives, each with values for some partition columns, by their place among those.
    pub partitions: Option<Vec<Vec<(usize, ScalarValue)>>>,
    pub full: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CompactReport {
    pub files_removed: u64,
    pub files_added: u64,
    pub groups_rewritten: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Goal {
    /// What the options call for after a write.
    Upkeep,
    /// The same, but asked for, so it does not give way to a rival.
    Minor,
    /// One run, in the layout of the current families.
    Full,
    /// One run, with no value left that a read cannot see.
    Scrub,
    /// Each split group as one whole file, and nothing else.
    Join,
}

pub async fn compact(
    table: &Table,
    request: CompactRequest,
    context: Arc<TaskContext>,
) -> Result<CompactReport> {
    let goal = if request.full { Goal::Full } else { Goal::Minor };
    let report = match request.partitions {
        None => compact_buckets(table, &AllFiles, goal, context).await?,
        Some(wanted) => {
            let wanted = Overwrite::Matching(wanted);
            let filter = wanted.filter(table.schema().partition_fields());
            compact_buckets(table, &filter, goal, context).await?
        }
    };
    super::upkeep::expire(table, 1).await;
    Ok(report)
}

pub(super) async fn compact_buckets(
    table: &Table,
    filter: &dyn ScanFilter,
    goal: Goal,
    context: Arc<TaskContext>,
) -> Result<CompactReport> {
    let must_finish = goal != Goal::Upkeep || table.config().needs_lookup();
    let mut retry = Retry::new(table.config());
    loop {
        match attempt(table, filter, goal, context.clone()).await {
            Err(error) if must_finish && Conflict::of(&error).is_some() && retry.pause().await => {}
            outcome => return outcome,
        }
    }
}

async fn attempt(
    table: &Table,
    filter: &dyn ScanFilter,
    goal: Goal,
    context: Arc<TaskContext>,
) -> Result<CompactReport> {
    let snapshot = table.latest_snapshot().await?;
    // The schema after the snapshot: an older one would drop the columns that newer files hold.
    let table = table.reload().await?;
    table.check_writable()?;
    let files = table.new_files();
    let job = |split| Job::new(&table, snapshot.clone(), split, goal, &files, &context);
    let jobs = table.splits(snapshot.as_deref(), filter).await?.into_iter().map(job).collect();
    let compacted = match Executors::of(&context) {
        Some(executors) => remote::run_on(&executors, jobs).await,
        None => run_here(jobs, &context).await,
    };
    let (changes, read): (Vec<_>, Vec<_>) = files.or_discard(compacted).await?.into_iter().unzip();
    if changes.is_empty() {
        return Ok(CompactReport::default());
    }
    let with_vectors = changes
        .iter()
        .filter(|change| !change.added_index.is_empty())
        .map(|change| change.id.partition.clone());
    let commit = Commit {
        guards: vec![
            Guard::GroupsUnchanged(read),
            Guard::IndexUnchanged(with_vectors.unique().collect()),
        ],
        properties: BTreeMap::from_iter(
            (goal == Goal::Full).then(|| (FULL_COMPACTION.to_owned(), "true".to_owned())),
        ),
        changes,
        ..Commit::new(CommitKind::Compact, snapshot)
    };
    files.or_discard(try_commit(&table, &commit, &files).await).await?;
    Ok(report(&commit.changes))
}

async fn run_here(jobs: Vec<Job>, context: &TaskContext) -> Result<Vec<Compacted>> {
    let width = (memory_limit(context) / BYTES_PER_MERGE).clamp(1, usual_width(context));
    let outcomes = run_at_most(width, jobs.into_iter().map(Job::run).collect()).await?;
    Ok(outcomes.into_iter().flatten().collect())
}

/// A file that only changed its level counts as neither removed nor added.
fn report(changes: &[BucketChange]) -> CompactReport {
    let mut report = CompactReport::default();
    for change in changes {
        let added = change.added.iter().map(|file| &file.file_name).counts();
        let gone =
            change.removed.iter().filter(|file| !added.contains_key(&file.file_name)).collect_vec();
        report.files_added += (change.added.len() + gone.len() - change.removed.len()) as u64;
        report.files_removed += gone.len() as u64;
        report.groups_rewritten += gone.iter().filter(|file| !file.is_column_file()).count() as u64;
    }
    report
}

/// A bucket's change, and the groups that it depends on.
type Compacted = (BucketChange, Split);

/// The compaction of one bucket.
struct Job {
    table: Table,
    snapshot: Option<Arc<Snapshot>>,
    split: Split,
    goal: Goal,
    files: NewFiles,
    context: Arc<TaskContext>,
}

impl Job {
    fn new(
        table: &Table,
        snapshot: Option<Arc<Snapshot>>,
        split: Split,
        goal: Goal,
        files: &NewFiles,
        context: &Arc<TaskContext>,
    ) -> Self {
        let (table, files, context) = (table.clone(), files.clone(), context.clone());
        Self { table, snapshot, split, goal, files, context }
    }

    async fn run(self) -> Result<Option<Compacted>> {
        let mut outcome = Outcome::new(&self.split);
        match self.goal {
            Goal::Join => layout::join(&self, &mut outcome).await?,
            _ if self.table.schema().is_keyed() => keyed::compact(&self, &mut outcome).await?,
            _ => append::compact(&self, &mut outcome).await?,
        }
        let Outcome { mut change, read, marks } = outcome;
        if change.removed.is_empty() {
            return Ok(None);
        }
        if !marks.is_empty() || read.iter().any(|group| group.deletion.is_some()) {
            super::replace_vectors(
                &self.table,
                self.snapshot.as_deref(),
                &mut change,
                marks,
                &self.files,
            )
            .await?;
        }
        let read = read.into_iter().unique_by(|group| group.key_file.file_name.clone());
        Ok(Some((change, self.split.with_groups(read.collect()))))
    }

    fn urge(&self) -> Urge {
        match self.goal {
            Goal::Upkeep | Goal::Minor if self.table.config().needs_lookup() => Urge::LiftLevelZero,
            Goal::Upkeep | Goal::Minor => Urge::WhenDue,
            _ => Urge::Everything,
        }
    }

    /// Of only the columns that every merge needs: enough to ask how the table merges.
    fn merger(&self) -> Result<Merger> {
        let (schema, config) = (self.table.schema(), self.table.config());
        Merger::new(schema, config, &Merger::required_fields(schema, config, &[]))
    }

    async fn read(
        &self,
        groups: Vec<FileGroup>,
        request: read::Request,
    ) -> Result<SendableRecordBatchStream> {
        read::stream(&self.table, self.split.with_groups(groups), request, self.reading_context())
            .await
    }

    /// Each open run holds a batch, so a small write buffer makes those smaller too.
    fn reading_context(&self) -> Arc<TaskContext> {
        let config = self.context.session_config().clone();
        let affordable = self.write_buffer_bytes() / BUFFER_BYTES_PER_BATCH_ROW;
        let batch_rows = config.batch_size().min(affordable).max(1);
        let context = TaskContext::default().with_runtime(self.context.runtime_env());
        Arc::new(context.with_session_config(config.with_batch_size(batch_rows)))
    }

    fn write_buffer_bytes(&self) -> usize {
        let bytes = self.table.config().write_buffer_size;
        LEAST_BUFFER_BYTES.max(bytes.try_into().unwrap_or(usize::MAX))
    }

    async fn copy(
        &self,
        groups: Vec<FileGroup>,
        request: read::Request,
        writer: &mut GroupWriter,
    ) -> Result<()> {
        let rows = self.read(groups.clone(), request).await?;
        writer.write_all(count_compacted(rows, &self.context)).await?;
        self.forget(&groups)
    }

    /// For groups that were rewritten. Their footers would fill the cache of a sync that runs on.
    fn forget(&self, groups: &[FileGroup]) -> Result<()> {
        let whole = groups.iter().filter(|group| group.only_rows.is_none());
        for file in whole.flat_map(FileGroup::files) {
            let path = child(&self.split.directory, &file.file_name)?;
            forget_footer(self.table.store_url(), &path, file.file_size as u64);
        }
        Ok(())
    }

    /// The columns that a keyed file stores, merged and in key order.
    fn stored_columns(&self, keep_retractions: bool) -> read::Request {
        let mut request = read::Request {
            ordered: true,
            keep_retractions,
            ..read::Request::all_fields(self.table.schema())
        };
        request.columns.extend([read::Column::SequenceNumber, read::Column::ValueKind]);
        request
    }

    /// The places of the key columns among the stored ones.
    fn key_positions(&self) -> Vec<usize> {
        let schema = self.table.schema();
        schema.key_fields().iter().filter_map(|key| schema.position_of(key.id)).collect()
    }

    fn writer(&self, role: FileRole) -> Result<GroupWriter> {
        self.writer_of(role, &self.files)
    }

    fn writer_of(&self, role: FileRole, files: &NewFiles) -> Result<GroupWriter> {
        let writer = file_writer(&self.table, &self.split.id, role, files, &self.context)?;
        Ok(writer.within(self.write_buffer_bytes()))
    }

    fn writer_at(&self, level: i32) -> Result<GroupWriter> {
        self.writer(FileRole::Data { level, source: FileSource::Compact })
    }
}

struct Outcome {
    change: BucketChange,
    read: Vec<FileGroup>,
    marks: BTreeMap<String, roaring::RoaringBitmap>,
}

impl Outcome {
    fn new(split: &Split) -> Self {
        Self {
            change: BucketChange::new(split.id.clone(), split.total_buckets),
            read: Vec::new(),
            marks: BTreeMap::new(),
        }
    }

    /// Replaces `groups` by the files of `writer`.
    async fn replace(&mut self, groups: &[FileGroup], writer: GroupWriter) -> Result<()> {
        self.change.added.extend(writer.finish().await?);
        self.change.removed.extend(groups.iter().flat_map(FileGroup::files).cloned());
        self.read.extend_from_slice(groups);
        Ok(())
    }
}
