//! The options that say where rows and columns go: buckets, partitions and families.

use itertools::Itertools;

use super::config::*;
use super::honoured::*;
use super::objection::Blocks;
use super::reader::{OptionReader, ids};
use crate::format::schema::TableSchema;
use crate::format::time_pattern::strftime_of;
use crate::format::types::{DataField, TypeKind};

pub(super) fn bucket_mode(reader: &mut OptionReader, schema: &TableSchema) -> BucketMode {
    let outside_key = schema
        .partition_keys
        .iter()
        .find(|name| schema.is_keyed() && !schema.primary_keys.contains(name));
    let mode = match reader.get(&BUCKET) {
        count @ 1.. => BucketMode::Fixed { count, function: reader.get(&BUCKET_FUNCTION) },
        -1 if !schema.is_keyed() => BucketMode::Unaware,
        -1 if outside_key.is_some() => BucketMode::CrossPartition,
        -1 => BucketMode::Dynamic,
        -2 if schema.is_keyed() => BucketMode::Postpone { function: reader.get(&BUCKET_FUNCTION) },
        count => {
            reader.object_to(
                &BUCKET,
                format!("cannot be '{count}': expected -1, or 1 or more, or -2 with a primary key"),
            );
            BucketMode::Unaware
        }
    };
    if let Some(name) = outside_key {
        check_cross_partition(reader, mode, name);
    }
    if !matches!(mode, BucketMode::Fixed { .. } | BucketMode::Postpone { .. }) {
        reader.object_if_set(
            &[BUCKET_KEY.0, BUCKET_FUNCTION.0],
            "needs a fixed number of buckets: set 'bucket'",
        );
    }
    mode
}

/// `column` is a partition column that the primary key lacks.
fn check_cross_partition(reader: &mut OptionReader, mode: BucketMode, column: &str) {
    if mode != BucketMode::CrossPartition {
        // Java 0.9 refuses such a table. Later ones keep a key unique within its partition only.
        reader.object_to_table(Blocks::Nothing, format!(
            "with a fixed number of buckets, the primary key must include the partition column {column}: add it, or set 'bucket' = '-1'"
        ));
    } else if reader.has_key(SEQUENCE_FIELD.0.key) {
        let problem = format!("needs the partition column {column} in the primary key");
        reader.object(Blocks::Writes, SEQUENCE_FIELD.0.key, problem);
    }
}

pub(super) fn bucket_key(
    reader: &mut OptionReader,
    schema: &TableSchema,
    mode: BucketMode,
) -> Vec<i32> {
    let trimmed_key = schema.key_fields();
    let (count, function) = match mode {
        BucketMode::Fixed { count, function } => (Some(count), function),
        BucketMode::Postpone { function } => (None, function),
        _ => return ids(&trimmed_key.iter().collect_vec()),
    };
    let mut columns = reader.columns(&BUCKET_KEY, "", &schema.fields);
    for column in &columns {
        if let Some(problem) = unfit_for_bucket_key(column, schema) {
            reader.object_to_column(Blocks::Writes, BUCKET_KEY.0.key, &column.name, problem);
        }
    }
    if columns.is_empty() {
        columns = trimmed_key.iter().collect();
    }
    if columns.is_empty() {
        // Tables from before Paimon 0.8 have one bucket and no bucket key.
        let blocks = if count == Some(1) { Blocks::Nothing } else { Blocks::Writes };
        reader.object(
            blocks,
            BUCKET.0.key,
            "needs a 'bucket-key' in a table without a primary key",
        );
    }
    let is_one_integer = matches!(columns[..], [only] if matches!(only.data_type.kind, TypeKind::Int | TypeKind::BigInt));
    if function == BucketFunction::Mod && !is_one_integer {
        reader
            .object_to(&BUCKET_FUNCTION, "= 'mod' needs a bucket key of one INT or BIGINT column");
    }
    ids(&columns)
}

fn unfit_for_bucket_key(column: &DataField, schema: &TableSchema) -> Option<&'static str> {
    if column.data_type.kind.is_nested() {
        Some("has a nested type")
    } else if schema.partition_keys.contains(&column.name) {
        Some("is a partition column")
    } else if schema.is_keyed() && !schema.primary_keys.contains(&column.name) {
        Some("is not in the primary key")
    } else {
        None
    }
}

pub(super) fn dynamic_bucket(reader: &mut OptionReader) -> DynamicBucket {
    let max = reader.get(&MAX_BUCKETS);
    if max != -1 && !(1..=i32::from(i16::MAX)).contains(&max) {
        reader.object(
            Blocks::Writes,
            MAX_BUCKETS.0.key,
            format!("cannot be '{max}': expected -1, or 1 to 32767"),
        );
    }
    DynamicBucket {
        target_rows: reader.get(&BUCKET_TARGET_ROWS).0 as u64,
        max_buckets: (max > 0).then_some(max),
        lookup_parallelism: reader.get(&BOOTSTRAP_PARALLELISM).0 as usize,
    }
}

pub(super) fn postpone(reader: &OptionReader) -> PostponeOptions {
    PostponeOptions {
        merges_on_read: reader.get(&POSTPONE_MERGE) && reader.get(&BUCKET) == -2,
        default_count: reader.given(&POSTPONE_COUNT).map(|count| count.0),
        target_bytes: reader.get(&POSTPONE_SIZE).0,
        target_rows: reader.given(&POSTPONE_ROWS).map(|rows| rows.0 as u64),
        load_factor: reader.get(&POSTPONE_LOAD).0 as u64,
        max_count: reader.get(&POSTPONE_MAX).0,
    }
}

pub(super) fn partition_legacy_name(reader: &mut OptionReader, schema: &TableSchema) -> bool {
    let is_legacy = reader.get(&PARTITION_LEGACY_NAME);
    // Java's legacy name of a binary value is the address of its array.
    let partitions = schema.partition_fields();
    for column in partitions.iter().filter(|column| is_legacy && column.data_type.kind.is_binary())
    {
        let problem = format!("must be false for the binary partition column {}", column.name);
        reader.object(Blocks::Nothing, PARTITION_LEGACY_NAME.0.key, problem);
    }
    is_legacy
}

pub(super) fn partition_expiry(reader: &mut OptionReader, schema: &TableSchema) -> PartitionExpiry {
    if schema.partition_keys.is_empty() {
        reader.object_if_set(&[PARTITION_TIME.0], "needs a partitioned table");
    }
    let timestamp_pattern = reader.given(&PARTITION_PATTERN);
    let is_column = |text: &str| schema.partition_keys.iter().any(|name| text.starts_with(name));
    if let Some(pattern) = &timestamp_pattern
        && !(pattern.contains('$') && pattern.split('$').skip(1).all(is_column))
    {
        let problem = format!(
            "cannot be '{pattern}': it needs a $ before each name of a partition column, and no other"
        );
        reader.object(Blocks::Nothing, PARTITION_PATTERN.0.key, problem);
    }
    let timestamp_formatter = reader.given(&PARTITION_FORMATTER);
    if let Some(Err(error)) = timestamp_formatter.as_deref().map(strftime_of) {
        reader.object_to_table(Blocks::Nothing, error.message().into_owned());
    }
    PartitionExpiry {
        time: reader.given(&PARTITION_TIME).filter(|_| !schema.partition_keys.is_empty()),
        strategy: reader.get(&PARTITION_STRATEGY),
        is_strict: reader.get(&PARTITION_STRICT)
            && !schema.partition_keys.is_empty()
            && (timestamp_pattern.is_some() || timestamp_formatter.is_some()),
        check_interval: reader
            .given(&PARTITION_CHECK_INTERVAL)
            .filter(|interval| interval.as_millis() > 0 && !reader.get(&PARTITION_CHECK_AT_END)),
        timestamp_pattern,
        timestamp_formatter,
        max_num: reader.get(&PARTITION_MAX_NUM).0 as usize,
    }
}

pub(super) fn data_evolution(reader: &mut OptionReader, schema: &TableSchema) -> bool {
    let enabled = reader.get(&DATA_EVOLUTION);
    if enabled && !schema.is_keyed() {
        reader.object(
            Blocks::Writes, DATA_EVOLUTION.0.key, "is supported only in a table with a primary key: other tables that have it are only read",
        );
    } else if enabled {
        require_parquet(reader, schema, DATA_EVOLUTION.0.key);
    }
    enabled && schema.is_keyed()
}

pub(super) fn row_tracking(reader: &mut OptionReader, mode: BucketMode) -> bool {
    let enabled = reader.get(&ROW_TRACKING);
    if enabled && mode != BucketMode::Unaware {
        reader.object_to(&ROW_TRACKING, "needs a table without a primary key and without 'bucket'");
    }
    enabled && mode == BucketMode::Unaware
}

fn require_parquet(reader: &mut OptionReader, schema: &TableSchema, key: &str) {
    if schema
        .options
        .get("file.format")
        .is_some_and(|format| !format.eq_ignore_ascii_case("parquet"))
    {
        reader.object(Blocks::Writes, key, "needs 'file.format' = 'parquet'");
    }
    if reader.get(&BUCKET) == -2 {
        reader.object(Blocks::Writes, key, "cannot be combined with 'bucket' = '-2'");
    }
}

pub(super) fn families(
    reader: &mut OptionReader,
    schema: &TableSchema,
    sequence_fields: &[i32],
) -> Vec<Family> {
    let mut families: Vec<Family> = vec![];
    for (key, name) in reader.instances(&FAMILY.0) {
        if !schema.is_keyed() {
            reader.object(Blocks::Nothing, key, "needs a table with a primary key");
            continue;
        }
        require_parquet(reader, schema, key);
        let columns = reader.columns(&FAMILY, name, &schema.fields);
        for column in &columns {
            if let Some(problem) = unfit_for_family(column, schema, sequence_fields, &families) {
                reader.object_to_column(Blocks::Writes, key, &column.name, &problem);
            }
        }
        let fields =
            ids(&columns).into_iter().sorted_by_key(|id| schema.position_of(*id)).collect();
        families.push(Family { name: name.to_string(), fields });
    }
    families
}

fn unfit_for_family(
    column: &DataField,
    schema: &TableSchema,
    sequence_fields: &[i32],
    others: &[Family],
) -> Option<String> {
    if schema.partition_keys.contains(&column.name) {
        Some("is a partition key column".to_string())
    } else if schema.primary_keys.contains(&column.name) {
        Some("is in the primary key".to_string())
    } else if sequence_fields.contains(&column.id) {
        Some("is in 'sequence.field' and so stays with the key".to_string())
    } else {
        let other = others.iter().find(|family| family.fields.contains(&column.id))?;
        Some(format!("is also in the family {}", other.name))
    }
}
