//! The units in which stored rows are changed in place: a single group, or a whole section.

use datafusion::common::{Result, internal_datafusion_err};

use crate::table::split::Split;
use crate::write::spill::{HeldBatch, SpillStore};

/// Stored groups that are changed together, and their changes as `overlay` takes them.
pub(super) struct ChangeUnit {
    pub split: Split,
    pub changes: Vec<HeldBatch>,
    pub updates: u64,
    pub deletes: u64,
    /// Whether it must be rewritten, changed or not, for a stored delete to go.
    pub hides_inserts: bool,
}

impl ChangeUnit {
    pub fn of(split: Split) -> ChangeUnit {
        ChangeUnit { split, changes: vec![], updates: 0, deletes: 0, hides_inserts: false }
    }

    pub async fn sorted(self, spill: &SpillStore, width: usize) -> Result<ChangeUnit> {
        Ok(ChangeUnit { changes: spill.sort(self.changes, width).await?, ..self })
    }

    /// A change that met no stored row would be lost.
    pub fn check_applied(&self, matched: u64) -> Result<()> {
        let expected = self.updates + self.deletes;
        let error = || {
            internal_datafusion_err!(
                "{matched} of {expected} changes met their row in {}",
                self.split.directory
            )
        };
        (matched == expected).then_some(()).ok_or_else(error)
    }
}

/// A split for each group.
pub(super) fn single_groups(split: &Split) -> Vec<Split> {
    split.groups.iter().map(|group| split.with_groups(vec![group.clone()])).collect()
}

/// A split for each section, and the section of each group.
pub(super) fn sections_of(splits: &[Split]) -> (Vec<Split>, Vec<usize>) {
    let (mut sections, mut section_of_group) = (vec![], vec![]);
    for split in splits {
        let first_group = section_of_group.len();
        section_of_group.resize(first_group + split.groups.len(), 0);
        for section in split.sections() {
            section
                .groups()
                .for_each(|group| section_of_group[first_group + group] = sections.len());
            sections.push(
                split.with_groups(
                    section.groups().map(|group| split.groups[group].clone()).collect(),
                ),
            );
        }
    }
    (sections, section_of_group)
}
