//! Shares the sections of a scan out among its partitions.
//!
//! Sections are laid end to end and cut into equal lengths, so that a single large bucket keeps
//! every core busy.

use std::ops::Range;
use std::sync::Arc;

use super::scan::{Scan, ScanGroup, ScanOrder, ScanSection, rows_of};
use super::strategy::ReadStrategy;

/// Opening a file costs about as much as reading this many rows.
const ROWS_PER_FILE: usize = 4096;
/// Less than this is not worth a partition, nor a cut.
const MIN_SHARE: usize = 32_768;
/// How many rows at the end of a task are read first under [`ScanOrder::EndsFirst`].
const END_ROWS: usize = 4096;

/// A part of a section.
#[derive(Clone, Debug)]
pub struct ScanTask {
    pub section: usize,
    /// Positions among the section's [`Scan::groups_to_cut`]. Where runs merge, the part is the
    /// range of keys that these rows span.
    pub rows: Range<usize>,
}

impl Scan {
    /// How many partitions these sections can keep busy.
    pub fn useful_partitions(sections: &[ScanSection], at_most: usize) -> usize {
        (sections.iter().map(weight).sum::<usize>() / MIN_SHARE).clamp(1, at_most.max(1))
    }

    /// The groups along which a section is cut.
    pub(super) fn groups_to_cut(&self, section: &ScanSection) -> Vec<Arc<ScanGroup>> {
        match ReadStrategy::of(self, section) {
            ReadStrategy::Plain => section.groups().cloned().collect(),
            _ => section.largest_run().to_vec(),
        }
    }

    pub(super) fn tasks(&self) -> Vec<Vec<ScanTask>> {
        let total: usize = self.sections.iter().map(weight).sum();
        let share = total.div_ceil(self.partitions).max(1);
        let mut tasks = vec![Vec::new(); self.partitions];
        let (mut start, mut previous) = (0, None);
        for (index, section) in self.sections.iter().enumerate() {
            let (length, rows) = (weight(section), rows_of(&self.groups_to_cut(section)));
            let cuts = self.cuts(section, start..start + length, share);
            for part in cuts.windows(2) {
                let partition = match (&self.order, previous) {
                    (ScanOrder::WithinSplit, Some((split, at))) if split == section.split => at,
                    _ => (part[0].midpoint(part[1]) / share).min(self.partitions - 1),
                };
                let row =
                    |cut: usize| (rows as u128 * (cut - start) as u128 / length as u128) as usize;
                tasks[partition]
                    .push(ScanTask { section: index, rows: row(part[0])..row(part[1]) });
                previous = Some((section.split, partition));
            }
            start += length;
        }
        match self.order {
            ScanOrder::EndsFirst => {
                tasks.into_iter().map(|tasks| self.with_ends_first(tasks)).collect()
            }
            _ => tasks,
        }
    }

    /// The lists of tasks that must be open at once. Each is read in order.
    pub(super) fn streams(&self, tasks: &[ScanTask]) -> Vec<Vec<ScanTask>> {
        let is_sorted = matches!(self.order, ScanOrder::Sorted(_));
        let split = |task: &ScanTask| self.sections[task.section].split;
        tasks.chunk_by(|a, b| !is_sorted || split(a) == split(b)).map(<[_]>::to_vec).collect()
    }

    fn with_ends_first(&self, mut tasks: Vec<ScanTask>) -> Vec<ScanTask> {
        tasks.reverse();
        let mut starts = Vec::new();
        for ScanTask { section, rows } in &mut tasks {
            if rows.len() >= MIN_SHARE && self.can_cut(&self.sections[*section]) {
                starts.push(ScanTask { section: *section, rows: rows.start..rows.end - END_ROWS });
                rows.start = rows.end - END_ROWS;
            }
        }
        [tasks, starts].concat()
    }

    fn can_cut(&self, section: &ScanSection) -> bool {
        let can_seek = section.groups().flat_map(|g| &g.members).all(|m| m.file.is_parquet());
        can_seek && !self.is_lookup && !matches!(self.order, ScanOrder::WithinSplit)
    }

    /// The ends of `extent`, and between them the ends of shares that are far enough from both.
    fn cuts(&self, section: &ScanSection, extent: Range<usize>, share: usize) -> Vec<usize> {
        let mut cuts = vec![extent.start];
        if self.can_cut(section) {
            let margin = (share / 16).max(MIN_SHARE / 2);
            let inner =
                (extent.start + margin).next_multiple_of(share)..extent.end.saturating_sub(margin);
            cuts.extend(inner.step_by(share).filter(|_| section.rows() >= MIN_SHARE));
        }
        cuts.push(extent.end);
        cuts
    }
}

fn weight(section: &ScanSection) -> usize {
    section.groups().map(|group| group.rows() + ROWS_PER_FILE).sum::<usize>().max(1)
}
