//! One connection's worth of a sync from PostgreSQL, and the checks that come before it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use datafusion::common::{Result, exec_err, plan_err};
use log::warn;

use super::Postgres;
use super::connect::PostgresConnection;
use super::definition::{Inspector, PostgresDefinition};
use super::dictionary::{self, DescribedRelation};
use super::follow::PostgresFollower;
use super::publication::Publication;
use super::read::PostgresReader;
use super::replication::{Replication, ReplicationStream};
use super::slot::{Slot, SlotState};
use super::timeline::Timeline;
use crate::source::database::{Following, ListedTable, Located, SERVER, SyncObstacle, TableReader};
use crate::source::endpoint::RESET;
use crate::source::{
    DatabaseSource, Mark, Offset, Sink, SourceIdentity, SourceName, Subscription, transient,
};

pub struct PostgresSession {
    pub inspector: Inspector,
    pub publication: Publication,
    pub subscription: Subscription,
    pub timeline: Timeline,
    /// The selected tables, as [`DatabaseSource::tables`] last gave them.
    pub listed: BTreeMap<SourceName, (PostgresDefinition, Option<SyncObstacle>)>,
    slot: Slot,
    /// Outlives `follow`, so that `finish` can confirm the last position.
    pub log: Option<ReplicationStream>,
    has_held_slot: Arc<AtomicBool>,
}

impl PostgresSession {
    pub(super) async fn open(options: &Postgres, subscription: Subscription) -> Result<Self> {
        let inspector =
            Inspector::connect(&options.database, subscription.mapping.to_string).await?;
        check_settings(&inspector.connection).await?;
        let mut publication = Publication::default();
        publication.name =
            options.publication.clone().unwrap_or_else(|| options.default_name(&subscription));
        publication.has_default_name = options.publication.is_none();
        publication.refresh(&inspector.connection).await?;
        publication.send_generated_columns(&inspector.connection).await?;
        Ok(Self {
            timeline: Timeline::read(&inspector).await?,
            inspector,
            publication,
            listed: BTreeMap::new(),
            slot: options.slot_of(&subscription),
            subscription,
            log: None,
            has_held_slot: Arc::clone(&options.has_held_slot),
        })
    }

    /// The selected tables as they are now. A table whose updates fail because it is published is
    /// taken out of the publication.
    pub async fn describe(&mut self) -> Result<BTreeMap<SourceName, DescribedRelation>> {
        let connection = &self.inspector.connection;
        self.publication.refresh(connection).await?;
        let tables =
            dictionary::describe(connection, &self.subscription.selector, &self.publication.name)
                .await?;
        for table in tables.values().filter(|table| table.membership.is_some()) {
            if table.breaks_updates(&self.publication).is_some() {
                self.publication.release(connection, &table.name).await;
            }
        }
        Ok(tables)
    }

    pub fn assess(&self, table: &DescribedRelation) -> (PostgresDefinition, Option<SyncObstacle>) {
        let is_named = self.subscription.selector.table.exact().is_some();
        (table.definition(&self.publication), table.obstacle(&self.publication, is_named))
    }

    pub fn token(&self) -> Option<String> {
        Some(format!("{} {}", self.timeline.id, self.publication.oid?))
    }

    /// The slot's state, once nobody is reading it.
    async fn idle_slot(&mut self) -> Result<Option<SlotState>> {
        self.log = None;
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
}

async fn check_settings(connection: &PostgresConnection) -> Result<()> {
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
    let old_standby =
        "SELECT WHERE pg_is_in_recovery() AND current_setting('server_version_num')::int < 160000";
    if connection.finds(old_standby, &[]).await? {
        return plan_err!(
            "a standby can be synced from only in PostgreSQL 16 or later: use its primary"
        );
    }
    Ok(())
}

#[async_trait]
impl DatabaseSource for PostgresSession {
    fn identity(&self) -> SourceIdentity {
        let database = self.inspector.database.name.clone();
        BTreeMap::from([
            (SERVER.into(), self.timeline.system.clone()),
            ("database-name".into(), database),
        ])
    }

    fn reader(&self) -> Arc<dyn TableReader> {
        Arc::new(PostgresReader {
            database: self.inspector.database.clone(),
            publication: self.publication.clone(),
            as_text: self.subscription.mapping.to_string,
            is_named: self.subscription.selector.table.exact().is_some(),
        })
    }

    async fn tables(&mut self) -> Result<Vec<ListedTable>> {
        self.idle_slot().await?;
        self.listed.clear();
        let mut tables = Vec::new();
        for (name, table) in self.describe().await? {
            let (definition, obstacle) = self.assess(&table);
            let schema = match obstacle.clone() {
                None => Ok(self.inspector.lay_out(&name, definition.clone()).await?.schema),
                Some(obstacle) => Err(obstacle),
            };
            self.listed.insert(name.clone(), (definition, obstacle));
            tables.push(ListedTable { name, schema, rows: table.size().0, remark: table.remark() });
        }
        Ok(tables)
    }

    async fn locate(&mut self, mark: &Mark, server: &str) -> Result<Located> {
        if server != self.timeline.system {
            return exec_err!(
                "it was synced from another server, of which this one is no standby: {RESET}"
            );
        }
        let (connection, position) = (&self.inspector.connection, mark.offset.1);
        let mut token = mark.token.iter().flat_map(|token| token.split(' ')).map(str::parse::<u32>);
        let (timeline, publication) =
            (token.next().and_then(Result::ok), token.next().and_then(Result::ok));
        self.timeline.check_has(position, timeline, connection).await?;
        self.slot
            .check_covers(self.slot.await_state(connection, |_| true).await?.as_ref(), position)?;
        let Some(oid) = self.publication.oid else {
            return exec_err!("the publication {} is gone: {RESET}", self.publication.name);
        };
        // The server cannot decode the log from the time in which the publication did not exist.
        let gap = publication.filter(|then| *then != oid).map(|_| "its publication was made again");
        let position =
            if gap.is_some() { self.timeline.log_end(connection).await? } else { position };
        Ok(Located { mark: Mark { offset: Offset(0, position), token: self.token() }, gap })
    }

    /// The publication comes first, or the slot would fail to decode the log from before it.
    async fn start(&mut self) -> Result<Mark> {
        let mut slot = self.idle_slot().await?;
        let (connection, was_published) =
            (&self.inspector.connection, self.publication.oid.is_some());
        if !was_published {
            self.publication.create(connection).await?;
        }
        if slot.take_if(|slot| slot.is_lost || !was_published).is_some() {
            self.slot.remove(connection).await?;
        }
        if slot.is_none() {
            self.slot.create(connection, self.timeline.has_failover_slots).await?;
            warn!(
                "created the replication slot {}. It makes the server keep its log until this sync \
                 has read it, even after DROP TABLE. To end the sync for good, run its statement \
                 with the hint 'sync.end' = 'true'",
                self.slot.name
            );
        }
        Ok(Mark {
            offset: Offset(0, self.timeline.log_end(connection).await?),
            token: self.token(),
        })
    }

    async fn follow(&mut self, following: Following, sink: &mut Sink) -> Result<()> {
        let (slot, from) = (&self.slot.name, following.from.offset.1);
        let mut connection = Replication::connect(&self.inspector.database).await?;
        let state = self.slot.await_state(&self.inspector.connection, |_| true).await?;
        if self.timeline.has_failover_slots && state.is_some_and(|state| !state.fails_over) {
            connection.query(&format!("ALTER_REPLICATION_SLOT {slot} (FAILOVER true)")).await?;
        }
        self.log = Some(connection.start(slot, &self.publication.name, from).await?);
        self.has_held_slot.store(true, Ordering::Relaxed);
        // The server silently starts later if the slot was moved, so the slot is checked again now
        // that nobody else can move it.
        let state = self.slot.await_state(&self.inspector.connection, |_| true).await?;
        self.slot.check_covers(state.as_ref(), from)?;
        PostgresFollower::new(self, following, sink).await?.run(from).await
    }

    async fn finish(&mut self, Offset(_, committed): Offset) -> Result<()> {
        if let Some(log) = self.log.take() {
            log.confirm(committed);
            let is_heard = |state: &SlotState| state.confirmed >= committed || !state.is_active;
            self.slot.await_state(&self.inspector.connection, is_heard).await?;
        }
        Ok(())
    }

    async fn end(&mut self) -> Result<()> {
        if self.idle_slot().await?.is_some() {
            self.slot.remove(&self.inspector.connection).await?;
        }
        self.publication.remove(&self.inspector.connection).await
    }
}
