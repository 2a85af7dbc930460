//! Reads a table for a first copy, a repair or a verification: range by range, or in one snapshot.
//!
//! The ranges are of the key. Ranges of `ctid` would miss rows that move, and each would take a
//! whole scan in PostgreSQL 13.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use datafusion::common::{Result, exec_datafusion_err, exec_err, plan_err};
use futures::TryStreamExt;
use itertools::Itertools;
use parking_lot::Mutex;
use pgwire_replication::Lsn;

use super::connect::{PostgresConnection, PostgresDatabase, failure, literal, quote, quote_table};
use super::definition::{Inspector, PostgresLayout};
use super::dictionary::DescribedRelation;
use super::publication::Publication;
use super::replication::Replication;
use crate::source::database::{KeyBound, ReadFacts, ReadSpan, TableRead, TableReader};
use crate::source::{Offset, Op, Sink, SourceName, transient};

/// Gives a row if the table was replaced, truncated or rewritten since the snapshot, which would
/// then see it as empty. The query reads the catalogs as of the snapshot, while the functions that
/// it calls answer for the present.
const IS_CHANGED: &str = "SELECT WHERE $1::oid <> $2::text::regclass::oid \
    UNION ALL SELECT FROM pg_class \
        WHERE (oid = $1 OR oid IN (SELECT relid FROM pg_partition_tree($1))) \
            AND relfilenode <> coalesce(pg_relation_filenode(oid), 0)";
/// The transactions that have written to the tables, or only those of them that are prepared.
const WRITERS: &str = "SELECT DISTINCT virtualtransaction FROM pg_locks \
    WHERE relation = ANY ($1) AND granted AND (pid IS NULL OR NOT $2) \
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) \
        AND mode NOT IN ('AccessShareLock', 'RowShareLock', 'ShareUpdateExclusiveLock')";
const POLL: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_secs(10);
/// The first OID of user-defined types, whose comparison operators may not agree with their sort
/// order.
const FIRST_OWN_TYPE: u32 = 16384;

/// Opens the tables of one database for reading, and adds them to the publication.
pub struct PostgresReader {
    pub database: PostgresDatabase,
    pub publication: Publication,
    pub as_text: bool,
    pub is_named: bool,
}

#[async_trait]
impl TableReader for PostgresReader {
    async fn open(&self, name: &SourceName) -> Result<Arc<dyn TableRead>> {
        let mut inspector = Inspector::connect(&self.database, self.as_text).await?;
        let mut publication = self.publication.clone();
        publication.refresh(&inspector.connection).await?;
        let Some(table) = inspector.describe(name, &publication).await? else {
            return Err(transient(format!("{name} was dropped as it was to be read")));
        };
        if let Some(obstacle) = table.obstacle(&publication, self.is_named) {
            return plan_err!("{}", obstacle.reason());
        }
        if table.membership.is_none() {
            publication.add(&inspector.connection, name).await?;
        }
        await_writers(&inspector.connection, &table).await?;
        let layout = inspector.lay_out(name, table.definition(&publication)).await?;
        let is_built_in = |name: &String| {
            layout
                .definition
                .columns
                .iter()
                .any(|column| column.name == *name && column.type_oid < FIRST_OWN_TYPE)
        };
        let (key, (rows, bytes)) = (layout.schema.key(), table.size());
        let facts = ReadFacts {
            schema: Arc::clone(&layout.schema),
            has_ranges: !key.is_empty() && key.iter().all(is_built_in),
            is_new_to_log: table.membership.is_none(),
            rows,
            bytes,
        };
        // Tables that inherit from this one are synced by their own names. Partitions are not.
        let from =
            format!("{}{}", if table.is_partitioned { "" } else { "ONLY " }, quote_table(name));
        let (database, idle) = (self.database.clone(), Mutex::new(vec![inspector.connection]));
        Ok(Arc::new(PostgresRead { database, facts, layout, from, idle }))
    }
}

/// Waits for the open transactions that have written to the table, since a read and the log could
/// both miss their rows. The log lacks what they wrote before the table was published, and a commit
/// that is logged stays invisible while it waits for a standby. A transaction keeps its locks until
/// it is visible.
async fn await_writers(connection: &PostgresConnection, table: &DescribedRelation) -> Result<()> {
    let members = table.members.iter().map(|member| member.oid).collect_vec();
    let writers = async |only_prepared: bool| {
        connection
            .select(WRITERS, &[&members, &only_prepared], |row| row.try_get::<_, String>(0))
            .await
    };
    let mut warn_at = Some(Instant::now() + PATIENCE);
    // Preparing a transaction gives it another id.
    for only_prepared in [false, true] {
        let mut awaited = writers(only_prepared).await?;
        while !awaited.is_empty() {
            if warn_at.take_if(|due| *due < Instant::now()).is_some() {
                log::warn!(
                    "{} is read once the open transactions that have written to it end",
                    table.name
                );
            }
            tokio::time::sleep(POLL).await;
            let left = writers(only_prepared).await?;
            awaited.retain(|writer| left.contains(writer));
        }
    }
    Ok(())
}

struct PostgresRead {
    database: PostgresDatabase,
    facts: ReadFacts,
    layout: PostgresLayout,
    from: String,
    idle: Mutex<Vec<PostgresConnection>>,
}

#[async_trait]
impl TableRead for PostgresRead {
    fn facts(&self) -> &ReadFacts {
        &self.facts
    }

    async fn bound(&self, after: Option<&KeyBound>, rows: u64) -> Result<Option<KeyBound>> {
        let key = self.key();
        let texts = self
            .layout
            .schema
            .key()
            .iter()
            .map(|name| format!("concat({})", quote(name)))
            .join(", ");
        let query = format!(
            "SELECT ARRAY[{texts}] FROM (SELECT {key} FROM {} WHERE {} ORDER BY {key} LIMIT 1 OFFSET {}) last",
            self.from,
            self.condition(after, None),
            rows.saturating_sub(1)
        );
        let connection = self.connection().await?;
        let found = connection.select(&query, &[], |row| row.try_get(0)).await?.pop();
        self.idle.lock().push(connection);
        Ok(found.map(KeyBound))
    }

    async fn read_range(
        &self,
        after: Option<&KeyBound>,
        last: Option<&KeyBound>,
        sink: &mut Sink,
    ) -> Result<()> {
        let connection = self.connection().await?;
        connection.run("BEGIN READ ONLY").await?;
        self.push(connection, &self.condition(after, last), sink).await
    }

    /// Creates a temporary slot, since only a slot can tell a snapshot's place in the log.
    async fn read_snapshot(&self, _exact: bool, sink: &mut Sink) -> Result<ReadSpan> {
        let slot = format!("paimon_copy_{}", uuid::Uuid::new_v4().simple());
        let mut exporter = Replication::connect(&self.database).await?;
        let create =
            format!("CREATE_REPLICATION_SLOT {slot} TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT");
        let reply = exporter.query(&create).await?;
        let (Some(Ok(position)), Some(snapshot)) =
            (reply.get(1).map(|lsn| Lsn::parse(lsn)), reply.get(2))
        else {
            return exec_err!("PostgreSQL exported no snapshot of {}", self.from);
        };
        let connection = self.connection().await?;
        connection.run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
        connection.run(&format!("SET TRANSACTION SNAPSHOT {}", literal(snapshot))).await?;
        // Dropped at once, because a server has few slots and the next table may need one.
        exporter.query(&format!("DROP_REPLICATION_SLOT {slot}")).await?;
        self.push(connection, "true", sink).await?;
        let offset = Offset(0, position.as_u64());
        Ok(ReadSpan { from: offset, to: offset })
    }
}

impl PostgresRead {
    async fn connection(&self) -> Result<PostgresConnection> {
        let idle = self.idle.lock().pop();
        match idle {
            Some(connection) => Ok(connection),
            None => self.database.connect().await,
        }
    }

    fn key(&self) -> String {
        self.layout.schema.key().iter().map(|name| quote(name)).join(", ")
    }

    fn condition(&self, after: Option<&KeyBound>, last: Option<&KeyBound>) -> String {
        let compare = |(bound, operator): (Option<&KeyBound>, &str)| {
            Some(format!(
                "({}) {operator} ({})",
                self.key(),
                bound?.0.iter().map(|value| literal(value)).join(", ")
            ))
        };
        [(after, ">"), (last, "<=")]
            .into_iter()
            .filter_map(compare)
            .chain(["true".into()])
            .join(" AND ")
    }

    /// Pushes the rows that meet the condition, then commits the connection's open transaction.
    async fn push(
        &self,
        connection: PostgresConnection,
        condition: &str,
        sink: &mut Sink,
    ) -> Result<()> {
        let (PostgresLayout { definition, schema, codecs }, from) = (&self.layout, &self.from);
        // The lock that any query takes, but taken first, so that the table cannot change after the
        // check.
        connection.run(&format!("LOCK TABLE {from} IN ACCESS SHARE MODE")).await?;
        if connection.finds(IS_CHANGED, &[&definition.oid, &quote_table(&schema.name)]).await? {
            return Err(transient(format!("{} was replaced as it was to be read", schema.name)));
        }
        let columns = schema.columns.iter().map(|column| quote(&column.name)).join(", ");
        let query = format!("COPY (SELECT {columns} FROM {from} WHERE {condition}) TO STDOUT");
        let PostgresConnection { client, watchdog } = &connection;
        let mut lines = pin!(watchdog.guard(client.copy_out(&query)).await?.map_err(failure)?);
        let mut scratch = Vec::new();
        // The server sends each row in a message of its own.
        while let Some(line) = watchdog.guard(lines.try_next()).await?.map_err(failure)? {
            let mut fields = line
                .strip_suffix(b"\n")
                .into_iter()
                .flat_map(|line| line.split(|byte| *byte == b'\t'));
            // Escapes are searched for once in the row, which is faster than in each short field.
            let (mut rows, has_escapes) = (sink.rows(schema), line.contains(&b'\\'));
            for (codec, out) in codecs.iter().zip(rows.columns()) {
                match fields
                    .next()
                    .ok_or_else(|| exec_datafusion_err!("PostgreSQL sent a short row"))?
                {
                    b"\\N" => out.null(),
                    field if has_escapes => codec.push(unescape(field, &mut scratch), out),
                    field => codec.push(field, out),
                }
            }
            rows.end(Op::Insert);
            if sink.is_full() {
                sink.spill().await?;
            }
        }
        connection.run("COMMIT").await?;
        self.idle.lock().push(connection);
        Ok(())
    }
}

fn unescape<'a>(field: &'a [u8], scratch: &'a mut Vec<u8>) -> &'a [u8] {
    if !field.contains(&b'\\') {
        return field;
    }
    scratch.clear();
    let mut bytes = field.iter().copied();
    while let Some(byte) = bytes.next() {
        scratch.push(match (byte == b'\\').then(|| bytes.next()).flatten() {
            Some(b'b') => 0x08,
            Some(b'f') => 0x0c,
            Some(b'n') => b'\n',
            Some(b'r') => b'\r',
            Some(b't') => b'\t',
            Some(b'v') => 0x0b,
            escaped => escaped.unwrap_or(byte),
        });
    }
    scratch
}
