//! Asks `information_schema` which tables there are now, and what they look like.

use datafusion::common::{Result, plan_err};
use mysql_async::Conn;

use super::connect::{quote_table, run, select};
use super::definition::{Column, Definition};
use crate::source::SourceName;

/// The server may compare names without regard to case, so the names come back to be compared here.
const TABLES: &str = "SELECT table_schema, table_name FROM information_schema.tables \
    WHERE table_schema = ? AND table_type IN ('BASE TABLE', 'SYSTEM VERSIONED') ORDER BY 2";
const TABLE: &str = "SELECT table_schema, table_name, table_type, engine, table_comment \
    FROM information_schema.tables WHERE table_schema = ? AND table_name = ?";
const COLUMNS: &str = "SELECT column_name, column_type, character_set_name, is_nullable, \
    column_comment, column_default, extra FROM information_schema.columns \
    WHERE table_schema = ? AND table_name = ? ORDER BY ordinal_position";
const INDEXES: &str = "SELECT index_name, column_name, index_type = 'HASH' AND seq_in_index = 1 \
    FROM information_schema.statistics WHERE table_schema = ? AND table_name = ? \
    ORDER BY seq_in_index";

const SYSTEM_DATABASES: [&str; 4] = ["information_schema", "mysql", "performance_schema", "sys"];

type TableRow = (String, String, String, Option<String>, Option<String>);
type ColumnRow = (String, Vec<u8>, Option<String>, String, String, Option<Vec<u8>>, Option<String>);

pub async fn databases(connection: &mut Conn) -> Result<Vec<String>> {
    let mut names = select::<String>(connection, "SHOW DATABASES", ()).await?;
    names.retain(|name| !SYSTEM_DATABASES.contains(&name.as_str()));
    Ok(names)
}

pub async fn tables(connection: &mut Conn, database: &str) -> Result<Vec<String>> {
    let rows = select::<(String, String)>(connection, TABLES, (database,)).await?;
    Ok(rows.into_iter().filter(|(found, _)| found == database).map(|(_, table)| table).collect())
}

async fn table_row(connection: &mut Conn, name: &SourceName) -> Result<Option<TableRow>> {
    let rows = select::<TableRow>(connection, TABLE, (&name.database, &name.table)).await?;
    Ok(rows
        .into_iter()
        .find(|row| row.0 == name.database && row.1 == name.table && row.2 != "VIEW"))
}

pub async fn describe(connection: &mut Conn, name: &SourceName) -> Result<Option<Definition>> {
    let Some((.., comment)) = table_row(connection, name).await? else { return Ok(None) };
    let names = (&name.database, &name.table);
    let columns = select::<ColumnRow>(connection, COLUMNS, names).await?;
    let indexes = select::<(String, Option<String>, bool)>(connection, INDEXES, names).await?;
    let definition = Definition {
        columns: columns.into_iter().map(column).collect(),
        hashes: indexes.iter().filter(|(.., is_hash)| *is_hash).count(),
        key: indexes.into_iter().filter(|row| row.0 == "PRIMARY").filter_map(|row| row.1).collect(),
        comment: comment.filter(|comment| !comment.is_empty()),
        outdated: None,
    };
    Ok(Some(definition).filter(|definition| !definition.columns.is_empty()))
}

fn column((name, declared, charset, nullable, comment, default, extra): ColumnRow) -> Column {
    let not_null = nullable == "NO";
    let is_generated = extra.is_some_and(|extra| extra.contains("GENERATED"));
    Column {
        name,
        declared: String::from_utf8_lossy(&declared).into_owned(),
        charset,
        not_null,
        comment: Some(comment).filter(|comment| !comment.is_empty()),
        // MariaDB shows the lack of a default as the text NULL.
        has_default: not_null || is_generated || default.is_some_and(|default| default != b"NULL"),
        logged_labels: false,
    }
}

/// Fails unless we may read every column. Without that grant, the server hides the others.
pub async fn check_readable(connection: &mut Conn, name: &SourceName) -> Result<()> {
    run(connection, &format!("SELECT * FROM {} LIMIT 0", quote_table(name))).await
}

/// Refuses a table that has no consistent read, or whose log is not of its visible rows.
pub async fn check_engine(connection: &mut Conn, name: &SourceName) -> Result<()> {
    match table_row(connection, name).await? {
        Some((_, _, kind, ..)) if kind == "SYSTEM VERSIONED" => plan_err!(
            "cannot sync {name}, which is system-versioned: leave it out with EXCLUDING TABLE"
        ),
        Some((.., Some(engine), _)) if engine != "InnoDB" => plan_err!(
            "cannot sync {name}, whose engine {engine} has no consistent read: run ALTER TABLE {} \
             ENGINE=InnoDB, or leave it out with EXCLUDING TABLE",
            quote_table(name)
        ),
        _ => Ok(()),
    }
}

/// Whether a foreign key changes this table's rows, which the server does without logging them.
pub async fn has_cascade(connection: &mut Conn, name: &SourceName) -> Result<bool> {
    let query = format!("SHOW CREATE TABLE {}", quote_table(name));
    let rows = select::<(Vec<u8>, Vec<u8>)>(connection, &query, ()).await?;
    let cascades = |line: &str| {
        line.contains(" FOREIGN KEY ") && (line.contains(" CASCADE") || line.contains(" SET NULL"))
    };
    Ok(rows.iter().any(|(_, text)| String::from_utf8_lossy(text).lines().any(cascades)))
}
