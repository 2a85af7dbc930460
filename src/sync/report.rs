//! What a run has done to each table, and how it has left it.

use std::collections::BTreeMap;
use std::iter::repeat_n;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray, UInt64Array};
use datafusion::common::{Result, exec_err};
use itertools::Itertools;

use super::status::Verification;

#[derive(Default)]
pub struct SyncReport {
    /// By the name of the target.
    pub tables: BTreeMap<String, TargetReport>,
    /// Corrupt messages belong to no known table, so every table reports them as skipped.
    pub corrupt: u64,
}

/// One target's row of the statement's result, and what the monitor shows of it.
#[derive(Clone, Default)]
pub struct TargetReport {
    pub tally: Tally,
    pub state: &'static str,
    pub reason: Option<String>,
    /// Whether this target fails the statement, once the other tables are done.
    pub is_failure: bool,
    /// The state and reason to show while the target is open, in place of its final ones.
    pub activity: Option<(&'static str, Option<String>)>,
    pub current_at: Option<i64>,
    pub position: Option<String>,
    pub repairs: u64,
    pub errors: u64,
    pub verification: Option<Verification>,
}

/// What a run has committed to one target.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub changes: u64,
    pub coerced: u64,
    pub commits: u64,
}

impl SyncReport {
    pub fn line(&mut self, target: &str) -> &mut TargetReport {
        self.tables.entry(target.to_owned()).or_default()
    }

    pub fn tally_of(&self, target: &str) -> Tally {
        self.tables.get(target).map(|line| line.tally).unwrap_or_default()
    }

    /// Returns whether the state or its reason has changed.
    pub fn set_state(
        &mut self,
        target: &str,
        state: &'static str,
        reason: Option<String>,
        is_failure: bool,
    ) -> bool {
        let line = self.line(target);
        let is_news = (line.state, &line.reason) != (state, &reason);
        (line.state, line.reason, line.is_failure) = (state, reason, is_failure);
        line.activity = None;
        is_news
    }

    pub fn into_batch(self, database: &str) -> Result<RecordBatch> {
        let failures = self.tables.iter().filter(|(_, line)| line.is_failure);
        let failures = failures.map(|(name, line)| {
            let reason = line.reason.as_deref().unwrap_or_default();
            match line.state {
                "current" => format!("{database}.{name}: {reason}"),
                state => format!("{database}.{name} is {state}: {reason}"),
            }
        });
        let failures = failures.collect_vec();
        if !failures.is_empty() {
            let are_all = failures.len() == self.tables.len();
            let others = if are_all { "" } else { "\nThe other tables were synced" };
            return exec_err!("{}{others}", failures.join("\n"));
        }
        let names = self.tables.keys().map(|table| Some(format!("{database}.{table}")));
        let lines = || self.tables.values();
        let counts = |counts: Vec<u64>| -> ArrayRef { Arc::new(UInt64Array::from(counts)) };
        let texts = |texts: Vec<Option<String>>| -> ArrayRef { Arc::new(StringArray::from(texts)) };
        Ok(RecordBatch::try_from_iter_with_nullable([
            ("table", texts(names.collect()), false),
            ("changes", counts(lines().map(|line| line.tally.changes).collect()), false),
            ("skipped", counts(repeat_n(self.corrupt, self.tables.len()).collect()), false),
            ("coerced", counts(lines().map(|line| line.tally.coerced).collect()), false),
            ("state", texts(lines().map(|line| Some(line.state.to_owned())).collect()), false),
            ("reason", texts(lines().map(|line| line.reason.clone()).collect()), true),
        ])?)
    }
}
