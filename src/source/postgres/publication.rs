//! The publication, which says whose changes the server decodes. A table joins it as it is read.

use datafusion::common::Result;
use tokio_postgres::Row;

use super::connect::{PostgresConnection, literal, quote, quote_table};
use crate::source::SourceName;

/// The comment that tells a publication that a sync has made from one that it was given.
const COMMENT: &str = "made by datafusion-paimon";
/// Gives one row even if there is no such publication. `pubgencols` is read through JSON, because
/// servers before version 18 lack that column.
const FACTS: &str = "SELECT p.oid, NOT (pubinsert AND pubupdate AND pubdelete AND pubtruncate), pubviaroot, \
        to_jsonb(p) ->> 'pubgencols' = 's', obj_description(p.oid, 'pg_publication') = $2, \
        current_setting('server_version_num')::int >= 180000, \
        NOT pg_is_in_recovery() AND coalesce(pg_has_role(pubowner, 'USAGE'), \
            has_database_privilege(current_database(), 'CREATE')) \
    FROM (SELECT) one LEFT JOIN pg_publication p ON pubname::text = $1";

/// A publication's settings. If it does not exist yet, they are those that we will create it with.
#[derive(Clone, Debug, Default)]
pub struct Publication {
    pub name: String,
    /// Whether the name is the one that we derive, rather than the option `publication.name`.
    pub has_default_name: bool,
    pub oid: Option<u32>,
    /// Whether it leaves out a kind of change.
    pub is_partial: bool,
    pub is_by_root: bool,
    /// Whether it sends stored generated columns.
    pub has_generated: bool,
    /// Whether the server refuses an update whose replica identity has a column that is not sent.
    pub checks_generated: bool,
    pub is_ours_to_change: bool,
    is_made_by_us: bool,
}

impl Publication {
    pub async fn refresh(&mut self, connection: &PostgresConnection) -> Result<()> {
        let read = |row: &Row| {
            let flag = |column| row.try_get::<_, Option<bool>>(column);
            let (oid, checks_generated) = (row.try_get::<_, Option<u32>>(0)?, row.try_get(5)?);
            Ok(Self {
                oid,
                is_partial: flag(1)?.unwrap_or(false),
                is_by_root: flag(2)?.unwrap_or(true),
                has_generated: flag(3)?.unwrap_or(checks_generated),
                is_made_by_us: flag(4)?.unwrap_or(false) || self.has_default_name,
                checks_generated,
                is_ours_to_change: row.try_get(6)?,
                ..self.clone()
            })
        };
        if let Some(found) = connection.select(FACTS, &[&self.name, &COMMENT], read).await?.pop() {
            *self = found;
        }
        Ok(())
    }

    /// Makes a publication that we created send generated columns, without which version 18 may
    /// refuse updates.
    pub async fn send_generated_columns(&mut self, connection: &PostgresConnection) -> Result<()> {
        if self.checks_generated
            && !self.has_generated
            && self.is_made_by_us
            && self.is_ours_to_change
        {
            let name = quote(&self.name);
            connection
                .run(&format!("ALTER PUBLICATION {name} SET (publish_generated_columns = stored)"))
                .await?;
            self.has_generated = true;
        }
        Ok(())
    }

    pub async fn create(&mut self, connection: &PostgresConnection) -> Result<()> {
        let (name, comment) = (quote(&self.name), literal(COMMENT));
        let generated =
            if self.has_generated { ", publish_generated_columns = stored" } else { "" };
        let create =
            format!("CREATE PUBLICATION {name} WITH (publish_via_partition_root{generated})");
        connection.run(&format!("{create}; COMMENT ON PUBLICATION {name} IS {comment}")).await?;
        self.refresh(connection).await
    }

    /// Drops the publication if we created it. One that we were given may have other readers.
    pub async fn remove(&self, connection: &PostgresConnection) -> Result<()> {
        if !self.is_made_by_us {
            return Ok(());
        }
        connection.run(&format!("DROP PUBLICATION IF EXISTS {}", quote(&self.name))).await
    }

    pub async fn add(&self, connection: &PostgresConnection, table: &SourceName) -> Result<()> {
        let (name, table) = (quote(&self.name), quote_table(table));
        connection.run(&format!("ALTER PUBLICATION {name} ADD TABLE ONLY {table}")).await
    }

    /// Takes a table out of a publication that we created, because the server refuses its updates
    /// while it is published. If the table is locked, the next poll tries again.
    pub async fn release(&self, connection: &PostgresConnection, table: &SourceName) {
        let (name, quoted) = (quote(&self.name), quote_table(table));
        let drop = format!(
            "SET LOCAL lock_timeout = 100; ALTER PUBLICATION {name} DROP TABLE ONLY {quoted}"
        );
        if self.is_made_by_us
            && let Err(error) = connection.run(&drop).await
        {
            log::debug!("{table} is still in the publication {name}: {error}");
        }
    }
}
