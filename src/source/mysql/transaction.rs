//! Groups log events into transactions, and gives out only the changes that were committed.
//!
//! A server may log rows and then undo them, by `ROLLBACK TO` or `XA ROLLBACK`. So changes are
//! held until their transaction ends, or until they are too many to hold.

use std::collections::HashMap;

use datafusion::common::{Result, exec_err};

use super::event::{Group, Interpreter, Meaning, RowsEvent};
use super::statement::{Statement, Xid};
use super::stream::LogStream;
use crate::source::Offset;
use crate::source::endpoint::RESET;

/// Past this, the open transaction's rows are given out, and undoing them stops the sync.
const MAX_HELD_BYTES: usize = 16 << 20;

pub enum Change {
    Rows(RowsEvent),
    /// With the end of its own event, which every reader of the log agrees on.
    Statement(Statement, Offset),
}

/// Changes, in order, and how far they reach.
pub struct Step {
    pub changes: Vec<Change>,
    pub offset: Offset,
    /// Whether `offset` lies between transactions.
    pub is_boundary: bool,
    /// An XA transaction that commits here, and that was prepared before the stream began.
    pub unseen: Option<Xid>,
}

pub struct Transactions {
    stream: LogStream,
    interpreter: Interpreter,
    open: Option<Open>,
    /// The XA transactions that await their fate.
    pub prepared: HashMap<Xid, Vec<Change>>,
}

struct Open {
    group: Group,
    held: Vec<Change>,
    held_bytes: usize,
    given_out: usize,
    /// Each savepoint, and how many changes came before it.
    savepoints: Vec<(String, usize)>,
    xid: Xid,
}

impl Open {
    fn new(group: Group) -> Self {
        let (held, savepoints) = (Vec::new(), Vec::new());
        Self { group, held, held_bytes: 0, given_out: 0, savepoints, xid: Xid::new() }
    }

    /// Undoes the changes since a savepoint, or all. False if that can no longer be done.
    fn undo(&mut self, savepoint: Option<&str>) -> bool {
        let mark = |name| self.savepoints.iter().rfind(|(set, _)| set == name);
        // A savepoint that was set before the first change may not be logged.
        let kept = savepoint.and_then(mark).map_or(0, |(_, changes)| *changes);
        kept.checked_sub(self.given_out).map(|kept| self.held.truncate(kept)).is_some()
    }
}

impl Transactions {
    pub fn new(stream: LogStream, interpreter: Interpreter) -> Self {
        Self { stream, interpreter, open: None, prepared: HashMap::new() }
    }

    pub async fn next(&mut self) -> Result<Step> {
        loop {
            let event = self.stream.next().await?;
            let meaning = self.interpreter.read(event);
            let meaning = meaning.map_err(|error| error.context(self.stream.locate()))?;
            if let Some(step) = self.accept(meaning)? {
                return Ok(step);
            }
        }
    }

    fn accept(&mut self, meaning: Meaning) -> Result<Option<Step>> {
        Ok(match meaning {
            Meaning::Nothing => self.open.is_none().then(|| self.end(Vec::new())),
            Meaning::Opens(group) => self.begin(group)?,
            Meaning::Rows(rows) => self.hold(rows),
            Meaning::Statement(statement) => self.execute(statement)?,
            Meaning::Prepared => {
                self.prepared.extend(self.open.take().map(|open| (open.xid, open.held)));
                Some(self.end(Vec::new()))
            }
        })
    }

    /// A group that is still open was cut short by a crash, and the server has rolled it back.
    fn begin(&mut self, group: Group) -> Result<Option<Step>> {
        self.undo(None)?;
        self.open = Some(Open::new(group));
        Ok(None)
    }

    fn hold(&mut self, rows: RowsEvent) -> Option<Step> {
        let open = self.open.get_or_insert_with(|| Open::new(Group::Transaction));
        open.held_bytes += rows.size();
        open.held.push(Change::Rows(rows));
        if open.held_bytes < MAX_HELD_BYTES || open.group == Group::Xa {
            return None;
        }
        open.given_out += open.held.len();
        open.held_bytes = 0;
        let changes = std::mem::take(&mut open.held);
        Some(Step { changes, offset: self.stream.offset(), is_boundary: false, unseen: None })
    }

    fn execute(&mut self, statement: Statement) -> Result<Option<Step>> {
        let open = self.open.get_or_insert_with(|| Open::new(Group::Single));
        match statement {
            Statement::Begin => open.group = Group::Transaction,
            Statement::XaStart => open.group = Group::Xa,
            Statement::XaEnd(xid) => open.xid = xid,
            Statement::Savepoint(name) => {
                open.savepoints.push((name, open.given_out + open.held.len()))
            }
            Statement::RollbackTo(name) => self.undo(Some(&name))?,
            Statement::Rollback => {
                self.undo(None)?;
                return Ok(Some(self.end(Vec::new())));
            }
            Statement::Commit => return Ok(Some(self.commit())),
            Statement::XaCommit(xid) => {
                return Ok(Some(match self.prepared.remove(&xid) {
                    Some(changes) => self.end(changes),
                    None => Step { unseen: Some(xid), ..self.end(Vec::new()) },
                }));
            }
            Statement::XaRollback(xid) => {
                self.prepared.remove(&xid);
                return Ok(Some(self.end(Vec::new())));
            }
            other => {
                open.held.push(Change::Statement(other, self.stream.offset()));
                return Ok((open.group == Group::Single).then(|| self.commit()));
            }
        }
        Ok(None)
    }

    fn undo(&mut self, savepoint: Option<&str>) -> Result<()> {
        if self.open.as_mut().is_none_or(|open| open.undo(savepoint)) {
            return Ok(());
        }
        exec_err!(
            "a transaction undoes its rows at {} after logging more than {} MiB of them: {RESET}",
            self.stream.locate(),
            MAX_HELD_BYTES >> 20
        )
    }

    fn commit(&mut self) -> Step {
        let changes = self.open.take().map(|open| open.held);
        self.end(changes.unwrap_or_default())
    }

    fn end(&mut self, changes: Vec<Change>) -> Step {
        self.open = None;
        Step { changes, offset: self.stream.offset(), is_boundary: true, unseen: None }
    }
}
