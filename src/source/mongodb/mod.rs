//! MongoDB as a source: a change stream, and reads of collections beside it.
//!
//! A collection declares no columns. Its [`fields`] are learnt from every document that passes, in
//! the log or in a [`read`], and are committed with the position. A [`session`] lists the
//! collections and finds a position again, through one [`link`]. Say an update then sets the new
//! field `v` of the document with the `_id` 1 to 5.
//!
//! 1. [`follow`] reads the events up to the present. The update's event lacks the whole document,
//!    so the document is looked up as of that time.
//! 2. [`documents`] finds no column for `v`, and widens the fields by the BIGINT that [`value`]
//!    chooses.
//! 3. It pushes the row under the wider schema, with the [`id`] as its key.
//! 4. [`follow`] commits all those events as one transaction, at the cluster time up to which it
//!    read.

mod documents;
mod fields;
mod follow;
mod id;
mod link;
mod read;
mod session;
mod value;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::Result;

use self::link::{MongoAddress, MongoLink};
use self::session::MongoSession;
use super::{Connector, Offset, Source, SourceName, SourceOptions, SourceSchema, Subscription};
use crate::source::TypeMapping;

/// An idle target records its position this often, since the server may trim its oplog at any time.
const IDLE_SECONDS: u64 = 60;

pub fn connector(options: &mut SourceOptions) -> Result<Arc<dyn Connector>> {
    Ok(Arc::new(MongoDb {
        address: MongoAddress::parse(options)?,
        default_database: options.take("default-database"),
        keeps_whole: options.parse("whole-documents", "true or false")?.unwrap_or(false),
    }))
}

/// The options of a `mongodb` catalog.
struct MongoDb {
    address: MongoAddress,
    default_database: Option<String>,
    keeps_whole: bool,
}

impl MongoDb {
    async fn connect(&self, mapping: TypeMapping) -> Result<MongoLink> {
        MongoLink::connect(&self.address, self.keeps_whole, mapping).await
    }
}

#[async_trait]
impl Connector for MongoDb {
    fn default_database(&self) -> Option<&str> {
        self.default_database.as_deref()
    }

    async fn list_databases(&self) -> Result<Vec<String>> {
        self.connect(TypeMapping::default()).await?.databases().await
    }

    async fn list_tables(&self, database: &str) -> Result<Vec<String>> {
        let found = self.connect(TypeMapping::default()).await?.collections(database, None).await?;
        Ok(found.into_iter().map(|collection| collection.name.table).collect())
    }

    async fn describe(&self, name: &SourceName) -> Result<Option<Arc<SourceSchema>>> {
        let link = self.connect(TypeMapping::default()).await?;
        if link.collections(&name.database, Some(&name.table)).await?.is_empty() {
            return Ok(None);
        }
        link.sampled(name).await.map(Some)
    }

    async fn open(&self, subscription: Subscription) -> Result<Source> {
        let mut link = self.connect(subscription.mapping).await?;
        link.has_one_target = subscription.has_one_target;
        Ok(Source::Database(Box::new(MongoSession::open(link, subscription.selector).await?)))
    }

    fn has_moved_on(&self, committed: Offset, reached: Offset) -> bool {
        reached.0 > committed.0 + IDLE_SECONDS
    }

    fn position(&self, Offset(seconds, increment): Offset) -> String {
        format!("Timestamp({seconds}, {increment})")
    }

    fn locate(&self, _stream: &str, end: Offset) -> String {
        format!("the changes up to the cluster time {}", self.position(end))
    }
}
