//! Decides what each version does to the state of its key, before any value is touched.
//!
//! Columns outside sequence groups share one list of steps, and each sequence group has its own.
//! The rules are those of Java's `AggregateMergeFunction` and `PartialUpdateMergeFunction`.

use std::cmp::Ordering;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::common::Result;

use super::order::RowOrder;
use super::{At, Versions};
use crate::format::row_kind::RowKind;

/// What a version does to a column's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FoldAction {
    /// The state becomes the value, whatever the column's function.
    Set,
    Add,
    /// Adds a version that its sequence group orders before the state.
    AddLate,
    Retract,
    /// Retracts a version that its sequence group orders before the state.
    RetractLate,
}

/// The versions that act on a column, key after key.
#[derive(Debug, Default)]
pub(super) struct FoldSteps {
    pub rows: Vec<At>,
    pub actions: Vec<FoldAction>,
    pub key_ends: Vec<usize>,
}

impl FoldSteps {
    fn push(&mut self, row: At, action: FoldAction) {
        self.rows.push(row);
        self.actions.push(action);
    }

    pub fn has_retraction(&self) -> bool {
        self.actions
            .iter()
            .any(|action| matches!(action, FoldAction::Retract | FoldAction::RetractLate))
    }

    fn end_key(&mut self) {
        self.key_ends.push(self.rows.len());
    }

    /// Every version adds, but a key's only version is taken as it is.
    fn additions(versions: &Versions) -> FoldSteps {
        let mut actions = vec![FoldAction::Add; versions.rows.len()];
        for key in super::key_ranges(versions.key_ends).filter(|key| key.len() == 1) {
            actions[key.start] = FoldAction::Set;
        }
        FoldSteps { rows: versions.rows.to_vec(), actions, key_ends: versions.key_ends.to_vec() }
    }
}

/// What a retraction means outside sequence groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Retraction {
    /// `aggregation`: it is taken out of each aggregate.
    Subtracts,
    /// `partial-update`: it leaves the columns alone.
    Passes,
    /// `ignore-delete`: it leaves sequence groups alone too.
    Ignored,
}

/// The columns that order one sequence group, as positions among the folded columns.
#[derive(Clone, Debug)]
pub(super) struct OrderingGroup {
    pub sequence: Vec<usize>,
    pub removes_record: bool,
}

#[derive(Clone, Debug)]
pub(super) struct FoldRules {
    pub retraction: Retraction,
    pub delete_removes_record: bool,
    pub groups: Vec<OrderingGroup>,
}

/// The steps of all columns, and the kind of each key's result.
pub(super) struct FoldScript {
    pub ungrouped: FoldSteps,
    pub groups: Vec<FoldSteps>,
    pub kinds: Vec<i8>,
    /// Whether every version adds to every column.
    pub only_adds: bool,
}

impl FoldRules {
    pub fn script(&self, versions: &Versions) -> Result<FoldScript> {
        if self.groups.is_empty() && !versions.may_retract() {
            let kinds = vec![RowKind::Insert.code(); versions.key_ends.len()];
            return Ok(FoldScript {
                ungrouped: FoldSteps::additions(versions),
                groups: vec![],
                kinds,
                only_adds: true,
            });
        }
        let groups = self.groups.iter().map(|group| GroupState::new(group, versions));
        let mut writer = FoldScriptWriter {
            versions,
            ungrouped: FoldSteps::default(),
            groups: groups.collect::<Result<_>>()?,
        };
        let kinds = super::key_ranges(versions.key_ends).map(|key| writer.key(self, key)).collect();
        let groups = writer.groups.into_iter().map(|group| group.steps).collect();
        Ok(FoldScript { ungrouped: writer.ungrouped, groups, kinds, only_adds: false })
    }
}

struct GroupState {
    /// The sequence columns, with one value for each entry of `Versions::rows`.
    sequence: Vec<ArrayRef>,
    order: RowOrder,
    removes_record: bool,
    /// The version whose sequence the current key's state holds.
    newest: Option<usize>,
    steps: FoldSteps,
}

impl GroupState {
    fn new(group: &OrderingGroup, versions: &Versions) -> Result<GroupState> {
        let sequence = versions.gather_all(&group.sequence)?;
        Ok(GroupState {
            order: RowOrder::new(&sequence, false)?,
            sequence,
            removes_record: group.removes_record,
            newest: None,
            steps: FoldSteps::default(),
        })
    }

    /// Whether the version is at least as new as the state. `None` if it has no sequence.
    fn is_current(&self, version: usize) -> Option<bool> {
        if self.sequence.iter().all(|column| column.is_null(version)) {
            return None;
        }
        Some(self.newest.is_none_or(|newest| self.order.compare(version, newest) != Ordering::Less))
    }

    fn apply(&mut self, version: usize, row: At, current: FoldAction, late: FoldAction) {
        match self.is_current(version) {
            Some(true) => {
                self.newest = Some(version);
                self.steps.push(row, current);
            }
            Some(false) => self.steps.push(row, late),
            None => {}
        }
    }
}

struct FoldScriptWriter<'a> {
    versions: &'a Versions<'a>,
    ungrouped: FoldSteps,
    groups: Vec<GroupState>,
}

impl FoldScriptWriter<'_> {
    /// Writes the steps of one key, and returns the kind of its result.
    fn key(&mut self, rules: &FoldRules, key: std::ops::Range<usize>) -> i8 {
        self.groups.iter_mut().for_each(|group| group.newest = None);
        let kind = if key.len() == 1 {
            self.set(key.start);
            self.versions.kind(self.versions.rows[key.start])
        } else if self.merge(rules, key) {
            RowKind::Insert.code()
        } else {
            RowKind::Delete.code()
        };
        self.ungrouped.end_key();
        self.groups.iter_mut().for_each(|group| group.steps.end_key());
        kind
    }

    /// Returns whether the key has a row afterwards.
    fn merge(&mut self, rules: &FoldRules, key: std::ops::Range<usize>) -> bool {
        let mut exists = false;
        for version in key.clone() {
            let row = self.versions.rows[version];
            let kind = self.versions.kind(row);
            if !RowKind::retracts(kind) {
                self.ungrouped.push(row, FoldAction::Add);
                self.apply_to_groups(version, FoldAction::Add, FoldAction::AddLate);
                exists = true;
            } else if kind == RowKind::Delete.code() && self.removes_record(rules, version) {
                self.set(version);
                exists = false;
            } else if rules.retraction == Retraction::Subtracts {
                self.ungrouped.push(row, FoldAction::Retract);
                exists = true;
            } else {
                // A leading retraction seeds the state, so that NOT NULL columns have values.
                if version == key.start {
                    self.set(version);
                }
                if rules.retraction == Retraction::Passes {
                    self.apply_to_groups(version, FoldAction::Retract, FoldAction::RetractLate);
                }
            }
        }
        exists
    }

    fn removes_record(&self, rules: &FoldRules, version: usize) -> bool {
        let removes =
            |group: &GroupState| group.removes_record && group.is_current(version) == Some(true);
        rules.delete_removes_record || self.groups.iter().any(removes)
    }

    fn set(&mut self, version: usize) {
        let row = self.versions.rows[version];
        self.ungrouped.push(row, FoldAction::Set);
        for group in &mut self.groups {
            group.newest = Some(version);
            group.steps.push(row, FoldAction::Set);
        }
    }

    fn apply_to_groups(&mut self, version: usize, current: FoldAction, late: FoldAction) {
        let row = self.versions.rows[version];
        self.groups.iter_mut().for_each(|group| group.apply(version, row, current, late));
    }
}
