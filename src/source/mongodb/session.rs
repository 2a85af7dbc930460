//! One connection's worth of a sync: lists the collections, and checks that a position is this
//! server's.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::common::{Result, exec_err, plan_err};
use mongodb::bson::{Document, RawDocumentBuf, doc};
use mongodb::change_stream::ChangeStream;
use mongodb::error::Error;
use serde::{Deserialize, Serialize};

use super::follow;
use super::link::{HISTORY_LOST, MongoLink, code_of, damaged, failure, offset_of, time_of};
use crate::source::database::{Following, ListedTable, Located, SERVER, SyncObstacle, TableReader};
use crate::source::endpoint::RESET;
use crate::source::{
    DatabaseSource, Mark, Offset, Selector, Sink, SourceIdentity, SourceName, is_transient,
};

/// The wire version of MongoDB 6.0, whose change streams are the first to tell of new collections.
const OLDEST_WIRE_VERSION: i32 = 17;
/// How long the server holds back an empty answer.
const AWAIT: Duration = Duration::from_millis(20);
const TOKEN_COLLECTIONS: usize = 3;

pub type Events = ChangeStream<RawDocumentBuf>;

pub struct MongoSession {
    pub link: MongoLink,
    pub selector: Selector,
    /// The listing has every collection that was made before this.
    pub listed_at: Offset,
    /// The UUID of each collection in the selected databases.
    pub uuids: BTreeMap<SourceName, String>,
}

/// A mark's token. A cluster time is valid on any server, so the token holds facts that are true
/// only of the server that gave the mark.
#[derive(Default, Serialize, Deserialize)]
pub struct MongoToken {
    /// The UUIDs of a few collections that existed.
    uuids: Vec<String>,
    /// When the last event happened.
    pub event: Option<Offset>,
    /// The id of the `mongod` process that gave the mark, kept only until there is an event.
    process: Option<String>,
}

impl MongoToken {
    pub fn of(mark: &Mark) -> Self {
        mark.token.as_deref().and_then(|token| serde_json::from_str(token).ok()).unwrap_or_default()
    }
}

impl MongoSession {
    pub async fn open(link: MongoLink, selector: Selector) -> Result<Self> {
        if !link.hello.contains_key("setName") && !link.is_sharded() {
            return plan_err!(
                "a MongoDB that stands alone has no change streams: start it with --replSet, and run rs.initiate()"
            );
        }
        if link.hello.get_i32("maxWireVersion").map_err(damaged)? < OLDEST_WIRE_VERSION {
            return plan_err!("a sync needs MongoDB 6.0 or later");
        }
        let (listed_at, uuids) = Default::default();
        Ok(Self { link, selector, listed_at, uuids })
    }

    pub fn token(&self, event: Option<Offset>) -> Option<String> {
        let uuids = self.uuids.values().take(TOKEN_COLLECTIONS).cloned().collect();
        let process = self.process().filter(|_| event.is_none());
        serde_json::to_string(&MongoToken { uuids, event, process }).ok()
    }

    fn process(&self) -> Option<String> {
        let version = self.link.hello.get_document("topologyVersion").ok()?;
        version
            .get_object_id("processId")
            .ok()
            .filter(|_| !self.link.is_sharded())
            .map(|id| id.to_hex())
    }

    /// The events from this time on.
    pub async fn watch(&self, from: Offset, pipeline: Vec<Document>) -> Result<Events, Error> {
        let database = self.selector.database.exact().map(|name| self.link.client.database(name));
        let watch = database.as_ref().map_or_else(|| self.link.client.watch(), |it| it.watch());
        let watch = watch.pipeline(pipeline).start_at_operation_time(time_of(from));
        Ok(watch.show_expanded_events(true).max_await_time(AWAIT).await?.with_type())
    }

    /// The time of the first event from `from` on that passes the filter, if there is one by now.
    async fn first_event(
        &self,
        from: Offset,
        filter: Document,
        now: Offset,
    ) -> Result<Option<Offset>, Error> {
        let pipeline = vec![doc! {"$match": filter}, doc! {"$project": {"clusterTime": 1}}];
        let mut events = self.watch(from, pipeline).await?;
        loop {
            match events.next_if_any().await? {
                Some(event) => return Ok(Some(offset_of(event.get_timestamp("clusterTime")?))),
                None if self.has_read_through(&events, now) => return Ok(None),
                None => {}
            }
        }
    }

    /// Whether a stream that has just returned no event has none left at or before `time`.
    pub fn has_read_through(&self, events: &Events, time: Offset) -> bool {
        // Shards can use the same time. A router reports the time of the slowest, and holds back
        // the others' events of that very time until the slowest has passed it.
        scanned(events)
            .is_some_and(|it| if self.link.is_sharded() { it > time } else { it >= time })
    }

    async fn matches_token(&self, mark: &Mark, now: Offset) -> Result<bool, Error> {
        let MongoToken { uuids, event, .. } = MongoToken::of(mark);
        if !uuids.is_empty() && !self.uuids.values().any(|uuid| uuids.contains(uuid)) {
            let leaves = doc! {"operationType": {"$in": ["drop", "rename", "reshardCollection"]}};
            if self.first_event(mark.offset, leaves, now).await?.is_none() {
                return Ok(false);
            }
        }
        // A server that was restored from a backup lacks the last changes.
        let Some(event) = event else { return Ok(true) };
        match self.first_event(event, Document::new(), now).await {
            Err(error) if code_of(&error) == Some(HISTORY_LOST) => Ok(true),
            found => Ok(found? == Some(event)),
        }
    }
}

/// How far the server has searched its oplog. A resume token starts with a type byte and that time.
fn scanned(events: &Events) -> Option<Offset> {
    let token = mongodb::bson::serialize_to_document(&events.resume_token()?).ok()?;
    let time = u64::from_str_radix(token.get_str("_data").ok()?.get(2..18)?, 16).ok()?;
    Some(Offset(time >> 32, time & u64::from(u32::MAX)))
}

#[async_trait]
impl DatabaseSource for MongoSession {
    fn identity(&self) -> SourceIdentity {
        let name = self.link.hello.get_str("setName").unwrap_or("sharded cluster");
        SourceIdentity::from([(SERVER.to_owned(), name.to_owned())])
    }

    fn reader(&self) -> Arc<dyn TableReader> {
        Arc::new(self.link.clone())
    }

    async fn tables(&mut self) -> Result<Vec<ListedTable>> {
        (self.listed_at, self.uuids) = (self.link.now().await?, BTreeMap::new());
        let databases = match self.selector.database.exact() {
            Some(database) => vec![database.to_owned()],
            None => self.link.databases().await?,
        };
        let mut listed = Vec::new();
        for database in databases.iter().filter(|name| self.selector.database.matches(name)) {
            for found in self.link.collections(database, None).await? {
                let name = found.name;
                // Unselected collections count too, so that the server is still recognized after
                // the statement's pattern changes.
                self.uuids.extend(found.uuid.map(|uuid| (name.clone(), uuid)));
                if !self.selector.matches_table(&name.table) {
                    continue;
                }
                let schema = match found.kind.as_str() {
                    "collection" => match self.link.sampled(&name).await {
                        Ok(schema) => Ok(schema),
                        Err(error) if is_transient(&error) => return Err(error),
                        Err(error) => Err(SyncObstacle::Faulty(error.message().into_owned())),
                    },
                    kind => Err(SyncObstacle::Unsuited(format!(
                        "{name} is a {kind}, which has no change stream"
                    ))),
                };
                let rows =
                    if found.kind == "collection" { self.link.size(&name).await?.0 } else { 0 };
                listed.push(ListedTable { name, schema, rows, remark: None });
            }
        }
        Ok(listed)
    }

    async fn locate(&mut self, mark: &Mark, server: &str) -> Result<Located> {
        let now = self.link.now().await?;
        let is_same = self.identity()[SERVER] == server && mark.offset <= now;
        if !is_same || !self.matches_token(mark, now).await.map_err(failure)? {
            return exec_err!(
                "this MongoDB is not the one that was synced, or was restored from a backup: connect to that one, or {RESET}"
            );
        }
        // The server checks its oplog as the stream begins.
        self.watch(mark.offset, vec![doc! {"$project": {"clusterTime": 1}}])
            .await
            .map_err(failure)?;
        let gap =
            MongoToken::of(mark).process.filter(|process| Some(process) != self.process().as_ref());
        let gap =
            gap.map(|_| "its server has restarted, and no change shows that it was not restored");
        Ok(Located { mark: mark.clone(), gap })
    }

    /// Starts at the time of the listing, so that the log shows whatever has happened to a
    /// collection since.
    async fn start(&mut self) -> Result<Mark> {
        Ok(Mark { offset: self.listed_at, token: self.token(None) })
    }

    async fn follow(&mut self, following: Following, sink: &mut Sink) -> Result<()> {
        follow::follow(self, following, sink).await
    }
}
