//! What a target remembers of past messages beside its position, since later ones may not repeat
//! it.

use std::collections::{BTreeMap, BTreeSet};

use datafusion::common::{Result, exec_err};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::source::arrivals::{Stamp, topic_of};
use crate::source::schema::Sender;
use crate::source::{Offset, SourceName};

/// A row that is this much later than a TRUNCATE follows it, even if its log position is lower, as
/// it can be after a failover.
const LONGEST_WAIT_MILLIS: i64 = 60_000;

/// The part of a checkpoint that only a sync from messages has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MessageHistory {
    pub tables: Vec<TableHistory>,
    /// The last message of each Kafka partition.
    pub stamps: BTreeMap<String, Stamp>,
    /// How many targets the statement had. If there are fewer now, one was dropped, and all
    /// messages are read again to make it anew.
    pub targets: usize,
    /// The first file that this target had not finished when it stopped, while the others went on.
    pub stopped_in: Option<String>,
    /// The topics whose first messages expired unread. A topic is listed even if it has not yet
    /// carried a row for this target.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub expired: BTreeSet<String>,
}

/// What the messages so far have shown of one source table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableHistory {
    pub name: SourceName,
    pub sender: Sender,
    pub has_key: bool,
    /// All the table's columns. Kept only if the statement excludes columns or filters rows.
    pub columns: Vec<String>,
    /// The Kafka partitions that have carried the table, each with the greatest position in the
    /// database's log that its messages have named.
    pub streams: BTreeMap<String, Option<Offset>>,
    pub truncated: Option<MessageTime>,
}

/// When a change happened: its position in the database's log, and its message's time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct MessageTime {
    pub place: Option<Offset>,
    pub time: Option<i64>,
}

impl MessageHistory {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn table(&mut self, name: &SourceName) -> &mut TableHistory {
        let index = self.tables.iter().position(|table| table.name == *name).unwrap_or_else(|| {
            self.tables.push(TableHistory {
                name: name.clone(),
                sender: Sender::default(),
                has_key: false,
                columns: Vec::new(),
                streams: BTreeMap::new(),
                truncated: None,
            });
            self.tables.len() - 1
        });
        &mut self.tables[index]
    }

    pub fn topics(&self) -> impl Iterator<Item = (&str, &SourceName)> {
        let tables = self.tables.iter();
        tables.flat_map(|table| table.streams.keys().map(|it| (topic_of(it), &table.name)))
    }
}

impl TableHistory {
    /// Refuses a table of the same name that is another database's or server's.
    pub fn check_sender(&mut self, sender: &Sender) -> Result<()> {
        let members = [
            ("database", &mut self.sender.database, &sender.database),
            ("server", &mut self.sender.server, &sender.server),
        ];
        for (kind, known, named) in members {
            let Some(named) = named else { continue };
            let known = known.get_or_insert_with(|| named.clone());
            if known != named {
                return exec_err!(
                    "{} comes from the {kind} {known}, and now from {named} too: choose one with the \
                     hint '{kind}-name' = '{known}', and sync the other into a target of its own",
                    self.name
                );
            }
        }
        Ok(())
    }

    /// Tells whether a row is still to be applied, and not one that a TRUNCATE has removed.
    pub fn note_row(&mut self, stream: &str, row: MessageTime) -> Result<bool> {
        let is_new_stream = !self.streams.contains_key(stream);
        match self.truncated.filter(|_| is_new_stream || self.streams.len() > 1) {
            Some(truncated) if row.is_covered_by(truncated) => return Ok(false),
            Some(MessageTime { place: None, time })
                if is_new_stream && !row.is_long_after(time) =>
            {
                return self.refuse_truncate(UNPLACED);
            }
            _ => {}
        }
        match self.streams.get_mut(stream) {
            Some(last) => *last = row.place.max(*last),
            None => _ = self.streams.insert(stream.to_owned(), row.place),
        }
        Ok(true)
    }

    /// Tells whether a TRUNCATE is still to be applied. A producer that restarts sends some twice.
    pub fn note_truncate(&mut self, stream: &str, truncate: MessageTime) -> Result<bool> {
        let others = self.streams.iter().filter(|(other, _)| *other != stream);
        let others = others.map(|(_, last)| *last).collect_vec();
        match truncate.place {
            _ if others.is_empty() => {}
            None => return self.refuse_truncate(UNPLACED),
            Some(_) if self.truncated.is_some_and(|it| truncate.is_covered_by(it)) => {
                return Ok(false);
            }
            Some(_) if others.iter().any(|last| *last > truncate.place) => {
                return self.refuse_truncate(OVERTAKEN);
            }
            Some(_) => {}
        }
        self.streams.entry(stream.to_owned()).or_default();
        self.truncated = Some(truncate);
        Ok(true)
    }

    fn refuse_truncate(&self, cause: &str) -> Result<bool> {
        exec_err!("{} was truncated, and its rows come on several partitions. {cause}", self.name)
    }
}

const UNPLACED: &str = "Its messages name no place in the database's log, by which they could be \
    ordered: send the table to one partition, or keep its rows with 'sync.truncate' = 'ignore'";
const OVERTAKEN: &str = "Later rows have overtaken the TRUNCATE: read all in order with the hint \
    'sync.reset' = 'true'";

impl MessageTime {
    fn is_long_after(self, time: Option<i64>) -> bool {
        self.time
            .zip(time)
            .is_some_and(|(own, other)| own > other.saturating_add(LONGEST_WAIT_MILLIS))
    }

    fn is_covered_by(self, truncate: Self) -> bool {
        self.place.is_some() && self.place <= truncate.place && !self.is_long_after(truncate.time)
    }
}
