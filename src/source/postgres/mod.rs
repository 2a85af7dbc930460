//! PostgreSQL as a source: logical replication through `pgoutput`, and reads of tables beside it.
//!
//! A [`session`] lists the tables from the [`dictionary`], with their [`obstacles`]. It creates a
//! [`publication`] and a [`slot`], and never alters a table. A table joins the publication at its
//! first [`read`]. Say the server then runs `UPDATE t SET v = 5 WHERE k = 1`.
//!
//! 1. [`replication`] receives four messages, which [`pgoutput`] parses as Begin, Relation, Update
//!    and Commit.
//! 2. [`follow`] brings the stored [`definition`] of `t` up to date with the Relation message.
//! 3. [`cell`] parses the text of each value, as the column's entry in [`types`] says.
//! 4. [`follow`] commits the LSN. Once every target has it, the slot lets the server discard that
//!    log.
//!
//! The log shows no DDL, so [`catalog_poll`] compares each table's [`fingerprint`] with what the
//! dictionary says now, and asks for a repair if rows may have changed.

mod catalog_poll;
mod cell;
mod connect;
mod definition;
mod dictionary;
mod fingerprint;
mod follow;
mod obstacles;
mod pgoutput;
mod publication;
mod read;
mod replication;
mod session;
mod slot;
mod timeline;
mod tls;
mod types;
mod watchdog;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use async_trait::async_trait;
use datafusion::common::{Result, plan_err};
use pgwire_replication::Lsn;
use twox_hash::XxHash64;

use self::connect::PostgresDatabase;
use self::definition::Inspector;
use self::publication::Publication;
use self::session::PostgresSession;
use self::slot::Slot;
use super::endpoint::Endpoint;
use super::{
    Connector, Offset, Selector, Source, SourceName, SourceOptions, SourceSchema, Subscription,
};

/// The size of a WAL segment. An idle target may hold back less than this for any length of time.
const SEGMENT_BYTES: u64 = 16 << 20;
/// An idle target that holds back this much of the log records its position at once.
const MOST_HELD_BYTES: u64 = 1 << 30;
/// The server cuts longer names short.
const MAX_NAME_BYTES: usize = 63;

pub fn connector(options: &mut SourceOptions) -> Result<Arc<dyn Connector>> {
    let postgres = Postgres {
        database: PostgresDatabase {
            endpoint: Endpoint::parse(options, 5432)?,
            name: options.require("database-name")?,
            certified_name: Arc::default(),
        },
        default_schema: options.take("default-database"),
        slot: options.take("slot.name"),
        publication: options.take("publication.name"),
        has_held_slot: Arc::default(),
    };
    let fits = |name: &str| (1..=MAX_NAME_BYTES).contains(&name.len());
    let is_plain =
        |name: &str| name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    let is_word = |name: &str| {
        fits(name) && is_plain(name) && !name.starts_with(|first: char| first.is_ascii_digit())
    };
    if let Some(slot) = postgres.slot.as_deref().filter(|slot| !is_word(slot)) {
        return plan_err!(
            "'slot.name' must be up to {MAX_NAME_BYTES} lower-case letters, digits and underscores, \
             and not start with a digit, unlike '{slot}'"
        );
    }
    if postgres.publication.as_deref().is_some_and(|name| !fits(name)) {
        return plan_err!("'publication.name' must have from 1 to {MAX_NAME_BYTES} bytes");
    }
    Ok(Arc::new(postgres))
}

/// The options of a `postgres` catalog.
struct Postgres {
    database: PostgresDatabase,
    default_schema: Option<String>,
    slot: Option<String>,
    publication: Option<String>,
    /// Whether a slot that is in use may be held by a broken connection of our own.
    has_held_slot: Arc<AtomicBool>,
}

impl Postgres {
    /// The default name of the slot and the publication. The table patterns are not part of it, so
    /// that changing them keeps the slot.
    fn default_name(&self, subscription: &Subscription) -> String {
        let Subscription { target, selector, .. } = subscription;
        let ends = format!("{target}\n{}\n{}", self.database.name, selector.database);
        format!("paimon_{:016x}", XxHash64::oneshot(0, ends.as_bytes()))
    }

    fn slot_of(&self, subscription: &Subscription) -> Slot {
        Slot { name: self.slot.clone().unwrap_or_else(|| self.default_name(subscription)) }
    }
}

#[async_trait]
impl Connector for Postgres {
    fn default_database(&self) -> Option<&str> {
        self.default_schema.as_deref()
    }

    async fn list_databases(&self) -> Result<Vec<String>> {
        dictionary::schemas(&self.database.connect().await?).await
    }

    async fn list_tables(&self, schema: &str) -> Result<Vec<String>> {
        let all = Selector::named(Some(schema), None)?;
        let tables = dictionary::names(&self.database.connect().await?, &all).await?;
        Ok(tables.into_iter().map(|(name, _)| name.table).collect())
    }

    async fn describe(&self, name: &SourceName) -> Result<Option<Arc<SourceSchema>>> {
        let mut inspector = Inspector::connect(&self.database, false).await?;
        let mut publication = Publication::default();
        publication.refresh(&inspector.connection).await?;
        match inspector.describe(name, &publication).await? {
            Some(table) => {
                Ok(Some(inspector.lay_out(name, table.definition(&publication)).await?.schema))
            }
            None => Ok(None),
        }
    }

    async fn open(&self, subscription: Subscription) -> Result<Source> {
        Ok(Source::Database(Box::new(PostgresSession::open(self, subscription).await?)))
    }

    fn has_moved_on(&self, committed: Offset, reached: Offset) -> bool {
        reached.1.saturating_sub(committed.1) >= SEGMENT_BYTES
    }

    fn has_moved_far(&self, committed: Offset, reached: Offset) -> bool {
        reached.1.saturating_sub(committed.1) >= MOST_HELD_BYTES
    }

    async fn retained_log(&self, subscription: &Subscription) -> Result<Option<u64>> {
        self.slot_of(subscription).retained_log(&self.database.connect().await?).await
    }

    fn position(&self, offset: Offset) -> String {
        Lsn(offset.1).to_string()
    }

    fn locate(&self, _stream: &str, end: Offset) -> String {
        format!("the transaction that ends at LSN {}", Lsn(end.1))
    }
}
