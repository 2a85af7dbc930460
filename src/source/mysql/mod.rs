//! MySQL and MariaDB as a source: the binary log, and reads of tables beside it.
//!
//! A [`session`] checks the [`server`] and lists the tables from the [`dictionary`]. Say the server
//! then runs `UPDATE t SET v = 5 WHERE k = 1`, and logs a GTID, a table map, the rows and a commit.
//!
//! 1. [`stream`] checks each event and tracks its offset, and [`event`] tells what it means.
//! 2. [`transaction`] holds the rows until the commit, and [`follow`] hands them to their
//!    [`table`].
//! 3. The [`table_map`] may not name the columns, so [`matching`] checks it against the stored
//!    [`definition`]. [`cell`] then decodes each value of the old and the new row.
//! 4. If a foreign key cascades from `t`, [`parents`] passes on any change to the columns that it
//!    refers to, since the log does not show the cascade.
//! 5. [`follow`] commits the offset, with the GTIDs of [`history`] as its token.
//!
//! An `ALTER TABLE` goes through [`lexer`], [`statement`] and [`alter`] to [`ddl`], which updates
//! the definition or asks for a repair. A first copy or a repair is a [`read`] in [`ranges`] of the
//! key, which [`visibility`] relates to the log.
//!
//! The driver supplies the connection and whole events, and we decode what is in them. Its own
//! decoder parses a table's metadata again for each row, and in its version 0.37 it also:
//!
//! - does not sign-extend a MEDIUMINT, and reads unsigned integers as signed unless the log says;
//! - reads the year 0 as 1900, and underflows on a negative TIME with a fraction;
//! - shifts character sets after a geometry column on MariaDB;
//! - sorts the keys of JSON anew, and fails on a decimal or a date in it;
//! - passes over events that it does not know, MariaDB's compressed rows among them;
//! - verifies no checksum, and says nothing if a compressed transaction fails to inflate.

mod alter;
mod cell;
mod charset;
mod connect;
mod cursor;
mod ddl;
mod decimal;
mod definition;
mod dictionary;
mod event;
mod follow;
#[cfg(test)]
#[path = "../../../tests/fuzz/binlog.rs"]
pub mod fuzz;
mod gtids;
mod history;
mod json;
mod lexer;
mod log_search;
mod matching;
mod parents;
mod ranges;
mod read;
mod references;
mod server;
mod session;
mod statement;
mod stream;
mod table;
mod table_map;
mod temporal;
mod transaction;
mod visibility;
mod widening;

use std::ops::RangeInclusive;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::timezone::Tz;
use datafusion::common::{Result, plan_err};

use self::connect::connect;
use self::definition::{Conversion, MysqlLayout};
use self::session::{MysqlLink, MysqlSession};
use super::endpoint::Endpoint;
use super::{
    Connector, Offset, Source, SourceName, SourceOptions, SourceSchema, Subscription, TypeMapping,
};

/// The default range of replica ids, far above the ids that people give their servers.
const RANDOM_IDS: RangeInclusive<u32> = 1 << 30..=u32::MAX >> 1;

pub fn connector(options: &mut SourceOptions) -> Result<Arc<dyn Connector>> {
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

/// The options of a `mysql` catalog.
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
        let found = dictionary::describe(&mut connect(&self.endpoint).await?, name).await?;
        found
            .map(|found| Ok(MysqlLayout::new(name, found.definition, &conversion)?.schema))
            .transpose()
    }

    async fn open(&self, subscription: Subscription) -> Result<Source> {
        Ok(Source::Database(Box::new(MysqlSession::open(self, subscription).await?)))
    }

    /// The server purges its log a file at a time, so only a new file is worth recording.
    fn has_moved_on(&self, committed: Offset, reached: Offset) -> bool {
        reached.0 > committed.0
    }

    fn position(&self, Offset(file, position): Offset) -> String {
        format!("{file:06}:{position}")
    }

    fn locate(&self, _stream: &str, Offset(file, position): Offset) -> String {
        format!("the transaction that ends at byte {position} of binary log {file:06}")
    }
}
