//! Keeps the tables of `docs/options.md` in step with the code. `UPDATE_DOCS=1 cargo test` rewrites
//! them.

use std::fmt::Write;

use itertools::Itertools;

use super::honoured::{OptionScope, SECTIONS, Spec};
use super::keys::{Known, look_up, stored};
use super::lacking::LACKING;
use super::objection::Blocks;

const MARKER: &str = "<!-- The rest is generated from src/format/options. -->\n";

fn code_list<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    words.into_iter().map(|word| format!("`{word}`")).join(", ")
}

fn row(spec: &Spec) -> String {
    let mut meaning = spec.doc.to_string();
    let expected = (spec.expected)();
    for choice in ["one of ", "any of "] {
        if let Some(words) = expected.strip_prefix(choice) {
            write!(meaning, " Takes {choice}{}.", code_list(words.split(", "))).unwrap();
        }
    }
    if !spec.old_keys.is_empty() {
        write!(meaning, " Also spelled {}.", code_list(spec.old_keys.iter().copied())).unwrap();
    }
    let scope = match spec.scope {
        OptionScope::Fixed => "create",
        OptionScope::Table => "alter",
        OptionScope::Anywhere => "any",
        OptionScope::Hint => "hint",
    };
    format!("| `{}` | {} | {scope} | {meaning} |\n", spec.key, code_list(spec.default))
}

fn tables() -> String {
    let mut page = String::new();
    for (heading, specs) in SECTIONS {
        write!(page, "\n## {heading}\n\n| Option | Default | Set | Meaning |\n|---|---|---|---|\n")
            .unwrap();
        page.extend(specs.iter().map(row));
    }
    page += "\n## Not supported\n\n| Option | Blocks | Why |\n|---|---|---|\n";
    for lack in LACKING {
        let blocks = match lack.blocks {
            Blocks::Reads => "reads and writes",
            Blocks::Writes => "writes",
            Blocks::Nothing => "nothing",
        };
        let harmless = code_list(lack.unless.iter().copied().filter(|word| !word.is_empty()));
        let unless = if harmless.is_empty() { harmless } else { format!(", unless {harmless}") };
        writeln!(
            page,
            "| {}{unless} | {blocks} | {} |",
            code_list(lack.keys.iter().copied()),
            lack.reason
        )
        .unwrap();
    }
    page
}

#[test]
fn the_manual_lists_every_option() {
    let path = "docs/options.md";
    let page = std::fs::read_to_string(path).unwrap();
    let (introduction, listed) = page.split_once(MARKER).unwrap();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, format!("{introduction}{MARKER}{}", tables())).unwrap();
    } else {
        assert!(listed == tables(), "docs/options.md is stale: run the tests with UPDATE_DOCS=1");
    }
}

#[test]
fn every_default_parses_and_no_key_is_in_two_tables() {
    for spec in SECTIONS.iter().flat_map(|(_, specs)| *specs) {
        assert!(spec.default.is_none_or(spec.accepts), "{}", spec.key);
    }
    for (_, key) in stored() {
        assert!(matches!(look_up(key), Some(Known::Stored(_))), "{key}");
    }
    for key in LACKING.iter().flat_map(|lack| lack.keys) {
        assert!(matches!(look_up(key), Some(Known::Lacking(_))), "{key}");
    }
}
