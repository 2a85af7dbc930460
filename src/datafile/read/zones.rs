//! Rules out rows by the bounds of the pages or row groups that hold them.

use std::ops::Range;

use datafusion::arrow::array::{ArrayRef, UInt32Array, UInt64Array};
use datafusion::arrow::compute::concat;
use datafusion::common::Result;
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use datafusion::parquet::basic::{ColumnOrder, Type as PhysicalType};
use datafusion::parquet::file::page_index::column_index::ColumnIndexMetaData;
use itertools::Itertools;

use super::footer::Footer;
use super::{Bounds, Predicate, Selection};
use crate::format::cast::conform;
use crate::format::types::DataField;

/// What a zone spans.
#[derive(Clone, Copy, PartialEq)]
pub enum Grain {
    RowGroups,
    /// Where the file has no bounds for pages, row groups stand in.
    Pages,
}

impl Grain {
    /// Ruling out whole row groups first spares parsing their page indexes.
    pub const COARSE_TO_FINE: [Self; 2] = [Self::RowGroups, Self::Pages];
}

/// The bounds of one column in consecutive ranges of rows.
pub struct Zones {
    /// Where the first range starts.
    pub start: usize,
    /// Where each range ends.
    pub ends: Vec<usize>,
    pub bounds: Bounds,
}

impl Zones {
    /// The rows of the zones whose index is wanted.
    pub fn select(&self, is_wanted: impl Fn(usize) -> bool) -> Selection {
        let start =
            |zone: usize| zone.checked_sub(1).map_or(self.start, |before| self.ends[before]);
        let wanted = (0..self.ends.len()).filter(|&zone| is_wanted(zone));
        joined(wanted.map(|zone| start(zone)..self.ends[zone]))
    }

    /// The zones that cover `rows`, for a column as it was when the file was written.
    pub(super) fn of(
        footer: &Footer,
        stored: &DataField,
        rows: &Range<usize>,
        grain: Grain,
    ) -> Option<Self> {
        let (parquet, arrow) = (footer.parquet(), &footer.arrow);
        let converter =
            StatisticsConverter::try_new(&stored.name, arrow.schema(), arrow.parquet_schema());
        let converter = converter.ok()?.with_missing_null_counts_as_zero(false);
        let leaf =
            converter.parquet_column_index().filter(|&leaf| has_sound_order(footer, leaf))?;
        let overlaps = |group: &Range<usize>| group.start < rows.end && rows.start < group.end;
        let groups = footer.row_groups.iter().positions(overlaps).collect_vec();
        let pages = (grain == Grain::Pages).then(|| of_pages(footer, &converter, &groups, leaf));
        let (ends, min, max, nulls) = match pages.flatten() {
            Some(pages) => pages,
            None => {
                let metadata = || groups.iter().map(|&group| parquet.row_group(group));
                (
                    groups.iter().map(|&group| footer.row_groups[group].end).collect_vec(),
                    converter.row_group_mins(metadata()).ok()?,
                    converter.row_group_maxes(metadata()).ok()?,
                    converter.row_group_null_counts(metadata()).ok()?,
                )
            }
        };
        let start = footer.row_groups[*groups.first()?].start;
        let starts = [start].into_iter().chain(ends.clone());
        let sizes = starts.zip(&ends).map(|(start, end)| (end - start) as u64);
        let nulls: UInt64Array =
            nulls.iter().zip(sizes).map(|(nulls, rows)| Bounds::null_share(nulls, rows)).collect();
        let kind = stored.data_type.kind.clone().nullable();
        let bound =
            |array: ArrayRef| conform(&array, &kind).ok().filter(|a| a.len() == nulls.len());
        let (min, max) = (bound(min)?, bound(max)?);
        (nulls.len() == ends.len()).then_some(Self {
            start,
            ends,
            bounds: Bounds { min, max, nulls },
        })
    }
}

/// Old writers compared bytes as signed, and INT96 has no order at all.
fn has_sound_order(footer: &Footer, leaf: usize) -> bool {
    let file = footer.parquet().file_metadata();
    let order = file.column_orders().and_then(|orders| orders.get(leaf));
    // `int96::as_bytes` has changed the type in the file's schema, but a row group still has the
    // stored type.
    match footer.parquet().row_groups().first().map(|group| group.column(leaf).column_type()) {
        Some(PhysicalType::INT96) => false,
        Some(PhysicalType::BYTE_ARRAY | PhysicalType::FIXED_LEN_BYTE_ARRAY) => {
            matches!(order, Some(ColumnOrder::TYPE_DEFINED_ORDER(_)))
        }
        _ => true,
    }
}

/// The end, the least and greatest value and the count of NULLs of each page in these row groups.
/// A damaged index gives `None`, and is reported when its rows are read.
fn of_pages(
    footer: &Footer,
    converter: &StatisticsConverter,
    groups: &[usize],
    leaf: usize,
) -> Option<(Vec<usize>, ArrayRef, ArrayRef, UInt64Array)> {
    let (mut ends, mut min, mut max, mut nulls) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for &group in groups {
        let (indexed, rows) = (footer.indexed(group).ok()?, &footer.row_groups[group]);
        let (metadata, pages) = (indexed.0.metadata(), indexed.pages(leaf));
        let (bounds, offsets) = metadata.column_index().zip(metadata.offset_index())?;
        let column = bounds.first()?.get(leaf)?;
        if matches!(column, ColumnIndexMetaData::NONE) || column.num_pages() != pages.len() as u64 {
            return None;
        }
        let later = pages.iter().skip(1).map(|page| rows.start + page.first_row_index as usize);
        ends.extend(later.chain([rows.end]));
        min.push(converter.data_page_mins(bounds, offsets, &[0]).ok()?);
        max.push(converter.data_page_maxes(bounds, offsets, &[0]).ok()?);
        nulls.extend(&converter.data_page_null_counts(bounds, offsets, &[0]).ok()?);
    }
    let whole = |parts: Vec<ArrayRef>| concat(&parts.iter().map(AsRef::as_ref).collect_vec()).ok();
    Some((ends, whole(min)?, whole(max)?, nulls.into()))
}

/// Those of `rows` that may pass, given zones that cover them for each column of the predicate.
pub fn prune_rows(
    predicate: &Predicate,
    rows: Range<usize>,
    zones: Vec<Option<Zones>>,
) -> Result<Selection> {
    select_rows(rows, zones, |count, bounds| Ok(predicate.may_pass(count, bounds)))
}

/// Those of `rows` that `is_wanted` chooses. It gets a number of ranges, and each column's bounds
/// in them.
pub fn select_rows(
    rows: Range<usize>,
    zones: Vec<Option<Zones>>,
    is_wanted: impl FnOnce(usize, Vec<Option<Bounds>>) -> Result<Vec<bool>>,
) -> Result<Selection> {
    // Columns end their pages at different rows, so the rows are cut at every such end. Each piece
    // then lies within one page of each column.
    let inner = zones.iter().flatten().flat_map(|zones| &zones.ends).copied();
    let inner = inner.filter(|&end| rows.start < end && end < rows.end);
    let cuts = inner.chain([rows.start, rows.end]).sorted().dedup().collect_vec();
    let pieces = cuts.windows(2).map(|cut| cut[0]..cut[1]).collect_vec();
    let bounds = zones.iter().map(|zones| {
        let of_pieces = |zones: &Zones| {
            let zone = |piece: &Range<usize>| zones.ends.partition_point(|&end| end <= piece.start);
            zones.bounds.take(&UInt32Array::from_iter_values(pieces.iter().map(|p| zone(p) as u32)))
        };
        zones.as_ref().map(of_pieces).transpose()
    });
    let wanted = is_wanted(pieces.len(), bounds.try_collect()?)?;
    Ok(joined(pieces.into_iter().zip(wanted).filter_map(|(piece, keep)| keep.then_some(piece))))
}

fn joined(ranges: impl Iterator<Item = Range<usize>>) -> Selection {
    let joined = ranges.coalesce(|left, right| match left.end == right.start {
        true => Ok(left.start..right.end),
        false => Err((left, right)),
    });
    Selection::of_ranges(&joined.collect_vec())
}
