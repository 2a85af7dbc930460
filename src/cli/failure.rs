//! Why a run stops, and how an error is shown.

use std::io::{self, ErrorKind};

use datafusion::common::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;
use unicode_width::UnicodeWidthStr;

use crate::sql::script::StatementText;

/// The exit status of a process that SIGINT ended.
pub const INTERRUPTED: u8 = 130;
/// Characters shown on each side of a syntax error.
const CONTEXT: usize = 60;

pub type ShellResult = Result<(), Stop>;

/// Why the shell runs no further statement of a script or an entry.
pub enum Stop {
    Quit,
    Cancelled,
    Failed(String),
}

impl Stop {
    /// Prints the reason, and gives the exit status.
    pub fn report(self) -> u8 {
        match self {
            Self::Quit => 0,
            Self::Cancelled => {
                eprintln!("Cancelled");
                INTERRUPTED
            }
            Self::Failed(message) => {
                eprintln!("Error: {message}");
                1
            }
        }
    }

    /// Adds the place of a failure to its message. `script` is the name of the statement's script,
    /// and the line on which the statement starts there.
    pub fn in_statement(self, statement: &StatementText, script: Option<(&str, usize)>) -> Self {
        let Self::Failed(message) = self else { return self };
        let place = place_in(&message).or_else(|| place_at_end(&message, statement.text));
        let mut text = place.map_or(&*message, |(before, ..)| before).to_owned();
        let line = place.map_or(1, |(_, line, _)| line);
        if let Some((name, first_line)) = script {
            text += &format!("\n  at {name}, line {}", first_line + line - 1);
        }
        if let Some((.., column)) = place {
            text += &match statement
                .text
                .lines()
                .nth(line - 1)
                .filter(|_| !statement.may_hold_secret())
            {
                Some(source) => point_at(source, column),
                None => format!("\n  at line {line}, column {column} of the statement"),
            };
        }
        Self::Failed(text)
    }
}

impl From<DataFusionError> for Stop {
    fn from(error: DataFusionError) -> Self {
        Self::Failed(match error.find_root() {
            DataFusionError::SQL(cause, _) => match &**cause {
                ParserError::ParserError(message) | ParserError::TokenizerError(message) => {
                    format!("Syntax error: {message}")
                }
                ParserError::RecursionLimitExceeded => {
                    "the statement is nested too deeply".to_owned()
                }
            },
            _ => without_kind(&error.strip_backtrace()),
        })
    }
}

/// A closed pipe is no failure: a reader such as `head` has seen enough.
impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        if error.kind() == ErrorKind::BrokenPipe {
            Self::Quit
        } else {
            Self::Failed(error.to_string())
        }
    }
}

/// Which stage of DataFusion an error came from is of no use to the reader.
fn without_kind(message: &str) -> String {
    let kinds = [
        "Error during planning: ",
        "Execution error: ",
        "External error: ",
        "This feature is not implemented: ",
    ];
    kinds
        .iter()
        .fold(message.replace("\ncaused by\n", ": "), |message, kind| message.replace(kind, ""))
}

/// Splits a message that ends with the parser's place into the rest, the line and the column.
fn place_in(message: &str) -> Option<(&str, usize, usize)> {
    let (before, place) = message.rsplit_once(" at Line: ")?;
    let (line, column) = place.split_once(", Column: ")?;
    Some((before, line.parse().ok().filter(|&line| line > 0)?, column.parse().ok()?))
}

/// The parser gives no place for a statement that ends too soon.
fn place_at_end<'a>(message: &'a str, statement: &str) -> Option<(&'a str, usize, usize)> {
    let (last, line) = statement.trim_end().lines().zip(1..).last()?;
    message.ends_with(", found: EOF").then(|| (message, line, last.chars().count() + 1))
}

fn point_at(source: &str, column: usize) -> String {
    let before = column.saturating_sub(1);
    let skipped = before.saturating_sub(CONTEXT);
    let shown: String = source.replace('\t', " ").chars().skip(skipped).take(2 * CONTEXT).collect();
    let indent = shown.chars().take(before - skipped).collect::<String>().width();
    format!("\n  {shown}\n  {}^", " ".repeat(indent))
}
