//! Finds and reads snapshots (`SnapshotManager`, `HintFileUtils`).
//!
//! Ids have no gaps, and expiry deletes the oldest first. The files LATEST and EARLIEST only
//! save a listing: they may be missing, stale or garbage.
//!
//! A handle remembers the last snapshot that it saw. That is never trusted to be the latest, but
//! lets requests that would wait for each other go out together.

use std::sync::Arc;

use datafusion::common::{Result, exec_datafusion_err, exec_err};
use itertools::Itertools;
use object_store::path::Path;

use super::Table;
use super::storage::{Storage, concurrently, unless_missing};
use crate::format::snapshot::Snapshot;

pub(super) const LATEST: &str = "LATEST";
pub(super) const EARLIEST: &str = "EARLIEST";
/// The folder of the snapshots that have expired, and whose changes are kept.
pub(super) const CHANGELOG: &str = "changelog";
/// How far LATEST may lag before a listing is the quicker way.
const HINT_LAG: i64 = 4;
/// Expiry can overtake a listing, but not again and again.
const LISTINGS: usize = 16;

impl Table {
    /// The snapshot to read: the one travelled to, else the latest.
    pub async fn snapshot(&self) -> Result<Option<Arc<Snapshot>>> {
        match (&self.0.travelled_to, &self.config().scan.travel) {
            (Some(snapshot), _) => Ok(Some(Arc::clone(snapshot))),
            (None, Some(stored)) => self.snapshot_for(stored).await.map(Some),
            (None, None) => self.latest_snapshot().await,
        }
    }

    pub async fn latest_snapshot(&self) -> Result<Option<Arc<Snapshot>>> {
        let latest = self.history().latest_snapshot(self).await?;
        self.0.last_seen.lock().clone_from(&latest);
        Ok(latest)
    }

    /// The latest snapshot when this handle last looked or committed.
    pub fn last_seen(&self) -> Option<Arc<Snapshot>> {
        self.0.last_seen.lock().clone()
    }

    pub(super) fn note_seen(&self, snapshot: Option<Arc<Snapshot>>) {
        *self.0.last_seen.lock() = snapshot;
    }

    /// The snapshot that LATEST names in the table at `root`, as a first guess.
    pub(super) async fn hinted_snapshot(storage: &Storage, root: &Path) -> Option<Arc<Snapshot>> {
        let id = read_hint(storage, root, "snapshot", LATEST).await.ok()??;
        storage
            .read(&numbered_path(root, "snapshot", id), Snapshot::from_json)
            .await
            .ok()
            .map(Arc::new)
    }

    /// Whether the snapshot `id` is the latest, provided that a later look finds that it exists.
    pub(super) async fn seems_latest(&self, id: i64) -> Result<bool> {
        let (hint, has_successor) =
            futures::try_join!(self.hint(LATEST), self.has_snapshot(id + 1))?;
        Ok(hint == Some(id) && !has_successor)
    }

    pub async fn latest_snapshot_file(&self) -> Result<Option<Arc<Snapshot>>> {
        let hint = self.hint(LATEST).await?;
        for id in hint.map_or(0..0, |hint| hint..hint + HINT_LAG) {
            // If the successor is absent because it has expired, so has `id` by now.
            if !self.has_snapshot(id + 1).await? {
                match self.find_unexpired(id).await? {
                    Some(latest) => return Ok(Some(latest)),
                    None => break,
                }
            }
        }
        for listing in 1..=LISTINGS {
            match self.snapshot_ids().await?.last() {
                Some(&id) => match self.find_snapshot(id).await? {
                    Some(latest) => return Ok(Some(latest)),
                    None => continue,
                },
                None if hint.is_none() || listing == LISTINGS => return Ok(None),
                None => continue,
            }
        }
        exec_err!("the snapshots of {} expire faster than they can be read", self.name())
    }

    /// A write that arrives late can create the file of an id that has expired. It has no successor,
    /// so under a stale LATEST it would pass for the latest. Expiry moves EARLIEST before it deletes.
    pub(super) async fn find_unexpired(&self, id: i64) -> Result<Option<Arc<Snapshot>>> {
        let (found, earliest) = futures::try_join!(self.find_snapshot(id), self.hint(EARLIEST))?;
        Ok(found.filter(|_| earliest <= Some(id)))
    }

    pub async fn snapshot_at(&self, id: i64) -> Result<Arc<Snapshot>> {
        if let Some(snapshot) = self.find_snapshot(id).await? {
            return Ok(snapshot);
        }
        let ids = self.snapshot_ids().await?;
        let others = match ids.first().zip(ids.last()) {
            Some((first, last)) => format!("its snapshots are {first} to {last}"),
            None => "nothing was committed yet".to_owned(),
        };
        Err(exec_datafusion_err!("{} has no snapshot {id}: {others}", self.name()))
    }

    /// The commit `id` as far as its changes go, which may outlive its snapshot.
    pub async fn changes_at(&self, id: i64) -> Result<Arc<Snapshot>> {
        match self.snapshot_at(id).await {
            Err(error) if self.config().changelog_expiry.is_some() => {
                self.find_numbered(self.history_root(), CHANGELOG, id).await?.ok_or(error)
            }
            found => found,
        }
    }

    /// Oldest first.
    pub async fn snapshots(&self) -> Result<Vec<Arc<Snapshot>>> {
        self.numbered(self.history_root(), "snapshot").await
    }

    pub(super) fn snapshot_path(&self, id: i64) -> Path {
        numbered_path(self.history_root(), "snapshot", id)
    }

    pub(super) async fn has_snapshot(&self, id: i64) -> Result<bool> {
        self.storage().exists(&self.snapshot_path(id)).await
    }

    pub async fn find_snapshot(&self, id: i64) -> Result<Option<Arc<Snapshot>>> {
        self.find_numbered(self.history_root(), "snapshot", id).await
    }

    /// Whether the snapshot has neither expired nor, after a rollback, lost its id to another.
    pub async fn still_has(&self, snapshot: &Snapshot) -> Result<bool> {
        Ok(self.find_snapshot(snapshot.id).await?.as_deref() == Some(snapshot))
    }

    /// Ascending.
    pub async fn snapshot_ids(&self) -> Result<Vec<i64>> {
        self.ids(self.history_root(), "snapshot").await
    }

    /// The snapshots or long-lived changelogs of the table or branch at `root`, oldest first.
    pub(super) async fn numbered(&self, root: &Path, kind: &str) -> Result<Vec<Arc<Snapshot>>> {
        for _ in 0..LISTINGS {
            let ids = self.ids(root, kind).await?;
            let found = concurrently(ids.into_iter().map(|id| self.find_numbered(root, kind, id)));
            let found = found.await?;
            // If even the newest has expired, there are successors that the listing missed.
            if found.last().is_none_or(Option::is_some) {
                return Ok(found.into_iter().flatten().collect());
            }
        }
        exec_err!("the snapshots of {} expire faster than they can be read", self.name())
    }

    pub(super) async fn ids(&self, root: &Path, kind: &str) -> Result<Vec<i64>> {
        let names = self.storage().files(&root.clone().join(kind), &format!("{kind}-")).await?;
        Ok(names.iter().filter_map(|name| parse_id(name)).sorted().collect())
    }

    pub(super) async fn find_numbered(
        &self,
        root: &Path,
        kind: &str,
        id: i64,
    ) -> Result<Option<Arc<Snapshot>>> {
        let parse = |bytes: &[u8]| match Snapshot::from_json(bytes)? {
            snapshot if snapshot.id == id => Ok(Arc::new(snapshot)),
            snapshot => exec_err!("it holds the snapshot {}", snapshot.id),
        };
        unless_missing(self.storage().read(&numbered_path(root, kind, id), parse).await)
    }

    pub(super) async fn hint(&self, name: &'static str) -> Result<Option<i64>> {
        read_hint(self.storage(), self.history_root(), "snapshot", name).await
    }

    /// Moves the hint EARLIEST back to a snapshot that had expired, and that has been restored.
    pub async fn lower_earliest(&self, id: i64) -> Result<()> {
        if self.hint(EARLIEST).await? > Some(id) {
            self.write_hint(EARLIEST, id).await?;
        }
        Ok(())
    }

    pub(super) async fn write_hint(&self, name: &'static str, id: i64) -> Result<()> {
        self.storage()
            .put_hint(&self.history_folder("snapshot").join(name), id.to_string().into())
            .await
    }
}

/// Checks a guess if there is one, and meanwhile brings its manifest lists into the cache.
pub(super) async fn latest_in_folder(table: &Table) -> Result<Option<Arc<Snapshot>>> {
    let Some(likely) = table.history().likely_latest(table) else {
        return table.latest_snapshot_file().await;
    };
    let latest = async {
        match table.seems_latest(likely.id).await? {
            true if let Some(latest) = table.find_unexpired(likely.id).await? => Ok(Some(latest)),
            _ => table.latest_snapshot_file().await,
        }
    };
    futures::join!(latest, table.manifests(&likely)).0
}

pub(super) async fn read_hint(
    storage: &Storage,
    root: &Path,
    kind: &str,
    name: &'static str,
) -> Result<Option<i64>> {
    let parse = |bytes: &[u8]| Ok(parse_id(String::from_utf8_lossy(bytes).trim()));
    let path = root.clone().join(kind).join(name);
    Ok(unless_missing(storage.read(&path, parse).await)?.flatten())
}

pub(super) fn numbered_path(root: &Path, kind: &str, id: i64) -> Path {
    root.clone().join(kind).join(format!("{kind}-{id}"))
}

/// The bound keeps arithmetic on ids from overflowing.
fn parse_id(text: &str) -> Option<i64> {
    text.parse().ok().filter(|id| (1..i64::MAX / 2).contains(id))
}
