//! The examples of a Markdown page: its fenced blocks, and the `<!-- setup` comments between them.

use std::path::PathBuf;

use itertools::Itertools;

pub struct Page {
    pub path: PathBuf,
    pub blocks: Vec<Block>,
}

#[derive(Default)]
pub struct Block {
    /// The page and the line, for reports.
    pub place: String,
    pub language: String,
    /// The server that the block connects to, or runs on.
    pub server: Option<String>,
    pub runs_on_server: bool,
    pub is_untested: bool,
    pub text: String,
}

/// The README and every page in `docs/`.
pub fn pages() -> Vec<Page> {
    let docs = glob::glob("docs/**/*.md").unwrap().map(Result::unwrap);
    docs.chain(["README.md".into()]).sorted().map(Page::read).collect()
}

impl Page {
    fn read(path: PathBuf) -> Self {
        let text = std::fs::read_to_string(&path).unwrap();
        let (mut lines, mut blocks) = (text.lines().map(str::trim_end).zip(1..), Vec::new());
        while let Some((line, number)) = lines.next() {
            let (words, end) = match line.trim_start().split_at_checked(3) {
                Some(("```", words)) => (words, "```"),
                _ if line == "<!-- setup" => ("sql", "-->"),
                _ => match line.strip_prefix("<!-- setup ") {
                    Some(words) => (words, "-->"),
                    None => continue,
                },
            };
            let mut body =
                lines.by_ref().map(|(line, _)| line).take_while(|line| line.trim_start() != end);
            blocks.push(Block::new(format!("{}:{number}", path.display()), words, body.join("\n")));
        }
        Self { path, blocks }
    }
}

impl Block {
    fn new(place: String, words: &str, text: String) -> Self {
        let mut words = words.split_whitespace();
        let language = words.next().unwrap_or_default().to_owned();
        let mut block = Self { place, language, text, ..Self::default() };
        for word in words {
            match word.split_once('=') {
                Some((relation @ ("needs" | "on"), server)) => {
                    block.server = Some(server.to_owned());
                    block.runs_on_server = relation == "on";
                }
                None if word == "untested" => block.is_untested = true,
                _ => panic!("{}: `{word}` means nothing after a fence", block.place),
            }
        }
        block
    }
}

/// The statements of a transcript, each with the output that is shown after it.
pub fn exchanges(transcript: &str) -> Vec<(String, String)> {
    let mut exchanges: Vec<(String, String)> = Vec::new();
    for line in transcript.lines() {
        match (line.strip_prefix("> "), exchanges.last_mut()) {
            (Some(statement), _) => exchanges.push((statement.to_owned(), String::new())),
            (None, Some((statement, _))) if !statement.ends_with(';') => {
                *statement += &format!("\n{line}");
            }
            (None, Some((_, output))) => *output += &format!("{line}\n"),
            (None, None) => panic!("a transcript starts with `> `, not with `{line}`"),
        }
    }
    exchanges
}
