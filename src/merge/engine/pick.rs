//! Puts the versions of a key in the order in which they apply, and picks one of them.

use std::borrow::Cow;

use datafusion::common::{Result, exec_err};

use super::{At, RowOrder, Versions, key_ranges, positions};
use crate::format::options::{MergeEngine, TableConfig};
use crate::format::row_kind::RowKind;

/// The part of a merge engine that looks at no column but those of `sequence.field`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Picker {
    pub(super) engine: MergeEngine,
    pub(super) ignore_delete: bool,
    /// The positions of the `sequence.field` columns.
    pub(super) sequence: Vec<usize>,
    pub(super) sequence_descending: bool,
    /// Why the engine takes no retraction at all.
    pub(super) engine_refusal: Option<&'static str>,
}

impl Picker {
    /// `field_ids` are the columns that it is given.
    pub fn new(config: &TableConfig, field_ids: &[i32]) -> Result<Self> {
        Ok(Self {
            engine: config.merge_engine,
            ignore_delete: config.ignore_delete,
            sequence: positions(&config.sequence_fields, field_ids)?,
            sequence_descending: config.sequence_descending,
            engine_refusal: engine_refusal(config),
        })
    }

    /// The winning version of each key, under an engine that `picks_one_version`.
    pub fn pick(&self, versions: &Versions) -> Result<Vec<(usize, usize)>> {
        let rows = self.checked_order(versions)?;
        let skips_retractions = self.ignore_delete && versions.may_retract();
        let counts = |row: &&At| !(skips_retractions && RowKind::retracts(versions.kind(**row)));
        let winners = key_ranges(versions.key_ends).map(|key| {
            let mut candidates = rows[key.clone()].iter().filter(counts);
            let winner = if self.engine == MergeEngine::FirstRow {
                candidates.next()
            } else {
                candidates.next_back()
            };
            *winner.unwrap_or(&rows[key.end - 1])
        });
        Ok(winners.collect())
    }

    /// The versions in the order in which they apply, unless the engine cannot take one of them.
    pub(super) fn checked_order<'a>(&self, versions: &Versions<'a>) -> Result<Cow<'a, [At]>> {
        if let Some(refusal) = self.engine_refusal.filter(|_| versions.may_retract()) {
            let mut merged = key_ranges(versions.key_ends).filter(|key| key.len() > 1).flatten();
            if merged.any(|version| RowKind::retracts(versions.kind(versions.rows[version]))) {
                return exec_err!("{refusal}");
            }
        }
        if self.sequence.is_empty() || versions.rows.len() == versions.key_ends.len() {
            return Ok(Cow::Borrowed(versions.rows));
        }
        let order = RowOrder::new(&versions.gather_all(&self.sequence)?, self.sequence_descending)?;
        let mut sorted: Vec<_> = (0..versions.rows.len()).collect();
        for key in key_ranges(versions.key_ends).filter(|key| key.len() > 1) {
            // The sort is stable, so sequence numbers break ties.
            sorted[key].sort_by(|&left, &right| order.compare(left, right));
        }
        Ok(sorted.into_iter().map(|version| versions.rows[version]).collect())
    }
}

fn engine_refusal(config: &TableConfig) -> Option<&'static str> {
    match config.merge_engine {
        _ if config.ignore_delete => None,
        MergeEngine::FirstRow => Some(
            "the first-row merge engine cannot take a delete or a retraction: \
             set 'ignore-delete' = 'true' to drop them",
        ),
        MergeEngine::PartialUpdate
            if !config.remove_record_on_delete && config.sequence_groups.is_empty() =>
        {
            Some(
                "the partial-update merge engine cannot take a delete or a retraction: set 'ignore-delete' = 'true' \
             to drop them, or create the table with 'partial-update.remove-record-on-delete' or sequence groups",
            )
        }
        _ => None,
    }
}
