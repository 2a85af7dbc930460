//! The hints that control one run, such as `sync.reset`. All other hints configure the source.

use std::collections::BTreeMap;

use datafusion::common::{Result, plan_err};

use crate::source::schema::NamePattern;

pub const NAMES: [&str; 4] = [RESET, VERIFY, END, COMPLETE];
const RESET: &str = "sync.reset";
const VERIFY: &str = "sync.verify";
const END: &str = "sync.end";
const COMPLETE: &str = "sync.complete";

#[derive(Clone, Debug)]
pub struct RunHints {
    /// The targets to start afresh.
    pub reset: Option<NamePattern>,
    /// Whether `reset` was given as a pattern, which must then match a table.
    pub resets_by_name: bool,
    pub verify: Option<Verify>,
    pub ends: bool,
    /// The partial targets that their user knows to have all rows by now.
    pub complete: Option<NamePattern>,
}

/// What `sync.verify` does with the differences that it finds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verify {
    Report,
    Repair,
}

impl RunHints {
    /// Removes the run's hints from the statement's hints, and parses them.
    pub fn take(hints: &mut BTreeMap<String, String>) -> Result<Self> {
        let [reset, verify, end, complete] = NAMES.map(|name| hints.remove(name));
        let flag = |value: &str| value.to_ascii_lowercase().parse::<bool>().ok();
        let [reset, complete] =
            [reset, complete].map(|hint| hint.filter(|value| flag(value) != Some(false)));
        let pattern = |value: &String| {
            if flag(value).is_some() { NamePattern::any() } else { NamePattern::regex(value) }
        };
        let hints = Self {
            resets_by_name: reset.as_deref().is_some_and(|value| flag(value).is_none()),
            reset: reset.as_ref().map(pattern).transpose()?,
            complete: complete.as_ref().map(pattern).transpose()?,
            verify: match verify.map(|value| value.to_ascii_lowercase()).as_deref() {
                None => None,
                Some("report") => Some(Verify::Report),
                Some("repair") => Some(Verify::Repair),
                Some(other) => {
                    return plan_err!("'{VERIFY}' must be 'report' or 'repair', not '{other}'");
                }
            },
            ends: match end.as_deref().map(flag) {
                Some(None) => return plan_err!("'{END}' must be true or false"),
                end => end == Some(Some(true)),
            },
        };
        if hints.ends && (hints.reset.is_some() || hints.verify.is_some()) {
            return plan_err!("'{END}' reads nothing, so give it without '{RESET}' and '{VERIFY}'");
        }
        Ok(hints)
    }

    pub fn resets(&self, target: &str) -> bool {
        self.reset.as_ref().is_some_and(|pattern| pattern.matches(target))
    }

    /// Refuses a pattern that is misspelt.
    pub fn check_reset_matches<'a>(
        &self,
        mut targets: impl Iterator<Item = &'a String>,
    ) -> Result<()> {
        match &self.reset {
            Some(pattern) if self.resets_by_name && !targets.any(|name| pattern.matches(name)) => {
                plan_err!(
                    "'{RESET}' must be true, false or a pattern of this sync's target tables, and '{pattern}' matches none"
                )
            }
            _ => Ok(()),
        }
    }
}

/// The hint that starts this target afresh.
pub fn reset_of(target: &str) -> String {
    hint_for(RESET, target)
}

/// The hint that ends this target's state `partial`.
pub fn completion_of(target: &str) -> String {
    hint_for(COMPLETE, target)
}

fn hint_for(hint: &str, target: &str) -> String {
    let name = regex::escape(target).replace('\'', "''");
    let is_flag = name.to_ascii_lowercase().parse::<bool>().is_ok();
    format!("the hint '{hint}' = '{}'", if is_flag { format!("({name})") } else { name })
}
