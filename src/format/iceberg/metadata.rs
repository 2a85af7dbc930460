//! The JSON file of one version of a table.

use std::collections::BTreeMap;

use datafusion::common::{Result, exec_datafusion_err};
use serde::Deserialize;
use serde_json::{Value, json};

use super::manifest::{Content, ManifestFile};
use super::schema::{FIRST_PARTITION_ID, columns, partition_fields};
use crate::format::schema::{KEY_FIELD_ID_START, TableSchema};
use crate::format::snapshot::Snapshot;

/// What a writer needs of the version that it follows, which Java may have written.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Summary {
    pub table_uuid: String,
    pub location: String,
    pub last_sequence_number: i64,
    pub current_snapshot_id: Option<i64>,
    #[serde(default)]
    pub properties: BTreeMap<String, String>,
}

impl Summary {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        serde_json::from_slice(bytes).map_err(|error| exec_datafusion_err!("{error}"))
    }
}

/// A version has one snapshot, with the id of the Paimon snapshot that it shows.
pub struct Version<'a> {
    pub table_uuid: String,
    pub location: &'a str,
    pub sequence_number: i64,
    pub time_millis: i64,
    pub schema: &'a TableSchema,
    /// With the URL of its manifest list.
    pub snapshot: Option<(&'a Snapshot, String)>,
    pub manifests: &'a [ManifestFile],
    pub properties: BTreeMap<&'a str, String>,
}

impl Version<'_> {
    pub fn to_json(&self) -> String {
        let partitions = self.schema.partition_keys.len() as i32;
        let mut version = json!({
            "format-version": 2,
            "table-uuid": self.table_uuid,
            "location": self.location,
            "last-sequence-number": self.sequence_number,
            "last-updated-ms": self.time_millis,
            // ClickHouse refuses a file with a greater id, such as that of a `_KEY_` column.
            "last-column-id": KEY_FIELD_ID_START + self.schema.highest_field_id,
            "schemas": [columns(self.schema)],
            "current-schema-id": self.schema.id,
            "partition-specs": [{"spec-id": 0, "fields": partition_fields(self.schema)}],
            "default-spec-id": 0,
            "last-partition-id": FIRST_PARTITION_ID + partitions - 1,
            "sort-orders": [{"order-id": 0, "fields": []}],
            "default-sort-order-id": 0,
            "properties": self.properties,
            "current-snapshot-id": -1,
            "snapshots": [],
            "snapshot-log": [],
            "metadata-log": [],
            "refs": {},
        });
        if let Some((Snapshot { id, .. }, list)) = &self.snapshot {
            version["current-snapshot-id"] = json!(id);
            version["snapshots"] = json!([{
                "snapshot-id": id,
                "sequence-number": self.sequence_number,
                "timestamp-ms": self.time_millis,
                "schema-id": self.schema.id,
                "manifest-list": list,
                "summary": self.summary(),
            }]);
            version["snapshot-log"] =
                json!([{"snapshot-id": id, "timestamp-ms": self.time_millis}]);
            version["refs"] = json!({"main": {"snapshot-id": id, "type": "branch"}});
        }
        format!("{version:#}")
    }

    /// Some readers count rows by these totals, so no position may be deleted twice or in vain.
    fn summary(&self) -> Value {
        let total = |content, count: fn(&ManifestFile) -> i64| {
            let manifests = self.manifests.iter().filter(|manifest| manifest.content == content);
            manifests.map(count).sum::<i64>().to_string()
        };
        json!({
            "operation": "overwrite",
            "total-data-files": total(Content::Data, |manifest| manifest.files),
            "total-records": total(Content::Data, |manifest| manifest.rows),
            "total-delete-files": total(Content::Deletes, |manifest| manifest.files),
            "total-position-deletes": total(Content::Deletes, |manifest| manifest.rows),
            "total-equality-deletes": "0",
            // Java would drop our deletes if it built on this version. It starts afresh when it
            // finds that the version is of no commit that it knows.
            "paimon-commit-identity": "none",
        })
    }
}
