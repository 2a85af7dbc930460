//! `$files`, `$manifests`, `$partitions` and `$buckets`: what the snapshot being read consists of.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, ListBuilder, StringBuilder};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, ScalarValue};
use itertools::Itertools;

use super::listing::SystemRows;
use crate::format::binary_row::BinaryRow;
use crate::format::cast::to_text;
use crate::format::manifest::DataFileMeta;
use crate::format::schema::TableSchema;
use crate::format::stats::ColumnStats;
use crate::format::types::DataField;
use crate::table::split::{FileGroup, Split};
use crate::table::{AllFiles, Table};

async fn splits(table: &Table) -> Result<Vec<Split>> {
    Ok(table.splits_as_stored(table.snapshot().await?.as_deref(), &AllFiles).await?.0)
}

fn value_text(value: &ScalarValue, field: &DataField) -> Result<Option<String>> {
    if value.is_null() {
        return Ok(None);
    }
    Ok(Some(array_value_to_string(&to_text(&value.to_array()?, &field.data_type.kind)?, 0)?))
}

fn or_null(text: Option<impl ToString>) -> String {
    text.map_or("null".to_string(), |text| text.to_string())
}

fn row_texts(row: &BinaryRow, fields: &[DataField]) -> Result<Vec<Option<String>>> {
    row.values(fields)?.iter().zip(fields).map(|(value, field)| value_text(value, field)).collect()
}

fn joined(row: &BinaryRow, fields: &[DataField]) -> Result<String> {
    Ok(row_texts(row, fields)?.into_iter().map(or_null).join(", "))
}

/// Such as `{2024-01-08, eu}`.
fn partition_row(partition: &BinaryRow, table: &Table) -> Result<String> {
    Ok(format!("{{{}}}", joined(partition, &table.schema().partition_fields())?))
}

/// Such as `dt=2024-01-08/region=eu`.
pub fn partition_name(partition: &BinaryRow, table: &Table) -> Result<String> {
    let fields = table.schema().partition_fields();
    let default = &table.config().partition_default_name;
    let texts = row_texts(partition, &fields)?;
    Ok(fields
        .iter()
        .zip(&texts)
        .map(|(field, text)| format!("{}={}", field.name, text.as_ref().unwrap_or(default)))
        .join("/"))
}

struct FileRow<'a> {
    split: &'a Split,
    file: &'a DataFileMeta,
    partition: String,
    min_key: Option<String>,
    max_key: Option<String>,
    /// The null count and both bounds, by the current name of each column.
    stats: BTreeMap<&'a str, [String; 3]>,
}

impl<'a> FileRow<'a> {
    async fn new(table: &'a Table, split: &'a Split, file: &'a DataFileMeta) -> Result<Self> {
        let key_fields = table.schema().key_fields();
        let key = |key: &BinaryRow| -> Result<_> {
            let values = (key.arity()? > 0).then(|| joined(key, &key_fields)).transpose()?;
            Ok(values.map(|values| format!("[{values}]")))
        };
        let file_schema = table.schema_at(file.schema_id).await?;
        let mut stats = BTreeMap::new();
        for column in &table.schema().fields {
            stats.insert(column.name.as_str(), stats_texts(file, &file_schema, column)?);
        }
        let partition = partition_row(&split.id.partition, table)?;
        Ok(Self {
            split,
            file,
            partition,
            min_key: key(&file.min_key)?,
            max_key: key(&file.max_key)?,
            stats,
        })
    }

    fn stats(&self, part: usize) -> Option<String> {
        Some(format!(
            "{{{}}}",
            self.stats.iter().map(|(name, parts)| format!("{name}={}", parts[part])).join(", ")
        ))
    }
}

fn stats_texts(
    file: &DataFileMeta,
    file_schema: &TableSchema,
    column: &DataField,
) -> Result<[String; 3]> {
    let stored = file_schema.field_by_id(column.id);
    let place = stored.and_then(|stored| {
        match file.value_stats_cols.as_ref().or(file.write_cols.as_ref()) {
            Some(names) => names.iter().position(|name| *name == stored.name),
            None => file_schema.position_of(column.id),
        }
    });
    let stats = match (stored, place) {
        (Some(stored), Some(place)) => file.value_stats.column(place, stored)?,
        (Some(_), None) => ColumnStats::UNKNOWN,
        (None, _) => ColumnStats { null_count: Some(file.row_count), ..ColumnStats::UNKNOWN },
    };
    let bound = |value| value_text(value, stored.unwrap_or(column)).map(or_null);
    Ok([or_null(stats.null_count), bound(&stats.min)?, bound(&stats.max)?])
}

pub async fn files(table: &Table) -> Result<Arc<dyn TableProvider>> {
    let splits = splits(table).await?;
    let mut rows = vec![];
    let mut write_cols = ListBuilder::new(StringBuilder::new());
    for split in &splits {
        for group in &split.groups {
            for file in group.files().collect_vec() {
                rows.push(FileRow::new(table, split, file).await?);
                write_cols
                    .append_option(file.write_cols.as_ref().map(|names| names.iter().map(Some)));
            }
        }
    }
    let path = |row: &FileRow| format!("/{}/{}", row.split.directory, row.file.file_name);
    SystemRows::of(&rows)
        .text("partition", |row| Some(&row.partition))
        .int("bucket", |row| row.split.id.bucket)
        .text("file_path", |row| Some(row.file.external_path.clone().unwrap_or_else(|| path(row))))
        .text("file_format", |row| row.file.file_name.rsplit('.').next())
        .long("schema_id", |row| row.file.schema_id)
        .int("level", |row| row.file.level)
        .long("record_count", |row| row.file.row_count)
        .long("file_size_in_bytes", |row| row.file.file_size)
        .text("min_key", |row| row.min_key.as_ref())
        .text("max_key", |row| row.max_key.as_ref())
        .text("null_value_counts", |row| row.stats(0))
        .text("min_value_stats", |row| row.stats(1))
        .text("max_value_stats", |row| row.stats(2))
        .long("min_sequence_number", |row| row.file.min_sequence_number)
        .long("max_sequence_number", |row| row.file.max_sequence_number)
        .time("creation_time", |row| row.file.creation_time)
        .long("deleteRowCount", |row| row.file.delete_row_count)
        .text("file_source", |row| {
            row.file.file_source.map(|source| format!("{source:?}").to_uppercase())
        })
        // On a keyed table the field holds the id of a group, which is no row id.
        .long("first_row_id", |row| row.file.first_row_id.filter(|_| !table.schema().is_keyed()))
        .array("write_cols", Arc::new(write_cols.finish()))
        .finish()
}

pub async fn manifests(table: &Table) -> Result<Arc<dyn TableProvider>> {
    let manifests = match table.snapshot().await? {
        Some(snapshot) => table.manifests(&snapshot).await?,
        None => vec![],
    };
    let bound = |row: &BinaryRow| {
        if row.arity()? == 0 { Ok("{}".to_string()) } else { partition_row(row, table) }
    };
    let mut rows = vec![];
    for manifest in &manifests {
        let stats = &manifest.partition_stats;
        rows.push((manifest, bound(&stats.min_values)?, bound(&stats.max_values)?));
    }
    SystemRows::of(&rows)
        .text("file_name", |(manifest, ..)| Some(&manifest.file_name))
        .long("file_size", |(manifest, ..)| manifest.file_size)
        .long("num_added_files", |(manifest, ..)| manifest.num_added_files)
        .long("num_deleted_files", |(manifest, ..)| manifest.num_deleted_files)
        .long("schema_id", |(manifest, ..)| manifest.schema_id)
        .text("min_partition_stats", |(_, min, _)| Some(min))
        .text("max_partition_stats", |(.., max)| Some(max))
        .long("min_row_id", |(manifest, ..)| manifest.min_row_id)
        .long("max_row_id", |(manifest, ..)| manifest.max_row_id)
        .finish()
}

/// The splits of one bucket or partition.
struct SplitSet<'a> {
    partition: String,
    splits: Vec<&'a Split>,
}

impl SplitSet<'_> {
    fn groups(&self) -> impl Iterator<Item = &FileGroup> {
        self.splits.iter().flat_map(|split| &split.groups)
    }

    fn sum(&self, count: impl Fn(&FileGroup) -> u64) -> i64 {
        self.groups().map(count).sum::<u64>() as i64
    }
}

fn with_totals<'a, 'b>(listing: SystemRows<'a, SplitSet<'b>>) -> SystemRows<'a, SplitSet<'b>> {
    let last_update = |set: &SplitSet| {
        set.groups().flat_map(FileGroup::files).filter_map(|file| file.creation_time).max()
    };
    listing
        .long("record_count", |set| set.sum(FileGroup::row_count))
        .long("file_size_in_bytes", |set| set.sum(FileGroup::size))
        .long("file_count", |set| set.sum(|group| group.files().count() as u64))
        .time("last_update_time", last_update)
}

pub async fn buckets(table: &Table) -> Result<Arc<dyn TableProvider>> {
    let splits = splits(table).await?;
    let mut sets = vec![];
    for split in &splits {
        sets.push(SplitSet {
            partition: partition_row(&split.id.partition, table)?,
            splits: vec![split],
        });
    }
    let listing = SystemRows::of(&sets).text("partition", |set| Some(&set.partition));
    with_totals(listing.int("bucket", |set| set.splits[0].id.bucket)).finish()
}

pub async fn partitions(table: &Table) -> Result<Arc<dyn TableProvider>> {
    let splits = splits(table).await?;
    let mut sets = vec![];
    for (partition, splits) in splits.iter().into_group_map_by(|split| &split.id.partition) {
        sets.push(SplitSet { partition: partition_name(partition, table)?, splits });
    }
    sets.sort_by(|a, b| a.partition.cmp(&b.partition));
    let marked =
        |group: &FileGroup| group.deletion.as_ref().map_or(Some(0), |vector| vector.cardinality);
    with_totals(SystemRows::of(&sets).text("partition", |set| Some(&set.partition)))
        .time("created_at", |_| None)
        .blank("created_by")
        .blank("updated_by")
        .blank("options")
        .int("total_buckets", |set| set.splits[0].total_buckets)
        .array("done", Arc::new(BooleanArray::from(vec![false; sets.len()])))
        .long("deleted_record_count", |set| {
            set.groups().map(marked).sum::<Option<u64>>().map(|rows| rows as i64)
        })
        .finish()
}
