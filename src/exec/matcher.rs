//! Decides, for one step of a merge, which versions belong together and in what order.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int8Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::interleave;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::common::Result;
use itertools::Itertools;

use super::reading::{Batch, additions, place};
use super::runs::RunSlice;
use super::scan::{Scan, ScanColumn, ScanSection};
use crate::format::options::MergeEngine;

use crate::format::row_kind::RowKind;
use crate::format::types::DataType;
use crate::merge::engine::{Merger, Picker, VersionRows, Versions};
use crate::merge::keys::{KeyOrder, Repeats, key_order, last_versions, pack, repeats};

/// Plain data, so that it can be a part of the key under which its masks are cached.
#[derive(PartialEq, Eq, Hash)]
pub struct Matcher {
    /// What each run must yield: the key, and only as much else as decides.
    pub columns: Vec<ScanColumn>,
    /// The types in which those that are fields are read, which decide their order.
    types: Vec<DataType>,
    picker: Picker,
    /// The positions of the columns that the merge engine is given.
    merged: Vec<usize>,
    key_count: usize,
    kind: Option<usize>,
    sequence: Option<usize>,
    drops_retractions: bool,
    /// Set if a file's age alone decides whether its version wins.
    winner: Option<Age>,
    /// Whether a row above level 0 already includes the versions in higher levels.
    levels_are_merged: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Age {
    Oldest,
    Newest,
}

impl Matcher {
    pub fn new(scan: &Scan, section: &ScanSection) -> Result<Self> {
        let config = &scan.config;
        let mut columns = scan.key_columns();
        let key_count = columns.len();
        let fields = merged_fields(scan, section);
        let merged = place(&mut columns, fields.iter().map(|&id| ScanColumn::Field(id)));
        let mut optional = |needed: bool, column| needed.then(|| place(&mut columns, [column])[0]);
        let kind = optional(section.has_retractions, ScanColumn::ValueKind);
        let sequence = optional(section.needs_sequence_numbers, ScanColumn::SequenceNumber);
        let winner = match config.merge_engine {
            _ if !config.sequence_fields.is_empty() => None,
            MergeEngine::Deduplicate if !config.ignore_delete => Some(Age::Newest),
            _ if section.has_retractions => None,
            MergeEngine::FirstRow => Some(Age::Oldest),
            _ => Some(Age::Newest),
        };
        let type_of = |column: &ScanColumn| {
            Some(scan.schema.field_by_id(column.field_id()?)?.data_type.clone())
        };
        Ok(Self {
            types: columns.iter().filter_map(type_of).collect(),
            picker: Picker::new(config, &fields)?,
            drops_retractions: !scan.keep_retractions,
            levels_are_merged: config.needs_lookup()
                && !config.deletion_vectors
                && config.merge_engine != MergeEngine::FirstRow,
            columns,
            merged,
            key_count,
            kind,
            sequence,
            winner,
        })
    }

    /// For each source, the rows that are the table's. No column may need folding.
    pub fn masks(&self, sources: &[RunSlice]) -> Result<Vec<BooleanBuffer>> {
        let mut keys = self.keys(sources);
        let masks = match self.winner.filter(|_| self.has_ordered_files(sources)) {
            Some(Age::Newest) => last_versions(&keys)?,
            Some(Age::Oldest) => {
                keys.reverse();
                last_versions(&keys)?.into_iter().rev().collect()
            }
            None => {
                let (Repeats { singles, repeated }, rows) =
                    (self.repeats(sources)?, self.rows(sources));
                let winners = masks_of(sources, self.picker.pick(&versions(&rows, &repeated))?);
                singles.iter().zip(&winners).map(|(singles, winners)| singles | winners).collect()
            }
        };
        Ok(self.without_retractions(sources, masks))
    }

    /// The mask of a source whose keys no other run holds.
    pub fn alone(&self, source: &RunSlice) -> BooleanBuffer {
        match self.kinds(source) {
            Some(kinds) if self.drops_retractions => additions(kinds),
            _ => BooleanBuffer::new_set(source.batch.rows),
        }
    }

    pub fn without_retractions(
        &self,
        sources: &[RunSlice],
        masks: Vec<BooleanBuffer>,
    ) -> Vec<BooleanBuffer> {
        let remove = |(source, mask): (&RunSlice, BooleanBuffer)| match self.kinds(source) {
            Some(kinds) if self.drops_retractions => &mask & &additions(kinds),
            _ => mask,
        };
        sources.iter().zip(masks).map(remove).collect()
    }

    /// The versions of each key in key order, and within a key from the oldest sequence number.
    pub fn order(&self, sources: &[RunSlice]) -> Result<KeyOrder> {
        Ok(self.as_applied(sources, key_order(&self.keys(sources))?))
    }

    /// Like [`Self::order`], for those who need no key order.
    pub fn repeats(&self, sources: &[RunSlice]) -> Result<Repeats> {
        let Repeats { singles, repeated } = repeats(&self.keys(sources))?;
        Ok(Repeats { singles, repeated: self.as_applied(sources, repeated) })
    }

    /// The versions of each key that count, in the order in which they apply.
    fn as_applied(&self, sources: &[RunSlice], mut order: KeyOrder) -> KeyOrder {
        if let Some(sequence) = self.sequence.filter(|_| !self.has_ordered_files(sources)) {
            let numbers =
                sources.iter().map(|s| s.batch.columns[sequence].as_primitive::<Int64Type>());
            let numbers = numbers.collect_vec();
            let kinds = sources.iter().map(|source| self.kinds(source)).collect_vec();
            let mut start = 0;
            for &end in &order.key_ends {
                // Of two versions with one number, the retraction comes first, as in Java.
                order.rows[start..end].sort_by_key(|&(source, row)| {
                    let retracts = kinds[source].is_some_and(|k| RowKind::retracts(k.value(row)));
                    (numbers[source].value(row), !retracts)
                });
                start = end;
            }
        }
        if self.levels_are_merged {
            order = lowest_level_only(sources, &order);
        }
        order
    }

    /// The sources as the merger takes them.
    fn rows(&self, sources: &[RunSlice]) -> Vec<VersionRows> {
        let rows = |source: &RunSlice| VersionRows {
            columns: source.batch.project(&self.merged).columns,
            kinds: self.kinds(source).cloned(),
        };
        sources.iter().map(rows).collect()
    }

    fn keys<'a>(&self, sources: &'a [RunSlice]) -> Vec<&'a [ArrayRef]> {
        sources.iter().map(|source| &source.batch.columns[..self.key_count]).collect()
    }

    fn kinds<'a>(&self, source: &'a RunSlice) -> Option<&'a Int8Array> {
        let may_retract = source.piece.group.group.files.key_file.may_hold_retractions();
        self.kind.filter(|_| may_retract).map(|kind| source.batch.columns[kind].as_primitive())
    }

    /// Whether the order of the sources is that of the versions of every key.
    fn has_ordered_files(&self, sources: &[RunSlice]) -> bool {
        let ranges = sources.iter().map(|source| source.piece.group.group.sequence_range());
        self.sequence.is_none() || ranges.tuple_windows().all(|(older, newer)| older.1 < newer.0)
    }
}

/// A matcher that can also fold the versions of a key into a row that is none of them.
pub struct VersionFolder {
    pub matcher: Matcher,
    /// Whether a key's row may be other than one of its versions.
    pub folds: bool,
    merger: Merger,
}

impl VersionFolder {
    pub fn new(scan: &Scan, section: &ScanSection) -> Result<Self> {
        let merger = Merger::new(&scan.schema, &scan.config, &merged_fields(scan, section))?;
        Ok(Self {
            matcher: Matcher::new(scan, section)?,
            folds: section.folded_fields.is_some(),
            merger,
        })
    }

    /// The row of each key of `order` that has one, with the columns at `positions`, and for each
    /// the (source, row) of the version that gave it its unfolded columns.
    pub fn fold(
        &self,
        sources: &[RunSlice],
        order: &KeyOrder,
        positions: &[usize],
    ) -> Result<(Batch, Vec<(usize, usize)>)> {
        let matcher = &self.matcher;
        let rows = matcher.rows(sources);
        let gather = |position: usize, rows: &[(usize, usize)]| -> Result<ArrayRef> {
            let columns = sources.iter().map(|s| s.batch.columns[position].as_ref());
            Ok(interleave(&columns.collect::<Vec<&dyn Array>>(), rows)?)
        };
        let may_retract = rows.iter().any(|rows| rows.kinds.is_some());
        if !self.folds && !may_retract {
            let winners = matcher.picker.pick(&versions(&rows, order))?;
            let columns = positions.iter().map(|&position| gather(position, &winners));
            return Ok((Batch { columns: columns.try_collect()?, rows: winners.len() }, winners));
        }
        let folded = self.merger.fold(&versions(&rows, order))?;
        let column = |&position: &usize| match matcher.merged.iter().position(|&p| p == position) {
            Some(index) => Ok(Arc::clone(&folded.columns[index])),
            None if may_retract && Some(position) == matcher.kind => {
                Ok(Arc::new(folded.kinds.clone()) as _)
            }
            None => gather(position, &folded.last),
        };
        let batch =
            Batch { columns: positions.iter().map(column).try_collect()?, rows: folded.last.len() };
        if !(may_retract && matcher.drops_retractions) {
            return Ok((batch, folded.last));
        }
        let exists = additions(&folded.kinds);
        Ok((batch.filter(&exists)?, exists.set_indices().map(|key| folded.last[key]).collect()))
    }
}

fn merged_fields(scan: &Scan, section: &ScanSection) -> Vec<i32> {
    let folded = section.folded_fields.as_deref().filter(|_| section.runs.len() > 1);
    Merger::required_fields(&scan.config, folded.unwrap_or_default())
}

fn versions<'a>(sources: &'a [VersionRows], order: &'a KeyOrder) -> Versions<'a> {
    Versions { sources, rows: &order.rows, key_ends: &order.key_ends }
}

pub fn masks_of(sources: &[RunSlice], rows: Vec<(usize, usize)>) -> Vec<BooleanBuffer> {
    let mut keep = sources.iter().map(|source| vec![false; source.batch.rows]).collect_vec();
    for (source, row) in rows {
        keep[source][row] = true;
    }
    keep.iter().map(|keep| pack(keep)).collect()
}

/// Of a key's versions above level 0, keeps that of the lowest level (`LookupMergeFunction`).
fn lowest_level_only(sources: &[RunSlice], order: &KeyOrder) -> KeyOrder {
    let levels = sources.iter().map(|source| source.piece.group.group.files.level()).collect_vec();
    let mut kept = KeyOrder { rows: Vec::new(), key_ends: Vec::new() };
    let mut start = 0;
    for &end in &order.key_ends {
        let versions = &order.rows[std::mem::replace(&mut start, end)..end];
        let lowest = versions.iter().map(|&(source, _)| levels[source]).filter(|&l| l > 0).min();
        let counts = |&&(source, _): &&(usize, usize)| levels[source] <= lowest.unwrap_or(0);
        kept.rows.extend(versions.iter().filter(counts));
        kept.key_ends.push(kept.rows.len());
    }
    kept
}
