//! The first copy: a consistent read whose place in the log is known exactly.

use std::time::Duration;

use datafusion::common::{Result, exec_err};
use itertools::Itertools;
use log::warn;
use mysql_async::prelude::Queryable;
use mysql_async::{BinaryProtocol, Conn, QueryResult, Row, Value};

use super::connect::{code_of, connect, failure, quote, quote_table, run, select};
use super::definition::Layout;
use super::server::{Server, file_number};
use super::{Session, dictionary};
use crate::source::{Offset, Op, Sink, SourceName, transient};

const ATTEMPTS: u32 = 5;
const LOCK_WAIT_TIMEOUT: u16 = 1205;
const DEFINITION_CHANGED: u16 = 1412;
/// Rows are converted a column at a time, in batches that stay in the cache.
const BATCH_ROWS: usize = 128;
const BATCH_BYTES: usize = 64 << 10;
const BEGIN: &str = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";

/// An open transaction. Tables share it, so that MySQL is locked once for them all.
pub struct Snapshot {
    connection: Conn,
    offset: Offset,
}

pub async fn copy(session: &mut Session, name: &SourceName, sink: &mut Sink) -> Result<()> {
    if dictionary::has_cascade(&mut session.connection, name).await? {
        warn!(
            "a foreign key of {name} cascades or sets NULL. The server does not log the rows that \
             this changes, so its target will miss them"
        );
    }
    for _ in 0..ATTEMPTS {
        let mut snapshot = match session.snapshot.take() {
            Some(snapshot) => snapshot,
            None => Snapshot::begin(connect(&session.endpoint).await?, &session.server).await?,
        };
        let is_readable = snapshot.pin(name).await?;
        let Some(definition) = dictionary::describe(&mut session.connection, name).await? else {
            return Err(transient(format!("{name} was dropped as its first copy began")));
        };
        // Columns that are the same before the snapshot and after it are those of the snapshot.
        let before = session.listed.insert(name.clone(), definition.clone());
        if is_readable && before.as_ref() == Some(&definition) {
            snapshot.read(&Layout::new(name, definition, &session.conversion)?, sink).await?;
            session.snapshot = Some(snapshot);
            return Ok(());
        }
    }
    Err(transient(format!("{name} keeps being altered as its first copy begins")))
}

impl Snapshot {
    async fn begin(mut connection: Conn, server: &Server) -> Result<Self> {
        let time_limit =
            if server.is_mariadb { "max_statement_time" } else { "max_execution_time" };
        run(&mut connection, &format!("SET {time_limit} = 0")).await?;
        run(&mut connection, "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ").await?;
        let offset = match server.is_mariadb {
            true => begin_unlocked(&mut connection).await?,
            false => begin_locked(&mut connection, server).await?,
        };
        run(&mut connection, "SET character_set_results = binary").await?;
        run(&mut connection, "SAVEPOINT unpinned").await?;
        Ok(Self { connection, offset })
    }

    /// Holds off DDL on the table. False if one has already put it out of this snapshot's reach.
    async fn pin(&mut self, name: &SourceName) -> Result<bool> {
        match self
            .connection
            .query_drop(format!("SELECT 1 FROM {} LIMIT 1", quote_table(name)))
            .await
        {
            Err(error) if code_of(&error) == Some(DEFINITION_CHANGED) => Ok(false),
            outcome => outcome.map(|()| true).map_err(failure),
        }
    }

    /// A prepared statement, because the text protocol prints FLOAT to six digits.
    async fn read(&mut self, layout: &Layout, sink: &mut Sink) -> Result<()> {
        let Layout { schema, codecs, .. } = layout;
        let columns = codecs
            .iter()
            .zip(&schema.columns)
            .map(|(codec, column)| codec.selection(quote(&column.name)));
        let query = format!("SELECT {} FROM {}", { columns }.join(", "), quote_table(&schema.name));
        let mut result = self.connection.exec_iter(query, ()).await.map_err(failure)?;
        sink.set_time(0);
        sink.rows(schema);
        let mut batch = Vec::with_capacity(BATCH_ROWS);
        loop {
            read_batch(&mut result, &mut batch).await?;
            if batch.is_empty() {
                break;
            }
            if batch.iter().any(|row| row.len() != codecs.len()) {
                return exec_err!("MySQL sent a row with other columns than it was asked for");
            }
            let mut rows = sink.rows(schema);
            for (index, (codec, out)) in codecs.iter().zip(rows.columns()).enumerate() {
                codec.push_all(batch.iter().filter_map(|row| row.as_ref(index)), out);
            }
            rows.end_several(Op::Insert, batch.len());
            sink.spill().await?;
        }
        run(&mut self.connection, "ROLLBACK TO SAVEPOINT unpinned").await?;
        sink.commit(self.offset).await
    }
}

/// Replaces `batch` by the next rows, or by none at the end.
async fn read_batch(
    result: &mut QueryResult<'_, '_, BinaryProtocol>,
    batch: &mut Vec<Row>,
) -> Result<()> {
    batch.clear();
    let mut bytes = 0;
    while batch.len() < BATCH_ROWS && bytes < BATCH_BYTES {
        let Some(row) = result.next().await.map_err(failure)? else { break };
        for index in 0..row.len() {
            if let Some(Value::Bytes(value)) = row.as_ref(index) {
                bytes += value.len();
            }
        }
        batch.push(row);
    }
    Ok(())
}

/// MariaDB knows the place in the log of a snapshot.
async fn begin_unlocked(connection: &mut Conn) -> Result<Offset> {
    run(connection, BEGIN).await?;
    let status =
        select::<(String, String)>(connection, "SHOW STATUS LIKE 'binlog_snapshot%'", ()).await?;
    let value =
        |suffix| status.iter().find(|(name, _)| name.ends_with(suffix)).map(|(_, value)| value);
    match (value("file"), value("position").and_then(|position| position.parse().ok())) {
        (Some(file), Some(position)) => Ok(Offset(file_number(file)?, position)),
        _ => exec_err!("the server does not report binlog_snapshot_position"),
    }
}

/// MySQL does not, so commits are held off while the snapshot begins. The lock queues behind long
/// queries and stalls writers meanwhile, so it is never waited for long.
async fn begin_locked(connection: &mut Conn, server: &Server) -> Result<Offset> {
    run(connection, "SET lock_wait_timeout = 2").await?;
    for attempt in 1..=ATTEMPTS {
        match connection.query_drop("FLUSH TABLES WITH READ LOCK").await {
            Ok(()) => {
                run(connection, BEGIN).await?;
                let offset = server.log_end(connection).await?;
                run(connection, "UNLOCK TABLES").await?;
                run(connection, "SET lock_wait_timeout = DEFAULT").await?;
                return Ok(offset);
            }
            Err(error) if code_of(&error) != Some(LOCK_WAIT_TIMEOUT) => return Err(failure(error)),
            Err(_) => tokio::time::sleep(Duration::from_secs(attempt.into())).await,
        }
    }
    exec_err!(
        "a first copy needs FLUSH TABLES WITH READ LOCK for a moment, but long queries keep the \
         server from granting it: run the statement again when they have ended"
    )
}
