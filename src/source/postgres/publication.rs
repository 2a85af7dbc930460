//! The publication, which says whose changes the server decodes.
//!
//! A table joins it only as its first copy begins. So a synced table that is not in it has missed
//! changes, and is never just added again.

use std::collections::HashSet;

use datafusion::common::{Result, plan_err};

use super::connect::{Connection, quote, quote_table};
use crate::source::SourceName;

const EXISTS: &str = "SELECT FROM pg_publication WHERE pubname::text = $1";
const IS_PARTIAL: &str = "SELECT FROM pg_publication WHERE pubname::text = $1 \
    AND NOT (pubinsert AND pubupdate AND pubdelete AND pubtruncate \
        AND (pubviaroot OR (SELECT relkind <> 'p' FROM pg_class WHERE oid = $2)))";
/// Through JSON, because servers before version 15 lack these two columns.
const IS_FILTERED: &str = "SELECT FROM pg_publication p JOIN pg_publication_rel r ON r.prpubid = p.oid \
    WHERE p.pubname::text = $1 AND r.prrelid = $2 \
        AND coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL";
const MEMBERS: &str = "SELECT t.relid FROM pg_publication p, pg_get_publication_tables(p.pubname::text) t \
    WHERE p.pubname::text = $1";
const MAY_ADD: &str = "SELECT FROM pg_class WHERE oid = $2 AND pg_has_role(relowner, 'USAGE') \
    AND coalesce((SELECT pg_has_role(pubowner, 'USAGE') FROM pg_publication WHERE pubname::text = $1), \
        has_database_privilege(current_database(), 'CREATE'))";

pub struct Publication {
    pub name: String,
}

impl Publication {
    pub async fn exists(&self, connection: &Connection) -> Result<bool> {
        connection.finds(EXISTS, &[&self.name]).await
    }

    pub async fn create(&self, connection: &Connection) -> Result<()> {
        let name = quote(&self.name);
        connection
            .run(&format!("CREATE PUBLICATION {name} WITH (publish_via_partition_root)"))
            .await
    }

    /// The OIDs of its tables.
    pub async fn members(&self, connection: &Connection) -> Result<HashSet<u32>> {
        Ok(connection
            .select(MEMBERS, &[&self.name], |row| row.try_get(0))
            .await?
            .into_iter()
            .collect())
    }

    /// Refuses a publication that someone made to leave out some of the table's changes.
    pub async fn check_complete(
        &self,
        connection: &Connection,
        table: &SourceName,
        oid: u32,
    ) -> Result<()> {
        for query in [IS_PARTIAL, IS_FILTERED] {
            if connection.finds(query, &[&self.name, &oid]).await? {
                return plan_err!(
                    "the publication {} leaves out changes of {table}: it must publish insert, \
                     update, delete and truncate, have publish_via_partition_root, and filter no \
                     row or column",
                    self.name
                );
            }
        }
        Ok(())
    }

    pub async fn check_may_add(
        &self,
        connection: &Connection,
        table: &SourceName,
        oid: u32,
    ) -> Result<()> {
        if connection.finds(MAY_ADD, &[&self.name, &oid]).await? {
            return Ok(());
        }
        plan_err!(
            "cannot add {table} to the publication {}, which takes owning the table and GRANT \
             CREATE ON DATABASE. Or have its owner run CREATE PUBLICATION p FOR TABLE {} WITH \
             (publish_via_partition_root), and set 'publication.name' = 'p'",
            self.name,
            quote_table(table)
        )
    }

    pub async fn add(&self, connection: &Connection, table: &SourceName, oid: u32) -> Result<()> {
        if self.members(connection).await?.contains(&oid) {
            return Ok(());
        }
        let (name, table) = (quote(&self.name), quote_table(table));
        connection.run(&format!("ALTER PUBLICATION {name} ADD TABLE ONLY {table}")).await
    }
}
