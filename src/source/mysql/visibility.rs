//! Relates what a query sees to places in the log, without a lock.
//!
//! A server logs a transaction before it commits it, and may wait for a replica in between.

use std::time::Duration;

use datafusion::common::{Result, exec_err};
use mysql_async::Conn;

use super::MysqlLink;
use super::connect::{run, select};
use super::server::file_number;
use super::transaction::BinlogChange;
use crate::source::database::ReadSpan;
use crate::source::{Offset, Selector, SourceName};

const BEGIN: &str = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";
const POLL: Duration = Duration::from_millis(2);
/// How many times a snapshot is tried, in search of one during whose start the table does not
/// change.
const MOMENTS: usize = 2000;

impl MysqlLink {
    /// Waits until every transaction that the log has now is committed, and gives the log's end.
    pub(super) async fn await_commits(&self, connection: &mut Conn) -> Result<Offset> {
        let end = self.server.log_end(connection).await?;
        let (mut last_end, mut logged_since) = (end, 0);
        loop {
            // MySQL commits in the log's order, so those under way are the last that it logged.
            let is_committed = match self.server.is_mariadb {
                true => snapshot_offset(connection).await? >= end,
                false => self.server.commits_under_way(connection).await? <= logged_since,
            };
            if is_committed {
                return Ok(end);
            }
            tokio::time::sleep(POLL).await;
            let now = self.server.log_end(connection).await?;
            logged_since += usize::from(std::mem::replace(&mut last_end, now) < now);
        }
    }

    /// Begins a transaction. If a table is given, the log has no change to it within the span.
    pub(super) async fn begin_snapshot(
        &self,
        connection: &mut Conn,
        quiet: Option<&SourceName>,
    ) -> Result<ReadSpan> {
        if self.server.is_mariadb {
            run(connection, BEGIN).await?;
            return snapshot_offset(connection)
                .await
                .map(|offset| ReadSpan { from: offset, to: offset });
        }
        for _ in 0..MOMENTS {
            let from = self.await_commits(connection).await?;
            run(connection, BEGIN).await?;
            let span = ReadSpan { from, to: self.server.log_end(connection).await? };
            match quiet {
                Some(table) if self.changes(table, &span).await? => {
                    run(connection, "ROLLBACK").await?
                }
                _ => return Ok(span),
            }
        }
        exec_err!(
            "it has no key, and changed in each of {MOMENTS} moments in which MySQL could have given \
             a snapshot of it: give it a key, or run the sync while it is written less"
        )
    }

    async fn changes(&self, table: &SourceName, span: &ReadSpan) -> Result<bool> {
        if span.from == span.to {
            return Ok(false);
        }
        let mut log = self.read_log(span.from, Some(&Selector::of(table))).await?;
        loop {
            let step = log.next().await?;
            let has_rows =
                step.changes.iter().any(|change| matches!(change, BinlogChange::Rows(_)));
            if has_rows || step.offset >= span.to {
                return Ok(has_rows);
            }
        }
    }
}

/// MariaDB's position in the log for the open snapshot, or for the last commit if none is open.
async fn snapshot_offset(connection: &mut Conn) -> Result<Offset> {
    let status =
        select::<(String, String)>(connection, "SHOW STATUS LIKE 'binlog_snapshot%'", ()).await?;
    let value =
        |suffix| status.iter().find(|(name, _)| name.ends_with(suffix)).map(|(_, value)| value);
    match (value("file"), value("position").and_then(|position| position.parse().ok())) {
        (Some(file), Some(position)) => Ok(Offset(file_number(file)?, position)),
        _ => exec_err!("the server does not report binlog_snapshot_position"),
    }
}
