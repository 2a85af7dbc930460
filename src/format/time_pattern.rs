//! Translates the patterns of Java's `DateTimeFormatter` into chrono's.

use datafusion::common::{Result, plan_err};
use itertools::Itertools;

pub fn strftime_of(pattern: &str) -> Result<String> {
    let (mut format, mut is_quoted) = (String::new(), false);
    for (count, letter) in pattern.chars().dedup_with_count() {
        if letter == '\'' {
            format += &"'".repeat(count / 2);
            is_quoted ^= count % 2 == 1;
        } else if is_quoted || !letter.is_ascii_alphabetic() {
            format += &letter.to_string().repeat(count).replace('%', "%%");
        } else if let Some(field) = field(letter, count) {
            format += field;
        } else {
            return plan_err!(
                "{} in the time pattern '{pattern}' is not supported: use yyyy, MM, dd, DDD, HH, mm, ss and SSS",
                letter.to_string().repeat(count)
            );
        }
    }
    Ok(format)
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
