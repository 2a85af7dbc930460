//! sqlparser's cursor, with the few helpers that our own statements are parsed with.

use datafusion::common::{Result, not_impl_err, plan_err};
use datafusion::sql::sqlparser::ast::{Expr, Ident};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::limits::PARSER_RECURSION;
use crate::sql::statement::{Name, PartitionSpec, WithOptions};

/// A cursor over tokens, which matches phrases such as `IF NOT EXISTS` in any case.
pub struct Words {
    pub parser: Parser<'static>,
    /// The first `>` of a `>>` has closed a type, and the second has yet to close another.
    pub half_closed: bool,
}

/// Whether the token is this word, unquoted and in any case.
pub fn is_word(token: &Token, word: &str) -> bool {
    matches!(token, Token::Word(found)
        if found.quote_style.is_none() && found.value.eq_ignore_ascii_case(word))
}

/// Whether the tokens begin with the words of the phrase.
pub fn starts_with(tokens: &[TokenWithSpan], phrase: &str) -> bool {
    let matches = |(index, word)| {
        tokens.get(index).is_some_and(|token: &TokenWithSpan| is_word(&token.token, word))
    };
    phrase.split(' ').enumerate().all(matches)
}

impl Words {
    pub fn new(tokens: Vec<TokenWithSpan>) -> Self {
        let parser = Parser::new(&GenericDialect).with_recursion_limit(PARSER_RECURSION);
        Self { parser: parser.with_tokens_with_locations(tokens), half_closed: false }
    }

    pub fn read(text: &str) -> Result<Self> {
        let tokens = Tokenizer::new(&GenericDialect, text).tokenize_with_location();
        Ok(Self::new(tokens.map_err(ParserError::from)?))
    }

    pub fn peek(&self, ahead: usize) -> &Token {
        &self.parser.peek_nth_token_ref(ahead).token
    }

    pub fn at(&self, phrase: &str) -> bool {
        !self.half_closed
            && phrase.split(' ').enumerate().all(|(ahead, word)| is_word(self.peek(ahead), word))
    }

    pub fn eat(&mut self, phrase: &str) -> bool {
        let found = self.at(phrase);
        if found {
            phrase.split(' ').for_each(|_| self.parser.advance_token());
        }
        found
    }

    pub fn eat_any(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.eat(phrase))
    }

    pub fn eat_token(&mut self, token: Token) -> bool {
        !self.half_closed && self.parser.consume_token(&token)
    }

    pub fn expect(&mut self, phrase: &str) -> Result<()> {
        if self.eat(phrase) { Ok(()) } else { self.expected(phrase) }
    }

    pub fn expect_token(&mut self, token: Token) -> Result<()> {
        if self.eat_token(token.clone()) { Ok(()) } else { self.expected(&token.to_string()) }
    }

    pub fn expected<T>(&self, what: &str) -> Result<T> {
        Ok(self.parser.expected_ref(what, self.parser.peek_token_ref())?)
    }

    pub fn at_end(&self) -> bool {
        *self.peek(0) == Token::EOF
    }

    pub fn end(&self) -> Result<()> {
        if self.at_end() { Ok(()) } else { self.expected("end of statement") }
    }

    /// Fails if one of these clauses, which other engines have, comes next.
    pub fn refuse(&self, clauses: &[&str], reason: &str) -> Result<()> {
        match clauses.iter().find(|clause| self.at(clause)) {
            Some(clause) => not_impl_err!("{clause} is not supported: {reason}"),
            None => Ok(()),
        }
    }

    /// `item, …`
    pub fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat_token(Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// `(item, …)`, which may end with a comma.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect_token(Token::LParen)?;
        let mut items = vec![item(self)?];
        while self.eat_token(Token::Comma) && *self.peek(0) != Token::RParen {
            items.push(item(self)?);
        }
        if self.eat_token(Token::RParen) { Ok(items) } else { self.expected(", or )") }
    }

    /// `item` or `(item, …)`
    pub fn one_or_list<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        if *self.peek(0) == Token::LParen { self.list(item) } else { Ok(vec![item(self)?]) }
    }

    pub fn identifier(&mut self) -> Result<Ident> {
        Ok(self.parser.parse_identifier()?)
    }

    pub fn column_name(&mut self) -> Result<String> {
        Ok(self.identifier()?.value)
    }

    pub fn name(&mut self) -> Result<Name> {
        let mut name = vec![self.identifier()?];
        while self.eat_token(Token::Period) {
            name.push(self.identifier()?);
        }
        Ok(name)
    }

    pub fn string(&mut self) -> Result<String> {
        match self.peek(0) {
            Token::Word(word) if word.quote_style == Some('"') => Ok(self.identifier()?.value),
            Token::SingleQuotedString(_) | Token::EscapedStringLiteral(_) => {
                Ok(self.parser.parse_literal_string()?)
            }
            _ => self.expected("a string in single quotes"),
        }
    }

    /// `[COMMENT [=] 'text']`
    pub fn comment(&mut self) -> Result<Option<String>> {
        if !self.eat("COMMENT") {
            return Ok(None);
        }
        self.eat_token(Token::Eq);
        self.string().map(Some)
    }

    /// An option's key or value: a string, or words and numbers joined by `.` and `-`.
    pub fn option_text(&mut self) -> Result<String> {
        let mut text = String::new();
        if self.eat_token(Token::Minus) {
            text.push('-');
        }
        loop {
            match self.peek(0) {
                Token::Number(digits, _) => text.push_str(digits),
                Token::Word(word) => text.push_str(&word.value),
                Token::SingleQuotedString(part) => text.push_str(part),
                _ => return self.expected("a string in single quotes"),
            }
            self.parser.advance_token();
            if !matches!(self.peek(0), Token::Period | Token::Minus) {
                return Ok(text);
            }
            text.push_str(&self.parser.next_token().to_string());
        }
    }

    /// `('key' = 'value', …)`
    pub fn options(&mut self) -> Result<WithOptions> {
        let mut options = WithOptions::new();
        self.list(|words| {
            let key = words.option_text()?;
            words.expect_token(Token::Eq)?;
            match options.insert(key.clone(), words.option_text()?) {
                Some(_) => plan_err!("the option '{key}' is given twice"),
                None => Ok(()),
            }
        })?;
        Ok(options)
    }

    pub fn expression(&mut self) -> Result<Expr> {
        Ok(self.parser.parse_expr()?)
    }

    /// `[PARTITION (column = value, …)]`
    pub fn partition(&mut self) -> Result<PartitionSpec> {
        if !self.eat("PARTITION") {
            return Ok(Vec::new());
        }
        self.list(|words| {
            let column = words.identifier()?;
            words.expect_token(Token::Eq)?;
            Ok((column, words.expression()?))
        })
    }
}
