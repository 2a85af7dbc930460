//! Bounds a statement's size and depth on its tokens, before anything recurses over it.
//!
//! The parser's own limit misses `a + b + c + …`, which it reads in a loop into a tree as deep as
//! the chain is long.

use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

const MAX_BYTES: usize = 16 << 20;
const MAX_NESTING: usize = 64;
/// The limit for nested CAST, TRIM and their like. On a syntax error within one, the parser tries
/// again as if it were a plain function, and so takes twice as long for each level.
const MAX_SPECIAL_FORMS: usize = 16;
const MAX_OPERATORS: usize = 1024;
const MAX_RELATIONS: usize = 512;
/// The parser takes a few levels for each level of brackets.
pub const PARSER_RECURSION: usize = 4 * MAX_NESTING;

/// How deep a statement's trees can be, at most.
#[derive(Clone, Copy, Default)]
pub struct Depth {
    nesting: usize,
    special_forms: usize,
    operators: usize,
    relations: usize,
    /// Words that can open a statement within another. The parser bounds all but EXPLAIN.
    statements: usize,
    explains: usize,
}

impl Depth {
    /// Whether planning might overflow the stack of an ordinary thread.
    pub fn needs_large_stack(self) -> bool {
        self.nesting > 6 || self.operators > 24 || self.relations > 8 || self.statements > 4
    }
}

/// What is open between a pair of brackets, or between CASE and END.
#[derive(Default)]
struct NestingLevel {
    is_case: bool,
    /// How many of the open brackets, this one included, belong to CAST and its like.
    special_forms: usize,
    in_from: bool,
    /// The number of operators in the current item of a list.
    operators: usize,
    /// The longest chain within any brackets of the current item.
    inner: usize,
    longest: usize,
}

impl NestingLevel {
    fn end_item(&mut self) {
        self.longest = self.longest.max(self.operators + self.inner);
        (self.operators, self.inner) = (0, 0);
    }
}

pub fn check_size(text: &str) -> Result<()> {
    if text.len() > MAX_BYTES {
        return plan_err!(
            "the statement is longer than the limit of {} MiB: split it, or load the rows from a file",
            MAX_BYTES >> 20
        );
    }
    Ok(())
}

pub fn check_depth(tokens: &[TokenWithSpan]) -> Result<Depth> {
    let depth = measure(tokens);
    if depth.nesting > MAX_NESTING {
        return plan_err!("brackets and CASE are nested deeper than the limit of {MAX_NESTING}");
    }
    if depth.explains > MAX_NESTING {
        return plan_err!("EXPLAIN is nested deeper than the limit of {MAX_NESTING}");
    }
    if depth.special_forms > MAX_SPECIAL_FORMS {
        return plan_err!(
            "CAST, SUBSTRING, TRIM and their like are nested deeper than the limit of {MAX_SPECIAL_FORMS}"
        );
    }
    if depth.operators > MAX_OPERATORS {
        return plan_err!(
            "an expression chains more than the limit of {MAX_OPERATORS} operators: \
             use IN (…) or a join for a long list"
        );
    }
    if depth.relations > MAX_RELATIONS {
        return plan_err!(
            "the statement combines more than the limit of {MAX_RELATIONS} SELECTs and joins"
        );
    }
    Ok(depth)
}

fn measure(tokens: &[TokenWithSpan]) -> Depth {
    let mut depth = Depth::default();
    let (mut level, mut outer) = (NestingLevel::default(), Vec::new());
    let mut previous = Keyword::NoKeyword;
    for TokenWithSpan { token, .. } in tokens {
        let keyword = match token {
            Token::Word(word) => word.keyword,
            _ => Keyword::NoKeyword,
        };
        depth.statements += usize::from(may_open_statement(keyword));
        depth.explains += usize::from(keyword == Keyword::EXPLAIN);
        match (token, keyword) {
            (Token::LParen | Token::LBracket | Token::LBrace, _) | (_, Keyword::CASE) => {
                level.operators += usize::from(*token == Token::LBracket);
                let special_forms = level.special_forms + usize::from(is_special_form(previous));
                depth.special_forms = depth.special_forms.max(special_forms);
                let inner = NestingLevel {
                    is_case: keyword == Keyword::CASE,
                    special_forms,
                    ..NestingLevel::default()
                };
                outer.push(std::mem::replace(&mut level, inner));
                depth.nesting = depth.nesting.max(outer.len());
            }
            (Token::RParen | Token::RBracket | Token::RBrace, _) => {
                // A column named `case` has no END.
                while level.is_case && close(&mut level, &mut outer) {}
                close(&mut level, &mut outer);
            }
            (_, Keyword::END) if level.is_case => _ = close(&mut level, &mut outer),
            (Token::Comma, _) => {
                depth.relations += usize::from(level.in_from);
                level.end_item();
            }
            (_, Keyword::WHEN | Keyword::THEN) => level.end_item(),
            (_, Keyword::FROM) => level.in_from = true,
            (_, Keyword::WHERE | Keyword::BY | Keyword::VALUES) => level.in_from = false,
            (_, Keyword::SELECT) => {
                level.in_from = false;
                level.end_item();
                depth.relations += usize::from(!outer.is_empty());
            }
            (
                _,
                Keyword::JOIN
                | Keyword::UNION
                | Keyword::INTERSECT
                | Keyword::EXCEPT
                | Keyword::MINUS,
            )
            | (Token::VerticalBarRightAngleBracket, _) => depth.relations += 1,
            _ => level.operators += usize::from(is_operator(token)),
        }
        previous = keyword;
    }
    while close(&mut level, &mut outer) {}
    level.end_item();
    Depth { operators: level.longest, ..depth }
}

fn close(level: &mut NestingLevel, outer: &mut Vec<NestingLevel>) -> bool {
    let Some(parent) = outer.pop() else { return false };
    let mut closed = std::mem::replace(level, parent);
    closed.end_item();
    level.inner = level.inner.max(closed.longest);
    true
}

fn may_open_statement(keyword: Keyword) -> bool {
    use Keyword::*;
    matches!(
        keyword,
        EXPLAIN
            | DESCRIBE
            | DESC
            | PREPARE
            | IF
            | WHILE
            | BEGIN
            | CREATE
            | INSERT
            | UPDATE
            | DELETE
            | MERGE
    )
}

fn is_special_form(keyword: Keyword) -> bool {
    use Keyword::*;
    matches!(
        keyword,
        CAST | TRY_CAST
            | SAFE_CAST
            | CONVERT
            | TRY_CONVERT
            | EXTRACT
            | CEIL
            | FLOOR
            | POSITION
            | SUBSTR
            | SUBSTRING
            | OVERLAY
            | TRIM
            | NOT
            | ARRAY
    )
}

fn is_operator(token: &Token) -> bool {
    use Keyword::*;
    match token {
        Token::Word(word) => matches!(
            word.keyword,
            AND | OR
                | XOR
                | NOT
                | IS
                | IN
                | BETWEEN
                | LIKE
                | ILIKE
                | RLIKE
                | REGEXP
                | SIMILAR
                | MATCH
                | MEMBER
                | OVERLAPS
                | NOTNULL
                | OPERATOR
                | DIV
                | AT
                | COLLATE
                | INTERVAL
                | PIVOT
                | UNPIVOT
        ),
        Token::Number(..) | Token::SingleQuotedString(_) | Token::HexStringLiteral(_) => false,
        _ => true,
    }
}
