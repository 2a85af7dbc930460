//! Finds what our commits hand on to each other, across the commits of other engines.
//!
//! Each of our snapshots repeats the carried properties, such as a sync's position, and other
//! engines drop them. So a commit looks back to our last snapshot. On a table that another engine
//! writes, there may be thousands in between or none of ours at all, so a commit stops early and
//! records where. Whoever needs a property goes on from there, and so does every commit to a table
//! that is known to have such properties.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use datafusion::common::Result;
use object_store::path::Path;

use super::Table;
use super::storage::concurrently;
use crate::format::snapshot::{Snapshot, is_carried};

const MOST_SNAPSHOTS: usize = 20;
/// The property that holds the id of the newest snapshot whose properties were not carried on.
const UNREAD: &str = "carried.unread";
/// A hint among the snapshots, whose presence says that some of them have carried properties.
const CARRIED_HINT: &str = "CARRIED";

/// The snapshots since our last, and that one, as far as a commit reads them.
#[derive(Default)]
pub(super) struct LookBack {
    /// Newest first.
    pub snapshots: Vec<Arc<Snapshot>>,
    /// Where the search for carried properties has to go on.
    unread: Option<i64>,
}

/// A property's newest value, and where it is.
struct Carried {
    value: String,
    snapshot_id: i64,
}

type Properties = BTreeMap<String, Carried>;

impl LookBack {
    fn add_properties_to(&self, carried: &mut Properties) {
        for snapshot in &self.snapshots {
            for (key, value) in carried_by(snapshot) {
                let newest = || Carried { value: value.clone(), snapshot_id: snapshot.id };
                carried.entry(key.clone()).or_insert_with(newest);
            }
        }
    }
}

fn carried_by(snapshot: &Snapshot) -> impl Iterator<Item = (&String, &String)> {
    snapshot.properties.iter().flatten().filter(|(key, _)| is_carried(key))
}

pub(super) async fn look_back(table: &Table, mut next: Option<Arc<Snapshot>>) -> Result<LookBack> {
    let mut seen = LookBack::default();
    while let Some(snapshot) = next.take() {
        if snapshot.is_written_by_us() {
            seen.unread = snapshot.property(UNREAD).and_then(|id| id.parse().ok());
            seen.unread = seen.unread.filter(|&id| id < snapshot.id);
        } else if seen.snapshots.len() + 1 == MOST_SNAPSHOTS {
            seen.unread = Some(snapshot.id - 1);
        } else {
            next = table.find_snapshot(snapshot.id - 1).await?;
        }
        seen.snapshots.push(snapshot);
    }
    Ok(seen)
}

/// The newest value of a property that commits carry forward.
pub async fn latest_property(table: &Table, key: &str) -> Result<Option<String>> {
    let Some(latest) = table.latest_snapshot().await? else { return Ok(None) };
    property_at(table, &latest, key).await
}

pub async fn property_at(
    table: &Table,
    snapshot: &Arc<Snapshot>,
    key: &str,
) -> Result<Option<String>> {
    let recent = look_back(table, Some(Arc::clone(snapshot))).await?;
    Ok(all_carried(table, &recent).await?.remove(key).map(|property| property.value))
}

/// What a commit takes over from its predecessors. One that `sets_carried` properties gets all.
pub(super) async fn inherited_properties(
    table: &Table,
    recent: &LookBack,
    sets_carried: bool,
) -> Result<BTreeMap<String, String>> {
    let (mut carried, mut unread) = (Properties::new(), recent.unread);
    recent.add_properties_to(&mut carried);
    let is_synced = table.config().sync.source.is_some();
    if let Some(id) = unread
        && (sets_carried
            || is_synced
            || !carried.is_empty()
            || !table.has_snapshot(id).await?
            || table.storage().exists(&carried_hint(table)).await?)
    {
        (carried, unread) = (all_carried(table, recent).await?, None);
    }
    let parent_has_some = recent.snapshots.iter().take(1).any(|p| carried_by(p).count() > 0);
    if (sets_carried || !carried.is_empty()) && !parent_has_some && !is_synced {
        write_carried_hint(table).await;
    }
    let values = carried.into_iter().map(|(key, property)| (key, property.value));
    Ok(values.chain(unread.map(|id| (UNREAD.to_owned(), id.to_string()))).collect())
}

/// The first of the `outgoing` snapshots that holds the newest value of a carried property.
pub(super) async fn first_carrier(
    table: &Table,
    outgoing: Range<i64>,
    latest: Arc<Snapshot>,
) -> Result<Option<i64>> {
    let (recent, mut carried) = (look_back(table, Some(latest)).await?, Properties::new());
    recent.add_properties_to(&mut carried);
    if recent.unread >= Some(outgoing.start) {
        let found = concurrently(outgoing.clone().map(|id| table.find_snapshot(id))).await?;
        if found.iter().flatten().any(|snapshot| carried_by(snapshot).count() > 0) {
            carried = all_carried(table, &recent).await?;
            // The next commit then carries them on, after which the snapshot can go.
            write_carried_hint(table).await;
        }
    }
    let ids = carried.into_values().map(|property| property.snapshot_id);
    Ok(ids.filter(|id| outgoing.contains(id)).min())
}

async fn all_carried(table: &Table, recent: &LookBack) -> Result<Properties> {
    let (mut carried, mut unread) = (Properties::new(), recent.unread);
    recent.add_properties_to(&mut carried);
    while let Some(id) = unread {
        let older = look_back(table, table.find_snapshot(id).await?).await?;
        older.add_properties_to(&mut carried);
        unread = older.unread;
    }
    Ok(carried)
}

fn carried_hint(table: &Table) -> Path {
    table.history_folder("snapshot").join(CARRIED_HINT)
}

async fn write_carried_hint(table: &Table) {
    if let Err(error) = table.storage().put_hint(&carried_hint(table), "true".into()).await {
        log::debug!("the hint {CARRIED_HINT} of {} is missing: {error}", table.name());
    }
}
