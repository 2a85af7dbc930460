//! One connection's worth of a sync from PostgreSQL, and the checks that come before it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use datafusion::common::{Result, exec_err, plan_err};
use log::warn;
use pgwire_replication::{Lsn, ReplicationClient, ReplicationConfig};
use tokio_postgres::types::PgLsn;
use twox_hash::XxHash64;

use super::Postgres;
use super::connect::{Connection, quote, replication_failure};
use super::copy::copy;
use super::definition::Inspector;
use super::dictionary::{self, Listed};
use super::follow::Follower;
use super::publication::Publication;
use super::slot::{Slot, SlotState};
use crate::source::endpoint::RESET;
use crate::source::{
    Ended, Offset, Resume, Sink, Source, SourceName, SourceSchema, Subscription, transient,
};

pub struct Session {
    pub inspector: Inspector,
    pub publication: Publication,
    /// The selected tables, as [`Source::tables`] last gave them.
    pub listed: BTreeMap<SourceName, Listed>,
    slot: Slot,
    subscription: Subscription,
    system_id: String,
    /// Outlives `follow`, so that `finish` can confirm the last position.
    client: Option<ReplicationClient>,
    has_held_slot: Arc<AtomicBool>,
}

impl Session {
    pub(super) async fn open(options: &Postgres, subscription: Subscription) -> Result<Self> {
        let inspector =
            Inspector::connect(&options.database, subscription.mapping.to_string).await?;
        check_settings(&inspector.connection).await?;
        // The table patterns are left out, so that changing them keeps the slot.
        let ends = format!(
            "{}\n{}\n{}",
            subscription.target, options.database.name, subscription.selector.database
        );
        let default_name = || format!("paimon_{:016x}", XxHash64::oneshot(0, ends.as_bytes()));
        let mut session = Self {
            inspector,
            publication: Publication {
                name: options.publication.clone().unwrap_or_else(default_name),
            },
            listed: BTreeMap::new(),
            slot: Slot { name: options.slot.clone().unwrap_or_else(default_name) },
            subscription,
            system_id: String::new(),
            client: None,
            has_held_slot: Arc::clone(&options.has_held_slot),
        };
        let mut probe = ReplicationClient::connect_gated(session.replication())
            .await
            .map_err(replication_failure)?;
        session.system_id = probe.identify_system().await.map_err(replication_failure)?.system_id;
        Ok(session)
    }

    pub fn replication(&self) -> ReplicationConfig {
        self.inspector.database.replication(&self.slot.name, &self.publication.name)
    }

    /// A partition's rows come under its parent's name, so no pattern selects it.
    pub async fn selected(&self) -> Result<BTreeMap<SourceName, Listed>> {
        let selector = &self.subscription.selector;
        let mut tables =
            dictionary::tables(&self.inspector.connection, selector.database.exact()).await?;
        tables.retain(|Listed { name, is_partition, .. }| {
            selector.matches(&name.database, &name.table)
                && (!is_partition || selector.table.exact().is_some())
        });
        Ok(tables.into_iter().map(|table| (table.name.clone(), table)).collect())
    }

    async fn check_tables(&self, tables: &[SourceName]) -> Result<()> {
        let connection = &self.inspector.connection;
        let published = self.publication.members(connection).await?;
        for Listed { name, oid, .. } in tables.iter().filter_map(|name| self.listed.get(name)) {
            dictionary::check_table(connection, name, *oid).await?;
            self.publication.check_complete(connection, name, *oid).await?;
            if !published.contains(oid) {
                self.publication.check_may_add(connection, name, *oid).await?;
            }
        }
        Ok(())
    }

    /// The slot's state, once nobody is reading it.
    async fn idle_slot(&mut self) -> Result<Option<SlotState>> {
        self.hang_up();
        let state =
            self.slot.await_state(&self.inspector.connection, |state| !state.is_active).await?;
        if !state.as_ref().is_some_and(|state| state.is_active) {
            return Ok(state);
        }
        let message =
            format!("another sync is running: the replication slot {} is in use", self.slot.name);
        // The server may take a minute to notice that our own last connection is dead.
        if self.has_held_slot.load(Ordering::Relaxed) {
            Err(transient(message))
        } else {
            exec_err!("{message}")
        }
    }

    fn hang_up(&mut self) {
        if let Some(mut client) = self.client.take() {
            client.abort();
        }
    }

    /// The publication comes first, or the slot would fail to decode the log from before it.
    async fn set_up(&self, slot: Option<SlotState>, is_published: bool) -> Result<()> {
        let connection = &self.inspector.connection;
        if !is_published {
            self.publication.create(connection).await?;
        }
        match slot {
            Some(slot) if is_published && !slot.is_lost => return Ok(()),
            Some(_) => self.slot.remove(connection).await?,
            None => {}
        }
        self.slot.create(connection).await?;
        warn!(
            "created the replication slot {slot}. It makes the server keep its log until this sync \
             has read it, even after DROP TABLE. To end the sync for good, run there: SELECT \
             pg_drop_replication_slot('{slot}'); DROP PUBLICATION {};",
            quote(&self.publication.name),
            slot = self.slot.name
        );
        Ok(())
    }
}

async fn check_settings(connection: &Connection) -> Result<()> {
    if connection
        .finds("SELECT WHERE current_setting('server_version_num')::int < 130000", &[])
        .await?
    {
        return plan_err!("a sync needs PostgreSQL 13 or later");
    }
    if connection.finds("SELECT WHERE current_setting('wal_level') <> 'logical'", &[]).await? {
        return plan_err!(
            "the server does not log rows: run ALTER SYSTEM SET wal_level = logical, and restart it"
        );
    }
    Ok(())
}

#[async_trait]
impl Source for Session {
    fn identity(&self) -> BTreeMap<String, String> {
        let database = self.inspector.database.name.clone();
        BTreeMap::from([
            ("server".into(), self.system_id.clone()),
            ("database-name".into(), database),
        ])
    }

    async fn tables(&mut self) -> Result<Vec<Arc<SourceSchema>>> {
        self.listed = self.selected().await?;
        let mut schemas = Vec::new();
        for name in self.listed.keys() {
            if let Some(definition) = dictionary::describe(&self.inspector.connection, name).await?
            {
                schemas.push(self.inspector.lay_out(name, definition).await?.schema);
            }
        }
        Ok(schemas)
    }

    async fn prepare(&mut self, tables: &[SourceName], resume: Option<Offset>) -> Result<()> {
        self.check_tables(tables).await?;
        let slot = self.idle_slot().await?;
        let is_published = self.publication.exists(&self.inspector.connection).await?;
        let Some(Offset(_, position)) = resume else {
            return self.set_up(slot, is_published).await;
        };
        self.slot.check_covers(slot.as_ref(), position)?;
        if !is_published {
            return exec_err!("the publication {} is gone: {RESET}", self.publication.name);
        }
        Ok(())
    }

    async fn copy(&mut self, table: &SourceName, sink: &mut Sink) -> Result<()> {
        copy(self, table, sink).await
    }

    async fn follow(&mut self, resume: Resume, sink: &mut Sink) -> Result<Ended> {
        let flushed = |row: &tokio_postgres::Row| row.try_get::<_, PgLsn>(0);
        let end = self
            .inspector
            .connection
            .select("SELECT pg_current_wal_flush_lsn()", &[], flushed)
            .await?;
        let end = end.first().copied().map_or(0, u64::from);
        let start = resume.from.as_ref().map_or(end, |from| from.log().1);
        let stop = (!self.subscription.streaming).then_some(end);
        let confirmed = Lsn(sink.committed().unwrap_or_default().1);
        let config = self.replication().with_start_lsn(Lsn(start)).with_ack_lsn(confirmed);
        let mut client = ReplicationClient::connect(config).await.map_err(replication_failure)?;
        client.wait_started().await.map_err(replication_failure)?;
        self.has_held_slot.store(true, Ordering::Relaxed);
        // The server would skip ahead without a word, so look again now that the slot is ours.
        let slot = self.slot.await_state(&self.inspector.connection, |_| true).await?;
        self.slot.check_covers(slot.as_ref(), start)?;
        let ended = Follower::new(self, resume, sink).await?.run(&mut client, start, stop).await;
        self.client = Some(client);
        ended
    }

    async fn finish(&mut self, Offset(_, committed): Offset) -> Result<()> {
        let connection = &self.inspector.connection;
        match &self.client {
            Some(client) => {
                client.update_applied_lsn(Lsn(committed));
                self.slot
                    .await_state(connection, |state| {
                        state.confirmed >= committed || !state.is_active
                    })
                    .await?;
            }
            None => self.slot.advance(connection, committed).await?,
        }
        self.hang_up();
        Ok(())
    }
}
