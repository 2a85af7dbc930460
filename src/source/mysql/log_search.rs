//! Reads other stretches of the log than the one being followed, each on a connection of its own.

use std::collections::HashMap;

use datafusion::common::Result;

use super::MysqlSession;
use super::statement::{DdlEffect, LoggedStatement, Xid};
use super::stream::FILE_START;
use super::transaction::{BinlogChange, Transactions};
use crate::source::{Offset, SourceName, is_transient};

/// The DDL that the log has after the place that is being followed. No stretch of the log is
/// searched twice.
#[derive(Default)]
pub struct Lookahead {
    searched_to: Offset,
    /// Where each table was last redefined, and each database dropped.
    tables: HashMap<SourceName, Offset>,
    databases: HashMap<String, Offset>,
}

impl Lookahead {
    /// Whether anything between `after` and the log's present end may change the table's columns.
    pub async fn is_redefined(
        &mut self,
        name: &SourceName,
        after: Offset,
        session: &mut MysqlSession,
    ) -> Result<bool> {
        let end = session.log_end().await?;
        self.searched_to = self.searched_to.max(after);
        if self.searched_to < end {
            let mut log = session.link.read_log(self.searched_to, None).await?;
            let mut reached = self.searched_to;
            while reached < end {
                let step = log.next().await?;
                reached = step.offset;
                step.changes.into_iter().for_each(|change| self.note(change));
            }
            self.searched_to = end;
        }
        Ok(self.tables.get(name).max(self.databases.get(&name.database)) > Some(&after))
    }

    fn note(&mut self, change: BinlogChange) {
        match change {
            BinlogChange::Statement(LoggedStatement::Define(effects), offset) => {
                let redefines = |effect: &DdlEffect| {
                    matches!(effect, DdlEffect::Appears | DdlEffect::Leaves | DdlEffect::Altered(_))
                };
                let redefined = effects.into_iter().filter(|(_, effect)| redefines(effect));
                self.tables.extend(redefined.map(|(name, _)| (name, offset)));
            }
            BinlogChange::Statement(LoggedStatement::DropDatabase(name), offset) => {
                _ = self.databases.insert(name, offset)
            }
            _ => {}
        }
    }
}

/// Finds the rows of an XA transaction that was prepared before `start`, searching the newest file
/// first. Other prepared transactions that the search meets are handed to `followed`, which saves a
/// search for each.
pub async fn find_prepared(
    xid: &Xid,
    start: Offset,
    followed: &mut Transactions,
    session: &mut MysqlSession,
) -> Result<Vec<BinlogChange>> {
    let (parents, prepared) = (followed.also_given(), &mut followed.prepared);
    for file in (1..=start.0).rev() {
        let end = start.min(Offset(file + 1, 0));
        let selector = Some(&session.subscription.selector);
        let mut log = session.link.read_log(Offset(file, FILE_START), selector).await?;
        log.also_give(parents.clone());
        match log.next().await {
            Err(error) if is_transient(&error) => return Err(error),
            Err(_is_purged) => break,
            Ok(_) => while log.next().await?.offset < end {},
        }
        for (other, changes) in log.prepared {
            prepared.entry(other).or_insert(changes);
        }
        if let Some(changes) = prepared.remove(xid) {
            return Ok(changes);
        }
    }
    let lost =
        LoggedStatement::Lost("an XA transaction commits whose rows are no longer in the log");
    Ok(vec![BinlogChange::Statement(lost, start)])
}
