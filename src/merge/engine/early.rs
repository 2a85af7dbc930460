//! Which versions of a key may be folded before its other versions are known.
//!
//! A flush and a minor compaction see only the newer versions. Folding those must not change what
//! all versions yield together. That always holds for a sum. But take `listagg` under a
//! `sequence.field`, with `a` at 1 and `c` at 3: once they are `a,c` at 3, a stored `b` at 2 cannot
//! come between.

use std::ops::Range;

use datafusion::arrow::array::Array;
use datafusion::common::Result;
use itertools::Itertools;

use super::order::RowOrder;
use super::{At, Merger, Versions, key_ranges};
use crate::format::row_kind::RowKind;

/// The most runs that one flush makes. A key that would need more has its middle versions folded
/// together, as Java folds all of them. A stream of -U, +U pairs cancels out in that fold.
const MOST_RUNS: usize = 16;

/// The versions of a key that must keep their own place in the order, for a column to fold rightly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reliance {
    None,
    First,
    FirstNonNull,
    LastNonNull,
    /// Every version, if a stored one can be ordered between them.
    Each,
    /// Every version, even if all stored ones come before them.
    EachAlways,
}

/// Whether newer runs that hold no retractions can be merged without the older ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EarlyFold {
    Exact,
    /// See [`Merger::interleaves`].
    UnlessInterleaved,
    Inexact,
}

/// Some versions of some keys, as [`Versions`] lists them.
#[derive(Default)]
pub struct VersionRun {
    pub rows: Vec<At>,
    pub key_ends: Vec<usize>,
}

impl Merger {
    pub fn early_fold(&self) -> EarlyFold {
        if self.relies_on(&[Reliance::EachAlways]) {
            EarlyFold::Inexact
        } else if self.relies_on(&[Reliance::Each, Reliance::LastNonNull]) {
            EarlyFold::UnlessInterleaved
        } else {
            EarlyFold::Exact
        }
    }

    /// Whether [`Merger::first_versions`] can return any version for this table.
    pub fn relies_on_first_versions(&self) -> bool {
        self.relies_on(&[Reliance::First, Reliance::FirstNonNull])
    }

    fn relies_on(&self, wanted: &[Reliance]) -> bool {
        self.columns.iter().any(|column| wanted.contains(&column.reliance))
    }

    /// Divides the versions into runs, oldest first, in each of which a key can be folded.
    pub fn runs(&self, versions: &Versions) -> Result<Vec<VersionRun>> {
        let is_order_free = self.columns.iter().all(|column| column.reliance == Reliance::None);
        if is_order_free && self.folds_retractions_early {
            return Ok(vec![VersionRun {
                rows: versions.rows.to_vec(),
                key_ends: versions.key_ends.to_vec(),
            }]);
        }
        let (rows, mut runs) = (self.picker.checked_order(versions)?, Vec::<VersionRun>::new());
        let mut cuts = Vec::new();
        for key in key_ranges(versions.key_ends) {
            let key = &rows[self.since_reset(versions, &rows, key)];
            self.find_cuts(versions, key, &mut cuts);
            for (index, (&start, &end)) in cuts.iter().tuple_windows().enumerate() {
                if index == runs.len() {
                    runs.push(VersionRun::default());
                }
                let run = &mut runs[index];
                run.rows.extend(&key[start..end]);
                run.key_ends.push(run.rows.len());
            }
        }
        Ok(runs)
    }

    /// The bounds of the parts of one key's versions, which are in the order in which they apply.
    fn find_cuts(&self, versions: &Versions, key: &[At], cuts: &mut Vec<usize>) {
        cuts.clear();
        cuts.extend([0, key.len()]);
        if key.len() == 1 {
            return;
        }
        if self.relies_on(&[Reliance::Each, Reliance::EachAlways]) {
            cuts.extend(1..key.len());
        }
        cuts.extend(self.deciding(versions, key).map(|(_, version)| version + 1));
        if !self.folds_retractions_early {
            let retractions = key.iter().positions(|&row| RowKind::retracts(versions.kind(row)));
            cuts.extend(retractions.flat_map(|version| [version, version + 1]));
        }
        cuts.sort_unstable();
        cuts.dedup();
        if cuts.len() > MOST_RUNS {
            cuts.drain(MOST_RUNS / 2..cuts.len() - MOST_RUNS / 2);
        }
    }

    /// For each column that takes its value from one of `key`, the position of that version.
    fn deciding(&self, versions: &Versions, key: &[At]) -> impl Iterator<Item = (Reliance, usize)> {
        self.columns.iter().enumerate().filter_map(move |(position, column)| {
            let adds = |&row: &At| !RowKind::retracts(versions.kind(row));
            let has_value =
                |row: &At| adds(row) && versions.sources[row.0].columns[position].is_valid(row.1);
            let version = match column.reliance {
                Reliance::First => key.iter().position(adds),
                Reliance::FirstNonNull => key.iter().position(has_value),
                Reliance::LastNonNull => key.iter().rposition(has_value),
                _ => None,
            };
            Some((column.reliance, version?))
        })
    }

    /// Leaves out the versions before the last delete that removes the row.
    fn since_reset(&self, versions: &Versions, rows: &[At], key: Range<usize>) -> Range<usize> {
        let resets = |&version: &usize| {
            self.rules.delete_removes_record
                && versions.kind(rows[version]) == RowKind::Delete.code()
        };
        key.clone().rfind(resets).unwrap_or(key.start)..key.end
    }

    /// Whether some key has a version that `is_older` between two that are not.
    pub fn interleaves(&self, versions: &Versions, is_older: impl Fn(At) -> bool) -> Result<bool> {
        let rows = self.picker.checked_order(versions)?;
        Ok(key_ranges(versions.key_ends).any(|key| {
            let stretches = rows[key].iter().map(|&row| is_older(row)).dedup();
            stretches.filter(|is_older| !is_older).count() > 1
        }))
    }

    /// The versions that gave a `first_value` or `first_non_null_value` column its value, where a
    /// later write could be ordered between them and the folded row. Each list holds a key once.
    pub fn first_versions(&self, versions: &Versions) -> Result<Vec<Vec<At>>> {
        let (rows, mut runs) = (self.picker.checked_order(versions)?, Vec::<Vec<At>>::new());
        let applied = Versions { rows: &rows, ..*versions };
        let order = RowOrder::new(
            &applied.gather_all(&self.picker.sequence)?,
            self.picker.sequence_descending,
        )?;
        for key in key_ranges(versions.key_ends).filter(|key| key.len() > 1) {
            let (key, last) = (self.since_reset(versions, &rows, key.clone()), key.end - 1);
            // A retraction sets the folded row's sequence to NULL, and nothing comes before that.
            if RowKind::retracts(versions.kind(rows[last])) {
                continue;
            }
            let firsts = self
                .deciding(versions, &rows[key.clone()])
                .filter(|(reliance, _)| *reliance != Reliance::LastNonNull)
                .map(|(_, version)| key.start + version)
                .filter(|&version| order.compare(version, last).is_lt());
            for (index, version) in firsts.sorted().dedup().enumerate() {
                if index == runs.len() {
                    runs.push(Vec::new());
                }
                runs[index].push(rows[version]);
            }
        }
        Ok(runs)
    }
}
