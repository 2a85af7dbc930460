//! CREATE CATALOG, CREATE DATABASE and CREATE TABLE, with the two forms that start a sync.

use datafusion::common::{Result, not_impl_err, plan_err};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::column::{self, refuse_constraints};
use super::words::{Words, is_word};
use crate::format::schema_change::NewTable;
use crate::sql::compat;
use crate::sql::statement::{
    ColumnsFrom, CreateTable, IfExists, Name, Statement, SyncDatabase, SyncTable, WithOptions,
};
use crate::sync::{Clauses, ComputedColumn, SyncScope};

pub fn catalog(words: &mut Words) -> Result<Statement> {
    let if_not_exists = words.eat("IF NOT EXISTS");
    let name = words.identifier()?;
    words.refuse(&["COMMENT"], "a catalog lasts only for the session")?;
    words.expect("WITH")?;
    Ok(Statement::CreateCatalog { name, if_not_exists, options: words.options()? })
}

pub fn database(words: &mut Words, name: Name, if_not_exists: bool) -> Result<Statement> {
    let comment = words.comment()?;
    let has_options = words.eat_any(&["WITH DBPROPERTIES", "WITH"]);
    let options = if has_options { words.options()? } else { WithOptions::new() };
    if !words.eat("AS DATABASE") {
        words.refuse(&["LOCATION"], "a database is a folder of its warehouse")?;
        if comment.is_some() || !options.is_empty() {
            return not_impl_err!(
                "a database is only a folder, and cannot store COMMENT or WITH: set them on its tables"
            );
        }
        return Ok(Statement::CreateDatabase { name, if_not_exists });
    }
    let source = words.name()?;
    let including = if words.eat("INCLUDING ALL TABLES") {
        None
    } else if words.eat("INCLUDING TABLE") {
        Some(words.string()?)
    } else {
        return words.expected("INCLUDING ALL TABLES or INCLUDING TABLE 'pattern'");
    };
    let excluding = if words.eat("EXCLUDING TABLE") { Some(words.string()?) } else { None };
    let mut clauses = vec![(None, Clauses::default())];
    if words.eat("EXCLUDING COLUMNS") {
        if *words.peek(0) == Token::LParen {
            return plan_err!(
                "AS DATABASE excludes columns by a pattern, as in EXCLUDING COLUMNS 'mail|phone', or by \
                 name after FOR TABLE 'pattern'"
            );
        }
        clauses[0].1.excluded_pattern = Some(words.string()?);
    }
    while words.eat("FOR TABLE") {
        clauses.push((Some(words.string()?), sync_clauses(words)?));
    }
    let scope = SyncScope::Database { including, excluding, clauses };
    let sync = SyncDatabase { target: name, if_not_exists, comment, options, source, scope };
    Ok(Statement::SyncDatabase(Box::new(sync)))
}

pub fn table(words: &mut Words, name: Name, if_exists: IfExists) -> Result<Statement> {
    let definition = NewTable::default();
    let mut table = CreateTable { name, if_exists, definition, origin: ColumnsFrom::Declared };
    if *words.peek(0) == Token::LParen {
        words.list(|words| element(words, &mut table))?;
    }
    while clause(words, &mut table)? {}
    words.refuse(
        &["LOCATION"],
        "use CREATE EXTERNAL TABLE … STORED AS PAIMON to open a table by its path",
    )?;
    words.refuse(
        &["DISTRIBUTED", "CLUSTERED BY", "CLUSTER BY", "STORED AS", "ROW FORMAT"],
        "set the layout in WITH, with options such as 'bucket' and 'bucket-key'",
    )?;
    if matches!(table.origin, ColumnsFrom::Declared) {
        if words.eat("AS TABLE") {
            return sync_table(words, table);
        }
        if words.eat("AS") {
            table.origin = ColumnsFrom::Query(words.parser.parse_query()?);
        }
    }
    Ok(Statement::CreateTable(Box::new(table)))
}

/// One entry of the list after the table's name.
fn element(words: &mut Words, table: &mut CreateTable) -> Result<()> {
    if words.eat("CONSTRAINT") && !words.at("PRIMARY KEY") {
        words.identifier()?;
        refuse_constraints(words)?;
    }
    if words.eat("PRIMARY KEY") {
        let key = words.list(Words::column_name)?;
        words.eat("NOT ENFORCED");
        return set_key(&mut table.definition, key);
    }
    if words.at("LIKE") {
        return like(words, table);
    }
    if *words.peek(1) == Token::LParen || is_word(words.peek(1), "KEY") {
        refuse_constraints(words)?;
    }
    words.refuse(&["WATERMARK FOR", "PERIOD FOR"], "it belongs to Flink's streaming queries")?;
    let name = words.identifier()?.value;
    add_column(words, &mut table.definition, name)
}

fn add_column(words: &mut Words, definition: &mut NewTable, name: String) -> Result<()> {
    let column = column::definition(words, name.clone())?;
    definition.fields.push(column.field);
    if column.is_key { set_key(definition, vec![name]) } else { Ok(()) }
}

fn set_key(definition: &mut NewTable, key: Vec<String>) -> Result<()> {
    if !std::mem::replace(&mut definition.primary_keys, key).is_empty() {
        return plan_err!(
            "a table has one primary key: write PRIMARY KEY (a, b) for a key of two columns"
        );
    }
    Ok(())
}

/// One of the clauses after the list, which come in any order, each at most once.
fn clause(words: &mut Words, table: &mut CreateTable) -> Result<bool> {
    let definition = &mut table.definition;
    if definition.comment.is_none() && words.at("COMMENT") {
        definition.comment = words.comment()?;
    } else if definition.partition_keys.is_empty() && words.eat("PARTITIONED BY") {
        definition.partition_keys = words.list(|words| partition_column(words, definition))?;
    } else if definition.options.is_empty() && words.eat_any(&["WITH", "TBLPROPERTIES", "OPTIONS"])
    {
        definition.options = words.options()?;
    } else if words.eat("USING") {
        if !words.eat("PAIMON") {
            return not_impl_err!(
                "USING {} is not supported: the tables here are Paimon's",
                words.peek(0)
            );
        }
    } else if matches!(table.origin, ColumnsFrom::Declared) && words.at("LIKE") {
        like(words, table)?;
    } else {
        return Ok(false);
    }
    Ok(true)
}

/// A column's name, or as in Spark its whole definition.
fn partition_column(words: &mut Words, definition: &mut NewTable) -> Result<String> {
    let name = words.identifier()?.value;
    match words.peek(0) {
        Token::LParen => return not_impl_err!("PARTITIONED BY takes columns, not {name}(…)"),
        Token::Word(_) => add_column(words, definition, name.clone())?,
        _ => {}
    }
    Ok(name)
}

fn like(words: &mut Words, table: &mut CreateTable) -> Result<()> {
    words.expect("LIKE")?;
    let (name, mut with_options) = (words.name()?, true);
    let bracketed = words.eat_token(Token::LParen);
    loop {
        if words.eat("EXCLUDING OPTIONS") {
            with_options = false;
        } else if !words.eat_any(&["INCLUDING ALL", "OVERWRITING OPTIONS"]) {
            break;
        }
    }
    words.refuse(
        &["INCLUDING", "EXCLUDING", "OVERWRITING"],
        "LIKE takes only INCLUDING ALL, EXCLUDING OPTIONS and OVERWRITING OPTIONS",
    )?;
    table.origin = ColumnsFrom::Like { table: name, with_options };
    if bracketed { words.expect_token(Token::RParen) } else { Ok(()) }
}

fn sync_table(words: &mut Words, table: CreateTable) -> Result<Statement> {
    if let Some(field) = table.definition.fields.first() {
        return plan_err!(
            "AS TABLE takes its columns from the source, so {} cannot be declared: use ADD COLUMN",
            field.name
        );
    }
    if table.if_exists == IfExists::Replace {
        return not_impl_err!(
            "OR REPLACE is not supported in a sync: use the hint 'sync.reset' = 'true'"
        );
    }
    let source = words.name()?;
    let clauses = sync_clauses(words)?;
    Ok(Statement::SyncTable(Box::new(SyncTable {
        target: table.name,
        if_not_exists: table.if_exists == IfExists::Keep,
        definition: table.definition,
        source,
        clauses,
    })))
}

/// The EXCLUDING COLUMNS, ADD COLUMN and WHERE of a sync, which come in any order.
fn sync_clauses(words: &mut Words) -> Result<Clauses> {
    let mut clauses = Clauses::default();
    loop {
        if clauses.excluded_pattern.is_none()
            && words.eat_any(&["EXCLUDING COLUMNS", "EXCLUDING COLUMN"])
        {
            match words.peek(0) {
                Token::SingleQuotedString(_) => clauses.excluded_pattern = Some(words.string()?),
                _ => clauses.excluded.extend(words.one_or_list(Words::column_name)?),
            }
        } else if words.eat("ADD COLUMN") {
            clauses.computed.extend(words.one_or_list(computed_column)?);
        } else if clauses.filter.is_none() && words.eat("WHERE") {
            clauses.filter = Some(expression(words, ComputedColumn::FILTER.to_owned())?);
        } else {
            return Ok(clauses);
        }
    }
}

fn computed_column(words: &mut Words) -> Result<ComputedColumn> {
    let name = words.identifier()?.value;
    words.expect("AS")?;
    let computed = expression(words, name)?;
    Ok(ComputedColumn { comment: words.comment()?, position: column::position(words)?, ..computed })
}

fn expression(words: &mut Words, name: String) -> Result<ComputedColumn> {
    let mut expression = words.expression()?;
    compat::mend_expression_syntax(&mut expression);
    let checked = compat::check_arithmetic;
    Ok(ComputedColumn { name, expression, checked, comment: None, position: None })
}
