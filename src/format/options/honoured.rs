//! The options that we act on: the one table behind `TableConfig` and `docs/options.md`.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::time::Duration;

use super::config::*;
use super::objection::Blocks;
use super::value::*;

/// Where and when an option may be given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum OptionScope {
    /// Says what stored data means or where it lies, so it is fixed by the first snapshot.
    Fixed,
    /// Every statement must agree on it: ALTER may change it, a hint may not.
    Table,
    Anywhere,
    Hint,
}

pub(super) struct Spec {
    /// A part in angle brackets stands for any name.
    pub key: &'static str,
    pub old_keys: &'static [&'static str],
    pub default: Option<&'static str>,
    pub scope: OptionScope,
    /// What cannot be done while the value is one that we do not understand.
    pub blocks: Blocks,
    pub accepts: fn(&str) -> bool,
    pub expected: fn() -> String,
    pub spell: fn(&str) -> String,
    pub may_be_blank: bool,
    #[cfg(test)]
    pub doc: &'static str,
}

/// An option whose value is a `T`.
pub(super) struct Opt<T>(pub Spec, PhantomData<T>);

/// Under each heading, rows of `NAME: type = "key" | "old key", default, scope, "doc";`.
macro_rules! options {
    ($($heading:literal blocks $blocks:ident {$(
        $name:ident: $type:ty = $key:literal $(| $old:literal)*, $default:literal, $scope:ident, $doc:literal;
    )*})*) => {
        $($(pub(super) const $name: Opt<$type> = Opt(
            Spec {
                key: $key,
                old_keys: &[$($old),*],
                default: if $default.is_empty() { None } else { Some($default) },
                scope: OptionScope::$scope,
                blocks: Blocks::$blocks,
                accepts: |text| <$type as Value>::parse(text).is_some(),
                expected: <$type as Value>::expected,
                spell: <$type as Value>::spell,
                may_be_blank: <$type as Value>::MAY_BE_BLANK,
                #[cfg(test)]
                doc: $doc,
            },
            PhantomData,
        );)*)*

        pub(super) static SECTIONS: &[(&str, &[Spec])] = &[$(($heading, &[$($name.0),*])),*];
    };
}

options! {
    "Keys and buckets" blocks Reads {
        PRIMARY_KEY: NameList = "primary-key", "", Fixed, "The key's columns, as an alternative to a PRIMARY KEY clause.";
        PARTITION: NameList = "partition", "", Fixed, "The partition columns, as an alternative to PARTITIONED BY.";
        BUCKET: i32 = "bucket", "-1", Table, "The number of [buckets](tables.md#buckets) in each partition, -1 for dynamic buckets, or -2 for postponed ones. A new keyed table gets 1.";
        BUCKET_GROWTH: ByteSize = "bucket.growth-size", "", Table, "Raises `bucket` and moves the rows once buckets are larger than this. A new keyed table gets `8 gb`, unless it names its buckets.";
        BUCKET_KEY: NameList = "bucket-key", "", Fixed, "The columns that choose a bucket. By default the primary key without the partition columns.";
        BUCKET_FUNCTION: BucketFunction = "bucket-function.type", "default", Fixed, "How the bucket key maps to a bucket. `mod` needs one INT or BIGINT column.";
        BUCKET_TARGET_ROWS: Positive<i64> = "dynamic-bucket.target-row-num", "2000000", Anywhere, "Keys in a dynamic bucket before another is started.";
        MAX_BUCKETS: i32 = "dynamic-bucket.max-buckets", "-1", Table, "The most dynamic buckets in a partition, or -1 for no limit.";
        BOOTSTRAP_PARALLELISM: Positive<i32> = "cross-partition-upsert.bootstrap-parallelism", "10", Anywhere, "How many buckets a write searches at once, if keys cross partitions.";
    }
    "Postponed buckets" blocks Writes {
        POSTPONE_MERGE: bool = "postpone.merge-on-read", "false", Anywhere, "Queries also see the rows that another engine has written and that have no bucket yet.";
        POSTPONE_COUNT: Positive<i32> = "postpone.default-bucket-num", "", Anywhere, "The buckets of a new partition. By default they follow from its size.";
        POSTPONE_SIZE: ByteSize = "postpone.target-size-per-bucket", "1 gb", Anywhere, "How much a bucket should hold.";
        POSTPONE_ROWS: Positive<i64> = "postpone.target-row-num-per-bucket", "", Anywhere, "A bucket's size in rows, which overrides the size in bytes.";
        POSTPONE_LOAD: Positive<i32> = "postpone.batch-write-fixed-bucket.rescale-load-factor", "32", Anywhere, "A write rescales a partition whose buckets are this many times their target size.";
        POSTPONE_MAX: Positive<i32> = "postpone.batch-write-fixed-bucket.max-parallelism", "2048", Anywhere, "The most buckets that a partition is given because of its size.";
    }
    "Merging" blocks Reads {
        MERGE_ENGINE: MergeEngine = "merge-engine", "deduplicate", Fixed, "How the versions of a key become one row. See [merge engines](merge-engines.md).";
        SEQUENCE_FIELD: NameList = "sequence.field", "", Table, "Columns that order the versions of a key, ahead of their arrival.";
        SEQUENCE_ORDER: SortOrder = "sequence.field.sort-order", "ascending", Table, "With `descending`, the smallest value is the newest.";
        ROWKIND_FIELD: NameList = "rowkind.field", "", Fixed, "A string column that holds each row's kind: `+I`, `-U`, `+U` or `-D`.";
        IGNORE_DELETE: bool = "ignore-delete" | "first-row.ignore-delete" | "deduplicate.ignore-delete" | "partial-update.ignore-delete", "false", Table, "Ignores deletes and the old rows of updates. Cannot be turned off once the table has data.";
        IGNORE_UPDATE_BEFORE: bool = "ignore-update-before", "false", Table, "Ignores the old rows of updates. Cannot be turned off once the table has data.";
        PARTIAL_UPDATE_REMOVES: bool = "partial-update.remove-record-on-delete", "false", Fixed, "A delete removes the row.";
        GROUP_REMOVES: NameList = "partial-update.remove-record-on-sequence-group", "", Fixed, "A delete removes the row if it is the newest version by one of these sequence columns.";
        AGGREGATION_REMOVES: bool = "aggregation.remove-record-on-delete", "false", Fixed, "A delete removes the row instead of retracting its values.";
        SEQUENCE_GROUP: NameList = "fields.<columns>.sequence-group", "", Table, "Under `partial-update`, the listed columns are ordered by `<columns>`.";
        DEFAULT_FUNCTION: AggregateFunction = "fields.default-aggregate-function", "", Table, "The aggregate function of columns that have none of their own.";
        FUNCTION: AggregateFunction = "fields.<column>.aggregate-function", "", Table, "How the column's values are combined.";
        IGNORE_RETRACT: bool = "fields.<column>.ignore-retract", "false", Table, "A retraction leaves the column alone.";
        DISTINCT: bool = "fields.<column>.distinct", "false", Table, "`collect` and `listagg` drop repeats.";
        DELIMITER: String = "fields.<column>.list-agg-delimiter", ",", Table, "What `listagg` joins with.";
        NESTED_KEY: NameList = "fields.<column>.nested-key", "", Table, "The fields that identify an element for `nested_update` and `nested_partial_update`.";
        NESTED_SEQUENCE: NameList = "fields.<column>.nested-sequence-field", "", Table, "The fields that order the versions of a nested element.";
        NESTED_NULL_KEYS: NestedNullKeys = "fields.<column>.nested-key-null-strategy", "merge", Table, "What becomes of an element whose key holds a NULL.";
        COUNT_LIMIT: u32 = "fields.<column>.count-limit", "", Table, "The most elements that `nested_update` keeps.";
        TS_FIELD: NameList = "fields.<column>.ts-field", "", Table, "The field that `merge_map_with_keytime` compares. By default the last.";
        DELETION_VECTORS: bool = "deletion-vectors.enabled", "false", Table, "Marks replaced and deleted rows when writing, so that reads need no merge. Set it before the table has data.";
        WIDE_VECTORS: bool = "deletion-vectors.bitmap64", "false", Table, "Writes deletion vectors in the 64-bit form, which Java Paimon 0.9 cannot read.";
    }
    "Column files and updates" blocks Writes {
        FAMILY: NameList = "column-family.cols.<name>", "", Table, "Columns that are written together, in a file of their own. See [columns](columns.md).";
        DATA_EVOLUTION: bool = "data-evolution.enabled", "false", Table, "On a keyed table, UPDATE writes only the assigned columns. An append table to which another engine has given it is only read.";
        ROW_TRACKING: bool = "row-tracking.enabled", "false", Fixed, "Gives each row of an append table a lasting id, and records the snapshot that last changed it. `$row_tracking` shows both.";
        UPDATE_MODE: UpdateMode = "update.mode", "auto", Anywhere, "How UPDATE and MERGE store a change.";
    }
    "Changelog" blocks Writes {
        CHANGELOG_PRODUCER: ChangelogProducer = "changelog-producer", "none", Table, "What a keyed table records for readers of its changes.";
        ROW_DEDUPLICATE: bool = "changelog-producer.row-deduplicate", "false", Anywhere, "`lookup` and `full-compaction` record nothing for a row that did not change.";
        ROW_DEDUPLICATE_IGNORES: NameList = "changelog-producer.row-deduplicate-ignore-fields", "", Table, "Columns that `row-deduplicate` does not compare.";
        FORCE_LOOKUP: bool = "force-lookup", "false", Fixed, "Merges new rows with stored ones after each write, as `lookup` does.";
    }
    "Paths" blocks Reads {
        PARTITION_DEFAULT_NAME: FileName = "partition.default-name", "__DEFAULT_PARTITION__", Fixed, "The folder name of a NULL or blank partition value.";
        PARTITION_LEGACY_NAME: bool = "partition.legacy-name", "true", Fixed, "Whether a DATE partition's folder is `d=19724` rather than `d=2024-01-02`.";
        DATA_DIRECTORY: Subfolder = "data-file.path-directory", "", Fixed, "A subfolder for partitions and buckets.";
        INDEX_IN_BUCKET: bool = "index-file-in-data-file-dir", "false", Fixed, "Keeps index files beside data files.";
    }
    "Reading ORC" blocks Reads {
        ORC_ZONE: ZoneName = "orc.timestamp-ltz.legacy.zone", "", Anywhere, "The time zone of the Java processes that wrote ORC files which do not record it. See [files of other engines](guarantees.md#files-of-other-engines).";
    }
    "Writing files" blocks Writes {
        COMPRESSION: Compression = "file.compression" | "parquet.compression", "zstd", Anywhere, "The codec of data files.";
        ZSTD_LEVEL: i32 = "file.compression.zstd-level" | "parquet.compression.codec.zstd.level", "1", Anywhere, "From 1 to 22.";
        LEVEL_COMPRESSION: BTreeMap<i32, Compression> = "file.compression.per.level", "", Anywhere, "Another codec for some levels.";
        CHANGELOG_COMPRESSION: Compression = "changelog-file.compression", "", Anywhere, "Another codec for changelog files.";
        PARQUET_VERSION: ParquetVersion = "parquet.writer.version", "v1", Anywhere, "`v2` adds delta encodings and INT64 nanoseconds, which Java Paimon 0.9 cannot read.";
        BLOCK_SIZE: ByteSize = "file.block-size" | "parquet.block.size", "128 mb", Anywhere, "The size of a row group, unless `write-buffer-size` [allows less](upkeep.md#memory).";
        PAGE_SIZE: ByteSize = "parquet.page.size", "1 mb", Anywhere, "The size of a page.";
        DICTIONARY: bool = "parquet.enable.dictionary", "true", Anywhere, "Whether columns may use a dictionary.";
        THIN: bool = "data-file.thin-mode", "false", Table, "Leaves out the second copy of key columns, which Java Paimon 0.9 needs.";
        DATA_PREFIX: FileName = "data-file.prefix", "data-", Anywhere, "How the names of data files start.";
        CHANGELOG_PREFIX: FileName = "changelog-file.prefix", "changelog-", Anywhere, "How the names of changelog files start.";
        TARGET_FILE_SIZE: ByteSize = "target-file-size", "", Anywhere, "When to start another file. By default 128 mb, or 256 mb in an append table.";
        TARGET_FILE_ROWS: Positive<i64> = "target-file-row-num", "", Anywhere, "The most rows in a file.";
        WRITE_BUFFER_SIZE: ByteSize = "write-buffer-size", "256 mb", Anywhere, "How much is sorted in memory before a flush. A small one also makes compaction use less.";
        STATS_MODE: StatsMode = "metadata.stats-mode", "truncate(16)", Anywhere, "The statistics that manifests keep of each column.";
        FIELD_STATS_MODE: StatsMode = "fields.<column>.stats-mode", "", Anywhere, "The statistics of one column.";
        STATS_FIRST_COLUMNS: i32 = "metadata.stats-keep-first-n-columns", "-1", Anywhere, "Keeps statistics of only this many columns, or of all for -1.";
        DYNAMIC_OVERWRITE: bool = "dynamic-partition-overwrite", "true", Anywhere, "Whether INSERT OVERWRITE replaces only the partitions that it writes.";
        OVERWRITE_UPGRADE: bool = "overwrite-upgrade", "true", Anywhere, "Whether `$ro` shows the files of an INSERT OVERWRITE at once, if their keys do not overlap. With a `lookup` or `full-compaction` changelog it always does.";
    }
    "Statistics of some files" blocks Nothing {
        LEVEL_STATS_MODE: BTreeMap<i32, StatsMode> = "metadata.stats-mode.per.level", "", Anywhere, "Another `metadata.stats-mode` for some levels of a keyed table, as in `0:none`.";
        CHANGELOG_STATS_MODE: StatsMode = "changelog-file.stats-mode", "", Anywhere, "The statistics of changelog files.";
    }
    "Iceberg" blocks Writes {
        ICEBERG: IcebergStorage = "metadata.iceberg.storage", "disabled", Table, "With `table-location`, [Iceberg readers](iceberg.md) see the table as of its last commit.";
    }
    "File indexes" blocks Nothing {
        _BLOOM_COLUMNS: OrBlank<NameList> = "file-index.bloom-filter.columns", "", Table, "Columns with many values, of which each new file gets a [Bloom filter](tables.md#indexes-and-clustering).";
        BLOOM_ERRORS: Ratio = "file-index.bloom-filter.<column>.fpp", "0.1", Table, "The greatest share of files that are read for a value that they lack.";
        BLOOM_ITEMS: Positive<i32> = "file-index.bloom-filter.<column>.items", "", Table, "The number of values that a filter is sized for. By default, those of its file.";
        _BITMAP_COLUMNS: OrBlank<NameList> = "file-index.bitmap.columns", "", Table, "Columns with few values, of which each new file gets a bitmap for each value.";
        EMBEDDED_INDEX_SIZE: Threshold = "file-index.in-manifest-threshold", "500 b", Anywhere, "Indexes up to this size lie in the manifest, and larger ones in a file.";
        READ_INDEXES: bool = "file-index.read.enabled", "true", Anywhere, "With `false`, queries do not use indexes.";
    }
    "Compaction" blocks Writes {
        WRITE_ONLY: bool = "write-only" | "write.compaction-skip", "false", Anywhere, "Turns off automatic compaction and expiry. See [upkeep](upkeep.md).";
        COMPACTION_TRIGGER: Positive<i32> = "num-sorted-run.compaction-trigger", "5", Anywhere, "The sorted runs in a bucket that start a compaction.";
        NUM_LEVELS: Positive<i32> = "num-levels", "", Table, "Levels in a bucket, at least 2. By default the trigger plus one.";
        SIZE_AMPLIFICATION: u32 = "compaction.max-size-amplification-percent", "200", Anywhere, "All runs are merged once the newer ones reach this share of the oldest.";
        SIZE_RATIO: u32 = "compaction.size-ratio", "1", Anywhere, "The next run joins a compaction unless it is this many percent larger than those picked.";
        FULL_COMPACTION_COMMITS: Positive<i32> = "full-compaction.delta-commits", "", Anywhere, "Compacts fully after this many commits.";
        OPTIMIZATION_INTERVAL: Duration = "compaction.optimization-interval", "", Anywhere, "A write fully compacts a keyed bucket whose last full compaction is older than this.";
        TOTAL_SIZE_THRESHOLD: Threshold = "compaction.total-size-threshold", "", Anywhere, "A write fully compacts a keyed bucket smaller than this.";
        INCREMENTAL_SIZE_THRESHOLD: Threshold = "compaction.incremental-size-threshold", "", Anywhere, "A write fully compacts a keyed bucket with more than this outside its top level.";
        FORCE_UP_LEVEL_ZERO: bool = "compaction.force-up-level-0", "false", Anywhere, "A write leaves no file at level 0.";
        FORCE_REWRITE: bool = "compaction.force-rewrite-all-files", "false", Anywhere, "A full compaction also rewrites the files that need no merging, say for another codec.";
        FORCE_COMPACT: bool = "commit.force-compact", "false", Anywhere, "A sync waits for each compaction, as a statement does.";
        MIN_FILE_NUM: Positive<i32> = "compaction.min.file-num", "5", Anywhere, "The small files in an append table's bucket that start a compaction.";
        SMALL_FILE_RATIO: Ratio = "compaction.small-file-ratio", "0.7", Anywhere, "A file is small below this share of `target-file-size`.";
        MANIFEST_SIZE: ByteSize = "manifest.target-file-size", "8 mb", Anywhere, "When to start another manifest.";
        MANIFEST_MERGE_COUNT: Positive<i32> = "manifest.merge-min-count", "30", Anywhere, "The manifests that start a merge of the small ones.";
    }
    "Expiry" blocks Writes {
        RETAIN_MIN: Positive<i32> = "snapshot.num-retained.min", "10", Table, "Snapshots that are always kept.";
        RETAIN_MAX: Positive<i32> = "snapshot.num-retained.max", "", Table, "The most snapshots to keep, however young.";
        TIME_RETAINED: Duration = "snapshot.time-retained", "1 h", Table, "How long a snapshot stays after the next one is committed.";
        EXPIRE_LIMIT: Positive<i32> = "snapshot.expire.limit", "50", Table, "The most snapshots that one commit expires.";
        TAG_TIME_RETAINED: Duration = "tag.default-time-retained", "", Table, "The lifetime of a new tag.";
        TAGS_EXPIRE: bool = "tag.time-expire-enabled", "true", Table, "With `false`, a tag stays after its lifetime.";
        CHANGELOG_MIN: OrBlank<Positive<i32>> = "changelog.num-retained.min", "", Table, "Like `snapshot.num-retained.min`, for the changes of each commit. If this or one of the next two is greater than its counterpart, changes stay readable after their snapshot has expired.";
        CHANGELOG_MAX: OrBlank<Positive<i32>> = "changelog.num-retained.max", "", Table, "Like `snapshot.num-retained.max`.";
        CHANGELOG_TIME: OrBlank<Duration> = "changelog.time-retained", "", Table, "Like `snapshot.time-retained`.";
        ROW_LIFETIME: OrBlank<Duration> = "record-level.expire-time", "", Table, "A compaction of all the runs of a keyed bucket drops the rows that are older than this. Queries see them until then.";
        ROW_TIME: String = "record-level.time-field", "", Table, "The column that tells a row's age: a TIMESTAMP, an INT of epoch seconds, or a BIGINT of epoch seconds or milliseconds. A row with NULL there stays.";
        CONSUMER_TIME: Duration = "consumer.expiration-time", "", Table, "Deletes a consumer that has not moved for this long, so that it holds no snapshots back.";
        PARTITION_TIME: Duration = "partition.expiration-time", "", Table, "Drops partitions older than this.";
        PARTITION_STRATEGY: PartitionExpiryStrategy = "partition.expiration-strategy", "values-time", Table, "Whether age comes from a partition's values or its last write.";
        PARTITION_PATTERN: String = "partition.timestamp-pattern", "", Table, "Builds a time from the values, as in `$dt $hour:00:00`. By default the first partition column.";
        PARTITION_FORMATTER: String = "partition.timestamp-formatter", "", Table, "The Java pattern of that time, such as `yyyyMMdd`. A month or a year counts as its last day. By default `yyyy-MM-dd`, with or without `HH:mm:ss`.";
        PARTITION_STRICT: bool = "partition.timestamp-format.strict", "false", Table, "With a pattern or a formatter, refuses a write to a partition that does not match them.";
        PARTITION_CHECK_INTERVAL: Duration = "partition.expiration-check-interval", "", Table, "How often commits check for old partitions. Intervals count from 1970, and a partition's age is judged at an interval's start. By default each commit checks.";
        PARTITION_CHECK_AT_END: bool = "end-input.check-partition-expire", "false", Table, "Each commit checks for old partitions, despite a check interval.";
        PARTITION_MAX_NUM: Positive<i32> = "partition.expiration-max-num", "100", Table, "The most partitions that one commit drops.";
    }
    "Automatic tags" blocks Writes {
        AUTO_TAGS: TagTrigger = "tag.automatic-creation", "none", Table, "Tags the first snapshot after each period, by its commit time or by the watermark that Flink gave it. `batch` moves one tag a day to each new snapshot.";
        TAG_PERIOD: TagPeriod = "tag.creation-period", "daily", Table, "The length of a period.";
        TAG_PERIOD_LENGTH: Duration = "tag.creation-period-duration", "", Table, "A period of any other length, in whole minutes.";
        TAG_DELAY: Duration = "tag.creation-delay", "0 s", Table, "How long after a period's end late rows are waited for.";
        TAG_SPELLING: TagSpelling = "tag.period-formatter", "with_dashes", Table, "Whether an hour's tag is `2024-01-02 03`, `20240102 03` or `2024010203`.";
        TAG_COMPLETION: bool = "tag.automatic-completion", "false", Table, "Periods without a commit get tags too, one with each later commit.";
        TAGS_KEPT: Positive<i32> = "tag.num-retained-max", "", Table, "The most automatic tags to keep.";
        BATCH_TAG: FileName = "tag.batch.customized-name", "", Table, "The name of the `batch` tag. By default it is `batch-write-` and the date.";
        PROCESS_ZONE: ZoneName = "sink.process-time-zone", "", Table, "The time zone of periods. By default the machine's.";
        WATERMARK_ZONE: ZoneName = "sink.watermark-time-zone", "UTC", Table, "The time zone of periods that follow the watermark.";
    }
    "Commits" blocks Writes {
        COMMIT_TIMEOUT: Duration = "commit.timeout", "10 min", Anywhere, "How long a commit that loses races keeps trying.";
        COMMIT_MAX_RETRIES: u32 = "commit.max-retries", "", Anywhere, "How often a commit is retried. By default only the time limits it.";
        MIN_RETRY_WAIT: Duration = "commit.min-retry-wait", "10 ms", Anywhere, "The first pause between tries.";
        MAX_RETRY_WAIT: Duration = "commit.max-retry-wait", "10 s", Anywhere, "The longest pause.";
        STREAMING_WRITER_TIMEOUT: Duration = "commit.streaming-writer-timeout", "1 h", Anywhere, "How long after its last commit a streaming writer of another engine counts as running. Until then, [changes to its partitions are refused](guarantees.md#beside-a-streaming-writer). `0 s` allows them.";
        IGNORE_EMPTY_COMMIT: bool = "snapshot.ignore-empty-commit", "true", Anywhere, "With `false`, an INSERT of no rows makes a snapshot too.";
    }
    "ALTER TABLE" blocks Nothing {
        ADD_BEFORE_PARTITION: bool = "add-column-before-partition", "false", Table, "A new column goes before the first partition column rather than last.";
        KEEP_NULLABLE: bool = "alter-column-null-to-not-null.disabled", "true", Table, "With `false`, a column of a table with data may become NOT NULL, if no row holds NULL there.";
        NO_EXPLICIT_CASTS: bool = "disable-explicit-type-casting", "false", Table, "Forbids changing a column of another type to STRING.";
        VECTORS_MODIFIABLE: bool = "deletion-vectors.modifiable", "false", Table, "Lets an append table with data turn deletion vectors on.";
    }
    "Reading the past" blocks Reads {
        SCAN_SNAPSHOT: i64 = "scan.snapshot-id", "", Hint, "Reads this snapshot.";
        SCAN_TAG: String = "scan.tag-name", "", Hint, "Reads this tag.";
        SCAN_VERSION: String = "scan.version", "", Hint, "Reads the tag of this name, or else the snapshot of this id.";
        SCAN_TIMESTAMP: Instant = "scan.timestamp", "", Hint, "Reads the table as it was then.";
        SCAN_MILLIS: i64 = "scan.timestamp-millis" | "log.scan.timestamp-millis", "", Hint, "Reads the table at a time in epoch milliseconds.";
        SCAN_WATERMARK: i64 = "scan.watermark", "", Hint, "Reads the first snapshot whose watermark, which Flink sets, has reached this.";
        BETWEEN: Between = "incremental-between", "", Hint, "Reads the changes after one snapshot or tag, up to and including another. See [system tables](system-tables.md).";
        BETWEEN_TIMES: Between = "incremental-between-timestamp", "", Hint, "Reads the changes between two times or epoch milliseconds.";
        BETWEEN_MODE: IncrementalMode = "incremental-between-scan-mode", "auto", Hint, "Reads the written files or the changelog. `auto` takes the changelog if the table has a producer.";
    }
    "Branches" blocks Reads {
        BRANCH: String = "branch", "main", Anywhere, "The branch that the table's name stands for. See [branches](branches.md).";
        FALLBACK_BRANCH: String = "scan.fallback-branch", "", Anywhere, "A query reads from this branch the partitions that the table lacks.";
        PRIMARY_BRANCH: String = "scan.primary-branch", "", Anywhere, "A query reads this branch, and from the table only the partitions that it lacks.";
        FORWARDING_TO: String = "fast-forward.unfinished", "", Table, "Set by `sys.fast_forward` while it runs: blocks reads and writes.";
    }
    "Sync" blocks Nothing {
        TYPE_MAPPING: TypeMapping = "type-mapping", "", Table, "Changes how source types map. See [sync](sync.md).";
        NORMALIZE_TYPES: bool = "enableTypeNormalization", "false", Table, "Stores integers as BIGINT, floats as DOUBLE and strings as STRING.";
        UNFIT_VALUES: OnUnfitValue = "sync.unfit-values", "fail", Table, "What a value that does not fit its column does.";
        TRUNCATE: OnTruncate = "sync.truncate", "apply", Table, "What a TRUNCATE in the source does.";
        DELETES: OnDelete = "sync.deletes", "apply", Table, "Whether a row that the source deletes is removed, or stays with its time in `_deleted_at`.";
        SKIP_CORRUPT: bool = "cdc.skip-corrupt-record", "false", Table, "Skips and counts messages that cannot be parsed.";
        SYNC_SOURCE: String = "sync.source", "", Table, "Set by a sync: where the rows come from.";
        SYNC_SINCE: i64 = "sync.since-snapshot", "", Table, "Set by a sync: the latest snapshot when it took the table on.";
    }
}
