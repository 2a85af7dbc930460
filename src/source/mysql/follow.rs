//! Follows the log: hands each committed change to its table, and keeps up with DDL.

use std::collections::{BTreeMap, BTreeSet};

use datafusion::common::{Result, exec_err};
use log::warn;

use super::definition::{Column, Definition};
use super::lookaround::{Lookahead, find_prepared};
use super::statement::{Effect, Statement};
use super::table::FollowedTable;
use super::transaction::{Change, Step};
use super::{Session, dictionary};
use crate::source::endpoint::RESET;
use crate::source::{Ended, Offset, Resume, Sink, SourceName};

pub async fn follow(session: &mut Session, resume: Resume, sink: &mut Sink) -> Result<Ended> {
    let start = resume.from.map_or(session.listed_at, |from| from.log());
    let end = session.server.log_end(&mut session.connection).await?;
    let mut tables = BTreeMap::new();
    for (name, table) in resume.tables {
        if table.offset > end {
            let (reached, end) = (session.server.locate(table.offset), session.server.locate(end));
            return exec_err!(
                "{name} was synced to {reached}, but the binary log was reset and ends at {end}: {RESET}"
            );
        }
        let table = FollowedTable::resume(&name, table, &session.conversion)?;
        tables.insert(name, table);
    }
    let stop = (!session.subscription.streaming).then_some(end);
    let ignored = resume.ignored;
    let follower = Follower {
        session,
        sink,
        tables,
        ignored,
        lookahead: Lookahead::default(),
        has_warned: false,
    };
    follower.run(start, stop).await
}

struct Follower<'a> {
    session: &'a mut Session,
    sink: &'a mut Sink,
    tables: BTreeMap<SourceName, FollowedTable>,
    ignored: BTreeSet<SourceName>,
    lookahead: Lookahead,
    has_warned: bool,
}

impl Follower<'_> {
    async fn run(mut self, start: Offset, stop: Option<Offset>) -> Result<Ended> {
        let mut log = self.session.subscribe(start).await?;
        let mut reached = start;
        while stop.is_none_or(|stop| reached < stop) {
            let mut step = self.sink.wait(log.next()).await??;
            if let Some(xid) = step.unseen.take().filter(|_| step.offset > start) {
                step.changes = find_prepared(&xid, start, &mut log.prepared, self.session).await?;
            }
            if let Some(name) = self.new_table(&step) {
                return Ok(Ended::NewTable(name.clone()));
            }
            for change in step.changes {
                self.apply(change, step.offset).await?;
            }
            if step.is_boundary {
                reached = reached.max(step.offset);
                self.sink.commit(reached).await?;
            }
        }
        Ok(Ended::CaughtUp)
    }

    /// A selected table that is not followed, and that may have come since tables were listed.
    fn new_table<'s>(&self, step: &'s Step) -> Option<&'s SourceName> {
        if step.offset <= self.session.listed_at {
            return None;
        }
        let selector = &self.session.subscription.selector;
        let is_new = |name: &&SourceName| {
            !self.tables.contains_key(name) && selector.matches(&name.database, &name.table)
        };
        step.changes.iter().find_map(|change| match change {
            Change::Rows(rows) => {
                Some(&rows.table.name).filter(is_new).filter(|name| !self.ignored.contains(name))
            }
            // A table that was ignored may have been given a key.
            Change::Statement(Statement::Define(effects), _) => {
                let defining = effects.iter().filter(|(_, effect)| {
                    matches!(effect, Effect::Appears | Effect::MayAppear | Effect::Altered(_))
                });
                defining.map(|(name, _)| name).find(is_new)
            }
            Change::Statement(..) => None,
        })
    }

    /// The table, unless its target already has the transaction that reaches `offset`.
    fn due(&mut self, name: &SourceName, offset: Offset) -> Option<&mut FollowedTable> {
        self.tables.get_mut(name).filter(|table| table.offset < offset)
    }

    async fn apply(&mut self, change: Change, offset: Offset) -> Result<()> {
        match change {
            Change::Rows(rows) => {
                if let Some(table) =
                    self.tables.get_mut(&rows.table.name).filter(|table| table.offset < offset)
                {
                    table.push(&rows, &self.session.server, self.sink)?;
                }
                self.sink.spill().await
            }
            Change::Statement(statement, logged_at) => {
                // Otherwise the lookahead could take a DDL for a later one than itself.
                let is_ddl = matches!(statement, Statement::Define(_));
                // Boxed, because this is rare and its future is large.
                Box::pin(self.execute(statement, if is_ddl { logged_at } else { offset })).await
            }
        }
    }

    async fn execute(&mut self, statement: Statement, offset: Offset) -> Result<()> {
        let effects = match statement {
            Statement::Define(effects) => effects,
            Statement::DropDatabase(database) => {
                let dropped = self.tables.keys().filter(|name| name.database == database);
                dropped.map(|name| (name.clone(), Effect::Leaves)).collect()
            }
            Statement::Write(mentioned) => return self.check_unaffected(mentioned, offset),
            Statement::Call => {
                return self.check_unaffected(self.tables.keys().cloned().collect(), offset);
            }
            _ => return Ok(()),
        };
        let mut by_table = BTreeMap::<_, Vec<_>>::new();
        for (name, effect) in effects {
            by_table.entry(name).or_default().push(effect);
        }
        for (name, effects) in by_table {
            self.affect(&name, &effects, offset).await?;
        }
        Ok(())
    }

    fn check_unaffected(&mut self, suspects: Vec<SourceName>, offset: Offset) -> Result<()> {
        let place = self.session.server.locate(offset);
        if let Some(name) = suspects.iter().find(|name| self.due(name, offset).is_some()) {
            return exec_err!(
                "a statement that may change {name} was logged as text, not as rows, at {place}: \
                 give every session binlog_format=ROW, then {RESET}"
            );
        }
        if !std::mem::replace(&mut self.has_warned, true) {
            warn!(
                "a statement was logged as text at {place}. It names no synced table, but what it \
                 did to one through a view or a trigger is not synced: use binlog_format=ROW"
            );
        }
        Ok(())
    }

    async fn affect(
        &mut self,
        name: &SourceName,
        effects: &[Effect],
        offset: Offset,
    ) -> Result<()> {
        let Some(table) = self.due(name, offset) else { return Ok(()) };
        let is_outdated = table.definition().outdated.is_some();
        let mut redefined = false;
        for effect in effects {
            match effect {
                Effect::Emptied => self.sink.truncate(name),
                Effect::RowsUnlogged => warn!(
                    "{name} gained or lost rows with a partition or tablespace, which the log does \
                     not show: to match it again, {RESET}"
                ),
                Effect::MayAppear => redefined |= is_outdated,
                Effect::Appears | Effect::Leaves | Effect::Altered(_) => redefined = true,
            }
        }
        if effects.contains(&Effect::Leaves) {
            warn!(
                "{name} was dropped or renamed. Its target keeps its rows, and follows whichever \
                 table has that name from now on"
            );
        }
        if redefined { self.redefine(name, effects, offset).await } else { Ok(()) }
    }

    /// The server shows only today's columns. They are those at `offset` if no DDL came since.
    async fn redefine(
        &mut self,
        name: &SourceName,
        effects: &[Effect],
        offset: Offset,
    ) -> Result<()> {
        let today = dictionary::describe(&mut self.session.connection, name).await?;
        let is_redefined =
            today.is_none() || self.lookahead.is_redefined(name, offset, self.session).await?;
        let Some(table) = self.tables.get_mut(name) else { return Ok(()) };
        let definition = match today {
            Some(today) if !is_redefined => today,
            today => outdate(table.definition(), today.unwrap_or_default().columns, effects),
        };
        table.redefine(definition, self.sink)
    }
}

/// Marks a definition as outdated, noting today's form of each column that may have changed.
fn outdate(stored: &Definition, mut today: Vec<Column>, effects: &[Effect]) -> Definition {
    let was_in_doubt =
        |name: &str| stored.outdated.iter().flatten().any(|column| column.name == name);
    today.retain(|column| {
        was_in_doubt(&column.name)
            || effects.iter().any(|effect| match effect {
                Effect::Altered(words) => words.contains(&column.name.to_lowercase()),
                _ => true,
            })
    });
    Definition { outdated: Some(today), ..stored.clone() }
}
