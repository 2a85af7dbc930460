//! SHOW and DESCRIBE. The forms that are not here are DataFusion's.

use datafusion::common::Result;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::words::Words;
use crate::sql::statement::{Like, Show};

const WITHIN: [&str; 2] = ["FROM", "IN"];

/// What follows `SHOW`.
pub fn show(words: &mut Words) -> Result<Option<Show>> {
    Ok(Some(if words.eat("CATALOGS") {
        Show::Catalogs(like(words)?)
    } else if words.eat_any(&["DATABASES", "SCHEMAS", "NAMESPACES"]) {
        let catalog = if words.eat_any(&WITHIN) { Some(words.identifier()?) } else { None };
        Show::Databases { catalog, like: like(words)? }
    } else if words.eat("TABLES") {
        let database = if words.eat_any(&WITHIN) { words.name()? } else { Vec::new() };
        Show::Tables { database, like: like(words)? }
    } else if words.eat("VIEWS") {
        let database = if words.eat_any(&WITHIN) { words.name()? } else { Vec::new() };
        Show::Views { database, like: like(words)? }
    } else if words.eat("PROCEDURES") {
        Show::Procedures(like(words)?)
    } else if words.eat("CURRENT CATALOG") {
        Show::CurrentCatalog
    } else if words.eat_any(&["CURRENT DATABASE", "CURRENT SCHEMA", "CURRENT NAMESPACE"]) {
        Show::CurrentDatabase
    } else if words.eat_any(&["COLUMNS FROM", "COLUMNS IN"]) {
        Show::Columns(words.name()?)
    } else if words.eat_any(&["CREATE TABLE", "CREATE VIEW"]) {
        Show::CreateTable(words.name()?)
    } else if words.eat("TBLPROPERTIES") {
        Show::Options(words.name()?)
    } else if words.eat("TAGS") {
        Show::Tags(words.name()?)
    } else if words.eat("PARTITIONS") {
        Show::Partitions { table: words.name()?, partition: words.partition()? }
    } else {
        return Ok(None);
    }))
}

/// What follows `DESCRIBE`, unless it is a query.
pub fn describe(words: &mut Words) -> Result<Option<Show>> {
    if ["SELECT", "WITH", "VALUES"].iter().any(|word| words.at(word))
        || *words.peek(0) == Token::LParen
    {
        return Ok(None);
    }
    words.eat("TABLE");
    if *words.peek(1) != Token::EOF {
        words.refuse(&["EXTENDED", "FORMATTED"], "SHOW CREATE TABLE shows the options too")?;
    }
    Ok(Some(Show::Columns(words.name()?)))
}

fn like(words: &mut Words) -> Result<Option<Like>> {
    let negated = words.eat("NOT LIKE");
    if !negated && !words.eat("LIKE") {
        return Ok(None);
    }
    Ok(Some(Like { pattern: words.string()?, negated }))
}
