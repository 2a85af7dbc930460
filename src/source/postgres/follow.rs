//! Follows the slot, and hands each change to its table.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::common::{Result, exec_datafusion_err, exec_err, internal_datafusion_err};
use tokio::time::{Instant, timeout_at};

use super::definition::{Inspector, PostgresDefinition, PostgresLayout};
use super::pgoutput::{Datum, LoggedRelation, PgOutputMessage, parse};
use super::replication::ReplicationMessage;
use super::session::PostgresSession;
use crate::source::change::Event;
use crate::source::database::Following;
use crate::source::endpoint::RESET;
use crate::source::{Offset, Op, Sink, SourceName};

/// 2000-01-01, from which the server counts time.
const EPOCH_MILLIS: i64 = 946_684_800_000;

/// The state of one call to `follow`.
pub struct PostgresFollower<'a> {
    pub(super) session: &'a mut PostgresSession,
    pub(super) sink: &'a mut Sink,
    pub(super) tables: BTreeMap<SourceName, PublishedTable>,
    /// The followed table, if any, that each OID last went by.
    routes: HashMap<u32, Option<SourceName>>,
    /// The last Relation message, if no change came since. Before a partition's row, the server
    /// describes the table and then the partition.
    last_described: Option<LoggedRelation>,
    /// Where the commit record of the open transaction starts.
    open: Option<u64>,
}

/// A followed table, with its columns at the place that the log has reached.
pub(super) struct PublishedTable {
    /// The target has the transactions that commit before here.
    position: u64,
    pub layout: PostgresLayout,
    /// The latest Relation message. It is applied with the first row that the target does not have
    /// yet.
    announced: Option<LoggedRelation>,
    pub is_gone: bool,
    /// Whether the last poll of the catalogs found that the table can no longer be synced.
    pub is_unfit: bool,
}

impl<'a> PostgresFollower<'a> {
    pub async fn new(
        session: &'a mut PostgresSession,
        following: Following,
        sink: &'a mut Sink,
    ) -> Result<Self> {
        let (token, mut tables) = (session.token(), BTreeMap::new());
        sink.set_token(move || token.clone());
        for (name, from) in following.tables {
            let definition = serde_json::from_value(from.definition).map_err(|error| {
                exec_datafusion_err!("the stored columns of {name} are damaged ({error}): {RESET}")
            })?;
            let layout = session.inspector.lay_out(&name, definition).await?;
            sink.resume(&layout.schema);
            let position = from.offset.1;
            tables.insert(
                name,
                PublishedTable {
                    position,
                    layout,
                    announced: None,
                    is_gone: false,
                    is_unfit: false,
                },
            );
        }
        Ok(Self { session, sink, tables, routes: HashMap::new(), last_described: None, open: None })
    }

    pub async fn run(mut self, mut reached: u64) -> Result<()> {
        let signals = Arc::clone(self.sink.signals());
        let (mut poll, mut next_poll) = (None, Instant::now());
        loop {
            if self.open.is_none() {
                if poll.is_none()
                    && (self.sink.wanted_barrier().is_some() || Instant::now() >= next_poll)
                {
                    poll = Some(Box::pin(self.poll_catalogs(reached)).await?);
                }
                if let Some(poll) = poll.take_if(|poll| reached >= poll.end) {
                    next_poll = Instant::now() + poll.pause;
                    if Box::pin(self.apply_poll(poll, reached)).await? {
                        return Ok(());
                    }
                    continue;
                }
            }
            let log = self
                .session
                .log
                .as_mut()
                .ok_or_else(|| internal_datafusion_err!("the log is closed"))?;
            let sent = match self.open {
                Some(_) => Some(log.next().await),
                None => {
                    log.confirm(signals.committed().unwrap_or_default().1);
                    let next = signals.unless_woken(log.next());
                    match poll {
                        Some(_) => self.sink.wait(next).await?,
                        None => self.sink.wait(timeout_at(next_poll, next)).await?.ok().flatten(),
                    }
                }
            };
            let end = match sent.transpose()? {
                Some(ReplicationMessage::Data(data)) => self.apply(parse(&data)?).await?,
                Some(ReplicationMessage::Reached(end)) => self.open.is_none().then_some(end),
                None => None,
            };
            match end {
                Some(end) => {
                    reached = reached.max(end);
                    self.sink.commit(Offset(0, reached)).await?;
                }
                None if self.sink.is_full() => self.sink.spill().await?,
                None => {}
            }
        }
    }

    /// Handles one message. For a commit, it gives the LSN at which the transaction ends.
    async fn apply(&mut self, message: PgOutputMessage<'_>) -> Result<Option<u64>> {
        match message {
            PgOutputMessage::Begin { commit, micros } => {
                // Transactions are ordered by their commits, so all before this one's have come.
                self.sink.commit(Offset(0, commit)).await?;
                self.open = Some(commit);
                self.sink.set_time(EPOCH_MILLIS + micros / 1000);
            }
            PgOutputMessage::Commit { end } => return Ok(self.open.take().map(|_| end)),
            PgOutputMessage::Relation(relation) => self.announce(relation),
            PgOutputMessage::Insert { oid, new } => {
                self.push(oid, false, &[(Op::Insert, &new)]).await?
            }
            PgOutputMessage::Delete { oid, old } => {
                self.push(oid, old.key_only, &[(Op::Delete, &old.values)]).await?
            }
            PgOutputMessage::Update { oid, old: None, new } => {
                self.push(oid, false, &[(Op::After, &new)]).await?
            }
            PgOutputMessage::Update { oid, old: Some(old), mut new } => {
                for (new, old) in new.iter_mut().zip(&old.values) {
                    if let (Datum::Unchanged, Datum::Text(_)) = (&new, old) {
                        *new = *old;
                    }
                }
                self.push(oid, old.key_only, &[(Op::Before, &old.values), (Op::After, &new)])
                    .await?;
            }
            PgOutputMessage::Truncate { oids } => {
                self.last_described = None;
                for name in oids.iter().filter_map(|oid| self.routes.get(oid)?.as_ref()) {
                    if self.tables.get(name).is_some_and(|table| Some(table.position) <= self.open)
                    {
                        self.sink.event(name, Event::Truncated);
                    }
                }
            }
            PgOutputMessage::Ignored => {}
        }
        Ok(None)
    }

    fn announce(&mut self, relation: LoggedRelation) {
        let table = self.tables.get_mut(&relation.name);
        self.routes.insert(relation.oid, table.is_some().then(|| relation.name.clone()));
        if let Some(table) = table {
            table.announced = Some(relation.clone());
        }
        for (name, table) in self.tables.iter().filter(|(_, table)| !table.is_gone) {
            if table.layout.definition.oid == relation.oid && *name != relation.name {
                self.sink.event(
                    name,
                    Event::Unlogged(format!("it was changed under the name {}", relation.name)),
                );
            }
        }
        self.last_described = Some(relation);
    }

    async fn push(
        &mut self,
        oid: u32,
        key_only: bool,
        images: &[(Op, &[Datum<'_>])],
    ) -> Result<()> {
        let partition = self.last_described.take().filter(|relation| relation.oid != oid);
        let Some(route) = self.routes.get(&oid) else {
            return exec_err!("PostgreSQL sent a row of the table {oid} before describing it");
        };
        let Some(table) = route.as_ref().and_then(|name| self.tables.get_mut(name)) else {
            return Ok(());
        };
        let PostgresSession { inspector, publication, .. } = &mut *self.session;
        if let Some(partition) = partition {
            let definition = table.layout.definition.with_partition(&partition);
            table.redefine(definition, inspector, self.sink).await?;
        }
        if Some(table.position) > self.open {
            return Ok(());
        }
        if let Some(relation) =
            table.announced.take().filter(|relation| !table.layout.definition.matches(relation))
        {
            let today = Box::pin(inspector.describe(&relation.name, publication)).await?;
            let today = today.map(|today| today.definition(publication)).unwrap_or_default();
            let definition = table.layout.definition.evolve(&relation, &today);
            table.redefine(definition, inspector, self.sink).await?;
        }
        let key_only = key_only || table.layout.definition.has_partial_member;
        push_images(&table.layout, key_only, images, self.sink)
    }
}

impl PublishedTable {
    /// Goes on under another definition, and asks for a repair if the change may have altered rows.
    pub(super) async fn redefine(
        &mut self,
        definition: PostgresDefinition,
        inspector: &mut Inspector,
        sink: &mut Sink,
    ) -> Result<()> {
        if definition != self.layout.definition {
            let name = self.layout.schema.name.clone();
            if let Some(cause) = self.layout.definition.unlogged(&definition) {
                sink.event(&name, Event::Unlogged(cause.into()));
            }
            self.layout = Box::pin(inspector.lay_out(&name, definition)).await?;
            sink.rows(&self.layout.schema);
        }
        Ok(())
    }
}

fn push_images(
    layout: &PostgresLayout,
    key_only: bool,
    images: &[(Op, &[Datum])],
    sink: &mut Sink,
) -> Result<()> {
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
        rows.end(match op {
            Op::Before if key_only => Op::BeforeKey,
            Op::Delete if key_only => Op::DeleteKey,
            op => *op,
        });
    }
    Ok(())
}
