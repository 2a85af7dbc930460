//! The names and order of the fields on the wire, as Java's serializers have them.

use std::sync::Arc;

use datafusion::common::{DataFusionError, Result, exec_err};
use serde_json::{Value, json};

use super::avro::{Avro, AvroInput, AvroOutput, expected, field_json, record, type_of};
use super::shape::AvroShape;
use crate::format::binary_row::BinaryRow;
use crate::format::manifest::{
    BucketId, DELETION_VECTORS_INDEX, DataFileMeta, DeletionRange, FileKind, FileSource,
    IndexFileMeta, IndexManifestEntry, ManifestEntry, ManifestFileMeta, UnknownField,
};
use crate::format::stats::SimpleStats;

const MANIFEST_VERSION: i32 = 2;
const INDEX_VERSION: i32 = 1;

fn check_version(found: i32, supported: i32) -> Result<()> {
    if found != supported {
        return exec_err!("its records have version {found}, and only {supported} is supported");
    }
    Ok(())
}

/// Implements [`Avro`] for a type that is stored as another.
macro_rules! stored_as {
    ($type:ty, $stored:ty, $load:expr, $store:expr) => {
        impl Avro for $type {
            fn avro_type(name: &str, unknown: &[&UnknownField]) -> Value {
                <$stored>::avro_type(name, unknown)
            }

            fn read(input: &mut AvroInput, shape: &AvroShape) -> Result<Self> {
                <$stored>::read(input, shape).and_then($load)
            }

            fn write(&self, output: &mut AvroOutput) {
                let store: fn(&Self) -> $stored = $store;
                store(self).write(output);
            }
        }
    };
}

stored_as!(
    FileKind,
    i32,
    |code| match code {
        0 => Ok(Self::Add),
        1 => Ok(Self::Delete),
        _ => expected("the kind of an entry"),
    },
    |kind| *kind as i32
);

stored_as!(
    FileSource,
    i32,
    |code| match code {
        0 => Ok(Self::Append),
        1 => Ok(Self::Compact),
        _ => expected("the source of a file"),
    },
    |source| *source as i32
);

struct StatsRecord {
    min: BinaryRow,
    max: BinaryRow,
    nulls: Option<Vec<Option<i64>>>,
}

record!(StatsRecord { min: "_MIN_VALUES", max: "_MAX_VALUES", nulls: "_NULL_COUNTS" });

stored_as!(
    SimpleStats,
    StatsRecord,
    |StatsRecord { min, max, nulls }| {
        Ok(Self { min_values: min, max_values: max, null_counts: nulls.unwrap_or_default() })
    },
    |stats| StatsRecord {
        min: stats.min_values.clone(),
        max: stats.max_values.clone(),
        // Java dereferences this, so it is never null.
        nulls: Some(stats.null_counts.clone()),
    }
);

record!(DataFileMeta {
    file_name: "_FILE_NAME",
    file_size: "_FILE_SIZE",
    row_count: "_ROW_COUNT",
    min_key: "_MIN_KEY",
    max_key: "_MAX_KEY",
    key_stats: "_KEY_STATS",
    value_stats: "_VALUE_STATS",
    min_sequence_number: "_MIN_SEQUENCE_NUMBER",
    max_sequence_number: "_MAX_SEQUENCE_NUMBER",
    schema_id: "_SCHEMA_ID",
    level: "_LEVEL",
    extra_files: "_EXTRA_FILES",
    creation_time: "_CREATION_TIME"
        as json!(["null", {"type": "long", "logicalType": "timestamp-millis"}]),
    delete_row_count: "_DELETE_ROW_COUNT",
    embedded_index: "_EMBEDDED_FILE_INDEX",
    file_source: "_FILE_SOURCE",
    value_stats_cols: "_VALUE_STATS_COLS",
    external_path: "_EXTERNAL_PATH",
    first_row_id: "_FIRST_ROW_ID",
    write_cols: "_WRITE_COLS",
    write_cols_sequences: "_WRITE_COLS_SEQUENCES";
    unknown
});

pub struct EntryRecord {
    version: i32,
    kind: FileKind,
    partition: BinaryRow,
    bucket: i32,
    total_buckets: i32,
    file: Arc<DataFileMeta>,
}

record!(EntryRecord {
    version: "_VERSION",
    kind: "_KIND",
    partition: "_PARTITION",
    bucket: "_BUCKET",
    total_buckets: "_TOTAL_BUCKETS",
    file: "_FILE",
});

impl From<&ManifestEntry> for EntryRecord {
    fn from(entry: &ManifestEntry) -> Self {
        let ManifestEntry { kind, id: BucketId { partition, bucket }, total_buckets, file } =
            entry.clone();
        Self { version: MANIFEST_VERSION, kind, partition, bucket, total_buckets, file }
    }
}

impl TryFrom<EntryRecord> for ManifestEntry {
    type Error = DataFusionError;

    fn try_from(record: EntryRecord) -> Result<Self> {
        let EntryRecord { version, kind, partition, bucket, total_buckets, file } = record;
        check_version(version, MANIFEST_VERSION)?;
        Ok(Self { kind, id: BucketId { partition, bucket }, total_buckets, file })
    }
}

/// Declares a list's record: the version, then the fields of a [`ManifestFileMeta`].
macro_rules! list_record {
    ($($field:ident: $type:ty = $name:literal,)*) => {
        pub struct ListRecord {
            version: i32,
            $($field: $type,)*
            unknown: Vec<UnknownField>,
        }

        record!(ListRecord { version: "_VERSION", $($field: $name),*; unknown });

        impl From<&ManifestFileMeta> for ListRecord {
            fn from(manifest: &ManifestFileMeta) -> Self {
                let ManifestFileMeta { $($field,)* unknown } = manifest.clone();
                Self { version: MANIFEST_VERSION, $($field,)* unknown }
            }
        }

        impl TryFrom<ListRecord> for ManifestFileMeta {
            type Error = DataFusionError;

            fn try_from(record: ListRecord) -> Result<Self> {
                check_version(record.version, MANIFEST_VERSION)?;
                Ok(Self { $($field: record.$field,)* unknown: record.unknown })
            }
        }
    };
}

list_record! {
    file_name: String = "_FILE_NAME",
    file_size: i64 = "_FILE_SIZE",
    num_added_files: i64 = "_NUM_ADDED_FILES",
    num_deleted_files: i64 = "_NUM_DELETED_FILES",
    partition_stats: SimpleStats = "_PARTITION_STATS",
    schema_id: i64 = "_SCHEMA_ID",
    min_bucket: Option<i32> = "_MIN_BUCKET",
    max_bucket: Option<i32> = "_MAX_BUCKET",
    min_level: Option<i32> = "_MIN_LEVEL",
    max_level: Option<i32> = "_MAX_LEVEL",
    min_row_id: Option<i64> = "_MIN_ROW_ID",
    max_row_id: Option<i64> = "_MAX_ROW_ID",
    total_buckets: Option<i32> = "_TOTAL_BUCKETS",
    extra_files: Option<Vec<String>> = "_EXTRA_FILES",
    lowest_key: Option<BinaryRow> = "_SPAN_LOWEST_KEY",
    highest_key: Option<BinaryRow> = "_SPAN_HIGHEST_KEY",
}

record!(DeletionRange { data_file: "f0", offset: "f1", length: "f2", cardinality: "_CARDINALITY" });

pub struct IndexRecord {
    version: i32,
    kind: FileKind,
    partition: BinaryRow,
    bucket: i32,
    index_type: String,
    file_name: String,
    file_size: i64,
    row_count: i64,
    ranges: Option<Vec<Option<DeletionRange>>>,
    external_path: Option<String>,

    unknown: Vec<UnknownField>,
}

record!(IndexRecord {
    version: "_VERSION",
    kind: "_KIND",
    partition: "_PARTITION",
    bucket: "_BUCKET",
    index_type: "_INDEX_TYPE",
    file_name: "_FILE_NAME",
    file_size: "_FILE_SIZE",
    row_count: "_ROW_COUNT",
    ranges: "_DELETIONS_VECTORS_RANGES",
    external_path: "_EXTERNAL_PATH";
    unknown
});

impl From<&IndexManifestEntry> for IndexRecord {
    fn from(entry: &IndexManifestEntry) -> Self {
        let IndexManifestEntry { kind, id, file } = entry.clone();
        Self {
            version: INDEX_VERSION,
            kind,
            partition: id.partition,
            bucket: id.bucket,
            index_type: file.index_type,
            file_name: file.file_name,
            file_size: file.file_size,
            row_count: file.row_count,
            ranges: file.deletion_ranges.map(|ranges| ranges.into_iter().map(Some).collect()),
            external_path: file.external_path,

            unknown: file.unknown,
        }
    }
}

impl TryFrom<IndexRecord> for IndexManifestEntry {
    type Error = DataFusionError;

    fn try_from(record: IndexRecord) -> Result<Self> {
        check_version(record.version, INDEX_VERSION)?;
        // Without a checksum, this is all that shows a damaged name of the field that lists them.
        let has_vectors = record.index_type == DELETION_VECTORS_INDEX && record.row_count > 0;
        if has_vectors && record.ranges.is_none() {
            return exec_err!("it does not list the deletion vectors in {}", record.file_name);
        }
        let file = IndexFileMeta {
            index_type: record.index_type,
            file_name: record.file_name,
            file_size: record.file_size,
            row_count: record.row_count,
            deletion_ranges: record.ranges.map(|ranges| ranges.into_iter().flatten().collect()),
            external_path: record.external_path,

            unknown: record.unknown,
        };
        let id = BucketId { partition: record.partition, bucket: record.bucket };
        Ok(Self { kind: record.kind, id, file })
    }
}
