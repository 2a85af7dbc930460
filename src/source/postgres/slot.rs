//! The replication slot, which makes the server keep the log that the targets still lack.

use std::time::Duration;

use datafusion::common::{Result, exec_err, plan_err};
use tokio_postgres::Row;
use tokio_postgres::types::PgLsn;

use super::connect::PostgresConnection;
use crate::source::endpoint::RESET;

const STATE: &str = "SELECT active, coalesce(wal_status = 'lost', false), confirmed_flush_lsn, \
        coalesce(plugin = 'pgoutput' AND database = current_database(), false), \
        coalesce(to_jsonb(s) ->> 'failover' = 'true', false) \
    FROM pg_replication_slots s WHERE slot_name::text = $1";

const RETAINED: &str = "SELECT greatest(0, CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() \
        ELSE pg_current_wal_lsn() END - restart_lsn)::int8 \
    FROM pg_replication_slots WHERE slot_name::text = $1";

/// The server takes a moment to act on a closed connection or a confirmation, so the slot's state
/// is polled up to this many times.
const POLLS: u32 = 250;
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct Slot {
    pub name: String,
}

pub struct SlotState {
    pub is_active: bool,
    /// Whether the server gave up keeping its log.
    pub is_lost: bool,
    pub confirmed: u64,
    pub fails_over: bool,
    is_ours: bool,
}

impl Slot {
    /// The state once `is_settled` holds, or after the last poll. `None` if there is no slot.
    pub async fn await_state(
        &self,
        connection: &PostgresConnection,
        is_settled: impl Fn(&SlotState) -> bool,
    ) -> Result<Option<SlotState>> {
        for _ in 0..POLLS {
            match self.state(connection).await? {
                Some(state) if !is_settled(&state) => tokio::time::sleep(POLL_INTERVAL).await,
                settled => return Ok(settled),
            }
        }
        self.state(connection).await
    }

    async fn state(&self, connection: &PostgresConnection) -> Result<Option<SlotState>> {
        let read = |row: &Row| {
            let confirmed = row.try_get::<_, Option<PgLsn>>(2)?.map_or(0, u64::from);
            Ok(SlotState {
                is_active: row.try_get(0)?,
                is_lost: row.try_get(1)?,
                confirmed,
                fails_over: row.try_get(4)?,
                is_ours: row.try_get(3)?,
            })
        };
        match connection.select(STATE, &[&self.name], read).await?.pop() {
            Some(state) if !state.is_ours => plan_err!(
                "the replication slot {} is not a pgoutput slot of this database: choose another 'slot.name'",
                self.name
            ),
            state => Ok(state),
        }
    }

    pub async fn retained_log(&self, connection: &PostgresConnection) -> Result<Option<u64>> {
        let bytes = connection.select(RETAINED, &[&self.name], |row| row.try_get(0)).await?;
        Ok(bytes.into_iter().map(i64::unsigned_abs).next())
    }

    /// Fails unless the slot can still send all that follows `position`.
    pub fn check_covers(&self, state: Option<&SlotState>, position: u64) -> Result<()> {
        let cause = match state {
            None => "is gone",
            Some(state) if state.is_lost => "has lost its log to max_slot_wal_keep_size",
            Some(state) if state.confirmed > position => {
                "was moved further, by another reader or by a run without this table"
            }
            Some(_) => return Ok(()),
        };
        exec_err!(
            "the log from {} is purged, because the replication slot {} {cause}: {RESET}",
            PgLsn::from(position),
            self.name
        )
    }

    /// Creates the slot. The server first waits for every open transaction to end.
    pub async fn create(&self, connection: &PostgresConnection, fails_over: bool) -> Result<()> {
        let failover = if fails_over { ", failover => true" } else { "" };
        let query = format!(
            "SELECT FROM pg_create_logical_replication_slot($1::text::name, 'pgoutput'{failover})"
        );
        connection.finds(&query, &[&self.name]).await.map(drop)
    }

    pub async fn remove(&self, connection: &PostgresConnection) -> Result<()> {
        connection
            .finds("SELECT FROM pg_drop_replication_slot($1::text::name)", &[&self.name])
            .await
            .map(drop)
    }
}
