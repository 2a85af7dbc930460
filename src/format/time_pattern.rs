//! Reads the patterns of Java's `DateTimeFormatter`, and translates the plain ones into chrono's.

use datafusion::common::{Result, plan_err};
use itertools::Itertools;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PatternPiece {
    /// A character that stands for itself.
    Literal(char),
    /// A letter, and how often it is repeated.
    Field(char, usize),
    /// The `[` before an optional section.
    Open,
    Close,
}

pub fn pieces(pattern: &str) -> Vec<PatternPiece> {
    let (mut pieces, mut is_quoted) = (Vec::new(), false);
    for (count, letter) in pattern.chars().dedup_with_count() {
        let (piece, count) = match letter {
            '\'' => {
                is_quoted ^= count % 2 == 1;
                (PatternPiece::Literal(letter), count / 2)
            }
            _ if is_quoted => (PatternPiece::Literal(letter), count),
            '[' => (PatternPiece::Open, count),
            ']' => (PatternPiece::Close, count),
            _ if letter.is_ascii_alphabetic() => (PatternPiece::Field(letter, count), 1),
            _ => (PatternPiece::Literal(letter), count),
        };
        pieces.extend(std::iter::repeat_n(piece, count));
    }
    pieces
}

/// chrono has no optional sections, so a bracket stands for itself.
pub fn strftime_of(pattern: &str) -> Result<String> {
    let mut format = String::new();
    for piece in pieces(pattern) {
        match piece {
            PatternPiece::Literal('%') => format += "%%",
            PatternPiece::Literal(letter) => format.push(letter),
            PatternPiece::Open => format.push('['),
            PatternPiece::Close => format.push(']'),
            PatternPiece::Field(letter, count) => match field(letter, count) {
                Some(field) => format += field,
                None => return unsupported(letter, count, pattern),
            },
        }
    }
    Ok(format)
}

pub fn unsupported<T>(letter: char, count: usize, pattern: &str) -> Result<T> {
    plan_err!(
        "{} in the time pattern '{pattern}' is not supported: use yyyy, MM, dd, DDD, HH, mm, ss and SSS",
        letter.to_string().repeat(count)
    )
}

fn field(letter: char, count: usize) -> Option<&'static str> {
    Some(match (letter, count) {
        ('y' | 'u', 2) => "%y",
        ('y' | 'u', 1..=4) => "%Y",
        ('M', 1..=4) => ["%-m", "%m", "%b", "%B"][count - 1],
        ('d', 1..=2) => ["%-d", "%d"][count - 1],
        ('D', 1) => "%-j",
        ('D', 3) => "%j",
        ('E', 1..=3) => "%a",
        ('E', 4) => "%A",
        ('a', 1) => "%p",
        ('H', 1..=2) => ["%-H", "%H"][count - 1],
        ('h', 1..=2) => ["%-I", "%I"][count - 1],
        ('m', 1..=2) => ["%-M", "%M"][count - 1],
        ('s', 1..=2) => ["%-S", "%S"][count - 1],
        ('S', 3 | 6 | 9) => ["%3f", "%6f", "%9f"][count / 3 - 1],
        _ => return None,
    })
}
