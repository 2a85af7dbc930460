//! Puts the values of parameters in the place of `?`, `$1` and `$name`.
//!
//! A value becomes the tokens of a literal, and is never read as SQL text. So it can stand wherever
//! a literal can, such as in an option or after `AS OF`, and a filter on it prunes files.

use std::collections::BTreeSet;

use datafusion::arrow::array::Array;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::{ParamValues, Result, ScalarValue, not_impl_err, plan_err};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use itertools::Itertools;

/// Fails unless each parameter has a value, and each value a parameter.
pub fn substitute(tokens: Vec<TokenWithSpan>, values: &ParamValues) -> Result<Vec<TokenWithSpan>> {
    let (mut bound, mut used, mut anonymous) = (Vec::new(), BTreeSet::new(), 0);
    let mut is_named = false;
    for TokenWithSpan { token, span } in tokens {
        let Token::Placeholder(written) = &token else {
            bound.push(TokenWithSpan { token, span });
            continue;
        };
        anonymous += usize::from(written == "?");
        is_named |= written != "?";
        if is_named && anonymous > 0 {
            return plan_err!("a statement cannot mix ? with parameters such as $1 or $name");
        }
        let name = if is_named { written[1..].to_owned() } else { anonymous.to_string() };
        let value = match values {
            ParamValues::List(list) => {
                name.parse::<usize>().ok().and_then(|number| list.get(number.checked_sub(1)?))
            }
            ParamValues::Map(map) => map.get(&name),
        };
        let Some(value) = value else { return plan_err!("the parameter ${name} has no value") };
        if matches!(value.value(), ScalarValue::List(_)) && ends_with_in(&bound) {
            return plan_err!("IN takes no list as a parameter: write = ANY({written}) instead");
        }
        bound.extend(literal(value.value())?.into_iter().map(|it| TokenWithSpan::new(it, span)));
        used.insert(name);
    }
    let given = match values {
        ParamValues::List(list) => (1..=list.len()).map(|number| number.to_string()).collect_vec(),
        ParamValues::Map(map) => map.keys().cloned().sorted().collect(),
    };
    match given.iter().find(|name| !used.contains(*name)) {
        Some(name) => plan_err!(
            "the statement has no parameter ${name}: write ?, $1 or $name, outside quotes and hints"
        ),
        None => Ok(bound),
    }
}

fn ends_with_in(tokens: &[TokenWithSpan]) -> bool {
    let last = tokens.iter().rfind(|it| !matches!(it.token, Token::Whitespace(_) | Token::LParen));
    matches!(last.map(|it| &it.token), Some(Token::Word(word)) if word.keyword == Keyword::IN)
}

fn literal(value: &ScalarValue) -> Result<Vec<Token>> {
    use DataType::*;
    let array = value.to_array()?;
    let spelt = || array_value_to_string(&array, 0);
    Ok(match (value, value.data_type()) {
        _ if value.is_null() => vec![Token::make_keyword("NULL")],
        (ScalarValue::Dictionary(_, value), _) => literal(value)?,
        (_, Boolean) => vec![Token::make_keyword(&spelt()?)],
        (_, Utf8 | LargeUtf8 | Utf8View) => vec![Token::SingleQuotedString(spelt()?)],
        (_, Binary | LargeBinary | BinaryView | FixedSizeBinary(_)) => {
            vec![Token::HexStringLiteral(spelt()?)]
        }
        (_, kind) if kind.is_integer() || kind.is_floating() => match spelt()? {
            text if text.ends_with(|last: char| last.is_ascii_digit()) => number(text),
            not_finite => cast(not_finite, &kind),
        },
        (ScalarValue::List(list), _) => items("make_array", list.values())?,
        (ScalarValue::Struct(row), _) => {
            let names = row.column_names().into_iter().map(ScalarValue::from);
            let values = row.columns().iter().map(|column| ScalarValue::try_from_array(column, 0));
            let arguments = names.map(Ok).interleave(values).map(|it| literal(&it?));
            call("named_struct", arguments.try_collect()?)
        }
        (_, Duration(unit)) => {
            let count = array_value_to_string(&value.cast_to(&Int64)?.to_array()?, 0)?;
            let unit = match unit {
                TimeUnit::Second => "seconds",
                TimeUnit::Millisecond => "milliseconds",
                TimeUnit::Microsecond => "microseconds",
                TimeUnit::Nanosecond => "nanoseconds",
            };
            let text = Token::SingleQuotedString(format!("{count} {unit}"));
            vec![Token::LParen, Token::make_keyword("INTERVAL"), text, Token::RParen]
        }
        // An instant keeps no zone of its own, so that it is shown in the session's.
        (_, Timestamp(unit, Some(_))) => {
            let in_utc = Timestamp(unit, Some("UTC".into()));
            let text = array_value_to_string(&value.cast_to(&in_utc)?.to_array()?, 0)?;
            let digits = if unit == TimeUnit::Nanosecond { "9" } else { "6" };
            let operand = vec![Token::SingleQuotedString(text), Token::make_keyword("AS")];
            call(
                "CAST",
                vec![[operand, call("TIMESTAMP_LTZ", vec![number(digits.into())])].concat()],
            )
        }
        (_, kind) if kind.is_temporal() || kind.is_decimal() => cast(spelt()?, &kind),
        (_, kind) => return not_impl_err!("a parameter cannot be of the type {kind}"),
    })
}

/// The brackets keep a sign with its number, as in `?::STRING`.
fn number(text: String) -> Vec<Token> {
    match text.strip_prefix('-') {
        Some(digits) => {
            vec![Token::LParen, Token::Minus, Token::Number(digits.into(), false), Token::RParen]
        }
        None => vec![Token::Number(text, false)],
    }
}

fn cast(text: String, kind: &DataType) -> Vec<Token> {
    call(
        "arrow_cast",
        [text, kind.to_string()].map(|it| vec![Token::SingleQuotedString(it)]).into(),
    )
}

fn items(function: &str, array: &dyn Array) -> Result<Vec<Token>> {
    let items = (0..array.len()).map(|index| literal(&ScalarValue::try_from_array(array, index)?));
    Ok(call(function, items.try_collect()?))
}

fn call(function: &str, arguments: Vec<Vec<Token>>) -> Vec<Token> {
    let opening = vec![Token::make_word(function, None), Token::LParen];
    [opening, arguments.join(&Token::Comma), vec![Token::RParen]].concat()
}
