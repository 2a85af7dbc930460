//! Asks the system catalogs which tables there are, and what they look like. It takes no lock.

use std::collections::BTreeMap;

use datafusion::common::{Result, exec_datafusion_err};
use itertools::Itertools;
use serde::Deserialize;
use tokio_postgres::Row;

use super::connect::PostgresConnection;
use super::definition::{PostgresColumn, PostgresDefinition};
use super::fingerprint::Fingerprint;
use super::publication::Publication;
use crate::source::{Selector, SourceName};

const SCHEMAS: &str = "SELECT nspname FROM pg_namespace \
    WHERE nspname !~ '^pg_' AND nspname <> 'information_schema' ORDER BY 1";
const NAMES: &str = "SELECT n.nspname, c.relname, c.oid, c.relispartition \
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace \
    WHERE c.relkind IN ('r', 'p') AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema' \
        AND n.nspname::text = coalesce($1, n.nspname::text) \
        AND c.relname::text = coalesce($2, c.relname::text) \
    ORDER BY 1, 2";
const TABLES: &str = include_str!("tables.sql");

/// A table as the system catalogs show it now. `tables.sql` builds it as JSON.
#[derive(Clone, Debug, Deserialize)]
pub struct DescribedRelation {
    pub name: SourceName,
    pub oid: u32,
    comment: Option<String>,
    pub is_partitioned: bool,
    pub is_readable: bool,
    pub is_owned: bool,
    /// Whether row-level security applies to us.
    pub hides_rows: bool,
    /// Changes whenever the table leaves the publication, or the publication's options change.
    pub membership: Option<String>,
    pub is_filtered: bool,
    /// The tables that inherit from it, and are no partitions.
    pub heirs: Vec<String>,
    /// The columns in the order of their numbers, dropped ones included.
    pub attributes: Vec<Attribute>,
    /// The unique indexes over whole columns.
    pub indexes: Vec<Index>,
    /// The table itself, then its partitions of every level.
    pub members: Vec<TreeMember>,
}

/// A column as `pg_attribute` shows it.
#[derive(Clone, Debug, Deserialize)]
pub struct Attribute {
    #[serde(flatten)]
    pub column: PostgresColumn,
    pub is_dropped: bool,
    /// Empty, `s` if it is stored, or `v` if it is virtual.
    pub generated: String,
    /// Changes with every ALTER of the column.
    pub version: String,
    /// Whether adding the column gave the existing rows a value.
    pub is_filled: bool,
    /// Changes when the labels or fields of the column's type do.
    pub spelling: Option<i32>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Index {
    pub oid: u32,
    numbers: Vec<usize>,
    pub is_primary: bool,
    pub is_immediate: bool,
    is_identity: bool,
}

/// A table, or one of its partitions.
#[derive(Clone, Debug, Deserialize)]
pub struct TreeMember {
    pub oid: u32,
    pub name: String,
    pub file: u32,
    pub attached: Option<String>,
    pub holds_rows: bool,
    pub is_logged: bool,
    pub is_full: bool,
    pub has_identity: bool,
    /// Whether it was created as a partition and never rewritten, so that the log has all its rows.
    pub was_born_attached: bool,
    rows: u64,
    bytes: u64,
}

pub async fn schemas(connection: &PostgresConnection) -> Result<Vec<String>> {
    connection.select(SCHEMAS, &[], |row| row.try_get(0)).await
}

/// A partition's rows come under its parent's name, so no pattern selects it.
pub async fn names(
    connection: &PostgresConnection,
    selector: &Selector,
) -> Result<Vec<(SourceName, u32)>> {
    let read = |row: &Row| {
        let name = SourceName { database: row.try_get(0)?, table: row.try_get(1)? };
        let is_selected = selector.matches(&name.database, &name.table)
            && (!row.try_get(3)? || selector.table.exact().is_some());
        Ok(is_selected.then_some((name, row.try_get(2)?)))
    };
    let exact = [&selector.database.exact(), &selector.table.exact()];
    Ok(connection.select(NAMES, &[exact[0], exact[1]], read).await?.into_iter().flatten().collect())
}

pub async fn describe(
    connection: &PostgresConnection,
    selector: &Selector,
    publication: &str,
) -> Result<BTreeMap<SourceName, DescribedRelation>> {
    let oids = names(connection, selector).await?.into_iter().map(|(_, oid)| oid).collect_vec();
    let texts = connection
        .select(TABLES, &[&oids, &publication], |row| row.try_get::<_, String>(0))
        .await?;
    let tables = texts.iter().map(|text| serde_json::from_str::<DescribedRelation>(text));
    let tables =
        tables.filter_ok(|table| selector.matches(&table.name.database, &table.name.table));
    let tables = tables.map_ok(|table| (table.name.clone(), table)).try_collect();
    tables
        .map_err(|error| exec_datafusion_err!("PostgreSQL described a table unexpectedly: {error}"))
}

impl DescribedRelation {
    pub fn definition(&self, publication: &Publication) -> PostgresDefinition {
        // A read leaves out the same columns as the log does.
        let is_sent = |attribute: &&Attribute| {
            !attribute.is_dropped
                && (attribute.generated.is_empty()
                    || attribute.generated == "s" && publication.has_generated)
        };
        let columns =
            self.attributes.iter().filter(is_sent).map(|attribute| attribute.column.clone());
        let names_of = |index: &Index| -> Vec<String> {
            self.attributes_of(index).map(|attribute| attribute.column.name.clone()).collect()
        };
        let primary = self.indexes.iter().find(|index| index.is_primary);
        let identity = self.indexes.iter().filter(|index| index.is_identity);
        let identity = identity.flat_map(|index| index.numbers.iter().sorted());
        let identity = identity
            .filter_map(|number| Some(self.attributes.get(number - 1)?.column.name.clone()));
        let is_full = self.members.first().is_some_and(|table| table.is_full);
        PostgresDefinition {
            oid: self.oid,
            columns: columns.collect(),
            key: primary.map(names_of).unwrap_or_default(),
            unique_keys: self.keys().filter(|_| primary.is_none()).map(names_of).collect(),
            identity: (!is_full).then(|| identity.collect()),
            has_partial_member: is_full
                && self.members.iter().any(|member| member.holds_rows && !member.is_full),
            comment: self.comment.clone(),
            fingerprint: Some(Fingerprint::of(self)),
        }
    }

    /// The indexes that can serve as the target's key: the primary key, or else any whose old
    /// values the log has.
    pub fn keys(&self) -> impl Iterator<Item = &Index> {
        let has_primary = self.indexes.iter().any(|index| index.is_primary);
        let is_full = self.members.first().is_some_and(|table| table.is_full);
        self.indexes.iter().filter(move |index| match has_primary {
            true => index.is_primary,
            false => {
                let is_plain = |attribute: &Attribute| {
                    attribute.column.not_null && attribute.generated.is_empty()
                };
                index.is_immediate
                    && (is_full || index.is_identity)
                    && self.attributes_of(index).all(is_plain)
            }
        })
    }

    fn attributes_of(&self, index: &Index) -> impl Iterator<Item = &Attribute> {
        index.numbers.iter().filter_map(|number| self.attributes.get(number.checked_sub(1)?))
    }

    /// The server's estimates of its rows and bytes.
    pub fn size(&self) -> (u64, u64) {
        let holders = self.members.iter().filter(|member| member.holds_rows);
        holders.fold((0, 0), |(rows, bytes), member| (rows + member.rows, bytes + member.bytes))
    }
}
