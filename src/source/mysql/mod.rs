//! MySQL and MariaDB as a source: a consistent first copy, then the binary log.
//!
//! The log goes through [`stream`] (checked events), [`event`] (their meaning), [`transaction`]
//! (what was committed), [`follow`] (DDL and routing) and [`table`] (rows into Arrow).

mod cell;
mod charset;
mod connect;
mod copy;
mod cursor;
mod decimal;
mod definition;
mod dictionary;
mod event;
mod follow;
mod json;
mod lexer;
mod lookaround;
mod matching;
mod server;
mod session;
mod statement;
mod stream;
mod table;
mod table_map;
mod temporal;
mod transaction;

use std::ops::RangeInclusive;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::timezone::Tz;
use datafusion::common::{Result, plan_err};

use self::connect::connect;
use self::definition::{Conversion, Layout};
use self::session::Session;
use super::endpoint::Endpoint;
use super::{
    Connector, Offset, Options, Source, SourceName, SourceSchema, Subscription, TypeMapping,
};

/// Replica ids that are far from those that people give their servers.
const RANDOM_IDS: RangeInclusive<u32> = 1 << 30..=u32::MAX >> 1;

pub fn connector(options: &mut Options) -> Result<Arc<dyn Connector>> {
    Ok(Arc::new(MySql {
        endpoint: Endpoint::parse(options, 3306)?,
        default_database: options.take("default-database"),
        replica_ids: options.take("server-id").map_or(Ok(RANDOM_IDS), |ids| parse_ids(&ids))?,
        zone: options.time_zone()?,
    }))
}

fn parse_ids(text: &str) -> Result<RangeInclusive<u32>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first @ 1..), Ok(last)) if first <= last => Ok(first..=last),
        _ => plan_err!(
            "'server-id' must be a positive number or a range such as '8001-8004', not '{text}'"
        ),
    }
}

struct MySql {
    endpoint: Endpoint,
    default_database: Option<String>,
    replica_ids: RangeInclusive<u32>,
    zone: Option<Tz>,
}

#[async_trait]
impl Connector for MySql {
    fn default_database(&self) -> Option<&str> {
        self.default_database.as_deref()
    }

    async fn list_databases(&self) -> Result<Vec<String>> {
        dictionary::databases(&mut connect(&self.endpoint).await?).await
    }

    async fn list_tables(&self, database: &str) -> Result<Vec<String>> {
        dictionary::tables(&mut connect(&self.endpoint).await?, database).await
    }

    async fn describe(&self, name: &SourceName) -> Result<Option<Arc<SourceSchema>>> {
        // No value is read, so the zone does not matter.
        let conversion = Conversion { mapping: TypeMapping::default(), zone: "UTC".parse()? };
        let definition = dictionary::describe(&mut connect(&self.endpoint).await?, name).await?;
        definition
            .map(|definition| Ok(Layout::new(name, definition, &conversion)?.schema))
            .transpose()
    }

    async fn open(&self, subscription: Subscription) -> Result<Box<dyn Source>> {
        Ok(Box::new(Session::open(self, subscription).await?))
    }

    /// Logs are purged a file at a time.
    fn has_moved_on(&self, committed: Offset, reached: Offset) -> bool {
        reached.0 > committed.0
    }

    fn locate(&self, _stream: &str, Offset(file, position): Offset) -> String {
        format!("the transaction that ends at byte {position} of binary log {file:06}")
    }
}
