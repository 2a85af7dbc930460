//! The partitions of one topic, and the order in which their messages are released.
//!
//! A key moves to another partition when partitions are added, and a TRUNCATE concerns them all. So
//! they are merged: by the place in the database's log where messages name one, and else by the
//! time at which they were sent. A message waits until no partition can still bring an earlier one.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::common::{Result, exec_err};

use super::client::{OffsetBounds, RESET};
use super::locate;
use crate::source::arrivals::{Arrival, Stamp};
use crate::source::json::Json;
use crate::source::message::{
    Corrupt, MessageAction, MessageFormat, MessageReader, ParsedMessage, Record, key,
};
use crate::source::{Offset, Sink, SourceName};

/// How much later an older message may reach its partition than a newer one reaches another.
const SKEW: Duration = Duration::from_millis(250);

/// A record, as JSON.
pub struct FetchedRecord {
    pub stamp: Stamp,
    pub time: Option<i64>,
    pub key: Option<Vec<u8>>,
    /// The value, or why it could not be turned into JSON.
    pub value: Result<Vec<u8>, String>,
    pub schema: Option<Arc<str>>,
    /// When the record was fetched.
    pub at: Instant,
}

/// How far one partition is read, and its messages that wait to be released.
pub struct TopicPartition {
    pub id: i32,
    pub stream: Arc<str>,
    /// Every target has the messages before this offset. They are read only to check their stamps,
    /// and to learn the topic's tables and the last deleted key.
    start: i64,
    /// The offset after the last message that was released.
    next: i64,
    /// The offset after the last message that was fetched.
    pub fetched: i64,
    /// Where a batch run ends.
    stop: i64,
    /// The partition's end offset, and when it was asked for.
    pub end: (i64, Instant),
    pub queue: VecDeque<FetchedRecord>,
    pub is_paused: bool,
    expected: BTreeSet<Stamp>,
    stamp: Option<Stamp>,
    /// The key of the last message, if that was a delete.
    deleted: Option<Vec<u8>>,
}

#[derive(Default)]
pub struct Topic {
    pub name: String,
    pub partitions: Vec<TopicPartition>,
    /// The selected tables that the topic has carried, kept because a tombstone does not name its
    /// table.
    pub tables: BTreeSet<SourceName>,
}

/// A partition's next record, with the result of parsing it.
type Head<'a> = Option<(&'a FetchedRecord, Result<ParsedMessage<'a>, Corrupt>)>;

impl FetchedRecord {
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.key.iter().chain(&self.value).map(Vec::len).sum::<usize>()
    }

    fn parse(&self, reader: &MessageReader) -> Result<ParsedMessage<'_>, Corrupt> {
        let value = self.value.as_ref().map_err(String::clone)?;
        reader.parse(value, self.schema.as_deref().map(Json::trusted))
    }
}

impl TopicPartition {
    /// `expected` has the stamp of the last message that each target had from this partition.
    pub fn new(bounds: &OffsetBounds, start: i64, expected: BTreeSet<Stamp>) -> Self {
        let next =
            expected.first().map_or(start, |stamp| stamp.0).min(start - 1).max(bounds.oldest);
        Self {
            id: bounds.id,
            stream: bounds.stream().into(),
            start,
            next,
            fetched: next,
            stop: bounds.end,
            end: (bounds.end, Instant::now()),
            queue: VecDeque::new(),
            is_paused: false,
            expected,
            stamp: None,
            deleted: None,
        }
    }

    pub fn is_drained(&self) -> bool {
        self.queue.is_empty() && self.next >= self.end.0
    }

    /// Records how far the partition is read, even if no message is at that offset.
    pub async fn mark(&self, sink: &mut Sink) -> Result<()> {
        self.commit(None, None, sink).await
    }

    async fn commit(
        &self,
        time: Option<i64>,
        place: Option<Offset>,
        sink: &mut Sink,
    ) -> Result<()> {
        let arrival = Arrival { stream: Arc::clone(&self.stream), time, place, stamp: self.stamp };
        sink.commit_arrival(arrival, Offset(0, self.next.max(self.start) as u64)).await
    }

    /// Whether the partition can no longer bring a message that belongs before one that was fetched
    /// at `at`.
    fn is_settled(&self, at: Instant) -> bool {
        self.fetched >= self.end.0 && self.end.1 >= at + SKEW
    }

    fn check_same(&self, stamp: Stamp) -> Result<()> {
        let mut expected = self.expected.range(Stamp(stamp.0, 0)..=Stamp(stamp.0, u32::MAX));
        if expected.all(|expected| *expected == stamp) {
            return Ok(());
        }
        exec_err!(
            "{} is not the message that was synced, so the topic was made again. {RESET}",
            locate(&self.stream, Offset(0, stamp.0 as u64 + 1))
        )
    }
}

impl Topic {
    /// Whether every partition is read up to where a batch run ends.
    pub fn is_done(&self) -> bool {
        self.partitions.iter().all(|partition| partition.next >= partition.stop)
    }

    pub fn is_merged(&self, format: MessageFormat) -> bool {
        self.partitions.len() > 1 && format != MessageFormat::Json
    }

    /// Pushes the messages whose turn it is.
    pub async fn release(
        &mut self,
        reader: &mut MessageReader,
        streams: bool,
        sink: &mut Sink,
    ) -> Result<()> {
        let queues: Vec<_> =
            self.partitions.iter_mut().map(|it| std::mem::take(&mut it.queue)).collect();
        let mut rests: Vec<_> = queues.iter().map(VecDeque::iter).collect();
        let head =
            |message| -> Head { Option::map(message, |it: &FetchedRecord| (it, it.parse(reader))) };
        let mut heads: Vec<_> = rests.iter_mut().map(|rest| head(rest.next())).collect();
        while let Some(turn) = self.next_turn(&heads, reader.format(), streams) {
            let next = rests[turn].next().map(|it| (it, it.parse(reader)));
            if let Some((message, parsed)) = std::mem::replace(&mut heads[turn], next) {
                self.take(turn, message, parsed, reader, sink).await?;
            }
        }
        drop(heads);
        for (partition, mut queue) in self.partitions.iter_mut().zip(queues) {
            queue.drain(..queue.partition_point(|message| message.stamp.0 < partition.next));
            // The marks that end Kafka's transactions take offsets too.
            let reached = queue.front().map_or(partition.fetched, |message| message.stamp.0);
            partition.queue = queue;
            if reached > partition.next {
                partition.next = reached;
                partition.mark(sink).await?;
            }
        }
        Ok(())
    }

    fn next_turn(&self, heads: &[Head], format: MessageFormat, streams: bool) -> Option<usize> {
        let waiting =
            heads.iter().enumerate().filter_map(|(turn, head)| Some((turn, head.as_ref()?)));
        let is_wanted =
            |turn: usize| streams || self.partitions[turn].next < self.partitions[turn].stop;
        let is_free = |(turn, (message, said)): &(usize, &(&FetchedRecord, _))| {
            let partition = &self.partitions[*turn];
            let changes_nothing = match said {
                Ok(ParsedMessage::Tombstone) => partition.deleted == message.key,
                said => matches!(said, Ok(ParsedMessage::Ignored)),
            };
            message.stamp.0 < partition.start
                || (changes_nothing || !self.is_merged(format)) && is_wanted(*turn)
        };
        if let Some((turn, _)) = waiting.clone().find(is_free) {
            return Some(turn);
        }
        if !self.is_merged(format) || !streams && self.is_done() {
            return None;
        }
        let (turn, (first, _)) = waiting.min_by(|(_, (one, said)), (_, (other, also_said))| {
            match (place_of(said), place_of(also_said)) {
                // A key that changes is a delete and an insert at one place.
                (Some(place), Some(other_place)) => (place, !is_delete(said), one.time).cmp(&(
                    other_place,
                    !is_delete(also_said),
                    other.time,
                )),
                (place, other_place) => (one.time, place).cmp(&(other.time, other_place)),
            }
        })?;
        let mut partitions = self.partitions.iter().zip(heads);
        partitions.all(|(it, head)| head.is_some() || it.is_settled(first.at)).then_some(turn)
    }

    async fn take(
        &mut self,
        turn: usize,
        message: &FetchedRecord,
        parsed: Result<ParsedMessage<'_>, Corrupt>,
        reader: &mut MessageReader,
        sink: &mut Sink,
    ) -> Result<()> {
        let (partition, offset) = (&mut self.partitions[turn], message.stamp.0);
        partition.check_same(message.stamp)?;
        let deleted = partition.deleted.take();
        if let Ok(ParsedMessage::Change(change)) = &parsed
            && reader.format().is_debezium()
        {
            partition.deleted =
                message.key.clone().filter(|_| change.action == MessageAction::Delete);
            let (database, table) = (&*change.database, &*change.table);
            if !self.tables.iter().any(|it| it.table == table && it.database == database) {
                self.tables.insert(SourceName::new(database, table));
            }
        }
        (partition.next, partition.stamp) = (offset + 1, Some(message.stamp));
        if offset < partition.start {
            return Ok(());
        }
        let (partition, place) = (&self.partitions[turn], place_of(&parsed));
        let record = Record {
            topic: &self.name,
            partition: partition.id,
            offset,
            time: message.time.unwrap_or(0),
            key: message.key.as_deref(),
        };
        let pushed = parsed.and_then(|parsed| match parsed {
            // A tombstone right after its delete adds nothing. Without that delete, which
            // compaction may have removed, it deletes the row itself.
            ParsedMessage::Tombstone if reader.format().is_debezium() && deleted != message.key => {
                self.push_tombstone(record, reader, sink)
            }
            parsed => reader.push(&parsed, Some(record), sink),
        });
        if let Err(corrupt) = pushed {
            reader.reject(
                corrupt,
                locate(&partition.stream, Offset(0, offset as u64 + 1)),
                sink,
            )?;
        }
        partition.commit(message.time, place, sink).await
    }

    /// Debezium names the table in the key, unless it was told that no two tables share a key.
    fn push_tombstone(
        &self,
        record: Record,
        reader: &mut MessageReader,
        sink: &mut Sink,
    ) -> Result<(), Corrupt> {
        let Some(bytes) = record.key.filter(|_| !self.tables.is_empty()) else { return Ok(()) };
        let key = key::of_debezium(bytes)
            .ok_or_else(|| "it is a tombstone whose key is not a JSON object".to_owned())?;
        let is_meant = |table: &&SourceName| {
            key.table.as_ref().is_none_or(|name| name.ends_with(&format!(".{table}")))
        };
        let mut tables = self.tables.iter().filter(is_meant);
        tables.try_for_each(|table| reader.push_tombstone(table, &key, record.time, sink))
    }
}

fn is_delete(parsed: &Result<ParsedMessage, Corrupt>) -> bool {
    matches!(parsed, Ok(ParsedMessage::Change(message)) if message.action == MessageAction::Delete)
}

fn place_of(parsed: &Result<ParsedMessage, Corrupt>) -> Option<Offset> {
    if let Ok(ParsedMessage::Change(message)) = parsed { message.place } else { None }
}
