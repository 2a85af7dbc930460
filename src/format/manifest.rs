//! The records of manifests, manifest lists and index manifests.
//!
//! Each struct keeps the fields that it does not know, since rewriting a manifest would
//! otherwise erase them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use super::binary_row::BinaryRow;
use super::schema::ROW_ID;
use super::stats::SimpleStats;

pub const HASH_INDEX: &str = "HASH";
pub const DELETION_VECTORS_INDEX: &str = "DELETION_VECTORS";

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BucketId {
    pub partition: BinaryRow,
    pub bucket: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FileKind {
    Add = 0,
    Delete = 1,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FileSource {
    Append = 0,
    Compact = 1,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DataFileMeta {
    pub file_name: String,
    pub file_size: i64,
    pub row_count: i64,
    pub min_key: BinaryRow,
    pub max_key: BinaryRow,
    pub key_stats: SimpleStats,
    pub value_stats: SimpleStats,
    pub min_sequence_number: i64,
    pub max_sequence_number: i64,
    pub schema_id: i64,
    pub level: i32,
    pub extra_files: Vec<String>,
    /// Milliseconds on the writer's wall clock.
    pub creation_time: Option<i64>,
    /// Rows of kind -U or -D. `None` means unknown.
    pub delete_row_count: Option<i64>,
    pub embedded_index: Option<Vec<u8>>,
    pub file_source: Option<FileSource>,
    /// The columns that `value_stats` has, where they are not all of the schema's.
    pub value_stats_cols: Option<Vec<String>>,
    pub external_path: Option<String>,
    /// Under row tracking, the id of its first row. On a keyed table, the id that ties column files
    /// to their key file.
    pub first_row_id: Option<i64>,
    /// The table columns in the file, where they are not all of the schema's.
    pub write_cols: Option<Vec<String>>,
    pub write_cols_sequences: Option<Vec<i64>>,
    pub unknown: Vec<UnknownField>,
}

impl DataFileMeta {
    /// Whether the file only adds columns to the rows of a key file. It then has no key range.
    pub fn is_column_file(&self) -> bool {
        self.write_cols.is_some()
            && self.first_row_id.is_some()
            && self.min_key.arity().is_ok_and(|n| n == 0)
    }

    /// The id that a group's members share. It comes from the key file's name, so that a file
    /// can gain column files while its own entry stays as it is.
    pub fn group_id(&self) -> i64 {
        match self.first_row_id {
            Some(id) if self.is_column_file() => id,
            _ => (XxHash64::oneshot(0, self.file_name.as_bytes()) >> 2) as i64,
        }
    }

    /// Whether the file stores the id of each row, rather than counting from its first.
    pub fn stores_row_ids(&self) -> bool {
        self.write_cols.iter().flatten().any(|name| name == ROW_ID)
    }

    pub fn holds_only_some_columns(&self) -> bool {
        self.write_cols.is_some() && !self.stores_row_ids()
    }

    /// Its own name, and those of the files that go with it, such as its index.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.file_name).chain(&self.extra_files)
    }

    pub fn is_blob_file(&self) -> bool {
        self.file_name.ends_with(".blob")
    }

    pub fn may_hold_retractions(&self) -> bool {
        self.delete_row_count != Some(0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ManifestEntry {
    pub kind: FileKind,
    pub id: BucketId,
    pub total_buckets: i32,
    pub file: Arc<DataFileMeta>,
}

/// An entry of a manifest list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ManifestFileMeta {
    pub file_name: String,
    pub file_size: i64,
    pub num_added_files: i64,
    pub num_deleted_files: i64,
    pub partition_stats: SimpleStats,
    pub schema_id: i64,
    pub min_bucket: Option<i32>,
    pub max_bucket: Option<i32>,
    pub min_level: Option<i32>,
    pub max_level: Option<i32>,
    pub min_row_id: Option<i64>,
    pub max_row_id: Option<i64>,
    pub total_buckets: Option<i32>,
    pub extra_files: Option<Vec<String>>,
    /// This and `highest_key` are our own fields, which other engines drop. If they are set, every
    /// entry of the manifest is a key file whose keys lie between the two.
    pub lowest_key: Option<BinaryRow>,
    pub highest_key: Option<BinaryRow>,
    pub unknown: Vec<UnknownField>,
}

/// Where the deletion vector of one data file lies in an index file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeletionRange {
    pub data_file: String,
    pub offset: i32,
    pub length: i32,
    pub cardinality: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexFileMeta {
    pub index_type: String,
    pub file_name: String,
    pub file_size: i64,
    pub row_count: i64,
    pub deletion_ranges: Option<Vec<DeletionRange>>,
    pub external_path: Option<String>,
    pub unknown: Vec<UnknownField>,
}

/// A field that another engine wrote, kept as Avro so that it is carried forward.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnknownField {
    pub name: String,
    pub avro_type: String,
    pub value: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IndexManifestEntry {
    pub kind: FileKind,
    pub id: BucketId,
    pub file: IndexFileMeta,
}
