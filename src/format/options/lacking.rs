//! Paimon's options that ask for something we do not do. None can be set here; on a table that
//! another engine made, each blocks only what it would change.

use super::objection::Blocks::{self, Nothing, Reads, Writes};

/// Options that ask for one feature that we lack, and what a table that sets them cannot do here.
pub(super) struct Lack {
    pub keys: &'static [&'static str],
    /// Values that ask for nothing.
    pub unless: &'static [&'static str],
    pub blocks: Blocks,
    pub reason: &'static str,
}

const OFF: &[&str] = &["false"];
/// The two words mean the same to us, but Java knows only the first, which is what is stored.
const NONE: &[&str] = &["none", "disabled"];
const EMPTY: &[&str] = &[""];

macro_rules! lacking {
    ($($blocks:ident: $($key:literal),+ unless $unless:expr, $reason:literal;)*) => {
        pub(super) static LACKING: &[Lack] = &[
            $(Lack { keys: &[$($key),+], unless: $unless, blocks: $blocks, reason: $reason }),*
        ];
    };
}

lacking! {
    Reads: "type" unless &["table", "materialized-table"], "only ordinary Paimon tables are supported";
    Reads: "query-auth.enabled" unless OFF, "row filters and column masks are not applied";
    Reads: "scan.fallback-delta-branch", "scan.fallback-snapshot-branch" unless EMPTY, "chain tables are not supported";
    Reads: "chain-table.enabled" unless OFF, "chain tables are not supported";
    Reads: "primary-key.nullable" unless OFF, "a key cannot be NULL";
    Reads: "sequence.snapshot-ordering" unless OFF, "versions are ordered by sequence number only";
    Reads: "pk-clustering-override" unless OFF, "files must be sorted by their key";
    Reads: "fields.<column>.map.storage-layout" unless &["default"], "shredded maps are not supported";
    Reads: "fields.<column>.default-value" unless &[], "NULLs are not replaced when reading: give the column a DEFAULT";
    Reads: "manifest.format" unless &["avro"], "only Avro manifests are supported";
    Reads: "scan.mode", "log.scan" unless &["default", "latest-full", "full", "latest", "from-snapshot",
        "from-snapshot-full", "from-timestamp", "incremental"], "a query reads one snapshot or a range of them";
    Reads: "scan.bucket", "scan.partitions", "scan.creation-time-millis",
        "scan.file-creation-time-millis", "incremental-to-auto-tag" unless EMPTY,
        "choose rows by snapshot, tag, time or WHERE";

    Writes: "blob-field", "blob-descriptor-field", "blob-view-field", "blob.stored-descriptor-fields"
        unless EMPTY, "BLOB columns are only read";
    Writes: "vector-field", "vector.file.format" unless EMPTY, "VECTOR columns are not supported";
    Writes: "commit.callbacks", "tag.callbacks", "commit.custom-listeners" unless EMPTY, "Java classes cannot be called";

    Writes: "metadata.iceberg-compatible" unless OFF, "set 'metadata.iceberg.storage' = 'table-location' instead";
    Writes: "metastore.partitioned-table" unless OFF, "partitions are not reported to a metastore";
    Writes: "metastore.tag-to-partition" unless EMPTY, "partitions are not reported to a metastore";
    Writes: "log.system" unless NONE, "changes are not copied to a log system";
    Writes: "data-file.external-paths" unless EMPTY, "files are written only inside the table's folder";
    Writes: "data-file.external-paths.strategy" unless NONE, "files are written only inside the table's folder";
    Writes: "sequence.auto-padding" unless NONE, "sequence fields are not padded";
    Writes: "clustering.incremental" unless OFF, "call sys.compact with order_by";
    Writes: "pk-bitmap.index.columns", "pk-btree.index.columns", "pk-full-text.index.columns",
        "pk-multivalue.index.columns", "pk-vector.index.columns" unless EMPTY, "secondary indexes are not maintained";
    Writes: "parquet.encryption.footer.key", "parquet.encryption.column.keys", "parquet.crypto.factory.class",
        "orc.encrypt" unless EMPTY, "files are not encrypted";
    Writes: "commit.strict-mode.last-safe-snapshot" unless EMPTY, "every statement makes its own conflict checks";

    Nothing: "file.format", "changelog-file.format" unless &["parquet"], "only Parquet is written";
    Nothing: "metadata.iceberg.format-version" unless &["2"], "only version 2 is written";
    Nothing: "file.format.per.level" unless EMPTY, "only Parquet is written";
    Nothing: "file.suffix.include.compression" unless OFF, "file names do not show their codec";
    Nothing: "file-index.bsi.<setting>", "file-index.range-bitmap.<setting>" unless EMPTY, "only Bloom filters and bitmaps are written";
    Nothing: "clustering.columns", "sink.clustering.by-columns" unless EMPTY, "a write does not sort its rows: call sys.compact with order_by";
    Nothing: "scan.ignore-corrupt-files", "scan.ignore-lost-files" unless OFF, "a damaged or missing file is always an error";
    Nothing: "table-read.sequence-number.enabled", "key-value.sequence_number.enabled" unless OFF, "sequence numbers are not shown";
    Nothing: "partition.end-input-to-done", "tag.create-success-file" unless OFF, "success files are not written";
    Nothing: "cross-partition-upsert.index-ttl" unless EMPTY, "every key is looked up, however old";
    Nothing: "visibility-callback.enabled" unless OFF, "a write does not wait for another job to compact it";
    Nothing: "scan.plan-auto-tag-for-read.time-retained" unless EMPTY, "a query makes no tag: call sys.create_tag, and read that";
    Nothing: "stream-scan-mode", "batch-scan-mode" unless NONE, "these are internal to Java's own jobs";
    Nothing: "path" unless EMPTY, "the catalog decides where a table lies";
}
