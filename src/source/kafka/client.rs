//! The calls to librdkafka, which block.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use datafusion::common::{
    DataFusionError, Result, exec_datafusion_err, exec_err, plan_datafusion_err, plan_err,
};
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::OwnedMessage;
use rdkafka::{ClientConfig, ClientContext, Message, TopicPartitionList};

use crate::source::schema::Pattern;
use crate::source::{Secret, transient};

const TIMEOUT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(100);
const FETCH_MESSAGES: usize = 16 * 1024;
const FETCH_BYTES: usize = 8 << 20;

/// Applying each change once depends on these, so a catalog cannot set them.
const FIXED: [(&str, &str); 5] = [
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("isolation.level", "read_committed"),
    ("enable.partition.eof", "false"),
];

/// librdkafka wants a group even to assign partitions. It is never joined.
const DEFAULTS: [(&str, &str); 3] =
    [("group.id", "paimon-sync"), ("fetch.wait.max.ms", "100"), ("fetch.queue.backoff.ms", "10")];

/// Refuses properties that librdkafka does not know. Starts no client.
pub fn check(properties: &BTreeMap<String, Secret>) -> Result<()> {
    match FIXED
        .iter()
        .find(|(key, value)| properties.get(*key).is_some_and(|set| set.expose() != *value))
    {
        Some((key, value)) => {
            plan_err!("'properties.{key}' is always '{value}': a sync keeps its own offsets")
        }
        None => config(properties).create_native_config().map(drop).map_err(bad_config),
    }
}

fn config(properties: &BTreeMap<String, Secret>) -> ClientConfig {
    let chosen = properties.iter().map(|(key, value)| (key.as_str(), value.expose()));
    let mut config = ClientConfig::new();
    for (key, value) in DEFAULTS.into_iter().chain(chosen).chain(FIXED) {
        config.set(key, value);
    }
    config
}

/// The error quotes the value, which may be a password.
fn bad_config(error: KafkaError) -> DataFusionError {
    match error {
        KafkaError::ClientConfig(_, reason, key, value) => {
            let reason = reason.replace(&format!("\"{value}\""), "<hidden>");
            plan_datafusion_err!("cannot set 'properties.{key}': {reason}")
        }
        other => plan_datafusion_err!("cannot start a Kafka client: {other}"),
    }
}

pub struct Partition {
    topic: String,
    id: i32,
    /// The offset to read next. At first, the oldest that the broker holds.
    pub next: i64,
    /// The offset after the last committed message, when the partition was found.
    pub end: i64,
}

impl Partition {
    pub fn stream(&self) -> String {
        stream(&self.topic, self.id)
    }

    pub fn check_holds(&self, offset: i64) -> Result<()> {
        let Self { topic, id, next, end } = self;
        if (*next..=*end).contains(&offset) {
            return Ok(());
        }
        exec_err!(
            "the sync stopped at offset {offset} of topic {topic}, partition {id}, which now holds {next} to {end}. {RESET}"
        )
    }
}

const RESET: &str = "To go on from the earliest message, add the hint 'sync.reset' = 'true'";

fn stream(topic: &str, partition: i32) -> String {
    format!("{topic}/{partition}")
}

/// Keeps librdkafka's last complaint, which says more than its error codes do.
#[derive(Default)]
struct Context(Mutex<String>);

impl ClientContext for Context {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        log::debug!("librdkafka: {facility} {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(Code::AllBrokersDown) {
            *self.0.lock() = format!(" ({reason})");
        }
    }
}

impl ConsumerContext for Context {}

pub struct Client {
    consumer: BaseConsumer<Context>,
    topics: Vec<Pattern>,
}

/// For each stream, its messages and the offset that comes after them.
pub type Fetched = BTreeMap<String, (Vec<OwnedMessage>, i64)>;

impl Client {
    pub fn new(properties: &BTreeMap<String, Secret>, topics: Vec<Pattern>) -> Result<Self> {
        let consumer =
            config(properties).create_with_context(Context::default()).map_err(bad_config)?;
        Ok(Self { consumer, topics })
    }

    pub fn cluster_id(&self) -> Result<String> {
        if let Err(error) = self.consumer.fetch_metadata(None, TIMEOUT) {
            // The reasons are among the events, and nothing is assigned yet.
            while self.consumer.poll(Duration::ZERO).is_some() {}
            return Err(self.failure(error));
        }
        Ok(self.consumer.client().fetch_cluster_id(TIMEOUT).unwrap_or_default())
    }

    /// The partitions of the topics, but for the streams in `known`.
    pub fn partitions(&self, known: &BTreeSet<String>) -> Result<Vec<Partition>> {
        let metadata =
            self.consumer.fetch_metadata(None, TIMEOUT).map_err(|error| self.failure(error))?;
        let exists = |name: &str| metadata.topics().iter().any(|topic| topic.name() == name);
        if let Some(missing) =
            self.topics.iter().filter_map(Pattern::exact).find(|name| !exists(name))
        {
            return exec_err!("Kafka has no topic {missing}, or does not let this user see it");
        }
        let is_wanted = |name: &str| {
            self.topics.iter().any(|topic| {
                topic.matches(name) && (topic.exact().is_some() || !name.starts_with("__"))
            })
        };
        let mut found = Vec::new();
        for topic in metadata.topics().iter().filter(|topic| is_wanted(topic.name())) {
            if let Some(code) = topic.error() {
                return Err(self.failure(KafkaError::MetadataFetch(code.into())));
            }
            for id in topic.partitions().iter().map(|partition| partition.id()) {
                if !known.contains(&stream(topic.name(), id)) {
                    let (next, end) = self
                        .consumer
                        .fetch_watermarks(topic.name(), id, TIMEOUT)
                        .map_err(|error| self.failure(error))?;
                    found.push(Partition { topic: topic.name().to_owned(), id, next, end });
                }
            }
        }
        Ok(found)
    }

    pub fn assign(&self, partitions: &[Partition]) -> Result<()> {
        let mut list = TopicPartitionList::new();
        let added = partitions.iter().try_for_each(|partition| {
            list.add_partition_offset(
                &partition.topic,
                partition.id,
                rdkafka::Offset::Offset(partition.next),
            )
        });
        added
            .and_then(|()| self.consumer.incremental_assign(&list))
            .map_err(|error| self.failure(error))
    }

    /// What has arrived, after a short wait if nothing has.
    pub fn fetch(&self) -> Result<Fetched> {
        let (mut fetched, mut bytes) = (Fetched::new(), 0);
        for count in 0..FETCH_MESSAGES {
            let message = match self.consumer.poll(if count == 0 { POLL } else { Duration::ZERO }) {
                Some(Ok(message)) => message,
                // One broker is away. librdkafka turns to the others, or reports them all down.
                Some(Err(KafkaError::MessageConsumption(Code::BrokerTransportFailure))) | None => {
                    break;
                }
                Some(Err(error)) => return Err(self.failure(error)),
            };
            let (messages, next) =
                fetched.entry(stream(message.topic(), message.partition())).or_default();
            *next = message.offset() + 1;
            messages.push(message.detach());
            bytes += message.payload_len();
            if bytes > FETCH_BYTES {
                break;
            }
        }
        for position in self.consumer.position().map_err(|error| self.failure(error))?.elements() {
            if let rdkafka::Offset::Offset(offset) = position.offset() {
                let (_, next) =
                    fetched.entry(stream(position.topic(), position.partition())).or_default();
                *next = offset.max(*next);
            }
        }
        Ok(fetched)
    }

    fn failure(&self, error: KafkaError) -> DataFusionError {
        let message =
            format!("cannot read from Kafka: {error}{}", self.consumer.context().0.lock());
        match error.rdkafka_error_code() {
            Some(Code::AutoOffsetReset | Code::OffsetOutOfRange) => {
                exec_datafusion_err!(
                    "{message}. Messages were purged before they were synced. {RESET}"
                )
            }
            Some(
                Code::AllBrokersDown
                | Code::BrokerTransportFailure
                | Code::Resolve
                | Code::OperationTimedOut
                | Code::RequestTimedOut
                | Code::LeaderNotAvailable
                | Code::NotLeaderForPartition,
            ) => transient(message),
            _ => exec_datafusion_err!("{message}"),
        }
    }
}
