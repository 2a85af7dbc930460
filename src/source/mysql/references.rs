//! Reads a table's foreign keys. `information_schema` hides their actions from a user who only
//! reads.

use std::collections::HashMap;

use datafusion::common::Result;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::connect::{code_of, failure, quote, quote_table, select};
use super::lexer::{MysqlTokens, SqlMode, Token, tokenize};
use super::statement::Parser;
use crate::source::SourceName;
use crate::source::foreign_keys::{Collation, ForeignKey, ReferentialAction};

const COLUMNS: &str = "SELECT column_name, data_type, collation_name, generation_expression \
    FROM information_schema.columns WHERE table_schema = ? AND table_name = ?";
/// The errors for a table that has gone, or that we may not read.
const UNSEEN: [u16; 4] = [1044, 1049, 1142, 1146];
/// Under these collations, two printable ASCII strings are equal exactly if they differ only in
/// case. Others have further rules, as Czech has for `ch`.
const CASELESS: [&str; 7] = [
    "_general_ci",
    "_unicode_ci",
    "_unicode_520_ci",
    "mb4_0900_ai_ci",
    "_0900_as_ci",
    "_uca1400_ai_ci",
    "latin1_swedish_ci",
];

/// The table's foreign keys that cascade or set NULL.
pub async fn acting_keys(connection: &mut Conn, table: &SourceName) -> Result<Vec<ForeignKey>> {
    let query = format!("SHOW CREATE TABLE {}", quote_table(table));
    let text = match connection.query_first::<mysql_async::Row, _>(query).await {
        Err(error) if code_of(&error).is_some_and(|code| UNSEEN.contains(&code)) => None,
        row => row.map_err(failure)?.and_then(|row| row.get_opt::<Vec<u8>, _>(1)?.ok()),
    };
    let tokens = tokenize(&String::from_utf8_lossy(&text.unwrap_or_default()), SqlMode::default());
    let body = tokens.iter().position(|token| *token == Token::Mark('(')).map_or(0, |at| at + 1);
    let parse = |tokens| foreign_key(Parser { tokens, database: &table.database }, table);
    let mut keys: Vec<_> = MysqlTokens(&tokens[body..]).clauses().filter_map(parse).collect();
    keys.retain(|key| key.on_delete.or(key.on_update).is_some());
    if keys.is_empty() {
        return Ok(keys);
    }
    let own = columns(connection, table).await?;
    for key in &mut keys {
        let of = |name: &String| own.get(name).map_or(Collation::Unknown, |it| it.collation);
        key.collations = key.columns.iter().map(of).collect();
        key.is_plain = is_plain(key, &own, &columns(connection, &key.parent).await?);
    }
    Ok(keys)
}

struct KeyColumn {
    kind: String,
    collation: Collation,
    /// In lower case, and empty unless the column is generated.
    expression: String,
}

type KeyColumns = HashMap<String, KeyColumn>;

async fn columns(connection: &mut Conn, table: &SourceName) -> Result<KeyColumns> {
    type Row = (String, String, Option<String>, Option<Vec<u8>>);
    let column = |(name, kind, collated, expression): Row| {
        let collation = collated.as_deref().map_or(Collation::Binary, collation);
        let expression = String::from_utf8_lossy(&expression.unwrap_or_default()).to_lowercase();
        (name, KeyColumn { kind, collation, expression })
    };
    let rows = select::<Row>(connection, COLUMNS, (&table.database, &table.table)).await?;
    Ok(rows.into_iter().map(column).collect())
}

/// Whether a sync can replay the key's action. It cannot where InnoDB matches an ENUM or a SET by
/// its number, converts a copied value to another type, or recomputes a generated column.
fn is_plain(key: &ForeignKey, own: &KeyColumns, parent: &KeyColumns) -> bool {
    key.columns.iter().zip(&key.referenced).all(|(name, referenced)| {
        let kind = own.get(name).map(|column| column.kind.as_str());
        let is_converted = kind != parent.get(referenced).map(|column| column.kind.as_str());
        let quoted = quote(&name.to_lowercase());
        let is_input = own.values().any(|column| column.expression.contains(&quoted));
        !(matches!(kind, Some("enum" | "set"))
            || is_converted && key.on_update == Some(ReferentialAction::Cascade)
            || is_input && key.updates_rows())
    })
}

fn foreign_key(mut parser: Parser, table: &SourceName) -> Option<ForeignKey> {
    let names = |tokens: &mut MysqlTokens| {
        let list =
            std::iter::from_fn(|| tokens.advance()).take_while(|token| **token != Token::Mark(')'));
        list.filter_map(Token::name).map(String::from).collect()
    };
    parser.tokens.eat("CONSTRAINT").then(|| parser.tokens.advance())?;
    parser.tokens.eat("FOREIGN KEY").then_some(())?;
    let columns = names(&mut parser.tokens);
    parser.tokens.eat("REFERENCES").then_some(())?;
    let (parent, referenced) = (parser.table()?, names(&mut parser.tokens));
    let action = |event: &str| {
        let at = parser.tokens.0.iter().position(|token| token.is(event))?;
        let mut rest = MysqlTokens(&parser.tokens.0[at + 1..]);
        rest.eat("CASCADE")
            .then_some(ReferentialAction::Cascade)
            .or(rest.eat("SET NULL").then_some(ReferentialAction::SetNull))
    };
    let (table, collations) = (table.clone(), Vec::new());
    let (on_delete, on_update) = (action("DELETE"), action("UPDATE"));
    Some(ForeignKey {
        table,
        columns,
        collations,
        parent,
        referenced,
        on_delete,
        on_update,
        is_plain: true,
    })
}

fn collation(name: &str) -> Collation {
    let is_padded = !name.contains("_0900_") && !name.contains("_nopad_");
    match name {
        _ if CASELESS.iter().any(|suffix| name.ends_with(suffix)) => {
            Collation::Caseless { is_padded }
        }
        _ if name.ends_with("_bin") && is_padded => Collation::Padded,
        _ if name.ends_with("_bin") => Collation::Binary,
        _ => Collation::Unknown,
    }
}
