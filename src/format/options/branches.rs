//! The options that name other branches of the table.

use super::config::{BranchOptions, Fallback};
use super::honoured::{BRANCH, FALLBACK_BRANCH, FORWARDING_TO, PRIMARY_BRANCH};
use super::objection::Blocks;
use super::reader::OptionReader;
use crate::format::paths::MAIN_BRANCH;

pub const BRANCH_OPTION: &str = BRANCH.0.key;
pub const UNFINISHED_FORWARD: &str = FORWARDING_TO.0.key;

impl Fallback {
    pub fn option(&self) -> &'static str {
        if self.comes_first { PRIMARY_BRANCH.0.key } else { FALLBACK_BRANCH.0.key }
    }
}

impl BranchOptions {
    /// Each option that is set, with the branch that it needs.
    pub fn named(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let default = self.default.iter().map(|name| (BRANCH_OPTION, name.as_str()));
        default.chain(self.fallback.iter().map(|other| (other.option(), other.branch.as_str())))
    }
}

pub(super) fn parse(reader: &mut OptionReader) -> BranchOptions {
    let [default, fallback, primary, unfinished_forward] =
        [&BRANCH, &FALLBACK_BRANCH, &PRIMARY_BRANCH, &FORWARDING_TO]
            .map(|option| reader.given(option).filter(|name| !name.trim().is_empty()));
    if fallback.is_some() && primary.is_some() {
        let problem = format!("cannot be combined with '{}'", PRIMARY_BRANCH.0.key);
        reader.object_to(&FALLBACK_BRANCH, problem);
    }
    if let Some(source) = &unfinished_forward {
        let problem = format!(
            "its fast-forward to the branch '{source}' has not finished: if that was interrupted, call sys.fast_forward again"
        );
        reader.object_to_table(Blocks::Reads, problem);
    }
    let comes_first = fallback.is_none();
    BranchOptions {
        default: default.filter(|name| name != MAIN_BRANCH),
        fallback: fallback.or(primary).map(|branch| Fallback { branch, comes_first }),
        unfinished_forward,
    }
}
