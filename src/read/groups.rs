//! Ties each file to its path and to the schema that it was written with, and reads its statistics.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use datafusion::arrow::array::UInt64Array;
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, exec_err};
use itertools::Itertools;
use object_store::path::Path;

use super::prune::Filters;
use crate::datafile::read::{Bounds, DataFile, FilePlace, ZoneClues};
use crate::exec::{GroupMember, ScanGroup};
use crate::format::manifest::DataFileMeta;
use crate::format::paths::child;
use crate::format::schema::{TableSchema, is_reserved_name};
use crate::format::stats::ColumnStats;
use crate::format::types::{DataField, TypeKind};
use crate::table::Table;
use crate::table::split::{FileGroup, Split};

/// Beyond this many groups, an estimate is not worth the time that planning would take.
const MAX_RANGE_GROUPS: usize = 4096;

/// A split, whose groups have moved to `groups`.
pub struct Bucket {
    pub split: Split,
    pub groups: Vec<Arc<ScanGroup>>,
}

/// The splits whose partition and bucket pass the filters.
pub async fn resolve(table: &Table, splits: Vec<Split>, filters: &Filters) -> Result<Vec<Bucket>> {
    let keep = filters.keep_splits(&splits)?;
    let partition_fields = table.schema().partition_fields();
    let mut schemas = HashMap::from([(table.schema().id, Arc::clone(table.schema()))]);
    let (mut buckets, mut next_index) = (Vec::new(), 0);
    for (mut split, keep) in splits.into_iter().zip(keep) {
        let first_index = next_index;
        next_index += split.groups.len() as u32;
        if !keep {
            continue;
        }
        let ids: Vec<_> =
            split.groups.iter().flat_map(FileGroup::files).map(|f| f.schema_id).collect();
        for id in ids {
            if let Entry::Vacant(entry) = schemas.entry(id) {
                entry.insert(table.schema_at(id).await?);
            }
        }
        let values = split.id.partition.values(&partition_fields)?;
        let partition: Arc<[_]> =
            partition_fields.iter().map(|field| field.id).zip(values).collect();
        let mut groups = Vec::new();
        for (files, index) in std::mem::take(&mut split.groups).into_iter().zip(first_index..) {
            let members = files
                .files()
                .map(|f| member(table, &split.directory, &files, f, &schemas[&f.schema_id]));
            let members: Vec<_> = members.try_collect()?;
            groups.push(Arc::new(ScanGroup {
                index,
                partition: Arc::clone(&partition),
                members,
                files,
                newer: None,
            }));
        }
        buckets.push(Bucket { split, groups });
    }
    Ok(buckets)
}

fn member(
    table: &Table,
    directory: &Path,
    group: &FileGroup,
    meta: &DataFileMeta,
    schema: &Arc<TableSchema>,
) -> Result<GroupMember> {
    let name = &meta.file_name;
    let id = |column: &String| {
        schema.field(column).map(|field| field.id).ok_or_else(|| {
            exec_datafusion_err!(
                "the data file {name} has the column {column}, which its schema lacks"
            )
        })
    };
    let (path, store) = match (&meta.external_path, &table.storage().other_stores) {
        (None, _) => (child(directory, name)?, None),
        (Some(url), Some(stores)) => {
            let (storage, path) =
                stores.locate(url).map_err(|error| error.context(format!("cannot read {url}")))?;
            (path, Some((Arc::clone(storage.store()), storage.url().clone())))
        }
        (Some(url), None) => {
            return exec_err!("cannot read {url}: this catalog was given only one store");
        }
    };
    let ids = meta.first_row_id.zip(group.key_file.first_row_id).filter(|_| meta.is_blob_file());
    let file = DataFile {
        path,
        place: FilePlace { store, first_row: ids.map_or(0, |(own, first)| (own - first) as usize) },
        size: meta.file_size.max(0) as u64,
        rows: meta.row_count.max(0) as usize,
        schema: Arc::clone(schema),
        zone_clues: zone_clues(table, meta, schema),
    };
    let fields = meta
        .write_cols
        .as_ref()
        .map(|columns| columns.iter().filter(|name| !is_reserved_name(name)).map(id).collect());
    Ok(GroupMember { file, fields: fields.transpose()? })
}

fn zone_clues(table: &Table, meta: &DataFileMeta, schema: &TableSchema) -> ZoneClues {
    if !meta.file_name.ends_with(".orc") {
        return ZoneClues::default();
    }
    let bounds = |field: &DataField| {
        let TypeKind::TimestampLtz(precision) = field.data_type.kind else { return None };
        // Bounds in microseconds are stored as those in nanoseconds are, and reach every year.
        let mut field = field.clone();
        field.data_type.kind = TypeKind::TimestampLtz(precision.min(6));
        let stats = stored_stats(meta, schema, &field)?;
        let millis = |bound: ScalarValue| match bound {
            ScalarValue::TimestampMillisecond(millis, _) => millis,
            ScalarValue::TimestampMicrosecond(micros, _) => Some(micros?.div_euclid(1000)),
            _ => None,
        };
        Some((field.name, [millis(stats.min)?, millis(stats.max)?]))
    };
    ZoneClues {
        declared: table.config().files.orc_zone.clone(),
        bounds: schema.fields.iter().filter_map(bounds).collect(),
    }
}

/// The bounds of a column in each group, in its current type.
pub fn bounds(groups: &[&ScanGroup], field: &DataField) -> Option<Bounds> {
    let unknown = ScalarValue::try_from(field.data_type.to_arrow()).ok()?;
    let known = |value: ScalarValue| if value.is_null() { unknown.clone() } else { value };
    let (min, max, nulls): (Vec<_>, Vec<_>, Vec<_>) = groups
        .iter()
        .map(|group| {
            let stats = column_stats(group, field).unwrap_or(ColumnStats::UNKNOWN);
            let nulls = stats.null_count.and_then(|nulls| u64::try_from(nulls).ok());
            (known(stats.min), known(stats.max), Bounds::null_share(nulls, group.files.row_count()))
        })
        .collect();
    Some(Bounds {
        min: ScalarValue::iter_to_array(min).ok()?,
        max: ScalarValue::iter_to_array(max).ok()?,
        nulls: UInt64Array::from(nulls),
    })
}

/// The least and greatest stored value of a column of whole numbers or dates. DataFusion
/// estimates from them how many distinct keys a join has.
pub fn range(groups: &[&ScanGroup], field: &DataField) -> Option<(ScalarValue, ScalarValue)> {
    let kind = &field.data_type.kind;
    if !(kind.is_integer() || *kind == TypeKind::Date) || groups.len() > MAX_RANGE_GROUPS {
        return None;
    }
    let stats: Vec<_> =
        groups.iter().map(|group| column_stats(group, field)).collect::<Option<_>>()?;
    let bounds = stats.into_iter().flat_map(|stats| [stats.min, stats.max]);
    bounds.filter(|bound| !bound.is_null()).minmax().into_option()
}

/// What the manifest tells of a column. Only its provider counts: other members hold old values.
pub fn column_stats(group: &ScanGroup, field: &DataField) -> Option<ColumnStats> {
    let constant = |value: ScalarValue| ColumnStats {
        null_count: Some(if value.is_null() { group.files.key_file.row_count } else { 0 }),
        min: value.clone(),
        max: value,
    };
    if let Some(value) = group.partition_value(field.id) {
        return Some(constant(value.clone()));
    }
    let Some(provider) = group.provider(field.id) else {
        return Some(constant(ScalarValue::Null));
    };
    let (meta, schema) = (group.files.files().nth(provider)?, &group.members[provider].file.schema);
    let stored = schema.field_by_id(field.id)?;
    let stats = stored_stats(meta, schema, stored)?;
    // Java pads these bounds with spaces, which the values do not have.
    if matches!(stored.data_type.kind, TypeKind::Char(_)) && meta.file_name.ends_with(".orc") {
        return Some(ColumnStats { null_count: stats.null_count, ..ColumnStats::UNKNOWN });
    }
    if stored.data_type.kind == field.data_type.kind {
        return Some(stats);
    }
    let (from, to) = (&stored.data_type, &field.data_type);
    let evolve = |value: ScalarValue| {
        let value = value.cast_to(&from.to_arrow()).ok()?.to_array().ok()?;
        ScalarValue::try_from_array(&Bounds::exact(value).evolved(from, to)?.min, 0).ok()
    };
    Some(ColumnStats { min: evolve(stats.min)?, max: evolve(stats.max)?, ..stats })
}

/// What a manifest entry tells of a field of the schema that its file was written with.
pub fn stored_stats(
    meta: &DataFileMeta,
    schema: &TableSchema,
    field: &DataField,
) -> Option<ColumnStats> {
    let mut keys = schema.primary_keys.iter().filter(|name| !schema.partition_keys.contains(name));
    match keys.position(|name| *name == field.name) {
        // pypaimon counts no NULLs in these, whatever they hold.
        _ if meta.is_blob_file() => None,
        // The first and last key are exact, even where statistics are cut short or turned off.
        Some(0) if !field.data_type.nullable => Some(ColumnStats {
            min: meta.min_key.value(0, field).ok()?,
            max: meta.max_key.value(0, field).ok()?,
            null_count: Some(0),
        }),
        Some(position) => meta.key_stats.column(position, field).ok(),
        None => {
            let position = match meta.value_stats_cols.as_ref().or(meta.write_cols.as_ref()) {
                Some(names) => names.iter().position(|name| *name == field.name)?,
                None => schema.position_of(field.id)?,
            };
            meta.value_stats.column(position, field).ok()
        }
    }
}
