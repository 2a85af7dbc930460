//! Follows the log: hands each committed change to its table, and passes barriers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use datafusion::common::Result;
use parking_lot::Mutex;

use super::MysqlSession;
use super::event::RowsEvent;
use super::history::BinlogHistory;
use super::log_search::{Lookahead, find_prepared};
use super::parents::Parents;
use super::statement::{DdlEffect, LoggedStatement};
use super::table::BinlogTable;
use super::transaction::{BinlogChange, BinlogStep, Transactions};
use crate::source::change::Event;
use crate::source::database::Following;
use crate::source::{Offset, Sink, SourceName};

/// The time between queries for the end of the log, from which the lag is measured.
const LAG_INTERVAL: Duration = Duration::from_secs(1);

pub async fn follow(
    session: &mut MysqlSession,
    following: Following,
    sink: &mut Sink,
) -> Result<()> {
    let Following { from, tables, ignored } = following;
    let history = match BinlogHistory::of(&from) {
        Some(history) => history,
        None => session.history_at(from.offset, None).await?,
    };
    let history = Arc::new(Mutex::new(history));
    let shared = Arc::clone(&history);
    sink.set_token(move || shared.lock().token());
    let mut follower = MysqlFollower {
        log: session.subscribe(from.offset).await?,
        session,
        sink,
        tables: BTreeMap::new(),
        ends_chunk: false,
        ignored,
        parents: Parents::default(),
        lookahead: Lookahead::default(),
        history,
    };
    for (name, from) in tables {
        let table = BinlogTable::resume(&name, from, &follower.session.link, follower.sink)?;
        follower.tables.insert(name, table);
    }
    follower.read_foreign_keys().await?;
    follower.sink.commit(from.offset).await?;
    follower.run(from.offset).await
}

/// The state of one call to [`follow`].
pub(super) struct MysqlFollower<'a> {
    pub session: &'a mut MysqlSession,
    pub sink: &'a mut Sink,
    pub log: Transactions,
    pub tables: BTreeMap<SourceName, BinlogTable>,
    pub parents: Parents,
    pub lookahead: Lookahead,
    /// Whether the chunk must end with the open transaction, which has changed a definition.
    pub ends_chunk: bool,
    ignored: BTreeSet<SourceName>,
    /// The history up to the last transaction that was committed to the sink.
    history: Arc<Mutex<BinlogHistory>>,
}

impl MysqlFollower<'_> {
    async fn run(mut self, start: Offset) -> Result<()> {
        let signals = Arc::clone(self.sink.signals());
        let (mut reached, mut is_between, mut barrier) = (start, true, None);
        let (mut lag_probe, mut next_probe) = (None, Instant::now());
        loop {
            if is_between && lag_probe.is_none() && Instant::now() >= next_probe {
                lag_probe = Some((SystemTime::now(), self.session.log_end().await?));
                next_probe = Instant::now() + LAG_INTERVAL;
            }
            if let Some((time, _)) = lag_probe.take_if(|(_, end)| is_between && reached >= *end) {
                self.sink.note_caught_up(time);
            }
            if let Some(wanted) = self.sink.wanted_barrier().filter(|_| barrier.is_none()) {
                barrier = Some((wanted, self.session.log_end().await?));
            }
            if let Some((passed, _)) = barrier.take_if(|(_, end)| is_between && reached >= *end) {
                self.sink.pass_barrier(passed).await?;
                continue;
            }
            let Some(step) = self.sink.wait(signals.unless_woken(self.log.next())).await? else {
                continue;
            };
            let mut step = step?;
            if let Some(xid) = step.unseen.take().filter(|_| step.offset > start) {
                step.changes = find_prepared(&xid, start, &mut self.log, self.session).await?;
            }
            if let Some(name) = self.new_table(&step).cloned() {
                self.session.unlisted.insert(name);
                return Ok(());
            }
            for change in step.changes {
                self.apply(change, step.offset).await?;
            }
            is_between = step.is_boundary;
            if is_between {
                reached = reached.max(step.offset);
                self.history.lock().learn(self.log.take_facts());
                self.sink.commit(reached).await?;
                if std::mem::take(&mut self.ends_chunk) {
                    self.sink.flush().await?;
                }
            }
        }
    }

    /// A selected table that is not followed, and that may have come since tables were listed.
    fn new_table<'s>(&self, step: &'s BinlogStep) -> Option<&'s SourceName> {
        if step.offset <= self.session.listed_at {
            return None;
        }
        let selector = &self.session.subscription.selector;
        let is_new = |name: &&SourceName| {
            !self.tables.contains_key(name) && selector.matches(&name.database, &name.table)
        };
        let is_known = |name| self.ignored.contains(name) || self.session.unlisted.contains(name);
        step.changes.iter().find_map(|change| match change {
            BinlogChange::Rows(rows) => {
                Some(&rows.table.name).filter(is_new).filter(|name| !is_known(*name))
            }
            // A DDL may have mended whatever kept an ignored table from being followed.
            BinlogChange::Statement(LoggedStatement::Define(effects), _) => {
                let defining = effects.iter().filter(|(_, effect)| {
                    !matches!(
                        effect,
                        DdlEffect::Leaves | DdlEffect::Emptied | DdlEffect::Rewritten(_)
                    )
                });
                defining.map(|(name, _)| name).find(is_new)
            }
            BinlogChange::Statement(..) => None,
        })
    }

    /// The table, unless its target already has the transaction that reaches `offset`.
    pub fn due(&mut self, name: &SourceName, offset: Offset) -> Option<&mut BinlogTable> {
        self.tables.get_mut(name).filter(|table| table.offset < offset)
    }

    /// Pushes the event for each of these tables whose target does not yet have the transaction.
    pub fn push_event(&mut self, names: Vec<SourceName>, offset: Offset, event: &Event) {
        for name in names {
            if self.due(&name, offset).is_some() {
                self.sink.event(&name, event.clone());
            }
        }
    }

    pub fn descendants(&self, parent: &SourceName) -> Vec<SourceName> {
        self.parents.keys.descendants(parent).into_iter().cloned().collect()
    }

    pub async fn read_foreign_keys(&mut self) -> Result<()> {
        self.parents = Parents::read(self.tables.keys().cloned().collect(), self.session).await?;
        self.log.also_give(self.parents.names());
        for (name, table) in &mut self.tables {
            if self.parents.act_on(name) {
                table.set_cascades(true, &self.session.link, self.sink);
            }
        }
        Ok(())
    }

    async fn apply(&mut self, change: BinlogChange, offset: Offset) -> Result<()> {
        match change {
            BinlogChange::Rows(rows) => {
                let table =
                    self.tables.get_mut(&rows.table.name).filter(|table| table.offset < offset);
                if let Some(table) = table
                    && let Some(cause) = table.push(&rows, &self.session.link, self.sink)?
                {
                    Box::pin(self.skip_ahead(&rows.table.name, cause)).await?;
                }
                self.push_cascades(&rows, offset)?;
                self.sink.spill().await
            }
            BinlogChange::Statement(statement, logged_at) => {
                // A DDL goes by the end of its own event, as it does in the lookahead. By any other
                // offset, the lookahead could mistake it for a later DDL.
                let is_ddl = matches!(statement, LoggedStatement::Define(_));
                // Boxed, because this is rare and its future is large.
                Box::pin(self.execute(statement, if is_ddl { logged_at } else { offset })).await
            }
        }
    }

    fn push_cascades(&mut self, rows: &RowsEvent, offset: Offset) -> Result<()> {
        let parent = &rows.table.name;
        if !self.parents.has(parent) {
            return Ok(());
        }
        let followed = self.tables.get(parent).map(BinlogTable::definition);
        if !self.parents.push(rows, followed, &self.session.link, self.sink)? {
            let cause = format!("the log does not show which rows of its parent {parent} changed");
            self.push_event(self.descendants(parent), offset, &Event::Cascaded(cause));
        }
        Ok(())
    }

    /// Asks for a repair of a table whose rows cannot be decoded, skips its rows up to the present
    /// end of the log, and reads later ones by today's columns.
    async fn skip_ahead(&mut self, name: &SourceName, cause: String) -> Result<()> {
        let end = self.session.log_end().await?;
        let today = self.session.describe(name).await?;
        self.sink.event(name, Event::Unlogged(cause));
        if let Some(table) = self.tables.get_mut(name) {
            table.offset = end;
            match today {
                Some(today) => table.redefine(today, &self.session.link, self.sink),
                None => {
                    table.is_gone = true;
                    self.sink.event(name, Event::Gone);
                }
            }
        }
        self.parents.forget_maps();
        self.ends_chunk = true;
        Ok(())
    }
}
