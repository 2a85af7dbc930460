//! Groups log events into transactions, and gives out only the changes that were committed.
//!
//! A server may log rows and then undo them, by `ROLLBACK TO` or `XA ROLLBACK`. So changes are
//! held until their transaction ends, or until they are too many to hold.

use std::collections::{BTreeSet, HashMap};

use datafusion::common::Result;

use super::event::{EventGroup, Interpreter, Meaning, RowsEvent};
use super::history::Fact;
use super::statement::{LoggedStatement, Xid};
use super::stream::{FILE_START, LogStream};
use crate::source::{Offset, SourceName};

/// Past this, the open transaction's rows are given out, and undoing them takes a repair.
const MAX_HELD_BYTES: usize = 16 << 20;

/// Rows or a statement that the log holds.
pub enum BinlogChange {
    Rows(RowsEvent),
    /// A statement with the end of its own event, an offset that every reader of the log agrees on.
    Statement(LoggedStatement, Offset),
}

/// Changes, in order, and how far they reach.
pub struct BinlogStep {
    pub changes: Vec<BinlogChange>,
    pub offset: Offset,
    /// Whether `offset` lies between transactions.
    pub is_boundary: bool,
    /// An XA transaction that commits here, and that was prepared before the stream began.
    pub unseen: Option<Xid>,
}

/// Reads the log a transaction at a time.
pub struct Transactions {
    stream: LogStream,
    interpreter: Interpreter,
    open: Option<OpenTransaction>,
    /// Whether rows that were given out have been undone, and no step has said so yet.
    has_undone: bool,
    facts: Vec<Fact>,
    /// The XA transactions that are prepared, and neither committed nor rolled back.
    pub prepared: HashMap<Xid, Vec<BinlogChange>>,
}

/// The transaction whose end has not been read yet.
struct OpenTransaction {
    group: EventGroup,
    held: Vec<BinlogChange>,
    held_bytes: usize,
    given_out: usize,
    /// Each savepoint, and how many changes came before it.
    savepoints: Vec<(String, usize)>,
    xid: Xid,
}

impl OpenTransaction {
    fn new(group: EventGroup) -> Self {
        let (held, savepoints) = (Vec::new(), Vec::new());
        Self { group, held, held_bytes: 0, given_out: 0, savepoints, xid: Xid::new() }
    }

    /// Undoes the changes since a savepoint, or all of them. False if some were already given out.
    fn undo(&mut self, savepoint: Option<&str>) -> bool {
        let mark = |name| self.savepoints.iter().rfind(|(set, _)| set == name);
        // A savepoint that was set before the first change may not be logged.
        let kept = savepoint.and_then(mark).map_or(0, |(_, changes)| *changes);
        kept.checked_sub(self.given_out).map(|kept| self.held.truncate(kept)).is_some()
    }
}

impl Transactions {
    pub fn new(stream: LogStream, interpreter: Interpreter) -> Self {
        Self {
            stream,
            interpreter,
            open: None,
            has_undone: false,
            facts: Vec::new(),
            prepared: HashMap::new(),
        }
    }

    /// Gives the rows of these tables too, beside those that are selected.
    pub fn also_give(&mut self, tables: BTreeSet<SourceName>) {
        self.interpreter.also_give(tables);
    }

    pub fn also_given(&self) -> BTreeSet<SourceName> {
        self.interpreter.also_given.clone()
    }

    /// What the steps since the last call add to the history.
    pub fn take_facts(&mut self) -> impl Iterator<Item = Fact> {
        self.facts.drain(..)
    }

    pub async fn next(&mut self) -> Result<BinlogStep> {
        // Drops the facts of earlier transactions that the caller did not take.
        if self.open.is_none() {
            self.facts.clear();
        }
        loop {
            let event = self.stream.next().await?;
            Fact::gather(&event, &mut self.facts)?;
            let meaning = self.interpreter.read(event);
            let meaning = meaning.map_err(|error| error.context(self.stream.locate()))?;
            if let Some(step) = self.accept(meaning) {
                return Ok(step);
            }
        }
    }

    fn accept(&mut self, meaning: Meaning) -> Option<BinlogStep> {
        match meaning {
            // A file's GTIDs are not known before its first events, so no step may end at its
            // start.
            Meaning::Nothing if self.stream.offset().1 == FILE_START => None,
            Meaning::Nothing => self.open.is_none().then(|| self.end(Vec::new())),
            Meaning::Opens(group) => self.begin(group),
            Meaning::Rows(rows) => self.hold(rows),
            Meaning::Statement(statement) => self.execute(statement),
            Meaning::Prepared => {
                self.prepared.extend(self.open.take().map(|open| (open.xid, open.held)));
                Some(self.end(Vec::new()))
            }
        }
    }

    /// A group that is still open was cut short by a crash, and the server has rolled it back.
    fn begin(&mut self, group: EventGroup) -> Option<BinlogStep> {
        self.undo(None);
        self.open = Some(OpenTransaction::new(group));
        None
    }

    fn hold(&mut self, rows: RowsEvent) -> Option<BinlogStep> {
        let open = self.open.get_or_insert_with(|| OpenTransaction::new(EventGroup::Transaction));
        open.held_bytes += rows.size();
        open.held.push(BinlogChange::Rows(rows));
        if open.held_bytes < MAX_HELD_BYTES || open.group == EventGroup::Xa {
            return None;
        }
        open.given_out += open.held.len();
        open.held_bytes = 0;
        let changes = std::mem::take(&mut open.held);
        Some(BinlogStep { changes, offset: self.stream.offset(), is_boundary: false, unseen: None })
    }

    fn execute(&mut self, statement: LoggedStatement) -> Option<BinlogStep> {
        let open = self.open.get_or_insert_with(|| OpenTransaction::new(EventGroup::Single));
        match statement {
            LoggedStatement::Begin => open.group = EventGroup::Transaction,
            LoggedStatement::XaStart => open.group = EventGroup::Xa,
            LoggedStatement::XaEnd(xid) => open.xid = xid,
            LoggedStatement::Savepoint(name) => {
                open.savepoints.push((name, open.given_out + open.held.len()))
            }
            LoggedStatement::RollbackTo(name) => self.undo(Some(&name)),
            LoggedStatement::Rollback => {
                self.undo(None);
                return Some(self.end(Vec::new()));
            }
            LoggedStatement::Commit => return Some(self.commit()),
            LoggedStatement::XaCommit(xid) => {
                return Some(match self.prepared.remove(&xid) {
                    Some(changes) => self.end(changes),
                    None => BinlogStep { unseen: Some(xid), ..self.end(Vec::new()) },
                });
            }
            LoggedStatement::XaRollback(xid) => {
                self.prepared.remove(&xid);
                return Some(self.end(Vec::new()));
            }
            other => {
                open.held.push(BinlogChange::Statement(other, self.stream.offset()));
                return (open.group == EventGroup::Single).then(|| self.commit());
            }
        }
        None
    }

    fn undo(&mut self, savepoint: Option<&str>) {
        self.has_undone |= self.open.as_mut().is_some_and(|open| !open.undo(savepoint));
    }

    fn commit(&mut self) -> BinlogStep {
        let changes = self.open.take().map(|open| open.held);
        self.end(changes.unwrap_or_default())
    }

    fn end(&mut self, mut changes: Vec<BinlogChange>) -> BinlogStep {
        if std::mem::take(&mut self.has_undone) {
            let lost =
                LoggedStatement::Lost("a very large transaction undid rows that it had logged");
            changes.push(BinlogChange::Statement(lost, self.stream.offset()));
        }
        self.open = None;
        BinlogStep { changes, offset: self.stream.offset(), is_boundary: true, unseen: None }
    }
}
