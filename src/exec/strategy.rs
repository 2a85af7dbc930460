//! Chooses how each section is read. It depends on the scan alone, so EXPLAIN can show it.

use std::fmt;

use datafusion::arrow::datatypes::DataType as ArrowType;

use super::scan::{Scan, ScanColumn, ScanSection};
use crate::format::types::DataField;

/// This many rows are found sooner than the mask of a whole row group.
const FEW_ROWS: usize = 8192;
/// Each run that is read in step holds the dictionaries of all its columns.
const MAX_RUNS_IN_STEP: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReadStrategy {
    /// Every visible row counts, so the files are scanned as they are.
    Plain,
    /// The keys alone yield a mask for each row group, which is then scanned plainly.
    Masks,
    /// Masks would be right, but are not worth making. Those of an earlier query are used.
    CachedMasksOrRows,
    /// Values travel with their keys, because they must be folded or put in key order.
    Rows,
}

impl ReadStrategy {
    pub fn of(scan: &Scan, section: &ScanSection) -> Self {
        let drops_rows = section.has_retractions && !scan.keep_retractions;
        let overlaps = section.runs.len() > 1;
        let wants_few = scan.fetch.is_some_and(|fetch| fetch <= FEW_ROWS);
        if overlaps && scan.is_ordered() {
            Self::Rows
        } else if !drops_rows && (!overlaps || section.keys_are_unique) {
            Self::Plain
        } else if overlaps && section.folded_fields.is_some() {
            Self::Rows
        } else if scan.filters.is_empty()
            && (wants_few || would_decode_strings_twice(scan, section))
        {
            Self::CachedMasksOrRows
        } else {
            Self::Masks
        }
    }
}

impl fmt::Display for ReadStrategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Plain => "plain",
            Self::Masks => "masks",
            Self::CachedMasksOrRows => "cached masks or rows",
            Self::Rows => "rows",
        })
    }
}

impl Scan {
    pub(super) fn merged_sections(&self) -> impl Iterator<Item = &ScanSection> {
        self.sections
            .iter()
            .filter(|section| ReadStrategy::of(self, section) != ReadStrategy::Plain)
    }

    /// The number of rows, if the manifests alone tell it.
    pub(super) fn exact_rows(&self) -> Option<usize> {
        if !self.filters.is_empty() || self.merged_sections().next().is_some() {
            return None;
        }
        self.groups().map(|group| group.visible_rows()).sum()
    }
}

/// Whether the scan yields a key that costs more to decode again than it does to read runs in step.
fn would_decode_strings_twice(scan: &Scan, section: &ScanSection) -> bool {
    let is_wanted_string =
        |key: &DataField| is_string(key) && scan.columns.contains(&ScanColumn::Field(key.id));
    (2..=MAX_RUNS_IN_STEP).contains(&section.runs.len())
        && scan.dynamic_filters.is_empty()
        && scan.schema.key_fields().iter().any(is_wanted_string)
}

pub fn is_string(field: &DataField) -> bool {
    matches!(field.data_type.to_arrow(), ArrowType::Utf8View | ArrowType::Binary)
}
