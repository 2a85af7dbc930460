//! Builds a [`TableConfig`]: the parts that need no more than the options' own values.

use std::collections::BTreeMap;

use datafusion::common::Result;
use itertools::Itertools;

use super::config::*;
use super::honoured::*;
use super::keys::check_new;
use super::objection::Blocks;
use super::reader::OptionReader;
use super::value::{
    Between, OnDelete, OnTruncate, OnUnfitValue, ParquetVersion, SortOrder, Value, parse_time,
};
use super::{aggregates, branches, iceberg, indexes, layout, merging, retention};
use crate::format::schema::TableSchema;

impl TableConfig {
    /// Opens the options of an existing table. What we cannot honour is reported later, by
    /// [`Self::check_readable`] and [`Self::check_writable`].
    pub fn parse(schema: &TableSchema) -> Result<Self> {
        let reader = &mut OptionReader::new(&schema.options);
        let merge_engine = merging::engine(reader, schema);
        let sequence_fields = merging::sequence_fields(reader, schema, merge_engine);
        let sequence_groups = merging::sequence_groups(reader, schema, merge_engine);
        let bucket_mode = layout::bucket_mode(reader, schema);
        let changelog_producer = merging::changelog_producer(reader, schema, merge_engine);
        let snapshot_expiry = retention::snapshots(reader);
        let families = layout::families(reader, schema, &sequence_fields);
        let default_file_size = if schema.is_keyed() { 128 << 20 } else { 256 << 20 };
        let target_file_size =
            reader.given(&TARGET_FILE_SIZE).map_or(default_file_size, |size| size.0);
        Ok(Self {
            bucket_mode,
            bucket_key: layout::bucket_key(reader, schema, bucket_mode),
            bucket_growth_size: reader
                .given(&BUCKET_GROWTH)
                .map(|size| size.0)
                .filter(|_| schema.is_keyed() && matches!(bucket_mode, BucketMode::Fixed { .. })),
            dynamic_bucket: layout::dynamic_bucket(reader),
            postpone: layout::postpone(reader),
            merge_engine,
            sequence_descending: reader.get(&SEQUENCE_ORDER) == SortOrder::Descending,
            rowkind_field: merging::rowkind_field(reader, schema),
            ignore_delete: reader.get(&IGNORE_DELETE),
            ignore_update_before: reader.get(&IGNORE_UPDATE_BEFORE),
            remove_record_on_delete: merging::removes_on_delete(
                reader,
                merge_engine,
                &sequence_groups,
            ),
            aggregates: aggregates::parse(
                reader,
                schema,
                merge_engine,
                &sequence_fields,
                &sequence_groups,
            ),
            changelog_producer,
            changelog_row_deduplicate: reader.get(&ROW_DEDUPLICATE),
            changelog_ignored_fields: merging::changelog_ignored_fields(reader, schema),
            deletion_vectors: merging::deletion_vectors(reader, merge_engine, changelog_producer),
            wide_vectors: reader.get(&WIDE_VECTORS),
            force_lookup: reader.get(&FORCE_LOOKUP),
            files: files(reader),
            stats: stats(reader, schema),
            indexes: indexes::parse(reader, schema),
            target_file_size,
            target_file_rows: reader
                .given(&TARGET_FILE_ROWS)
                .map_or(u64::MAX, |rows| rows.0 as u64),
            write_buffer_size: reader.get(&WRITE_BUFFER_SIZE).0,
            write_only: reader.get(&WRITE_ONLY),
            compaction: compaction(reader, target_file_size),
            manifest: ManifestOptions {
                target_file_size: reader.get(&MANIFEST_SIZE).0,
                merge_min_count: reader.get(&MANIFEST_MERGE_COUNT).0 as usize,
            },
            snapshot_expiry,
            changelog_expiry: retention::changelogs(reader, snapshot_expiry),
            row_expiry: retention::rows(reader, schema),
            auto_tags: retention::auto_tags(reader),
            partition_expiry: layout::partition_expiry(reader, schema),
            tag_time_retained: reader.given(&TAG_TIME_RETAINED),
            streaming_writer_timeout: reader.get(&STREAMING_WRITER_TIMEOUT),
            tags_expire: reader.get(&TAGS_EXPIRE),
            consumer_time: reader.given(&CONSUMER_TIME),
            commit: commit_retries(reader),
            ignore_empty_commit: reader.get(&IGNORE_EMPTY_COMMIT),
            partition_default_name: reader.get(&PARTITION_DEFAULT_NAME).0,
            partition_legacy_name: layout::partition_legacy_name(reader, schema),
            dynamic_partition_overwrite: reader.get(&DYNAMIC_OVERWRITE),
            overwrite_upgrade: reader.get(&OVERWRITE_UPGRADE),
            iceberg: iceberg::parse(reader, schema, &families),
            families,
            data_evolution: layout::data_evolution(reader, schema),
            joins_by_row_id: reader.get(&DATA_EVOLUTION) && !schema.is_keyed(),
            row_tracking: layout::row_tracking(reader, bucket_mode),
            update_mode: reader.get(&UPDATE_MODE),
            alter: alter(reader),
            scan: scan(reader),
            branches: branches::parse(reader),
            sync: sync(reader),
            sequence_fields,
            sequence_groups,
            objections: std::mem::take(&mut reader.objections),
        })
    }
}

impl SyncOptions {
    /// Reads the options of a target that does not exist yet.
    pub fn parse(options: &BTreeMap<String, String>) -> Result<Self> {
        check_new(options)?;
        Ok(sync(&OptionReader::new(options)))
    }
}

fn files(reader: &mut OptionReader) -> FileOptions {
    let level = reader.get(&ZSTD_LEVEL);
    if !(1..=22).contains(&level) {
        reader.object(
            Blocks::Nothing,
            ZSTD_LEVEL.0.key,
            format!("cannot be {level}: expected 1 to 22"),
        );
    }
    let leveled = |codec| match codec {
        Compression::Zstd(_) => Compression::Zstd(level.clamp(1, 22)),
        other => other,
    };
    let compression = leveled(reader.get(&COMPRESSION));
    let mut compression_per_level = reader.given(&LEVEL_COMPRESSION).unwrap_or_default();
    compression_per_level.values_mut().for_each(|codec| *codec = leveled(*codec));
    FileOptions {
        compression,
        compression_per_level,
        changelog_compression: reader.given(&CHANGELOG_COMPRESSION).map_or(compression, leveled),
        parquet_v2: reader.get(&PARQUET_VERSION) == ParquetVersion::V2,
        block_size: reader.get(&BLOCK_SIZE).0,
        page_size: reader.get(&PAGE_SIZE).0,
        dictionary: reader.get(&DICTIONARY),
        thin: reader.get(&THIN),
        data_prefix: reader.get(&DATA_PREFIX).0,
        changelog_prefix: reader.get(&CHANGELOG_PREFIX).0,
        data_directory: reader.given(&DATA_DIRECTORY).map(|folder| folder.0),
        index_in_bucket_directory: reader.get(&INDEX_IN_BUCKET),
        orc_zone: reader.given(&ORC_ZONE).map(|zone| zone.0),
    }
}

fn stats(reader: &mut OptionReader, schema: &TableSchema) -> StatsOptions {
    let kept = usize::try_from(reader.get(&STATS_FIRST_COLUMNS)).unwrap_or(usize::MAX);
    let mut fields: BTreeMap<_, _> =
        schema.fields.iter().skip(kept).map(|field| (field.id, StatsMode::None)).collect();
    for (key, name) in reader.instances(&FIELD_STATS_MODE.0) {
        for field in reader.resolve(Blocks::Nothing, key, &[name.to_string()], &schema.fields) {
            fields.extend(reader.given_for(&FIELD_STATS_MODE, name).map(|mode| (field.id, mode)));
        }
    }
    StatsOptions {
        default: reader.get(&STATS_MODE),
        levels: reader.given(&LEVEL_STATS_MODE).filter(|_| schema.is_keyed()).unwrap_or_default(),
        changelog: reader.given(&CHANGELOG_STATS_MODE),
        fields,
    }
}

fn compaction(reader: &mut OptionReader, target_file_size: u64) -> CompactionOptions {
    let trigger = reader.get(&COMPACTION_TRIGGER).0;
    let num_levels = reader.given(&NUM_LEVELS).map_or(trigger.saturating_add(1), |levels| levels.0);
    if num_levels < 2 {
        reader.object_to(&NUM_LEVELS, "must be at least 2");
    }
    CompactionOptions {
        trigger: trigger as usize,
        num_levels,
        max_size_amplification_percent: reader.get(&SIZE_AMPLIFICATION).into(),
        size_ratio: reader.get(&SIZE_RATIO).into(),
        min_file_num: reader.get(&MIN_FILE_NUM).0 as usize,
        small_file_size: (target_file_size as f64 * reader.get(&SMALL_FILE_RATIO).0) as u64,
        full_delta_commits: reader.given(&FULL_COMPACTION_COMMITS).map(|commits| commits.0 as u64),
        optimization_interval: reader.given(&OPTIMIZATION_INTERVAL),
        total_size_threshold: reader.given(&TOTAL_SIZE_THRESHOLD).map(|size| size.0),
        incremental_size_threshold: reader.given(&INCREMENTAL_SIZE_THRESHOLD).map(|size| size.0),
        force_up_level_zero: reader.get(&FORCE_UP_LEVEL_ZERO),
        force_rewrite: reader.get(&FORCE_REWRITE),
        is_awaited: reader.get(&FORCE_COMPACT),
    }
}

fn commit_retries(reader: &OptionReader) -> CommitRetries {
    let min_retry_wait = reader.get(&MIN_RETRY_WAIT);
    CommitRetries {
        timeout: reader.get(&COMMIT_TIMEOUT),
        max_retries: reader.given(&COMMIT_MAX_RETRIES).map(u64::from),
        min_retry_wait,
        max_retry_wait: reader.get(&MAX_RETRY_WAIT).max(min_retry_wait),
    }
}

fn alter(reader: &OptionReader) -> AlterOptions {
    AlterOptions {
        adds_before_partition: reader.get(&ADD_BEFORE_PARTITION),
        may_forbid_nulls: !reader.get(&KEEP_NULLABLE),
        may_retype_to_string: !reader.get(&NO_EXPLICIT_CASTS),
        may_enable_vectors: reader.get(&VECTORS_MODIFIABLE),
    }
}

fn scan(reader: &mut OptionReader) -> ScanOptions {
    let starts = [
        SCAN_SNAPSHOT.0,
        SCAN_TAG.0,
        SCAN_VERSION.0,
        SCAN_TIMESTAMP.0,
        SCAN_MILLIS.0,
        SCAN_WATERMARK.0,
        BETWEEN.0,
        BETWEEN_TIMES.0,
    ];
    let given = starts.iter().map(|spec| spec.key).filter(|key| reader.has_key(key)).collect_vec();
    if let [first, second, ..] = given[..] {
        reader.object(Blocks::Reads, first, format!("cannot be combined with '{second}'"));
    }
    let travel = (reader.given(&SCAN_SNAPSHOT).map(TimeTravel::Snapshot))
        .or(reader.given(&SCAN_TAG).map(TimeTravel::Tag))
        .or(reader.given(&SCAN_VERSION).map(TimeTravel::Version))
        .or(reader.given(&SCAN_TIMESTAMP).map(|time| TimeTravel::Timestamp(time.0)))
        .or(reader
            .given(&SCAN_WATERMARK)
            .map(|mark| TimeTravel::Version(format!("watermark-{mark}"))))
        .or(reader.given(&SCAN_MILLIS).map(TimeTravel::Timestamp));
    let range = reader
        .given(&BETWEEN)
        .map(|Between(start, end)| (TimeTravel::Version(start), TimeTravel::Version(end)));
    let range = range.or_else(|| time_range(reader));
    let mode = reader.get(&BETWEEN_MODE);
    ScanOptions { travel, incremental: range.map(|(start, end)| Incremental { start, end, mode }) }
}

fn time_range(reader: &mut OptionReader) -> Option<(TimeTravel, TimeTravel)> {
    let Between(start, end) = reader.given(&BETWEEN_TIMES)?;
    let time = |text: &str| i64::parse(text).or(parse_time(text)).map(TimeTravel::Timestamp);
    let range = time(&start).zip(time(&end));
    if range.is_none() {
        reader.object_to(&BETWEEN_TIMES, format!("cannot be '{start},{end}': expected two times"));
    }
    range
}

fn sync(reader: &OptionReader) -> SyncOptions {
    let mut type_mapping = reader.given(&TYPE_MAPPING).unwrap_or_default();
    // These engines answer a source's delete by setting columns to NULL.
    type_mapping.to_nullable |=
        matches!(reader.get(&MERGE_ENGINE), MergeEngine::Aggregation | MergeEngine::PartialUpdate);
    SyncOptions {
        type_mapping,
        normalize_types: reader.get(&NORMALIZE_TYPES),
        coerce_unfit_values: reader.get(&UNFIT_VALUES) == OnUnfitValue::Coerce,
        ignore_truncate: reader.get(&TRUNCATE) == OnTruncate::Ignore,
        marks_deletes: reader.get(&DELETES) == OnDelete::Mark,
        skip_corrupt_records: reader.get(&SKIP_CORRUPT),
        source: reader.given(&SYNC_SOURCE),
        since_snapshot: reader.given(&SYNC_SINCE),
    }
}
