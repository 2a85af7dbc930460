//! Which history the server's log has, and where that log ends.

use std::time::{Duration, Instant};

use datafusion::common::{Result, exec_datafusion_err, exec_err};
use pgwire_replication::Lsn;
use tokio_postgres::Row;
use tokio_postgres::types::PgLsn;

use super::connect::PostgresConnection;
use super::definition::Inspector;
use super::replication::Replication;
use crate::source::endpoint::RESET;
use crate::source::transient;

const IS_STANDBY: &str = "SELECT WHERE pg_is_in_recovery()";
const HAS_FAILOVER_SLOTS: &str =
    "SELECT WHERE NOT pg_is_in_recovery() AND current_setting('server_version_num')::int >= 170000";
const STANDBY_END: &str = "SELECT pg_last_wal_replay_lsn() WHERE pg_is_in_recovery()";
const PRIMARY_END: &str = "SELECT pg_current_wal_flush_lsn()";
const WRITING: &str = "SELECT pg_current_snapshot()::text, pg_current_wal_insert_lsn(), \
    (SELECT setting::int FROM pg_settings WHERE name = 'wal_writer_delay')";
/// The place of the next record may lie this far past the end of the last, behind a page's header.
const PAGE_HEADER: u64 = 40;
const POLL: Duration = Duration::from_millis(5);

/// The server's identity, and the timelines that its log has gone through.
pub struct Timeline {
    /// The system identifier, which is the same on a primary and its standbys.
    pub system: String,
    /// 0 on a standby, which may go on to another timeline at any moment.
    pub id: u32,
    pub has_failover_slots: bool,
    /// Each earlier timeline, and where it was left.
    ancestors: Vec<(u32, u64)>,
    /// A snapshot all of whose transactions are known to be flushed.
    flushed: String,
}

impl Timeline {
    pub async fn read(inspector: &Inspector) -> Result<Self> {
        let mut probe = Replication::connect(&inspector.database).await?;
        let answer = probe.query("IDENTIFY_SYSTEM").await?;
        let id = answer.get(1).and_then(|id| id.parse::<u32>().ok());
        let id = id.ok_or_else(|| exec_datafusion_err!("PostgreSQL does not tell its timeline"))?;
        let history = match id {
            1 => String::new(),
            _ => probe.query(&format!("TIMELINE_HISTORY {id}")).await?.pop().unwrap_or_default(),
        };
        let ancestor = |line: &str| {
            let mut words = line.split_whitespace();
            Some((words.next()?.parse().ok()?, Lsn::parse(words.next()?).ok()?.as_u64()))
        };
        let mut ancestors: Vec<_> = history.lines().filter_map(ancestor).collect();
        ancestors.push((id, u64::MAX));
        Ok(Self {
            system: answer[0].clone(),
            id: if inspector.connection.finds(IS_STANDBY, &[]).await? { 0 } else { id },
            has_failover_slots: inspector.connection.finds(HAS_FAILOVER_SLOTS, &[]).await?,
            ancestors,
            flushed: String::new(),
        })
    }

    /// Refuses a position that is not in this server's past.
    pub async fn check_has(
        &self,
        position: u64,
        timeline: Option<u32>,
        connection: &PostgresConnection,
    ) -> Result<()> {
        let is_past = |timeline: u32| {
            self.ancestors.iter().any(|(id, left)| *id == timeline && position <= *left)
        };
        if position <= self.log_end(connection).await?
            && timeline.is_none_or(|id| id == 0 || is_past(id))
        {
            return Ok(());
        }
        exec_err!(
            "it was synced to {}, which this server's log does not have. It was restored from a \
             backup, or was behind when it took over: {RESET}",
            Lsn(position)
        )
    }

    /// As far as the server can send its log now.
    pub async fn log_end(&self, connection: &PostgresConnection) -> Result<u64> {
        let query = if self.id == 0 { STANDBY_END } else { PRIMARY_END };
        let end = connection.select(query, &[], |row| row.try_get::<_, PgLsn>(0)).await?.pop();
        end.map(u64::from).ok_or_else(|| transient("the standby was promoted"))
    }

    /// A place in the log after every transaction that a query can see now. Under
    /// `synchronous_commit = off`, a transaction is visible up to three rounds of the WAL writer
    /// before it is flushed.
    pub async fn visible_end(&mut self, connection: &PostgresConnection) -> Result<u64> {
        if self.id == 0 {
            return self.log_end(connection).await;
        }
        let read = |row: &Row| Ok((row.try_get(0)?, row.try_get(1)?, row.try_get(2)?));
        let found = connection.select::<(String, PgLsn, i32)>(WRITING, &[], read).await?.pop();
        let Some((snapshot, inserted, delay)) = found else {
            return self.log_end(connection).await;
        };
        let deadline = Instant::now() + 3 * Duration::from_millis(delay.unsigned_abs().into());
        loop {
            let (is_late, end) = (Instant::now() > deadline, self.log_end(connection).await?);
            let is_at_page_start = end.is_multiple_of(8192) && end + PAGE_HEADER >= inserted.into();
            if end >= inserted.into() || is_at_page_start || is_late || snapshot == self.flushed {
                self.flushed = snapshot;
                return Ok(end);
            }
            tokio::time::sleep(POLL).await;
        }
    }
}
