//! Cuts a logged statement into words, names and punctuation.
//!
//! The server has already accepted the statement, so nothing is refused here. A general SQL
//! tokenizer would refuse some of MySQL's syntax, and would skip executable comments.

/// A word, a quoted name, a string or a punctuation mark of a statement.
#[derive(Debug, Clone, PartialEq)]
pub enum Token {
    /// A keyword, a number or a bare name.
    Word(String),
    /// A name in backticks, or in double quotes under `ANSI_QUOTES`.
    Quoted(String),
    Text(String),
    Mark(char),
}

impl Token {
    pub fn name(&self) -> Option<&str> {
        match self {
            Token::Word(name) | Token::Quoted(name) => Some(name),
            Token::Text(_) | Token::Mark(_) => None,
        }
    }

    pub fn is(&self, keyword: &str) -> bool {
        matches!(self, Token::Word(word) if word.eq_ignore_ascii_case(keyword))
    }
}

/// The bits of `sql_mode` that change how a statement is read.
#[derive(Debug, Clone, Copy, Default)]
pub struct SqlMode(pub u64);

const ANSI_QUOTES: u64 = 1 << 2;
const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;

pub fn tokenize(mut rest: &str, mode: SqlMode) -> Vec<Token> {
    let in_word = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '$' || !c.is_ascii();
    let after = |text: &'_ str, end: &str| text.find(end).map_or(text.len(), |at| at + end.len());
    let mut tokens = Vec::new();
    let mut in_executable_comment = false;
    while let Some(first) = rest.chars().next() {
        let dashes = rest.strip_prefix("--");
        if let Some(code) = rest.strip_prefix("/*!").or(rest.strip_prefix("/*M!")) {
            in_executable_comment = true;
            rest = code.trim_start_matches(|c: char| c.is_ascii_digit());
        } else if in_executable_comment && rest.starts_with("*/") {
            in_executable_comment = false;
            rest = &rest[2..];
        } else if let Some(comment) = rest.strip_prefix("/*") {
            rest = &comment[after(comment, "*/")..];
        } else if first == '#' || dashes.is_some_and(|text| text.starts_with(char::is_whitespace)) {
            rest = &rest[after(rest, "\n")..];
        } else if first == '`' || (first == '"' && mode.0 & ANSI_QUOTES != 0) {
            tokens.push(Token::Quoted(unquote(&mut rest, first, false)));
        } else if first == '\'' || first == '"' {
            tokens.push(Token::Text(unquote(&mut rest, first, mode.0 & NO_BACKSLASH_ESCAPES == 0)));
        } else if in_word(first) {
            let (word, tail) = rest.split_at(rest.find(|c| !in_word(c)).unwrap_or(rest.len()));
            tokens.push(Token::Word(word.into()));
            rest = tail;
        } else {
            tokens.extend((!first.is_whitespace()).then_some(Token::Mark(first)));
            rest = &rest[1..];
        }
    }
    tokens
}

fn unquote(rest: &mut &str, quote: char, escapes: bool) -> String {
    let mut chars = rest[1..].chars();
    let mut text = String::new();
    while let Some(next) = chars.next() {
        match next {
            '\\' if escapes => text.extend(chars.next().map(unescape)),
            _ if next != quote => text.push(next),
            _ if chars.as_str().starts_with(quote) => text.extend(chars.next()),
            _ => break,
        }
    }
    *rest = chars.as_str();
    text
}

fn unescape(letter: char) -> char {
    match letter {
        '0' => '\0',
        'b' => '\x08',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'Z' => '\x1a',
        other => other,
    }
}

/// The tokens of a statement that are still to be read.
#[derive(Debug, Clone, Copy)]
pub struct MysqlTokens<'a>(pub &'a [Token]);

impl<'a> MysqlTokens<'a> {
    /// Steps over the given keywords, if all of them come next.
    pub fn eat(&mut self, keywords: &str) -> bool {
        let mut ahead = self.0;
        let mut keywords = keywords.split(' ');
        let found = keywords.all(|keyword| ahead.split_off_first().is_some_and(|t| t.is(keyword)));
        if found {
            self.0 = ahead;
        }
        found
    }

    pub fn eat_any(&mut self, choices: &[&str]) -> bool {
        choices.iter().any(|keywords| self.eat(keywords))
    }

    pub fn eat_mark(&mut self, mark: char) -> bool {
        self.0.first() == Some(&Token::Mark(mark)) && self.advance().is_some()
    }

    pub fn advance(&mut self) -> Option<&'a Token> {
        self.0.split_off_first()
    }

    pub fn name(&mut self) -> Option<&'a str> {
        self.advance()?.name()
    }

    /// The rest, cut at each comma outside parentheses.
    pub fn clauses(self) -> impl Iterator<Item = MysqlTokens<'a>> {
        let mut depth = 0;
        let parts = self.0.split(move |token| {
            depth += i32::from(*token == Token::Mark('(')) - i32::from(*token == Token::Mark(')'));
            depth == 0 && *token == Token::Mark(',')
        });
        parts.map(MysqlTokens)
    }
}
