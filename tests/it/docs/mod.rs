//! Runs every example in the README and in `docs/`.
//!
//! A page runs from top to bottom in one shell, in a new folder that holds `examples/`. The words
//! after a fence, or after `<!-- setup` for what readers need not see, say what a block is:
//!
//! | Words | The block |
//! |---|---|
//! | `sql`, `sh` | Must succeed |
//! | `console` | Is `> statement;` lines, each followed by exactly what it prints |
//! | `rust` | Is a copy of a file in `rust/`, which `embedding.rs` runs |
//! | `python` | Is run by `python/tests/test_manual.py` |
//! | `text` | Is grammar or a diagram |
//! | … `needs=mysql` | Connects to a server, whose address is replaced by a local one |
//! | … `on=mysql` | Is for that server itself |
//! | … `untested` | Is listed in [`UNTESTED`] |

#![cfg(all(unix, feature = "cli", feature = "kafka"))]
#![cfg(all(feature = "mysql", feature = "postgres", feature = "mongodb"))]

mod embedding;
mod page;
mod reader;
mod servers;

use std::path::Path;

use itertools::Itertools;
use regex::Regex;

use page::{Block, Page, exchanges, pages};
use reader::Reader;
use servers::{SERVERS, Server};

/// How each block that cannot run begins, and why it cannot.
const UNTESTED: [(&str, &str); 2] = [
    ("cargo run -- -f examples/tour.sql", "it runs these tests, and one of them runs the tour"),
    ("[dependencies]", "it is another project's manifest"),
];

fn blocks() -> impl Iterator<Item = Block> {
    pages().into_iter().flat_map(|page| page.blocks)
}

/// Runs the blocks that need no server, and those that need the one of this name.
fn follow(page: &Page, server_name: Option<&str>) -> Result<(), String> {
    let mut server = server_name.map(Server::start);
    let mut reader = Reader::new();
    for block in page.blocks.iter().filter(|block| !block.is_untested) {
        let outcome = match (block.server.as_deref(), &mut server) {
            (None, _) => run(&mut reader, block, &block.text),
            (needed, Some(server)) if needed == server_name && block.runs_on_server => {
                server.administer(block);
                Ok(())
            }
            (needed, Some(server)) if needed == server_name => {
                run(&mut reader, block, &server.redirect(&block.text))
            }
            _ => Ok(()),
        };
        outcome.map_err(|failure| format!("{}: {failure}", block.place))?;
    }
    Ok(())
}

fn run(reader: &mut Reader, block: &Block, text: &str) -> Result<(), String> {
    if let Some(address) = servers::outside_address(text) {
        return Err(format!("{address} is not a test server: add needs=… after the fence"));
    }
    let is_endless = Regex::new("(?s)'streaming'.* AS (TABLE|DATABASE) ").unwrap().is_match(text);
    match block.language.as_str() {
        "sql" if is_endless => reader.endless_sync(text).map(drop),
        "sql" => reader.sql(text).map(drop),
        "sh" => reader.sh(text).map(drop),
        "console" => exchanges(text).into_iter().try_for_each(|(statement, shown)| {
            let printed = reader.sql(&statement)?;
            if printed == shown { Ok(()) } else { Err(format!("{statement} prints\n{printed}")) }
        }),
        "rust" if embedding::is_tested(text) => Ok(()),
        "rust" => Err("no file in tests/it/docs/rust is the same as this block".to_owned()),
        "python" => Ok(()),
        "text" if !text.starts_with("> ") => Ok(()),
        other => Err(format!("a block like this, marked `{other}`, cannot be tested")),
    }
}

fn follow_pages_that_need(server: &str) {
    let needs_it = |block: &Block| block.server.as_deref() == Some(server);
    let pages = pages().into_iter().filter(|page| page.blocks.iter().any(needs_it)).collect_vec();
    assert!(!pages.is_empty(), "no example needs {server}");
    assert_none(pages.iter().filter_map(|page| follow(page, Some(server)).err()));
}

#[track_caller]
fn assert_none(mut failures: impl Iterator<Item = String>) {
    let report = failures.join("\n");
    assert!(report.is_empty(), "{report}");
}

#[test]
fn examples_that_need_no_server_run() {
    assert_none(pages().iter().filter_map(|page| follow(page, None).err()));
}

#[test]
fn no_example_is_left_out_in_silence() {
    let unknown = |block: &Block| block.server.as_deref().is_some_and(|it| !SERVERS.contains(&it));
    assert_none(blocks().filter(unknown).map(|block| format!("{}: no such server", block.place)));
    let untested = blocks().filter(|block| block.is_untested).collect_vec();
    assert_eq!(untested.len(), UNTESTED.len());
    for block in untested {
        let is_listed = UNTESTED.iter().any(|(start, _)| block.text.starts_with(start));
        assert!(is_listed, "{}: give the reason in UNTESTED", block.place);
    }
}

#[test]
fn a_wrong_example_fails() {
    for (language, text, failure) in [
        ("sql", "SELECT * FROM missing;", "not found"),
        ("console", "> SELECT 1 AS a;\n+---+\n| a |\n+---+\n| 2 |\n+---+", "| 1 |"),
        ("sh", "paimon-cli -c nonsense | cat", "Syntax error"),
        ("rust", "fn main() {}", "no file"),
        ("", "SELECT 1;", "cannot be tested"),
    ] {
        let block = Block { language: language.to_owned(), ..Block::default() };
        let error = run(&mut Reader::new(), &block, text).unwrap_err();
        assert!(error.contains(failure), "{error}");
    }
}

#[test]
fn each_example_script_runs_twice() {
    let script = "for file in examples/*.sql; do paimon-cli -f $file; paimon-cli -f $file; done";
    assert!(Reader::new().sh(script).unwrap().contains("| 104 | tea bag | 50000 "));
}

#[test]
fn links_lead_somewhere_and_the_readme_lists_every_page() {
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]+))?\)").unwrap();
    let read = |path: &Path| std::fs::read_to_string(path).unwrap_or_default();
    let anchor = |heading: &str| {
        let kept = |c: &char| c.is_alphanumeric() || " -_".contains(*c);
        heading.chars().filter(kept).collect::<String>().trim().to_lowercase().replace(' ', "-")
    };
    let (readme, mut broken) = (read(Path::new("README.md")), Vec::new());
    for Page { path, .. } in pages() {
        if path.starts_with("docs") && !readme.contains(&format!("]({})", path.display())) {
            broken.push(format!("README.md does not list {}", path.display()));
        }
        for found in link.captures_iter(&read(&path)) {
            let target =
                if found[1].is_empty() { path.clone() } else { path.with_file_name(&found[1]) };
            let has = |wanted: regex::Match| {
                read(&target).lines().any(|it| it.starts_with('#') && anchor(it) == wanted.as_str())
            };
            if !target.exists() || !found.get(2).is_none_or(has) {
                broken.push(format!("{}: {}", path.display(), &found[0]));
            }
        }
    }
    assert_none(broken.into_iter());
}
