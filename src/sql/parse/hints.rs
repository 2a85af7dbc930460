//! Lifts `/*+ OPTIONS(…) */` and `AS OF` out of the tokens.
//!
//! The parser would drop the first as a comment, and reject the second. Each is remembered by the
//! place of the token before it, and one that no table claims is an error.

use std::collections::BTreeMap;

use datafusion::common::{DataFusionError, Result, not_impl_err, plan_err};
use datafusion::sql::sqlparser::ast::{Expr, Ident};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan, Whitespace};

use super::words::{Words, is_word, starts_with};
use crate::sql::statement::WithOptions;

/// What follows one mention of a table.
#[derive(Clone, Default, PartialEq)]
pub struct Hint {
    pub options: WithOptions,
    pub as_of: Option<AsOf>,
}

#[derive(Clone, PartialEq)]
pub enum AsOf {
    Snapshot(String),
    /// A tag, or else a snapshot id.
    Version(String),
    Timestamp(Box<Expr>),
}

/// The hints of a statement that no table has yet claimed, by the place of the token before each.
#[derive(Clone, Default)]
pub struct Hints(BTreeMap<Location, Hint>);

impl Hints {
    /// Drops whitespace and comments from the tokens, and keeps the OPTIONS hints among them.
    pub fn lift_options(tokens: &mut Vec<TokenWithSpan>) -> Result<Self> {
        let mut hints = Self::default();
        let mut previous = Location::empty();
        for TokenWithSpan { token, span } in tokens.iter() {
            match token {
                Token::Whitespace(Whitespace::MultiLineComment(comment)) => {
                    if let Some(text) = comment.strip_prefix('+') {
                        let options = parse(text, span.start)?;
                        add(&mut hints.0.entry(previous).or_default().options, options)?;
                    }
                }
                Token::Whitespace(_) => {}
                _ => previous = span.start,
            }
        }
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
        hints.keep_places_of_paths(tokens);
        Ok(hints)
    }

    /// Gives double quotes to a path that has a hint. The parser keeps the position of a name only
    /// then, and a hint is found by that position.
    fn keep_places_of_paths(&self, tokens: &mut [TokenWithSpan]) {
        let mut may_be_table = false;
        for TokenWithSpan { token, span } in tokens {
            if let Token::SingleQuotedString(path) = token
                && may_be_table
                && self.0.contains_key(&span.start)
            {
                *token = Token::make_word(path, Some('"'));
            }
            may_be_table = *token == Token::Comma
                || ["FROM", "JOIN", "USING"].iter().any(|word| is_word(token, word));
        }
    }

    /// Removes every `AS OF` clause from the tokens.
    pub fn lift_as_of(&mut self, tokens: &mut Vec<TokenWithSpan>) -> Result<()> {
        let mut index = 1;
        while index < tokens.len() {
            let previous = &tokens[index - 1];
            let ends_a_name =
                matches!(&previous.token, Token::Word(word) if word.keyword != Keyword::SELECT);
            let rest = &tokens[index + usize::from(starts_with(&tokens[index..], "FOR"))..];
            if ends_a_name && rest.len() > 3 && starts_with(&rest[1..], "AS OF") {
                let mut words = Words::new(tokens[index..].to_vec());
                if let Some(as_of) = as_of(&mut words)? {
                    let hint = self.0.entry(previous.span.start).or_default();
                    if hint.as_of.replace(as_of).is_some() {
                        return plan_err!("a table takes only one AS OF{}", previous.span.start);
                    }
                    // A hint that follows the clause belongs to the same table.
                    let (table, end) = (previous.span.start, index + words.parser.index());
                    let last = tokens.drain(index..end.min(tokens.len())).next_back();
                    if let Some(late) = last.and_then(|last| self.0.remove(&last.span.start)) {
                        add(&mut self.0.entry(table).or_default().options, late.options)?;
                    }
                    continue;
                }
            }
            index += 1;
        }
        Ok(())
    }

    /// Takes what follows a table's name or its alias.
    pub fn take(&mut self, name: Option<&Ident>, alias: Option<&Ident>) -> Result<Hint> {
        let mut whole = Hint::default();
        for hint in name.into_iter().chain(alias).filter_map(|word| self.0.remove(&word.span.start))
        {
            add(&mut whole.options, hint.options)?;
            if hint.as_of.is_some() && std::mem::replace(&mut whole.as_of, hint.as_of).is_some() {
                return plan_err!("a table takes only one AS OF");
            }
        }
        Ok(whole)
    }

    /// All the options, wherever they stand. A sync applies them to the statement as a whole.
    pub fn into_options(self) -> Result<WithOptions> {
        let mut options = WithOptions::new();
        for hint in self.0.into_values() {
            if hint.as_of.is_some() {
                return not_impl_err!("AS OF is not supported in a sync");
            }
            add(&mut options, hint.options)?;
        }
        Ok(options)
    }

    pub fn check_all_taken(&self) -> Result<()> {
        let Some((place, hint)) = self.0.first_key_value() else { return Ok(()) };
        let clause = if hint.as_of.is_some() { "AS OF" } else { "an OPTIONS hint" };
        plan_err!("{clause} must follow the name of a table that is read or written{place}")
    }
}

fn add(options: &mut WithOptions, more: WithOptions) -> Result<()> {
    for (key, value) in more {
        if options.insert(key.clone(), value).is_some() {
            return plan_err!("the option '{key}' is given twice");
        }
    }
    Ok(())
}

fn parse(text: &str, place: Location) -> Result<WithOptions> {
    let malformed = || {
        let message = format!("a hint must read /*+ OPTIONS('key' = 'value', …) */{place}");
        ParserError::ParserError(message)
    };
    let mut words = Words::read(text).map_err(|_| malformed())?;
    if !words.eat("OPTIONS") {
        return not_impl_err!(
            "the hint {} is not supported, only OPTIONS is{place}",
            words.peek(0)
        );
    }
    match words.options() {
        Ok(options) if words.at_end() => Ok(options),
        Err(twice @ DataFusionError::Plan(_)) => Err(twice),
        _ => Err(malformed().into()),
    }
}

fn as_of(words: &mut Words) -> Result<Option<AsOf>> {
    words.eat("FOR");
    if words.eat_any(&["TIMESTAMP AS OF", "SYSTEM_TIME AS OF"]) {
        return Ok(Some(AsOf::Timestamp(Box::new(words.expression()?))));
    }
    if !words.eat_any(&["VERSION AS OF", "SYSTEM_VERSION AS OF"]) {
        return Ok(None);
    }
    match words.peek(0) {
        Token::Number(..) => Ok(Some(AsOf::Snapshot(words.parser.next_token().to_string()))),
        Token::SingleQuotedString(_) => Ok(Some(AsOf::Version(words.string()?))),
        _ => words.expected("a snapshot id, or a tag in single quotes"),
    }
}
