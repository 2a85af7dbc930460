//! Follows the slot: hands each change to its table, and watches for what the log does not show.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use datafusion::common::{Result, exec_datafusion_err, exec_err};
use log::warn;
use pgwire_replication::{Lsn, ReplicationClient, ReplicationEvent};
use tokio::time::{Instant, timeout_at};

use super::connect::replication_failure;
use super::definition::Layout;
use super::dictionary::describe;
use super::pgoutput::{Datum, Message, OldTuple, Relation, parse};
use super::session::Session;
use crate::source::endpoint::RESET;
use crate::source::{Ended, Offset, Op, Resume, Sink, SourceName, transient};

/// How often the catalogs are searched for new, swapped and dropped tables.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// 2000-01-01, from which the server counts time.
const EPOCH_MILLIS: i64 = 946_684_800_000;

pub struct Follower<'a> {
    session: &'a mut Session,
    sink: &'a mut Sink,
    tables: BTreeMap<SourceName, FollowedTable>,
    /// The followed table, if any, that each OID last went by.
    routes: HashMap<u32, Option<SourceName>>,
    dropped: BTreeSet<SourceName>,
    /// Where the commit record of the open transaction starts.
    open: Option<u64>,
}

struct FollowedTable {
    /// The target has the transactions that commit before here.
    position: u64,
    layout: Layout,
    /// The latest description, until a row under it is due.
    announced: Option<Relation>,
}

impl<'a> Follower<'a> {
    pub async fn new(session: &'a mut Session, resume: Resume, sink: &'a mut Sink) -> Result<Self> {
        let mut tables = BTreeMap::new();
        for (name, table) in resume.tables {
            let definition = serde_json::from_value(table.state).map_err(|error| {
                exec_datafusion_err!("the stored columns of {name} are damaged ({error}): {RESET}")
            })?;
            let layout = session.inspector.lay_out(&name, definition).await?;
            tables
                .insert(name, FollowedTable { position: table.offset.1, layout, announced: None });
        }
        Ok(Self {
            session,
            sink,
            tables,
            routes: HashMap::new(),
            dropped: BTreeSet::new(),
            open: None,
        })
    }

    pub async fn run(
        mut self,
        client: &mut ReplicationClient,
        start: u64,
        stop: Option<u64>,
    ) -> Result<Ended> {
        let (mut reached, mut next_watch) = (start, Instant::now() + WATCH_INTERVAL);
        while self.open.is_some() || stop.is_none_or(|stop| reached < stop) {
            let event = match self.open {
                Some(_) => Some(client.recv().await),
                None => self.sink.wait(timeout_at(next_watch, client.recv())).await?.ok(),
            };
            if let Some(event) = event {
                let event = event
                    .map_err(replication_failure)?
                    .ok_or_else(|| transient("PostgreSQL closed the log"))?;
                let Some(end) = self.accept(event).await? else { continue };
                reached = reached.max(end.as_u64());
                self.sink.commit(Offset(0, reached)).await?;
            }
            if Instant::now() >= next_watch {
                let needed_from = if self.tables.is_empty() {
                    Some(Offset(0, reached))
                } else {
                    self.sink.committed()
                };
                client.update_applied_lsn(Lsn(needed_from.unwrap_or_default().1));
                if let Some(name) = self.watch().await?.filter(|_| stop.is_none()) {
                    return Ok(Ended::NewTable(name));
                }
                next_watch = Instant::now() + WATCH_INTERVAL;
            }
        }
        self.watch().await.map(|_| Ended::CaughtUp)
    }

    /// Gives the place reached, if it lies between transactions.
    async fn accept(&mut self, event: ReplicationEvent) -> Result<Option<Lsn>> {
        match event {
            ReplicationEvent::Begin { final_lsn, commit_time_micros, .. } => {
                self.open = Some(final_lsn.as_u64());
                self.sink.set_time(EPOCH_MILLIS + commit_time_micros / 1000);
            }
            ReplicationEvent::XLogData { data, .. } => {
                self.apply(parse(&data)?).await?;
                self.sink.spill().await?;
            }
            ReplicationEvent::Commit { end_lsn, .. } => {
                return Ok(self.open.take().map(|_| end_lsn));
            }
            ReplicationEvent::KeepAlive { wal_end, .. } if self.open.is_none() => {
                return Ok(Some(wal_end));
            }
            _ => {}
        }
        Ok(None)
    }

    async fn apply(&mut self, message: Message<'_>) -> Result<()> {
        let op_of = |old: &OldTuple, partial, whole| if old.key_only { partial } else { whole };
        match message {
            Message::Relation(relation) => self.announce(relation),
            Message::Insert { oid, new } => self.push(oid, &[(Op::Insert, &new)]).await?,
            Message::Delete { oid, old } => {
                self.push(oid, &[(op_of(&old, Op::DeleteKey, Op::Delete), &old.values)]).await?;
            }
            Message::Update { oid, old: None, new } => self.push(oid, &[(Op::After, &new)]).await?,
            Message::Update { oid, old: Some(old), mut new } => {
                for (new, old) in new.iter_mut().zip(&old.values) {
                    if let (Datum::Unchanged, Datum::Text(_)) = (&new, old) {
                        *new = *old;
                    }
                }
                let before = op_of(&old, Op::BeforeKey, Op::Before);
                self.push(oid, &[(before, &old.values), (Op::After, &new)]).await?;
            }
            Message::Truncate { oids } => {
                for name in oids.iter().filter_map(|oid| self.routes.get(oid)?.as_ref()) {
                    if self.tables.get(name).is_some_and(|table| Some(table.position) <= self.open)
                    {
                        self.sink.truncate(name);
                    }
                }
            }
            Message::Remark => {}
        }
        Ok(())
    }

    /// Another table of the same name is not routed: [`watch`](Self::watch) stops at it.
    fn announce(&mut self, relation: Relation) {
        let mut known = self.tables.iter().filter(|(_, table)| Some(table.position) <= self.open);
        if let Some((name, _)) =
            known.find(|(_, table)| table.layout.definition.oid == relation.oid)
            && *name != relation.name
        {
            warn!(
                "{name} was changed under the name {}, and its target misses that",
                relation.name
            );
        }
        let table = self
            .tables
            .get_mut(&relation.name)
            .filter(|table| table.layout.definition.oid == relation.oid);
        self.routes.insert(relation.oid, table.is_some().then(|| relation.name.clone()));
        if let Some(table) = table {
            table.announced = Some(relation);
        }
    }

    async fn push(&mut self, oid: u32, images: &[(Op, &[Datum<'_>])]) -> Result<()> {
        let Some(route) = self.routes.get(&oid) else {
            return exec_err!("PostgreSQL sent a row of the table {oid} before describing it");
        };
        let table = route.as_ref().and_then(|name| self.tables.get_mut(name));
        let Some(table) = table.filter(|table| Some(table.position) <= self.open) else {
            return Ok(());
        };
        if let Some(relation) =
            table.announced.take().filter(|relation| !table.layout.definition.matches(relation))
        {
            let inspector = &mut self.session.inspector;
            let today = describe(&inspector.connection, &relation.name).await?.unwrap_or_default();
            let definition = table.layout.definition.evolve(&relation, &today);
            table.layout = inspector.lay_out(&relation.name, definition).await?;
        }
        push_images(&table.layout, images, self.sink)
    }

    /// A publication follows the OID, so a swapped table just falls silent. Gives a table that
    /// has appeared, or gained a key, since the tables were listed.
    async fn watch(&mut self) -> Result<Option<SourceName>> {
        let today = self.session.selected().await?;
        let published =
            self.session.publication.members(&self.session.inspector.connection).await?;
        for (name, table) in &self.tables {
            match today.get(name) {
                Some(found) if found.oid != table.layout.definition.oid => {
                    return exec_err!(
                        "another table has taken the name {name}, and its rows are not in the log: {RESET}"
                    );
                }
                // It may only have been dropped since the list was read.
                Some(found)
                    if !published.contains(&found.oid)
                        && self.session.selected().await?.contains_key(name) =>
                {
                    return exec_err!(
                        "{name} was taken out of the publication {}: {RESET}",
                        self.session.publication.name
                    );
                }
                None if self.dropped.insert(name.clone()) => {
                    warn!("{name} was dropped or renamed. Its target keeps its rows")
                }
                _ => {}
            }
        }
        let is_new = |name, has_key| {
            !self.tables.contains_key(name)
                && self.session.listed.get(name).map(|table| table.has_key) != Some(has_key)
        };
        Ok(today
            .iter()
            .find(|(name, table)| is_new(*name, table.has_key))
            .map(|(name, _)| name.clone()))
    }
}

fn push_images(layout: &Layout, images: &[(Op, &[Datum])], sink: &mut Sink) -> Result<()> {
    let mut rows = sink.rows(&layout.schema);
    for (op, image) in images {
        if image.len() != layout.codecs.len() {
            return exec_err!(
                "PostgreSQL sent a row of {} that does not match its description",
                layout.schema.name
            );
        }
        for ((datum, codec), out) in image.iter().zip(&layout.codecs).zip(rows.columns()) {
            match datum {
                Datum::Null => out.null(),
                Datum::Unchanged => out.unchanged(),
                Datum::Text(text) => codec.push(text, out),
            }
        }
        rows.end(*op);
    }
    Ok(())
}
