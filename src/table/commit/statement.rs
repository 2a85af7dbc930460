//! Whether an UPDATE, DELETE or MERGE may commit although others did since it read the table.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;

use super::attempt::Attempt;
use super::guards::{LiveGroups, has_same_vector, is_untouched};
use super::index::index_changes;
use super::{CommitFailure, CommitKind, Conflict, ConflictKind, Guard};
use crate::format::binary_row::BinaryRow;
use crate::format::manifest::{BucketId, DELETION_VECTORS_INDEX, FileKind, ManifestEntry};
use crate::format::schema::TableSchema;
use crate::format::snapshot::{DML_PROPERTY, Snapshot};
use crate::table::ScanFilter;
use crate::table::split::Split;
use crate::table::storage::unless_missing;

/// What a statement looked at, and how it stores its result.
#[derive(Clone, Debug)]
pub struct StatementReads {
    pub scope: ReadScope,
    /// Field ids.
    pub read: BTreeSet<i32>,
    pub written: BTreeSet<i32>,
    pub stored_as: StoredAs,
    /// Whether it adds rows for want of a match, so that a racing insert would change its result.
    pub inserts: bool,
    /// The groups that it patches, rewrites or marks rows of.
    pub groups: Vec<Split>,
}

impl StatementReads {
    /// The reads of a write whose rows may depend on any row of the table.
    pub fn of_whole_table(schema: &TableSchema) -> Self {
        let fields: BTreeSet<i32> = schema.fields.iter().map(|field| field.id).collect();
        Self {
            scope: ReadScope::Table,
            read: fields.clone(),
            written: fields,
            stored_as: StoredAs::Upsert,
            inserts: true,
            groups: Vec::new(),
        }
    }
}

impl Guard {
    /// No commit but a compaction has changed these partitions.
    pub fn not_written(partitions: BTreeSet<BinaryRow>) -> Self {
        Self::Statement(StatementReads {
            scope: ReadScope::Partitions(partitions),
            read: BTreeSet::new(),
            written: BTreeSet::new(),
            stored_as: StoredAs::Upsert,
            inserts: false,
            groups: Vec::new(),
        })
    }
}

/// Where a row could have matched, even if there was none.
#[derive(Clone, Debug)]
pub enum ReadScope {
    Table,
    Partitions(BTreeSet<BinaryRow>),
    /// The partitions that one of these scans reads, or would if they existed.
    Scans(Vec<Arc<dyn ScanFilter>>),
}

impl fmt::Debug for dyn ScanFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ScanFilter")
    }
}

/// What a statement leaves of the stored files decides which other commits it can follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoredAs {
    Upsert,
    Patch,
    Rewrite,
}

impl ReadScope {
    fn contains(&self, id: &BucketId) -> bool {
        match self {
            Self::Table => true,
            Self::Partitions(partitions) => partitions.contains(&id.partition),
            // A filter that fails on a new partition has to fail the statement's next run.
            Self::Scans(scans) => scans.iter().any(|scan| {
                let kept = scan.keep_partitions(std::slice::from_ref(&id.partition));
                !kept.is_ok_and(|kept| kept == [false])
            }),
        }
    }
}

/// Neither a compaction nor the commit of a statement that read the table.
fn is_plain_insert(snapshot: &Snapshot) -> bool {
    snapshot.commit_kind == CommitKind::Append && snapshot.property(DML_PROPERTY).is_none()
}

impl Attempt<'_> {
    pub(super) async fn check_statement(
        &self,
        reads: &StatementReads,
        live: &LiveGroups,
    ) -> Result<()> {
        let Some(mut conflict) = unless_missing(self.clashes_since_base(reads).await)?.flatten()
        else {
            return ConflictKind::Statement
                .because("the snapshot that was read is no longer there");
        };
        let is_same =
            if reads.stored_as == StoredAs::Patch { has_same_vector } else { is_untouched };
        let changed =
            reads.groups.iter().filter(|split| live.first_changed(split, is_same).is_some());
        conflict.buckets.extend(changed.map(|split| split.id.clone()));
        conflict.buckets.extend(self.outnumbered_buckets(live)?);
        if conflict.buckets.is_empty() {
            return Ok(());
        }
        Err(CommitFailure::Conflict(conflict).into())
    }

    /// `None` if expiry or a rollback has hidden what happened.
    async fn clashes_since_base(&self, reads: &StatementReads) -> Result<Option<Conflict>> {
        let Some(history) = self.snapshots_since_base().await? else { return Ok(None) };
        let mut conflict = Conflict {
            kind: ConflictKind::Statement,
            reason: format!("rows of {} that the statement read have changed", self.table.name()),
            buckets: BTreeSet::new(),
            redoable: true,
            checked: self.parent.clone(),
        };
        let mut previous = self.commit.base.as_deref();
        for snapshot in &history {
            if matches!(snapshot.commit_kind, CommitKind::Append | CommitKind::Overwrite) {
                let buckets = self.clashes_with(snapshot, previous, reads).await?;
                conflict.redoable &= buckets.is_empty() || is_plain_insert(snapshot);
                conflict.buckets.extend(buckets);
            }
            previous = Some(snapshot);
        }
        Ok(Some(conflict))
    }

    /// Oldest first, up to the parent. `None` unless they are all there and descend from the base.
    pub(super) async fn snapshots_since_base(&self) -> Result<Option<Vec<Arc<Snapshot>>>> {
        let base = self.commit.base.as_deref();
        let first_id = base.map_or(1, |base| base.id + 1);
        let mut history = Vec::new();
        for id in first_id..=self.parent.as_ref().map_or(0, |parent| parent.id) {
            let Some(snapshot) = self.table.find_snapshot(id).await? else { return Ok(None) };
            history.push(snapshot);
        }
        let descends = match (history.first(), base) {
            (None, _) => false,
            (_, None) => true,
            (Some(first), Some(base)) => match first.is_child_of(base) {
                Some(answer) => answer,
                None => self.table.still_has(base).await?,
            },
        };
        Ok(descends.then_some(history))
    }

    async fn clashes_with(
        &self,
        snapshot: &Snapshot,
        previous: Option<&Snapshot>,
        reads: &StatementReads,
    ) -> Result<BTreeSet<BucketId>> {
        let mut buckets = BTreeSet::new();
        let plain = is_plain_insert(snapshot);
        for entry in self.table.delta_entries(snapshot).await? {
            if reads.scope.contains(&entry.id) && self.clashes(&entry, plain, reads).await? {
                buckets.insert(entry.id);
            }
        }
        // A DELETE on an append table may change nothing but vectors.
        if previous.and_then(|p| p.index_manifest.as_ref()) != snapshot.index_manifest.as_ref() {
            let then = self.table.index_of(previous).await?;
            let now = self.table.index_of(Some(snapshot)).await?;
            for entry in index_changes(&then, &now) {
                if entry.file.index_type == DELETION_VECTORS_INDEX
                    && reads.scope.contains(&entry.id)
                {
                    buckets.insert(entry.id.clone());
                }
            }
        }
        Ok(buckets)
    }

    async fn clashes(
        &self,
        entry: &ManifestEntry,
        plain: bool,
        reads: &StatementReads,
    ) -> Result<bool> {
        if entry.file.is_column_file() {
            // Such a column file comes or goes with its key file, whose own entry is checked.
            if plain || entry.kind == FileKind::Delete {
                return Ok(false);
            }
            return Ok(
                reads.stored_as != StoredAs::Patch || self.shares_a_column(entry, reads).await?
            );
        }
        // An update in place leaves inserted rows alone: they count as having come after it.
        Ok(!plain
            || entry.kind != FileKind::Add
            || reads.stored_as == StoredAs::Upsert
            || reads.inserts)
    }

    /// A patch writes whole families, which may be more than the statement assigned.
    async fn shares_a_column(&self, entry: &ManifestEntry, reads: &StatementReads) -> Result<bool> {
        let mut used: BTreeSet<i32> = reads.read.union(&reads.written).copied().collect();
        for file in self.changes.get(&entry.id).map_or(&[][..], |change| &change.added) {
            if file.is_column_file() {
                used.extend(self.table.written_fields(file).await?);
            }
        }
        Ok(self.table.written_fields(&entry.file).await?.iter().any(|id| used.contains(id)))
    }
}
