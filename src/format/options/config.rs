//! The typed form of a table's options. Columns are named by field id, sizes are in bytes.

use std::collections::BTreeMap;
use std::time::Duration;

use datafusion::arrow::array::timezone::Tz;

use super::objection::Objection;

/// Everything that a table's options decide, with defaults filled in.
#[derive(Clone, Debug)]
pub struct TableConfig {
    pub bucket_mode: BucketMode,
    /// The columns that are hashed: `bucket-key`, else the trimmed key.
    pub bucket_key: Vec<i32>,
    /// Set if the count of fixed buckets follows the size of the table.
    pub bucket_growth_size: Option<u64>,
    pub dynamic_bucket: DynamicBucket,
    pub postpone: PostponeOptions,

    pub merge_engine: MergeEngine,
    pub sequence_fields: Vec<i32>,
    pub sequence_descending: bool,
    pub rowkind_field: Option<i32>,
    pub ignore_delete: bool,
    pub ignore_update_before: bool,
    /// The `remove-record-on-delete` option of the table's own merge engine.
    pub remove_record_on_delete: bool,
    pub sequence_groups: Vec<SequenceGroup>,
    /// The columns that fold by a function. Under `aggregation` that is every column outside the
    /// primary and partition keys; under `partial-update`, those that were given one.
    pub aggregates: BTreeMap<i32, Aggregate>,

    pub changelog_producer: ChangelogProducer,
    /// Whether a produced changelog omits a -U, +U pair of equal rows.
    pub changelog_row_deduplicate: bool,
    /// Columns that `changelog_row_deduplicate` does not compare.
    pub changelog_ignored_fields: Vec<i32>,
    pub deletion_vectors: bool,
    pub wide_vectors: bool,
    pub force_lookup: bool,

    pub files: FileOptions,
    pub stats: StatsOptions,
    pub indexes: IndexOptions,
    pub target_file_size: u64,
    pub target_file_rows: u64,
    pub write_buffer_size: u64,
    /// Turns off automatic compaction and expiry.
    pub write_only: bool,
    pub compaction: CompactionOptions,
    pub manifest: ManifestOptions,
    pub snapshot_expiry: Retention,
    /// `None` if the changes of a commit expire with its snapshot.
    pub changelog_expiry: Option<Retention>,
    pub row_expiry: Option<RowExpiry>,
    pub auto_tags: Option<AutoTags>,
    pub partition_expiry: PartitionExpiry,
    /// How long a tag lives if its creator does not say.
    pub tag_time_retained: Option<Duration>,
    pub tags_expire: bool,
    /// How long a consumer may stand still before it is deleted.
    pub consumer_time: Option<Duration>,
    pub commit: CommitRetries,
    /// How long after its last commit another engine's streaming writer counts as running.
    pub streaming_writer_timeout: Duration,
    pub ignore_empty_commit: bool,
    pub partition_default_name: String,
    pub partition_legacy_name: bool,
    pub dynamic_partition_overwrite: bool,
    /// Whether an overwrite puts files that do not overlap at the top level.
    pub overwrite_upgrade: bool,

    pub families: Vec<Family>,
    /// `data-evolution.enabled` on a keyed table.
    pub data_evolution: bool,
    /// The same option on an append table, whose files then line up by row id.
    pub joins_by_row_id: bool,
    pub row_tracking: bool,
    pub update_mode: UpdateMode,
    /// Whether Iceberg metadata follows each commit.
    pub iceberg: bool,

    pub alter: AlterOptions,
    pub scan: ScanOptions,
    pub branches: BranchOptions,
    pub sync: SyncOptions,
    pub(super) objections: Vec<Objection>,
}

impl TableConfig {
    pub fn postpones_buckets(&self) -> bool {
        matches!(self.bucket_mode, BucketMode::Postpone { .. })
    }

    /// Whether rows are hashed by the count that their partition has, whatever `bucket` says.
    pub fn counts_buckets_by_partition(&self) -> bool {
        self.postpones_buckets() || self.bucket_growth_size.is_some()
    }

    /// Whether a key's row is its last written version, which is what mask files rest on.
    pub fn last_version_wins(&self) -> bool {
        self.merge_engine == MergeEngine::Deduplicate
            && self.sequence_fields.is_empty()
            && !self.ignore_delete
    }

    /// Whether new data is written as a key file with column files.
    pub fn uses_column_files(&self) -> bool {
        self.data_evolution || !self.families.is_empty()
    }

    /// Whether a compaction must lift level 0 after each write, looking its keys up below.
    pub fn needs_lookup(&self) -> bool {
        self.deletion_vectors
            || self.force_lookup
            || self.merge_engine == MergeEngine::FirstRow
            || self.changelog_producer == ChangelogProducer::Lookup
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BucketMode {
    /// An append table that keeps everything in `bucket-0`.
    Unaware,
    Fixed {
        count: i32,
        function: BucketFunction,
    },
    /// A hash index remembers the bucket of each key.
    Dynamic,
    /// Dynamic, with a primary key that lacks a partition column. Writers look each key up.
    CrossPartition,
    /// Each partition has a count of its own. Other engines may leave rows without a bucket, for a
    /// compaction to assign one.
    Postpone {
        function: BucketFunction,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct PostponeOptions {
    pub merges_on_read: bool,
    pub default_count: Option<i32>,
    pub target_bytes: u64,
    pub target_rows: Option<u64>,
    pub load_factor: u64,
    pub max_count: i32,
}

impl PostponeOptions {
    /// The buckets that so many rows or bytes would fill.
    pub fn count_for(&self, rows: u64, bytes: u64) -> i32 {
        let filled =
            self.target_rows.map_or(bytes.div_ceil(self.target_bytes), |most| rows.div_ceil(most));
        filled.clamp(1, i32::MAX as u64) as i32
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BucketFunction {
    Default,
    Mod,
    Hive,
}

#[derive(Clone, Copy, Debug)]
pub struct DynamicBucket {
    pub target_rows: u64,
    pub max_buckets: Option<i32>,
    /// How many buckets are searched at once for keys that cross partitions.
    pub lookup_parallelism: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MergeEngine {
    Deduplicate,
    PartialUpdate,
    Aggregation,
    FirstRow,
}

/// `fields.<sequence>.sequence-group` = `<fields>`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SequenceGroup {
    pub sequence: Vec<i32>,
    pub fields: Vec<i32>,
    /// Whether `partial-update.remove-record-on-sequence-group` names one of `sequence`.
    pub removes_record: bool,
}

/// How one column folds. The function is known to suit the column's type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Aggregate {
    pub function: AggregateFunction,
    pub ignore_retract: bool,
    pub distinct: bool,
    pub delimiter: String,
    /// Positions among the fields of the element ROW.
    pub nested_key: Vec<usize>,
    /// Positions among the fields of the element ROW.
    pub nested_sequence: Vec<usize>,
    pub nested_null_keys: NestedNullKeys,
    pub count_limit: Option<usize>,
    /// A position among the fields of the map's value ROW. By default the last.
    pub ts_field: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AggregateFunction {
    Sum,
    Product,
    Min,
    Max,
    BoolAnd,
    BoolOr,
    LastValue,
    LastNonNullValue,
    FirstValue,
    FirstNonNullValue,
    ListAgg,
    Collect,
    MergeMap,
    MergeMapWithKeyTime,
    NestedUpdate,
    NestedPartialUpdate,
    Rbm32,
}

/// What `nested_update` does with an element whose key holds a NULL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NestedNullKeys {
    Merge,
    Ignore,
    Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangelogProducer {
    None,
    Input,
    Lookup,
    FullCompaction,
}

/// How data and changelog files are named and encoded. They are always Parquet.
#[derive(Clone, Debug)]
pub struct FileOptions {
    pub compression: Compression,
    pub compression_per_level: BTreeMap<i32, Compression>,
    pub changelog_compression: Compression,
    pub parquet_v2: bool,
    /// The size of a row group.
    pub block_size: u64,
    pub page_size: u64,
    pub dictionary: bool,
    /// Whether keyed files leave out the `_KEY_` columns.
    pub thin: bool,
    pub data_prefix: String,
    pub changelog_prefix: String,
    /// A relative path from the table's folder to its partitions and buckets.
    pub data_directory: Option<String>,
    pub index_in_bucket_directory: bool,
    /// The time zone in which Java wrote the ORC files that do not record theirs.
    pub orc_zone: Option<String>,
}

impl FileOptions {
    pub fn compression_at(&self, level: i32) -> Compression {
        *self.compression_per_level.get(&level).unwrap_or(&self.compression)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Snappy,
    Gzip,
    Lz4,
    Zstd(i32),
}

#[derive(Clone, Debug)]
pub struct StatsOptions {
    pub(super) default: StatsMode,
    pub(super) levels: BTreeMap<i32, StatsMode>,
    pub(super) changelog: Option<StatsMode>,
    pub(super) fields: BTreeMap<i32, StatsMode>,
}

impl StatsOptions {
    pub fn mode(&self, field_id: i32, level: i32, is_changelog: bool) -> StatsMode {
        let of_file = self.changelog.as_ref().filter(|_| is_changelog).or(self.levels.get(&level));
        *self.fields.get(&field_id).or(of_file).unwrap_or(&self.default)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatsMode {
    None,
    Counts,
    Truncate(usize),
    Full,
}

#[derive(Clone, Copy, Debug)]
pub struct CompactionOptions {
    /// `num-sorted-run.compaction-trigger`.
    pub trigger: usize,
    /// The top level is one less, unless files were written under a greater value.
    pub num_levels: i32,
    pub max_size_amplification_percent: u64,
    pub size_ratio: u64,
    /// How many small files of an append table start a compaction.
    pub min_file_num: usize,
    /// A file below this size is worth rewriting.
    pub small_file_size: u64,
    pub full_delta_commits: Option<u64>,
    /// A bucket is compacted fully once its top level is this old.
    pub optimization_interval: Option<Duration>,
    /// A bucket below this size is always compacted fully.
    pub total_size_threshold: Option<u64>,
    /// A bucket is compacted fully once more than this lies outside its top level.
    pub incremental_size_threshold: Option<u64>,
    pub force_up_level_zero: bool,
    pub force_rewrite: bool,
    /// `commit.force-compact`.
    pub is_awaited: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct ManifestOptions {
    pub target_file_size: u64,
    pub merge_min_count: usize,
}

#[derive(Clone, Debug)]
pub struct PartitionExpiry {
    /// `None` keeps partitions for ever.
    pub time: Option<Duration>,
    pub strategy: PartitionExpiryStrategy,
    /// Such as `$dt $hour:00:00`. By default the first partition column.
    pub timestamp_pattern: Option<String>,
    /// A Java date pattern, such as `yyyyMMdd`.
    pub timestamp_formatter: Option<String>,
    /// Whether a write to a partition that holds no time is refused.
    pub is_strict: bool,
    /// `None` checks after each commit.
    pub check_interval: Option<Duration>,
    pub max_num: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartitionExpiryStrategy {
    ValuesTime,
    UpdateTime,
}

#[derive(Clone, Copy, Debug)]
pub struct CommitRetries {
    pub timeout: Duration,
    pub max_retries: Option<u64>,
    pub min_retry_wait: Duration,
    pub max_retry_wait: Duration,
}

/// Columns that are written together, in a file of their own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Family {
    pub name: String,
    /// In the table's column order.
    pub fields: Vec<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UpdateMode {
    Auto,
    Upsert,
    Rewrite,
}

/// What a table lets ALTER do.
#[derive(Clone, Copy, Debug)]
pub struct AlterOptions {
    pub adds_before_partition: bool,
    pub may_forbid_nulls: bool,
    pub may_retype_to_string: bool,
    pub may_enable_vectors: bool,
}

/// Which state of the table a query reads. At most one of the two is set.
#[derive(Clone, Debug, Default)]
pub struct ScanOptions {
    pub travel: Option<TimeTravel>,
    pub incremental: Option<Incremental>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TimeTravel {
    Snapshot(i64),
    Tag(String),
    /// A tag of this name if there is one, else a snapshot id.
    Version(String),
    /// The last snapshot committed at or before this time, in epoch milliseconds.
    Timestamp(i64),
}

/// The changes after `start`, up to and including `end`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Incremental {
    pub start: TimeTravel,
    pub end: TimeTravel,
    pub mode: IncrementalMode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IncrementalMode {
    Auto,
    Delta,
    Changelog,
}

/// What a sync stores in its target.
#[derive(Clone, Debug, Default)]
pub struct SyncOptions {
    pub type_mapping: TypeMapping,
    pub normalize_types: bool,
    /// `'sync.unfit-values' = 'coerce'`.
    pub coerce_unfit_values: bool,
    /// `'sync.truncate' = 'ignore'`.
    pub ignore_truncate: bool,
    /// `'sync.deletes' = 'mark'`.
    pub marks_deletes: bool,
    pub skip_corrupt_records: bool,
    pub source: Option<String>,
    pub since_snapshot: Option<i64>,
}

/// The words of `type-mapping`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TypeMapping {
    pub tinyint1_not_bool: bool,
    pub char_to_string: bool,
    pub longtext_to_bytes: bool,
    pub bigint_unsigned_to_bigint: bool,
    pub to_nullable: bool,
    pub to_string: bool,
    pub decimal_no_change: bool,
    pub allow_non_string_to_string: bool,
    pub json_to_variant: bool,
}

impl MergeEngine {
    /// Whether a key's row is one of its versions, unchanged, rather than a fold of them.
    pub fn picks_one_version(self) -> bool {
        matches!(self, Self::Deduplicate | Self::FirstRow)
    }
}

#[derive(Clone, Debug)]
pub struct BranchOptions {
    /// What the table's bare name stands for, if not for main.
    pub default: Option<String>,
    pub fallback: Option<Fallback>,
    /// The source of a fast-forward that has begun.
    pub unfinished_forward: Option<String>,
}

/// Another branch that queries read too. Each partition comes from only one of the two.
#[derive(Clone, Debug)]
pub struct Fallback {
    pub branch: String,
    /// Whether that branch's partitions win over the table's own.
    pub comes_first: bool,
}

#[derive(Clone, Debug)]
pub struct IndexOptions {
    /// Each index to write, with the id of its column.
    pub written: Vec<(i32, IndexKind)>,
    /// The indexes of a file lie in its manifest entry if they take no more than this.
    pub embedded_bytes: u64,
    pub are_read: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum IndexKind {
    /// Without `items`, each filter is sized for the values of its own file.
    BloomFilter {
        items: Option<u32>,
        false_positives: f64,
    },
    Bitmap,
}

/// Which commits are kept, either whole or as their changes alone.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub retain_min: u64,
    pub retain_max: Option<u64>,
    pub time_retained: Duration,
    /// The most that one pass removes.
    pub limit: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct RowExpiry {
    pub lifetime: Duration,
    pub time_field: i32,
}

#[derive(Clone, Debug)]
pub struct AutoTags {
    pub schedule: TagSchedule,
    /// `None` stands for the machine's.
    pub zone: Option<Tz>,
    pub most: Option<usize>,
}

#[derive(Clone, Debug)]
pub enum TagSchedule {
    /// One tag that moves to each new snapshot: of this name, or else named after the day.
    Batch(Option<String>),
    Periodic(TagPeriods),
}

#[derive(Clone, Debug)]
pub struct TagPeriods {
    pub by_watermark: bool,
    pub length: Duration,
    pub delay: Duration,
    /// Makes a tag's name from the start of its period, in chrono's notation.
    pub name_format: &'static str,
    pub fills_gaps: bool,
}
