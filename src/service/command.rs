//! The statements of PostgreSQL that concern the connection rather than any table.

use datafusion::common::Result;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::failure::{ClientResult, NOT_SUPPORTED, refuse};
use crate::sql::Words;
use crate::sql::script::Offsets;

const VERBS: [&str; 16] = [
    "BEGIN",
    "START",
    "COMMIT",
    "END",
    "ROLLBACK",
    "ABORT",
    "SAVEPOINT",
    "RELEASE",
    "SET",
    "RESET",
    "SHOW",
    "DISCARD",
    "DEALLOCATE",
    "DECLARE",
    "FETCH",
    "CLOSE",
];
/// What follows SHOW in our own SQL, and may stand alone.
const LISTINGS: [&str; 8] = [
    "CATALOGS",
    "DATABASES",
    "SCHEMAS",
    "NAMESPACES",
    "TABLES",
    "VIEWS",
    "PROCEDURES",
    "FUNCTIONS",
];

pub enum Command {
    Begin,
    End {
        commits: bool,
    },
    RollBackToSavepoint,
    /// SET, or RESET if the value is `None`.
    Set {
        name: String,
        value: Option<String>,
        is_local: bool,
    },
    ResetAll,
    Show(String),
    Discard,
    /// Here and in `Close`, `None` stands for ALL.
    Deallocate(Option<String>),
    Close(Option<String>),
    Declare {
        cursor: String,
        query: String,
        is_held: bool,
    },
    Fetch {
        cursor: String,
        count: Option<u64>,
    },
    /// A statement that has no effect here, with the command tag that answers it.
    Nothing(&'static str),
}

impl Command {
    pub fn parse(text: &str) -> ClientResult<Option<Self>> {
        let verb = text
            .split(|letter: char| !letter.is_alphabetic())
            .next()
            .unwrap_or_default()
            .to_uppercase();
        if !VERBS.contains(&verb.as_str()) {
            return Ok(None);
        }
        let words = &mut Words::read(text)?;
        words.eat(&verb);
        let command = match verb.as_str() {
            "BEGIN" | "START" => return check_modes(words).map(|()| Some(Self::Begin)),
            "SAVEPOINT" => return Ok(Some(Self::Nothing("SAVEPOINT"))),
            "RELEASE" => return Ok(Some(Self::Nothing("RELEASE"))),
            "COMMIT" | "END" | "ROLLBACK" | "ABORT" => {
                words.eat_any(&["WORK", "TRANSACTION"]);
                if verb == "ROLLBACK" && words.eat("TO") {
                    return Ok(Some(Self::RollBackToSavepoint));
                }
                Self::End { commits: verb == "COMMIT" || verb == "END" }
            }
            "SET" if words.at_end() => return Ok(None),
            "SET" if words.eat_any(&["TRANSACTION", "SESSION CHARACTERISTICS AS TRANSACTION"]) => {
                return check_modes(words).map(|()| Some(Self::Nothing("SET")));
            }
            "SET" => set(words)?,
            "RESET" if words.eat("ALL") => Self::ResetAll,
            "RESET" => Self::Set { name: setting(words)?, value: None, is_local: false },
            "SHOW" if LISTINGS.iter().any(|listing| words.at(listing)) => return Ok(None),
            "SHOW" => return Ok(setting(words).ok().filter(|_| words.at_end()).map(Self::Show)),
            "DISCARD" if words.eat("ALL") => Self::Discard,
            "DISCARD" => return Ok(Some(Self::Nothing("DISCARD"))),
            "DEALLOCATE" => {
                words.eat("PREPARE");
                Self::Deallocate(if words.eat("ALL") { None } else { Some(name(words)?) })
            }
            "CLOSE" => Self::Close(if words.eat("ALL") { None } else { Some(name(words)?) }),
            "DECLARE" => return declare(words, text).map(Some),
            _ => fetch(words)?,
        };
        Ok(words.end().map(|()| Some(command))?)
    }
}

fn check_modes(words: &mut Words) -> ClientResult<()> {
    while !words.at_end() {
        if words.at("REPEATABLE") || words.at("SERIALIZABLE") {
            return refuse(
                NOT_SUPPORTED,
                "only the isolation level READ COMMITTED is supported: each statement reads the newest snapshots",
            );
        }
        words.parser.advance_token();
    }
    Ok(())
}

/// Reads an identifier, in lower case unless it is quoted.
fn name(words: &mut Words) -> Result<String> {
    let name = words.identifier()?;
    Ok(if name.quote_style.is_some() { name.value } else { name.value.to_lowercase() })
}

fn setting(words: &mut Words) -> Result<String> {
    let phrases = [
        ("TIME ZONE", "timezone"),
        ("TRANSACTION ISOLATION LEVEL", "transaction_isolation"),
        ("SESSION AUTHORIZATION", "session_authorization"),
        ("NAMES", "client_encoding"),
        ("SCHEMA", "search_path"),
    ];
    match phrases.iter().find(|(phrase, _)| words.eat(phrase)) {
        Some((_, name)) => Ok((*name).to_owned()),
        None => Ok(words.option_text()?.to_lowercase()),
    }
}

fn set(words: &mut Words) -> Result<Command> {
    let is_local = words.eat("LOCAL");
    words.eat("SESSION");
    let name = setting(words)?;
    _ = words.eat("TO") || words.eat_token(Token::Eq);
    // The database `default` can be named only in quotes.
    let value = match words.eat_any(&["DEFAULT", "LOCAL"]) {
        true => None,
        false => Some(words.separated(Words::option_text)?.join(", ")),
    };
    Ok(Command::Set { name, value, is_local })
}

fn declare(words: &mut Words, text: &str) -> ClientResult<Command> {
    let cursor = name(words)?;
    while words.eat_any(&["INSENSITIVE", "ASENSITIVE", "NO SCROLL"]) {}
    words.refuse(
        &["SCROLL", "BINARY"],
        "a cursor moves only forward, and FETCH chooses its format",
    )?;
    words.expect("CURSOR")?;
    let is_held = !words.eat("WITHOUT HOLD") && words.eat("WITH HOLD");
    words.expect("FOR")?;
    let start = words.parser.peek_token_ref().span.start;
    let query = if words.at_end() { "" } else { &text[Offsets::new(text).advance_to(start)..] };
    Ok(Command::Declare { cursor, query: query.to_owned(), is_held })
}

fn fetch(words: &mut Words) -> ClientResult<Command> {
    words.refuse(
        &["PRIOR", "FIRST", "LAST", "ABSOLUTE", "RELATIVE", "BACKWARD"],
        "a cursor moves only forward",
    )?;
    words.eat_any(&["FORWARD", "NEXT"]);
    let count = match words.peek(0) {
        Token::Number(..) => Some(
            words.parser.parse_literal_uint().map_err(datafusion::common::DataFusionError::from)?,
        ),
        _ => (!words.eat("ALL")).then_some(1),
    };
    words.eat_any(&["FROM", "IN"]);
    Ok(Command::Fetch { cursor: name(words)?, count })
}
