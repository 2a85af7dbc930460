//! The first copy: a read of the snapshot that a temporary slot exports, whose place in the log is
//! therefore known exactly.

use std::pin::pin;

use datafusion::common::{Result, exec_datafusion_err, exec_err};
use futures::TryStreamExt;
use itertools::Itertools;
use pgwire_replication::{Lsn, ReplicationClient};

use super::connect::{Connection, failure, quote, quote_table, replication_failure};
use super::definition::{Definition, Layout};
use super::dictionary::{check_table, describe};
use super::session::Session;
use crate::source::{Offset, Op, Sink, SourceName, transient};

const ATTEMPTS: usize = 5;

/// The catalogs are read as of the snapshot, while the functions answer for today. After TRUNCATE
/// or a rewriting ALTER, an older snapshot would see the table as empty.
const IS_CHANGED: &str = "SELECT WHERE $1::oid <> $2::text::regclass::oid \
    UNION ALL SELECT FROM pg_class \
        WHERE (oid = $1 OR oid IN (SELECT relid FROM pg_partition_tree($1))) \
            AND relfilenode <> coalesce(pg_relation_filenode(oid), 0) \
    UNION ALL SELECT FROM pg_attribute \
        WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped AND attname::text <> \
            (pg_identify_object_as_address('pg_class'::regclass, attrelid, attnum)).object_names[3]";
const IS_PARTITIONED: &str = "SELECT FROM pg_class WHERE oid = $1 AND relkind = 'p'";

pub async fn copy(session: &mut Session, name: &SourceName, sink: &mut Sink) -> Result<()> {
    for _ in 0..ATTEMPTS {
        let control = &session.inspector.connection;
        let Some(definition) = describe(control, name).await? else { break };
        check_table(control, name, definition.oid).await?;
        session.publication.add(control, name, definition.oid).await?;
        let (reader, position) = begin_snapshot(session).await?;
        if pin(&reader, name, &definition).await? {
            read(&reader, &session.inspector.lay_out(name, definition).await?, sink).await?;
            return sink.commit(position).await;
        }
    }
    Err(transient(format!("{name} was dropped or altered as its first copy began")))
}

async fn begin_snapshot(session: &Session) -> Result<(Connection, Offset)> {
    let slot = format!("paimon_copy_{}", uuid::Uuid::new_v4().simple());
    let mut exporter = ReplicationClient::connect_gated(session.replication())
        .await
        .map_err(replication_failure)?;
    let create =
        format!("CREATE_REPLICATION_SLOT {slot} TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT");
    let reply = exporter.simple_query(&create).await.map_err(replication_failure)?;
    let field = |index: usize| str::from_utf8(reply.first()?.get(index)?.as_ref()?).ok();
    let (Some(position), Some(snapshot)) =
        (field(1).and_then(|lsn| Lsn::parse(lsn).ok()), field(2))
    else {
        return exec_err!("PostgreSQL exported no snapshot for the first copy");
    };
    let reader = session.inspector.database.connect().await?;
    let snapshot = snapshot.replace('\'', "''");
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
    reader.run(&format!("SET TRANSACTION SNAPSHOT '{snapshot}'")).await?;
    // Slots are few, and the next table wants one at once.
    exporter
        .simple_query(&format!("DROP_REPLICATION_SLOT {slot}"))
        .await
        .map_err(replication_failure)?;
    Ok((reader, Offset(0, position.as_u64())))
}

/// Holds off DDL on the table. False if one came between its description and now.
async fn pin(reader: &Connection, name: &SourceName, definition: &Definition) -> Result<bool> {
    let table = quote_table(name);
    reader.run(&format!("LOCK TABLE {table} IN ACCESS SHARE MODE")).await?;
    Ok(describe(reader, name).await?.as_ref() == Some(definition)
        && !reader.finds(IS_CHANGED, &[&definition.oid, &table]).await?)
}

async fn read(reader: &Connection, layout: &Layout, sink: &mut Sink) -> Result<()> {
    let Layout { definition, schema, codecs } = layout;
    // Tables that inherit from this one are synced by their own names. Partitions are not.
    let only = if reader.finds(IS_PARTITIONED, &[&definition.oid]).await? { "" } else { "ONLY" };
    let columns = schema.columns.iter().map(|column| quote(&column.name)).join(", ");
    let query =
        format!("COPY (SELECT {columns} FROM {only} {}) TO STDOUT", quote_table(&schema.name));
    let mut lines = pin!(reader.0.copy_out(&query).await.map_err(failure)?);
    let mut scratch = Vec::new();
    sink.set_time(0);
    sink.rows(schema);
    // The server sends each row in a message of its own.
    while let Some(line) = lines.try_next().await.map_err(failure)? {
        let mut fields =
            line.strip_suffix(b"\n").into_iter().flat_map(|line| line.split(|byte| *byte == b'\t'));
        let mut rows = sink.rows(schema);
        for (codec, out) in codecs.iter().zip(rows.columns()) {
            match fields
                .next()
                .ok_or_else(|| exec_datafusion_err!("PostgreSQL sent a short row"))?
            {
                b"\\N" => out.null(),
                field => codec.push(unescape(field, &mut scratch), out),
            }
        }
        rows.end(Op::Insert);
        if sink.is_full() {
            sink.spill().await?;
        }
    }
    Ok(())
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
