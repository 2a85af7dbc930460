//! One try at making a commit the successor of one snapshot.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use datafusion::common::Result;

use super::barrier::{after_pending_alter, is_barrier};
use super::delta::{Delta, rows_in};
use super::merge::merge_manifests;
use super::staging::Staging;
use super::streams::{StreamCommit, stream_commits};
use super::{BucketChange, Commit, CommitFailure, CommitKind, ConflictKind, row_ids};
use crate::format::manifest::{BucketId, ManifestFileMeta};
use crate::format::snapshot::{DML_PROPERTY, SNAPSHOT_VERSION, Snapshot, WRITER_NAME, is_carried};

use crate::table::look_back::{LookBack, inherited_properties, look_back};
use crate::table::{AllFiles, Table};

/// What Java records for a commit that is not part of a stream.
pub(super) const BATCH_IDENTIFIER: i64 = i64::MAX;

pub(super) struct Attempt<'a> {
    /// The table as the writer knows it.
    pub table: &'a Table,
    /// The table under the schema that was the latest after `parent` had been read.
    pub latest: Table,
    pub commit: &'a Commit,
    pub changes: BTreeMap<BucketId, BucketChange>,
    pub parent: Option<Arc<Snapshot>>,
    /// Whether anything was committed since the writer read the table.
    pub raced: bool,
    /// The properties that the parent and its predecessors hand on.
    pub inherited: BTreeMap<String, String>,
    pub stream_commits: Vec<StreamCommit>,
}

pub(super) enum GuessOutcome {
    Committed(Arc<Snapshot>),
    /// The guess was wrong. Nothing was tried, so no retry is used up.
    Wrong,
    LostRace,
}

impl<'a> Attempt<'a> {
    /// Returns `None` if another writer took the snapshot id.
    pub async fn run(
        table: &'a Table,
        commit: &'a Commit,
        parent: Option<Arc<Snapshot>>,
    ) -> Result<Option<Arc<Snapshot>>> {
        let recent = look_back(table, parent.clone()).await?;
        let latest = after_pending_alter(table.reload().await?, &recent).await?;
        let attempt = Self::new(table, latest, commit, &recent).await?;
        let delta = attempt.check().await?;
        let mut staging = Staging::new(table);
        let (history, entries) = (table.history(), delta.entries.clone());
        let (snapshot, parent) = (attempt.stage(delta, &mut staging).await?, parent.as_deref());
        let published = async {
            staging.write().await?;
            Ok(history.can_follow(table, parent).await?
                && history.publish(table, &snapshot, parent, &entries).await?)
        };
        attempt.conclude(published.await, snapshot, staging).await
    }

    /// Assumes that the last snapshot seen and the handle's schema are still the latest, and checks
    /// that while it writes the manifests.
    pub async fn guess(table: &'a Table, commit: &'a Commit) -> Result<GuessOutcome> {
        let is_plain = |parent: &Arc<Snapshot>| parent.is_written_by_us() && !is_barrier(parent);
        let history = table.history();
        let Some(parent) = history.likely_latest(table).filter(is_plain) else {
            return Ok(GuessOutcome::Wrong);
        };
        let mut staging = Staging::new(table);
        let staged = async {
            let recent = look_back(table, Some(Arc::clone(&parent))).await?;
            let attempt = Self::new(table, table.clone(), commit, &recent).await?;
            let delta = attempt.check().await?;
            let entries = delta.entries.clone();
            let snapshot = attempt.stage(delta, &mut staging).await?;
            Result::<_>::Ok((attempt, snapshot, entries))
        };
        let Ok((attempt, snapshot, entries)) = staged.await else { return Ok(GuessOutcome::Wrong) };
        let looks = async {
            futures::try_join!(
                table.seems_latest(parent.id),
                table.find_unexpired(parent.id),
                table.reload()
            )
        };
        let (published, otherwise) = match futures::join!(staging.write(), looks) {
            (Err(error), _) | (_, Err(error)) => (Err(error), GuessOutcome::Wrong),
            (_, Ok((true, Some(found), latest)))
                if found == parent && latest.schema() == table.schema() =>
            {
                (
                    history.publish(table, &snapshot, Some(&parent), &entries).await,
                    GuessOutcome::LostRace,
                )
            }
            _ => (Ok(false), GuessOutcome::Wrong),
        };
        let snapshot = attempt.conclude(published, snapshot, staging).await?;
        Ok(snapshot.map_or(otherwise, GuessOutcome::Committed))
    }

    async fn new(
        table: &'a Table,
        latest: Table,
        commit: &'a Commit,
        recent: &LookBack,
    ) -> Result<Self> {
        let changes = BucketChange::by_bucket(commit.changes.iter().cloned());
        let parent = recent.snapshots.first().cloned();
        let raced = parent != commit.base;
        let sets_carried = commit.properties.keys().any(|key| is_carried(key));
        let inherited = Box::pin(inherited_properties(table, recent, sets_carried)).await?;
        let stream_commits = Box::pin(stream_commits(table, recent)).await?;
        Ok(Self { table, latest, commit, changes, parent, raced, inherited, stream_commits })
    }

    async fn conclude(
        &self,
        published: Result<bool>,
        snapshot: Snapshot,
        staging: Staging<'_>,
    ) -> Result<Option<Arc<Snapshot>>> {
        match &published {
            Ok(true) => {}
            Err(error) if CommitFailure::of(error).is_some() => {}
            Ok(false) | Err(_) => staging.discard().await,
        }
        let snapshot = published?.then(|| Arc::new(snapshot));
        self.table.note_seen(snapshot.clone());
        Ok(snapshot)
    }

    async fn check(&self) -> Result<Delta> {
        self.check_schema()?;
        let live = self.live_groups().await?;
        self.check_not_committed(&live)?;
        for guard in &self.commit.guards {
            self.check_guard(guard, &live).await?;
        }
        let delta = self.delta(&live).await?;
        self.check_no_stream(&delta)?;
        if self.commit.lift_fence {
            self.check_joined(&delta).await?;
        }
        Ok(delta)
    }

    async fn check_joined(&self, delta: &Delta) -> Result<()> {
        if self.latest.config().uses_column_files() {
            return ConflictKind::Schema.because("the table was given column files again");
        }
        let live = self.table.live_entries(self.parent.as_deref(), &AllFiles).await?;
        let removed: HashSet<_> = delta.removed().map(|file| &file.file_name).collect();
        let kept = live.iter().map(|e| &*e.file).filter(|file| !removed.contains(&file.file_name));
        match kept.chain(delta.added()).find(|file| file.holds_only_some_columns()) {
            Some(file) => ConflictKind::Files
                .because(format!("{} still holds only some columns", file.file_name)),
            None => Ok(()),
        }
    }

    /// Prepares the snapshot and, in `staging`, every file that it names.
    async fn stage(&self, mut delta: Delta, staging: &mut Staging<'_>) -> Result<Snapshot> {
        let (commit, parent) = (self.commit, self.parent.as_deref());
        let fenced = !commit.lift_fence
            && (parent.is_some_and(Snapshot::is_fenced) || self.adds_column_files());
        let kind = match commit.kind {
            CommitKind::Append if commit.overwrite.is_some() || delta.changes_rows => {
                CommitKind::Overwrite
            }
            kind => kind,
        };
        let (delta_rows, changelog_rows) = (rows_in(&delta.entries), rows_in(&delta.changelog));

        let (id, mut next_row_id) = (
            parent.map_or(1, |parent| parent.id + 1),
            parent.and_then(|parent| parent.next_row_id),
        );
        if self.table.config().row_tracking {
            next_row_id = Some(row_ids::assign(&mut delta.entries, id, next_row_id.unwrap_or(0)));
        }
        let base = self.base_manifests(staging).await?;
        let (base_list, base_size) = staging.list(base, fenced)?;
        let manifests = staging.manifests(delta.entries)?;
        let (delta_list, delta_size) = staging.list(manifests, fenced)?;
        let manifests = staging.manifests(delta.changelog)?;
        let changelog = (!manifests.is_empty()).then(|| staging.list(manifests, false));
        let (changelog_list, changelog_size) = changelog.transpose()?.unzip();
        let index_manifest = match delta.index {
            None => parent.and_then(|parent| parent.index_manifest.clone()),
            Some(entries) if entries.is_empty() => None,
            Some(entries) => Some(staging.index_manifest(entries)?),
        };

        let schema_id = self.latest.schema().id;
        let keeps_statistics = |p: &&Snapshot| p.schema_id == schema_id && !commit.fresh_manifests;
        Ok(Snapshot {
            version: Some(SNAPSHOT_VERSION),
            uuid: Some(self.table.environment().uuid().to_string()),
            id,
            schema_id,
            base_manifest_list: base_list,
            base_manifest_list_size: Some(base_size),
            delta_manifest_list: delta_list,
            delta_manifest_list_size: Some(delta_size),
            changelog_manifest_list: changelog_list,
            changelog_manifest_list_size: changelog_size,
            index_manifest,
            commit_user: self.table.environment().uuid().to_string(),
            writer_version: Some(format!("{WRITER_NAME} {}", env!("CARGO_PKG_VERSION"))),
            commit_identifier: BATCH_IDENTIFIER,
            commit_kind: kind,
            // Time travel bisects on this, so a clock that steps back must not show.
            time_millis: self
                .table
                .environment()
                .now_millis()
                .max(parent.map_or(0, |parent| parent.time_millis)),
            log_offsets: Some(parent.and_then(|p| p.log_offsets.clone()).unwrap_or_default()),
            total_record_count: Some(self.parent_rows().await?.saturating_add(delta_rows)),
            delta_record_count: Some(delta_rows),
            changelog_record_count: Some(changelog_rows),
            watermark: parent.and_then(|parent| parent.watermark),
            statistics: parent.filter(keeps_statistics).and_then(|p| p.statistics.clone()),
            properties: self.properties(),
            next_row_id,
            parent_manifest_list: parent.map(|parent| parent.delta_manifest_list.clone()),
        })
    }

    async fn base_manifests(&self, staging: &mut Staging<'_>) -> Result<Vec<ManifestFileMeta>> {
        let Some(parent) = self.parent.as_deref() else { return Ok(Vec::new()) };
        if self.commit.fresh_manifests {
            return staging.manifests(self.table.live_entries(Some(parent), &AllFiles).await?);
        }
        merge_manifests(self.table, self.table.manifests(parent).await?, staging).await
    }

    async fn parent_rows(&self) -> Result<i64> {
        let parent = self.parent.as_deref();
        match parent.and_then(|parent| parent.total_record_count) {
            Some(rows) => Ok(rows),
            None => Ok(rows_in(&self.table.live_entries(parent, &AllFiles).await?)),
        }
    }

    /// Carrying a sync's position forward lets the snapshot that first held it expire.
    fn properties(&self) -> Option<BTreeMap<String, String>> {
        let mut properties = self.inherited.clone();
        properties.extend(self.commit.properties.clone());
        properties.extend(StreamCommit::to_property(&self.stream_commits));
        if self.commit.statement().is_some() {
            properties.insert(DML_PROPERTY.to_owned(), true.to_string());
        }
        (!properties.is_empty()).then_some(properties)
    }

    /// Whether the commit adds files that hold only some columns, rather than just moving such
    /// files.
    pub fn adds_column_files(&self) -> bool {
        self.changes
            .values()
            .any(|change| change.new_files().any(|file| file.holds_only_some_columns()))
    }
}
