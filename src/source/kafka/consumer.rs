//! One connection's reading: finds the partitions, fetches their messages, and has each
//! [topic](super::topic) release them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use async_trait::async_trait;
use datafusion::common::{Result, exec_err};
use itertools::Itertools;
use rdkafka::Message;
use rdkafka::message::OwnedMessage;

use super::client::{KafkaClient, OffsetBounds, RESET};
use super::registry::Registry;
use super::topic::{FetchedRecord, Topic, TopicPartition};
use crate::source::arrivals::{Stamp, topic_of};
use crate::source::message::MessageReader;
use crate::source::{MessageSource, Position, Resume, Sink, SourceIdentity, SourceName, transient};
use crate::task;

/// How often a stream looks for new topics and partitions.
const DISCOVERY: Duration = Duration::from_secs(5);
/// How often the ends of partitions are asked for, while messages wait for them.
const ENDS: Duration = Duration::from_millis(100);
/// How long a batch run waits for messages that it knows to exist.
const STALL: Duration = Duration::from_secs(60);
/// Once this many bytes are queued, only the partitions with empty queues are fetched, since the
/// merge waits for those.
const WAITING_BYTES: usize = 64 << 20;

/// Reads the selected topics on one connection.
pub struct KafkaConsumer {
    pub client: Arc<KafkaClient>,
    pub identity: SourceIdentity,
    pub starts_at_end: bool,
    pub streaming: bool,
    pub reader: MessageReader,
    pub registry: Option<Registry>,
    /// The partitions that there were on connecting, until they are read.
    pub found: Vec<OffsetBounds>,
    pub topics: BTreeMap<String, Topic>,
}

#[async_trait]
impl MessageSource for KafkaConsumer {
    fn identity(&self) -> SourceIdentity {
        self.identity.clone()
    }

    fn check(&self, position: &Position) -> Result<()> {
        let topics = position.0.keys().map(|stream| topic_of(stream)).counts();
        let found = self.found.iter().counts_by(|bounds| bounds.topic.as_str());
        for bounds in self.found.iter().filter(|bounds| topics.contains_key(&*bounds.topic)) {
            if topics[&*bounds.topic] > found[&*bounds.topic] {
                return exec_err!(
                    "the topic {} has lost partitions, so it was made again. {RESET}",
                    bounds.topic
                );
            }
            bounds.check_holds(position.get(&bounds.stream()).1 as i64)?;
        }
        Ok(())
    }

    async fn follow(&mut self, resume: Resume, sink: &mut Sink) -> Result<()> {
        let found = std::mem::take(&mut self.found);
        self.begin(found, &resume, resume.from.is_none() && self.starts_at_end, sink).await?;
        let [mut discovered, mut moved, mut ends_asked] = [Instant::now(); 3];
        while self.streaming || !self.topics.values().all(Topic::is_done) {
            let asked_at = SystemTime::now();
            if self.fetch(sink).await? {
                moved = Instant::now();
            } else if self.streaming && self.partitions().all(TopicPartition::is_drained) {
                sink.note_caught_up(asked_at);
            }
            for topic in self.topics.values_mut() {
                topic.release(&mut self.reader, self.streaming, sink).await?;
            }
            self.throttle()?;
            if ends_asked.elapsed() > ENDS {
                self.ask_for_ends().await?;
                ends_asked = Instant::now();
            }
            if self.streaming && discovered.elapsed() > DISCOVERY {
                let known = self.partitions().map(|it| it.stream.to_string()).collect();
                let found = blocking(&self.client, move |client| client.partitions(&known)).await?;
                self.begin(found, &resume, false, sink).await?;
                discovered = Instant::now();
            } else if !self.streaming && moved.elapsed() > STALL {
                let seconds = STALL.as_secs();
                return Err(transient(format!("Kafka has sent nothing for {seconds} seconds")));
            }
        }
        Ok(())
    }
}

impl KafkaConsumer {
    fn partitions(&self) -> impl Iterator<Item = &TopicPartition> {
        self.topics.values().flat_map(|topic| &topic.partitions)
    }

    /// Starts to read partitions that are new to this connection.
    async fn begin(
        &mut self,
        found: Vec<OffsetBounds>,
        resume: &Resume,
        at_end: bool,
        sink: &mut Sink,
    ) -> Result<()> {
        let mut offsets = Vec::new();
        let resumed =
            |bounds: &OffsetBounds| resume.from.as_ref()?.0.get(&bounds.stream()).copied();
        for bounds in found.iter().filter(|it| !at_end && it.oldest > 0 && resumed(it).is_none()) {
            sink.note_expired(&bounds.stream());
        }
        for bounds in found {
            let first = if at_end { bounds.end } else { bounds.oldest };
            let start = resumed(&bounds).map_or(first, |offset| offset.1 as i64);
            let expected = resume.stamps.get(&bounds.stream()).cloned().unwrap_or_default();
            let topic = self.topics.entry(bounds.topic.clone()).or_insert_with(|| Topic {
                name: bounds.topic.clone(),
                tables: resume.tables.get(&bounds.topic).cloned().unwrap_or_default(),
                ..Topic::default()
            });
            // A position that was stored without stamps does not list its topics' tables either.
            // The table is then taken from the topic's name, as Debezium forms it.
            if resumed(&bounds).is_some_and(|offset| offset.1 > 0)
                && resume.stamps.is_empty()
                && let Some((table, database)) = bounds.topic.rsplit('.').next_tuple()
                && self.reader.is_wanted(database, table)
            {
                topic.tables.insert(SourceName::new(database, table));
            }
            let partition = TopicPartition::new(&bounds, start, expected);
            // Recorded even if nothing is read, so that a later run starts here and not earlier.
            partition.mark(sink).await?;
            offsets.push((bounds.topic, bounds.id, partition.fetched));
            topic.partitions.push(partition);
            topic.partitions.sort_by_key(|partition| partition.id);
        }
        self.client.assign(&offsets)
    }

    /// Tells whether any partition moved on.
    async fn fetch(&mut self, sink: &mut Sink) -> Result<bool> {
        let fetched = sink.wait(blocking(&self.client, KafkaClient::fetch)).await??;
        let (mut moved, at) = (false, Instant::now());
        for ((topic, id), (messages, next)) in fetched {
            let Some(topic) = self.topics.get_mut(&topic) else { continue };
            let Some(partition) = topic.partitions.iter_mut().find(|it| it.id == id) else {
                continue;
            };
            let known = partition.fetched;
            for message in messages.iter().filter(|message| message.offset() >= known) {
                partition.queue.push_back(receive(message, self.registry.as_mut(), at).await?);
            }
            moved |= next > known;
            partition.fetched = next.max(known);
        }
        Ok(moved)
    }

    /// Refreshes the end offsets of the topics whose messages wait to be merged.
    async fn ask_for_ends(&mut self) -> Result<()> {
        let format = self.reader.format();
        let waits = |topic: &&mut Topic| {
            topic.is_merged(format) && topic.partitions.iter().any(|it| !it.queue.is_empty())
        };
        let mut waiting = self.topics.values_mut().filter(waits).collect_vec();
        let ids = waiting.iter().flat_map(|topic| {
            topic.partitions.iter().map(|partition| (topic.name.clone(), partition.id))
        });
        let (ids, asked_at) = (ids.collect_vec(), Instant::now());
        if ids.is_empty() {
            return Ok(());
        }
        let ends = blocking(&self.client, move |client| client.ends(&ids)).await?;
        let partitions = waiting.iter_mut().flat_map(|topic| &mut topic.partitions);
        partitions.zip(ends).for_each(|(partition, end)| partition.end = (end, asked_at));
        Ok(())
    }

    fn throttle(&mut self) -> Result<()> {
        let waiting = self.partitions().flat_map(|partition| &partition.queue);
        let is_full = waiting.map(FetchedRecord::bytes).sum::<usize>() > WAITING_BYTES;
        for topic in self.topics.values_mut() {
            for partition in &mut topic.partitions {
                let is_paused = !partition.queue.is_empty() && (is_full || partition.is_paused);
                if std::mem::replace(&mut partition.is_paused, is_paused) != is_paused {
                    self.client.set_paused(&topic.name, partition.id, is_paused)?;
                }
            }
        }
        Ok(())
    }
}

async fn receive(
    message: &OwnedMessage,
    registry: Option<&mut Registry>,
    at: Instant,
) -> Result<FetchedRecord> {
    let (time, key) = (message.timestamp().to_millis(), message.key());
    let value = message.payload().unwrap_or_default();
    let mut checksum = crc32fast::Hasher::new();
    for bytes in [&time.unwrap_or(0).to_le_bytes(), key.unwrap_or_default(), value] {
        checksum.update(bytes);
    }
    let stamp = Stamp(message.offset(), checksum.finalize());
    let mut received = FetchedRecord {
        stamp,
        time,
        key: key.map(<[u8]>::to_vec),
        value: Ok(value.to_vec()),
        schema: None,
        at,
    };
    if let Some(registry) = registry {
        registry.translate(&mut received).await?;
    }
    Ok(received)
}

pub async fn blocking<T: Send + 'static>(
    client: &Arc<KafkaClient>,
    call: impl FnOnce(&KafkaClient) -> Result<T> + Send + 'static,
) -> Result<T> {
    let client = Arc::clone(client);
    task::blocking(move || call(&client)).await
}
