//! Sorts a key into one that we honour, store, lack or do not know, and judges it with its value
//! before any table is looked at.

use std::collections::BTreeMap;
use std::time::Duration;

use datafusion::common::{Result, plan_err};

use super::honoured::{OptionScope, SECTIONS, Spec};
use super::lacking::{LACKING, Lack};
use super::value::{Value, parse_size};

const STORED: &str = include_str!("stored.txt");

/// Which of our three lists of options has a key.
pub(super) enum Known {
    Honoured(&'static Spec),
    /// With the kind of its value.
    Stored(&'static str),
    Lacking(&'static Lack),
}

/// Every known key. Where patterns overlap, the first one decides.
fn known() -> impl Iterator<Item = (&'static str, Known)> {
    let honoured = SECTIONS.iter().flat_map(|(_, specs)| *specs);
    let honoured =
        honoured.flat_map(|spec| spec.keys().map(move |key| (key, Known::Honoured(spec))));
    let stored = stored().map(|(kind, key)| (key, Known::Stored(kind)));
    let lacking =
        |lack: &'static Lack| lack.keys.iter().map(move |key| (*key, Known::Lacking(lack)));
    let (stored_patterns, stored_keys): (Vec<_>, Vec<_>) =
        stored.partition(|(key, _)| key.contains('<'));
    honoured.chain(stored_keys).chain(LACKING.iter().flat_map(lacking)).chain(stored_patterns)
}

/// Pairs of a kind of value and a key.
pub(super) fn stored() -> impl Iterator<Item = (&'static str, &'static str)> {
    let lines = STORED.lines().filter_map(|line| line.split_once(": "));
    lines.flat_map(|(kind, keys)| keys.split(' ').map(move |key| (kind, key)))
}

pub(super) fn look_up(key: &str) -> Option<Known> {
    known()
        .find(|(pattern, _)| *pattern == key || name_in(pattern, key).is_some())
        .map(|found| found.1)
}

fn around_name(pattern: &str) -> Option<(&str, &str)> {
    let (prefix, rest) = pattern.split_once('<')?;
    Some((prefix, rest.split_once('>')?.1))
}

/// What `key` has where `pattern` has angle brackets.
pub(super) fn name_in<'a>(pattern: &str, key: &'a str) -> Option<&'a str> {
    let (prefix, suffix) = around_name(pattern)?;
    key.strip_prefix(prefix)?.strip_suffix(suffix).filter(|name| !name.is_empty())
}

/// `pattern` with `name` in place of its angle brackets.
pub(super) fn with_name(pattern: &str, name: &str) -> String {
    match around_name(pattern) {
        Some((prefix, suffix)) => format!("{prefix}{name}{suffix}"),
        None => pattern.to_string(),
    }
}

impl Spec {
    pub(super) fn keys(&self) -> impl Iterator<Item = &'static str> + use<> {
        std::iter::once(self.key).chain(self.old_keys.iter().copied())
    }

    pub(super) fn complaint(&self, key: &str, value: &str) -> Option<String> {
        (!(self.accepts)(value)).then(|| bad_value(key, value, &(self.expected)()))
    }
}

impl Lack {
    pub(super) fn complaint(&self, key: &str, value: &str) -> Option<String> {
        let harmless = self.unless.iter().any(|word| word.eq_ignore_ascii_case(value.trim()));
        (!harmless)
            .then(|| format!("the option '{key}' = '{value}' is not supported: {}", self.reason))
    }
}

fn bad_value(key: &str, value: &str, expected: &str) -> String {
    format!("the option '{key}' cannot be '{value}': expected {expected}")
}

pub(super) fn stored_complaint(kind: &str, key: &str, value: &str) -> Option<String> {
    let is_given = |word: &str| word.eq_ignore_ascii_case(value.trim());
    let expected = match kind {
        "flag" if bool::parse(value).is_none() => bool::expected(),
        "integer" if i32::parse(value).is_none() => format!("a whole number, up to {}", i32::MAX),
        "long" if i64::parse(value).is_none() => i64::expected(),
        "number" if f64::parse(value).is_none() => f64::expected(),
        "size" if parse_size(value).is_none() => super::value::ByteSize::expected(),
        "duration" if Duration::parse(value).is_none() => Duration::expected(),
        words if words.contains('|') && !words.split('|').any(is_given) => {
            format!("one of {}", words.replace('|', ", "))
        }
        _ => return None,
    };
    Some(bad_value(key, value, &expected))
}

fn check_value(known: &Known, key: &str, value: &str) -> Result<()> {
    let complaint = match known {
        Known::Honoured(spec) => spec.complaint(key, value),
        Known::Stored(kind) => stored_complaint(kind, key, value),
        Known::Lacking(lack) => lack.complaint(key, value),
    };
    complaint.map_or(Ok(()), |complaint| plan_err!("{complaint}"))
}

/// Checks an option that CREATE or ALTER is to store. A key unlike any of Paimon's is the user's
/// own label.
pub fn check_option(key: &str, value: &str) -> Result<()> {
    match look_up(key) {
        Some(Known::Honoured(spec)) if spec.scope == OptionScope::Hint => {
            plan_err!(
                "the option '{key}' belongs to one query: give it as /*+ OPTIONS('{key}' = '{value}') */"
            )
        }
        Some(known) => check_value(&known, key, value),
        None if key.trim().is_empty() => plan_err!("an option's key cannot be empty"),
        None => check_not_misspelt(key),
    }
}

/// Checks an option that is to apply to one statement.
pub fn check_hint(key: &str, value: &str) -> Result<()> {
    match look_up(key) {
        Some(Known::Honoured(spec))
            if matches!(spec.scope, OptionScope::Fixed | OptionScope::Table) =>
        {
            plan_err!("the option '{key}' belongs to the table, and a hint cannot change it")
        }
        Some(Known::Stored(_)) if !is_only_about_resources(key) => {
            plan_err!("the option '{key}' is for another engine, and would do nothing here")
        }
        Some(known) => check_value(&known, key, value),
        None => check_not_misspelt(key).and(plan_err!("unknown option '{key}'")),
    }
}

/// Whether a key only tunes Flink's use of resources. Such hints are accepted, since they come
/// along with a pasted statement and could not change its result.
fn is_only_about_resources(key: &str) -> bool {
    ["parallelism", "spill", "memory", "source.split.", "lookup."]
        .iter()
        .any(|word| key.contains(word))
}

/// Refuses a key that is not known, but is near one that is or in one of Paimon's namespaces.
pub fn check_not_misspelt(key: &str) -> Result<()> {
    if look_up(key).is_some() {
        return Ok(());
    }
    let parts: Vec<&str> = key.split('.').collect();
    let fill = |pattern: &str| {
        let place = pattern.split('.').position(|part| part.starts_with('<'));
        let name = place.and_then(|place| parts.get(place).or(parts.last()));
        name.map_or(pattern.to_string(), |name| with_name(pattern, name))
    };
    let candidates: Vec<String> = known().map(|(pattern, _)| fill(pattern)).collect();
    let candidates = || candidates.iter().map(String::as_str);
    let ends_like =
        |candidate: &&str| candidate.strip_suffix(key).is_some_and(|rest| rest == "file.");
    let in_namespace =
        || Some(closest(key, candidates()).filter(|_| is_in_paimons_namespace(key))?.1);
    let suggestion =
        nearest(key, candidates()).or_else(|| candidates().find(ends_like)).or_else(in_namespace);
    match suggestion {
        Some(suggestion) => plan_err!("unknown option '{key}': did you mean '{suggestion}'?"),
        None => Ok(()),
    }
}

fn is_in_paimons_namespace(key: &str) -> bool {
    let key = key.to_lowercase();
    let namespace = key.split_once('.').map(|(first, _)| format!("{first}."));
    let shares_namespace =
        |known_key: &str| namespace.as_deref().is_some_and(|own| known_key.starts_with(own));
    let about_buckets = key.split(['-', '_']).any(|word| matches!(word, "bucket" | "buckets"));
    about_buckets
        || known().any(|(known_key, kind)| {
            !matches!(kind, Known::Stored(_)) && shares_namespace(known_key)
        })
}

/// The candidate that `word` is most likely a misspelling of, if it is near any.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let (distance, candidate) = closest(word, candidates)?;
    (distance <= (word.len() / 5).min(3)).then_some(candidate)
}

/// Neither case nor the choice of separator counts as a difference.
fn closest<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<(usize, &'a str)> {
    let plain = |text: &str| -> String {
        text.chars().filter(|c| !"-_. ".contains(*c)).take(200).collect::<String>().to_lowercase()
    };
    let word = plain(word);
    let scored =
        candidates.into_iter().map(|other| (strsim::osa_distance(&word, &plain(other)), other));
    scored.min_by_key(|(distance, _)| *distance)
}

/// Checks the keys and values that a new table is to store, without regard to its columns.
pub fn check_new(options: &BTreeMap<String, String>) -> Result<()> {
    options.iter().try_for_each(|(key, value)| check_option(key, value))
}
