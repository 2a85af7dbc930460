//! One connection's worth of a sync from MySQL, and the checks that come before it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use datafusion::common::Result;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use regex::Regex;

use super::connect::{code_of, connect, failure, quote, quote_table};
use super::definition::{Conversion, MysqlDefinition};
use super::event::Interpreter;
use super::follow::follow;
use super::gtids::Gtids;
use super::history::BinlogHistory;
use super::server::MysqlServer;
use super::stream::{LogStream, SILENCE};
use super::transaction::Transactions;
use super::{MySql, RANDOM_IDS, dictionary};
use crate::source::database::{Following, ListedTable, Located, SERVER, SyncObstacle, TableReader};
use crate::source::endpoint::{Endpoint, SslMode};
use crate::source::{
    DatabaseSource, Mark, Offset, Selector, Sink, SourceIdentity, SourceName, Subscription,
    is_transient,
};

/// The errors for a database and a table that we may not read.
const DENIED: [u16; 2] = [1044, 1142];

/// The names that pt-online-schema-change and gh-ost give the tables that they work in.
static WORKING_TABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("^_.+_(new|old|gho|ghc|del)$").expect("the pattern is valid"));

/// What it takes to open further connections to the server, and to read its values.
#[derive(Clone)]
pub struct MysqlLink {
    pub endpoint: Endpoint,
    pub server: Arc<MysqlServer>,
    pub conversion: Conversion,
}

impl MysqlLink {
    /// Opens another reader of the log, which stops at the log's present end. It gives the rows of
    /// `selector`'s tables.
    pub async fn read_log(
        &self,
        from: Offset,
        selector: Option<&Selector>,
    ) -> Result<Transactions> {
        let id = rand::random_range(RANDOM_IDS);
        let stream = LogStream::open(&self.endpoint, &self.server, from, id, false).await?;
        Ok(Transactions::new(stream, Interpreter::new(&self.server, selector)))
    }
}

pub struct MysqlSession {
    pub link: MysqlLink,
    /// For short queries. Reads and the log have connections of their own.
    pub connection: Conn,
    pub subscription: Subscription,
    /// Where the log ended just before the tables were listed.
    pub listed_at: Offset,
    /// The GTIDs before `listed_at`, unless the server was too busy to tell.
    listed_after: Option<Gtids>,
    /// Selected tables that the log has shown and the listing has not. If the next listing lacks
    /// one too, our user may not see it, and its rows are ignored.
    pub unlisted: BTreeSet<SourceName>,
    /// The history at the start of each log file that was read, by the file's number.
    pub file_heads: HashMap<u64, BinlogHistory>,
    has_followed: bool,
    replica_ids: RangeInclusive<u32>,
}

impl MysqlSession {
    pub(super) async fn open(options: &MySql, subscription: Subscription) -> Result<Self> {
        let mut connection = connect(&options.endpoint).await?;
        let server = Arc::new(MysqlServer::inspect(&mut connection).await?);
        let zone = options.zone.map_or_else(|| server.time_zone(), Ok)?;
        let mut endpoint = options.endpoint.clone();
        // The server logs a warning each time we hang up on finding that it offers no TLS.
        if connection.opts().ssl_opts().is_none() {
            endpoint.ssl_mode = SslMode::Disabled;
        }
        let listed_at = server.log_end(&mut connection).await?;
        let link = MysqlLink {
            endpoint,
            server,
            conversion: Conversion { mapping: subscription.mapping, zone },
        };
        // Reads one event to test the replication privilege, which SHOW GRANTS omits if it comes
        // from a role.
        link.read_log(listed_at, None).await?.next().await?;
        Ok(Self {
            link,
            connection,
            subscription,
            listed_at,
            listed_after: None,
            unlisted: BTreeSet::new(),
            file_heads: HashMap::new(),
            has_followed: false,
            replica_ids: options.replica_ids.clone(),
        })
    }

    /// Opens the reader that the sync follows, which waits at the end of the log for more.
    pub async fn subscribe(&mut self, from: Offset) -> Result<Transactions> {
        let (MysqlLink { endpoint, server, .. }, id) =
            (&self.link, rand::random_range(self.replica_ids.clone()));
        let stream = LogStream::open(endpoint, server, from, id, true).await?;
        Ok(Transactions::new(stream, Interpreter::new(server, Some(&self.subscription.selector))))
    }

    pub async fn log_end(&mut self) -> Result<Offset> {
        let end = tokio::time::timeout(SILENCE, self.link.server.log_end(&mut self.connection));
        end.await.map_err(|_| crate::source::transient("MySQL fell silent"))?
    }

    /// The table as it is after all the DDL that the log has now.
    pub async fn describe(&mut self, name: &SourceName) -> Result<Option<MysqlDefinition>> {
        self.await_commits().await?;
        Ok(dictionary::describe(&mut self.connection, name).await?.map(|found| found.definition))
    }

    /// The dictionary shows a DDL only once it is committed, which is after the log shows it.
    pub async fn await_commits(&mut self) -> Result<Offset> {
        self.link.await_commits(&mut self.connection).await
    }

    async fn selected(&mut self) -> Result<Vec<SourceName>> {
        let selector = &self.subscription.selector;
        let databases = match selector.database.exact() {
            Some(database) => vec![database.to_owned()],
            None => dictionary::databases(&mut self.connection).await?,
        };
        let mut names = Vec::new();
        for database in databases.iter().filter(|database| selector.database.matches(database)) {
            self.link.server.check_logged(&mut self.connection, database).await?;
            let tables = dictionary::tables(&mut self.connection, database).await?.into_iter();
            let selected = tables.filter(|table| selector.matches(database, table));
            names.extend(selected.map(|table| SourceName::new(database, table)));
        }
        Ok(names)
    }

    async fn list(&mut self, name: SourceName) -> Result<Option<ListedTable>> {
        let Some(found) = dictionary::describe(&mut self.connection, &name).await? else {
            return Ok(None);
        };
        let (rows, is_named) = (found.rows, self.subscription.selector.table.exact().is_some());
        let schema = match found.check(&name, &self.link, &mut self.connection).await {
            _ if !is_named && WORKING_TABLE.is_match(&name.table) => {
                Err(SyncObstacle::Unsuited(format!(
                    "{name} is named like the working table of an online schema change: to sync it, use AS TABLE"
                )))
            }
            Ok(layout) => Ok(layout.schema),
            // If the connection is lost rather than the table gone, the next query says so.
            Err(error) if is_transient(&error) => return self.log_end().await.map(|_| None),
            Err(error) => Err(SyncObstacle::Faulty(error.message().into_owned())),
        };
        Ok(Some(ListedTable { name, schema, rows, remark: None }))
    }

    /// The server hides what we may not read, so tell a missing grant from a missing table.
    async fn check_nothing_is_hidden(&mut self) -> Result<()> {
        let selector = &self.subscription.selector;
        let probe = match (selector.database.exact(), selector.table.exact()) {
            (Some(database), Some(table)) => {
                format!("SELECT 1 FROM {} LIMIT 0", quote_table(&SourceName::new(database, table)))
            }
            (Some(database), None) => format!("SHOW TABLES FROM {}", quote(database)),
            (None, _) => return Ok(()),
        };
        match self.connection.query_drop(probe).await {
            Err(error) if code_of(&error).is_none_or(|code| DENIED.contains(&code)) => {
                Err(failure(error))
            }
            _ => Ok(()),
        }
    }
}

#[async_trait]
impl DatabaseSource for MysqlSession {
    fn identity(&self) -> SourceIdentity {
        let zone = self.link.conversion.zone.to_string();
        BTreeMap::from([
            (SERVER.into(), self.link.server.identity()),
            ("server-time-zone".into(), zone),
        ])
    }

    fn reader(&self) -> Arc<dyn TableReader> {
        Arc::new(self.link.clone())
    }

    async fn tables(&mut self) -> Result<Vec<ListedTable>> {
        // A follower may have been dropped in the middle of a query, which leaves the connection
        // unusable.
        if std::mem::take(&mut self.has_followed) {
            self.connection = connect(&self.link.endpoint).await?;
        }
        (self.listed_at, self.listed_after) =
            self.link.server.log_end_with_ids(&mut self.connection).await?;
        self.await_commits().await?;
        let mut tables = Vec::new();
        for name in self.selected().await? {
            self.unlisted.remove(&name);
            tables.extend(self.list(name).await?);
        }
        if tables.is_empty() {
            self.check_nothing_is_hidden().await?;
        }
        Ok(tables)
    }

    async fn locate(&mut self, mark: &Mark, server: &str) -> Result<Located> {
        match server == self.link.server.identity() {
            true => self.check_own(mark).await.map(|()| Located { mark: mark.clone(), gap: None }),
            false => self.translate(mark, server).await,
        }
    }

    async fn start(&mut self) -> Result<Mark> {
        let history = self.history_at(self.listed_at, self.listed_after.clone()).await?;
        Ok(Mark { offset: self.listed_at, token: history.token() })
    }

    async fn follow(&mut self, following: Following, sink: &mut Sink) -> Result<()> {
        self.has_followed = true;
        follow(self, following, sink).await
    }
}
