//! Text to [`Statement`]. We parse DDL, USE and SHOW ourselves, and hand the rest to DataFusion.
//!
//! Say the text is `CREATE TABLE t (k INT) AS SELECT MAP[1, 2][1] FROM u /*+ OPTIONS('a' = 'b')
//! */`.
//!
//! 1. [`Tokens::read`] tokenizes it. [`hints`] lifts out the OPTIONS and remembers that they follow
//!    `u`, and [`limits`] checks that the statement is not too long or too deep. If the caller
//!    gave values, [`parameters`] puts them in.
//! 2. [`spellings`] rewrites Flink's `MAP[1, 2]` as `make_map(1, 2)`, which sqlparser can read.
//! 3. The first words choose [`create`](mod@create), which reads on through the cursor of
//!    [`words`]. [`column`](mod@column) and [`types`] read `k INT`, and sqlparser reads the query.
//!
//! [`alter`], [`view`] and [`show`] parse our other statements. If the first words are not ours, as
//! in a SELECT, DataFusion's parser gets the tokens after step 2.

mod alter;
mod column;
mod create;
mod hints;
mod limits;
mod parameters;
mod show;
mod spellings;
mod tag;
mod types;
mod view;
mod words;

use datafusion::common::{ParamValues, Result, not_impl_err, plan_datafusion_err, plan_err};
use datafusion::config::Dialect as DialectName;
use datafusion::sql::parser::DFParserBuilder;
use datafusion::sql::sqlparser::ast::{self, Ident};
use datafusion::sql::sqlparser::dialect::{Dialect, dialect_from_str};
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

pub use hints::{AsOf, Hint, Hints};
pub use spellings::is_star;
pub use types::parse_type;

use super::compat::bracketed_unions;
use super::settings::TIME_ZONE;
use super::statement::{IfExists, Name, Show, Statement};
use limits::Depth;
pub use words::Words;
use words::starts_with;

const DATABASE: [&str; 3] = ["DATABASE", "SCHEMA", "NAMESPACE"];

/// Statements of Flink and Spark that we lack, each with what to do instead.
const LACKING: [(&[&str], &str); 7] = [
    (&["ANALYZE TABLE"], "every commit keeps the statistics of its files"),
    (&["MSCK REPAIR TABLE", "REFRESH TABLE"], "each statement sees the table as it is"),
    (&["REPLACE TABLE"], "use CREATE OR REPLACE TABLE"),
    (
        &["ALTER FUNCTION", "CREATE FUNCTION IF NOT EXISTS", "SHOW USER FUNCTIONS"],
        "a catalog stores no functions here",
    ),
    (&["SHOW TABLE EXTENDED"], "use SHOW CREATE TABLE, or the table's $partitions"),
    (
        &["SET SPARK", "RESET SPARK"],
        "give a table's options in a hint, as in /*+ OPTIONS('key' = 'value') */",
    ),
    (&["SET PAIMON", "RESET PAIMON"], "give a store's options to CREATE CATALOG"),
];

/// Whether a catalog, or the current one for `None`, is the application's own. DDL on such a
/// catalog is DataFusion's.
pub type IsForeign<'a> = &'a dyn Fn(Option<&Ident>) -> bool;

/// The tokens of one statement, known to be within the limits.
pub struct Tokens<'a> {
    text: &'a str,
    tokens: Vec<TokenWithSpan>,
    hints: Hints,
    dialect: DialectName,
    pub depth: Depth,
}

impl<'a> Tokens<'a> {
    pub fn read(text: &'a str, dialect: DialectName) -> Result<Self> {
        limits::check_size(text)?;
        let tokens = Tokenizer::new(find_dialect(dialect)?.as_ref(), text).tokenize_with_location();
        let mut tokens = tokens.map_err(ParserError::from)?;
        let hints = Hints::lift_options(&mut tokens)?;
        Ok(Self { depth: limits::check_depth(&tokens)?, text, tokens, hints, dialect })
    }

    pub fn with_parameters(self, values: &ParamValues) -> Result<Self> {
        let is_view =
            ["CREATE VIEW", "CREATE OR REPLACE VIEW"].map(|it| starts_with(&self.tokens, it));
        if is_view.contains(&true) && self.any(|token| matches!(token, Token::Placeholder(_))) {
            return plan_err!(
                "a view is stored as it is typed, so it takes no parameters: create a TEMPORARY VIEW"
            );
        }
        let tokens = parameters::substitute(self.tokens, values)?;
        Ok(Self { depth: limits::check_depth(&tokens)?, tokens, ..self })
    }

    pub fn any(&self, wanted: impl Fn(&Token) -> bool) -> bool {
        self.tokens.iter().any(|token| wanted(&token.token))
    }

    /// Whether a `*` stands for columns, rather than a product or the rows of `count(*)`.
    pub fn selects_star(&self) -> bool {
        self.tokens.windows(2).any(|pair| {
            let opens = |word| words::is_word(&pair[0].token, word);
            pair[1].token == Token::Mul
                && (matches!(pair[0].token, Token::Comma | Token::Period)
                    || opens("SELECT")
                    || opens("DISTINCT"))
        })
    }

    pub fn parse(self, is_foreign: IsForeign) -> Result<(Statement, Hints)> {
        let Self { text, mut tokens, mut hints, dialect, .. } = self;
        hints.lift_as_of(&mut tokens)?;
        spellings::respell(&mut tokens);
        bracketed_unions::mend(&mut tokens);
        let mut words = Words::new(tokens);
        let statement = match ours(&mut words, is_foreign, text)? {
            Some(statement) => words.end().map(|()| statement)?,
            None => standard(words.parser.into_tokens(), find_dialect(dialect)?.as_ref())?,
        };
        Ok((statement, hints))
    }
}

pub fn parse_name(text: &str) -> Result<Name> {
    let mut words = Words::read(text)?;
    let name = words.name()?;
    words.end().map(|()| name)
}

fn find_dialect(name: DialectName) -> Result<Box<dyn Dialect>> {
    dialect_from_str(name).ok_or_else(|| plan_datafusion_err!("there is no SQL dialect {name}"))
}

fn standard(mut tokens: Vec<TokenWithSpan>, dialect: &dyn Dialect) -> Result<Statement> {
    // DataFusion refuses TEMPORARY, though all that it creates is temporary, so the word is
    // dropped.
    for (phrase, index) in [("CREATE", 1), ("CREATE OR REPLACE", 3), ("DROP", 1)] {
        if starts_with(&tokens, phrase)
            && ["TEMPORARY", "TEMP"].iter().any(|word| starts_with(&tokens[index..], word))
        {
            tokens.remove(index);
        }
    }
    let builder = DFParserBuilder::new(tokens).with_recursion_limit(limits::PARSER_RECURSION);
    let mut parser = builder.with_dialect(dialect).build()?;
    let statement = parser.parse_statement()?;
    match parser.parser.peek_token_ref() {
        end if end.token == Token::EOF => Ok(Statement::Standard(Box::new(statement))),
        found => Ok(parser.parser.expected_ref("end of statement", found)?),
    }
}

fn ours(words: &mut Words, is_foreign: IsForeign, text: &str) -> Result<Option<Statement>> {
    words.refuse(
        &["BEGIN", "START TRANSACTION", "COMMIT", "ROLLBACK", "EXECUTE STATEMENT SET"],
        "each statement commits on its own",
    )?;
    words.refuse(
        &["ALTER DATABASE", "ALTER SCHEMA", "ALTER CATALOG"],
        "only tables can be altered",
    )?;
    for (statements, advice) in LACKING {
        words.refuse(statements, advice)?;
    }
    Ok(Some(if words.eat("CREATE") {
        return create(words, is_foreign, text);
    } else if words.eat("DROP") {
        return drop(words, is_foreign);
    } else if words.eat("ALTER TABLE") {
        alter::table(words)?
    } else if words.eat("COMMENT ON") {
        alter::comment_on(words)?
    } else if words.eat_any(&["TRUNCATE TABLE", "TRUNCATE"]) {
        let name = words.name()?;
        if is_foreign(catalog_of(&name, 3)) {
            return Ok(None);
        }
        Statement::Truncate { name, partition: words.partition()? }
    } else if words.eat("USE") {
        use_(words)?
    } else if words.eat("SHOW") {
        return Ok(show::show(words)?.map(Statement::Show));
    } else if words.eat_any(&["DESCRIBE", "DESC"]) {
        return Ok(show::describe(words)?.map(Statement::Show));
    } else if words.at("SET") || words.at("RESET") {
        return setting(words);
    } else if words.eat("CALL") {
        match words.parser.parse_call()? {
            ast::Statement::Call(function) => Statement::Call(Box::new(function)),
            _ => return words.expected("a procedure"),
        }
    } else {
        return Ok(None);
    }))
}

/// The catalog in a name, if the name has all of its `parts`.
fn catalog_of(name: &Name, parts: usize) -> Option<&Ident> {
    name.first().filter(|_| name.len() == parts)
}

fn create(words: &mut Words, is_foreign: IsForeign, text: &str) -> Result<Option<Statement>> {
    if words.eat("CATALOG") {
        return create::catalog(words).map(Some);
    }
    let replace = words.eat("OR REPLACE");
    let is_view = words.eat("VIEW");
    let is_table = is_view || words.eat("TABLE");
    if !is_table && !words.eat_any(&DATABASE) {
        return Ok(None);
    }
    let keep = words.eat("IF NOT EXISTS");
    let name = words.name()?;
    if is_foreign(catalog_of(&name, if is_table { 3 } else { 2 })) {
        return Ok(None);
    }
    let if_exists = match (replace, keep) {
        (true, true) => return plan_err!("OR REPLACE and IF NOT EXISTS contradict each other"),
        (true, false) => IfExists::Replace,
        (false, true) => IfExists::Keep,
        (false, false) => IfExists::Fail,
    };
    match is_table {
        true if is_view => view::create(words, name, if_exists, text),
        true => create::table(words, name, if_exists),
        false if replace => not_impl_err!("OR REPLACE is not supported for a database"),
        false => create::database(words, name, keep),
    }
    .map(Some)
}

fn drop(words: &mut Words, is_foreign: IsForeign) -> Result<Option<Statement>> {
    Ok(if words.eat("CATALOG") {
        let if_exists = words.eat("IF EXISTS");
        Some(Statement::DropCatalog { if_exists, name: words.identifier()? })
    } else if words.eat_any(&DATABASE) {
        let (if_exists, name) = (words.eat("IF EXISTS"), words.name()?);
        let cascade = !words.eat("RESTRICT") && words.eat("CASCADE");
        let foreign = is_foreign(catalog_of(&name, 2));
        (!foreign).then_some(Statement::DropDatabase { name, if_exists, cascade })
    } else if words.eat("TABLE") {
        let (if_exists, names) = (words.eat("IF EXISTS"), words.separated(Words::name)?);
        // A dropped table's files are always removed at once.
        words.eat("PURGE");
        let foreign = names.iter().all(|name| is_foreign(catalog_of(name, 3)));
        (!foreign).then_some(Statement::DropTables { names, if_exists })
    } else if words.eat("VIEW") {
        let (if_exists, names) = (words.eat("IF EXISTS"), words.separated(Words::name)?);
        let foreign = names.iter().all(|name| is_foreign(catalog_of(name, 3)));
        (!foreign).then_some(Statement::DropViews { names, if_exists })
    } else {
        None
    })
}

fn use_(words: &mut Words) -> Result<Statement> {
    if matches!(words.peek(1), Token::Word(_) | Token::SingleQuotedString(_)) {
        if words.eat("CATALOG") {
            return Ok(Statement::UseCatalog(words.identifier()?));
        }
        words.eat_any(&DATABASE);
    }
    Ok(Statement::UseDatabase(words.name()?))
}

/// Parses Flink's SET and RESET, whose key is quoted or starts with `execution`, and SET TIME ZONE.
/// Other forms are left to DataFusion.
fn setting(words: &mut Words) -> Result<Option<Statement>> {
    let is_reset = words.eat("RESET") || !words.eat("SET");
    if words.at_end() && !is_reset {
        return Ok(Some(Statement::Show(Show::Settings)));
    }
    if !is_reset && words.eat("TIME ZONE") {
        _ = words.eat_token(Token::Eq) || words.eat("TO");
        let value = Some(words.string()?);
        return Ok(Some(Statement::Set { key: TIME_ZONE.to_owned(), value }));
    }
    if !matches!(words.peek(0), Token::SingleQuotedString(_)) && !words.at("EXECUTION") {
        return Ok(None);
    }
    let key = words.option_text()?;
    if is_reset {
        return Ok(Some(Statement::Set { key, value: None }));
    }
    if !words.eat("TO") {
        words.expect_token(Token::Eq)?;
    }
    Ok(Some(Statement::Set { key, value: Some(words.option_text()?) }))
}
