//! Asks the system catalogs which tables there are, and what they look like.

use datafusion::common::{Result, plan_err};
use tokio_postgres::Row;

use super::connect::{Connection, quote_table};
use super::definition::{Column, Definition};
use crate::source::SourceName;

const SCHEMAS: &str = "SELECT nspname FROM pg_namespace \
    WHERE nspname !~ '^pg_' AND nspname <> 'information_schema' ORDER BY 1";
const TABLES: &str = "SELECT n.nspname, c.relname, c.oid, c.relispartition, \
        EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary) \
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace \
    WHERE c.relkind IN ('r', 'p') AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema' \
        AND n.nspname::text = coalesce($1, n.nspname::text) \
    ORDER BY 1, 2";
const TABLE: &str = "SELECT c.oid, c.relreplident = 'f', obj_description(c.oid, 'pg_class'), \
        ARRAY(SELECT a.attname::text \
            FROM pg_index i, unnest(i.indkey) WITH ORDINALITY k (number, place), pg_attribute a \
            WHERE i.indrelid = c.oid AND i.indisprimary AND k.place <= i.indnkeyatts \
                AND a.attrelid = c.oid AND a.attnum = k.number ORDER BY k.place), \
        ARRAY(SELECT a.attname::text FROM pg_index i, pg_attribute a \
            WHERE i.indexrelid = pg_get_replica_identity_index(c.oid) AND a.attrelid = c.oid \
                AND a.attnum = ANY (i.indkey[0:i.indnkeyatts - 1]) ORDER BY a.attnum) \
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace \
    WHERE n.nspname::text = $1 AND c.relname::text = $2 AND c.relkind IN ('r', 'p')";
/// The log leaves out generated columns, so the first copy does too.
const COLUMNS: &str = "SELECT attname, atttypid, atttypmod, attndims > 1, attnotnull, \
        atthasdef OR attidentity <> '', col_description(attrelid, attnum) \
    FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped \
        AND attgenerated = '' ORDER BY attnum";
/// A table and its partitions: whether each is logged, and has a fit replica identity.
const MEMBERS: &str = "SELECT c.oid::regclass::text, c.relpersistence = 'p' AND c.relkind <> 'f', \
        c.relreplident = 'f' OR (root.relreplident <> 'f' AND pg_get_replica_identity_index(c.oid) IS NOT NULL) \
    FROM pg_class root, pg_class c \
    WHERE root.oid = $1 AND (c.oid = $1 OR c.oid IN (SELECT relid FROM pg_partition_tree($1) WHERE isleaf))";
const DEFERRABLE_KEY: &str =
    "SELECT FROM pg_index WHERE indrelid = $1 AND indisprimary AND NOT indimmediate";

pub struct Listed {
    pub name: SourceName,
    pub oid: u32,
    pub is_partition: bool,
    pub has_key: bool,
}

pub async fn schemas(connection: &Connection) -> Result<Vec<String>> {
    connection.select(SCHEMAS, &[], |row| row.try_get(0)).await
}

/// The tables of one schema, or of all.
pub async fn tables(connection: &Connection, schema: Option<&str>) -> Result<Vec<Listed>> {
    let read = |row: &Row| {
        Ok(Listed {
            name: SourceName { database: row.try_get(0)?, table: row.try_get(1)? },
            oid: row.try_get(2)?,
            is_partition: row.try_get(3)?,
            has_key: row.try_get(4)?,
        })
    };
    connection.select(TABLES, &[&schema], read).await
}

pub async fn describe(connection: &Connection, name: &SourceName) -> Result<Option<Definition>> {
    let read = |row: &Row| {
        Ok(Definition {
            oid: row.try_get(0)?,
            columns: Vec::new(),
            comment: row.try_get(2)?,
            key: row.try_get(3)?,
            identity: if row.try_get(1)? { None } else { Some(row.try_get(4)?) },
        })
    };
    let Some(table) = connection.select(TABLE, &[&name.database, &name.table], read).await?.pop()
    else {
        return Ok(None);
    };
    Ok(Some(Definition {
        columns: connection.select(COLUMNS, &[&table.oid], column).await?,
        ..table
    }))
}

fn column(row: &Row) -> Result<Column, tokio_postgres::Error> {
    Ok(Column {
        name: row.try_get(0)?,
        type_oid: row.try_get(1)?,
        modifier: row.try_get(2)?,
        is_matrix: row.try_get(3)?,
        not_null: row.try_get(4)?,
        has_default: row.try_get(5)?,
        comment: row.try_get(6)?,
    })
}

/// Refuses a table that we may not read, or that must not be published as it is.
pub async fn check_table(connection: &Connection, name: &SourceName, oid: u32) -> Result<()> {
    connection.run(&format!("SELECT * FROM {} LIMIT 0", quote_table(name))).await?;
    // Two rows may then share a key for a while, and the target would keep only one of them.
    if connection.finds(DEFERRABLE_KEY, &[&oid]).await? {
        return plan_err!(
            "cannot sync {name}, because its primary key is DEFERRABLE: create the key again \
             without that, or leave the table out with EXCLUDING TABLE"
        );
    }
    let read = |row: &Row| {
        Ok((row.try_get::<_, String>(0)?, row.try_get::<_, bool>(1)?, row.try_get::<_, bool>(2)?))
    };
    for (member, is_logged, has_identity) in connection.select(MEMBERS, &[&oid], read).await? {
        if !is_logged {
            return plan_err!(
                "cannot sync {name}, because the changes of {member} are not logged: run ALTER \
                 TABLE {member} SET LOGGED, or leave it out with EXCLUDING TABLE"
            );
        }
        // Publishing it anyway would make the application's own updates and deletes fail.
        if !has_identity {
            return plan_err!(
                "cannot sync {name}, because the log would not identify the old rows of {member}: \
                 run ALTER TABLE {member} REPLICA IDENTITY FULL"
            );
        }
    }
    Ok(())
}
