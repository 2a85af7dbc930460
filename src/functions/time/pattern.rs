//! A pattern for the text of a time, and how it prints one.

use std::fmt::Write;
use std::sync::LazyLock;

use chrono::{Datelike, TimeZone, Timelike};
use datafusion::common::{Result, plan_err};

use super::moment::Moment;
use crate::format::time_pattern::{PatternPiece, pieces, unsupported};

pub enum TimePattern {
    /// As `DateTimeFormatter` reads it, in English.
    Java(Vec<PatternPiece>),
    /// A pattern with `%` fields, as DataFusion's own functions take it.
    Strftime(String),
}

pub fn is_strftime(pattern: &str) -> bool {
    pattern.contains('%')
}

impl TimePattern {
    pub fn new(pattern: &str) -> Result<Self> {
        if is_strftime(pattern) {
            return Ok(Self::Strftime(pattern.to_owned()));
        }
        if pattern.matches('\'').count() % 2 == 1 {
            return plan_err!("the time pattern '{pattern}' has a quote that is not closed");
        }
        let pieces = pieces(pattern);
        for piece in &pieces {
            if let PatternPiece::Field(letter, count) = *piece
                && !is_supported(letter, count)
            {
                return unsupported(letter, count, pattern);
            }
        }
        Ok(Self::Java(pieces))
    }

    /// For text that comes without a pattern.
    pub fn standard() -> &'static Self {
        static STANDARD: LazyLock<TimePattern> = LazyLock::new(|| {
            TimePattern::Java(pieces("yyyy[-M[-d[[ ]['T']H:m[:s[.SSSSSSSSS]][[ ]VV]]]]"))
        });
        &STANDARD
    }

    pub fn has_date(&self) -> bool {
        let is_date = |piece: &PatternPiece| matches!(piece, PatternPiece::Field(letter, _) if "yuQMLdDE".contains(*letter));
        matches!(self, Self::Java(pieces) if pieces.iter().any(is_date))
    }

    /// `None` if a pattern of DataFusion's kind is malformed.
    pub fn print(&self, moment: Moment) -> Option<String> {
        let mut text = String::new();
        match self {
            Self::Strftime(format) => {
                let time = moment.offset()?.from_utc_datetime(&moment.utc);
                write!(text, "{}", time.format(format)).ok()?;
            }
            Self::Java(pieces) => {
                for piece in pieces {
                    match *piece {
                        PatternPiece::Literal(letter) => text.push(letter),
                        PatternPiece::Field(letter, count) => {
                            print(&mut text, letter, count, moment)?
                        }
                        PatternPiece::Open | PatternPiece::Close => {}
                    }
                }
            }
        }
        Some(text)
    }
}

/// `YYYY` and `DD` are left out on purpose. They are the year and the day in PostgreSQL, but the
/// year of the week and the day of the year in Java.
fn is_supported(letter: char, count: usize) -> bool {
    match letter {
        'y' | 'u' | 'M' | 'L' | 'E' => count <= 4,
        'Q' | 'd' | 'H' | 'h' | 'K' | 'k' | 'm' | 's' => count <= 2,
        'X' | 'x' | 'Z' => count <= 3,
        'D' => matches!(count, 1 | 3),
        'S' => count <= 9,
        'a' => count == 1,
        'V' => count == 2,
        _ => false,
    }
}

/// chrono's name for a field that is a word.
pub fn word_format(letter: char, count: usize) -> Option<&'static str> {
    Some(match (letter, count) {
        ('M' | 'L', 3) => "%b",
        ('M' | 'L', 4) => "%B",
        ('E', 4) => "%A",
        ('E', _) => "%a",
        ('a', _) => "%p",
        _ => return None,
    })
}

fn print(text: &mut String, letter: char, count: usize, moment: Moment) -> Option<()> {
    let wall = moment.wall;
    if let Some(format) = word_format(letter, count) {
        return write!(text, "{}", wall.format(format)).ok();
    }
    let number = match letter {
        'V' => return write!(text, "{}", moment.zone).ok(),
        'X' | 'x' | 'Z' => return print_offset(text, letter, count, moment),
        'y' | 'u' if count == 2 => wall.year().unsigned_abs() % 100,
        'y' | 'u' => {
            match wall.year() {
                ..0 => text.push('-'),
                10_000.. if count == 4 => text.push('+'),
                _ => {}
            }
            wall.year().unsigned_abs()
        }
        'Q' => wall.month0() / 3 + 1,
        'M' | 'L' => wall.month(),
        'd' => wall.day(),
        'D' => wall.ordinal(),
        'H' => wall.hour(),
        'h' => wall.hour12().1,
        'K' => wall.hour() % 12,
        'k' => (wall.hour() + 23) % 24 + 1,
        'm' => wall.minute(),
        's' => wall.second(),
        'S' => wall.nanosecond() / 10_u32.pow(9 - count as u32),
        _ => return None,
    };
    write!(text, "{number:0count$}").ok()
}

fn print_offset(text: &mut String, letter: char, count: usize, moment: Moment) -> Option<()> {
    let east = moment.offset()?.local_minus_utc() / 60;
    let (sign, hours, minutes) =
        (if east < 0 { '-' } else { '+' }, east.abs() / 60, east.abs() % 60);
    match (letter, count) {
        ('X', _) if east == 0 => write!(text, "Z"),
        ('X' | 'x', 1) if minutes == 0 => write!(text, "{sign}{hours:02}"),
        ('X' | 'x', 3) => write!(text, "{sign}{hours:02}:{minutes:02}"),
        _ => write!(text, "{sign}{hours:02}{minutes:02}"),
    }
    .ok()
}
