//! Cuts buckets into sections, prunes them, and finds out how little each merge has to read.
//!
//! A filter on keys may drop any file. A filter on values may drop a file only if no other file
//! holds its keys or stored masks tell which do, or else a whole section.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_expr::utils::collect_columns;
use itertools::Itertools;

use roaring::RoaringBitmap;

use super::groups::{Bucket, column_stats};
use super::prune::Filters;
use super::{ReadRequest, indexes, masks};
use crate::exec::{ScanGroup, ScanSection, reads_only};
use crate::format::options::{AggregateFunction, MergeEngine, TableConfig};
use crate::format::schema::TableSchema;
use crate::format::types::DataField;
use crate::table::Table;

const NARROWED_SHARE: u64 = 8;

type ScanRun = Vec<Arc<ScanGroup>>;

pub async fn cut(
    table: &Table,
    buckets: Vec<Bucket>,
    request: &ReadRequest,
    filters: &Filters,
) -> Result<Vec<ScanSection>> {
    let (schema, config) = (table.schema(), table.config());
    let all = buckets.iter().flat_map(|bucket| &bucket.groups).map(Arc::as_ref).collect_vec();
    let failing = |keys_only| -> Result<HashSet<u32>> {
        let verdicts = all.iter().zip(filters.may_pass(&all, keys_only)?);
        Ok(verdicts.filter(|(_, may_pass)| !may_pass).map(|(group, _)| group.index).collect())
    };
    let merges = request.merge && schema.is_keyed();
    let mut fails = failing(false)?;
    let mut fails_on_keys = if merges { failing(true)? } else { HashSet::new() };
    let undecided = all.iter().copied().filter(|group| !fails.contains(&group.index)).collect();
    let candidates = indexes::candidates(table, undecided, &filters.on_rows).await?;
    for (index, found) in &candidates {
        fails.extend(found.rows.is_empty().then_some(index));
        fails_on_keys.extend(found.fails_on_keys.then_some(index));
    }
    let narrow = |group: Arc<ScanGroup>| match candidates.get(&group.index) {
        Some(found) => narrowed(group, &found.rows),
        None => group,
    };
    // Without one of its files, a section shows old versions until the filters have run.
    let drops_any_file = filters.cannot_fail();
    let wanted = wanted_fields(schema, request, filters);

    let uses_masks = config.last_version_wins()
        && !request.ordered
        && !request.keep_retractions
        && !filters.is_lookup();
    let is_narrow = request.limit.is_some()
        || filters.on_rows.iter().any(|it| reads_only(it, &schema.primary_keys));

    let mut sections = Vec::new();
    for (split, mut bucket) in buckets.into_iter().enumerate() {
        if !merges {
            let groups = bucket.groups.into_iter().filter(|group| !fails.contains(&group.index));
            let alone = |group| ScanSection {
                split,
                runs: vec![vec![narrow(group)]],
                ..Default::default()
            };
            sections.extend(groups.map(alone));
            continue;
        }
        let masked = if uses_masks { masks::masked_groups(&bucket.groups) } else { HashSet::new() };
        bucket.groups.retain(|group| !(drops_any_file && fails_on_keys.contains(&group.index)));
        for runs in overlapping_runs(&bucket) {
            let mut section = describe(config, split, runs, &wanted);
            masks::apply(&mut section, &masked, is_narrow);
            let deciding = if section.folded_fields.is_some() { &fails_on_keys } else { &fails };
            if section.runs.len() == 1 || section.keys_are_unique {
                section.runs.iter_mut().for_each(|run| run.retain(|g| !fails.contains(&g.index)));
                section.runs.retain(|run| !run.is_empty());
                section
                    .runs
                    .iter_mut()
                    .flatten()
                    .for_each(|group| *group = narrow(Arc::clone(group)));
            }
            if !section.groups().all(|group| deciding.contains(&group.index)) {
                sections.push(section);
            }
        }
    }
    Ok(sections)
}

/// Reads only `rows` of the group, if they are few enough for that to be faster than filtering.
fn narrowed(group: Arc<ScanGroup>, rows: &RoaringBitmap) -> Arc<ScanGroup> {
    if rows.len() > group.files.row_count() / NARROWED_SHARE {
        return group;
    }
    let mut group = Arc::unwrap_or_clone(group);
    let rows = group.files.only_rows.as_deref().map_or_else(|| rows.clone(), |own| own & rows);
    group.files.only_rows = Some(Arc::new(rows));
    Arc::new(group)
}

/// The columns outside the primary key that are read or filtered.
fn wanted_fields<'a>(
    schema: &'a TableSchema,
    request: &ReadRequest,
    filters: &Filters,
) -> Vec<&'a DataField> {
    let filtered = filters.on_rows.iter().flat_map(collect_columns).collect_vec();
    let is_wanted = |field: &&DataField| {
        request.columns.iter().any(|column| column.field_id() == Some(field.id))
            || filtered.iter().any(|column| column.name() == field.name)
    };
    let values = schema.fields.iter().filter(|field| !schema.primary_keys.contains(&field.name));
    values.filter(is_wanted).collect()
}

fn overlapping_runs(bucket: &Bucket) -> Vec<Vec<ScanRun>> {
    let split = bucket.split.with_groups(bucket.groups.iter().map(|g| g.files.clone()).collect());
    let run =
        |run: &Vec<usize>| run.iter().map(|&index| Arc::clone(&bucket.groups[index])).collect();
    split.sections().iter().map(|section| section.runs.iter().map(run).collect()).collect()
}

fn describe(
    config: &TableConfig,
    split: usize,
    runs: Vec<ScanRun>,
    wanted: &[&DataField],
) -> ScanSection {
    let groups = runs.iter().flatten().map(Arc::as_ref).collect_vec();
    let has_retractions = groups.iter().any(|group| group.files.key_file.may_hold_retractions());
    // Other engines skip level 0 here. Above it, a compaction has left each key one version.
    let lifts_keys = config.deletion_vectors || config.merge_engine == MergeEngine::FirstRow;
    let folded_fields = match config.merge_engine {
        MergeEngine::Deduplicate | MergeEngine::FirstRow => None,
        _ if has_retractions => Some(wanted.iter().map(|field| field.id).collect()),
        _ => {
            let folded = wanted.iter().filter(|field| !takes_last_version(config, &groups, field));
            Some(folded.map(|field| field.id).collect_vec()).filter(|folded| !folded.is_empty())
        }
    };
    ScanSection {
        split,
        keys_are_unique: lifts_keys
            && !has_retractions
            && groups.iter().all(|g| g.files.level() > 0),
        needs_sequence_numbers: runs.len() > 1 && share_sequence_numbers(groups),
        has_retractions,
        folded_fields,
        runs,
    }
}

/// Whether folding a column of these groups, which hold no retractions, yields its last version.
fn takes_last_version(config: &TableConfig, groups: &[&ScanGroup], field: &DataField) -> bool {
    let is_grouped = config
        .sequence_groups
        .iter()
        .any(|group| group.fields.contains(&field.id) || group.sequence.contains(&field.id));
    let has_no_nulls = |group: &&ScanGroup| {
        column_stats(group, field).is_some_and(|stats| stats.null_count == Some(0))
    };
    match config.aggregates.get(&field.id).map(|aggregate| aggregate.function) {
        _ if is_grouped => false,
        Some(AggregateFunction::LastValue) => true,
        Some(AggregateFunction::LastNonNullValue) | None => groups.iter().all(has_no_nulls),
        Some(_) => false,
    }
}

/// Whether two groups overlap both in keys and in sequence numbers.
fn share_sequence_numbers(mut groups: Vec<&ScanGroup>) -> bool {
    groups.sort_by_key(|group| group.sequence_range());
    groups.iter().enumerate().any(|(index, group)| {
        let later = groups[index + 1..].iter();
        later
            .take_while(|later| later.sequence_range().0 <= group.sequence_range().1)
            .any(|later| later.files.overlaps(&group.files))
    })
}
