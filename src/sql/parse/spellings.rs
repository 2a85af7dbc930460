//! Rewrites the tokens of Flink's and Spark's spellings into ones that sqlparser reads.

use std::ops::Range;

use datafusion::sql::sqlparser::ast::ObjectName;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use itertools::Itertools;

use super::words::{is_word, starts_with};

/// The column that stands for the `*` of `UPDATE SET *`, and for the names of `INSERT … BY NAME`.
const STAR: &str = "*";

pub fn is_star(name: &ObjectName) -> bool {
    matches!(&name.0[..], [only] if only.as_ident().is_some_and(|word| word.value == STAR))
}

pub fn respell(tokens: &mut Vec<TokenWithSpan>) {
    if starts_with(tokens, "EXPLAIN PLAN FOR") {
        tokens.drain(1..3);
    }
    by_name(tokens);
    let mut index = 0;
    while index + 1 < tokens.len() {
        let (word, next) = (&tokens[index].token, &tokens[index + 1].token);
        match next {
            Token::LBracket if is_word(word, "MAP") => map_literal(tokens, index),
            Token::LParen if is_word(word, "CAST") || is_word(word, "TRY_CAST") => {
                cast_type(tokens, index + 1);
            }
            Token::LParen if is_word(word, "PARTITION") => columns_after_partition(tokens, index),
            Token::Word(_) if starts_with(&tokens[index..], "LATERAL VIEW") => {
                end_lateral_view(tokens, index);
            }
            // An UNNEST is lateral anyway.
            Token::Word(_) if starts_with(&tokens[index..], "LATERAL UNNEST") => {
                tokens.remove(index);
            }
            Token::Mul if follows(tokens, index, "THEN UPDATE SET") => {
                let assignment = [star(), Token::Eq, Token::make_keyword("NULL")];
                replace(tokens, index + 1..index + 2, assignment);
            }
            Token::Mul if follows(tokens, index, "THEN INSERT") => {
                replace(tokens, index + 1..index + 2, [Token::make_keyword("ROW")]);
            }
            _ => {}
        }
        index += 1;
    }
}

fn star() -> Token {
    Token::make_word(STAR, Some('"'))
}

/// Whether the token at `last` ends the phrase.
fn follows(tokens: &[TokenWithSpan], last: usize, phrase: &str) -> bool {
    let start = (last + 1).checked_sub(phrase.split(' ').count());
    start.is_some_and(|start| starts_with(&tokens[start..], phrase))
}

fn replace<const N: usize>(tokens: &mut Vec<TokenWithSpan>, old: Range<usize>, new: [Token; N]) {
    let span = tokens[old.start].span;
    tokens.splice(old, new.map(|token| TokenWithSpan::new(token, span)));
}

/// `INSERT INTO t BY NAME query` becomes `INSERT INTO t ("*") query`.
fn by_name(tokens: &mut Vec<TokenWithSpan>) {
    let at = |index: usize, phrase: &str| starts_with(&tokens[index..], phrase);
    let Some(insert) = (0..tokens.len()).find(|&index| at(index, "INSERT")) else { return };
    let mut head = (insert..tokens.len())
        .take_while(|&index| !["SELECT", "VALUES", "FROM"].iter().any(|word| at(index, word)));
    if let Some(index) = head.find(|&index| at(index, "BY NAME")) {
        replace(tokens, index..index + 2, [Token::LParen, star(), Token::RParen]);
    }
}

/// The indices of the tokens directly within the bracket at `open`, and then of its closing one.
fn directly_within(tokens: &[TokenWithSpan], open: usize) -> Option<(Vec<usize>, usize)> {
    let (mut depth, mut within) = (0, Vec::new());
    for (index, token) in tokens.iter().enumerate().skip(open + 1) {
        match token.token {
            Token::RParen | Token::RBracket if depth == 0 => return Some((within, index)),
            Token::RParen | Token::RBracket => depth -= 1,
            Token::LParen | Token::LBracket => depth += 1,
            _ if depth == 0 => within.push(index),
            _ => {}
        }
    }
    None
}

/// `MAP['a', 1]` becomes `make_map('a', 1)`. Without a comma it is an entry of a column `map`.
fn map_literal(tokens: &mut [TokenWithSpan], at: usize) {
    let Some((within, close)) = directly_within(tokens, at + 1) else { return };
    if within.iter().any(|&index| tokens[index].token == Token::Comma) {
        tokens[at].token = Token::make_word("make_map", None);
        tokens[at + 1].token = Token::LParen;
        tokens[close].token = Token::RParen;
    }
}

/// Gives a LATERAL VIEW that names no column an empty name, where sqlparser would take the first
/// word of the next clause for one.
fn end_lateral_view(tokens: &mut Vec<TokenWithSpan>, at: usize) {
    let open = (at..tokens.len()).find(|&index| tokens[index].token == Token::LParen);
    let Some((_, close)) = open.and_then(|open| directly_within(tokens, open)) else { return };
    let Some([table, next, ..]) = tokens.get(close + 1..) else { return };
    let clauses = ["ORDER", "LIMIT", "OFFSET", "UNION", "EXCEPT", "INTERSECT", "WINDOW", "QUALIFY"];
    if !is_word(&table.token, "AS") && clauses.iter().any(|word| is_word(&next.token, word)) {
        let next = next.token.clone();
        replace(tokens, close + 2..close + 3, [Token::make_word("", Some('"')), next]);
    }
}

/// A cast's type that only we can parse becomes one quoted word, which sqlparser takes for a
/// custom type, and which the binder parses.
fn cast_type(tokens: &mut Vec<TokenWithSpan>, open: usize) {
    let Some((within, close)) = directly_within(tokens, open) else { return };
    let Some(start) = within.iter().find(|&&index| is_word(&tokens[index].token, "AS")) else {
        return;
    };
    let spelling = &tokens[start + 1..close];
    let is_ours = |index| {
        ["MAP", "ROW", "MULTISET", "WITH LOCAL", "NOT NULL", "BYTES", "VARBINARY", "TIMESTAMP_LTZ"]
            .iter()
            .any(|phrase| starts_with(&spelling[index..], phrase))
    };
    if (0..spelling.len()).any(is_ours) {
        let word = Token::make_word(&spelling.iter().join(" "), Some('"'));
        let word = TokenWithSpan::new(word, spelling[0].span);
        tokens.splice(start + 1..close, [word]);
    }
}

/// `INSERT … PARTITION (…) (columns)` becomes `INSERT … (columns) PARTITION (…)`.
fn columns_after_partition(tokens: &mut [TokenWithSpan], at: usize) {
    let Some((_, close)) = directly_within(tokens, at + 1) else { return };
    let follows = &tokens[close + 1..];
    let is_column_list = matches!(follows, [open, name, after, ..]
        if open.token == Token::LParen
            && matches!(name.token, Token::Word(_))
            && matches!(after.token, Token::Comma | Token::RParen));
    if is_column_list && let Some((_, end)) = directly_within(tokens, close + 1) {
        tokens[at..=end].rotate_left(close + 1 - at);
    }
}
