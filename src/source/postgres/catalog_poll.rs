//! Polls the catalogs for what the log does not show: at intervals, and for each barrier.
//!
//! A poll sees the present, while the log may be behind. So a change that needs a repair is
//! reported at once, but new columns or a drop only when the log has been read up to the poll.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use datafusion::common::Result;

use super::definition::PostgresDefinition;
use super::dictionary::DescribedRelation;
use super::follow::PostgresFollower;
use crate::source::change::Event;
use crate::source::{Offset, SourceName};

const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// The pause after a poll is at least this many times as long as the poll took.
const PAUSES_PER_POLL: u32 = 10;

/// What one poll found, kept until the log has been read up to it.
pub struct CatalogPoll {
    /// Where the log ended just after the poll.
    pub end: u64,
    /// How long to wait before the next poll.
    pub pause: Duration,
    time: SystemTime,
    barrier: Option<u64>,
    tables: BTreeMap<SourceName, DescribedRelation>,
}

impl PostgresFollower<'_> {
    pub(super) async fn poll_catalogs(&mut self, reached: u64) -> Result<CatalogPoll> {
        let (barrier, start) = (self.sink.wanted_barrier(), Instant::now());
        let (time, tables) = (SystemTime::now(), self.compare().await?);
        let pause = self
            .session
            .subscription
            .interval
            .min(LONGEST_PAUSE)
            .max(PAUSES_PER_POLL * start.elapsed());
        self.sink.commit(Offset(0, reached)).await?;
        let (timeline, connection) =
            (&mut self.session.timeline, &self.session.inspector.connection);
        let end = match barrier {
            Some(_) => timeline.visible_end(connection).await?,
            None => timeline.log_end(connection).await?,
        };
        Ok(CatalogPoll { end, pause, time, barrier, tables })
    }

    /// Applies the columns and drops that a poll found, once the log has reached it. Gives true if
    /// a table is new or may have become fit to be synced, so that the tables must be listed again.
    pub(super) async fn apply_poll(&mut self, poll: CatalogPoll, reached: u64) -> Result<bool> {
        let publication = self.session.publication.clone();
        let definition_in = |tables: &BTreeMap<_, DescribedRelation>, name: &SourceName| {
            tables.get(name).map(|table| table.definition(&publication))
        };
        let unsettled = self.tables.iter().filter(|(name, table)| {
            definition_in(&poll.tables, name).as_ref()
                != Some(&table.layout.definition).filter(|_| !table.is_gone)
        });
        let unsettled: Vec<_> = unsettled.map(|(name, _)| name.clone()).collect();
        let today = if unsettled.is_empty() { BTreeMap::new() } else { self.compare().await? };
        for name in unsettled {
            let (then, now) = (definition_in(&poll.tables, &name), definition_in(&today, &name));
            // After a second DDL, the log may already have shown later columns than the poll did.
            let Some(table) = self.tables.get_mut(&name).filter(|_| then == now) else { continue };
            match now {
                Some(now) => table.redefine(now, &mut self.session.inspector, self.sink).await?,
                None => {
                    table.is_gone = true;
                    self.sink.event(&name, Event::Gone);
                }
            }
        }
        self.sink.commit(Offset(0, reached)).await?;
        let is_new = |table: &DescribedRelation| {
            !self.tables.contains_key(&table.name)
                && self.session.listed.get(&table.name) != Some(&self.session.assess(table))
        };
        if poll.tables.values().any(is_new) {
            return Ok(true);
        }
        self.sink.note_caught_up(poll.time);
        if let Some(barrier) = poll.barrier {
            self.sink.pass_barrier(barrier).await?;
        }
        Ok(false)
    }

    /// Reports the changes to followed tables that need a repair, and stores their new
    /// fingerprints.
    async fn compare(&mut self) -> Result<BTreeMap<SourceName, DescribedRelation>> {
        let today = self.session.describe().await?;
        for (name, table) in &mut self.tables {
            let Some(found) = today.get(name) else { continue };
            let (known, (now, obstacle)) = (&table.layout.definition, self.session.assess(found));
            let was_unfit = std::mem::replace(&mut table.is_unfit, obstacle.is_some());
            let cause = match (&known.fingerprint, obstacle) {
                (_, Some(obstacle)) if !was_unfit => Some(obstacle.reason().to_owned()),
                _ if std::mem::take(&mut table.is_gone) => {
                    Some("a table has its name again".into())
                }
                (Some(fingerprint), _) => fingerprint.unlogged(found).map(String::from),
                (None, _) => known.unlogged_without_fingerprint(found).map(String::from),
            };
            if let Some(cause) = cause {
                self.sink.event(name, Event::Unlogged(cause));
            }
            let earlier = known.fingerprint.as_ref().filter(|_| known.oid == now.oid);
            let fingerprint = now.fingerprint.map(|now| now.with_names_of(earlier));
            let definition = PostgresDefinition { fingerprint, ..known.clone() };
            table.redefine(definition, &mut self.session.inspector, self.sink).await?;
        }
        Ok(today)
    }
}
