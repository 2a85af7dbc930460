//! Reads a table for a first copy, a repair or a verification: range by range, or in one snapshot.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{Result, exec_err};
use itertools::Itertools;
use mysql_async::prelude::Queryable;
use mysql_async::{BinaryProtocol, Conn, QueryResult, Row, Value};
use parking_lot::Mutex;

use super::connect::{connect, failure, quote, quote_table, run, select};
use super::definition::MysqlLayout;
use super::ranges::KeyRanges;
use super::{MysqlLink, dictionary};
use crate::source::database::{KeyBound, ReadFacts, ReadSpan, TableRead, TableReader};
use crate::source::{Op, Sink, SourceName, transient};

/// Rows are converted a column at a time, in batches that stay in the cache.
const BATCH_ROWS: usize = 128;
const BATCH_BYTES: usize = 64 << 10;

#[async_trait]
impl TableReader for MysqlLink {
    async fn open(&self, table: &SourceName) -> Result<Arc<dyn TableRead>> {
        let mut connection = self.connect_to_read().await?;
        self.await_commits(&mut connection).await?;
        let Some(found) = dictionary::describe(&mut connection, table).await? else {
            return Err(transient(format!("{table} was dropped as it was to be read")));
        };
        let ranges = KeyRanges::of(&found.definition).filter(|_| !found.has_prefix_key);
        let (rows, bytes) = (found.rows, found.bytes);
        let layout = found.check(table, self, &mut connection).await?;
        let (schema, has_ranges) = (Arc::clone(&layout.schema), ranges.is_some());
        let facts = ReadFacts { schema, has_ranges, is_new_to_log: false, rows, bytes };
        Ok(Arc::new(MysqlRead {
            link: self.clone(),
            facts,
            layout,
            ranges,
            idle: Mutex::new(vec![connection]),
        }))
    }
}

impl MysqlLink {
    async fn connect_to_read(&self) -> Result<Conn> {
        let mut connection = connect(&self.endpoint).await?;
        // A server's default may show rows that are later rolled back, or lock those that are read.
        run(&mut connection, "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ").await?;
        Ok(connection)
    }
}

struct MysqlRead {
    link: MysqlLink,
    facts: ReadFacts,
    layout: MysqlLayout,
    ranges: Option<KeyRanges>,
    idle: Mutex<Vec<Conn>>,
}

#[async_trait]
impl TableRead for MysqlRead {
    fn facts(&self) -> &ReadFacts {
        &self.facts
    }

    async fn bound(&self, after: Option<&KeyBound>, rows: u64) -> Result<Option<KeyBound>> {
        let Some(ranges) = &self.ranges else { return Ok(None) };
        let (table, order) = (quote_table(&self.layout.schema.name), ranges.order());
        let query = format!(
            "SELECT {} FROM {table} WHERE {} ORDER BY {order} LIMIT 1 OFFSET {}",
            ranges.selection(),
            ranges.condition(after, None)?,
            rows.saturating_sub(1)
        );
        let mut connection = self.connection().await?;
        let found = select::<Row>(&mut connection, &query, ()).await?.pop();
        self.idle.lock().push(connection);
        let values = |row: Row| (0..row.len()).filter_map(|at| row.get_opt(at)?.ok()).collect();
        Ok(found.map(values).map(KeyBound))
    }

    async fn read_range(
        &self,
        after: Option<&KeyBound>,
        last: Option<&KeyBound>,
        sink: &mut Sink,
    ) -> Result<()> {
        let condition = self.ranges.as_ref().map(|ranges| ranges.condition(after, last));
        let mut connection = self.connection().await?;
        self.push(&mut connection, condition.transpose()?.as_deref().unwrap_or("TRUE"), sink)
            .await?;
        self.idle.lock().push(connection);
        Ok(())
    }

    async fn read_snapshot(&self, exact: bool, sink: &mut Sink) -> Result<ReadSpan> {
        let mut connection = self.connection().await?;
        let quiet = exact.then_some(&self.layout.schema.name);
        let span = self.link.begin_snapshot(&mut connection, quiet).await?;
        self.push(&mut connection, "TRUE", sink).await?;
        run(&mut connection, "COMMIT").await?;
        Ok(span)
    }
}

impl MysqlRead {
    async fn connection(&self) -> Result<Conn> {
        let idle = self.idle.lock().pop();
        match idle {
            Some(connection) => Ok(connection),
            None => self.link.connect_to_read().await,
        }
    }

    /// Pushes the rows that meet the condition. It uses a prepared statement, because the text
    /// protocol prints FLOAT to only six digits.
    async fn push(&self, connection: &mut Conn, condition: &str, sink: &mut Sink) -> Result<()> {
        let MysqlLayout { schema, codecs, .. } = &self.layout;
        let columns = codecs.iter().zip(&schema.columns);
        let columns =
            columns.map(|(codec, column)| codec.selection(quote(&column.name))).join(", ");
        let query =
            format!("SELECT {columns} FROM {} WHERE {condition}", quote_table(&schema.name));
        run(connection, "SET character_set_results = binary").await?;
        let mut result = connection.exec_iter(query, ()).await.map_err(failure)?;
        let mut batch = Vec::with_capacity(BATCH_ROWS);
        loop {
            read_batch(&mut result, &mut batch).await?;
            if batch.is_empty() {
                return Ok(());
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
