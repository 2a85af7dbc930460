//! Follows the change stream in rounds. Each reads up to the present, and is one transaction.
//!
//! An update's event has only what it changed. The server's own lookup gives the document as it is
//! when the event is read, which may be ahead of the other documents. So we look each document up
//! as of the round's end, and the target then equals its source at that time.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use datafusion::common::Result;
use futures::TryStreamExt;
use itertools::Itertools;
use mongodb::bson::{Bson, RawBson, RawBsonRef, RawDocument, RawDocumentBuf, doc, rawdoc};
use mongodb::error::Error;
use parking_lot::Mutex;

use super::documents::DocumentLayout;
use super::fields::Fields;
use super::id::{ID, identity};
use super::link::{code_of, damaged, failure, is_internal, offset_of, repeated_id, time_of};
use super::session::{Events, MongoSession, MongoToken};
use crate::source::change::Event;
use crate::source::database::Following;
use crate::source::{Offset, Op, Sink, SourceName, transient};

/// The pause after a round that brought no event.
const PAUSE: Duration = Duration::from_millis(100);
/// Changes are gathered for one lookup, up to this many or this many bytes.
const WAITING_CHANGES: usize = 1024;
const WAITING_BYTES: usize = 4 << 20;
/// The most ids that [`MissedUpdates`] keeps. If there are more and the collection is dropped, it
/// is repaired.
const MOST_MISSED: usize = 64 << 10;
/// SnapshotTooOld and SnapshotUnavailable.
const NO_SNAPSHOT: [i32; 2] = [239, 246];
const CHANGES: [&str; 4] = ["insert", "update", "replace", "delete"];

struct FollowedCollection {
    layout: DocumentLayout,
    /// Its target has the changes up to here.
    offset: Offset,
    missed: MissedUpdates,
}

/// The updates of this round whose documents were gone at its end, and that no delete has
/// explained.
#[derive(Default)]
struct MissedUpdates {
    /// The documents' ids, keyed by [`identity`].
    ids: HashMap<String, Bson>,
    has_overflowed: bool,
}

struct MongoFollower<'a> {
    session: &'a mut MongoSession,
    sink: &'a mut Sink,
    collections: BTreeMap<SourceName, FollowedCollection>,
    events: Events,
    /// The first event of a later round.
    ahead: Option<RawDocumentBuf>,
    waiting: Vec<(SourceName, RawDocumentBuf)>,
    waiting_bytes: usize,
    /// Where the round ends.
    until: Offset,
    last_event: Option<Offset>,
    has_new_collection: bool,
}

pub async fn follow(
    session: &mut MongoSession,
    following: Following,
    sink: &mut Sink,
) -> Result<()> {
    let Following { from, tables, .. } = following;
    let token = Arc::new(Mutex::new(from.token.clone()));
    let shared = Arc::clone(&token);
    sink.set_token(move || shared.lock().clone());
    let mut collections = BTreeMap::new();
    for (name, from) in tables {
        let layout = DocumentLayout::starting_at(
            Fields::parse(&from.definition, &name)?,
            &session.link,
            &name,
        );
        sink.resume(&layout.schema);
        collections.insert(
            name,
            FollowedCollection { layout, offset: from.offset, missed: MissedUpdates::default() },
        );
    }
    sink.commit(from.offset).await?;
    let mut follower = MongoFollower {
        events: watch(session, from.offset, &collections).await?,
        session,
        sink,
        collections,
        ahead: None,
        waiting: Vec::new(),
        waiting_bytes: 0,
        until: from.offset,
        last_event: MongoToken::of(&from).event,
        has_new_collection: false,
    };
    let signals = Arc::clone(follower.sink.signals());
    loop {
        let (barrier, began, last_event) =
            (follower.sink.wanted_barrier(), SystemTime::now(), follower.last_event);
        follower.round().await?;
        *token.lock() = follower.session.token(follower.last_event);
        follower.sink.commit(follower.until).await?;
        if follower.has_new_collection {
            return Ok(());
        }
        follower.sink.note_caught_up(began);
        match barrier {
            Some(barrier) => follower.sink.pass_barrier(barrier).await?,
            None => follower.sink.flush().await?,
        }
        if last_event == follower.last_event && follower.sink.wanted_barrier().is_none() {
            follower.sink.wait(signals.unless_woken(tokio::time::sleep(PAUSE))).await?;
        }
    }
}

async fn watch(
    session: &MongoSession,
    from: Offset,
    followed: &BTreeMap<SourceName, FollowedCollection>,
) -> Result<Events> {
    let names = followed.keys().map(|name| name.table.as_str()).unique().collect_vec();
    let pipeline = vec![
        doc! {"$match": {"$or": [{"ns.coll": {"$in": names}}, {"operationType": {"$nin": CHANGES.to_vec()}}]}},
        doc! {"$project": {"updateDescription": 0}},
    ];
    session.watch(from, pipeline).await.map_err(failure)
}

impl MongoFollower<'_> {
    async fn round(&mut self) -> Result<()> {
        self.until = self.until.max(self.session.link.now().await?);
        loop {
            let event = match self.ahead.take() {
                Some(event) => Some(event),
                None => self.events.next_if_any().await.map_err(failure)?,
            };
            let time = event.as_ref().map(|it| it.get_timestamp("clusterTime").map(offset_of));
            let (time, until) = (time.transpose().map_err(damaged)?, self.until);
            match (event, time) {
                (Some(event), Some(time)) if time <= until => self.take(event, time).await?,
                (None, _) if !self.session.has_read_through(&self.events, until) => {}
                (ahead, _) => {
                    self.ahead = ahead;
                    self.push_waiting().await?;
                    if self.until == until {
                        break;
                    }
                }
            }
        }
        for (name, followed) in &mut self.collections {
            followed.missed = MissedUpdates::default();
            if followed.layout.refresh() {
                report_respelling(name, &mut followed.layout, self.sink);
                self.sink.rows(&followed.layout.schema);
            }
        }
        Ok(())
    }

    async fn take(&mut self, event: RawDocumentBuf, time: Offset) -> Result<()> {
        self.last_event = Some(time);
        let operation = event.get_str("operationType").map_err(damaged)?;
        let Some(name) = name_in(&event, "ns") else {
            // The server closes the stream of a database that is dropped.
            if operation == "invalidate" {
                self.events =
                    watch(self.session, Offset(time.0, time.1 + 1), &self.collections).await?;
                self.last_event = None;
            }
            return Ok(());
        };
        if CHANGES.contains(&operation) {
            if self.is_due(&name, time) {
                self.waiting_bytes += event.as_bytes().len();
                self.waiting.push((name, event));
            }
            let is_full =
                self.waiting.len() >= WAITING_CHANGES || self.waiting_bytes >= WAITING_BYTES;
            return if is_full { self.push_waiting().await } else { Ok(()) };
        }
        self.push_waiting().await?;
        if matches!(operation, "drop" | "rename") {
            self.on_removed(&name, time).await?;
        }
        match operation {
            "create" => self.on_created(name, time, "it was dropped and made again"),
            "rename" => {
                let to =
                    name_in(&event, "to").ok_or_else(|| damaged("a rename has no new name"))?;
                self.on_created(to, time, "another collection was renamed to it")
            }
            "reshardCollection" => _ = self.session.uuids.remove(&name),
            _ => {}
        }
        Ok(())
    }

    fn is_due(&self, name: &SourceName, time: Offset) -> bool {
        self.collections.get(name).is_some_and(|followed| followed.offset < time)
    }

    fn on_created(&mut self, name: SourceName, time: Offset, cause: &str) {
        let is_selected =
            self.session.selector.matches(&name.database, &name.table) && !is_internal(&name.table);
        if time > self.session.listed_at {
            self.session.uuids.remove(&name);
            self.has_new_collection |= is_selected && !self.collections.contains_key(&name);
        }
        if self.is_due(&name, time) {
            self.sink.event(&name, Event::Unlogged(cause.to_owned()));
        }
    }

    /// Handles a drop or a rename. The collection's last updates found no documents at the round's
    /// end, so those are looked up as of just before it went.
    async fn on_removed(&mut self, name: &SourceName, time: Offset) -> Result<()> {
        if time > self.session.listed_at {
            self.session.uuids.remove(name);
        }
        let Some(followed) = self.collections.get_mut(name).filter(|it| it.offset < time) else {
            return Ok(());
        };
        let before = time
            .1
            .checked_sub(1)
            .map_or(Offset(time.0 - 1, u32::MAX.into()), |it| Offset(time.0, it));
        let MissedUpdates { ids, has_overflowed: mut are_lost } =
            std::mem::take(&mut followed.missed);
        for ids in ids.into_values().collect_vec().chunks(WAITING_CHANGES) {
            match self.look_up(name, ids, before).await {
                Ok(found) => {
                    are_lost |= found.len() < ids.len();
                    found.values().for_each(|document| self.push(name, document, Op::After))
                }
                Err(error) if is_without_snapshot(&error) => {
                    are_lost = true;
                    break;
                }
                Err(error) => return Err(failure(error)),
            }
        }
        if are_lost {
            let cause = "it was dropped or renamed before its last updates could be read";
            self.sink.event(name, Event::Unlogged(cause.to_owned()));
        }
        self.sink.event(name, Event::Gone);
        Ok(())
    }

    /// The documents with these ids at the time `at`, keyed by [`identity`]. An id that two shards
    /// have causes a repair, whose read then fails with that reason.
    async fn look_up(
        &mut self,
        name: &SourceName,
        ids: &[Bson],
        at: Offset,
    ) -> Result<HashMap<String, RawDocumentBuf>, Error> {
        let query = doc! {"filter": {ID: {"$in": ids}}, "readConcern": {"level": "snapshot", "atClusterTime": time_of(at)}};
        let (mut cursor, mut found) = (self.session.link.find(name, query).await?, HashMap::new());
        while let Some(batch) = cursor.try_next().await? {
            for value in batch.doc_slices()? {
                let Some(document) = value?.as_document() else { continue };
                let id = document.get(ID)?.and_then(|id| identity(id).ok());
                if id.and_then(|id| found.insert(id, document.to_owned())).is_some() {
                    self.sink.event(name, Event::Unlogged(repeated_id(name)));
                }
            }
        }
        Ok(found)
    }

    async fn push_waiting(&mut self) -> Result<()> {
        let waiting = std::mem::take(&mut self.waiting);
        self.waiting_bytes = 0;
        let changes: Vec<_> =
            waiting.iter().map(|(name, event)| ChangeEvent::of(name, event)).try_collect()?;
        // A document that moves between shards is deleted and inserted, in either order.
        let is_sharded = self.session.link.is_sharded();
        let updates = changes.iter().filter(|change| is_sharded || change.operation == "update");
        let mut found = BTreeMap::new();
        for (name, updates) in updates.into_group_map_by(|change| change.name) {
            let ids = updates.into_iter().unique_by(|change| &change.identity);
            let ids: Vec<_> =
                ids.map(|change| Bson::try_from(change.id).map_err(damaged)).try_collect()?;
            let documents = loop {
                match self.look_up(name, &ids, self.until).await {
                    // The snapshot has expired, so the round is extended to the present. Its later
                    // events then update the documents that were looked up at the old end.
                    Err(error) if is_without_snapshot(&error) => {
                        match self.session.link.now().await? {
                            now if now > self.until => self.until = now,
                            _ => return Err(transient(failure(error).message())),
                        }
                    }
                    documents => break documents.map_err(failure)?,
                }
            };
            found.insert(name, documents);
        }
        for ChangeEvent { name, event, operation, id, identity } in changes {
            let Some(FollowedCollection { missed, .. }) = self.collections.get_mut(name) else {
                continue;
            };
            missed.ids.remove(&identity);
            self.sink
                .set_time(event.get_datetime("wallTime").map_or(0, |time| time.timestamp_millis()));
            let document = found.get(name).and_then(|found| found.get(&identity));
            let is_looked_up = is_sharded && (operation != "delete" || document.is_some());
            match (if is_looked_up { "update" } else { operation }, document) {
                ("delete", _) => {
                    self.push(name, &rawdoc! {"_id": RawBson::from(id)}, Op::DeleteKey)
                }
                ("update", Some(document)) => self.push(name, document, Op::After),
                ("update", None) if missed.ids.len() >= MOST_MISSED => missed.has_overflowed = true,
                ("update", None) => {
                    _ = missed.ids.insert(identity, Bson::try_from(id).map_err(damaged)?)
                }
                _ => {
                    let op = if operation == "insert" { Op::Insert } else { Op::After };
                    self.push(name, event.get_document("fullDocument").map_err(damaged)?, op);
                }
            }
            self.sink.spill().await?;
        }
        Ok(())
    }

    /// A document that cannot be a row causes a repair. If that meets the document too, only its
    /// own collection stops.
    fn push(&mut self, name: &SourceName, document: &RawDocument, op: Op) {
        let Some(FollowedCollection { layout, .. }) = self.collections.get_mut(name) else {
            return;
        };
        let mut cells = Vec::new();
        let learnt = layout.learn(document, &mut cells);
        report_respelling(name, layout, self.sink);
        if let Err(error) = learnt.and_then(|()| layout.push(document, op, &cells, self.sink)) {
            self.sink.event(name, Event::Unlogged(error.message().into_owned()));
        }
    }
}

/// An insert, update, replacement or delete of one document.
struct ChangeEvent<'a> {
    name: &'a SourceName,
    event: &'a RawDocument,
    operation: &'a str,
    id: RawBsonRef<'a>,
    identity: String,
}

impl<'a> ChangeEvent<'a> {
    fn of(name: &'a SourceName, event: &'a RawDocument) -> Result<Self> {
        let id = event.get_document("documentKey").and_then(|key| key.get(ID)).map_err(damaged)?;
        let id = id.ok_or_else(|| damaged(format!("a change to {name} has no _id")))?;
        let operation = event.get_str("operationType").map_err(damaged)?;
        Ok(Self { name, event, operation, id, identity: identity(id).map_err(damaged)? })
    }
}

fn report_respelling(name: &SourceName, layout: &mut DocumentLayout, sink: &mut Sink) {
    if let Some(cause) = layout.respelling.take() {
        sink.event(name, Event::Unlogged(cause));
    }
}

fn name_in(event: &RawDocument, member: &str) -> Option<SourceName> {
    let name = event.get_document(member).ok()?;
    Some(SourceName::new(name.get_str("db").ok()?, name.get_str("coll").ok()?))
}

fn is_without_snapshot(error: &Error) -> bool {
    code_of(error).is_some_and(|code| NO_SNAPSHOT.contains(&code))
}
