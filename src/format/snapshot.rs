//! The JSON files of snapshots and tags (`Snapshot`, `Tag`).

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use chrono::{Datelike, NaiveDate, NaiveDateTime, Timelike};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::schema::FENCE_MARKER;

/// The property of an overwrite that only gives a partition this many buckets.
pub const RESCALE_PROPERTY: &str = "rescale.buckets";

pub const SNAPSHOT_VERSION: i32 = 3;
pub const WRITER_NAME: &str = env!("CARGO_PKG_NAME");
/// The property in which a sync keeps its place in the source's log.
pub const SYNC_POSITION: &str = "sync.position";
/// Starts the properties in which applications keep the id of their last commit.
pub const WRITER_PREFIX: &str = "writer.";
/// The property that marks the commit of a statement that read the table.
pub const DML_PROPERTY: &str = "dml";

/// Whether our commits copy the property from their parent, so that it outlives expiry.
pub fn is_carried(key: &str) -> bool {
    key == SYNC_POSITION || key.starts_with(WRITER_PREFIX)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum CommitKind {
    Append,
    Compact,
    Overwrite,
    Analyze,
}

impl fmt::Display for CommitKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One committed state of a table.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    pub version: Option<i32>,
    /// A REST catalog identifies the snapshot that a commit is built on by this id.
    pub uuid: Option<String>,
    pub id: i64,
    pub schema_id: i64,
    pub base_manifest_list: String,
    pub base_manifest_list_size: Option<i64>,
    pub delta_manifest_list: String,
    pub delta_manifest_list_size: Option<i64>,
    pub changelog_manifest_list: Option<String>,
    pub changelog_manifest_list_size: Option<i64>,
    pub index_manifest: Option<String>,
    pub commit_user: String,
    pub writer_version: Option<String>,
    pub commit_identifier: i64,
    pub commit_kind: CommitKind,
    pub time_millis: i64,
    /// Unused, but Java 0.9 cannot commit on top of a snapshot without it.
    pub log_offsets: Option<BTreeMap<String, i64>>,
    /// Stored rows, which on a keyed table or under deletion vectors is not `count(*)`.
    pub total_record_count: Option<i64>,
    pub delta_record_count: Option<i64>,
    pub changelog_record_count: Option<i64>,
    pub watermark: Option<i64>,
    pub statistics: Option<String>,
    pub properties: Option<BTreeMap<String, String>>,
    pub next_row_id: Option<i64>,
    /// Our own addition: the delta list of the snapshot that this one was built on.
    pub parent_manifest_list: Option<String>,
}

/// Snapshots are compared by the files that they list, since a REST catalog drops the fields that
/// it does not know.
impl PartialEq for Snapshot {
    fn eq(&self, other: &Self) -> bool {
        self.is_same_commit(other)
            && self.base_manifest_list == other.base_manifest_list
            && self.changelog_manifest_list == other.changelog_manifest_list
            && self.index_manifest == other.index_manifest
    }
}

impl Snapshot {
    /// The error does not name the file: the caller adds that.
    pub fn from_json(bytes: &[u8]) -> Result<Self> {
        let snapshot: Self = parse(bytes)?;
        match snapshot.version.filter(|&version| version > SNAPSHOT_VERSION) {
            Some(version) => exec_err!(
                "snapshot version {version} is newer than {SNAPSHOT_VERSION}, the last that this release reads"
            ),
            None => Ok(snapshot),
        }
    }

    pub fn to_json(&self) -> Vec<u8> {
        without_nulls(json!(self))
    }

    pub fn to_value(&self) -> Value {
        only_present(json!(self))
    }

    pub fn property(&self, key: &str) -> Option<&str> {
        self.properties.as_ref()?.get(key).map(String::as_str)
    }

    /// Whether it is an overwrite that may change rows, rather than only move them to other buckets.
    pub fn replaces_rows(&self) -> bool {
        self.commit_kind == CommitKind::Overwrite && self.property(RESCALE_PROPERTY).is_none()
    }

    /// Whether other engines are kept from reading it, as it may hold column files.
    pub fn is_fenced(&self) -> bool {
        self.base_manifest_list.ends_with(FENCE_MARKER)
    }

    /// `None` if another engine wrote this snapshot, and so did not record its parent.
    pub fn is_child_of(&self, other: &Self) -> Option<bool> {
        Some(*self.parent_manifest_list.as_ref()? == other.delta_manifest_list)
    }

    /// Whether both record one commit, as the copies in tags and branches do.
    pub fn is_same_commit(&self, other: &Self) -> bool {
        self.id == other.id && self.delta_manifest_list == other.delta_manifest_list
    }

    /// The snapshot as a tag holds it: a changelog expires with the snapshot itself.
    pub fn without_changelog(self) -> Self {
        Self {
            changelog_manifest_list: None,
            changelog_manifest_list_size: None,
            changelog_record_count: Some(0),
            ..self
        }
    }

    pub fn is_written_by_us(&self) -> bool {
        self.writer_version.as_ref().is_some_and(|writer| writer.starts_with(WRITER_NAME))
    }
}

/// A named copy of a snapshot, which keeps the snapshot's files from expiring.
#[derive(Clone, Debug, PartialEq)]
pub struct Tag {
    pub name: String,
    pub snapshot: Snapshot,
    /// On the creator's wall clock. Recorded only for a tag with a lifetime.
    pub create_time: Option<NaiveDateTime>,
    pub time_retained: Option<Duration>,
}

/// Jackson's forms: a time is a list that omits trailing zeros, and a duration is in seconds.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Lifetime {
    tag_create_time: Option<Vec<u32>>,
    tag_time_retained: Option<f64>,
}

impl Tag {
    /// The error does not name the file: the caller adds that.
    pub fn from_json(name: &str, bytes: &[u8]) -> Result<Self> {
        let lifetime: Lifetime = parse(bytes)?;
        let create_time = lifetime.tag_create_time.and_then(|parts| {
            let part = |index| parts.get(index).copied().unwrap_or(0);
            let day = NaiveDate::from_ymd_opt(part(0).try_into().ok()?, part(1), part(2))?;
            day.and_hms_nano_opt(part(3), part(4), part(5), part(6))
        });
        let seconds = lifetime.tag_time_retained;
        Ok(Self {
            name: name.to_owned(),
            snapshot: Snapshot::from_json(bytes)?,
            create_time,
            time_retained: seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
        })
    }

    pub fn to_json(&self) -> Vec<u8> {
        let mut json = json!(self.snapshot);
        json["tagCreateTime"] = json!(self.create_time.map(|at| {
            (at.year(), at.month(), at.day(), at.hour(), at.minute(), at.second(), at.nanosecond())
        }));
        json["tagTimeRetained"] = json!(self.time_retained.map(|time| time.as_secs_f64()));
        without_nulls(json)
    }

    pub fn has_expired(&self, now: NaiveDateTime) -> bool {
        let age = self.create_time.and_then(|created| (now - created).to_std().ok());
        age.zip(self.time_retained).is_some_and(|(age, lifetime)| age > lifetime)
    }
}

/// How far a streaming reader of another engine has come.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Consumer {
    pub next_snapshot: i64,
}

impl Consumer {
    pub fn from_json(bytes: &[u8]) -> Result<Self> {
        parse(bytes)
    }

    pub fn to_json(&self) -> Vec<u8> {
        without_nulls(json!(self))
    }
}

fn parse<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|error| exec_datafusion_err!("{error}"))
}

fn without_nulls(json: Value) -> Vec<u8> {
    format!("{:#}", only_present(json)).into_bytes()
}

fn only_present(mut json: Value) -> Value {
    if let Some(object) = json.as_object_mut() {
        object.retain(|_, value| !value.is_null());
    }
    json
}

#[cfg(test)]
mod tests {
    use super::*;

    const JAVA_TAG: &str = r#"{"version": 3, "id": 2, "schemaId": 0, "baseManifestList": "b",
        "deltaManifestList": "d", "changelogManifestList": null, "commitUser": "u",
        "commitIdentifier": 9223372036854775807, "commitKind": "COMPACT", "timeMillis": 5,
        "logOffsets": {}, "tagCreateTime": [2026, 12, 25, 10, 56], "tagTimeRetained": 86400.0}"#;

    #[test]
    fn a_tag_keeps_its_lifetime() {
        let tag = Tag::from_json("t", JAVA_TAG.as_bytes()).unwrap();
        assert_eq!(tag.snapshot.commit_kind.to_string(), "COMPACT");
        assert!(!tag.has_expired("2026-12-26T10:56:00".parse().unwrap()));
        assert!(tag.has_expired("2026-12-26T10:56:01".parse().unwrap()));
        assert_eq!(Tag::from_json("t", &tag.to_json()).unwrap(), tag);
    }
}
