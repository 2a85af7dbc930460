//! Asks `information_schema` which tables there are now, and what they look like.

use datafusion::common::{Result, plan_err};
use itertools::Itertools;
use mysql_async::Conn;

use super::MysqlLink;
use super::connect::{quote_table, run, select};
use super::definition::{MysqlColumn, MysqlDefinition, MysqlLayout};
use crate::source::SourceName;

/// The server may compare names without regard to case, so the names come back to be compared here.
const TABLES: &str = "SELECT table_schema, table_name FROM information_schema.tables \
    WHERE table_schema = ? AND table_type IN ('BASE TABLE', 'SYSTEM VERSIONED') ORDER BY 2";
const TABLE: &str = "SELECT table_schema, table_name, table_type, engine, table_comment, \
    table_rows, data_length FROM information_schema.tables WHERE table_schema = ? AND table_name = ?";
const COLUMNS: &str = "SELECT column_name, column_type, character_set_name, is_nullable, \
    column_comment FROM information_schema.columns \
    WHERE table_schema = ? AND table_name = ? ORDER BY ordinal_position";
const UNIQUE_INDEXES: &str = "SELECT index_name, column_name, index_type = 'HASH', \
    sub_part IS NOT NULL FROM information_schema.statistics \
    WHERE table_schema = ? AND table_name = ? AND non_unique = 0 ORDER BY index_name, seq_in_index";

const SYSTEM_DATABASES: [&str; 4] = ["information_schema", "mysql", "performance_schema", "sys"];

type TableRow = (String, String, String, Option<String>, Option<String>, Option<u64>, Option<u64>);
type ColumnRow = (String, Vec<u8>, Option<String>, String, String);
type IndexRow = (String, Option<String>, bool, bool);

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
    Ok(rows.into_iter().find(|row| row.0 == name.database && row.1 == name.table))
}

/// `None` if there is no such table or view.
pub async fn is_view(connection: &mut Conn, name: &SourceName) -> Result<Option<bool>> {
    Ok(table_row(connection, name).await?.map(|row| row.2 == "VIEW"))
}

/// A table as `information_schema` shows it now.
pub struct DescribedTable {
    pub definition: MysqlDefinition,
    /// Whether its key's index holds only the start of a column, and so does not give its order.
    pub has_prefix_key: bool,
    /// The server's estimates of the table's size.
    pub rows: u64,
    pub bytes: u64,
    kind: String,
    engine: Option<String>,
}

pub async fn describe(connection: &mut Conn, name: &SourceName) -> Result<Option<DescribedTable>> {
    let table = table_row(connection, name).await?.filter(|row| row.2 != "VIEW");
    let Some((_, _, kind, engine, comment, rows, bytes)) = table else { return Ok(None) };
    let names = (&name.database, &name.table);
    let columns = select::<ColumnRow>(connection, COLUMNS, names).await?;
    let columns = columns.into_iter().map(column).collect_vec();
    let parts = select::<IndexRow>(connection, UNIQUE_INDEXES, names).await?;
    let indexes = parts.chunk_by(|a, b| a.0 == b.0).collect_vec();
    let names_of = |index: &&[IndexRow]| -> Option<Vec<String>> {
        let is_not_null =
            |name: &String| columns.iter().any(|column| column.name == *name && column.not_null);
        index.iter().map(|part| part.1.clone().filter(is_not_null)).collect()
    };
    let primary = indexes.iter().find(|index| index[0].0 == "PRIMARY");
    let unique = indexes.iter().filter(|index| primary.is_none() && names_of(index).is_some());
    let unique = unique.sorted_by_key(|index| index.len()).collect_vec();
    let key_index = primary.or(unique.first().copied());
    let has_prefix_key = key_index.is_some_and(|index| index.iter().any(|part| part.2 || part.3));
    let definition = MysqlDefinition {
        key: primary.and_then(names_of).unwrap_or_default(),
        unique_keys: unique.into_iter().filter_map(names_of).collect(),
        hashes: indexes.iter().filter(|index| index[0].2).count(),
        comment: comment.filter(|comment| !comment.is_empty()),
        columns,
        ..MysqlDefinition::default()
    };
    let (rows, bytes) = (rows.unwrap_or(0), bytes.unwrap_or(0));
    let found = DescribedTable { definition, has_prefix_key, rows, bytes, kind, engine };
    Ok(Some(found).filter(|found| !found.definition.columns.is_empty()))
}

fn column((name, declared, charset, nullable, comment): ColumnRow) -> MysqlColumn {
    MysqlColumn {
        name,
        declared: String::from_utf8_lossy(&declared).into_owned(),
        charset,
        not_null: nullable == "NO",
        comment: Some(comment).filter(|comment| !comment.is_empty()),
        logged_labels: false,
    }
}

impl DescribedTable {
    /// Gives the table's layout, or refuses the table: if it has no consistent read, if it logs
    /// rows that queries do not show, or if our grant covers only some columns, since the server
    /// then hides the others.
    pub async fn check(
        self,
        name: &SourceName,
        link: &MysqlLink,
        connection: &mut Conn,
    ) -> Result<MysqlLayout> {
        if self.kind == "SYSTEM VERSIONED" {
            return plan_err!(
                "cannot sync {name}, which is system-versioned: leave it out with EXCLUDING TABLE"
            );
        }
        if let Some(engine) = self.engine.filter(|engine| engine != "InnoDB") {
            return plan_err!(
                "cannot sync {name}, whose engine {engine} has no consistent read: run ALTER TABLE {} \
                 ENGINE=InnoDB, or leave it out with EXCLUDING TABLE",
                quote_table(name)
            );
        }
        // SHOW CREATE TABLE fails without a grant on the whole table, and unlike a query it does
        // not queue behind a DDL.
        run(connection, &format!("SHOW CREATE TABLE {}", quote_table(name))).await?;
        MysqlLayout::new(name, self.definition, &link.conversion)
    }
}
