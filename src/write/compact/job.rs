//! The compaction of one bucket: how it reads and writes, and what it has changed so far.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use itertools::Itertools;

use super::{CompactGoal, append, keyed, layout};
use crate::datafile::read::forget_footer;
use crate::datafile::write::{FileRole, GroupWriter, NewFiles};
use crate::format::manifest::{DataFileMeta, FileSource};
use crate::format::paths::child;
use crate::format::snapshot::Snapshot;
use crate::merge::engine::Merger;
use crate::read;
use crate::table::Table;
use crate::table::commit::BucketChange;
use crate::table::compaction::Urge;
use crate::table::promotion::promoted;
use crate::table::split::{FileGroup, Split};
use crate::write::activity::count_compacted;
use crate::write::draft::Draft;
use crate::write::masks::MaskWriter;
use crate::write::{file_writer, replace_vectors};

/// Compacted files are read for long, so even a tiny write buffer does not shrink their row groups.
const LEAST_BUFFER_BYTES: usize = 4 << 20;
/// The least buffer then has batches of 1,024 rows, which merge about as fast as larger ones.
const BUFFER_BYTES_PER_BATCH_ROW: usize = 4 << 10;

/// The compaction of one bucket.
pub(super) struct BucketCompaction {
    pub table: Table,
    pub snapshot: Option<Arc<Snapshot>>,
    pub split: Split,
    pub goal: CompactGoal,
    /// How many ranges of keys may be merged at once.
    pub width: usize,
    pub files: NewFiles,
    pub context: Arc<TaskContext>,
}

impl BucketCompaction {
    pub async fn run(mut self) -> Result<Draft> {
        let (mut outcome, stored) = (CompactOutcome::new(&self.split), self.split.clone());
        if self.table.schema().is_keyed() && self.goal.urge(&self.table) == Urge::WhenDue {
            self.split = promoted(&self.table, &stored);
        }
        match self.goal {
            CompactGoal::Join => layout::join(&self, &mut outcome).await?,
            _ if self.table.schema().is_keyed() => keyed::compact(&self, &mut outcome).await?,
            _ => append::compact(&self, &mut outcome).await?,
        }
        for (group, moved) in stored.groups.iter().zip(&self.split.groups) {
            if group.level() != moved.level() {
                outcome.promote(group, moved);
            }
        }
        let CompactOutcome { mut change, read, marks, merged_whole } = outcome;
        if change.removed.is_empty() {
            return Ok(Draft::default());
        }
        if !marks.is_empty() || read.iter().any(|group| group.deletion.is_some()) {
            replace_vectors(&self.table, self.snapshot.as_deref(), &mut change, marks, &self.files)
                .await?;
        }
        if let Some(masks) = MaskWriter::new(&self.table, &self.files, &self.context) {
            Box::pin(masks.add_to(&mut change, &stored, &merged_whole)).await?;
        }
        let read = read.into_iter().unique_by(|group| group.key_file.file_name.clone());
        Ok(Draft::of(change, self.split.with_groups(read.collect())))
    }

    pub fn merger(&self) -> Result<Merger> {
        Merger::of_all_fields(self.table.schema(), self.table.config())
    }

    pub async fn read(
        &self,
        groups: Vec<FileGroup>,
        request: read::ReadRequest,
    ) -> Result<SendableRecordBatchStream> {
        read::stream(&self.table, self.split.with_groups(groups), request, self.reading_context())
            .await
    }

    /// Each open run holds a batch, so a small write buffer makes those smaller too.
    pub fn reading_context(&self) -> Arc<TaskContext> {
        let config = self.context.session_config().clone();
        let affordable = self.write_buffer_bytes() / BUFFER_BYTES_PER_BATCH_ROW;
        let batch_rows = config.batch_size().min(affordable).max(1);
        let context = TaskContext::default().with_runtime(self.context.runtime_env());
        Arc::new(context.with_session_config(config.with_batch_size(batch_rows)))
    }

    pub fn write_buffer_bytes(&self) -> usize {
        let bytes = self.table.config().write_buffer_size;
        LEAST_BUFFER_BYTES.max(bytes.try_into().unwrap_or(usize::MAX))
    }

    pub async fn copy(
        &self,
        groups: Vec<FileGroup>,
        request: read::ReadRequest,
        writer: &mut GroupWriter,
    ) -> Result<()> {
        let rows = self.read(groups.clone(), request).await?;
        writer.write_all(count_compacted(rows, &self.context)).await?;
        self.forget(&groups)
    }

    /// For groups that were rewritten. Their footers would fill the cache of a sync that runs on.
    pub fn forget(&self, groups: &[FileGroup]) -> Result<()> {
        let storage = self.table.file_access(Default::default());
        let whole = groups.iter().filter(|group| group.only_rows.is_none());
        for file in whole.flat_map(FileGroup::files) {
            let path = child(&self.split.directory, &file.file_name)?;
            forget_footer(&storage, &path, file.file_size as u64);
        }
        Ok(())
    }

    /// The columns that a keyed file stores, merged and in key order.
    pub fn stored_columns(&self, keep_retractions: bool) -> read::ReadRequest {
        let mut request = read::ReadRequest {
            ordered: true,
            keep_retractions,
            ..read::ReadRequest::all_fields(self.table.schema())
        };
        request.columns.extend([read::ScanColumn::SequenceNumber, read::ScanColumn::ValueKind]);
        request
    }

    /// The places of the key columns among the stored ones.
    pub fn key_positions(&self) -> Vec<usize> {
        let schema = self.table.schema();
        schema.key_fields().iter().filter_map(|key| schema.position_of(key.id)).collect()
    }

    pub fn writer(&self, role: FileRole) -> Result<GroupWriter> {
        self.writer_of(role, &self.files)
    }

    pub fn writer_of(&self, role: FileRole, files: &NewFiles) -> Result<GroupWriter> {
        let writer = file_writer(&self.table, &self.split.id, role, files, &self.context)?;
        Ok(writer.within(self.write_buffer_bytes()))
    }

    pub fn writer_at(&self, level: i32) -> Result<GroupWriter> {
        self.writer(FileRole::Data { level, source: FileSource::Compact })
    }
}

pub(super) struct CompactOutcome {
    pub change: BucketChange,
    pub read: Vec<FileGroup>,
    pub marks: BTreeMap<String, roaring::RoaringBitmap>,
    /// Groups of which the added files have every key, and no other. Empty if that is not known.
    pub merged_whole: Vec<FileGroup>,
}

impl CompactOutcome {
    pub fn new(split: &Split) -> Self {
        Self {
            change: BucketChange::new(split.id.clone(), split.total_buckets),
            read: Vec::new(),
            marks: BTreeMap::new(),
            merged_whole: Vec::new(),
        }
    }

    /// Accounts for a group that the compaction has seen as `moved`, at another level.
    fn promote(&mut self, stored: &FileGroup, moved: &FileGroup) {
        match self.change.removed.iter_mut().find(|file| **file == moved.key_file) {
            Some(removed) => *removed = Arc::clone(&stored.key_file),
            None => {
                self.change.removed.push(Arc::clone(&stored.key_file));
                self.change.added.push(Arc::clone(&moved.key_file));
            }
        }
        self.read.retain(|group| group.key_file != moved.key_file);
        self.read.push(stored.clone());
    }

    /// Replaces `groups` by the files of `writer`.
    pub async fn replace(&mut self, groups: &[FileGroup], writer: GroupWriter) -> Result<()> {
        self.replace_by(groups, writer.finish().await?);
        Ok(())
    }

    pub fn replace_by(&mut self, groups: &[FileGroup], files: Vec<Arc<DataFileMeta>>) {
        self.change.added.extend(files);
        self.change.removed.extend(groups.iter().flat_map(FileGroup::files).cloned());
        self.read.extend_from_slice(groups);
    }
}
