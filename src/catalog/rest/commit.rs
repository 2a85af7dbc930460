//! Commits through the service, which accepts a snapshot only on top of the one that it names.
//!
//! Sending the same snapshot twice is therefore harmless. Building another one is not, unless
//! the first is known to have lost its id.

use std::sync::Arc;

use chrono::Local;
use datafusion::common::{Result, exec_datafusion_err};
use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::failure::{Cause, RestFailure, garbled};
use super::transport::Backoff;
use super::{RestCall, RestTable};
use crate::format::manifest::{FileKind, ManifestEntry};
use crate::format::paths::partition_values;
use crate::format::snapshot::{Snapshot, is_carried};
use crate::table::Table;

/// Who has a snapshot's id.
enum Holder {
    Nobody,
    Us(Arc<Snapshot>),
    Rival,
}

impl RestTable {
    pub(super) async fn fetch_latest(&self, table: &Table) -> Result<Option<Arc<Snapshot>>> {
        match self.client.send(&RestCall::to_table(table.name(), &["snapshot"])).await {
            Ok(reply) if reply.get("snapshot") == Some(&Value::Null) => Ok(None),
            Ok(reply) => self.parse_snapshot(table, &reply["snapshot"]["snapshot"]).map(Some),
            Err(failure) if failure.is_missing() && failure.resource == "SNAPSHOT" => Ok(None),
            Err(failure) if failure.is_unsupported() => table.latest_snapshot_file().await,
            Err(failure) if failure.is_missing() => Err(table.gone()),
            Err(failure) => Err(failure.into()),
        }
    }

    pub(super) fn parse_snapshot(&self, table: &Table, json: &Value) -> Result<Arc<Snapshot>> {
        let garbled = |reason: &str| {
            let what = format!("a snapshot of {} that cannot be read: {reason}", table.name());
            garbled(self.client.uri(), what)
        };
        let mut json = json.clone();
        // The OpenAPI file calls it a string, though Java sends a number.
        if let Some(Ok(number)) = json["commitIdentifier"].as_str().map(str::parse::<i64>) {
            json["commitIdentifier"] = json!(number);
        }
        match Snapshot::from_json(json.to_string().as_bytes()) {
            Ok(snapshot) if (1..i64::MAX / 2).contains(&snapshot.id) => Ok(Arc::new(snapshot)),
            Ok(snapshot) => Err(garbled(&format!("its id is {}", snapshot.id))),
            Err(error) => Err(garbled(&error.message())),
        }
    }

    /// Returns false if another writer was first.
    pub(super) async fn commit(
        &self,
        table: &Table,
        snapshot: &Snapshot,
        parent: Option<&Snapshot>,
        delta: &[ManifestEntry],
    ) -> Result<bool> {
        let call = RestCall::to_table(table.name(), &["commit"]).post(json!({
            "tableId": self.id,
            "baseSnapshotUuid": parent.and_then(|parent| parent.uuid.as_ref()),
            "snapshot": snapshot.to_value(),
            "statistics": partition_statistics(table, delta)?,
        }));
        let is_committed = self.offer(table, snapshot, &call).await?;
        if is_committed && carries(snapshot) && !parent.is_some_and(carries) {
            self.check_properties_kept(table, snapshot).await?;
        }
        Ok(is_committed)
    }

    async fn offer(&self, table: &Table, snapshot: &Snapshot, call: &RestCall) -> Result<bool> {
        let (mut backoff, mut doubt) = (Backoff::new(), None);
        loop {
            let answer = self.client.send(call).await.and_then(|reply| {
                let what = || garbled(self.client.uri(), "no verdict on a commit").message().into();
                reply["success"].as_bool().ok_or_else(|| RestFailure::new(Cause::NoReply, what()))
            });
            match answer {
                Ok(true) => return Ok(true),
                Err(failure) if failure.is_in_doubt() => doubt = Some(failure),
                Err(failure) if doubt.is_none() && !failure.is_taken() => {
                    return Err(failure.into());
                }
                // Even a plain no is checked, as a proxy may have sent the commit twice.
                _ => {}
            }
            let holder = self.holder(table, snapshot).await;
            doubt = match (holder, doubt) {
                (Ok(Holder::Us(_)), _) => return Ok(true),
                (Ok(Holder::Rival), _) | (_, None) => return Ok(false),
                (_, Some(failure)) => match backoff.pause(None).await {
                    true => Some(failure),
                    false => return Err(failure.with_unknown_outcome()),
                },
            };
        }
    }

    async fn holder(&self, table: &Table, ours: &Snapshot) -> Result<Holder> {
        let holder = match self.fetch_latest(table).await? {
            Some(latest) if latest.id == ours.id => latest,
            Some(latest) if latest.id > ours.id => {
                let expired = || exec_datafusion_err!("the snapshot {} has expired", ours.id);
                table.find_snapshot(ours.id).await?.ok_or_else(expired)?
            }
            _ => return Ok(Holder::Nobody),
        };
        Ok(if holder.is_same_commit(ours) { Holder::Us(holder) } else { Holder::Rival })
    }

    /// The OpenAPI file does not list properties. Without its own, a sync would apply changes
    /// twice.
    async fn check_properties_kept(&self, table: &Table, ours: &Snapshot) -> Result<()> {
        match self.holder(table, ours).await {
            Ok(Holder::Us(stored)) if !carries(&stored) => {
                let message = format!(
                    "the REST catalog at {} committed the snapshot {} of {} without its properties, so it cannot keep the position of a sync or writer: use a newer service",
                    self.client.uri(),
                    ours.id,
                    table.name()
                );
                Err(RestFailure::new(Cause::NoReply, message).with_unknown_outcome())
            }
            _ => Ok(()),
        }
    }
}

fn carries(snapshot: &Snapshot) -> bool {
    snapshot.properties.iter().flatten().any(|(key, _)| is_carried(key))
}

/// What a commit's entries add to each partition (`PartitionStatistics`).
fn partition_statistics(table: &Table, entries: &[ManifestEntry]) -> Result<Vec<Value>> {
    let fields = table.schema().partition_fields();
    // A file's time is on the wall clock.
    let zone_millis = i64::from(Local::now().offset().local_minus_utc()) * 1000;
    let mut statistics = Vec::new();
    for (partition, entries) in entries.iter().into_group_map_by(|entry| &entry.id.partition) {
        let values = partition_values(partition, &fields, table.config())?;
        let spec: Map<_, _> = fields
            .iter()
            .zip(values)
            .map(|(field, text)| (field.name.clone(), json!(text)))
            .collect();
        let net = |amount: fn(&ManifestEntry) -> i64| {
            entries.iter().fold(0i64, |sum, entry| match entry.kind {
                FileKind::Add => sum.saturating_add(amount(entry)),
                FileKind::Delete => sum.saturating_sub(amount(entry)),
            })
        };
        let created = entries.iter().filter_map(|entry| entry.file.creation_time).max();
        statistics.push(json!({
            "spec": spec,
            "recordCount": net(|entry| entry.file.row_count),
            "fileSizeInBytes": net(|entry| entry.file.file_size),
            "fileCount": net(|_| 1),
            "lastFileCreationTime": created.map_or(0, |time| time.saturating_sub(zone_millis)),
            "totalBuckets": entries.last().map(|entry| entry.total_buckets),
        }));
    }
    Ok(statistics)
}
