//! Spark's forms of ALTER TABLE that create, replace, rename and delete a tag.

use std::time::Duration;

use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::words::{Words, is_word};
use crate::format::options::parse_duration;
use crate::sql::statement::{Alteration, IfExists, TagChange};

/// What follows the table's name, if it is about a tag.
pub fn alteration(words: &mut Words) -> Result<Option<Alteration>> {
    // `RENAME tag TO label` is about a column.
    let (name, change) = if !is_word(words.peek(2), "TO") && words.eat("RENAME TAG") {
        let name = words.column_name()?;
        words.expect("TO")?;
        (name, TagChange::Rename(words.column_name()?))
    } else if words.eat("DELETE TAG") {
        let if_exists = words.eat("IF EXISTS");
        (words.column_name()?, TagChange::Delete { if_exists })
    } else if words.eat("REPLACE TAG") {
        put(words, None)?
    } else if words.eat("CREATE OR REPLACE TAG") {
        put(words, Some(IfExists::Replace))?
    } else if words.eat("CREATE TAG IF NOT EXISTS") {
        put(words, Some(IfExists::Keep))?
    } else if words.eat("CREATE TAG") {
        put(words, Some(IfExists::Fail))?
    } else {
        return Ok(None);
    };
    Ok(Some(Alteration::Tag { name, change }))
}

/// `name [AS OF VERSION id] [RETAIN count unit]`
fn put(words: &mut Words, if_exists: Option<IfExists>) -> Result<(String, TagChange)> {
    let name = words.column_name()?;
    let snapshot_id = words.eat("AS OF VERSION").then(|| number(words)).transpose()?;
    let lifetime = words.eat("RETAIN").then(|| duration(words)).transpose()?;
    Ok((name, TagChange::Put { if_exists, snapshot_id, lifetime }))
}

fn number(words: &mut Words) -> Result<i64> {
    match words.peek(0) {
        Token::Number(digits, _) if let Ok(number) = digits.parse() => {
            words.parser.advance_token();
            Ok(number)
        }
        _ => words.expected("a whole number"),
    }
}

fn duration(words: &mut Words) -> Result<Duration> {
    let text = format!("{} {}", number(words)?, words.column_name()?);
    parse_duration(&text)
        .map_or_else(|| plan_err!("cannot RETAIN {text}: expected DAYS, HOURS or MINUTES"), Ok)
}
