//! One connection's worth of a sync from MySQL, and the checks that come before it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::Result;
use itertools::Itertools;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::connect::{code_of, connect, failure, quote, quote_table, run};
use super::copy::{Snapshot, copy};
use super::definition::{Conversion, Definition, Layout};
use super::event::Interpreter;
use super::follow::follow;
use super::server::Server;
use super::stream::LogStream;
use super::transaction::Transactions;
use super::{MySql, RANDOM_IDS, dictionary};
use crate::source::endpoint::{Endpoint, SslMode};
use crate::source::{
    Ended, Offset, Resume, Selector, Sink, Source, SourceName, SourceSchema, Subscription,
};

/// The errors for a database and a table that we may not read.
const DENIED: [u16; 2] = [1044, 1142];

pub struct Session {
    pub endpoint: Endpoint,
    pub server: Arc<Server>,
    /// For short queries. The copy and the log have connections of their own.
    pub connection: Conn,
    pub subscription: Subscription,
    pub conversion: Conversion,
    /// The tables as they were last seen, always before `snapshot` began.
    pub listed: BTreeMap<SourceName, Definition>,
    /// Where the log ended just before they were listed.
    pub listed_at: Offset,
    pub snapshot: Option<Snapshot>,
    replica_ids: RangeInclusive<u32>,
}

impl Session {
    pub(super) async fn open(options: &MySql, subscription: Subscription) -> Result<Self> {
        let mut connection = connect(&options.endpoint).await?;
        let server = Arc::new(Server::inspect(&mut connection).await?);
        let zone = options.zone.map_or_else(|| server.time_zone(), Ok)?;
        let mut endpoint = options.endpoint.clone();
        // The server logs a warning each time we hang up on finding that it offers no TLS.
        if connection.opts().ssl_opts().is_none() {
            endpoint.ssl_mode = SslMode::Disabled;
        }
        let mut session = Self {
            endpoint,
            conversion: Conversion { mapping: subscription.mapping, zone },
            listed: BTreeMap::new(),
            listed_at: server.log_end(&mut connection).await?,
            snapshot: None,
            replica_ids: options.replica_ids.clone(),
            server,
            connection,
            subscription,
        };
        session.check_grants().await?;
        Ok(session)
    }

    /// Tries out each privilege, because roles hide them from SHOW GRANTS.
    async fn check_grants(&mut self) -> Result<()> {
        self.glance(self.listed_at, None).await?.next().await?;
        if !self.server.is_mariadb {
            // Needs what the lock of a first copy needs, and flushes nothing.
            run(&mut self.connection, "FLUSH LOCAL TABLES mysql.paimon_no_such_table").await?;
        }
        Ok(())
    }

    /// The log that the sync follows.
    pub async fn subscribe(&mut self, from: Offset) -> Result<Transactions> {
        let id = rand::random_range(self.replica_ids.clone());
        let stream =
            LogStream::open(&self.endpoint, &self.server, from, id, self.subscription.streaming)
                .await?;
        Ok(Transactions::new(
            stream,
            Interpreter::new(&self.server, Some(&self.subscription.selector)),
        ))
    }

    /// A second reader of the log, up to its present end. It gives the rows of `selector`'s tables.
    pub fn glance(
        &self,
        from: Offset,
        selector: Option<&Selector>,
    ) -> impl Future<Output = Result<Transactions>> + use<> {
        let (endpoint, server) = (self.endpoint.clone(), Arc::clone(&self.server));
        let interpreter = Interpreter::new(&server, selector);
        let id = rand::random_range(RANDOM_IDS);
        async move {
            Ok(Transactions::new(
                LogStream::open(&endpoint, &server, from, id, false).await?,
                interpreter,
            ))
        }
    }

    async fn selected(&mut self) -> Result<Vec<SourceName>> {
        let selector = &self.subscription.selector;
        let databases = match selector.database.exact() {
            Some(database) => vec![database.to_owned()],
            None => dictionary::databases(&mut self.connection).await?,
        };
        let mut names = Vec::new();
        for database in databases.iter().filter(|database| selector.database.matches(database)) {
            let tables = dictionary::tables(&mut self.connection, database).await?.into_iter();
            let selected = tables.filter(|table| selector.matches(database, table));
            names.extend(selected.map(|table| SourceName::new(database, table)));
        }
        Ok(names)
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
impl Source for Session {
    fn identity(&self) -> BTreeMap<String, String> {
        let zone = self.conversion.zone.to_string();
        BTreeMap::from([
            ("server".into(), self.server.identity()),
            ("server-time-zone".into(), zone),
        ])
    }

    async fn tables(&mut self) -> Result<Vec<Arc<SourceSchema>>> {
        (self.snapshot, self.listed) = (None, BTreeMap::new());
        self.listed_at = self.server.log_end(&mut self.connection).await?;
        let mut schemas = Vec::new();
        for name in self.selected().await? {
            if let Some(definition) = dictionary::describe(&mut self.connection, &name).await? {
                schemas.push(Layout::new(&name, definition.clone(), &self.conversion)?.schema);
                self.listed.insert(name, definition);
            }
        }
        if schemas.is_empty() {
            self.check_nothing_is_hidden().await?;
        }
        Ok(schemas)
    }

    async fn prepare(&mut self, tables: &[SourceName], _resume: Option<Offset>) -> Result<()> {
        let databases: Vec<_> = tables.iter().map(|name| &name.database).unique().collect();
        for database in databases {
            self.server.check_logged(&mut self.connection, database).await?;
        }
        for name in tables.iter().filter(|name| self.listed.contains_key(name)).collect::<Vec<_>>()
        {
            dictionary::check_engine(&mut self.connection, name).await?;
            dictionary::check_readable(&mut self.connection, name).await?;
        }
        Ok(())
    }

    async fn copy(&mut self, table: &SourceName, sink: &mut Sink) -> Result<()> {
        copy(self, table, sink).await
    }

    async fn follow(&mut self, resume: Resume, sink: &mut Sink) -> Result<Ended> {
        self.snapshot = None;
        follow(self, resume, sink).await
    }
}
