//! Within an expression, the parser takes `((SELECT …) UNION …)` for a value in brackets, and stops
//! at the UNION. So a first operand in brackets gets `SELECT * FROM` before it.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

/// After these, a bracket holds a query or tables, and the parser needs no help.
const BEFORE_QUERIES: [Keyword; 9] = [
    Keyword::AS,
    Keyword::EXCEPT,
    Keyword::EXISTS,
    Keyword::IN,
    Keyword::INTERSECT,
    Keyword::JOIN,
    Keyword::LATERAL,
    Keyword::UNION,
    Keyword::USING,
];

/// The tokens hold no white space.
pub fn mend(tokens: &mut Vec<TokenWithSpan>) {
    let (mut open, mut starts) = (Vec::new(), Vec::new());
    for (place, token) in tokens.iter().enumerate() {
        match token.token {
            Token::LParen => open.push(place),
            Token::RParen => {
                let next = keyword_at(tokens, place + 1);
                let continues =
                    matches!(next, Keyword::UNION | Keyword::EXCEPT | Keyword::INTERSECT);
                starts.extend(open.pop().filter(|&start| continues && is_in_value(tokens, start)));
            }
            _ => {}
        }
    }
    starts.sort_unstable();
    for start in starts.into_iter().rev() {
        let words = [Token::make_keyword("SELECT"), Token::Mul, Token::make_keyword("FROM")];
        let span = tokens[start].span;
        tokens.splice(start..start, words.map(|word| TokenWithSpan::new(word, span)));
    }
}

/// Whether the bracket opens a query, directly within a bracket that may be an expression's.
fn is_in_value(tokens: &[TokenWithSpan], start: usize) -> bool {
    let is_bracket = |place: &usize| tokens[*place].token == Token::LParen;
    let first = (start..tokens.len()).find(|place| !is_bracket(place)).unwrap_or(start);
    let opens_query =
        matches!(keyword_at(tokens, first), Keyword::SELECT | Keyword::WITH | Keyword::VALUES);
    opens_query
        && start >= 2
        && is_bracket(&(start - 1))
        && !BEFORE_QUERIES.contains(&keyword_at(tokens, start - 2))
}

fn keyword_at(tokens: &[TokenWithSpan], place: usize) -> Keyword {
    match tokens.get(place).map(|token| &token.token) {
        Some(Token::Word(word)) if word.quote_style.is_none() => word.keyword,
        _ => Keyword::NoKeyword,
    }
}
